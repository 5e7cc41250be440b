# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""The operators and library functions that a compiled player may use, with the interpreter's exact results."""

import functools
import math
import operator
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numba import types

from arena.jit.struct_layout import get_tuple_class
from arena.kernel.player_compiler import callbacks, scalars, values
from arena.kernel.player_compiler.callbacks import make_callback
from arena.kernel.player_compiler.scalars import Scalar, inline, make_bool, make_result, require, to_float, to_index
from arena.kernel.player_compiler.values import (
    Vector,
    dispatch,
    get_item_at,
    get_length,
    get_truth,
    is_array,
    is_scalar,
    is_text,
    to_iterable,
    to_vector,
)
from arena.kernel.steering import STEERING_SIGNATURES, SteerFunction


def _broadcast(operation: Any, on_text: Callable[[str, str], bool] | None = None, on_arrays: Any = None) -> Any:
    """Extend a binary `operation` on scalars to vectors. `on_arrays` replaces the elementwise form."""

    def apply_to_vectors(left, right):
        a, left_count = to_vector(left)
        b, right_count = to_vector(right)
        require(left_count == right_count)
        return Vector((operation(a[0], b[0]), operation(a[1], b[1]), operation(a[2], b[2])), left_count)

    def apply_to_left(left, right):
        a, count = to_vector(left)
        return Vector((operation(a[0], right), operation(a[1], right), operation(a[2], right)), count)

    def apply_to_right(left, right):
        b, count = to_vector(right)
        return Vector((operation(left, b[0]), operation(left, b[1]), operation(left, b[2])), count)

    @dispatch
    def apply(left, right):
        if is_scalar(left) and is_scalar(right):
            return lambda left, right: operation(left, right)
        if on_text and is_text(left) and is_text(right):
            return lambda left, right: make_bool(on_text(left, right))
        if not is_array(left) and not is_array(right):
            return None
        if on_arrays:
            return lambda left, right: on_arrays(left, right)
        if is_scalar(right):
            return apply_to_left
        return apply_to_right if is_scalar(left) else apply_to_vectors

    return apply


def _map_items(operation: Any) -> Any:
    def apply_to_vector(value):
        items, count = to_vector(value)
        return Vector((operation(items[0]), operation(items[1]), operation(items[2])), count)

    @dispatch
    def apply(value):
        if is_scalar(value):
            return lambda value: operation(value)
        return apply_to_vector if is_array(value) else None

    return apply


_add = scalars.make_arithmetic(operator.add)
_subtract = scalars.make_arithmetic(operator.sub)
_multiply = scalars.make_arithmetic(operator.mul)
_is_less = scalars.make_comparison(operator.lt)
_is_greater = scalars.make_comparison(operator.gt)
_is_equal = _broadcast(scalars.make_comparison(operator.eq), operator.eq)


@inline
def _dot_float32(a: Any, b: Any, count: int) -> float:
    """Return the sum of float32 products in float64, as OpenBLAS computes it for short vectors."""
    total = 0.0
    for index in range(count):
        total += np.float64(np.float32(a[index].payload * b[index].payload))
    return total


@functools.cache
def has_known_dot_rounding() -> bool:
    """Return whether this machine's BLAS rounds as `_dot_float32` does."""
    pairs = np.random.default_rng(0).normal(size=(64, 2, 3)).astype(np.float32)
    return all(a @ b == np.dot(a, b) == np.float32(sum((a * b).tolist())) for a, b in pairs)


def _make_dot(function: Callable[..., Any]) -> Any:
    fallback = make_callback(function)

    def compute_dot(left, right):
        a, count = left
        b = right.padded_items
        if a[0].type_tag == scalars.FLOAT32 and b[0].type_tag == scalars.FLOAT32 and count == right.item_count == 3:
            return make_result(scalars.FLOAT32, _dot_float32(a, b, 3))
        return fallback(left, right)

    @dispatch
    def dot(left, right):
        if values.is_vector(left) and values.is_vector(right) and has_known_dot_rounding():
            return compute_dot
        return lambda left, right: fallback(left, right)

    return dot


_dot = _make_dot(np.dot)


@inline
def _compute_norm(value: Any) -> Scalar:
    vector = to_vector(value)
    square = _dot(vector, vector)
    require(scalars.is_float(square.type_tag))
    return make_result(square.type_tag, math.sqrt(square.payload))


@inline
def _compute_cross(left: Any, right: Any) -> Vector:
    a, left_count = to_vector(left)
    b, right_count = to_vector(right)
    require(left_count == 3 and right_count == 3)
    x = _subtract(_multiply(a[1], b[2]), _multiply(a[2], b[1]))
    y = _subtract(_multiply(a[2], b[0]), _multiply(a[0], b[2]))
    z = _subtract(_multiply(a[0], b[1]), _multiply(a[1], b[0]))
    return Vector((x, y, z), 3)


