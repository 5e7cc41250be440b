"""An on-disk cache of Numba's machine code that is invalidated by edits to inlined functions too."""

import contextlib
import functools
import glob
import hashlib
import inspect
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numba.extending
from numba.core.caching import FunctionCache
from numba.core.codegen import CPUCodegen
from numba.core.serialize import dumps

from arena.errors import ArenaError
from arena.file_io import write_atomically

GENERATED_FUNCTION_PREFIX = "generated_"
"""Starts the name of a function that is identified by a digest of the code from which it was generated."""
_MAX_GENERATED_FUNCTIONS = 1000  # Per cache directory. Every edit to a user's code adds one.


def cache_library_functions(*modules: ModuleType) -> None:
    """Cache the Numba functions of a library's `modules`, which it would otherwise compile in every process."""
    for module in modules:
        for dispatcher in filter(numba.extending.is_jitted, vars(module).values()):
            enable_cache(dispatcher)


def enable_cache(dispatcher: Any, dependencies: Sequence[Path] = ()) -> None:
    """Cache the machine code of `dispatcher` until a source file in its directory, or in `dependencies`, changes.

    Args:
        dispatcher: A function that is decorated with `numba.njit`.
        dependencies: Source files, and directories of them. A directory does not include its subdirectories.
    """
    with contextlib.suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
        source_paths = [get_source_directory(dispatcher), *dependencies]
        dispatcher._cache = _DependencyAwareCache(dispatcher.py_func, source_paths)


def get_source_directory(function: Callable[..., object]) -> Path:
    """Return the directory of the file that defines `function`, which may be compiled."""
    return Path(inspect.getfile(inspect.unwrap(function))).parent


@functools.cache
def digest_sources(path: Path) -> bytes:
    """Return the digest of a file, or of the Python files directly in a directory."""
    files = sorted(path.glob("*.py")) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _DependencyAwareCache(FunctionCache):
    """Numba's cache, extended to closures and to functions that are inlined from other files."""

    def __init__(self, function: Callable[..., object], source_paths: Sequence[Path]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        source_digest = b"".join(map(digest_sources, source_paths))
        source_cache = get_source_directory(function) / "__pycache__"
        self._cache_file = CacheFiles(Path(self._cache_path), self._impl.filename_base, source_digest, source_cache)  # type: ignore[assignment]

    def _index_key(self, sig: object, codegen: CPUCodegen) -> object:
        return sig, codegen.magic_tuple()

    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError, ArenaError):  # A full disk only costs a compilation in the next process.
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


class CacheFiles:
    """One function's machine code, in files that are named by digests of its sources, signature and processor.

    Numba's own files are numbered in an index, which a failed write or a second machine can point at the wrong code.
    """

    def __init__(
        self, directory: Path, function_name: str, source_digest: bytes, read_only_directory: Path | None = None
    ) -> None:
        """`read_only_directory` is searched after `directory`. A confined player cannot write the arena's cache."""
        self._directory = directory
        self._read_only_directory = read_only_directory
        self._function_name = function_name
        self._version = hashlib.sha256(source_digest + numba.__version__.encode()).hexdigest()[:16]

    def load(self, key: object) -> Any:
        """Return what was saved under `key`, or None."""
        for directory in filter(None, (self._directory, self._read_only_directory)):
            with contextlib.suppress(OSError):
                return pickle.loads((directory / self.get_path(key).name).read_bytes())
        return None

    def save(self, key: object, machine_code: object) -> None:
        """Save `machine_code`, then delete this function's other versions and the oldest generated functions."""
        write_atomically(self.get_path(key), dumps(machine_code))
        for path in self._directory.glob(f"{glob.escape(self._function_name)}.*.nbc"):
            if f".{self._version}." not in path.name:
                path.unlink()
        generated_paths = sorted(self._directory.glob(f"*.{GENERATED_FUNCTION_PREFIX}*.nbc"), key=os.path.getmtime)
        for path in generated_paths[:-_MAX_GENERATED_FUNCTIONS]:
            path.unlink()

    def get_path(self, key: object) -> Path:
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._directory / f"{self._function_name}.{self._version}.{key_digest}.nbc"
