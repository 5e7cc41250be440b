"""Structs, which are nested tuples of floats, and their layout in flat arrays.

A state, a view or a game's settings is a named tuple in compiled code, and the sequence of its leaves in memory. A
prototype is an instance of a struct whose only purpose is to give Numba its type.
"""

import itertools
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import Signature
from numpy.typing import NDArray

from arena.game import Floats as Floats
from arena.jit.decorators import CodegenContext, IntrinsicDefinition, intrinsic

T = TypeVar("T")
type Indices = NDArray[np.int64]
Flag = Annotated[float, "a boolean, stored as 0 or 1"]


def make_prototype[T](struct_type: type[T]) -> T:
    """Return an instance of an annotated named tuple in which every leaf is a float32 zero."""
    field_types = get_type_hints(struct_type).values()
    return struct_type(*(make_prototype(field) if issubclass(field, tuple) else np.float32(0) for field in field_types))


def list_leaves(struct: object) -> list[Any]:
    return [leaf for field in struct for leaf in list_leaves(field)] if isinstance(struct, tuple) else [struct]


def count_leaves(struct: object) -> int:
    return len(list_leaves(struct))


def fill_struct[T](prototype: T, leaves: Iterator[Any]) -> T:
    """Return a struct with the layout of `prototype`, whose leaves are taken from `leaves`."""
    if not isinstance(prototype, tuple):
        return next(leaves)  # type: ignore[no-any-return]
    make_tuple: Callable[..., T] = getattr(prototype, "_make", type(prototype))
    return make_tuple([fill_struct(field, leaves) for field in prototype])


def make_struct_type(name: str, module: str, fields: Mapping[str, object]) -> tuple[type, Any]:
    """Return a named tuple class with the keys and the layout of `fields`, and its prototype.

    Assign the class to the global `name` of `module`, since cached machine code refers to it by that name.
    """
    struct_type = namedtuple(name, fields, module=module)  # type: ignore[misc]
    return struct_type, fill_struct(struct_type(*fields.values()), itertools.repeat(np.float32(0)))


def get_tuple_class(numba_type: object) -> Any:
    """Return the class of the named tuples that have `numba_type`, or None if it is any other type."""
    return getattr(numba_type, "instance_class", None)


def _iterate_cell_pointers(
    context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> Iterator[ir.Value]:
    """Yield pointers to the cells `offset`, `offset + stride` and so on, for `(struct, cells, offset, stride)`."""
    base = context.make_array(signature.args[1])(context, builder, arguments[1]).data
    offset, stride = arguments[2:]
    while True:
        yield builder.gep(base, [offset], inbounds=True)
        offset = builder.add(offset, stride, flags=["nsw"])


def _map_leaves(
    context: CodegenContext,
    builder: ir.IRBuilder,
    struct_type: Any,
    struct: ir.Value,
    transform: Callable[[ir.Value], ir.Value],
) -> ir.Value:
    """Emit `transform` for each leaf of `struct`, in order, and build the struct of its results."""
    if not isinstance(struct_type, types.BaseTuple):
        return transform(struct)
    fields = zip(struct_type.types, cgutils.unpack_tuple(builder, struct), strict=True)  # type: ignore[attr-defined]
    results = [_map_leaves(context, builder, field_type, field, transform) for field_type, field in fields]
    return context.make_tuple(builder, struct_type, results)


@intrinsic
def _read_struct(
    _: object, prototype: types.Type, cells: types.Array, offset: object, stride: object
) -> IntrinsicDefinition:
    def generate(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        pointers = _iterate_cell_pointers(context, builder, signature, arguments)
        return _map_leaves(context, builder, prototype, arguments[0], lambda _: builder.load(next(pointers)))

    return prototype(prototype, cells, types.intp, types.intp), generate


@intrinsic
def _write_struct(
    _: object, struct: types.Type, cells: types.Array, offset: object, stride: object
) -> IntrinsicDefinition:
    def generate(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        pointers = _iterate_cell_pointers(context, builder, signature, arguments)

        def store_leaf(leaf: ir.Value) -> ir.Value:
            builder.store(leaf, next(pointers))  # This raises if the leaf does not have the array's dtype.
            return leaf

        _map_leaves(context, builder, struct, arguments[0], store_leaf)
        return context.get_dummy_value()

    return types.none(struct, cells, types.intp, types.intp), generate


@intrinsic
def _clip_struct(_: object, struct: types.Type, limit: types.Type) -> IntrinsicDefinition:
    def generate(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        high = arguments[1]
        low = builder.fsub(high.type(0), high)

        def clip_leaf(leaf: ir.Value) -> ir.Value:
            for comparison, bound in ((">", high), ("<", low)):
                leaf = builder.select(builder.fcmp_ordered(comparison, leaf, bound), bound, leaf)
            return leaf

        return _map_leaves(context, builder, struct, arguments[0], clip_leaf)

    return struct(struct, limit), generate


read_struct: Callable[[T, NDArray[Any], int, int], T] = _read_struct
"""For compiled code: `(prototype, cells, offset, stride)` reads leaf `i` from the flat index `offset + i * stride`."""
write_struct: Callable[[object, Floats, int, int], None] = _write_struct
"""For compiled code: `(struct, cells, offset, stride)`, the inverse of `read_struct`. `cells` must be contiguous."""
clip_struct: Callable[[T, float], T] = _clip_struct
"""For compiled code: `(struct, limit)` clips every leaf to the range from `-limit` to `limit`."""
