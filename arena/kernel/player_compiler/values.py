# mypy: disable-error-code="no-untyped-def, no-untyped-call"
"""Vectors, sequences and conversions for compiled players.

A function that is decorated with `dispatch` receives Numba types, and returns the implementation for them. If it
returns None, the player fails to compile.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from arena.jit.struct_layout import get_tuple_class
from arena.kernel.player_compiler import scalars
from arena.kernel.player_compiler.scalars import Scalar, inline, make_bool, require, to_index
from arena.kernel.vec3 import is_vec

_ARRAY_TAGS = {
    types.boolean: scalars.NUMPY_BOOL,
    types.int64: scalars.INT64,
    types.float32: scalars.FLOAT32,
    types.float64: scalars.FLOAT64,
}


class Vector(NamedTuple):
    """A one-dimensional array of up to three items. Unused items repeat the first, so that they raise no error."""

    padded_items: tuple[Scalar, Scalar, Scalar]
    item_count: int


def dispatch(select_implementation: Callable[..., Any]) -> Any:
    """Return a function for compiled code. `select_implementation` maps its argument types to its body."""

    def function(*arguments: object) -> None:
        raise NotImplementedError(f"{select_implementation.__name__} is only for compiled code")

    function.__name__ = select_implementation.__name__
    function.__qualname__ = select_implementation.__qualname__
    overload(function, jit_options=scalars.JIT_OPTIONS, strict=False)(select_implementation)
    return function


def is_scalar(value_type: object) -> bool:
    return get_tuple_class(value_type) is Scalar


def is_vector(value_type: object) -> bool:
    return get_tuple_class(value_type) is Vector


def is_array(value_type: object) -> bool:
    """Return whether `value_type` represents a one-dimensional array in Python."""
    return is_vector(value_type) or (isinstance(value_type, types.Array) and value_type.ndim == 1)


def is_text(value_type: object) -> bool:
    return isinstance(value_type, types.UnicodeType | types.StringLiteral)


def is_sequence(value_type: Any) -> bool:
    """Return whether `value_type` represents a tuple or a list in Python. A view's field groups do not."""
    is_tuple = isinstance(value_type, types.BaseTuple)
    if is_tuple and not is_scalar(value_type) and not is_vector(value_type):
        is_rules = hasattr(get_tuple_class(value_type), "is_rules")
        return types.float32 not in value_type.types and not is_rules
    return isinstance(value_type, types.List)


def is_array_like(value_type: object) -> bool:
    return is_array(value_type) or (is_sequence(value_type) and is_scalar(getattr(value_type, "dtype", None)))


@dispatch
def box(value):
    """Convert a field of a view, or a native integer, to the value that the interpreter would have."""
    if value == types.float32:
        return lambda value: Scalar(scalars.FLOAT, np.float64(value))
    if isinstance(value, types.Array) and value.layout != "C":
        return None
    if isinstance(value, types.Integer):
        return lambda value: Scalar(scalars.INT, np.float64(value))
    if is_vec(value) and value[0] == types.float32:
        return lambda value: Vector((_box_float32(value.x), _box_float32(value.y), _box_float32(value.z)), 3)
    is_container = isinstance(value, types.BaseTuple | types.List | types.Array)
    return (lambda value: value) if is_container or is_text(value) else None


@inline
def _box_float32(value: float) -> Scalar:
    return Scalar(scalars.FLOAT32, np.float64(value))


@dispatch
def box_flag(value):
    return (lambda value: make_bool(value > 0)) if value == types.float32 else (lambda value: box(value))


@dispatch
def get_value_attribute(owner):
    def get_member_value(owner):
        require(owner.type_tag >= scalars.FIRST_ENUM)
        return Scalar(scalars.INT, owner.payload)

    return get_member_value if is_scalar(owner) else (lambda owner: owner.value)


@dispatch
def get_truth(value):
    def get_scalar_truth(value):
        require(value.type_tag != scalars.OPAQUE)
        return value.payload != 0.0

    if is_scalar(value):
        return get_scalar_truth
    return (lambda value: len(value) > 0) if is_sequence(value) or is_text(value) else None


@dispatch
def get_length(sequence):
    if is_vector(sequence):
        return lambda sequence: sequence.item_count
    return (lambda sequence: len(sequence)) if is_sequence(sequence) or isinstance(sequence, types.Array) else None


@inline
def normalize_index(index: int, length: int) -> int:
    require(-length <= index < length)
    return index + length if index < 0 else index


