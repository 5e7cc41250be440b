"""Translate a game's functions, and all that they refer to, for Numba, and compute their cache key."""

import builtins
import dis
import enum
import functools
import hashlib
import inspect
import itertools
import random
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba.extending
import numpy as np

from arena.errors import ArenaError
from arena.game_compiler.pipeline import compile_rule
from arena.settings import Settings
from arena.user_code.tracebacks import is_installed_path

_MAX_TUPLE_LENGTH = 64  # A longer table of numbers becomes an array, since Numba compiles long tuples slowly.
_NO_GLOBAL_WRITES = "a rule cannot assign to a global: keep the value in `state`"
_UNSUPPORTED_OPCODES = {
    "STORE_GLOBAL": _NO_GLOBAL_WRITES,
    "DELETE_GLOBAL": _NO_GLOBAL_WRITES,
    "YIELD_VALUE": "a generator is not supported: write a loop or a list comprehension, as in any([x for x in ...])",
    "IMPORT_NAME": "`import` is only supported at module level",
}
_NAME_OPCODES = ("LOAD_GLOBAL", "LOAD_DEREF")
_UNCHECKED_ATTRIBUTES = ("flat", "ctypes", "as_strided", "carray", "farray")
_NUMBA_LIBRARIES = ("builtins", "cmath", "heapq", "math", "numba", "numpy", "operator", "_heapq", "_operator")
_UNSUPPORTED = object()  # Numba cannot type it, and reports the line that uses it.


def make_compile_error(game_name: str, reason: str, filename: str, line: int) -> ArenaError:
    """Return the error for rules that cannot be compiled because of one line."""
    return ArenaError(f"the game {game_name} cannot be compiled: {reason} ({Path(filename).name}, line {line})")