@inline
def _find_index(sequence: Any, item: Any) -> int:
    """Return the index of the first match, or -1."""
    for index, candidate in enumerate(to_iterable(sequence)):
        if get_truth(_is_equal(values.box(candidate), item)):
            return index
    require(get_truth(_is_equal(item, item)))  # Python finds a NaN by identity.
    return -1


@inline
def _get_index(sequence: Any, item: Any) -> Scalar:
    index = _find_index(sequence, item)
    require(index >= 0)
    return Scalar(scalars.INT, float(index))


@dispatch
def _is_identical(left, right):
    if is_scalar(left) and is_scalar(right):
        return lambda left, right: scalars.is_identical(left, right)
    return None


def _make_extremum(is_better: Any) -> Any:
    def select_argument(*arguments):
        best = arguments[0]
        for item in arguments[1:]:
            best = item if is_better(item, best).payload else best
        return best

    def select_item(*arguments):
        best = get_item_at(arguments[0], 0)
        for index in range(1, get_length(arguments[0])):
            item = get_item_at(arguments[0], index)
            best = item if is_better(item, best).payload else best
        return best

    return dispatch(lambda *arguments: select_item if len(arguments) == 1 else select_argument)


def _make_rounding(operation: Callable[[float], float]) -> Any:
    return inline(lambda value: make_result(scalars.INT, operation(to_float(value))))


def _make_libm_function(name: str, argument_count: int = 1) -> Any:
    function = scalars.declare_libm(name, argument_count)
    if argument_count == 2:
        return inline(lambda y, x: make_result(scalars.FLOAT, function(to_float(y), to_float(x))))
    return inline(lambda x: make_result(scalars.FLOAT, function(to_float(x), 0.0)))


def _specialize_unary(function: Callable[..., Any], on_scalar: Any) -> Any:
    """Use `on_scalar` for a call with one scalar, and the library's own `function` for any other."""
    fallback = make_callback(function)

    @dispatch
    def call(*arguments):
        if len(arguments) == 1 and is_scalar(arguments[0]):
            return lambda *arguments: on_scalar(arguments[0])
        return lambda *arguments: fallback(*arguments)

    return call


@inline
def _round_scalar(value: Scalar) -> Scalar:
    require(value.type_tag != scalars.NUMPY_BOOL)
    return make_result(scalars.INT, np.rint(to_float(value)))


@inline
def _compute_numpy_sqrt(value: Scalar) -> Scalar:
    tag = scalars.promote(value.type_tag, scalars.NUMPY_BOOL)
    return make_result(scalars.FLOAT64 if tag == scalars.INT64 else tag, math.sqrt(value.payload))


@dispatch
def _make_range(*bounds):
    if len(bounds) == 1:
        return lambda *bounds: range(to_index(bounds[0]))
    if len(bounds) == 2:
        return lambda *bounds: range(to_index(bounds[0]), to_index(bounds[1]))
    if len(bounds) == 3:
        return lambda *bounds: range(to_index(bounds[0]), to_index(bounds[1]), to_index(bounds[2]))
    return None


@dispatch
def _print(*arguments):
    def deoptimize(*arguments):
        require(False)
        return Scalar(scalars.NONE, 0.0)

    return deoptimize


@functools.cache
def make_in_place(operation: Any) -> Any:
    """Restrict `operation` to scalars: on an array, `+=` would also change the array's aliases."""

    @dispatch
    def update_in_place(left, right):
        return (lambda left, right: operation(left, right)) if is_scalar(left) else None

    return update_in_place


@dispatch
def _repeat_or_multiply(left, right):
    if isinstance(left, types.List) and is_scalar(right):
        return lambda left, right: left * to_index(right)
    return lambda left, right: _multiply_values(left, right)


_multiply_values = _broadcast(_multiply)
_power = _broadcast(scalars.compute_power, on_arrays=make_callback(operator.pow))
_floor_divide = _broadcast(scalars.floor_divide)
_modulo = _broadcast(scalars.compute_modulo)
_absolute = _map_items(scalars.make_unary(abs))

