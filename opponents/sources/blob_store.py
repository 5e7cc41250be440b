"""A content-addressed store of files, from which a manifest is checked out wherever its player runs."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from arena.errors import ArenaError
from arena.file_io import write_atomically
from arena.opponents.sources.manifest import ManifestEntry
from arena.user_code.static_dependencies import digest_file


def store_blobs(entries: Iterable[ManifestEntry], root: Path, blob_directory: Path) -> None:
    """Copy from `root` each file of `entries` of which `blob_directory` has no intact blob.

    Raises:
        ArenaError: If a file no longer has its entry's digest.
    """
    for entry in entries:
        blob_path = blob_directory / entry.digest
        if not entry.digest or _is_intact(blob_path):
            continue
        with Path(os.path.normpath(root / entry.path)).open("rb") as file:
            write_atomically(blob_path, file)
        if not _is_intact(blob_path):
            blob_path.unlink()
            raise ArenaError(f"{root / entry.path} changed while it was being copied: run the command again")


def find_blob(digest: str, blob_directories: Sequence[Path]) -> Path:
    """Return the path of the blob in the first of `blob_directories` that has it.

    Raises:
        ArenaError: If the blob is missing or its content does not match `digest`.
    """
    candidates = [blob_directory / digest for blob_directory in blob_directories]
    blob_path = next((path for path in candidates if path.is_file()), candidates[-1])
    if not _is_intact(blob_path):
        raise ArenaError(f"the stored copy of a file is missing or damaged: {blob_path}")
    return blob_path


def checkout_files(entries: Iterable[ManifestEntry], root: Path, blob_directories: Sequence[Path]) -> None:
    """Create the files and directories of `entries` under `root`."""
    root.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        path = Path(os.path.normpath(root / entry.path))
        if entry.digest:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(find_blob(entry.digest, blob_directories), path)
            path.chmod(0o755 if entry.executable else 0o644)
        else:
            path.mkdir(parents=True, exist_ok=True)


def _is_intact(blob_path: Path) -> bool:
    return blob_path.is_file() and digest_file(blob_path) == blob_path.name
