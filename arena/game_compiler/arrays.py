"""Arrays of constant shape with no reference count, so that LLVM removes most bounds checks and all counting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.typing.templates import Signature
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike, NDArray

from arena.jit.decorators import CodegenContext, IntrinsicDefinition, intrinsic

IS_JIT_DISABLED = bool(vars(numba.config)["DISABLE_JIT"])


def make_array_borrower(
    shape: tuple[int, ...], dtype: DTypeLike, *, readonly: bool = False
) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Return a function for compiled code that views the first elements of a contiguous array in `shape`."""
    size = math.prod(shape)
    if IS_JIT_DISABLED:
        return functools.partial(_view_array, shape=shape, readonly=readonly)
    array_type = _get_array_type(shape, dtype).copy(readonly=readonly)

    def generate(
        context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        source = context.make_array(signature.args[0])(context, builder, arguments[0])
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", source.nitems, source.nitems.type(size))):
            context.call_conv.return_user_exc(builder, ValueError, (f"an array must have {size} elements",))
        return _build_array(context, builder, array_type, source.data, shape)

    @intrinsic
    def borrow_array(_: object, array: Any) -> IntrinsicDefinition:
        if (array.dtype, array.layout) != (array_type.dtype, "C"):
            raise TypeError(f"expected a contiguous array of {array_type.dtype}, not {array}")
        return array_type(array), generate

    borrower: Callable[[NDArray[Any]], NDArray[Any]] = borrow_array
    return borrower


def make_stack_allocator(size: int, dtype: DTypeLike) -> Callable[[], NDArray[Any]]:
    """Return a function for compiled code that gives an uninitialized array, which lives until its caller returns."""
    if IS_JIT_DISABLED:
        return lambda: np.empty(size, dtype)
    array_type = _get_array_type((size,), dtype)

    def generate(context: CodegenContext, builder: ir.IRBuilder, signature: Signature, _: object) -> ir.Value:
        data = cgutils.alloca_once(builder, context.get_data_type(array_type.dtype), size)
        return _build_array(context, builder, array_type, data, (size,))

    @intrinsic
    def allocate_array(_: object) -> IntrinsicDefinition:
        return array_type(), generate

    allocator: Callable[[], NDArray[Any]] = allocate_array
    return allocator


def _view_array(array: NDArray[Any], shape: tuple[int, ...], readonly: bool) -> NDArray[Any]:
    view = array.reshape(-1)[: math.prod(shape)].reshape(shape)
    view.flags.writeable = not readonly
    return view


def _get_array_type(shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), len(shape), "C")


def _build_array(
    context: CodegenContext, builder: ir.IRBuilder, array_type: Any, data: ir.Value, shape: tuple[int, ...]
) -> ir.Value:
    item_size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    strides = [item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    array = context.make_array(array_type)(context, builder)
    populate_array(
        array,
        data=data,
        shape=[context.get_constant(numba.intp, length) for length in shape],
        strides=[context.get_constant(numba.intp, stride) for stride in strides],
        itemsize=item_size,
        meminfo=None,
    )
    return array._getvalue()
