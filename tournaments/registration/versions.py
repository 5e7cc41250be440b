"""How a command changes the entrants of a ladder and their versions."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.sources.player_files import PATH_KINDS, to_checkpoint_source, to_predecessor_source
from arena.shell_commands import format_option
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.source_tracker import SourceTracker, describe_change, is_unchanged
from arena.tournaments.results import format_1
from arena.tournaments.results.store import LadderStore, check_ladder_exists

_MAX_LISTED_CHANGES = 5


class EntrantChangeSet:
    """Pending changes to a ladder's entrants. Nothing is stored until `save`."""

    def __init__(self, versions: Sequence[Entrant]) -> None:
        """`versions` is the result of `LadderStore.list_versions`."""
        self._versions = versions
        self._versions_by_name: dict[str, list[Entrant]] = {}
        for entrant in versions:
            self._versions_by_name.setdefault(entrant.name, []).append(entrant)
        self.stored = {entrant.name: entrant for entrant in versions if entrant.status == "playing"}
        """The active stored version of each entrant, after any drops and restorations."""
        self.players = dict(self.stored)
        """The version of each entrant that is to play. A new version has `version == 0`."""
        self.ignored: dict[str, str] = {}
        """By name, why a requested entrant or version is not entered."""
        self._dropped: dict[str, Entrant] = {}

    def list_replaced_names(self) -> list[str]:
        """Return the stored entrants that get a new version."""
        return [name for name, entrant in self.players.items() if not entrant.version and self._list_versions(name)]

    def restore_version(self, spec: str) -> None:
        """Activate the version `NAME@N`, or the latest retired version of `NAME`.

        Raises:
            ArenaError: If the ladder has no such version.
        """
        names = {entrant.name for entrant in self._versions}
        numbered = re.fullmatch(r"(.+)@(\d+)", spec)
        # `LADDER:NAME@N` enters under the name `NAME@N`, which must not hide that version of `NAME`.
        is_retired_name = any(entrant.status != "playing" for entrant in self._list_versions(spec))
        if numbered and spec in names and (is_retired_name or numbered[1] not in names):
            numbered = None
        name = numbered[1] if numbered else spec
        if name not in names:
            raise make_unknown_name_error("stored player", name, names)
        versions = self._list_versions(name)
        if numbered:
            candidates = [entrant for entrant in versions if entrant.version == int(numbered[2])]
        else:
            candidates = [entrant for entrant in versions if entrant.status != "playing"]
        if not candidates:
            available = ", ".join(f"{name}@{entrant.version}" for entrant in versions)
            raise ArenaError(f"there is no retired {spec}: the ladder has {available}")
        self.stored[name] = self.players[name] = replace(candidates[-1], status="playing")

    def drop_entrant(self, name: str, requested: Sequence[Entrant]) -> None:
        """Retire an entrant. One that is only `requested` is stored as dropped too, so later commands skip it.

        Raises:
            ArenaError: If `name` is neither stored nor requested.
        """
        if name in self.stored:
            self._dropped[name] = self.stored.pop(name)
        elif not self._list_versions(name):
            entrant = next((entrant for entrant in requested if entrant.name == name), None)
            if entrant is None:
                raise make_unknown_name_error("stored player", name, self.stored)
            self._dropped[name] = entrant
        self.players.pop(name, None)

    def register_entrants(
        self,
        game: Game,
        source_tracker: SourceTracker,
        requested: Sequence[Entrant],
        replaced_names: Collection[str],
        *,
        replace_changed: bool,
    ) -> None:
        """Add the new entrants, and match the others to their stored versions.

        Args:
            game: The ladder's game.
            source_tracker: Copies the files of each new version.
            requested: The entrants that the command names or finds in its `--field` directories.
            replaced_names: The entrants that get a new version, from their stored paths unless they are `requested`.
            replace_changed: Whether each of `requested` that has changed gets a new version. If there are none, the
                stored entrants are compared with the files at their stored paths.

        Raises:
            ArenaError: If an entrant has changed and is not replaced, or a replaced name is unknown or dropped.
        """
        raise_if_errors(
            make_unknown_name_error("stored player", name, self.stored)
            for name in replaced_names
            if not self._list_versions(name)
        )
        raise_if_errors(
            f"{name} cannot be both replaced and dropped" for name in replaced_names if name in self._dropped
        )
        requested_names = {entrant.name for entrant in requested}
        unrequested_names = [name for name in replaced_names if name not in requested_names]
        if replace_changed and not requested:
            requested = [_make_unstored(entrant) for entrant in self.stored.values() if _has_original_files(entrant)]
        entrants = {name: _make_unstored(self._list_versions(name)[-1]) for name in unrequested_names}
        entrants |= {entrant.name: entrant for entrant in requested}
        changed_names = []
        for name, entrant in entrants.items():
            if name in self._dropped:
                continue
            if name in replaced_names or not self._list_versions(name):
                self.players[name] = _snapshot_entrant(game, source_tracker, entrant)
            elif name not in self.stored:
                option = format_option("--restore", name)
                self.ignored[name] = f"{name} was dropped, and stays out: {option} brings it back"
            elif not self._keep_stored_version(game, source_tracker, entrant):
                changed_names.append(name)
        if changed_names and not replace_changed:
            raise ArenaError(_describe_changes(changed_names))
        self.players |= {name: _snapshot_entrant(game, source_tracker, entrants[name]) for name in changed_names}

    def discard_new_version(self, name: str) -> None:
        """Withdraw a new version that does not load. Any stored version stays active."""
        if name in self.stored:
            self.players[name] = self.stored[name]
        else:
            del self.players[name]

    def save(self, store: LadderStore) -> None:
        """Write the changes to `store`, without committing them."""
        for entrant in self._versions:
            if entrant.status == "playing" and self.players.get(entrant.name, entrant).version != entrant.version:
                store.save_entrant(replace(entrant, status="replaced"))
        for entrant in self._dropped.values():
            store.save_entrant(replace(entrant, status="dropped"))
        self.players = {name: store.save_entrant(entrant) for name, entrant in self.players.items()}

    def _keep_stored_version(self, game: Game, source_tracker: SourceTracker, requested: Entrant) -> bool:
        """Let the active stored version play for `requested`. Return False if `requested` needs `--replace`."""
        name = requested.name
        stored = self.stored[name]
        if updated := match_stored(game, source_tracker, stored, requested):
            self.players[name] = updated
            return True
        if updated := match_earlier_champion(game, source_tracker, stored, requested):
            self.players[name] = updated
            option = format_option("--replace", name)
            self.ignored[name] = f"{name} plays on as this ladder has it: {option} brings the new one"
            return True
        newer_versions = [entrant for entrant in self._list_versions(name) if entrant.version > stored.version]
        if any(match_stored(game, source_tracker, newer, requested) for newer in newer_versions):
            self.ignored[name] = (
                f"{name} plays as {name}@{stored.version}, which was restored, and not from its newer files"
            )
            return True
        return False

    def _list_versions(self, name: str) -> list[Entrant]:
        return self._versions_by_name.get(name, [])


