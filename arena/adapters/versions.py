"""Digests of a user's code, which identify a version of a game."""

import hashlib
import inspect
import pkgutil
from codecs import BOM_UTF8
from collections.abc import Collection
from pathlib import Path
from typing import Any

from arena.game import Game
from arena.user_code.packages import ModuleLocation
from arena.user_code.static_dependencies import find_dependencies, is_python_file, list_written_files
from arena.user_code.tracebacks import is_arena_path, is_installed_path


def find_definition(target: object) -> ModuleLocation | None:
    """Return the source file and the import root of a factory or a game. None if `__main__` defines it."""
    target = _unwrap_object(target)
    try:
        file = Path(inspect.getfile(target))
    except OSError, TypeError:
        return None
    if target.__module__ == "__main__" or not file.is_file() or is_arena_path(str(file)):
        return None
    depth = target.__module__.count(".") + (file.stem == "__init__")
    return ModuleLocation(file, file.parents[min(depth, len(file.parents) - 1)])


def list_definition_files(target: object) -> list[Path]:
    """Return the file that defines an object and, unless it is installed, what that file imports or names."""
    if not (definition := find_definition(target)):
        return []
    file, root = definition
    return [file] if is_installed_path(str(file)) else sorted(find_dependencies([file], root))


def digest_object(target: object) -> str:
    """Return the digest of the source files that define an object, or of its own lines in a script or a notebook."""
    if files := list_definition_files(target):
        return digest_files([path for path in files if is_python_file(path)])
    try:
        return hashlib.sha256(inspect.getsource(_unwrap_object(target)).encode()).hexdigest()[:16]
    except OSError, TypeError:
        return ""


def digest_files(files: Collection[Path]) -> str:
    """Return a digest that depends on neither directories nor line endings. Stored versions depend on its form."""
    written = {name for path in files if is_python_file(path) for name in list_written_files(path)}
    contents = sorted(
        (path.name if path.suffix != ".py" else "", path.read_bytes().replace(b"\r\n", b"\n").removeprefix(BOM_UTF8))
        for path in files
        if path.is_file() and path.suffix.lower() != ".log" and path.name not in written
    )
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:16] if files else ""


def _unwrap_object(target: object) -> Any:
    """Return the class or function behind an entry-point string, a `functools.partial` or a `Game` instance."""
    target = pkgutil.resolve_name(target) if isinstance(target, str) else getattr(target, "func", target)
    return type(target) if isinstance(target, Game) else target
