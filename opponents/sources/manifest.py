"""The manifest of a player's files: their relative paths and content digests, as a ladder stores them."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple, TypedDict

from arena.errors import ArenaError
from arena.user_code.static_dependencies import digest_file

MAX_BYTES = 1 << 30
MAX_FILES = 20_000
_PADDING_DEPTH = 3  # Empty directories above a checkout, so that a missing path with `..` still falls inside it.


class ManifestEntry(NamedTuple):
    """A file or a directory.

    Attributes:
        path: Relative to the player's root directory, with forward slashes. It may begin with `..`.
        digest: SHA-256 of the content. Empty for a directory.
        executable: Whether the owner may execute the file.
    """

    path: str
    digest: str = ""
    executable: bool = False


@dataclass(frozen=True)
class FileManifest:
    """A snapshot of a player's files. Paths are relative to its root directory, unless stated otherwise.

    Attributes:
        files: The files and directories, sorted by path.
        root_name: The name of the root directory.
        target: `PlayerSource.target`, if that is a path.
        weights: `PlayerSource.weights`.
        submission_directory: `PlayerSource.submission_directory`.
        requested_patterns: Glob patterns of the paths that the player listed or failed to find while it played.
        log_paths: Files that it wrote and never read. They are not part of its version.
        external_files: The absolute path and the digest of each file that it reads from outside its checkout.

    Raises:
        ValueError: If a path, a digest or `root_name` is malformed.
    """

    files: tuple[ManifestEntry, ...]
    root_name: str = "player"
    target: str = ""
    weights: str = ""
    submission_directory: str = ""
    requested_patterns: tuple[str, ...] = ()
    log_paths: tuple[str, ...] = ()
    external_files: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        source_paths = [path for path in (self.target, self.weights, self.submission_directory) if path]
        for path in (*(entry.path for entry in self.files), *source_paths):
            if PureWindowsPath(path).anchor or "\\" in path or posixpath.normpath(path) != path:
                raise ValueError(f"{path!r} is not a plain relative path")
        for entry in self.files:
            if not re.fullmatch(r"([0-9a-f]{64})?", entry.digest):
                raise ValueError(f"the digest of {entry.path!r} is not a SHA-256 digest: {entry.digest!r}")
        if self.root_name in ("", ".", "..") or re.search(r"[/\\]", self.root_name):
            raise ValueError(f"{self.root_name!r} is not a directory name")

    def get_checkout_root(self, checkout_directory: Path) -> Path:
        """Return the player's root directory in a checkout, nested so that `checkout_directory` holds every file."""
        paths = (*(entry.path for entry in self.files), self.submission_directory)
        parent_depth = max(PurePosixPath(path).parts.count("..") for path in paths)
        return checkout_directory.joinpath(*["_"] * (parent_depth + _PADDING_DEPTH), self.root_name)


class StoredManifest(TypedDict):
    """The JSON form of a `FileManifest`. Its keys are part of the ladder format."""

    files: list[tuple[str, str, bool]]
    folder: str
    target: str
    weights: str
    top: str
    wanted: list[str]
    logs: list[str]
    outside: list[tuple[str, str]]


def serialize_manifest(manifest: FileManifest) -> StoredManifest:
    return {
        "files": [(entry.path, entry.digest, entry.executable) for entry in manifest.files],
        "folder": manifest.root_name,
        "target": manifest.target,
        "weights": manifest.weights,
        "top": manifest.submission_directory,
        "wanted": list(manifest.requested_patterns),
        "logs": list(manifest.log_paths),
        "outside": list(manifest.external_files),
    }


def deserialize_manifest(stored: StoredManifest) -> FileManifest:
    return FileManifest(
        files=tuple(ManifestEntry(path, digest, executable) for path, digest, executable in stored["files"]),
        root_name=stored["folder"],
        target=stored["target"],
        weights=stored["weights"],
        submission_directory=stored["top"],
        requested_patterns=tuple(stored["wanted"]),
        log_paths=tuple(stored["logs"]),
        external_files=tuple(stored["outside"]),
    )


def make_relative_path(path: Path | str, root: Path | str) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def make_manifest_entries(paths: Iterable[Path], root: Path, owner: str) -> tuple[ManifestEntry, ...]:
    """Return a sorted entry for each of `paths` that exists, relative to `root`.

    Raises:
        ArenaError: If a file cannot be read, or the files exceed `MAX_FILES` or `MAX_BYTES`. The limits are checked
            before any file is read. `owner` names the player or game in the message.
    """
    existing_paths = [path for path in set(paths) if path.is_file() or path.is_dir()]
    if len(existing_paths) > MAX_FILES or sum(path.stat().st_size for path in existing_paths) > MAX_BYTES:
        raise ArenaError(f"the files of {owner} are over the limit of {MAX_BYTES >> 20:,} MB or {MAX_FILES:,} files")
    try:
        entries = {_make_entry(path, root) for path in existing_paths}
    except OSError as error:
        raise ArenaError(f"cannot read {error.filename}, of {owner}: {error.strerror}") from None
    return tuple(sorted(entry for entry in entries if entry.path.strip("./")))


def _make_entry(path: Path, root: Path) -> ManifestEntry:
    relative_path = make_relative_path(path, root)
    if not path.is_file():
        return ManifestEntry(relative_path)
    is_executable = os.name == "posix" and bool(path.stat().st_mode & 0o100)
    return ManifestEntry(relative_path, digest_file(path), is_executable)
