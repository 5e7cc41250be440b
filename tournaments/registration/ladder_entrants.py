"""A stored entrant of any ladder as a player: `LADDER:NAME` or `LADDER:NAME@N`.

Its stored files are checked out to a temporary directory, from which it loads as any other player does. Nothing else
that the ladder names is imported or run: not its game, an installed module, or the entrant's original files.
"""

import multiprocessing.util
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.parameters import format_parameters
from arena.opponents.sources.blob_store import checkout_files
from arena.opponents.sources.manifest import FileManifest, make_relative_path
from arena.opponents.sources.player_files import (
    PATH_KINDS,
    list_player_files,
    relocate_source,
    to_checkpoint_source,
    to_predecessor_source,
)
from arena.opponents.sources.player_source import LadderOrigin, PlayerSource, get_entry_points
from arena.tournaments.blocks import Entrant
from arena.tournaments.results import format_1
from arena.tournaments.results.store import LadderStore
from arena.user_code.static_dependencies import digest_file
from arena.user_code.tracebacks import make_printable

_TEMP_DIRECTORY_VARIABLE = "ARENA_CHECKOUT_DIRECTORY"
_checkout_directories: dict[tuple[Path, FileManifest], Path] = {}
"""By blob directory and manifest, so that successive commands in one process do not copy the files again."""


def resolve_ladder_entrant(ladder_directory: Path, entrant_spec: str, game: Game, entry_role: str) -> PlayerSource:
    """Return the source of one version of a ladder's entrant. The ladder is only read, and may be in use.

    Args:
        ladder_directory: An absolute path.
        entrant_spec: `NAME@N`; or `NAME` for the active version, or for the latest if the entrant was dropped.
        game: The game that it is to play, which need not be the ladder's.
        entry_role: The side or extra role that it is to play.

    Raises:
        ArenaError: If there is no such version, or it cannot play as it was stored from the ladder's files alone.
    """
    with LadderStore.open(ladder_directory, blocks=None) as store:
        entrant = _select_version(store.list_versions(), entrant_spec)
        config = store.read_config()
    stored = entrant.source
    origin = LadderOrigin(str(ladder_directory), entrant_spec, entrant.version)
    try:
        if stored.kind == "object" or (stored.kind == "entry" and stored.target not in get_entry_points("players")):
            raise _make_no_copy_error(stored)
        if stored.kind == "script":
            source = _verify_builtin_player(entrant, game, entry_role)
        elif stored.manifest:
            checkout_directory = _check_out_files(stored.manifest, store.blob_directory)
            origin = origin._replace(
                files=stored.manifest.files,
                blob_directory=str(store.blob_directory),
                checkout_directory=str(checkout_directory),
            )
            is_confined = bool(config and stored.is_confined_by(config.sandbox))
            source = _relocate_to_checkout(stored, checkout_directory, is_confined=is_confined)
        else:
            source = _locate_format_1_checkpoint(entrant, game)
    except ArenaError as error:
        raise ArenaError(make_printable(f"{ladder_directory}:{entrant_spec} cannot play: {error}")) from None
    return replace(source, name=entrant_spec, ladder_origin=origin)


def read_version_key(ladder_directory: Path, entrant_spec: str) -> str:
    """Return a text that changes if `entrant_spec` comes to refer to another version. It does not cover the files.

    Raises:
        ArenaError: If there is no such ladder or version.
    """
    with LadderStore.open(ladder_directory, blocks=None) as store:
        entrant = _select_version(store.list_versions(), entrant_spec)
    return f"{entrant.version}:{entrant.fingerprint}{format_parameters(entrant.source.parameters)}"


def _select_version(all_versions: Sequence[Entrant], entrant_spec: str) -> Entrant:
    """An entrant whose name is all of `entrant_spec` takes precedence over a version number."""
    names = dict.fromkeys(entrant.name for entrant in all_versions)
    numbered = None if entrant_spec in names else re.fullmatch(r"(.+)@(\d{1,9})", entrant_spec)
    name = numbered[1] if numbered else entrant_spec
    if name not in names:
        raise make_unknown_name_error("stored player", name, names)
    versions = {entrant.version: entrant for entrant in all_versions if entrant.name == name}
    if not numbered:
        return max(versions.values(), key=lambda entrant: (entrant.status == "playing", entrant.version))
    if int(numbered[2]) not in versions:
        available = ", ".join(f"{name}@{version}" for version in versions)
        raise ArenaError(f"there is no {entrant_spec}: the ladder has {available}")
    return versions[int(numbered[2])]


