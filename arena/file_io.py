"""Safe file output: atomic writes, overwrite checks, directory locks and versioned JSON."""

import contextlib
import csv
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from arena.errors import ArenaError
from arena.json_encoding import OVERFLOWING_LITERAL, encode_json


def write_atomically(path: Path, content: bytes | str | BinaryIO) -> None:
    """Write `content` to `path` through `open_atomically`. Text is encoded as UTF-8."""
    with open_atomically(path) as file:
        if isinstance(content, bytes | str):
            file.write(content.encode() if isinstance(content, str) else content)
        else:
            shutil.copyfileobj(content, file)


@contextlib.contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for writing, so that after a kill or a full disk it holds either its old or its complete new content.

    Raises:
        ArenaError: The file cannot be written.
    """
    temp_path = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")  # Unique per writer.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temp_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(path)
    except OSError as error:
        raise ArenaError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            temp_path.unlink()


def write_versioned_json(path: Path, version: int, document: Mapping[str, Any]) -> None:
    """Atomically write `document` with `version` under the key `format`."""
    write_atomically(path, encode_json({"format": version, **document}, infinity=OVERFLOWING_LITERAL, indent=1))


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """Return a document of `write_versioned_json`. Raise ArenaError if it is damaged or newer than `version`."""
    try:
        document: dict[str, Any] = json.loads(path.read_bytes())
        stored_version = document["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"{path} is damaged: {error}") from None
    check_format_version(path, stored_version, version)
    return document


def check_format_version(path: Path, stored_version: object, version: int) -> None:
    """Raise ArenaError unless `stored_version` is between 1 and `version`."""
    if stored_version not in range(1, version + 1):
        raise ArenaError(
            f"{path} has format {stored_version}, and the newest that this version of the arena reads is {version}"
        )


def require_empty_directory(directory: Path) -> None:
    """Raise ArenaError if `directory` contains anything but hidden files."""
    if directory.is_dir() and any(path.name[0] != "." for path in directory.iterdir()):
        raise ArenaError(f"{directory} already holds other files: choose another --out")


def check_overwrite(path: Path, force: bool) -> None:
    """Raise ArenaError if `path` exists and `force` is False."""
    if path.exists() and not force:
        raise ArenaError(f"{path} exists: choose another name, or pass --force to write over it")


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, which the operating system releases if the process exits.

    Raises:
        ArenaError: Another process holds the lock, or the directory is not writable.
    """
    import filelock

    lock = filelock.FileLock(directory / ".lock")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ArenaError(f"{directory} is in use: another command is writing to it") from None
    except OSError as error:
        raise ArenaError(f"cannot write to the directory {directory}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
