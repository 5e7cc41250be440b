"""Keeping local workers and their fork servers between the commands of one process, to avoid their start-up time.

The pool runs no thread: an idle worker exits by itself after `IDLE_TIMEOUT_SECONDS`, or when its connection closes.
"""

import atexit
import concurrent.futures
import os
import sys
import tempfile
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple, override

from arena import processes
from arena.game import Game
from arena.tournaments.execution.executors import ProcessExecutor
from arena.tournaments.execution.worker_process import WorkerProcess, make_temp_path
from arena.user_code.inputs import read_file_stamp
from arena.user_code.tracebacks import is_installed_path

IDLE_TIMEOUT_SECONDS = 60.0
_DRAIN_TIMEOUT_SECONDS = 1.0  # Less than the time to replace a worker.


class _WorkerKey(NamedTuple):
    """What a running worker cannot change. It is reused only by a command with an equal key.

    Attributes:
        user_game: The name and version of the user's game, whose code may have patched libraries. None for other games.
        search_path: Each entry of `sys.path`, with a value that changes if it is created or a package is installed.
    """

    user_game: tuple[str, str] | None
    search_path: list[tuple[str, Hashable]]
    environment: dict[str, str]
    temp_directory: str
    process_attributes: Hashable


class _IdleWorker(NamedTuple):
    key: _WorkerKey
    worker: WorkerProcess


class _WorkerPool:
    """The idle workers of this process. It is thread-safe.

    Attributes:
        command_count: The number of executors that have used it.
    """

    def __init__(self) -> None:
        self.command_count = 0
        self._lock = threading.Lock()
        self._idle_workers: list[_IdleWorker] = []  # The most recently used is last.

    def take_worker(self, key: _WorkerKey) -> WorkerProcess | None:
        with self._lock:
            for idle_worker in reversed(self._idle_workers):
                if idle_worker.key == key:
                    self._idle_workers.remove(idle_worker)
                    return idle_worker.worker
        return None

    def add_worker(self, key: _WorkerKey, worker: WorkerProcess) -> None:
        """Keep `worker`. Of the workers with another key, keep only the most recent, one for each core."""
        with self._lock:
            others = [idle_worker for idle_worker in self._idle_workers if idle_worker.key != key]
            evicted = others[: -processes.get_cpu_count()]
            self._idle_workers = [idle_worker for idle_worker in self._idle_workers if idle_worker not in evicted]
            self._idle_workers.append(_IdleWorker(key, worker))
        for idle_worker in evicted:
            idle_worker.worker.close()

    def close_workers(self) -> None:
        with self._lock:
            idle_workers = self._idle_workers
            self._idle_workers = []
        for idle_worker in idle_workers:
            idle_worker.worker.close()


_pool = _WorkerPool()


@atexit.register
def close_idle_workers() -> None:
    """Kill the workers that earlier commands have left idle, so that the next command starts new ones."""
    _pool.close_workers()


def _replace_pool() -> None:
    """Give a forked child an empty pool. The inherited one has the parent's workers, and its lock may be held."""
    global _pool
    _pool = _WorkerPool()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_replace_pool)


class PooledExecutor(ProcessExecutor):
    """Takes its workers from the pool, and on `close` returns those that are running no task."""

    def __init__(self, worker_count: int, game: Game) -> None:
        super().__init__(worker_count)
        self._key = _make_worker_key(game)
        _pool.command_count += 1

    @override
    def _create_worker(self) -> WorkerProcess:
        return _pool.take_worker(self._key) or WorkerProcess(make_temp_path())

    @override
    def _release_workers(self) -> None:
        # A sequential test ends while blocks are running. Waiting for them pays only if more commands are likely.
        if _pool.command_count > 1 and sys.exception() is None:
            running_futures = [future for future in list(self._futures) if future.running()]
            concurrent.futures.wait(running_futures, _DRAIN_TIMEOUT_SECONDS)
        for worker in list(self._free_workers):
            if worker.suspend(IDLE_TIMEOUT_SECONDS):
                self._workers.remove(worker)
                _pool.add_worker(self._key, worker)


def _make_worker_key(game: Game) -> _WorkerKey:
    return _WorkerKey(
        user_game=(game.name, game.version) if game.source.is_user_code else None,
        search_path=[
            (directory, read_file_stamp(directory) if is_installed_path(directory) else Path(directory).exists())
            for directory in processes.list_search_path()
        ],
        environment=dict(os.environ),
        temp_directory=tempfile.gettempdir(),
        process_attributes=_read_process_attributes(),
    )


def _read_process_attributes() -> Hashable:
    """Return the user, priority, resource limits and CPU affinity that a new worker would inherit."""
    if sys.platform == "win32":
        return None
    import resource

    limits = tuple(resource.getrlimit(value) for name, value in vars(resource).items() if name.startswith("RLIMIT_"))
    affinity = frozenset(os.sched_getaffinity(0)) if sys.platform == "linux" else None
    return os.geteuid(), os.getegid(), os.getpriority(os.PRIO_PROCESS, 0), limits, affinity
