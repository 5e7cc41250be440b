"""Module isolation for users' files that share a process, so that each can import its own `utils.py`."""

import functools
import importlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Self

PLAYER_PACKAGE = "arena_player"


@functools.lru_cache(maxsize=1024)
def _compile_source(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


class _UncachedLoader(SourceFileLoader):
    """Writes no .pyc files to the user's directory. They would also hide an edit made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return _compile_source(self.get_data(self.path), self.path)


class ImportScope:
    """A context in which `import` finds the modules in `root`, unless the standard library has the same name.

    Those modules are removed from `sys.modules` on exit, and restored on the next entry.

    Args:
        root: The directory of the user's file.
        extra_root: Another directory whose modules may be imported, such as an ancestor of `root`.
    """

    def __init__(self, root: str, extra_root: str = "") -> None:
        self._roots = list(dict.fromkeys([root, extra_root or root]))
        package = importlib.util.module_from_spec(ModuleSpec(PLAYER_PACKAGE, None, is_package=True))
        package.__path__.append(root)
        self._modules: dict[str, ModuleType] = {PLAYER_PACKAGE: package}
        self._module_names = {PLAYER_PACKAGE}

    def __enter__(self) -> Self:
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        self._modules = {name: sys.modules.pop(name) for name in self._module_names if name in sys.modules}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top_level_name = name.partition(".")[0]
        if top_level_name in sys.stdlib_module_names or (
            name != top_level_name and top_level_name not in self._module_names
        ):
            return None
        spec = PathFinder.find_spec(name, path or self._roots)
        if spec is None or (name == top_level_name and spec.origin is None and PathFinder.find_spec(name)):
            return None  # A namespace package, such as a log directory, must not shadow an installed package.
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
        self._module_names.add(name)
        return spec

    def import_file(self, path: Path) -> ModuleType:
        """Import a file under a module name that shadows no other module."""
        name = self._choose_module_name(path)
        spec = importlib.util.spec_from_file_location(name, path, loader=_UncachedLoader(name, str(path)))
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        self._module_names.add(name)
        self._prepare_module(module)
        with self:
            sys.modules[name] = module
            spec.loader.exec_module(module)
        return module

    def import_package(self, name: str) -> None:
        """Import the directory `root/name` as a package, even if that name is taken. The scope must be entered."""
        directory = Path(self._roots[0], name)
        spec = ModuleSpec(name, None, is_package=True)
        if (init_file := directory / "__init__.py").is_file():
            spec = ModuleSpec(name, _UncachedLoader(name, str(init_file)), origin=str(init_file), is_package=True)
            spec.has_location = True
        spec.submodule_search_locations = [str(directory)]
        self._module_names.add(name)
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        if spec.loader:
            spec.loader.exec_module(module)

    def _choose_module_name(self, path: Path) -> str:
        return PLAYER_PACKAGE + "." + re.sub(r"\W", "_", path.stem)

    def _prepare_module(self, module: ModuleType) -> None:
        pass


class ProcessImportScope(ImportScope):
    """The scope of a process that runs one player. The player's directory is added to `sys.path`, as for a script."""

    def __init__(self, root: str, extra_root: str = "") -> None:
        super().__init__(root, extra_root)
        sys.modules.update(self._modules)
        # The standard library stays first on the path, so that a player named random.py does not shadow it.
        stdlib_directory = sysconfig.get_path("stdlib")
        stdlib_indices = [
            index
            for index, directory in enumerate(sys.path)
            if directory == stdlib_directory or directory.endswith("lib-dynload")
        ]
        insertion_index = max(stdlib_indices, default=-1) + 1
        sys.path[insertion_index:insertion_index] = self._roots

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _choose_module_name(self, path: Path) -> str:
        """Return the file's stem if that name is available, so that child processes can import the module too."""
        is_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names or "." in path.stem
        is_in_package = path.stem == "__init__" or re.search(rb"^\s*from\s+\.", path.read_bytes(), re.MULTILINE)
        return super()._choose_module_name(path) if is_taken or is_in_package else path.stem

    def _prepare_module(self, module: ModuleType) -> None:
        """Expose `module` as `__main__`, where pickles that it wrote as a script look for their classes."""

        def get_attribute(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            return getattr(module, name)

        main_module = ModuleType("__main__")
        vars(main_module)["__getattr__"] = get_attribute
        sys.modules["__main__"] = main_module
        sys.argv = [str(module.__file__)]
