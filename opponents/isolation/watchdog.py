"""A thread that interrupts blocking I/O on a connection, which has no timeout of its own once a message has begun."""

import contextlib
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection

from arena import processes
from arena.opponents.isolation.cpu_clock import POLL_SECONDS


class Watchdog:
    """While armed, calls a check about every `POLL_SECONDS`. If that raises, I/O on the connection fails.

    Its thread ends when the watchdog is garbage collected.

    Attributes:
        lock: Held during each check.
    """

    def __init__(self, connection: Connection, peer_pid: int) -> None:
        self.lock = threading.Lock()
        self._connection = connection
        self._peer_pid = peer_pid
        self._check: Callable[[], None] | None = None
        self._error: BaseException | None = None
        threading.Thread(target=_run, args=(weakref.ref(self),), name="host watchdog", daemon=True).start()

    def arm(self, check: Callable[[], None]) -> None:
        self._check = check

    def disarm(self) -> None:
        """Stop the checks, waiting for one that is in progress, and raise what a check has raised."""
        with self.lock:
            self._check = None
        if error := self._error:
            self._error = None
            raise error

    def run_check(self) -> None:
        with self.lock:
            try:
                if self._check:
                    self._check()
            except BaseException as error:
                self._check = None
                self._error = error
                self.interrupt_io()

    def interrupt_io(self) -> None:
        """Make blocked reads and writes fail. Messages that have already arrived can still be read."""
        if sys.platform == "win32":  # A named pipe breaks when its peer exits.
            processes.kill_processes(reversed(processes.list_process_tree(self._peer_pid)))
        else:  # Killing the peer is not enough, since a process that it started may hold the socket.
            with (
                contextlib.suppress(OSError),
                socket.fromfd(self._connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as duplicate,
            ):
                duplicate.shutdown(socket.SHUT_RDWR)


def _run(reference: weakref.ref[Watchdog]) -> None:
    while watchdog := reference():
        watchdog.run_check()
        del watchdog
        time.sleep(POLL_SECONDS)
