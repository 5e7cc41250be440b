"""Finding an ONNX model in a directory, and the external data files of one, without loading it."""

import contextlib
import mmap
import os
import re
from pathlib import Path, PurePosixPath

from arena.errors import ArenaError
from arena.user_code.static_dependencies import list_directory

_PREFERRED_STEMS = ("player", "policy", "best", "model")
# The protobuf encoding of a tensor's `external_data` entry with the key "location", up to its value's varint length.
_LOCATION_ENTRY = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")
_MAX_DATA_FILES = 20_000


def is_onnx_file(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def find_onnx_file(directory: Path) -> Path | None:
    """Return the model in `directory` or below it, if any. Raises ArenaError if several are equally good candidates."""
    paths = [path for path in list_directory(directory) if is_onnx_file(path) and path.is_file()]
    for stem in _PREFERRED_STEMS:
        paths = [path for path in paths if path.stem.lower() == stem] or paths
    if len(paths) > 1:
        names = ", ".join(path.relative_to(directory).as_posix() for path in paths[:6])
        raise ArenaError(f"the directory {directory.name} has several models: {names}; call one of them policy.onnx")
    return next(iter(paths), None)


def list_data_locations(model_path: Path) -> list[str]:
    """Return the relative paths of a model's external data, except any that leave its directory.

    The file is scanned and not parsed, so that an untrusted one takes no memory in a process without limits.
    """
    locations: set[str] = set()
    with (
        contextlib.suppress(OSError, ValueError),  # Loading the model reports a missing or empty file.
        model_path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        offset = 0
        while len(locations) < _MAX_DATA_FILES and (match := _LOCATION_ENTRY.search(content, offset)):
            length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(match[1]))
            offset = match.end() + length
            locations.add(os.fsdecode(content[match.end() : offset]))
    return sorted(filter(_is_local_path, locations))


def _is_local_path(location: str) -> bool:
    path = PurePosixPath(location)
    return location.isprintable() and bool(path.parts) and not path.is_absolute() and ".." not in path.parts