def restore_versions(ladder_directory: Path, specs: Sequence[str]) -> None:
    """Activate retired versions of a ladder's entrants, each given as `NAME@N` or `NAME`.

    Raises:
        ArenaError: If the ladder is missing or in use, or has no such version.
    """
    check_ladder_exists(ladder_directory)  # Opening it for writing would create it.
    with LadderStore.open(ladder_directory, write=True) as store:
        changes = EntrantChangeSet(store.list_versions())
        for spec in specs:
            changes.restore_version(spec)
        changes.save(store)
        store.commit()


def match_stored(game: Game, source_tracker: SourceTracker, stored: Entrant, current: Entrant) -> Entrant | None:
    """Return `stored` with the location of `current` if they are the same version, and otherwise None."""
    source = to_checkpoint_source(current.source, game)
    if stored.entry_role != current.entry_role or (stored.source.kind == "script") != (source.kind == "script"):
        return None
    stored = replace(stored, is_baseline=current.is_baseline)
    if source.kind == "script":
        registry = get_player_registry(game)
        if source.target not in registry.players[current.entry_role]:
            return None
        fingerprint = registry.compute_fingerprint(source.target, source.parameters, game, current.entry_role)
        return stored if fingerprint == stored.fingerprint else None
    if not stored.source.manifest:  # Format 1 stored a fingerprint instead of a copy.
        if source.parameters or not stored.fingerprint or format_1.compute_fingerprint(source) != stored.fingerprint:
            return None
        return replace(stored, source=source_tracker.snapshot_source(source), fingerprint="")
    if not is_unchanged(stored.source, source):
        return None
    source = replace(source, models_opponent=stored.source.models_opponent)  # It keeps the search of its stored games.
    if source.ladder_origin and not stored.source.ladder_origin:  # `--replace` still needs the original paths.
        is_submission = stored.source.is_submission or source.is_submission
        return replace(stored, source=replace(stored.source, is_submission=is_submission))
    return replace(stored, source=source_tracker.snapshot_source(replace(source, manifest=stored.source.manifest)))


