"""Calling PyTorch without changing the caller's global settings, or growing its caches without bound."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


@contextlib.contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


@contextlib.contextmanager
def configure_torch(thread_count: int) -> Iterator[None]:
    """Use `thread_count` threads, and float32 as the default dtype."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with limit_threads(thread_count):
            yield
    finally:
        torch.set_default_dtype(previous_dtype)


def pad_rows(rows: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Copy `rows`, padded to one of a few batch sizes. oneDNN compiles and caches a megabyte for each input shape."""
    row_count = len(rows)
    multiple = 1 << max(row_count.bit_length() - 3, 4 if row_count > 8 else 0)
    padded = np.full((-(-row_count // multiple) * multiple, *rows.shape[1:]), dtype == np.bool_, dtype)
    padded[:row_count] = rows
    return padded
