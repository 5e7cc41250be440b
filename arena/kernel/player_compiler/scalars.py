"""Python and NumPy scalars for compiled players, each tagged with its type at run time.

Numba gives a variable one static type, so `min(position[2], 0)` would be a float64 where Python has a float32 or an
int. A `Scalar` carries its type instead, and LLVM removes the tag wherever it is constant. An operation whose exact
result is not implemented, such as an overflow or an error, raises `Deoptimize`.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.typing.templates import Signature

from arena.jit.decorators import CodegenContext, IntrinsicDefinition, intrinsic

JIT_OPTIONS: Any = {
    "error_model": "numpy",
    "boundscheck": True,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}

# Type tags. They are floats, so that a `Scalar` is two cells of a float64 array. Their order is used in comparisons.
OPAQUE = 0.0  # a value that only the interpreter can operate on
NONE = 1.0
SMALL_INT = 2.0  # a NumPy integer other than int64, which can only be converted or used as an index
BOOL = 3.0
INT = 4.0
FLOAT = 5.0
NUMPY_BOOL = 6.0
INT64 = 7.0
FLOAT32 = 8.0
FLOAT64 = 9.0
FIRST_ENUM = 10.0  # each IntEnum class has a tag from here up

INTEGER_LIMIT = 2.0**53  # a float64 holds every integer below this
TYPES_BY_TAG: dict[float, Any] = {
    NONE: lambda _: None,
    BOOL: bool,
    INT: int,
    FLOAT: float,
    NUMPY_BOOL: np.bool_,
    INT64: np.int64,
    FLOAT32: np.float32,
    FLOAT64: np.float64,
}
_TAGS_BY_TYPE = {scalar_type: tag for tag, scalar_type in TYPES_BY_TAG.items()}


class Deoptimize(Exception):
    """Compiled code cannot finish this decision exactly, so the interpreter must make it."""


class Scalar(NamedTuple):
    """A number or None, with its type."""

    type_tag: float
    payload: float


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for compiled callers, which inline it."""
    return cast(F, numba.njit(**JIT_OPTIONS)(function))


def get_enum_tag(enum_class: type[IntEnum]) -> float:
    """Return a tag that is the same in every process, since cached machine code contains it."""
    is_builtin = enum_class.__module__.startswith("arena.")
    return FIRST_ENUM + zlib.crc32(repr((is_builtin, enum_class.__qualname__, enum_class.__members__)).encode())


def encode_scalar(value: Any, enum_classes: Mapping[float, type[IntEnum]]) -> Scalar:
    """Return `value` as a `Scalar`, which is OPAQUE if it cannot be represented exactly."""
    if value is None:
        return Scalar(NONE, 0.0)
    tag = _TAGS_BY_TYPE.get(type(value), OPAQUE)
    if isinstance(value, IntEnum):
        tag = next((key for key, enum_class in enum_classes.items() if enum_class is type(value)), OPAQUE)
    if tag == OPAQUE or (isinstance(value, int | np.integer) and abs(int(value)) >= INTEGER_LIMIT):
        return Scalar(OPAQUE, 0.0)
    return Scalar(tag, float(value))


@inline
def require(condition: bool) -> None:
    if not condition:
        raise Deoptimize


@inline
def is_float(tag: float) -> bool:
    return (tag == FLOAT) | (tag == FLOAT32) | (tag == FLOAT64)


@inline
def is_numpy(tag: float) -> bool:
    return (tag >= NUMPY_BOOL) & (tag <= FLOAT64)


@inline
def promote(left: float, right: float) -> float:
    """Return the tag in which an operation on two tags is computed, by the rules of NumPy's NEP 50."""
    low = left if left < right else right
    high = right if left < right else left
    require((low >= BOOL) & ((high < FIRST_ENUM) | (low != FLOAT32)))
    if high >= FIRST_ENUM:
        high = INT if low >= FIRST_ENUM or low == BOOL else low
        low = INT
    if high == FLOAT32:
        return FLOAT64 if low == INT64 else FLOAT32
    if high >= NUMPY_BOOL and low == FLOAT:
        return FLOAT64
    return INT64 if high == NUMPY_BOOL and low == INT else high


@inline
def round_to(tag: float, value: float) -> float:
    return np.float64(np.float32(value)) if tag == FLOAT32 else value


@inline
def make_result(tag: float, value: float) -> Scalar:
    """Return an arithmetic result. Rounding float64 to float32 gives the float32 result of + - * / and sqrt."""
    if is_float(tag):
        value = round_to(tag, value)
        require(abs(value) < math.inf)
        return Scalar(tag, value)
    require((tag != NUMPY_BOOL) & (abs(value) < INTEGER_LIMIT))
    return Scalar(INT64 if tag == INT64 else INT, value + 0.0)  # an integer has no negative zero


@inline
def promote_operands(left: Scalar, right: Scalar) -> tuple[float, float, float]:
    """Return the promoted tag, and both operands converted to it."""
    tag = promote(left.type_tag, right.type_tag)
    return tag, round_to(tag, left.payload), round_to(tag, right.payload)


@inline
def to_float(value: Scalar) -> float:
    require(value.type_tag >= SMALL_INT)
    return value.payload


