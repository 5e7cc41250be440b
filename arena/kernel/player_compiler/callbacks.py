# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Calls from compiled code to library functions whose rounding only the library itself reproduces.

Arguments and the result pass through a float64 buffer. Each is a container code, a length, and that many `Scalar`s.
"""

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

from arena.kernel.player_compiler.scalars import OPAQUE, TYPES_BY_TAG, Scalar, encode_scalar, inline, require
from arena.kernel.player_compiler.values import (
    Vector,
    dispatch,
    get_item_at,
    get_length,
    is_array,
    is_array_like,
    is_scalar,
)

_BUFFER_SIZE = 96
_SCALAR_CODE = 0.0
_ARRAY_CODE = 1.0
_TUPLE_CODE = 2.0

_ELEMENTWISE_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(value for _, value in sorted(vars(np).items()) if isinstance(value, np.ufunc) and not value.signature),
    *(np.clip, np.round, np.where, np.isclose, np.interp, operator.pow),
)
"""These return a vector if any argument is a sequence, and otherwise a scalar."""
_REDUCING_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(value for name, value in sorted(vars(math).items()) if callable(value) and not name.startswith("_")),
    *(np.dot, np.vecdot, np.linalg.norm, np.sum, np.prod, np.mean, np.min, np.max, np.argmin, np.argmax),
    *(np.any, np.all, np.allclose, operator.matmul, round, sum, any, all),
)
"""These return a scalar."""
FUNCTIONS = _ELEMENTWISE_FUNCTIONS + _REDUCING_FUNCTIONS


def _decode_arguments(cells: list[float], argument_count: int) -> list[object]:
    arguments: list[object] = []
    offset = 0
    for _ in range(argument_count):
        container_code = cells[offset]
        end = offset + 2 + 2 * int(cells[offset + 1])
        items = [TYPES_BY_TAG[cells[index]](cells[index + 1]) for index in range(offset + 2, end, 2)]
        if container_code == _SCALAR_CODE:
            arguments.append(items[0])
        else:
            arguments.append(np.array(items) if container_code == _ARRAY_CODE else tuple(items))
        offset = end
    return arguments


def _call_function(function_index: int, argument_count: int, cell_count: int, buffer: Any) -> int:
    """Write the result's `Scalar`s to `buffer`. Return 0 for a scalar, an array's length, or -1 to deoptimize."""
    try:
        result = FUNCTIONS[function_index](*_decode_arguments(buffer[:cell_count], argument_count))
    except Exception:  # The interpreter raises it again, at the user's line.
        return -1
    is_vector = isinstance(result, np.ndarray) and result.shape in ((1,), (2,), (3,))
    for index, item in enumerate(result if is_vector else [result]):
        scalar = encode_scalar(item, {})
        if scalar.type_tag == OPAQUE:
            return -1
        buffer[2 * index], buffer[2 * index + 1] = scalar
    return len(result) if is_vector else 0


_SYMBOL = "arena_call_function"
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3, ctypes.POINTER(ctypes.c_double))(_call_function)
llvmlite.binding.add_symbol(_SYMBOL, ctypes.cast(_CALLBACK, ctypes.c_void_p).value)
_call_function_from_jit: Any = types.ExternalFunction(
    _SYMBOL, types.int64(types.int64, types.int64, types.int64, types.uintp)
)


@dispatch
def _write_arguments(buffer, offset, arguments):
    """Append `arguments` to a callback's buffer, and return the new offset."""
    if not len(arguments):
        return lambda buffer, offset, arguments: offset
    return lambda buffer, offset, arguments: _write_arguments(
        buffer, _write_argument(buffer, offset, arguments[0]), arguments[1:]
    )


@dispatch
def _write_argument(buffer, offset, value):
    container_code = _ARRAY_CODE if is_array(value) else _TUPLE_CODE

    def write_scalar(buffer, offset, value):
        buffer[offset] = _SCALAR_CODE
        buffer[offset + 1] = 1.0
        buffer[offset + 2], buffer[offset + 3] = value
        return offset + 4

    def write_sequence(buffer, offset, value):
        count = get_length(value)
        require(count > 0)  # An empty array would lose its dtype.
        buffer[offset] = container_code
        buffer[offset + 1] = count
        for index in range(count):
            buffer[offset + 2 + 2 * index], buffer[offset + 3 + 2 * index] = get_item_at(value, index)
        return offset + 2 + 2 * count

    if is_scalar(value):
        return write_scalar
    return write_sequence if is_array_like(value) else None


@inline
def _call_library(function_index: int, arguments: tuple[Any, ...]) -> Vector:
    """Call one of `FUNCTIONS`. A scalar result is the first item of a vector whose `item_count` is 0."""
    buffer = np.empty(_BUFFER_SIZE)
    cell_count = _write_arguments(buffer, 0, arguments)
    count = _call_function_from_jit(function_index, len(arguments), cell_count, buffer.ctypes.data)
    require(count >= 0)
    x = Scalar(buffer[0], buffer[1])
    y = Scalar(buffer[2], buffer[3]) if count > 1 else x
    z = Scalar(buffer[4], buffer[5]) if count > 2 else x
    return Vector((x, y, z), count)


@functools.cache
def make_callback(function: Callable[..., Any]) -> Any:
    """Return a function for compiled code that calls `function`, which is one of `FUNCTIONS`."""
    function_index = FUNCTIONS.index(function)
    is_elementwise = function in _ELEMENTWISE_FUNCTIONS

    def get_scalar_result(*arguments):
        result = _call_library(function_index, arguments)
        require(result.item_count == 0)
        return result.padded_items[0]

    def get_vector_result(*arguments):
        result = _call_library(function_index, arguments)
        require(result.item_count > 0)
        return result

    @dispatch
    def call(*arguments):
        if len(arguments) > getattr(function, "nin", 3):  # The next argument is `out`, which is written to.
            return None
        operands = arguments[:1] if function is np.interp else arguments
        return get_vector_result if is_elementwise and not all(map(is_scalar, operands)) else get_scalar_result

    return call