def match_earlier_champion(
    game: Game, source_tracker: SourceTracker, stored: Entrant, current: Entrant
) -> Entrant | None:
    """As `match_stored`, for a champion whose name a later release has given to other weights."""
    predecessor = to_predecessor_source(current.source, game)
    matched = predecessor and match_stored(game, source_tracker, stored, replace(current, source=predecessor))
    if not matched:
        return None
    current_path = to_checkpoint_source(current.source, game).target  # `--replace` reads the new weights from here.
    return replace(matched, source=replace(matched.source, target=current_path))


def _snapshot_entrant(game: Game, source_tracker: SourceTracker, entrant: Entrant) -> Entrant:
    """Return `entrant` as a new version: with a copy of its files, or with the fingerprint of a scripted player."""
    if entrant.source.kind == "object":
        raise ArenaError(f"a ladder keeps a copy of each player's files, and {entrant.name} has none: put it in a file")
    if entrant.source.kind == "script":
        source = entrant.source
        registry = get_player_registry(game)
        fingerprint = registry.compute_fingerprint(source.target, source.parameters, game, entrant.entry_role)
        return replace(entrant, fingerprint=fingerprint)
    return replace(entrant, source=source_tracker.snapshot_source(to_checkpoint_source(entrant.source, game)))


def _describe_changes(names: Sequence[str]) -> str:
    lines = [describe_change(name) for name in names[:_MAX_LISTED_CHANGES]]
    if len(names) > _MAX_LISTED_CHANGES:
        lines.append(f"{len(names):,} entrants have changed in all")
    return "\n".join([*lines, "--replace-changed enters the new version of every entrant that has changed"])


def _has_original_files(entrant: Entrant) -> bool:
    """Return False for an entrant that came from a ladder or an archive, or whose files have been moved."""
    source = entrant.source
    path = source.target if source.kind in PATH_KINDS else source.root
    return not source.ladder_origin and (not path or Path(path).exists())


def _make_unstored(entrant: Entrant) -> Entrant:
    """Return an entrant with the same location and role, and no manifest, fingerprint or version.

    Raises:
        ArenaError: If it came from a ladder, and so has no files of its own.
    """
    if origin := entrant.source.ladder_origin:
        spec = shlex.quote(f"{entrant.name}={origin.directory}:{origin.entrant_spec}")
        raise ArenaError(f"{entrant.name} came from a ladder: to replace it, also name its new version, as in {spec}")
    return Entrant(replace(entrant.source, manifest=None), entrant.entry_role, entrant.is_baseline)
