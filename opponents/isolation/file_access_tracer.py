"""Tracing the files that a player uses while it plays from a checkout, so that its manifest can be completed."""

import glob
import itertools
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from arena.opponents.isolation.protocol import FileAccesses
from arena.opponents.sources.manifest import make_relative_path
from arena.user_code.accesses import (
    COMPILED_SUFFIXES,
    INSTALLED_PREFIXES,
    is_user_path,
    make_absolute,
    parse_open_flags,
)

_MAX_PATHS = 2000  # Of each kind.
_LISTING_EVENTS = ("os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob")
_AUDIT_EVENTS = frozenset(
    {"open", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.chdir", *_LISTING_EVENTS}
)


class FileAccessTracer:
    """Records file accesses for the rest of this process's life: audit hooks cannot be removed."""

    def __init__(self, root: str, checkout_directory: str) -> None:
        """`root` is the player's root directory, inside `checkout_directory`."""
        self._root = root or checkout_directory
        self._checkout_prefix = os.path.join(checkout_directory, "")  # noqa: PTH118 - ends in a separator
        self._requested_patterns: set[str] = set()
        self._read_paths: set[str] = set()
        self._written_paths: set[str] = set()
        self._last_initial_module = next(reversed(sys.modules))
        self._original_stat = os.stat
        sys.addaudithook(self._handle_audit_event)
        sys.meta_path.append(self)
        os.stat = self._trace_stat  # `exists` raises no audit event.

    def get_accesses(self) -> FileAccesses:
        # Only the newer modules. Touching the preloaded ones would copy the pages that a host shares with its server.
        names = list(itertools.takewhile(self._last_initial_module.__ne__, reversed(sys.modules)))
        modules = [module for module in map(sys.modules.get, names) if type(module) is type(sys)]
        module_paths = {path for module in modules if isinstance(path := vars(module).get("__file__"), str)}
        input_paths = (self._read_paths - self._written_paths) | module_paths
        output_paths = self._written_paths - self._read_paths
        external_paths = [path for path in input_paths if not self._is_in_checkout(path) and is_user_path(path)]
        log_paths = [make_relative_path(path, self._root) for path in output_paths if self._is_in_checkout(path)]
        return {
            "requested_patterns": self.list_missing_patterns(),
            "log_paths": _sort_and_cap(log_paths),
            "external_reads": _sort_and_cap(filter(os.path.isfile, external_paths)),
            "external_writes": _sort_and_cap(path for path in self._written_paths if not self._is_in_checkout(path)),
            "external_missing": _sort_and_cap(path for path in external_paths if not os.path.exists(path)),  # noqa: PTH110
        }

    def list_missing_patterns(self) -> list[str]:
        """Return the glob patterns, relative to the root, of the paths that were listed or not found."""
        return sorted(self._requested_patterns)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Record a failed import. As the last finder on `sys.meta_path`, this sees only modules that do not exist."""
        for directory in path or sys.path:
            for suffix in (".py", "", "/__init__.py"):
                self._record_request(os.path.join(directory, name.rpartition(".")[2] + suffix))  # noqa: PTH118

    def _is_in_checkout(self, path: str) -> bool:
        return path.startswith(self._checkout_prefix)

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _AUDIT_EVENTS:
            return
        path = make_absolute(arguments[0])
        if not path or path.endswith(COMPILED_SUFFIXES):
            return
        if event == "open":
            self._record_open(path, arguments[2])
        elif event in ("os.listdir", "os.scandir"):
            if not self._root.startswith(path):  # The siblings of a single-file player are not its files.
                self._record_request(path, "*")
        elif event == "glob.glob":
            if self._is_in_checkout(path):
                self._add_pattern(make_relative_path(path, self._root))
        elif event.startswith("pathlib."):
            prefix = "**/" if event.endswith("rglob") else ""
            self._record_request(path, f"{prefix}{arguments[1]}")
        else:
            self._record_request(path)

    def _record_open(self, path: str, flags: int) -> None:
        is_read, is_write = parse_open_flags(flags)
        if is_write and len(self._written_paths) < _MAX_PATHS:
            self._written_paths.add(path)
            self._record_request(os.path.dirname(path))  # noqa: PTH120
        if is_read and not path.startswith(INSTALLED_PREFIXES) and len(self._read_paths) < _MAX_PATHS:
            self._read_paths.add(path)
            self._record_request(path)

    def _trace_stat(self, path: Any, **options: Any) -> os.stat_result:
        try:
            return self._original_stat(path, **options)
        except FileNotFoundError:
            self._record_request(path)
            raise

    def _record_request(self, raw_path: object, pattern: str = "") -> None:
        """Record `pattern` under a directory of the checkout or, without `pattern`, a path that the checkout lacks."""
        path = make_absolute(raw_path)
        if self._is_in_checkout(path) and (pattern or not os.access(path, os.F_OK)):
            self._add_pattern(f"{glob.escape(make_relative_path(path, self._root))}/{pattern}".removesuffix("/"))

    def _add_pattern(self, pattern: str) -> None:
        if pattern and len(self._requested_patterns) < _MAX_PATHS:
            self._requested_patterns.add(pattern)


def _sort_and_cap(paths: Iterable[str]) -> list[str]:
    return sorted(paths)[:_MAX_PATHS]
