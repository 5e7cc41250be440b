"""The array operations that forward passes use, and their NumPy implementation."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = Any
"""A NumPy array or a PyTorch tensor, depending on the `ArrayOps` in use."""

type Masks = Array | None
"""Boolean action masks, shape `[batch_size, action_count]`, or None if every action is legal."""


class ArrayOps(Protocol):
    """The operations that NumPy and PyTorch spell differently. Forward passes use array methods for the rest."""

    def from_numpy(self, array: NDArray[Any]) -> Array:
        """Wrap `array`, on the CPU."""

    def to_numpy(self, array: Array) -> NDArray[Any]:
        """Return `array` on the CPU, without a gradient."""

    def make_constant(self, values: ArrayLike, like: Array) -> Array:
        """Return `values` as float32, on the device of `like`."""

    def concatenate_columns(self, arrays: Sequence[Array]) -> Array: ...

    def take_columns(self, array: Array, indices: Array) -> Array: ...

    def gather_columns(self, array: Array, indices: Array) -> Array:
        """Return `array[row, indices[row]]` for each row."""

    def amax(self, array: Array, axis: int) -> Array:
        """Return the maximum along `axis`, which is kept with length 1."""

    def tanh(self, array: Array) -> Array: ...

    def sigmoid(self, array: Array) -> Array: ...

    def softmax(self, array: Array, axis: int) -> Array: ...

    def apply_action_mask(self, values: Array, masks: Masks) -> Array:
        """Replace the value of each illegal action with a large negative number."""

    def compute_masked_argmax(self, values: Array, masks: Masks) -> Array:
        """Return the index of each row's largest legal value, shape `[batch_size]`."""


class NumpyOps:
    """`ArrayOps` on NumPy arrays. Each row's result is bitwise independent of the other rows."""

    def from_numpy(self, array: NDArray[Any]) -> Array:
        return array

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def make_constant(self, values: ArrayLike, like: Array) -> Array:
        return np.asarray(values, np.float32)

    def concatenate_columns(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays, axis=1)

    def take_columns(self, array: Array, indices: Array) -> Array:
        return array.take(indices, axis=1)

    def gather_columns(self, array: Array, indices: Array) -> Array:
        return np.take_along_axis(array, indices, axis=1)

    def amax(self, array: Array, axis: int) -> Array:
        return array.max(axis, keepdims=True)

    def tanh(self, array: Array) -> Array:
        return np.tanh(array)

    def sigmoid(self, array: Array) -> Array:
        return 0.5 * np.tanh(0.5 * array) + 0.5  # Unlike `exp`, it cannot overflow.

    def softmax(self, array: Array, axis: int) -> Array:
        # The order of summation depends on the memory layout, and a single row is always in C order.
        array = np.ascontiguousarray(array)
        weights = np.exp(array - self.amax(array, axis))
        return weights / weights.sum(axis, keepdims=True)

    def apply_action_mask(self, values: Array, masks: Masks) -> Array:
        return values if masks is None else np.where(masks, values, np.float32(-1e30))

    def compute_masked_argmax(self, values: Array, masks: Masks) -> Array:
        return self.apply_action_mask(values, masks).argmax(1)


NUMPY_OPS = NumpyOps()