@inline
def to_index(value: Scalar) -> int:
    """Return the value of an integer. Bools deoptimize, since they are masks to NumPy and are not actions."""
    tag = value.type_tag
    require((tag == INT) | (tag == INT64) | (tag == SMALL_INT) | (tag >= FIRST_ENUM))
    return int(value.payload)


@inline
def make_bool(value: bool) -> Scalar:
    return Scalar(BOOL, 1.0 if value else 0.0)


def declare_libm(name: str, argument_count: int, float_type: numba.types.Float = numba.float64) -> Any:
    """Return the C library's function `name`, which Python calls too, in a form that LLVM does not rewrite."""

    @intrinsic
    def call(_: object, first: object, second: object) -> IntrinsicDefinition:
        def generate(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            value_type = context.get_value_type(float_type)
            function_type = ir.FunctionType(value_type, [value_type] * argument_count)
            function = cgutils.get_or_insert_function(builder.module, function_type, name)
            function.attributes.add("nobuiltin")
            return builder.call(function, arguments[:argument_count])

        return float_type(float_type, float_type), generate

    return call


_pow = declare_libm("pow", 2)
_powf = declare_libm("powf", 2, numba.float32)
_fmod = declare_libm("fmod", 2)


def make_arithmetic(operation: Callable[[float, float], float]) -> Callable[[Scalar, Scalar], Scalar]:
    @inline
    def apply(left: Scalar, right: Scalar) -> Scalar:
        tag, x, y = promote_operands(left, right)
        return make_result(tag, operation(x, y))

    return apply


def make_comparison(operation: Callable[[float, float], bool]) -> Callable[[Scalar, Scalar], Scalar]:
    @inline
    def apply(left: Scalar, right: Scalar) -> Scalar:
        tag, x, y = promote_operands(left, right)
        return Scalar(NUMPY_BOOL if is_numpy(tag) else BOOL, 1.0 if operation(x, y) else 0.0)

    return apply


def make_bitwise(operation: Callable[[int, int], int]) -> Callable[[Scalar, Scalar], Scalar]:
    @inline
    def apply(left: Scalar, right: Scalar) -> Scalar:
        tag = promote(left.type_tag, right.type_tag)
        require(not is_float(tag))
        value = float(operation(int(left.payload), int(right.payload)))
        require(abs(value) < INTEGER_LIMIT)
        return Scalar(tag, value)

    return apply


@inline
def divide(left: Scalar, right: Scalar) -> Scalar:
    tag, x, y = promote_operands(left, right)
    if not is_float(tag):
        tag = FLOAT64 if is_numpy(tag) else FLOAT
    return make_result(tag, x / y)


@inline
def compute_modulo(left: Scalar, right: Scalar) -> Scalar:
    tag, x, y = promote_operands(left, right)
    remainder = _fmod(x, y)
    if remainder == 0.0:
        return make_result(tag, math.copysign(0.0, y))
    return make_result(tag, remainder + y if (remainder < 0.0) != (y < 0.0) else remainder)


@inline
def floor_divide(left: Scalar, right: Scalar) -> Scalar:
    tag, x, y = promote_operands(left, right)
    remainder = _fmod(x, y)
    quotient = np.rint((x - remainder) / y)
    require(not is_float(tag) or abs(quotient) < 2.0**20)  # a larger quotient depends on intermediate rounding
    if remainder != 0.0 and (remainder < 0.0) != (y < 0.0):
        quotient -= 1.0
    return make_result(tag, quotient if quotient != 0.0 else math.copysign(0.0, x / y))


@inline
def compute_power(left: Scalar, right: Scalar) -> Scalar:
    tag, x, y = promote_operands(left, right)
    require((left.type_tag != NUMPY_BOOL) & (right.type_tag != NUMPY_BOOL))
    if tag == FLOAT32:
        return make_result(tag, np.float64(_powf(x, y)))
    if not is_float(tag) and y < 0.0:
        require(not is_numpy(tag))
        tag = FLOAT
    return make_result(tag, _pow(x, y))


def make_shift(direction: int) -> Callable[[Scalar, Scalar], Scalar]:
    @inline
    def apply(left: Scalar, right: Scalar) -> Scalar:
        tag, x, y = promote_operands(left, right)
        require(not is_float(tag) and 0.0 <= y < 63.0)
        factor = float(1 << int(y))
        return make_result(tag, x * factor if direction > 0 else np.floor(x / factor))

    return apply


def make_unary(operation: Callable[[float], float]) -> Callable[[Scalar], Scalar]:
    @inline
    def apply(value: Scalar) -> Scalar:
        tag = promote(value.type_tag, value.type_tag)
        return Scalar(tag, operation(value.payload)) if is_float(tag) else make_result(tag, operation(value.payload))

    return apply


@inline
def invert(value: Scalar) -> Scalar:
    if value.type_tag == NUMPY_BOOL:
        return Scalar(NUMPY_BOOL, 1.0 - value.payload)
    return make_result(promote(value.type_tag, INT), float(~to_index(value)))


@inline
def is_identical(left: Scalar, right: Scalar) -> bool:
    """Return `left is right`, which only None, bools and enum members define."""
    tag = left.type_tag
    require((tag != OPAQUE) & (right.type_tag != OPAQUE))
    require((tag != right.type_tag) | (tag == NONE) | (tag == BOOL) | (tag >= FIRST_ENUM))
    return (tag == right.type_tag) & (left.payload == right.payload)
