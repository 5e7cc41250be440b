"""Starting hosts: forked from a fork server where the platform can fork, and spawned otherwise."""

import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any, NamedTuple

from arena import processes
from arena.game import Game
from arena.opponents.isolation import fork_server, host_process
from arena.opponents.isolation.search_warm_up import SearchWarmUp
from arena.opponents.sandbox.environment import make_server_environment
from arena.settings import Settings

CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"  # On macOS, system libraries do not survive a fork.
_TORCH_LIBRARIES = {"torch", "tianshou", "stable_baselines3", "sb3_contrib"}


class ProcessKilled(BaseException):
    """A process was killed, possibly through no player's fault. The caller should repeat the work."""


class StartedHost(NamedTuple):
    pid: int
    connection: Connection
    kill: Callable[[], int]
    """Kills the host and its descendants, and returns its exit code."""


class _ServerKind(NamedTuple):
    uses_torch: bool
    is_confined: bool


class Launcher:
    """Starts hosts. It is not thread-safe.

    It has fork servers with and without PyTorch, so that other players do not pay for that library. Confined hosts
    have servers of their own, which hold none of the user's environment variables.
    """

    def __init__(self, temp_directory: Path | None = None) -> None:
        """If this process dies, its fork servers remove `temp_directory`."""
        self.temp_directory = temp_directory
        self._servers: dict[_ServerKind, _ForkServerClient] = {}
        self.close = weakref.finalize(self, _kill_servers, self._servers)

    def start_host(
        self,
        game: Game,
        rules: Settings,
        modules: Collection[str],
        output: IO[bytes],
        *,
        is_confined: bool = False,
        search_warm_up: SearchWarmUp | None = None,
    ) -> StartedHost:
        """Start a host that has run no player's code yet.

        Args:
            game: The game to warm up before the player's time starts.
            rules: The game's settings.
            modules: Libraries to import beforehand, if the host is forked.
            output: The file for the host's stdout and stderr.
            is_confined: Whether its `LoadRequest` will have a sandbox.
            search_warm_up: Its fork server runs this once for all its hosts, unless the game is a user's.

        Raises:
            ProcessKilled: If the fork server was killed. The next call starts a new one.
        """
        if not CAN_FORK:
            return _spawn_host(game, rules, output)
        uses_torch = any(module.partition(".")[0] in _TORCH_LIBRARIES for module in modules)
        kind = _ServerKind(uses_torch, is_confined)
        if kind not in self._servers or self._servers[kind].has_failed:
            self._servers[kind] = _ForkServerClient(self.temp_directory, is_confined)
        if search_warm_up and not search_warm_up.is_user_code:
            self._servers[kind].warm_up_search(search_warm_up)
        return self._servers[kind].fork_host(game, rules, modules, output)

    def list_server_pids(self) -> list[int]:
        return [server.child.process.pid for server in self._servers.values()]

    def reset_servers(self) -> None:
        """Prepare the fork servers for a new command in the current working directory. No host may be running."""
        for kind, server in list(self._servers.items()):
            if not server.reset_state():
                processes.kill_child(self._servers.pop(kind).child)


def _spawn_host(game: Game, rules: Settings, output: IO[bytes]) -> StartedHost:
    child = processes.spawn_process(_run_spawned_host, game, rules, output=output, new_session=True)
    with contextlib.suppress(EOFError):
        processes.receive_bytes(child.connection)  # Wait until it is ready: start-up is not charged to the player.
    return StartedHost(child.process.pid, child.connection, functools.partial(processes.kill_child, child))


def _run_spawned_host(connection: Connection, game: Game, rules: Settings) -> None:
    game.warm_up(rules)
    connection.send_bytes(b"")
    host_process.serve_host(connection)


def _kill_servers(servers: dict[_ServerKind, _ForkServerClient]) -> None:
    while servers:
        _, server = servers.popitem()
        processes.kill_child(server.child)


class _ForkServerClient:
    def __init__(self, temp_directory: Path | None, is_confined: bool) -> None:
        serve = fork_server.serve_confined_forks if is_confined else fork_server.serve_forks
        environment = make_server_environment() if is_confined else os.environ
        self.child = processes.spawn_process(serve, temp_directory, new_session=True, environment=environment)
        self.has_failed = False
        self._preloaded_games: set[str] = set()
        self._preloaded_modules: set[str] = set()
        self._search_warm_up: SearchWarmUp | None = None

    def warm_up_search(self, search_warm_up: SearchWarmUp) -> None:
        if search_warm_up != self._search_warm_up:
            self._send_request(search_warm_up)
            self._search_warm_up = search_warm_up

    def fork_host(self, game: Game, rules: Settings, modules: Collection[str], output: IO[bytes]) -> StartedHost:
        game_name = game.get_base_game(rules)[0].name
        new_modules = set(modules) - self._preloaded_modules
        if new_modules or game_name not in self._preloaded_games:
            self._send_request(fork_server.PreloadRequest(game, rules, sorted(new_modules)))
            self._preloaded_games.add(game_name)
            self._preloaded_modules |= new_modules
        connection, host_connection = multiprocessing.Pipe()
        with host_connection:
            pid = self._send_request(fork_server.ForkRequest(), [host_connection.fileno(), output.fileno()])
        return StartedHost(pid, connection, functools.partial(self._kill_host, pid))

    def reset_state(self) -> bool:
        """Return whether the server is alive, and has discarded what it loaded of the previous command's game."""
        self._preloaded_games.clear()
        try:
            return not self.has_failed and bool(self._send_request(fork_server.ResetRequest(Path.cwd())))
        except ProcessKilled:
            return False

    def _kill_host(self, pid: int) -> int:
        try:
            return int(self._send_request(fork_server.KillRequest(pid)))
        except ProcessKilled:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            return -signal.SIGKILL

    def _send_request(self, request: fork_server.ServerRequest, descriptors: Sequence[int] = ()) -> Any:
        connection = self.child.connection
        try:
            processes.send_object(connection, request)
            for descriptor in descriptors:
                send_handle(connection, descriptor, self.child.process.pid)
            return processes.receive_object(connection)
        except BaseException as error:  # After Ctrl-C too, since its next reply would belong to this request.
            self.has_failed = True
            processes.kill_child(self.child)
            if isinstance(error, EOFError | OSError):
                raise ProcessKilled("the process that starts players was killed") from None
            raise
