"""Listing the files that make up a player, building their manifest, and comparing versions."""

import dataclasses
import glob
import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Protocol

from arena.game import Game
from arena.opponents.external_program import split_command
from arena.opponents.sources.engine_command import format_engine_arguments, list_installed_engine_files
from arena.opponents.sources.file_ownership import make_ownership_test, select_owned_patterns
from arena.opponents.sources.manifest import FileManifest, ManifestEntry, make_manifest_entries, make_relative_path
from arena.opponents.sources.onnx_files import list_data_locations
from arena.opponents.sources.player_source import PlayerSource, get_entry_points
from arena.user_code.static_dependencies import digest_file, find_dependencies, find_module_files, list_directory

PATH_KINDS = ("file", "folder", "stored", "model")  # Those whose `target` is a path.


class _Champion(Protocol):
    def get_path(self, game: Game, /) -> Path: ...


def list_player_files(source: PlayerSource) -> set[Path]:
    """Return all the files of a player's directory, or else its file, its local imports and the files they name."""
    if source.kind == "object":
        return set()
    if source.kind == "stored":
        return {Path(source.target)}
    root = Path(source.root)
    if source.ladder_origin and source.ladder_origin.files:  # It may need any of them after its checkout is gone.
        return {Path(os.path.normpath(root / entry.path)) for entry in source.ladder_origin.files}
    is_owned = make_ownership_test(source, root)
    weights_paths = {Path(source.weights)} if source.weights else set()
    if source.kind == "folder" or source.submission_directory:
        return weights_paths | set(filter(is_owned, list_directory(Path(source.submission_directory or root))))
    if source.kind == "program":
        return _list_program_files(source.target, root)
    if source.kind == "engine":
        return _list_program_files(format_engine_arguments(source), root)
    if source.kind == "model":
        data_paths = (root / location for location in list_data_locations(Path(source.target)))
        return {Path(source.target), *filter(is_owned, data_paths)}
    if source.kind == "file":
        return weights_paths | find_dependencies([Path(source.target)], root, is_owned)
    return find_dependencies(find_module_files(source.target, root), root) if source.root else set()


def _list_program_files(command: str, root: Path) -> set[Path]:
    """Return the files that `command` names by relative path, each with its whole directory if that is below `root`."""
    arguments = [argument for argument in split_command(command) if not Path(argument).is_absolute()]
    named_paths = {Path(os.path.normpath(root / argument)) for argument in arguments if (root / argument).is_file()}
    paths = set(named_paths)
    for path in named_paths:
        paths.update(
            list_directory(path.parent) if root in path.parents[1:] else find_dependencies([path], path.parent)
        )
    return paths


def list_installed_files(source: PlayerSource) -> list[Path]:
    """Return the files of an installed player. They cannot be checked out, so they are monitored for changes."""
    if source.kind == "engine":
        return list_installed_engine_files(source)
    if source.owned_paths:
        return []
    if source.kind == "program":
        paths = [path for path in map(Path, split_command(source.target)) if path.is_absolute() and path.is_file()]
        return [path for path in paths if not path.is_relative_to(sys.prefix) and path.parts[1] not in ("usr", "bin")]
    if source.root or source.kind not in ("entry", "module") or not source.runs_user_code:
        return []
    module_name = get_entry_points("players")[source.target].module if source.kind == "entry" else source.target
    spec = PathFinder.find_spec(module_name.partition(".")[0])
    if not spec or not spec.origin:
        return []
    import_root = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
    return list(find_module_files(module_name, import_root))


def to_checkpoint_source(source: PlayerSource, game: Game) -> PlayerSource:
    """Return a champion as its checkpoint file, which a ladder keeps across upgrades. Other sources are unchanged."""
    if not source.is_champion:
        return source
    return _make_checkpoint_source(source, get_entry_points("players")[source.target].load(), game)


def to_predecessor_source(source: PlayerSource, game: Game) -> PlayerSource | None:
    """Return the checkpoint that a champion's name referred to in an earlier release, if there is one."""
    if not source.is_champion:
        return None
    predecessor = get_entry_points("players")[source.target].load().predecessor
    return _make_checkpoint_source(source, predecessor, game) if predecessor else None


def _make_checkpoint_source(source: PlayerSource, champion: _Champion, game: Game) -> PlayerSource:
    path = champion.get_path(game.get_base_game(None)[0])
    if not path.exists():
        return source
    return dataclasses.replace(source, kind="stored", target=str(path))


def get_root_directory(source: PlayerSource) -> Path:
    """Return the directory to which the paths in the source's manifest are relative."""
    return Path(source.target).parent if source.kind == "stored" else Path(source.root)


def build_manifest(source: PlayerSource, previous: FileManifest | None = None) -> FileManifest:
    """Return a manifest of the player's current files, including those that it requested under `previous`."""
    previous = previous or FileManifest(())
    root = get_root_directory(source)
    requested_paths = match_patterns(select_owned_patterns(source, previous.requested_patterns, root), root)
    paths = list_player_files(source) | set(filter(make_ownership_test(source, root), requested_paths))
    external_paths = {*(Path(path) for path, _ in previous.external_files), *list_installed_files(source)}
    external_files = [(str(path), digest_file(path) if path.is_file() else "") for path in external_paths]
    return dataclasses.replace(
        previous,
        files=make_manifest_entries(paths, root, source.name),
        root_name=root.name or "player",
        target=make_relative_path(source.target, root) if source.kind in PATH_KINDS else "",
        weights=source.weights and make_relative_path(source.weights, root),
        submission_directory=source.submission_directory and make_relative_path(source.submission_directory, root),
        external_files=tuple(sorted(external_files)),
    )


def match_patterns(patterns: Iterable[str], root: Path) -> set[Path]:
    """Return the normalized paths that match any of the glob `patterns` under `root`, except bytecode caches."""
    paths = (
        root / match
        for pattern in patterns
        for match in glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 - Path.glob rejects ".."
    )
    return {Path(os.path.normpath(path)) for path in paths if "__pycache__" not in path.parts}


def is_same_version(old: PlayerSource, new: PlayerSource) -> bool:
    """Return whether two sources with manifests are the same version of a player, wherever their files are."""
    return _make_version_key(old) == _make_version_key(new)


def _make_version_key(source: PlayerSource) -> object:
    manifest = source.manifest
    assert manifest
    placeholders = {manifest.target: "target", manifest.weights: "weights"}  # Renaming these two is not a change.
    files = {
        (placeholders.get(entry.path, entry.path), entry.digest)
        for entry in manifest.files
        if _affects_version(entry, manifest)
    }
    target = "" if manifest.target else source.target
    external_digests = sorted(digest for _, digest in manifest.external_files)
    return target, source.attribute, source.uses_lookahead, source.parameters, files, external_digests


def _affects_version(entry: ManifestEntry, manifest: FileManifest) -> bool:
    return bool(entry.digest) and entry.path not in manifest.log_paths and not entry.path.lower().endswith(".log")


def relocate_source(source: PlayerSource, root: Path) -> PlayerSource:
    """Return `source` with its paths in the checkout of its manifest whose root directory is `root`."""
    manifest = source.manifest
    assert manifest

    def resolve_path(relative_path: str) -> str:
        return relative_path and os.path.normpath(root / relative_path)

    return dataclasses.replace(
        source,
        target=resolve_path(manifest.target) or source.target,
        root=source.root and str(root),
        weights=resolve_path(manifest.weights),
        submission_directory=resolve_path(manifest.submission_directory),
    )
