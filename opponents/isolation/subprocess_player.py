"""A user's player as the match runner sees it. Each entry role that it plays has its own host."""

import ast
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

import numpy as np

from arena.errors import ArenaError
from arena.game import Game, Slots
from arena.opponents.isolation import protocol
from arena.opponents.isolation.host_client import (
    CORRUPT_REPLY,
    DEFAULT_DEADLINE,
    MAX_OUTPUT_LENGTH,
    Deadline,
    HostClient,
    HostFailedError,
    Reply,
)
from arena.opponents.isolation.launcher import Launcher, ProcessKilled
from arena.opponents.isolation.output_capture import OutputSplitter
from arena.opponents.isolation.protocol import FileAccesses
from arena.opponents.isolation.search_warm_up import COPYING_METHODS, SearchWarmUp
from arena.opponents.sandbox.support import require_landlock_abi
from arena.opponents.sources.player_files import list_player_files
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.action_codecs import FlatActions, make_action_codec
from arena.runtime.move_log import LoggingController, MoveLog, MoveOutput
from arena.runtime.player import ActionResponse, Player, PlayerFault, RoleController
from arena.runtime.sandbox_policy import SandboxPolicy
from arena.runtime.time_limits import ClockRegistry, GameClocks, TimedResponse, TimeLimits
from arena.settings import DEFAULT_CONCURRENCY, Settings
from arena.user_code.static_dependencies import is_python_file, list_imports, parse_ast_nodes
from arena.view import Clock, RoleEncoding, View

if TYPE_CHECKING:
    from arena.opponents.sandbox.player_sandbox import PlayerSandbox

LOAD_TIMEOUT_SECONDS = 20  # Added to the move timeout for every request other than a decision.
MAX_ATTEMPTS = 3  # A process that is killed this many times is its player's fault.
_MAX_SCANNED_FILES = 200
# How long after its clock has run out a host may still reply, and so avoid a restart. The game is forfeited either way.
_GRACE_SECONDS = 1.0
_GRACE_SECONDS_AFTER_RESTART = 0.2

type KillPolicy = Literal["restart", "raise", "forfeit"]
"""What to do when a host is killed: restart it and repeat the request, raise ProcessKilled, or fault the player."""


@dataclass(frozen=True)
class ResourceLimits(TimeLimits):
    memory_mb: int = 2048
    concurrency: int | None = field(default=None, kw_only=True)
    sandbox: SandboxPolicy = field(default_factory=SandboxPolicy)


class SoftTimeoutExceeded(BaseException):
    """A player has exceeded its `soft_timeout_seconds`. The argument is its name."""


@dataclass
class PlayerDiagnostics:
    """What is recorded about a player as it plays, other than its results.

    Attributes:
        seconds: The total time of its decisions.
        decision_count: The number of those decisions.
        output: The end of its stdout and stderr.
        file_accesses: The files that it used.
        move_log: From `MoveLog.pack`, if its output is logged.
    """

    seconds: float = 0.0
    decision_count: int = 0
    output: str = ""
    file_accesses: FileAccesses = field(default_factory=lambda: FileAccesses())
    move_log: bytes = b""


def find_slow_imports(source: PlayerSource) -> set[str]:
    """Return those of `PRELOADED_LIBRARIES` that a player's files import."""
    packages = {name.partition(".")[0] for path in _list_scanned_files(source) for name in list_imports(path)}
    return packages.intersection(protocol.PRELOADED_LIBRARIES)


def _names_copying_method(source: PlayerSource) -> bool:
    nodes = (node for path in _list_scanned_files(source) for node in parse_ast_nodes(path))
    return any(isinstance(node, ast.Attribute) and node.attr in COPYING_METHODS for node in nodes)


def _list_scanned_files(source: PlayerSource) -> list[Path]:
    paths = itertools.islice(filter(is_python_file, sorted(list_player_files(source))), _MAX_SCANNED_FILES)
    return [path for path in paths if path.is_file()]


