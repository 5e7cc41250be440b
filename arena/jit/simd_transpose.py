"""Copies between an array of structs and a struct of arrays, in 8 x 8 tiles that are transposed in SIMD registers.

`rows` has one row for each struct. `lanes` is a flat array that has `LANE_COUNT` cells for each leaf of the struct.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import Signature

from arena.jit.decorators import CodegenContext, IntrinsicDefinition, inline_jit, intrinsic
from arena.jit.struct_layout import Floats, Indices

LANE_COUNT = 64
_TILE_SIZE = 8
_UNDEFINED_VECTOR = ir.VectorType(ir.FloatType(), _TILE_SIZE)(ir.Undefined)

type CopyFunction = Callable[[object, Floats, int, Indices, Floats, int], None]
"""For compiled code: `(prototype, rows, first_row, row_indices, lanes, offset)`.

Lane `offset + i` corresponds to row `first_row + row_indices[i]`. Each holds the leaves of a struct like `prototype`.
"""


def _count_leaves(struct_type: Any) -> int:
    is_tuple = isinstance(struct_type, types.BaseTuple)
    return sum(_count_leaves(field_type) for field_type in struct_type.types) if is_tuple else 1


def _shuffle_vectors(builder: ir.IRBuilder, left: ir.Value, right: ir.Value, indices: list[int]) -> ir.Value:
    return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(indices))(indices))


def _resize_vector(builder: ir.IRBuilder, vector: ir.Value, size: int) -> ir.Value:
    return _shuffle_vectors(builder, vector, vector, [min(index, vector.type.count - 1) for index in range(size)])


def _transpose_tile(builder: ir.IRBuilder, vectors: list[ir.Value]) -> list[ir.Value]:
    """Emit three passes, each of which exchanges one bit of the row index with that bit of the column index."""
    tile = [*vectors, *[_UNDEFINED_VECTOR] * (_TILE_SIZE - len(vectors))]
    for bit in (1, 2, 4):
        tile = [
            _shuffle_vectors(
                builder,
                tile[row & ~bit],
                tile[row | bit],
                [(_TILE_SIZE if column & bit else 0) + (column & ~bit | row & bit) for column in range(_TILE_SIZE)],
            )
            for row in range(_TILE_SIZE)
        ]
    return tile


def _make_copy_function(*, to_lanes: bool) -> CopyFunction:
    @intrinsic
    def copy_eight_rows(
        _: object, prototype: types.Type, rows: types.Array, row_offsets: types.Type, lanes: types.Array, offset: object
    ) -> IntrinsicDefinition:
        def generate(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            def get_vector_pointer(argument_index: int, base: ir.Value, displacement: int, size: int) -> ir.Value:
                array = context.make_array(signature.args[argument_index])(context, builder, arguments[argument_index])
                cell = builder.gep(array.data, [builder.add(base, base.type(displacement))], inbounds=True)
                return builder.bitcast(cell, ir.VectorType(ir.FloatType(), size).as_pointer())

            leaf_count = _count_leaves(prototype)
            for column in range(0, leaf_count, _TILE_SIZE):
                column_count = min(_TILE_SIZE, leaf_count - column)
                row_pointers = [
                    get_vector_pointer(1, builder.extract_value(arguments[2], row), column, column_count)
                    for row in range(_TILE_SIZE)
                ]
                lane_pointers = [
                    get_vector_pointer(3, arguments[4], leaf_index * LANE_COUNT, _TILE_SIZE)
                    for leaf_index in range(column, column + column_count)
                ]
                sources = row_pointers if to_lanes else lane_pointers
                targets = lane_pointers if to_lanes else row_pointers
                vectors = [_resize_vector(builder, builder.load(source, align=4), _TILE_SIZE) for source in sources]
                target_size = _TILE_SIZE if to_lanes else column_count
                # The last row is repeated to fill a tile. In reverse order, its own lane is written to it last.
                for vector, target in reversed(list(zip(_transpose_tile(builder, vectors), targets, strict=False))):
                    builder.store(_resize_vector(builder, vector, target_size), target, align=4)
            return context.get_dummy_value()

        return types.none(prototype, rows, row_offsets, lanes, types.intp), generate

    @inline_jit
    def copy(prototype: object, rows: Floats, first_row: int, row_indices: Indices, lanes: Floats, offset: int) -> None:
        for first_lane in range(0, len(row_indices), _TILE_SIZE):
            row_offsets = _get_row_offsets(row_indices, first_lane, first_row, rows.shape[-1])
            copy_eight_rows(prototype, rows, row_offsets, lanes, offset + first_lane)

    return copy


@inline_jit
def _get_row_offsets(row_indices: Indices, first_lane: int, first_row: int, stride: int) -> tuple[int, ...]:
    """Return the flat offsets of one tile's rows. Beyond the end of `row_indices`, the last row is repeated."""

    def get_offset(row: int) -> int:
        return int(first_row + row_indices[min(first_lane + row, len(row_indices) - 1)]) * stride

    return (
        get_offset(0),
        get_offset(1),
        get_offset(2),
        get_offset(3),
        get_offset(4),
        get_offset(5),
        get_offset(6),
        get_offset(7),
    )


copy_rows_to_lanes = _make_copy_function(to_lanes=True)
copy_lanes_to_rows = _make_copy_function(to_lanes=False)