_EXACT_FUNCTIONS: dict[Any, Any] = {
    operator.add: _broadcast(_add),
    operator.sub: _broadcast(_subtract),
    operator.mul: _repeat_or_multiply,
    operator.truediv: _broadcast(scalars.divide),
    operator.floordiv: _floor_divide,
    operator.mod: _modulo,
    operator.pow: _power,
    operator.matmul: _make_dot(operator.matmul),
    operator.lshift: scalars.make_shift(1),
    operator.rshift: scalars.make_shift(-1),
    **{key: _broadcast(scalars.make_bitwise(key)) for key in (operator.and_, operator.or_, operator.xor)},
    **{key: _broadcast(scalars.make_comparison(key)) for key in (operator.le, operator.ge)},
    operator.lt: _broadcast(_is_less),
    operator.gt: _broadcast(_is_greater),
    operator.eq: _is_equal,
    operator.ne: _broadcast(scalars.make_comparison(operator.ne), operator.ne),
    operator.is_: inline(lambda left, right: make_bool(_is_identical(left, right))),
    operator.is_not: inline(lambda left, right: make_bool(not _is_identical(left, right))),
    operator.contains: inline(lambda sequence, item: make_bool(_find_index(sequence, item) >= 0)),
    operator.not_: inline(lambda value: make_bool(not get_truth(value))),
    operator.neg: _map_items(scalars.make_unary(operator.neg)),
    operator.pos: _map_items(scalars.make_unary(operator.pos)),
    operator.invert: _map_items(scalars.invert),
    abs: _absolute,
    pow: _power,
    divmod: inline(lambda left, right: (_floor_divide(left, right), _modulo(left, right))),
    min: _make_extremum(_is_less),
    max: _make_extremum(_is_greater),
    bool: inline(lambda value: make_bool(get_truth(value))),
    int: _make_rounding(np.trunc),
    float: inline(lambda value: Scalar(scalars.FLOAT, to_float(value))),
    round: _specialize_unary(round, _round_scalar),
    len: inline(lambda sequence: Scalar(scalars.INT, float(get_length(sequence)))),
    range: _make_range,
    enumerate: enumerate,
    zip: zip,
    slice: values.make_slice,
    print: _print,
    math.floor: _make_rounding(np.floor),
    math.ceil: _make_rounding(np.ceil),
    math.sqrt: inline(lambda value: make_result(scalars.FLOAT, math.sqrt(to_float(value)))),
    math.degrees: inline(lambda value: make_result(scalars.FLOAT, to_float(value) * (180.0 / math.pi))),
    math.radians: inline(lambda value: make_result(scalars.FLOAT, to_float(value) * (math.pi / 180.0))),
    math.isnan: inline(lambda value: make_bool(math.isnan(to_float(value)))),
    math.log: _specialize_unary(math.log, _make_libm_function("log")),
    math.atan2: _make_libm_function("atan2", 2),
    **{
        getattr(math, name): _make_libm_function(name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "exp")
    },
    np.float32: inline(lambda value: make_result(scalars.FLOAT32, to_float(value))),
    np.float64: inline(lambda value: Scalar(scalars.FLOAT64, to_float(value))),
    np.int64: inline(lambda value: make_result(scalars.INT64, np.trunc(to_float(value)))),
    np.sqrt: _specialize_unary(np.sqrt, _compute_numpy_sqrt),
    np.array: to_vector,
    np.asarray: to_vector,
    np.dot: _dot,
    np.cross: _compute_cross,
    np.linalg.norm: _compute_norm,
}


def find_implementation(function: Any) -> Any:
    """Return the compiled equivalent of an operator or a library function, or None if it has none."""
    if function in _EXACT_FUNCTIONS:
        return _EXACT_FUNCTIONS[function]
    return make_callback(function) if function in callbacks.FUNCTIONS else None


@functools.cache
def make_exact_steer(steer: SteerFunction) -> Any:
    """Return the compiled equivalent of a game's `steer`, which is a key of `STEERING_SIGNATURES`."""
    fields_type, action_type, excluded_role_index = STEERING_SIGNATURES[steer]
    action_tag = scalars.get_enum_tag(action_type) if issubclass(action_type, IntEnum) else scalars.INT

    @dispatch
    def steer_exactly(view, point):
        def get_action(view, point):
            (x, y, z), count = to_vector(point)
            require(can_steer and count == 3)
            return Scalar(action_tag, float(steer(view, (x.payload, y.payload, z.payload))))

        view_class = get_tuple_class(view)
        if getattr(view_class, "fields_type", None) is not fields_type:
            return None
        can_steer = view_class.role_index != excluded_role_index
        return get_action

    return steer_exactly


def _make_array_method(function: Callable[..., Any]) -> Any:
    implementation = find_implementation(function)

    @dispatch
    def call_method(*arguments):
        return (lambda *arguments: implementation(*arguments)) if is_array(arguments[0]) else None

    return call_method


METHODS: dict[str, Any] = {
    "index": dispatch(lambda items, item: None if is_array(items) else lambda items, item: _get_index(items, item)),
    **{
        name: _make_array_method(getattr(np, name))
        for name in ("dot", "sum", "mean", "min", "max", "argmin", "argmax", "any", "all")
    },
}
"""The implementation of each method, which takes the receiver as its first argument."""