def _verify_builtin_player(entrant: Entrant, game: Game, entry_role: str) -> PlayerSource:
    source = PlayerSource(entrant.name, "script", entrant.source.target, parameters=entrant.source.parameters)
    registry = get_player_registry(game)
    if source.target not in registry.players[entry_role]:
        raise ArenaError(f"{game.name} has no built-in player {source.target} for the role {entry_role}")
    if registry.compute_fingerprint(source.target, source.parameters, game, entry_role) != entrant.fingerprint:
        raise ArenaError(f"the built-in player {source.target} was stored for another game or role, or has changed")
    return source


def _locate_format_1_checkpoint(entrant: Entrant, game: Game) -> PlayerSource:
    """Format 1 stored a fingerprint instead of a copy. A checkpoint has no code, so its original may be read."""
    source = entrant.source
    if source.runs_user_code:
        raise _make_no_copy_error(source)
    for candidate in (to_checkpoint_source(source, game), to_predecessor_source(source, game)):
        if (
            candidate
            and Path(candidate.target).is_file()
            and format_1.compute_fingerprint(candidate) == entrant.fingerprint
        ):
            return candidate
    raise ArenaError(f"the ladder has no copy of {source.target}, which is missing or has changed")


def _relocate_to_checkout(stored: PlayerSource, checkout_directory: Path, *, is_confined: bool) -> PlayerSource:
    """Return `stored` with its paths in the checkout. Raises ArenaError unless that has its code and its data."""
    manifest = stored.manifest
    assert manifest
    if stored.kind == "entry" or not (stored.root or stored.kind == "stored"):
        raise _make_no_copy_error(stored)
    root = manifest.get_checkout_root(checkout_directory)
    source = replace(
        relocate_source(stored, root),
        manifest=None,
        ladder_origin=None,
        is_submission=stored.is_submission or is_confined,
    )
    if source.is_submission:
        source = replace(source, owned_paths=(make_relative_path(checkout_directory, root),))
    stored_paths = {Path(os.path.normpath(root / entry.path)) for entry in manifest.files if entry.digest}
    entry_paths = [source.target if source.kind in PATH_KINDS else "", source.weights]
    has_entry_files = stored_paths.issuperset(Path(path) for path in entry_paths if path)
    if not has_entry_files or stored_paths.isdisjoint(list_player_files(source)):
        raise _make_no_copy_error(stored)
    for path, digest in manifest.external_files:
        if _digest_if_file(Path(path)) != digest:
            raise ArenaError(f"it reads {path}, which is not in the ladder and is missing or has changed")
    return source


def _check_out_files(manifest: FileManifest, blob_directory: Path) -> Path:
    """Return a checkout of `manifest`. An earlier one is reused, unless its player has written to it."""
    key = (blob_directory, manifest)
    checkout_directory = _checkout_directories.get(key)
    if checkout_directory is None or not _is_unmodified(manifest, checkout_directory):
        checkout_directory = Path(tempfile.mkdtemp(dir=_get_temp_directory())).resolve()
        checkout_files(manifest.files, manifest.get_checkout_root(checkout_directory), [blob_directory])
        _checkout_directories[key] = checkout_directory
    return checkout_directory


def _is_unmodified(manifest: FileManifest, checkout_directory: Path) -> bool:
    root = manifest.get_checkout_root(checkout_directory)
    expected = {os.path.normpath(root / entry.path): entry.digest for entry in manifest.files if entry.digest}
    paths = (path for path in checkout_directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path): digest_file(path) for path in paths} == expected


def _get_temp_directory() -> str:
    """Return a directory that lasts until this process exits, since a player from `load_player` needs it so long.

    Child processes inherit it, because a worker that is killed could not remove one of its own.
    """
    if (directory := os.environ.get(_TEMP_DIRECTORY_VARIABLE)) and Path(directory).is_dir():
        return directory
    directory = tempfile.mkdtemp(prefix="arena-")
    os.environ[_TEMP_DIRECTORY_VARIABLE] = directory
    # Unlike `atexit`, this also runs in a `multiprocessing` worker, and never in a fork of this process.
    multiprocessing.util.Finalize(None, shutil.rmtree, (directory,), {"ignore_errors": True}, exitpriority=0)
    return directory


def _digest_if_file(path: Path) -> str:
    return digest_file(path) if path.is_file() and os.access(path, os.R_OK) else ""


def _make_no_copy_error(source: PlayerSource) -> ArenaError:
    prefix = {"program": "exec:", "engine": "uci:"}.get(source.kind, "")
    attribute_suffix = f":{source.attribute}" if source.attribute else ""
    spec = f"{prefix}{source.target}{attribute_suffix}{format_parameters(source.parameters)}"
    return ArenaError(f"the ladder has no copy of its code. If you trust {spec!r}, name that as the player")
