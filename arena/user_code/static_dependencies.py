"""Static analysis of the files that a user's code depends on. No user code is executed.

Stored version digests cover the files that this module finds, so its results must stay the same for the same input.
"""

import ast
import contextlib
import functools
import hashlib
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from arena.user_code.tracebacks import is_arena_path

_LISTING_FUNCTIONS = ("listdir", "iterdir", "scandir", "walk")
_MAX_DEPTH = 6  # Directory levels through which string literals are resolved as path components.
_MAX_LITERAL_LENGTH = 200
_ARENA_MARKER_FILE = Path(*Path(__file__).parts[-2:])  # This file, relative to the package.


def digest_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_python_file(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def list_directory(directory: Path) -> Iterator[Path]:
    """Yield files and subdirectories recursively, except hidden ones, caches, virtual environments and ladders."""
    for parent, subdirectories, file_names in os.walk(directory):
        subdirectories[:] = [name for name in sorted(subdirectories) if _is_source_directory(Path(parent, name))]
        yield from (Path(parent, name) for name in subdirectories)
        yield from (path for name in sorted(file_names) if name[0] != "." and (path := Path(parent, name)).is_file())


def _is_source_directory(directory: Path) -> bool:
    if directory.name[0] == "." or directory.name in ("__pycache__", "__MACOSX"):
        return False
    return not any((directory / marker).exists() for marker in ("pyvenv.cfg", "results.sqlite"))


def find_dependencies(
    entry_files: Iterable[Path], root: Path, is_allowed: Callable[[Path], bool] = lambda path: True
) -> set[Path]:
    """Return the transitive dependencies of some Python files.

    Args:
        entry_files: The files to start from. They are part of the result.
        root: The directory in which absolute imports are resolved.
        is_allowed: A path for which it is false is neither returned nor searched.

    Returns:
        The modules that the files import, and the files and directories that their string literals name.
        The arena's own files are neither returned nor searched, unless `root` is one of its directories.
    """
    dependencies: set[Path] = set()
    pending = list(entry_files)
    excludes_arena = not _is_arena_source(root)
    while pending:
        path = pending.pop()
        if path in dependencies or not is_allowed(path) or (excludes_arena and _is_arena_source(path)):
            continue
        dependencies.add(path)
        if is_python_file(path):
            named_paths = set(_find_named_paths(path, root))
            import_roots = [root, *filter(Path.is_dir, named_paths)]  # The code may add a directory to `sys.path`.
            pending += [*named_paths, *find_imported_files(path, import_roots)]
    return dependencies


def _is_arena_source(path: Path) -> bool:
    """Return whether `path` is in the running arena, or in another copy of its package."""
    packages = (directory for directory in (path, *path.parents) if directory.name == "arena")
    return is_arena_path(str(path)) or any((package / _ARENA_MARKER_FILE).is_file() for package in packages)


def find_module_files(module_name: str, root: Path) -> Iterator[Path]:
    """Yield the files under `root` that importing the dotted `module_name` would execute."""
    parts = [part for part in module_name.split(".") if part]
    for depth in range(1, len(parts) + 1):
        stem = root.joinpath(*parts[:depth])
        yield from (path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file())


def find_imported_files(path: Path, roots: Iterable[Path]) -> Iterator[Path]:
    """Yield the files that `path` imports directly, by a relative import or from one of `roots`."""
    for node in parse_ast_nodes(path):
        if isinstance(node, ast.ImportFrom) and node.level:
            with contextlib.suppress(IndexError):
                for alias in node.names:
                    yield from find_module_files(f"{node.module or ''}.{alias.name}", path.parents[node.level - 1])
    for module_name in list_imports(path):
        if module_name.partition(".")[0] not in sys.stdlib_module_names:
            yield from (module_file for root in roots for module_file in find_module_files(module_name, root))


def list_imports(path: Path) -> Iterator[str]:
    """Yield the dotted names in a file's absolute imports."""
    for node in parse_ast_nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_string_literals(path: Path) -> set[str]:
    """Return the string literals in a file that could be part of a path."""
    literals = _filter_string_literals(parse_ast_nodes(path))
    return {literal for literal in literals if 0 < len(literal) < _MAX_LITERAL_LENGTH and literal.isprintable()}


def list_written_files(path: Path) -> set[str]:
    """Return the base names of the files that the code writes by a literal name, as in `open("scores.txt", "a")`."""
    names: set[str] = set()
    for node in parse_ast_nodes(path):
        if isinstance(node, ast.Call) and _is_write_call(node):
            for path_expression in [node.func] if _is_path_method_call(node) else node.args[:1]:
                names.update(Path(literal).name for literal in _filter_string_literals(ast.walk(path_expression)))
    return names


def _filter_string_literals(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))


def _get_function_name(call: ast.Call) -> str:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else ""


def _is_path_method_call(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and call.func.attr in ("open", "touch", "write_text", "write_bytes")


def _is_write_call(call: ast.Call) -> bool:
    function_name = _get_function_name(call)
    if function_name != "open":
        return _is_path_method_call(call) or function_name in ("save", "savez", "savetxt", "to_csv")
    arguments = (*call.args, *(keyword.value for keyword in call.keywords))
    return any(re.fullmatch(r"[wax][bt+]*", mode) for mode in _filter_string_literals(arguments))


def _find_named_paths(path: Path, root: Path) -> Iterator[Path]:
    """Yield the existing files and directories whose path components are string literals in `path`."""
    literals = list_string_literals(path)
    names = {name for literal in literals for name in re.split(r"[/\\]", literal) if name.strip(".")}
    # A literal suffix may be used as in `Path(__file__).with_suffix(".npy")`.
    names |= {path.stem + literal for literal in literals if re.fullmatch(r"\.\w+", literal)}
    patterns = {name for name in names if re.fullmatch(r"[\w-]*\*[\w-]*\.(?!py$)\w+", name)}
    if any(isinstance(node, ast.Attribute) and node.attr in _LISTING_FUNCTIONS for node in parse_ast_nodes(path)):
        patterns |= {f"*{literal}" for literal in literals if re.fullmatch(r"\.(?!py$)\w+", literal)}
    directories = {path.parent, root}
    for _ in range(_MAX_DEPTH):
        candidates = (directory / name for directory in directories for name in names)
        children = set(filter(os.path.exists, candidates))
        children |= {match for directory in directories for pattern in patterns for match in directory.glob(pattern)}
        directories = {child for child in children if child.is_dir() and _is_source_directory(child)}
        yield from (child for child in children if child in directories or child.is_file())
    for literal in literals:
        if literal.startswith("../") and (external_path := Path(os.path.normpath(path.parent / literal))).is_file():
            yield external_path


def parse_ast_nodes(path: Path) -> list[ast.AST]:
    """Return every AST node of a file, the module first, or an empty list if the file is not valid Python."""
    try:
        return _parse_source(path.read_bytes())
    except SyntaxError, ValueError, RecursionError, OSError:  # Importing the file will report the error.
        return []


@functools.lru_cache(maxsize=64)
def _parse_source(source: bytes) -> list[ast.AST]:
    with warnings.catch_warnings(action="ignore"):
        return list(ast.walk(ast.parse(source)))
