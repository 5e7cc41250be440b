"""Ensuring that the same version of an entrant plays all of its games."""

import os
from dataclasses import replace
from pathlib import Path

from arena.errors import ArenaError
from arena.opponents.isolation.protocol import FileAccesses
from arena.opponents.sources.blob_store import store_blobs
from arena.opponents.sources.player_files import (
    build_manifest,
    get_root_directory,
    is_same_version,
    list_installed_files,
    list_player_files,
)
from arena.opponents.sources.player_source import PlayerSource
from arena.shell_commands import format_option
from arena.user_code.static_dependencies import digest_file, is_python_file

_MAX_RECORDED_PATHS = 5000  # Per entrant, for each of its requested patterns and its log files.


class SourceTracker:
    """Copies entrants' files to `blob_directory`, and detects changes to those that are read from their own paths."""

    def __init__(self, blob_directory: Path) -> None:
        self.blob_directory = blob_directory
        self._digest_cache: dict[str, tuple[tuple[int, ...], str]] = {}
        """By path, the file's size and modification times, and its digest."""
        self._watched_digests: dict[str, dict[str, str]] = {}
        """By entrant name, then by path."""

    def snapshot_source(self, source: PlayerSource) -> PlayerSource:
        """Copy a player's files, and return `source` with their manifest. Any existing manifest's patterns apply."""
        manifest = build_manifest(source, source.manifest)
        store_blobs(manifest.files, get_root_directory(source), self.blob_directory)
        return replace(source, manifest=manifest)

    def watch_code(self, source: PlayerSource) -> None:
        """Record the digests of the Python files of an entrant that runs from its own directory, not from a copy."""
        paths = filter(is_python_file, (*list_player_files(source), *list_installed_files(source)))
        self._watched_digests[source.name] = {str(path): self._compute_digest(str(path)) for path in paths}

    def check_unchanged(self, source: PlayerSource) -> None:
        """Raise ArenaError if a file that the entrant reads from its own path, not from a copy, has changed."""
        name = source.name
        for path, digest in source.manifest.external_files if source.manifest else ():
            if self._compute_digest(path) != digest:
                raise ArenaError(f"{describe_change(name)} (it reads {path})")
        for path, digest in self._watched_digests.get(name, {}).items():
            if self._compute_digest(path) != digest:
                raise ArenaError(f"{name} was edited as it played ({path}). With --out it would play from a copy")

    def record_file_accesses(self, source: PlayerSource, accesses: FileAccesses) -> PlayerSource:
        """Return `source` with `accesses` in its manifest. If the manifest gains files, it played without them.

        Raises:
            ArenaError: If the player failed to read an external file that exists on this machine.
        """
        if not (manifest := source.manifest):
            return source
        for path in accesses.get("external_missing", ()):
            if os.path.isfile(path):  # noqa: PTH113 - The text need not be a valid path.
                raise ArenaError(
                    f"{source.name} reads {path}, which a worker lacks: use a path relative to the player's directory"
                )
        log_paths = sorted({*manifest.log_paths, *accesses.get("log_paths", ())})[:_MAX_RECORDED_PATHS]
        external_files = {path: self._compute_digest(path) for path in accesses.get("external_reads", ())}
        external_files |= dict(manifest.external_files)
        manifest = replace(manifest, log_paths=tuple(log_paths), external_files=tuple(sorted(external_files.items())))
        source = replace(source, manifest=manifest)
        new_patterns = sorted(set(accesses.get("requested_patterns", ())) - set(manifest.requested_patterns))
        new_patterns = new_patterns[: _MAX_RECORDED_PATHS - len(manifest.requested_patterns)]
        # Files may be added only while the originals match the copy, or the copy would mix two versions.
        if not new_patterns or not source.root or not is_unchanged(source, source):
            return source
        manifest = replace(manifest, requested_patterns=(*manifest.requested_patterns, *new_patterns))
        return self.snapshot_source(replace(source, manifest=manifest))

    def _compute_digest(self, path: str) -> str:
        """Return the digest of a file, or "" if it cannot be read."""
        try:
            status = os.stat(path)  # noqa: PTH116 - The cache's key is the text.
            signature = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if path not in self._digest_cache or self._digest_cache[path][0] != signature:
                self._digest_cache[path] = signature, digest_file(Path(path))
        except OSError:
            return ""
        return self._digest_cache[path][1]


def is_unchanged(stored: PlayerSource, current: PlayerSource) -> bool:
    """Return whether the files at the location of `current` match the manifest of `stored`."""
    try:
        return is_same_version(stored, replace(current, manifest=build_manifest(current, stored.manifest)))
    except OSError:
        return False


def has_gained_files(old: PlayerSource, new: PlayerSource) -> bool:
    """Return whether the manifest of `new` has files, other than logs, that `old` had to play without."""
    if not old.manifest or not new.manifest or old.manifest.files == new.manifest.files:
        return False
    return any(file.path not in new.manifest.log_paths for file in set(new.manifest.files) - set(old.manifest.files))


def describe_change(name: str) -> str:
    """Return the error message for an entrant that differs from its stored version."""
    option = format_option("--replace", name)
    return f"{name} has changed since its stored games: pass {option} to retire those and enter the new version"
