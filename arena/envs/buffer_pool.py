"""Reuse of output arrays that the caller no longer references."""

import collections
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MAX_POOLED_BUFFERS = 4


class BufferPool:
    """Arrays of one shape. New memory costs a page fault for every 4 kB, which is a quarter of a large step's time."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self._shape = shape
        self._dtype = dtype
        self._buffers: collections.deque[NDArray[Any]] = collections.deque(maxlen=_MAX_POOLED_BUFFERS)

    def acquire_buffer(self) -> NDArray[Any]:
        """Return an uninitialized array: a pooled one that nothing else references, or a new one."""
        for index in range(len(self._buffers)):
            if sys.getrefcount(self._buffers[index]) == 2:  # The pool's reference, and this call's.
                return self._buffers[index]
        self._buffers.append(np.empty(self._shape, self._dtype))
        return self._buffers[-1]
