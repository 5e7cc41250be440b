"""Translate a user's function and its globals for Numba, and compute their cache key."""

import builtins
import dis
import hashlib
import inspect
import itertools
import random
from collections.abc import Hashable
from enum import IntEnum
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from arena.errors import ArenaError
from arena.kernel.player_compiler.decision_loop import PlayerFunction
from arena.kernel.player_compiler.operators import find_implementation, has_known_dot_rounding, make_exact_steer
from arena.kernel.player_compiler.rewriting import FLAG_FIELDS_KEY, ExactCompiler
from arena.kernel.player_compiler.scalars import JIT_OPTIONS, encode_scalar, get_enum_tag
from arena.kernel.steering import STEERING_SIGNATURES
from arena.kernel.vec3 import Vec
from arena.user_code.tracebacks import is_arena_path, is_installed_path

_NO_GENERATORS = "a compiled player takes random numbers from view.chance, since no other generator is seeded"
_NO_GLOBAL_WRITES = "it cannot change a global: keep the value in `state`"
_UNSUPPORTED_OPCODES = {
    "STORE_GLOBAL": _NO_GLOBAL_WRITES,
    "DELETE_GLOBAL": _NO_GLOBAL_WRITES,
    "MAKE_FUNCTION": "a nested function, lambda or generator expression is not supported: define it at module level",
    "STORE_DEREF": _NO_GLOBAL_WRITES,
    "DELETE_FAST": "`del` is not supported",
    "PUSH_EXC_INFO": "`try` and `with` are not supported",
    "IMPORT_NAME": "`import` is only supported at module level",
}
_UNSUPPORTED = object()  # Numba cannot type it, and reports the line that uses it.


