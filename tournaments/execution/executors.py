"""Executors that run tasks in this process or in local worker processes."""

import concurrent.futures
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from arena.chance import preserve_global_rng
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.worker_process import Task, WorkerProcess, make_temp_path
from arena.tournaments.tournament_config import TournamentConfig

POLL_SECONDS = 0.25


class BlockExecutor(Protocol):
    """Runs tasks, in this process, in local workers or on a cluster.

    Attributes:
        worker_count: How many tasks it runs at once.
        max_pending_tasks: How many tasks to keep submitted, so that no worker is idle.
    """

    worker_count: int
    max_pending_tasks: int

    def submit[T](self, task: Task[T], *arguments: object) -> Future[T]:
        """Schedule `task(block_worker, *arguments)`."""

    def upload_files(self, digests: Iterable[str], config: TournamentConfig) -> None:
        """Make these blobs of `config.blob_directories` readable by every worker."""

    def close(self) -> None:
        """Cancel pending tasks, kill the workers, and remove their files."""


def wait_for_result[T](future: Future[T], on_poll: Callable[[], None] = lambda: None) -> T:
    """Return the result of `future`, calling `on_poll` every `POLL_SECONDS` until it is done."""
    while not concurrent.futures.wait([future], POLL_SECONDS).done:
        on_poll()
    return future.result()


class InlineExecutor:
    """Runs each task as it is submitted. It suits built-in players whose games take less time than a worker's start."""

    worker_count = 1
    max_pending_tasks = 1

    def __init__(self, lock: AbstractContextManager[object] | None = None) -> None:
        """`lock` is held during each task."""
        self._task_lock = lock or nullcontext()
        self._block_worker = BlockWorker(make_temp_path())

    def submit[T](self, task: Task[T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()
        with self._task_lock, preserve_global_rng():  # A game may seed the global generators.
            future.set_result(task(self._block_worker, *arguments))
        return future

    def upload_files(self, digests: Iterable[str], config: TournamentConfig) -> None:
        pass

    def close(self) -> None:
        self._block_worker.close()


class ProcessExecutor:
    """Runs tasks in local worker processes. A thread of a pool waits for each running task."""

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self.max_pending_tasks = 2 * worker_count
        self._lock = threading.Lock()
        self._workers: list[WorkerProcess] = []
        self._free_workers: list[WorkerProcess] = []  # A stack, so that no worker starts unless the others are busy.
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._thread_pool = ThreadPoolExecutor(worker_count)
        self._is_closed = False

    def submit[T](self, task: Task[T], *arguments: object) -> Future[T]:
        future = self._thread_pool.submit(self._run_task, task, *arguments)
        self._futures.add(future)
        return future

    def upload_files(self, digests: Iterable[str], config: TournamentConfig) -> None:
        pass

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        try:
            self._release_workers()  # First, since a worker that is not suspended dies with the thread that started it.
        finally:
            self._thread_pool.shutdown(wait=False, cancel_futures=True)
            for worker in self._workers:
                worker.close()
            self._thread_pool.shutdown()

    def _create_worker(self) -> WorkerProcess:
        return WorkerProcess(make_temp_path())

    def _release_workers(self) -> None:
        """Remove from `_workers` those that `close` must not kill. No task starts after this is called."""

    def _run_task[T](self, task: Task[T], *arguments: object) -> T:
        with self._lock:
            if self._is_closed:
                raise concurrent.futures.CancelledError
            if self._free_workers:
                worker = self._free_workers.pop()
            else:
                worker = self._create_worker()
                self._workers.append(worker)
        try:
            return worker.run(task, *arguments)
        finally:
            self._free_workers.append(worker)