class SubprocessPlayer(Player):
    """A player whose code runs in hosts, which start on first use. Call `close` when its games are over.

    Attributes:
        on_kill: What to do when a host is killed.
        soft_timeout_seconds: The total decision time after which it raises SoftTimeoutExceeded.
        checkout_directory: The checkout that it plays from, if any. Set it before the first request.
        grace_seconds: How long a host may run after its clock has run out, before it is killed.
        move_log: Receives its output at each move, if there is one. Set it before the first request.
        diagnostics: Its output and file accesses are complete only after `close`.
    """

    on_kill: KillPolicy = "restart"
    soft_timeout_seconds = math.inf
    checkout_directory = ""
    grace_seconds = _GRACE_SECONDS
    move_log: MoveLog | None = None

    def __init__(
        self,
        launcher: Launcher,
        source: PlayerSource,
        game: Game,
        rules: Settings,
        limits: ResourceLimits,
        seed_labels: tuple[object, ...],
        modules: set[str] | None = None,
    ) -> None:
        """Each host seeds its global generators from `seed_labels` and its entry role.

        `modules` are the libraries to preload. The set gains those that the player turns out to import.
        """
        self.name = source.name
        self.source = source
        self.game = game
        self.rules = rules
        self.limits = limits
        self.has_clock = limits.has_clock
        self.clock_registry = ClockRegistry(limits)
        self.diagnostics = PlayerDiagnostics()
        self._launcher = launcher
        self._seed_labels = seed_labels
        self._modules = find_slow_imports(source) if modules is None else modules
        self._clients: dict[str, HostClient] = {}
        self._load_replies: dict[str, protocol.LoadReply] = {}
        self._encodings: dict[str, RoleEncoding] = {}
        self._sandbox: PlayerSandbox | None = None
        self._controller_ids = itertools.count()
        self._timeout_error: HostFailedError | None = None

    def create_controller(self, role: str) -> RoleController:
        entry_role = self.game.get_entry_role(role)
        with contextlib.suppress(HostFailedError):  # The controller reports the fault at its first decision.
            self.load(entry_role)
        reply = self._load_replies.get(entry_role)
        encoding = self._encodings.get(entry_role) or self.game.resolve_encoding(self.rules, role)
        source_location = reply["source_location"] if reply else ""
        controller = _RemoteController(self, role, next(self._controller_ids), encoding, source_location)
        if reply and reply["is_batched"]:
            controller.max_call_size = self.limits.concurrency
        return controller

    def load(self, entry_role: str) -> None:
        """Start the host for `entry_role`, unless it is running. Raises HostFailedError if loading fails."""
        self.call_host(entry_role, lambda client: None)

    def check_loading(self, entry_role: str) -> None:
        """Raise ArenaError unless the player loads and can be instantiated."""
        try:
            self._send_request(entry_role, protocol.CreateInstanceRequest())
        except HostFailedError as failure:
            prefix = "" if failure.cause.startswith(f"{self.name} ") else f"{self.name} does not load: "
            raise ArenaError(prefix + failure.cause) from failure

    def reseed(self) -> bool:
        """Seed its global generators as at loading, and return whether it had drawn from them."""
        replies: list[protocol.ReseedReply] = [
            self._send_request(entry_role, protocol.ReseedRequest()).fields for entry_role in list(self._clients)
        ]
        return any(reply["used_global_rng"] for reply in replies)

    def list_file_accesses(self) -> FileAccesses:
        """Return the file accesses of all its hosts so far, including those that are still running."""
        accesses = self.diagnostics.file_accesses
        for entry_role in list(self._clients):
            with contextlib.suppress(HostFailedError):  # Its next decision reports the fault.
                usage: protocol.UsageReply = self._send_request(entry_role, protocol.UsageRequest()).fields
                accesses = _merge_file_accesses(accesses, self._get_file_accesses(usage))
        return accesses

    def call_host[T](self, entry_role: str, function: Callable[[HostClient], T]) -> T:
        """Return `function(client)` for the host of `entry_role`, starting it if necessary and applying `on_kill`."""
        attempt = 1
        while True:
            try:
                if self._timeout_error:  # Its other host would probably cost the whole timeout again.
                    raise self._timeout_error
                if self.source.is_confined_by(self.limits.sandbox):
                    return self._call_confined_host(entry_role, function)
                return function(self._clients.get(entry_role) or self._start_host(entry_role))
            except HostFailedError as failure:
                if failure.timed_out:
                    self._timeout_error = failure
                if not failure.was_killed or self.on_kill == "forfeit" or attempt == MAX_ATTEMPTS:
                    raise
                if self.on_kill == "raise":
                    raise ProcessKilled(failure.cause) from None
                self._close_hosts([entry_role])
            attempt += 1

    def is_batched(self, entry_role: str) -> bool:
        """Return whether the player that is loaded for `entry_role` takes all its games in one call."""
        return entry_role in self._load_replies and self._load_replies[entry_role]["is_batched"]

    def discard_host(self, entry_role: str, client: HostClient) -> None:
        """Close `client`, which has failed in a decision, so that the next game starts a new host."""
        if self._clients.get(entry_role) is client:
            self._close_hosts([entry_role])
            self._timeout_error = None
            self.grace_seconds = _GRACE_SECONDS_AFTER_RESTART

    def record_time(self, seconds: float, decision_count: int) -> None:
        self.diagnostics.seconds += seconds
        self.diagnostics.decision_count += decision_count
        self._check_soft_timeout(0)

    def stop_processes(self) -> None:
        self._close_hosts(sorted(self._clients))

    def close(self) -> None:
        self.stop_processes()
        if self.move_log:
            self.diagnostics.move_log = self.move_log.pack()
        if self._sandbox:
            self.diagnostics.output = (self.diagnostics.output + self._sandbox.close())[-MAX_OUTPUT_LENGTH:]
            self._sandbox = None

    def _call_confined_host[T](self, entry_role: str, function: Callable[[HostClient], T]) -> T:
        """Return `function(client)`, unless the player is over its disk quota. Add any denial to a failure's cause."""
        sandbox = self._sandbox = self._sandbox or self._create_sandbox()
        try:
            if not sandbox.quota.is_exceeded:
                result = function(self._clients.get(entry_role) or self._start_host(entry_role))
                if not sandbox.quota.check_usage():
                    return result
        except HostFailedError as failure:
            if not sandbox.quota.is_exceeded:
                client = self._clients.get(entry_role)
                details = failure.traceback or (client.read_output()[-MAX_OUTPUT_LENGTH:] if client else "")
                failure.cause = sandbox.explain_cause(failure.cause, details)
                raise
        raise HostFailedError(sandbox.describe_quota_excess())

    def explain_fault(self, fault: PlayerFault) -> PlayerFault:
        """Return `fault`, with the restriction of the sandbox that caused it, if any."""
        return (
            fault._replace(cause=self._sandbox.explain_cause(fault.cause, fault.traceback)) if self._sandbox else fault
        )

    def _create_sandbox(self) -> PlayerSandbox:
        landlock_abi = require_landlock_abi()
        from arena.opponents.sandbox.player_sandbox import PlayerSandbox

        return PlayerSandbox(
            self.limits.sandbox,
            landlock_abi,
            self.source,
            self.game,
            self.checkout_directory,
            self._launcher.temp_directory,
        )

    def _get_file_accesses(self, usage: protocol.UsageReply) -> FileAccesses:
        accesses = usage.get("file_accesses", {})
        return cast(FileAccesses, self._sandbox.filter_file_accesses(accesses)) if self._sandbox else accesses

    def _start_host(self, entry_role: str) -> HostClient:
        sandbox = self._sandbox
        is_searching = not self.game.get_snapshot_error() and _names_copying_method(self.source)
        request = protocol.LoadRequest(
            source=sandbox.source if sandbox else self.source,
            game=self.game.get_metadata(self.rules),
            rules=self.rules,
            entry_role=entry_role,
            seed_labels=(*self._seed_labels, entry_role),
            memory_mb=self.limits.memory_mb,
            move_timeout=self.limits.move_timeout,
            concurrency=self.limits.concurrency or DEFAULT_CONCURRENCY,
            measure_calls=self.limits.is_timed,
            logs_moves=self.move_log is not None,
            checkout_directory=sandbox.checkout_directory if sandbox else self.checkout_directory,
            sandbox=sandbox.prepare_host() if sandbox else None,
            search_warm_up=SearchWarmUp.from_game(self.game, self.rules) if is_searching else None,
        )
        client = self._clients[entry_role] = HostClient(self._launcher, request, self._modules)
        client.on_poll = self._check_soft_timeout
        reply = client.send_request(request, self.limits.move_timeout + LOAD_TIMEOUT_SECONDS)
        try:
            role = self.game.resolve_role(entry_role)
            self._encodings[entry_role] = self.game.resolve_encoding(self.rules, role, **reply.fields["encoding"])
        except ArenaError:
            self._close_hosts([entry_role])
            raise HostFailedError(CORRUPT_REPLY) from None
        self._load_replies[entry_role] = reply.fields
        self.is_batch_invariant = self._load_replies[entry_role]["is_batch_invariant"]
        self.is_async = self._load_replies[entry_role]["is_async"]
        return client

    def _send_request(self, entry_role: str, request: protocol.Request) -> Reply:
        timeout = self.limits.move_timeout + LOAD_TIMEOUT_SECONDS
        return self.call_host(entry_role, lambda client: client.send_request(request, timeout))

    def _check_soft_timeout(self, pending_seconds: float) -> None:
        """An async player is exempt: playing its block again would repeat its requests to a service."""
        if self.diagnostics.seconds + pending_seconds > self.soft_timeout_seconds and not self.is_async:
            raise SoftTimeoutExceeded(self.name)

    def _close_hosts(self, entry_roles: Iterable[str]) -> None:
        diagnostics = self.diagnostics
        for client in [self._clients.pop(entry_role) for entry_role in entry_roles]:
            if client.time_corrector:
                diagnostics.seconds -= client.time_corrector.take_correction()
            diagnostics.output = (diagnostics.output + client.close())[-MAX_OUTPUT_LENGTH:]
            self._modules.update(filter(_is_preloadable, client.usage.get("modules", ())))
            new_accesses = self._get_file_accesses(client.usage)
            diagnostics.file_accesses = _merge_file_accesses(diagnostics.file_accesses, new_accesses)


