"""Unloading users' modules from a process that serves several commands, so that each command imports them again."""

import functools
import importlib
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from types import ModuleType

from arena.user_code.tracebacks import is_arena_path, is_installed_path

_ADAPTED_LIBRARIES = ("gymnasium", "pettingzoo", "mpe2")  # The adapters keep their classes. They may be editable.


class ImportSnapshot:
    """The names in `sys.modules` and the entries of `sys.path`, before any user's code has run."""

    def __init__(self) -> None:
        self._module_names = set(sys.modules)
        self._search_path = list(sys.path)

    def unload_user_modules(self) -> bool:
        """Unload the modules imported since the snapshot, except libraries and the arena's. Restore `sys.path`.

        Returns:
            False if one is an extension module, which a process cannot load twice. The process must then be replaced.
        """
        user_paths = {
            name: paths
            for name, module in list(sys.modules.items())
            if self._may_unload(name) and (paths := list(filter(_is_user_path, _list_module_paths(module))))
        }
        for name in user_paths:
            del sys.modules[name]
        sys.path[:] = self._search_path
        importlib.invalidate_caches()
        return not any(path.endswith(tuple(EXTENSION_SUFFIXES)) for paths in user_paths.values() for path in paths)

    def _may_unload(self, name: str) -> bool:
        return name not in self._module_names and name.partition(".")[0] not in _ADAPTED_LIBRARIES


def _list_module_paths(module: object) -> list[str]:
    """Return a module's file, or a namespace package's directories. A lazy module is not made to load."""
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if issubclass(type(module), ModuleType) else None
    if not isinstance(spec, ModuleSpec):
        return []
    return [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())


@functools.cache
def _is_user_path(path: str) -> bool:
    return not is_installed_path(path) and not is_arena_path(path)
