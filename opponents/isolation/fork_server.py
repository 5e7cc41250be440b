"""The fork server: a process that has imported libraries and no player's code, and forks a host on request."""

import contextlib
import gc
import importlib
import os
import shutil
import signal
import sysconfig
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NamedTuple

import psutil

from arena import processes
from arena.game import Game
from arena.opponents.isolation import host_process
from arena.opponents.isolation.search_warm_up import SearchWarmUp
from arena.opponents.sources.player_source import get_entry_points
from arena.settings import Settings
from arena.user_code.module_unloading import ImportSnapshot


class PreloadRequest(NamedTuple):
    """Warm up a game and import `modules`. The reply is None."""

    game: Game
    rules: Settings
    modules: Sequence[str]


class ForkRequest:
    """Fork a host, and reply with its pid. Two descriptors follow the request: its connection and its output file."""


class KillRequest(NamedTuple):
    """Kill a host and its descendants, and reply with its exit code."""

    pid: int


class ResetRequest(NamedTuple):
    """Enter a directory, and unload the user's modules that a game's rules imported. Reply whether that succeeded."""

    working_directory: Path


type ServerRequest = PreloadRequest | SearchWarmUp | ForkRequest | KillRequest | ResetRequest


def serve_forks(connection: Connection, temp_directory: Path | None) -> None:
    """Handle a launcher's requests until it disconnects. Then kill all descendants, and remove `temp_directory`."""
    server = _ForkServer(connection)
    try:
        while True:
            processes.send_object(connection, server.handle_request(processes.receive_object(connection)))
    finally:
        _kill_descendants()
        if temp_directory:
            shutil.rmtree(temp_directory, ignore_errors=True)


def serve_confined_forks(connection: Connection, temp_directory: Path | None) -> None:
    """As `serve_forks`, for hosts that will confine themselves."""
    from arena.opponents.sandbox.confinement import prepare_fork_server

    prepare_fork_server()
    serve_forks(connection, temp_directory)


class _ForkServer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._host_pids: set[int] = set()
        processes.become_subreaper()
        # Every host makes these calls, and each is slow the first time.
        get_entry_points("players")
        get_entry_points("formats")
        importlib.import_module("numpy.random")
        sysconfig.get_paths()
        psutil.Process().memory_info()
        self._imports = ImportSnapshot()

    def handle_request(self, request: ServerRequest) -> int | None:
        match request:
            case PreloadRequest(game, rules, modules):
                _preload(game, rules, modules)
                return None
            case SearchWarmUp():
                request.run()
                return None
            case ForkRequest():
                return self._fork_host()
            case KillRequest(pid):
                return self._kill_host(pid)
            case ResetRequest(working_directory):
                os.chdir(working_directory)
                return self._imports.unload_user_modules()

    def _fork_host(self) -> int:
        connection_fd = recv_handle(self._connection)
        output_fd = recv_handle(self._connection)
        if (pid := os.fork()) == 0:
            try:
                self._connection.close()
                os.setsid()
                os.dup2(output_fd, 1)
                os.dup2(output_fd, 2)
                os.close(output_fd)
                host_process.serve_host(Connection(connection_fd))
            finally:
                os._exit(1)
        os.close(connection_fd)
        os.close(output_fd)
        self._host_pids.add(pid)
        return pid

    def _kill_host(self, pid: int) -> int:
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(pid, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._host_pids.remove(pid)
        if not self._host_pids:
            _kill_descendants()
        return exit_code


def _preload(game: Game, rules: Settings, modules: Sequence[str]) -> None:
    game.warm_up(rules)
    for module in modules:
        with contextlib.suppress(Exception):  # The player that imports it will report the error.
            importlib.import_module(module)
    gc.freeze()  # A host's garbage collector then leaves these pages shared.


def _kill_descendants() -> None:
    """Kill and reap children until none is left. As a subreaper, this process inherits the orphans of hosts."""
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                processes.kill_processes(psutil.Process().children(recursive=True))
