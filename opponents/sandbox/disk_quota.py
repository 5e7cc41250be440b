"""Measuring how much a confined player has written. Without root, the kernel can limit only each single file."""

import contextlib
import math
import os
import stat
import time
from collections.abc import Sequence

from arena import processes

_MIN_ENTRY_BYTES = 4096  # So that empty files are limited too.
_MIN_CHECK_SECONDS = 0.002
_MIN_POLL_SECONDS = 2.0
_MAX_POLL_LOAD = 0.01  # The share of the time that polling may take.


class DiskQuota:
    """Limits the growth of some directories.

    Attributes:
        directories: Those that the player may write.
        limit_bytes: The allowed growth.
        is_exceeded: Whether any measurement so far was over the limit.
    """

    def __init__(self, directories: Sequence[str], limit_bytes: int, checkout_directory: str) -> None:
        """`checkout_directory`, unless it is empty, is the one of `directories` whose present content is free."""
        self.directories = directories
        self.limit_bytes = limit_bytes
        self.is_exceeded = False
        self._max_bytes = limit_bytes + (_measure_directory(checkout_directory, math.inf) if checkout_directory else 0)
        self._free_bytes_threshold = self._get_free_bytes() - limit_bytes / 2
        self._next_check_time = 0.0
        self._next_poll_time = time.monotonic() + _MIN_POLL_SECONDS

    def check_usage(self) -> bool:
        """Return `is_exceeded`. It is fast: it measures only if the file system has lost enough free space."""
        if (now := time.monotonic()) >= self._next_check_time:
            self._next_check_time = now + _MIN_CHECK_SECONDS
            if self._has_lost_free_space():
                self._measure_usage(0)
        return self.is_exceeded

    def poll_usage(self, host_pid: int) -> bool:
        """As `check_usage`, but also measure periodically, and include the deleted files that are still open."""
        if time.monotonic() >= self._next_poll_time or self._has_lost_free_space():
            start_time = time.thread_time()
            self._measure_usage(self._measure_deleted_files(host_pid))
            interval = max(_MIN_POLL_SECONDS, (time.thread_time() - start_time) / _MAX_POLL_LOAD)
            self._next_poll_time = time.monotonic() + interval
        return self.is_exceeded

    def _has_lost_free_space(self) -> bool:
        return self._get_free_bytes() < self._free_bytes_threshold

    def _get_free_bytes(self) -> int:
        try:
            status = os.statvfs(self.directories[0])
        except OSError:  # The player has been closed.
            return 0
        return status.f_bfree * status.f_frsize

    def _measure_usage(self, deleted_bytes: int) -> None:
        free_bytes = self._get_free_bytes()
        used_bytes = deleted_bytes + sum(_measure_directory(path, self._max_bytes) for path in self.directories)
        if used_bytes > self._max_bytes:
            self.is_exceeded = True
        self._free_bytes_threshold = free_bytes - (self._max_bytes - used_bytes) / 2

    def _measure_deleted_files(self, host_pid: int) -> int:
        prefixes = tuple(f"{directory}/" for directory in self.directories)
        size_by_inode = {}
        for process in processes.list_process_tree(host_pid):
            with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        status = entry.stat()
                        if not status.st_nlink and os.readlink(entry).startswith(prefixes):  # noqa: PTH115
                            size_by_inode[status.st_ino] = _get_size(status)
        return sum(size_by_inode.values())


def _measure_directory(directory: str, max_bytes: float) -> float:
    """Return the size of a directory's content, or infinity if that is over `max_bytes` or cannot be measured."""
    total_bytes = 0
    pending = [directory]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        total_bytes += _get_size(status)
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(entry.path)
        except FileNotFoundError, NotADirectoryError:  # The player is changing it.
            continue
        except OSError:
            return math.inf
        if total_bytes > max_bytes:
            return math.inf
    return total_bytes


def _get_size(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, _MIN_ENTRY_BYTES)