def _is_preloadable(module: object) -> bool:
    """A host reports its modules, and the fork server that then imports them is not confined."""
    parts = str(module).split(".")
    return (
        isinstance(module, str)
        and parts[0] in protocol.PRELOADED_LIBRARIES
        and parts[1:] != ["__main__"]
        and len(parts) <= 2
    )


def _merge_file_accesses(first: FileAccesses, second: FileAccesses) -> FileAccesses:
    merged = cast(dict[str, list[str]], dict(first))
    for kind, paths in cast(dict[str, list[str]], second).items():
        merged[kind] = sorted({*merged.get(kind, ()), *paths})
    return cast(FileAccesses, merged)


def _validate_details(details: protocol.DecisionDetails, host_seconds: float, game_count: int) -> None:
    """Raise ValueError unless a host's reply fits a decision in `game_count` games."""
    if not 0 <= host_seconds < math.inf:
        raise ValueError(f"invalid duration {host_seconds}")
    if not details:
        return
    if len(details.get("states", ())) not in (0, game_count):
        raise ValueError(f"states does not have {game_count} items")
    if not all(0 <= index < game_count for indices, _, _ in details.get("faults", ()) for index in indices):
        raise ValueError(f"a fault's game indices are not in range({game_count})")


class _RemoteController(RoleController, LoggingController):
    """The proxy of a controller in a host. It creates that controller again if the host is restarted."""

    def __init__(
        self, player: SubprocessPlayer, role: str, controller_id: int, encoding: RoleEncoding, source_location: str
    ) -> None:
        self._client: HostClient | None = None
        self._player = player
        self._role = role
        self._id = controller_id
        self._entry_role = player.game.get_entry_role(role)
        self._view_type: type[View] | None = None
        self._is_timed = player.limits.is_timed
        self._is_batched = False
        self._deciding_client: HostClient | None = None  # Set while a decision is pending, and if it fails.
        self._output_splitter = OutputSplitter()
        self.kinds = encoding
        self.source_location = source_location
        self.action_codec = make_action_codec(player.game.get_action_space(player.rules, role, encoding))

    @functools.cached_property
    def _clocks(self) -> GameClocks:
        return self._player.clock_registry.get_clocks(self.batch_id, self._entry_role)

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        if not self._is_timed:
            return self._call_player(view, (), collect_states).response
        splits_view = self._player.has_clock and not self._player.is_async
        return self._clocks.select_actions(self, self._call_player, view, collect_states, splits_view=splits_view)

    def reset_slots(self, slots: Slots) -> None:
        if self._is_timed:
            self._clocks.reset_slots(slots)
        if self._client and len(slots):
            self._client.queue_request(protocol.ResetSlotsRequest(self._id, slots + self.slot_offset))

    def __del__(self) -> None:
        if self._client:
            self._client.queue_request(protocol.DeleteControllerRequest(self._id))

    def _call_player(self, view: View, clocks: Sequence[Clock], collect_states: bool) -> TimedResponse:
        """Make one request for the games of `view`. If it has no `clocks`, no game is charged."""
        game_count = len(view.slot)
        codec = self.action_codec
        try:
            details, payload = self._player.call_host(
                self._entry_role, lambda client: self._request_actions(client, view, clocks, collect_states, game_count)
            )
            flat_actions: FlatActions = np.frombuffer(payload, codec.dtype, offset=protocol.DURATION.size)
            shaped_actions = flat_actions.reshape(game_count, *codec.shape)
            (host_seconds,) = protocol.DURATION.unpack_from(payload)
            _validate_details(details, host_seconds, game_count)
            game_seconds = self._measure_games(details, host_seconds, game_count)
        except HostFailedError as failure:
            return self._handle_failure(game_count, failure)
        except ValueError:
            return self._handle_failure(game_count, HostFailedError(CORRUPT_REPLY))
        self._deciding_client = None
        faults = [self._player.explain_fault(PlayerFault(*fault)) for fault in details.get("faults", ())]
        return TimedResponse(ActionResponse(shaped_actions, faults, details.get("states", ())), game_seconds)

    def _request_actions(
        self, client: HostClient, view: View, clocks: Sequence[Clock], collect_states: bool, game_count: int
    ) -> Reply:
        player = self._player
        move_timeout = player.limits.move_timeout
        deadline = Deadline(is_exact=True) if clocks else DEFAULT_DEADLINE
        if client is not self._client:
            self._create_hosted_controller(client, view)
            if player.source.kind == "program":  # Its first request holds one game.
                deadline = deadline._replace(first_timeout=move_timeout)
        elif type(view) is not self._view_type:  # A wrapper hides the built-in game's view in some games.
            client.queue_request(protocol.SetUnpackerRequest(self._id, view.get_unpacker()))
        self._view_type = type(view)
        timeout = move_timeout * game_count if self._is_batched else move_timeout
        if player.is_async:  # Its host cancels a call at `move_timeout`.
            timeout += player.grace_seconds
        if player.has_clock:
            timeout = max(clock.time_left for clock in clocks) + player.grace_seconds
            deadline = Deadline(cause=self._clocks.describe_overrun(int(view.slot[0])), is_exact=True)
        self._deciding_client = client
        request = protocol.SelectActionsRequest(self._id, view.pack(self.slot_offset), collect_states, clocks)
        try:
            return client.send_request(request, timeout, deadline, view)
        finally:
            if player.move_log and (output := client.take_pending_output()):
                self._log_output(player.move_log, output, view)

    def _log_output(self, move_log: MoveLog, output: bytes, view: View) -> None:
        round_indices, move = self.locate_games(view.slot)
        slots = (view.slot + self.slot_offset).tolist()
        for index, text, game_count in self._output_splitter.split_output(output, slots):
            move_output = MoveOutput(move, self._role, text, game_count, slots[index])
            move_log.add_output(self._entry_role, round_indices[index], move_output)

    def _create_hosted_controller(self, client: HostClient, view: View) -> None:
        self._is_batched = self._player.is_batched(self._entry_role)
        client.queue_request(protocol.CreateControllerRequest(self._id, self._role, view.get_unpacker()))
        if not self._is_timed:
            client.start_correcting_time()
        elif self._is_batched:
            timeout = self._player.limits.move_timeout + LOAD_TIMEOUT_SECONDS
            client.send_request(protocol.StartInstanceRequest(self._id), timeout)
        client.take_pending_output()  # What it printed while loading belongs to no move.
        self._client = client

    def _measure_games(
        self, details: protocol.DecisionDetails, host_seconds: float, game_count: int
    ) -> Sequence[float]:
        """Record the time of the last request, and return each game's share if the player is timed.

        Raises:
            ValueError: If the host's measurements are malformed.
        """
        client = self._client
        assert client
        if client.time_corrector:
            self._player.record_time(client.time_corrector.add_decision(host_seconds), game_count)
            return ()
        durations = np.array(details.get("call_durations", ()), float)
        if not (len(durations) in (1, game_count) and (durations >= 0).all()):
            raise ValueError("invalid durations")
        total_duration = float(durations.sum())
        own_seconds = client.clock.finish_request(host_seconds, max(host_seconds - total_duration, 0.0))
        if self._player.is_async and len(durations) == game_count:  # The calls overlap.
            game_seconds = durations
        elif len(durations) == game_count and 0 < total_duration < math.inf:
            game_seconds = durations * (own_seconds / total_duration)
        else:
            game_seconds = np.full(game_count, own_seconds / game_count)
        self._player.record_time(float(game_seconds.sum()), game_count)
        return cast(list[float], game_seconds.tolist())

    def _handle_failure(self, game_count: int, failure: HostFailedError) -> TimedResponse:
        """Return a fault for every game of the request. Under a clock, the player's other games get a new host."""
        if self._player.has_clock and (client := self._deciding_client):
            self._deciding_client = None
            seconds = client.clock.seconds
            self._player.discard_host(self._entry_role, client)
            self._player.record_time(seconds, game_count)
        flat_actions: FlatActions = np.zeros((game_count, *self.action_codec.shape), self.action_codec.dtype)
        fault = PlayerFault(range(game_count), failure.cause, failure.traceback)
        return TimedResponse(ActionResponse(flat_actions, [fault]), [0.0] * game_count)
