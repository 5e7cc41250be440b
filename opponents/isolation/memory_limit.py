"""Enforcing `--memory-mb`: by the kernel on Linux, and by polling elsewhere."""

import contextlib
import sys
from collections.abc import Callable

import psutil

from arena.processes import list_process_tree

HAS_KERNEL_LIMIT = sys.platform == "linux"
"""macOS does not apply RLIMIT_DATA to mmap, and Windows has no such limit."""


def describe_memory_excess(memory_mb: int) -> str:
    return f"it needed more than its {memory_mb:,} MB of memory (--memory-mb)"


def set_kernel_limit(memory_mb: int) -> Callable[[], None]:
    """Allow this process `memory_mb` beyond what it has loaded, and return a function that removes the limit."""
    import resource

    # PyTorch cannot be imported under RLIMIT_AS.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    limit = psutil.Process().memory_info().data + (memory_mb << 20)
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    return lambda: resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))


class MemoryMonitor:
    """Allows a host, and each of its descendants, `memory_mb` of resident memory beyond the host's initial size."""

    def __init__(self, pid: int, memory_mb: int) -> None:
        self.memory_mb = memory_mb
        self._pid = pid
        self._limit_bytes = self._read_largest_size() + (memory_mb << 20)

    def is_exceeded(self) -> bool:
        return self._read_largest_size() > self._limit_bytes

    def _read_largest_size(self) -> int:
        sizes = [0]
        for process in list_process_tree(self._pid):
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_info().rss)
        return max(sizes)
