"""A local worker process: its client, and its main loop."""

import concurrent.futures
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import threading
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cloudpickle

from arena import processes
from arena.errors import ArenaError
from arena.opponents.isolation.subprocess_player import MAX_ATTEMPTS
from arena.tournaments.execution.block_worker import BlockWorker
from arena.user_code.module_unloading import ImportSnapshot

type Task[T] = Callable[..., T]
"""A function whose first argument is the `BlockWorker` of the process that runs it."""


def make_temp_path() -> Path:
    """Return an unused path in the temporary directory, without creating it."""
    return Path(tempfile.gettempdir(), f"arena-{secrets.token_hex(8)}")


class WorkerProcess:
    """A process that runs one task at a time, and is replaced if it dies. Any thread may call `close`."""

    def __init__(self, temp_directory: Path) -> None:
        self._temp_directory = temp_directory
        self._is_suspended = False
        self._has_failed_task = False
        self._lock = threading.Lock()
        self._child: processes.ChildProcess | None = None
        self._is_closed = False
        _all_workers.add(self)

    def run[T](self, task: Task[T], *arguments: object) -> T:
        """Return `task(block_worker, *arguments)`, repeating it in a new process if the worker dies.

        Raises:
            ArenaError: If the task raises one, or the worker dies `MAX_ATTEMPTS` times.
            CancelledError: If the worker has been closed.
        """
        result: T
        if self._is_suspended:
            self._is_suspended = False
            if not self._send_request(_ResumeRequest(Path.cwd())):
                self._replace_process()
        for _ in range(MAX_ATTEMPTS):
            connection = self._ensure_started()
            try:
                processes.send_object(connection, cloudpickle.dumps((task, arguments)), fast=True)
                result, error = processes.receive_object(connection)
            except EOFError:
                exit_code = self._replace_process()
                continue
            if error:
                self._has_failed_task = True
                raise error
            return result
        raise ArenaError(
            f"a worker died {MAX_ATTEMPTS} times, last with exit code {exit_code}: "
            "the machine may be short of memory, or the game may be crashing"
        )

    def suspend(self, timeout_seconds: float) -> bool:
        """End the current command, and return whether the process can serve another. No task may be running.

        The process then outlives the thread that started it, and exits unless `run` is called in `timeout_seconds`.
        """
        self._is_suspended = not self._has_failed_task and self._send_request(_SuspendRequest(timeout_seconds))
        return self._is_suspended

    def close(self) -> None:
        self._is_closed = True
        self._kill()

    def detach_after_fork(self) -> None:
        """Close a forked child's copy of the connection, so that the worker still detects the exit of its parent."""
        if self._child:
            self._child.connection.close()
            self._child.process.poll()  # It is not a child of this process, so `Popen` records it as finished.
        self._child = None
        self._lock = threading.Lock()
        self._temp_directory = make_temp_path()

    def _send_request(self, request: _SuspendRequest | _ResumeRequest) -> bool:
        """Return the reply, or False if the process is not running."""
        if not (child := self._child):
            return False
        try:
            processes.send_object(child.connection, request, fast=True)
            return bool(processes.receive_object(child.connection))
        except EOFError:
            return False

    def _replace_process(self) -> int | None:
        """Kill the process, so that the next task starts another, and return its exit code."""
        exit_code = self._kill()
        # The dead worker's fork servers may still be removing the old directory.
        self._temp_directory = self._temp_directory.with_name(make_temp_path().name)
        return exit_code

    def _ensure_started(self) -> Connection:
        with self._lock:
            if self._is_closed:
                raise concurrent.futures.CancelledError
            self._child = self._child or processes.spawn_process(_serve_tasks, self._temp_directory)
            return self._child.connection

    def _kill(self) -> int | None:
        """Return the exit code. Another thread may be reading the connection, which closes with its last reference."""
        with self._lock:
            child = self._child
            self._child = None
            exit_code = processes.kill_process_tree(child.process) if child else None
            shutil.rmtree(self._temp_directory, ignore_errors=True)
        return exit_code


_all_workers: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()


def _detach_workers() -> None:
    for worker in _all_workers:
        worker.detach_after_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_detach_workers)


@dataclass(frozen=True)
class _SuspendRequest:
    """End the command, and reply whether the worker is reusable. Exit unless a `_ResumeRequest` arrives in time."""

    timeout_seconds: float


@dataclass(frozen=True)
class _ResumeRequest:
    """Begin a command, and reply whether the worker could unload the user's modules of the previous one."""

    working_directory: Path


def _serve_tasks(connection: Connection, temp_directory: Path) -> None:
    processes.die_with_parent()
    block_worker = BlockWorker(temp_directory)
    imports = ImportSnapshot()
    while True:
        match processes.receive_object(connection):
            case bytes(message):
                processes.send_object(connection, _run_pickled_task(block_worker, message))
            case _SuspendRequest(timeout_seconds):
                os.chdir(Path(sys.executable).anchor)  # On Windows, a working directory cannot be removed.
                with processes.outlive_parent_thread():
                    processes.send_object(connection, block_worker.end_command())
                    if not connection.poll(timeout_seconds):
                        return
            case _ResumeRequest(working_directory):
                os.chdir(working_directory)
                block_worker.begin_command()
                if game_loader := sys.modules.get("arena.adapters.loader"):  # Built-in games do not import it.
                    game_loader.clear_game_cache()
                processes.send_object(connection, imports.unload_user_modules())


def _run_pickled_task(block_worker: BlockWorker, message: bytes) -> tuple[Any, Exception | None]:
    """Return the task's result, or an error that the sender can unpickle."""
    try:
        task, arguments = pickle.loads(message)
        return task(block_worker, *arguments), None
    except ArenaError as error:
        return None, ArenaError(str(error))
    except ImportError as error:
        return None, ArenaError(f"a worker cannot import what it was sent: {error}")
    except OSError as error:
        return None, error
    except Exception:
        return None, RuntimeError(f"in a worker:\n{traceback.format_exc()}")
