"""Starting child processes that need no `__main__` guard, exchanging objects with them, and killing process trees.

`subprocess` starts the children, and `multiprocessing.connection` carries their messages. `multiprocessing.Process`
does not suit: it runs the user's script again, and a daemonic process, such as a Dask worker, may not start one.
"""

import contextlib
import ctypes
import functools
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil

_CHILD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # Makes a player that iterates over a set reproducible.
}
_BOOTSTRAP = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import run_child; run_child()"
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.2

_parent_pid: int | None = None
"""The process that called `spawn_process`. In a Windows venv, `os.getppid()` is the python.exe redirector instead."""


class ChildProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection


def spawn_process(
    function: Callable[..., None],
    *arguments: object,
    output: IO[bytes] | None = None,
    new_session: bool = False,
    environment: Mapping[str, str] = os.environ,
) -> ChildProcess:
    """Run `function(connection, *arguments)` in a new interpreter, which Ctrl-C does not reach.

    Args:
        function: The child's main function. The child exits when it returns or raises EOFError.
        *arguments: Sent with cloudpickle, as is `function`.
        output: The file for the child's stdout and stderr. By default they are discarded.
        new_session: Whether the child starts a session, so that it shares no process group with this process.
        environment: The child's variables, apart from those that make it single-threaded and reproducible.

    Returns:
        The child, and this end of its connection. A child that fails to start appears as a closed connection.
    """
    connection, child_connection = multiprocessing.Pipe()
    search_path = list_search_path()
    is_posix = os.name == "posix"
    with child_connection, _block_sigint():
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps(search_path), str(child_connection.fileno())],
            stdin=subprocess.DEVNULL if is_posix else subprocess.PIPE,
            stdout=output or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            env={**environment, **_CHILD_ENVIRONMENT},
            pass_fds=[child_connection.fileno()] if is_posix else (),
            start_new_session=new_session,
        )
        if process.stdin:  # On Windows, whichever process unpickles a connection takes its handle from this one.
            with process.stdin:
                process.stdin.write(ForkingPickler.dumps(child_connection))
    with contextlib.suppress(EOFError):
        send_object(connection, (os.getpid(), function, arguments))
    return ChildProcess(process, connection)


def list_search_path() -> list[str]:
    """Return the `sys.path` of a child. The working directory is last, so that a user's random.py shadows nothing."""
    working_directory = os.getcwd()  # noqa: PTH109 - compared as text
    search_path = [os.path.abspath(directory) for directory in sys.path]  # noqa: PTH100 - keeps symbolic links
    return sorted(search_path, key=working_directory.__eq__)


def run_child() -> None:
    """Entry point of a process that `spawn_process` started."""
    global _parent_pid
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        connection = pickle.load(sys.stdin.buffer)
    else:
        connection = Connection(int(sys.argv[2]))
        os.set_inheritable(connection.fileno(), False)
    with contextlib.suppress(EOFError):
        _parent_pid, function, arguments = receive_object(connection)
        function(connection, *arguments)
    os._exit(0)


def send_object(connection: Connection, value: object, *, fast: bool = False) -> None:
    """Send `value` with cloudpickle, which handles what scripts and notebooks define, or with pickle if `fast`.

    Use this in place of `Connection.send`, whose pickler moves PyTorch tensors to shared memory.

    Raises:
        EOFError: If the other end is closed.
    """
    message = pickle.dumps(value) if fast else cloudpickle.dumps(value)
    try:
        connection.send_bytes(message)
    except OSError:
        raise EOFError from None


def receive_bytes(connection: Connection, max_bytes: int | None = None) -> bytes:
    """Return the next message.

    Raises:
        EOFError: If the other end is closed, even in mid-message, or the message is longer than `max_bytes`.
    """
    try:
        return connection.recv_bytes(max_bytes)
    except OSError:
        raise EOFError from None


def receive_object(connection: Connection) -> Any:
    """Unpickle the next message. That runs code, so never call this on a connection to a player's host.

    Raises:
        EOFError: If the other end is closed.
    """
    return pickle.loads(receive_bytes(connection))


@contextlib.contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread. A new process inherits the mask, so Ctrl-C cannot reach it even during start-up."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def die_with_parent() -> None:
    """Have this process killed when its parent exits. On Linux, the parent is the thread that started it."""
    if sys.platform == "linux":  # A monitoring thread could not run while compiled code holds the GIL.
        _load_libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        threading.Thread(target=_exit_after, args=(psutil.Process(_parent_pid),), daemon=True).start()


@contextlib.contextmanager
def outlive_parent_thread() -> Iterator[None]:
    """Suspend `die_with_parent` on Linux. If the parent thread exits meanwhile, its main thread becomes the parent."""
    if sys.platform == "linux":
        _load_libc().prctl(_PR_SET_PDEATHSIG, 0)
    try:
        yield
    finally:
        if sys.platform == "linux":
            die_with_parent()


def _exit_after(parent: psutil.Process) -> None:
    while parent.is_running():
        time.sleep(_POLL_SECONDS)
    kill_processes(psutil.Process().children(recursive=True))
    os._exit(1)


def become_subreaper() -> None:
    """Adopt orphaned descendants, so that even one that daemonizes stays in this process's tree. Linux only."""
    if sys.platform == "linux":
        _load_libc().prctl(_PR_SET_CHILD_SUBREAPER, 1)


@functools.cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return a process followed by all its descendants, or an empty list if it does not exist."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_process_tree(process: subprocess.Popen[bytes]) -> int:
    """Kill a child and its descendants, and return its exit code."""
    if process.poll() is None:
        kill_processes(reversed(list_process_tree(process.pid)))
    return process.wait()


def kill_child(child: ChildProcess) -> int:
    """Kill a child and its descendants, close its connection, and return its exit code.

    No other thread may be using the connection. To interrupt one that is, call `kill_process_tree`.
    """
    exit_code = kill_process_tree(child.process)
    child.connection.close()
    return exit_code


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1
