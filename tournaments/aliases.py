"""A snapshot of a ladder in which every student has an alias. Whatever is built from it can be published."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from arena.tournaments.results.queries import require_config
from arena.tournaments.results.store import LadderStore
from arena.tournaments.students import list_students


@contextlib.contextmanager
def open_with_aliases(ladder_directory: Path) -> Iterator[LadderStore]:
    """Open a ladder for reading, and call `apply_aliases`."""
    with LadderStore.open(ladder_directory) as store:
        apply_aliases(store)
        yield store


def apply_aliases(store: LadderStore) -> dict[str, str]:
    """If the roster has aliases, rename the students in a reader's snapshot, and remove their ids and paths from it.

    Their captured output and the causes of their forfeits remain, and are as private as in any other snapshot.

    Returns:
        The alias of each renamed entrant or submission.
    """
    config = require_config(store)
    if not (config.roster and config.roster.has_aliases):
        return {}
    students = list_students(config, store.list_versions(), config.skipped)
    aliases = {row["name"]: row["alias"] for row in students if row["name"] and row["alias"]}
    skipped_names = sorted(aliases.get(name, name) for name in config.skipped)
    public_config = replace(
        config.without_submissions(),
        skipped={name: f"{name} does not load" for name in skipped_names},
        adaptive=config.adaptive and replace(config.adaptive, wave=()),
        anchor=config.anchor and aliases.get(config.anchor, config.anchor),
        knockout=config.knockout and _rename_knockout(config.knockout, aliases),
    )
    store.rename_snapshot(aliases, public_config)
    return aliases


def _rename_knockout(knockout: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    def rename(name: str) -> str:
        return aliases.get(name, name)

    stages = [
        [tie | {key: rename(tie[key]) for key in ("a", "b", "winner")} for tie in stage] for stage in knockout["stages"]
    ]
    return {
        **knockout,
        "seeds": list(map(rename, knockout["seeds"])),
        "stages": stages,
        "winner": rename(knockout["winner"]),
        "versions": {rename(name): version for name, version in knockout["versions"].items()},
    }
