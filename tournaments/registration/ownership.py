"""Deciding which entrants are submissions, and which files may be copied with each."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from arena.opponents.sources.manifest import make_relative_path
from arena.opponents.sources.onnx_files import is_onnx_file, list_data_locations
from arena.opponents.sources.player_source import PlayerSource
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.archives import strip_archive_suffix
from arena.tournaments.registration.identities import get_stem, parse_download_name
from arena.user_code.static_dependencies import find_dependencies, is_python_file, list_imports, list_string_literals


def mark_submission(source: PlayerSource, sibling_names: Iterable[str] = ()) -> PlayerSource:
    """Return `source` as a submission that owns its directory, or else its file and the entries `sibling_names`."""
    if source.submission_directory:
        owned_paths = {make_relative_path(source.submission_directory, source.root)}
    elif source.kind in ("file", "model"):
        owned_paths = {Path(source.target).name, *sibling_names}
    else:
        owned_paths = set()
    return replace(source, is_submission=True, owned_paths=tuple(sorted(owned_paths)))


def mark_named_submissions(
    named: Sequence[Entrant], submissions: Sequence[PlayerSource], versions: Sequence[Entrant]
) -> list[Entrant]:
    """Return `named`, in which naming a submission by its path does not take it out of the sandbox.

    Args:
        named: The entrants that the command names individually.
        submissions: Those in its `--field` directories.
        versions: The ladder's entrants. A name whose latest version is a submission remains one.
    """
    source_by_location = {(source.root, source.target): source for source in submissions}
    source_by_name = {entrant.name: entrant.source for entrant in versions}
    marked = []
    for entrant in named:
        source = entrant.source
        known = source_by_location.get((source.root, source.target)) or source_by_name.get(entrant.name)
        if known and known.is_submission and not source.is_submission:
            entrant = replace(
                entrant, source=mark_submission(source, known.owned_paths if known.kind == "file" else ())
            )
        marked.append(entrant)
    return marked


def disown_path(entrant: Entrant, path: str) -> Entrant:
    """Return `entrant` without the sibling `path` among the paths that its copy may include."""
    owned_paths = tuple(owned_path for owned_path in entrant.source.owned_paths if owned_path != path)
    return replace(entrant, source=replace(entrant.source, owned_paths=owned_paths))


def assign_sibling_names(directory: Path, submissions: Collection[Path]) -> dict[Path, list[str]]:
    """Return, for each Python or ONNX file of `submissions` in `directory`, the names of the entries it may use.

    An entry belongs to the submission that it is named after; else to those whose code names it; else to all.
    """
    entries = [path for path in sorted(directory.iterdir()) if path not in submissions and _is_assignable(path)]
    siblings = [path for path in submissions if path.parent == directory]
    player_files = [path for path in siblings if is_python_file(path) or is_onnx_file(path)]
    owners = {entry: names for entry in entries if (names := _find_owners_by_name(entry, siblings)) is not None}
    claimants = defaultdict(list)
    for player_file in player_files:
        available = {player_file, *(entry for entry in entries if player_file in owners.get(entry, [player_file]))}
        for entry in _list_named_entries(player_file, available):
            claimants[entry].append(player_file)
    owners = {**claimants, **owners}
    return {
        player_file: [entry.name for entry in entries if player_file in owners.get(entry, [player_file])]
        for player_file in player_files
    }


def _is_assignable(path: Path) -> bool:
    """Links, hidden entries, notebooks, ladders and virtual environments are part of no submission."""
    is_foreign = path.is_symlink() or path.name.startswith(".") or path.suffix.lower() == ".ipynb"
    return not (is_foreign or any((path / marker).exists() for marker in ("results.sqlite", "pyvenv.cfg")))


def _find_owners_by_name(entry: Path, submissions: Collection[Path]) -> list[Path] | None:
    """Return the submissions with the course-site account of `entry`, or the longest name that its name begins with.

    Returns:
        None if the name of `entry` tells nothing of its owner.
    """
    if download := parse_download_name(get_stem(entry)):
        downloads = {path: parse_download_name(get_stem(path)) for path in submissions}
        if any(downloads.values()):
            return [path for path, other in downloads.items() if other and other.account == download.account]
    name = (strip_archive_suffix(entry) or entry.name).casefold().lstrip("_")
    prefixes = {name, *(name[: separator.start()] for separator in re.finditer(r"[\W_]", name))}
    matches = [path for path in submissions if get_stem(path).casefold() in prefixes]
    longest = max((len(get_stem(path)) for path in matches), default=0)
    return [path for path in matches if len(get_stem(path)) == longest] or None


def _list_named_entries(player_file: Path, available: Collection[Path]) -> Iterator[Path]:
    """Yield those of `available` that the submission imports or names in full. A wildcard is no claim."""
    directory = player_file.parent

    if is_onnx_file(player_file):
        entries = {directory / Path(location).parts[0] for location in list_data_locations(player_file)}
        yield from entries.intersection(available)
        return

    def get_entry(path: Path) -> Path:
        return directory / Path(os.path.relpath(path, directory)).parts[0]

    dependencies = find_dependencies([player_file], directory, lambda path: get_entry(path) in available)
    names: set[str] = set()
    for path in filter(is_python_file, dependencies):
        names.update(part for literal in list_string_literals(path) for part in re.split(r"[/\\]", literal))
        names.update(f"{module.partition('.')[0]}{suffix}" for module in list_imports(path) for suffix in ("", ".py"))
    yield from (entry for entry in set(map(get_entry, dependencies)) if entry.name in names)
