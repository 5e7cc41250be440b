"""The installed software and the system files that every confined player may read."""

import functools
import glob
import os
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator
from pathlib import Path

from arena.user_code.tracebacks import ARENA_DIRECTORIES, is_arena_path, is_installed_path

# A prefix itself is not readable: `python -m venv .` and /usr/src/app put the user's own files in one.
_PREFIX_ENTRIES = ("bin", "sbin", "games", "include", "lib", "lib32", "lib64", "libexec", "share", "pyvenv.cfg")
_SYSTEM_PATTERNS = (
    "/nix/store",
    "/dev/random",
    "/dev/urandom",
    *(f"/etc/{name}" for name in ("ld.so.*", "localtime", "timezone", "os-release", "locale.alias", "mime.types")),
    *(f"/etc/{name}" for name in ("passwd", "group", "nsswitch.conf", "fonts", "java*", "python3*", "perl", "R")),
    *(f"/etc/{name}" for name in ("hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols")),
    *(f"/etc/{name}" for name in ("ssl/certs", "ssl/*.cnf", "ssl/cert.pem", "pki/ca-trust", "pki/tls/certs")),
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "sys/vm")),
    *(f"/sys/{name}" for name in ("devices/system/cpu", "devices/system/node", "kernel/mm/transparent_hugepage")),
)


@functools.cache
def list_installed_paths(private_paths: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the real paths that may be read recursively, and the directories that may only be listed.

    Args:
        private_paths: Real paths to exclude. A directory that contains one is replaced by its other entries.
    """
    prefixes = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
    candidates: list[str | Path] = [
        *(Path(prefix, name) for prefix in prefixes for name in _PREFIX_ENTRIES),
        *(path for pattern in _SYSTEM_PATTERNS for path in glob.glob(pattern)),  # noqa: PTH207 - absolute patterns
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
        *ARENA_DIRECTORIES,
    ]
    roots = {Path(os.path.realpath(path)) for path in candidates if Path(path).exists()}
    excluded = {Path(path) for path in private_paths} - roots
    readable = {path for root in roots for path in _exclude_paths(root, excluded)}
    outermost = [path for path in readable if readable.isdisjoint(path.parents)]
    return tuple(sorted(map(str, outermost))), tuple(sorted(map(str, roots - readable)))


def get_private_working_directory() -> Path | None:
    """Return the working directory, unless players need it because it is inside an installed package."""
    directory = Path.cwd()
    return None if is_arena_path(str(directory)) or is_installed_path(str(directory)) else directory


def _exclude_paths(path: Path, excluded: Collection[Path]) -> Iterator[Path]:
    """Yield the fewest paths that cover `path` except for `excluded`. Landlock has no rule that denies."""
    if path in excluded or path.is_symlink():
        return
    if any(path in excluded_path.parents for excluded_path in excluded):
        for child in path.iterdir():
            yield from _exclude_paths(child, excluded)
    else:
        yield path