@dispatch
def get_item_at(sequence, index):
    """Return `sequence[index]` for a native integer `index`."""
    if is_vector(sequence):
        return lambda sequence, index: sequence.padded_items[normalize_index(index, sequence.item_count)]
    if is_array(sequence):
        is_integer = isinstance(sequence.dtype, types.Integer)
        tag = _ARRAY_TAGS.get(sequence.dtype, scalars.SMALL_INT if is_integer else scalars.OPAQUE)

        def get_array_item(sequence, index):
            value = float(np.float64(sequence[normalize_index(index, len(sequence))]))
            require(not is_integer or abs(value) < scalars.INTEGER_LIMIT)
            return Scalar(tag, value)

        return get_array_item if tag != scalars.OPAQUE else None
    if is_sequence(sequence) or isinstance(sequence, types.Array):
        return lambda sequence, index: box(sequence[normalize_index(index, len(sequence))])
    return None


@functools.cache
def make_constant_getter(index: int) -> Any:
    """Return a function for `sequence[index]`, which also accepts a tuple whose items differ in type."""

    @dispatch
    def get_constant_item(sequence):
        if isinstance(sequence, types.BaseTuple) and is_sequence(sequence) and -len(sequence) <= index < len(sequence):
            return lambda sequence: box(sequence[index])
        return lambda sequence: get_item_at(sequence, index)

    return get_constant_item


@dispatch
def get_item(sequence, index):
    def slice_vector(sequence, index):
        start, stop, _ = index.indices(sequence.item_count)
        count = stop - start
        require(count > 0)
        items = sequence.padded_items
        second = start + 1 if count > 1 else start
        third = start + 2 if count > 2 else start
        return Vector((items[start], items[second], items[third]), count)

    if is_scalar(index):
        return lambda sequence, index: get_item_at(sequence, to_index(index))
    if isinstance(index, types.SliceType):
        if isinstance(sequence, types.Array | types.List):
            return lambda sequence, index: sequence[index]
        return slice_vector if is_vector(sequence) else None
    is_multi_index = isinstance(index, types.BaseTuple) and is_sequence(index)
    if isinstance(sequence, types.Array) and is_multi_index:
        if len(index) == 1:
            return lambda sequence, index: get_item(sequence, index[0])
        return (
            (lambda sequence, index: get_item(get_item(sequence, index[0]), index[1:])) if is_scalar(index[0]) else None
        )
    return None


@inline
def _to_bound(bound: Scalar, default: int) -> int:
    return default if bound.type_tag == scalars.NONE else to_index(bound)


@inline
def make_slice(start: Scalar, stop: Scalar, step: Scalar = Scalar(scalars.NONE, 0.0)) -> slice:  # noqa: B008
    require(_to_bound(step, 1) == 1)  # BLAS rounds differently on a strided array.
    return slice(_to_bound(start, 0), _to_bound(stop, 2**62))


@dispatch
def set_item(sequence, index, value):
    def set_list_item(sequence, index, value):
        sequence[normalize_index(to_index(index), len(sequence))] = value

    return set_list_item if isinstance(sequence, types.List) and sequence.dtype == value else None


@dispatch
def to_iterable(value):
    if is_array(value):
        return lambda value: [get_item_at(value, index) for index in range(get_length(value))]
    return (lambda value: value) if is_sequence(value) or isinstance(value, types.RangeType | types.Array) else None


@dispatch
def to_unpackable(value):
    """Return `value` for an assignment to several names."""
    return (lambda value: value) if is_sequence(value) else (lambda value: to_iterable(value))


@dispatch
def to_triple(value):
    """Return `value` for an assignment to three names, without allocating a list for a vector."""

    def get_items(value):
        require(value.item_count == 3)
        return value.padded_items

    return get_items if is_vector(value) else (lambda value: to_unpackable(value))


@inline
def _to_array_tag(tag: float) -> float:
    require(tag >= scalars.BOOL)
    if scalars.is_numpy(tag):
        return tag
    if tag == scalars.FLOAT:
        return scalars.FLOAT64
    return scalars.NUMPY_BOOL if tag == scalars.BOOL else scalars.INT64


@dispatch
def to_vector(value):
    """Return `np.asarray(value)`. A sequence of more than three items deoptimizes."""

    def convert(value):
        count = len(value)
        require(1 <= count <= 3)
        x = get_item_at(value, 0)
        y = get_item_at(value, 1 if count > 1 else 0)
        z = get_item_at(value, 2 if count > 2 else 0)
        tag = scalars.promote(_to_array_tag(x.type_tag), _to_array_tag(y.type_tag))
        tag = scalars.promote(tag, _to_array_tag(z.type_tag))
        return Vector((Scalar(tag, x.payload), Scalar(tag, y.payload), Scalar(tag, z.payload)), count)

    if is_vector(value):
        return lambda value: value
    return convert if is_array_like(value) else None