class Translation:
    """Copies of a game's functions, with their globals frozen. The user's own objects are not modified.

    Attributes:
        code_objects: The code of every function that has been translated, including nested functions.
    """

    def __init__(self, game_name: str, game_files: Collection[str]) -> None:
        """Functions in the packages of `game_files` are translated even if they are installed."""
        self.code_objects: list[CodeType] = []
        self._game_name = game_name
        self._game_directories = {Path(filename).parent for filename in game_files}
        self._hash = hashlib.sha256(repr((np.__version__, vars(numba.config)["BOUNDSCHECK"])).encode())
        self._dispatchers: dict[FunctionType, Any] = {}
        self._namespaces: list[tuple[object, ModuleType]] = []

    def translate_value(self, value: Any) -> Any:
        """Return what compiled code uses in place of `value`, and add `value` to the digest."""
        if value is None or isinstance(value, int | float | complex | str | np.generic | np.dtype | enum.Enum):
            self._update_digest(type(value).__name__, value, getattr(value, "value", None))
            return value
        if isinstance(value, tuple) and hasattr(value, "_make"):
            self._update_digest(type(value).__name__, getattr(value, "_fields", ()))
            return value._make(map(self.translate_value, value))
        if isinstance(value, tuple | list | range):
            return self._translate_sequence(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._update_digest(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
            return value.copy()
        if numba.extending.is_jitted(value):
            value = value.py_func  # It is compiled again, with bounds checks.
        if value is any or value is all:
            return self._translate_function(cast(FunctionType, _compute_any if value is any else _compute_all))
        if _is_numba_library(value):
            self._update_digest("library", getattr(value, "__module__", None), getattr(value, "__name__", value))
            return value
        if inspect.isfunction(value):
            return self._translate_function(value) if self._is_game_code(value) else self._reject_value()
        if inspect.isclass(value) and issubclass(value, enum.Enum):
            self._update_digest([(name, member.value) for name, member in value.__members__.items()])
            return value
        if inspect.isclass(value) and issubclass(value, tuple | Exception):
            self._update_digest(value.__module__, value.__qualname__, vars(value).get("_field_defaults"))
            self._update_digest(getattr(value, "_fields", ()))
            return value
        if inspect.ismodule(value) or inspect.isclass(value) or isinstance(value, Settings):
            return self._get_namespace(value)
        return self._reject_value()

    def finish(self) -> str:
        """Fill the namespaces with the attributes that any translated function names, and return the cache key."""
        filled: set[tuple[int, str]] = set()
        while missing := [key for key in self._list_namespace_attributes() if key not in filled]:
            for index, name in missing:
                filled.add((index, name))
                source, namespace = self._namespaces[index]
                self._update_digest(index, name)
                is_valid = name in dir(source) and (not isinstance(source, Settings) or _is_setting(source, name))
                setattr(namespace, name, self.translate_value(getattr(source, name)) if is_valid else _UNSUPPORTED)
        digest = self._hash.hexdigest()
        for dispatcher in self._dispatchers.values():  # Cached code of other rules must not define the same symbols.
            dispatcher.py_func.__qualname__ = f"{dispatcher.py_func.__name__}_{digest[:16]}"
        self._check_recursion()
        return digest

    def _update_digest(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _reject_value(self) -> object:
        self._update_digest("unsupported")
        return _UNSUPPORTED

    def _is_game_code(self, function: FunctionType) -> bool:
        filename = function.__code__.co_filename
        return not is_installed_path(filename) or any(map(Path(filename).is_relative_to, self._game_directories))

    def _translate_sequence(self, values: tuple[Any, ...] | list[Any] | range) -> Any:
        if len(values) > _MAX_TUPLE_LENGTH or (len({type(value) for value in values}) > 1 and isinstance(values, list)):
            try:
                array = np.array(values)
            except ValueError:  # Its rows differ in length.
                array = np.array(None)
            if array.dtype.kind in "biuf":
                return self.translate_value(array)
        self._update_digest("tuple", len(values))
        return tuple(map(self.translate_value, values))

    def _get_namespace(self, source: object) -> ModuleType:
        """Return a module in place of `source`, whose attributes Numba treats as constants. `finish` fills it."""
        index = next((index for index, (known, _) in enumerate(self._namespaces) if known is source), None)
        if index is None:
            index = len(self._namespaces)
            self._namespaces.append((source, ModuleType(getattr(source, "__name__", "rules"))))
        self._update_digest("namespace", index)
        return self._namespaces[index][1]

    def _list_namespace_attributes(self) -> Iterable[tuple[int, str]]:
        """Return every namespace's index with every name in the code, since a namespace can be passed as a value."""
        names = {name for code in self.code_objects for name in code.co_names if not name.startswith("__")}
        return itertools.product(range(len(self._namespaces)), sorted(names))

    def _translate_function(self, function: FunctionType) -> Any:
        if function in self._dispatchers:
            self._update_digest("function", list(self._dispatchers).index(function))
            return self._dispatchers[function]
        code = function.__code__
        # Loading from the cache imports the module `__name__`, so every process must have it.
        namespace: dict[str, Any] = {"__name__": "__main__"}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, namespace, None, None, cells)
        copy.__defaults__ = tuple(map(self.translate_value, function.__defaults__ or ()))
        self._dispatchers[function] = compile_rule(copy)
        closure = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
        visible_globals = vars(builtins) | function.__globals__
        for nested_code in _walk_code(code):
            self._add_code(nested_code, visible_globals | closure)
            instructions = dis.get_instructions(nested_code)
            for name in (instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"):
                if name in visible_globals and name not in namespace:
                    self._update_digest(name)
                    namespace[name] = self.translate_value(visible_globals[name])
        for cell, value in zip(cells, closure.values(), strict=True):
            cell.cell_contents = self.translate_value(value)
        return self._dispatchers[function]

    def _add_code(self, code: CodeType, scope: dict[str, object]) -> None:
        """Check `code`, and add it to the digest with its lines, which the machine code has for its exceptions."""
        if code.co_kwonlyargcount:
            message = "a keyword-only parameter is not supported"
            raise make_compile_error(self._game_name, message, code.co_filename, code.co_firstlineno)
        self.code_objects.append(code)
        constants = [_describe_constant(constant) for constant in code.co_consts]
        self._update_digest(code.co_code, constants, code.co_names, code.co_varnames, code.co_freevars, code.co_flags)
        self._update_digest(code.co_argcount, code.co_exceptiontable, code.co_filename, list(code.co_lines()))
        for instruction, next_instruction in itertools.pairwise(dis.get_instructions(code)):
            reason = _UNSUPPORTED_OPCODES.get(instruction.opname)
            if instruction.opname == "LOAD_ATTR" and instruction.argval in _UNCHECKED_ATTRIBUTES:
                reason = f"`{instruction.argval}` has no bounds checks: index the array, or its `ravel()`"
            if instruction.opname in _NAME_OPCODES:
                value = scope.get(instruction.argval)
                if _is_random_generator(value) or (value is np and next_instruction.argval == "random"):
                    reason = "take random numbers from the parameter `rng`, since no other generator is seeded"
            if reason:
                line = instruction.line_number or code.co_firstlineno
                raise make_compile_error(self._game_name, reason, code.co_filename, line)

    def _check_recursion(self) -> None:
        """Refuse a recursive function, since compiled code does not detect a stack overflow."""
        for dispatcher in self._dispatchers.values():
            reachable = _list_callees(dispatcher)
            for callee in reachable:
                reachable += [other for other in _list_callees(callee) if other not in reachable]
            if dispatcher in reachable:
                code = dispatcher.py_func.__code__
                reason = f"{code.co_name} is recursive: use a loop, with a list as its stack"
                raise make_compile_error(self._game_name, reason, code.co_filename, code.co_firstlineno)


def _list_callees(dispatcher: Any) -> list[Any]:
    """Return the translated functions that a translated function names, directly or as attributes of a namespace."""
    function = dispatcher.py_func
    scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
    values: list[Any] = [None]
    for code in _walk_code(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_ATTR":
                values.append(vars(values[-1]).get(instruction.argval) if inspect.ismodule(values[-1]) else None)
            else:
                values.append(scope.get(instruction.argval) if instruction.opname in _NAME_OPCODES else None)
    return [value for value in values if numba.extending.is_jitted(value)]


def _compute_any(values: Iterable[object]) -> bool:
    for value in values:  # noqa: SIM110 - Numba has neither `any` nor generator expressions
        if value:
            return True
    return False


def _compute_all(values: Iterable[object]) -> bool:
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _walk_code(constant)


def _describe_constant(constant: object) -> object:
    """Return a value whose `repr` is the same in every process."""
    if isinstance(constant, frozenset):
        return sorted(map(repr, constant))
    return "code" if inspect.iscode(constant) else constant


def _is_setting(rules: Settings, name: str) -> bool:
    """Return whether `name` is a field of `rules`, or a property that its own class derives from the fields."""
    is_property = isinstance(getattr(type(rules), name, None), property | functools.cached_property)
    return name in type(rules).model_fields or (is_property and not hasattr(Settings, name))


def _is_numba_library(value: object) -> bool:
    """Return whether `value` is a module, function or type for which Numba has its own implementation."""
    if inspect.ismodule(value):
        return value.__name__.partition(".")[0] in _NUMBA_LIBRARIES
    module_name = getattr(value, "__module__", None) or ""
    return callable(value) and not _is_random_generator(value) and module_name.partition(".")[0] in _NUMBA_LIBRARIES


def _is_random_generator(value: object) -> bool:
    generator_types = random.Random | np.random.RandomState | np.random.Generator
    return value is random or value is np.random or isinstance(getattr(value, "__self__", value), generator_types)
