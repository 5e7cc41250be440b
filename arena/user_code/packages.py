"""Importing a game's file, as a script or as a module of the package that contains it."""

import ast
import importlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from arena.user_code.import_scope import ImportScope
from arena.user_code.static_dependencies import (
    find_dependencies,
    find_module_files,
    is_python_file,
    list_imports,
    parse_ast_nodes,
)
from arena.user_code.tracebacks import is_installed_path

lazily_imported_files: set[str] = set()
"""The source files that games have imported during play, which stay in `sys.modules`."""

_game_packages: dict[str, ModuleType] = {}  # The top-level packages that games have left in `sys.modules`.


class ModuleLocation(NamedTuple):
    """A module's source file, and the directory from which its top-level package is imported."""

    file: Path
    root: Path


def find_local_module(name: str) -> ModuleLocation | None:
    """Find a module of a package in the working directory or its `src`, unless an installed package has that name."""
    package_name = name.partition(".")[0]
    installed = PathFinder.find_spec(
        package_name, [directory for directory in sys.path if is_installed_path(directory)]
    )
    if not _is_package_name(package_name) or (installed and installed.origin):
        return None
    for root in (Path.cwd(), Path.cwd() / "src"):
        stem = root.joinpath(*name.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                return ModuleLocation(file, root)
    return None


def find_import_root(file: Path) -> Path:
    """Return the directory that must be on the import path to import `file`.

    It is the parent of the file's top-level package if the file or a sibling that it imports uses that package, by name
    or by a relative import. Otherwise it is the file's own directory. A package needs no `__init__.py`.
    """
    sources = [path for path in find_dependencies([file], file.parent) if is_python_file(path)]
    imports = {import_name for path in sources for import_name in list_imports(path)}
    levels = [node.level for node in parse_ast_nodes(file) if isinstance(node, ast.ImportFrom)]
    has_relative_import = any(
        isinstance(node, ast.ImportFrom) and node.level for path in sources for node in parse_ast_nodes(path)
    )
    depth = max([int(has_relative_import), *levels])
    imported_packages: set[str] = set()
    for index, package in enumerate(file.parents[:-1]):
        names = [import_name for import_name in imports if import_name.partition(".")[0] == package.name]
        is_regular = (package / "__init__.py").is_file()
        modules = (module for import_name in names for module in find_module_files(import_name, package.parent))
        is_candidate = _is_package_name(package.name) and package.name not in imported_packages
        if is_candidate and any(module.is_relative_to(package) for module in modules):
            depth = max(depth, index + 1)
            imported_packages.add(package.name)  # A repository often has the name of its package.
        elif is_regular and depth == index > 0:
            depth += 1
    parts = file.with_suffix("").parts[-depth - 1 :]
    if not depth or depth >= len(file.parents) or not _is_package_name(parts[0]) or "." in "".join(parts):
        return file.parent
    return file.parents[depth]


def list_code_files(file: Path, root: Path) -> list[Path]:
    """Return `file`, its packages' `__init__.py` files, and what those import or name under `root`."""
    if is_installed_path(str(file)) and root != file.parent:
        return [file]
    files = find_dependencies([file], file.parent)
    if root != file.parent:
        files |= find_dependencies(
            [*filter(is_python_file, files), *find_module_files(_get_module_name(file, root), root)], root
        )
    return sorted(path for path in files if path.is_file())


def import_game_file(file: Path, root: Path) -> ModuleType:
    """Execute `file` and the user's modules that it imports again, so that an edit takes effect.

    Its package and its siblings stay importable afterwards, for imports inside functions.

    Args:
        file: The game's source file.
        root: The result of `find_import_root`.
    """
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and vars(module).get("__file__") in lazily_imported_files:
            del sys.modules[name]
    lazily_imported_files.clear()
    if root == file.parent:
        module = ImportScope(str(root)).import_file(file)
    elif is_installed_path(str(file)):
        module = importlib.import_module(_get_module_name(file, root))
    else:
        module = _import_from_package(file, root)
    sys.path += [directory for directory in dict.fromkeys([str(root), str(file.parent)]) if directory not in sys.path]
    return module


def _import_from_package(file: Path, root: Path) -> ModuleType:
    name = _get_module_name(file, root)
    package_name = name.partition(".")[0]
    previous_modules = _pop_package(package_name)
    loaded_modules: dict[str, ModuleType] = {}
    try:
        with ImportScope(str(root), str(file.parent)) as scope:
            scope.import_package(package_name)
            module = importlib.import_module(name)
            loaded_modules = _pop_package(package_name)
    finally:
        # A package that the caller imported stays, because its classes must remain picklable.
        was_imported_by_caller = package_name in previous_modules and previous_modules[
            package_name
        ] is not _game_packages.get(package_name)
        sys.modules.update(previous_modules if was_imported_by_caller or not loaded_modules else loaded_modules)
    if not was_imported_by_caller:
        _game_packages[package_name] = loaded_modules[package_name]
    return module


def _pop_package(package_name: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package_name}


def _get_module_name(file: Path, root: Path) -> str:
    return ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _is_package_name(name: str) -> bool:
    return name not in sys.stdlib_module_names and name != "arena"
