"""Classifying the file accesses that Python's audit events report."""

import os
import site
import sys
from pathlib import Path
from typing import NamedTuple

from arena.user_code.tracebacks import is_arena_path

COMPILED_SUFFIXES = (".pyc", ".nbc", ".nbi")
_SYSTEM_DIRECTORIES = (
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sys",
    "/usr",
    "/var/cache",
    "/var/lib",
)
INSTALLED_PREFIXES = tuple(
    os.path.join(directory, "")  # noqa: PTH118 - ends in a separator
    for directory in (
        sys.prefix,
        sys.base_prefix,
        site.getusersitepackages(),
        *site.getsitepackages(),
        *_SYSTEM_DIRECTORIES,
    )
)


class OpenMode(NamedTuple):
    """What the flags of an `open` call allow."""

    reads: bool
    """Whether the file's previous content can be read."""
    writes: bool


def parse_open_flags(flags: int) -> OpenMode:
    """Return the mode that the `flags` argument of an `open` audit event describes."""
    return OpenMode(
        reads=not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL), writes=bool(flags & (os.O_WRONLY | os.O_RDWR))
    )


def make_absolute(path: object) -> str:
    """Return an audit event's path as an absolute path, without resolving links.

    Returns:
        An empty string if `path` is a file descriptor, or if the working directory no longer exists.
    """
    try:
        return os.path.abspath(os.fsdecode(path))  # type: ignore[arg-type]  # noqa: PTH100 - keeps links
    except TypeError, OSError:
        return ""


def is_user_path(path: str) -> bool:
    """Return whether `path` is outside the system, the installed packages, the arena and libraries' hidden caches."""
    is_hidden = any(part.startswith(".") for part in Path(path).parts)
    return Path(path).is_absolute() and not (is_hidden or path.startswith(INSTALLED_PREFIXES) or is_arena_path(path))