class Translation:
    """A user's function as Numba is to compile it. The user's own objects are not modified.

    Attributes:
        function: The Numba dispatcher.
        names: Every attribute and global that the function, or a function that it calls, names.
        enum_classes: The IntEnum classes that it can reach, by type tag.
    """

    def __init__(self, function: FunctionType, flag_fields: frozenset[str]) -> None:
        """Translate `function` for a view whose boolean fields are `flag_fields`.

        Raises:
            ArenaError: If it uses a statement or a random generator that compiled code does not support.
        """
        self.names: set[str] = set()
        self.enum_classes: dict[float, type[IntEnum]] = {}
        self._player = function
        self._flag_fields = flag_fields
        self._hash = hashlib.sha256(repr((np.__version__, has_known_dot_rounding())).encode())
        self._dispatchers: dict[FunctionType, Any] = {}
        self.function = self._translate_function(function)

    @property
    def digest(self) -> str:
        """The cache key, which covers each name together with the code or the value that it refers to."""
        return self._hash.hexdigest()

    def _update_digest(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _make_error(self, reason: str, code: CodeType, instruction: dis.Instruction) -> ArenaError:
        line = instruction.line_number or code.co_firstlineno
        location = f"{Path(code.co_filename).name}, line {line}"
        return ArenaError(f"{self._player.__name__} cannot be compiled: {reason} ({location})")

    def _translate_function(self, function: FunctionType) -> Any:
        if function in self._dispatchers:
            self._update_digest("function", list(self._dispatchers).index(function))
            return self._dispatchers[function]
        self._dispatchers[function] = _UNSUPPORTED  # A recursive function cannot be inlined.
        code = function.__code__
        self.names.update(code.co_names)
        self._update_digest(code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_freevars)
        self._update_digest(code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        visible_globals = vars(builtins) | function.__globals__
        closure = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
        self._check_instructions(function, visible_globals | closure)
        global_names = {
            instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL"
        }
        namespace = self._translate_names(
            {name: visible_globals[name] for name in global_names & visible_globals.keys()}, code
        )
        namespace["__name__"] = "__main__"  # Loading from the cache imports this module, so every process must have it.
        namespace[FLAG_FIELDS_KEY] = self._flag_fields
        cells = self._translate_names(closure, code)
        defaults = self._translate_value(function.__defaults__ or (), code)
        copy = FunctionType(code, namespace, None, defaults, tuple(CellType(cells[name]) for name in code.co_freevars))
        copy.__kwdefaults__ = self._translate_names(function.__kwdefaults__ or {}, code)
        self._dispatchers[function] = numba.njit(pipeline_class=ExactCompiler, **JIT_OPTIONS)(copy)
        return self._dispatchers[function]

    def _check_instructions(self, function: FunctionType, namespace: dict[str, object]) -> None:
        code = function.__code__
        for instruction, next_instruction in itertools.pairwise(dis.get_instructions(code)):
            if instruction.opname in _UNSUPPORTED_OPCODES:
                raise self._make_error(_UNSUPPORTED_OPCODES[instruction.opname], code, instruction)
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                value = namespace.get(instruction.argval)
                if _is_random_generator(value) or (value is np and next_instruction.argval == "random"):
                    raise self._make_error(_NO_GENERATORS, code, instruction)
            returns_float = isinstance(instruction.argval, float) and next_instruction.opname == "RETURN_VALUE"
            if returns_float and function is self._player:
                raise self._make_error("it should return an action, which is a whole number", code, instruction)

    def _translate_names(
        self, values: dict[str, Any], code: CodeType, parents: tuple[object, ...] = ()
    ) -> dict[str, Any]:
        self._update_digest(sorted(values))
        return {name: self._translate_value(values[name], code, parents) for name in sorted(values)}

    def _translate_value(self, value: Any, code: CodeType, parents: tuple[object, ...] = ()) -> Any:
        """Return what compiled code uses in place of `value`, and add `value` to the digest.

        Args:
            value: A global, a closure variable, a default, or a part of one.
            code: The function that refers to it. Only the attributes that this names are translated.
            parents: The containers that `value` was reached through, which end a reference cycle.
        """
        if any(value is parent for parent in parents):
            self._update_digest("cycle")
            return _UNSUPPORTED
        parents = (*parents, value)
        if isinstance(value, IntEnum):
            self._register_enum(type(value))
        if value is None or isinstance(value, int | float | np.number | np.bool_):
            scalar = encode_scalar(value, self.enum_classes)
            self._update_digest(scalar)
            return scalar
        if type(value) is str:
            self._update_digest(value)
            return value
        if type(value) in (tuple, list) or _is_named_tuple_class(type(value)):
            self._update_digest(type(value).__name__, getattr(value, "_fields", None), len(value))
            items = [self._translate_value(item, code, parents) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.flags.c_contiguous:
            self._update_digest(value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest())
            return value.copy()
        if inspect.ismodule(value) or (inspect.isclass(value) and issubclass(value, IntEnum)):
            members = vars(value) if inspect.ismodule(value) else value.__members__
            used_members = {name: members[name] for name in code.co_names if name in members}
            namespace = ModuleType(value.__name__)
            for name, member in self._translate_names(used_members, code, parents).items():
                if member is not _UNSUPPORTED:
                    setattr(namespace, name, member)
            return namespace
        return self._translate_callable(value)

    def _translate_callable(self, value: Any) -> Any:
        if isinstance(value, PlayerFunction):  # Another compiled player.
            value = value.function
        if value is Vec or _is_named_tuple_class(value):
            self._update_digest("class", value.__name__, value._fields)
            return value
        is_hashable = isinstance(value, Hashable)
        if is_hashable and callable(value) and (implementation := self._find_library_function(value)):
            self._update_digest("library", getattr(value, "__module__", None), value.__name__)
            return implementation
        if inspect.isfunction(value):
            filename = value.__code__.co_filename
            if is_arena_path(filename) or not is_installed_path(filename):
                return self._translate_function(value)
        self._update_digest("unsupported")
        return _UNSUPPORTED

    def _find_library_function(self, function: Any) -> Any:
        if signature := STEERING_SIGNATURES.get(function):
            if issubclass(signature.action_type, IntEnum):
                self._register_enum(signature.action_type)
            return make_exact_steer(function)
        return find_implementation(function)

    def _register_enum(self, enum_class: type[IntEnum]) -> None:
        """Give `enum_class` its tag, unless it overrides an operator: its members then stay opaque."""
        user_classes = enum_class.__mro__[: enum_class.__mro__.index(IntEnum)]
        overrides = (name for base in user_classes for name, member in vars(base).items() if _is_override(name, member))
        if not any(overrides):
            self.enum_classes.setdefault(get_enum_tag(enum_class), enum_class)


def _is_override(name: str, member: object) -> bool:
    """Return whether a class's `member` is a user's special method that may change the result of an operator."""
    is_special = name.startswith("__") and name not in ("__str__", "__repr__", "__annotate_func__", "__new__")
    return is_special and inspect.isfunction(member) and not is_installed_path(member.__code__.co_filename)


def _is_named_tuple_class(value: Any) -> bool:
    is_named_tuple = inspect.isclass(value) and value.__bases__ == (tuple,) and hasattr(value, "_fields")
    return is_named_tuple and not any(_is_override(name, member) for name, member in vars(value).items())


def _is_random_generator(value: object) -> bool:
    generator_types = random.Random | np.random.RandomState | np.random.Generator
    return value is random or value is np.random or isinstance(getattr(value, "__self__", value), generator_types)
