"""A worker's checkouts of entrants' files, which are reused between blocks and restored after each."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from arena.opponents.isolation.host_client import MAX_OUTPUT_LENGTH
from arena.opponents.sources.blob_store import checkout_files
from arena.opponents.sources.manifest import MAX_BYTES, FileManifest, ManifestEntry, make_relative_path
from arena.user_code.tracebacks import make_printable

_MIN_CACHED_CHECKOUTS = 4
_MAX_LOG_FILES = 10
_LOG_TAIL_BYTES = MAX_OUTPUT_LENGTH // 4
_UTF8_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class _FileStatus(NamedTuple):
    size: int
    change_time_ns: int


type _Snapshot = dict[str, _FileStatus | None]
"""The status of each path in a checkout. A directory has None."""


class _CacheKey(NamedTuple):
    entrant_name: str
    copy_index: int
    files: tuple[ManifestEntry, ...]
    root_name: str


class Checkout(NamedTuple):
    """An entrant's files on disk.

    Attributes:
        directory: Contains all the files.
        root: The player's root directory, inside `directory`.
        snapshot: The status of the files when they were checked out.
    """

    key: _CacheKey
    directory: Path
    root: Path
    snapshot: _Snapshot


class CheckoutCache:
    """A least-recently-used cache of checkouts."""

    def __init__(self, temp_directory: Path) -> None:
        self._temp_directory = temp_directory
        self._checkout_ids = itertools.count()
        self._checkouts: dict[_CacheKey, Checkout] = {}  # The most recently used is last.

    def acquire(
        self, entrant_name: str, manifest: FileManifest, blob_directories: Sequence[Path], copy_index: int = 0
    ) -> Checkout:
        """Return the entrant's checkout of `manifest`, creating it unless it is cached.

        An entrant with several seats has a different `copy_index` for each, so that they share no file.
        """
        key = _CacheKey(entrant_name, copy_index, manifest.files, manifest.root_name)
        checkout = self._checkouts.pop(key, None)
        if checkout is None:
            self._temp_directory.mkdir(0o700, exist_ok=True)
            directory = self._temp_directory.resolve() / str(next(self._checkout_ids))
            root = manifest.get_checkout_root(directory)
            checkout_files(manifest.files, root, blob_directories)
            checkout = Checkout(key, directory, root, _take_snapshot(directory))
        self._checkouts[key] = checkout
        return checkout

    def restore(self, checkout: Checkout) -> str:
        """Undo the player's writes, so that no block sees another's files. Return the end of each text file written."""
        snapshot = _take_snapshot(checkout.directory)
        if snapshot == checkout.snapshot:
            return ""
        changed_paths = sorted(path for path, status in snapshot.items() if status != checkout.snapshot.get(path))
        log_tails = _read_log_tails(changed_paths[:_MAX_LOG_FILES], checkout.root)
        added_paths = snapshot.keys() - checkout.snapshot.keys()
        has_only_new_files = snapshot.items() >= checkout.snapshot.items() and all(map(snapshot.get, added_paths))
        if has_only_new_files:
            for path in added_paths:
                Path(path).unlink()
        else:
            self._remove(checkout.key)
        return log_tails

    def evict(self) -> None:
        """Remove the least recently used checkouts while the cache exceeds `MAX_BYTES`."""
        while len(self._checkouts) > _MIN_CACHED_CHECKOUTS and self._count_bytes() > MAX_BYTES:
            self._remove(next(iter(self._checkouts)))

    def _count_bytes(self) -> int:
        statuses = (status for checkout in self._checkouts.values() for status in checkout.snapshot.values())
        return sum(status.size for status in statuses if status)

    def _remove(self, key: _CacheKey) -> None:
        shutil.rmtree(self._checkouts.pop(key).directory, ignore_errors=True)


def _take_snapshot(directory: Path) -> _Snapshot:
    snapshot: _Snapshot = {}
    for parent, _, file_names in directory.walk():  # A link to a directory counts as a file.
        snapshot[str(parent)] = None
        for file_name in file_names:
            path = parent / file_name
            status = path.lstat()
            snapshot[str(path)] = _FileStatus(status.st_size if path.is_file() else 0, status.st_ctime_ns)
    return snapshot


def _read_log_tails(paths: Iterable[str], root: Path) -> str:
    """Return the end of each of `paths` that is a regular text file, under a heading."""
    sections = []
    for path in filter(Path.is_file, map(Path, paths)):
        if path.is_symlink():  # Its target may be a file that the player cannot read.
            continue
        with contextlib.suppress(OSError, UnicodeDecodeError), path.open("rb") as file:
            file.seek(max(path.stat().st_size - _LOG_TAIL_BYTES, 0))
            text = file.read().lstrip(_UTF8_CONTINUATION_BYTES).decode()  # The seek may have split a character.
            if text and "\0" not in text:
                sections.append(f"--- the end of {make_relative_path(path, root)} ---\n{make_printable(text)}")
    return "".join(sections)
