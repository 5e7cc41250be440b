"""The arena's end of one host: sending requests, enforcing their timeouts, and diagnosing the host's failure."""

import contextlib
import json
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import psutil

from arena import processes
from arena.opponents.isolation import memory_limit, protocol
from arena.opponents.isolation.cpu_clock import POLL_SECONDS, CpuClock, DecisionTimeCorrector
from arena.opponents.isolation.launcher import Launcher
from arena.opponents.isolation.output_capture import OutputFile
from arena.opponents.isolation.scheduler_usage import SessionSampler
from arena.opponents.isolation.watchdog import Watchdog
from arena.runtime.view import GenericView
from arena.user_code.tracebacks import find_user_frame, make_printable
from arena.view import View

MAX_OUTPUT_LENGTH = 4000  # Bytes kept from the end of a player's output.
CORRUPT_REPLY = "it wrote to the arena's own connection"
_OUTPUT_POLL_SECONDS = 0.01
_MAX_STACK_FRAMES = 20
_SHUTDOWN_TIMEOUT_SECONDS = 1.0
_STACK_HEADER = "Stack (most recent call first):"
_EXTERNAL_SIGNALS = [getattr(signal, name, None) for name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")]


class HostFailedError(Exception):
    """A host can handle no more requests.

    Attributes:
        cause: One line that says why.
        traceback: The player's traceback or stack, if known.
        was_killed: Whether it died of a signal that any process could have sent.
        timed_out: Whether it exceeded a request's timeout.
    """

    def __init__(self, cause: str, traceback: str = "", *, was_killed: bool = False, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.cause = cause
        self.traceback = traceback
        self.was_killed = was_killed
        self.timed_out = timed_out


class Reply(NamedTuple):
    fields: Any
    """The JSON object, whose type `protocol` gives for each request."""
    payload: bytes = b""
    """For a `SelectActionsRequest`, the duration and the flat actions."""


class Deadline(NamedTuple):
    """How a request's timeout departs from the default.

    Attributes:
        first_timeout: The timeout until the first heartbeat, if it differs.
        cause: Why the host failed, if it exceeds the timeout.
        is_exact: Whether to time the request from its start, for `CpuClock.finish_request`.
    """

    first_timeout: float | None = None
    cause: str = ""
    is_exact: bool = False


DEFAULT_DEADLINE = Deadline()


class HostClient:
    """Starts a host and talks to it. Call `close` when done.

    Attributes:
        clock: The time charged to the current or last request.
        on_poll: Called with `clock.seconds` during a long request, possibly from another thread. If it raises, the
            host is killed and `send_request` raises the same error.
        output: Its stdout and stderr.
        time_corrector: Corrects the durations of untimed decisions. It is None until `start_correcting_time`.
        usage: What the host reported as it ended.
    """

    def __init__(self, launcher: Launcher, request: protocol.LoadRequest, modules: Collection[str]) -> None:
        self._source = request.source
        self.output = OutputFile(5 * MAX_OUTPUT_LENGTH, keeps_pending=request.logs_moves)
        self._next_output_poll_time = 0.0
        self._host = launcher.start_host(
            request.game,
            request.rules,
            modules,
            self.output.file,
            is_confined=request.sandbox is not None,
            search_warm_up=request.search_warm_up,
        )
        self._watchdog = Watchdog(self._host.connection, self._host.pid)
        self._queued_requests: list[object] = []
        self._timeout = 0.0
        self._next_timeout = 0.0
        self._deadline = 0.0
        self._exit_code: int | None = None
        self._failure: HostFailedError | None = None
        self._timeout_cause = ""
        self._memory_monitor = None
        if not memory_limit.HAS_KERNEL_LIMIT:
            self._memory_monitor = memory_limit.MemoryMonitor(self._host.pid, request.memory_mb)
        self._next_memory_check_time = 0.0
        self._sampler = SessionSampler(self._host.pid)
        self.clock = CpuClock(self._sampler)
        self.time_corrector: DecisionTimeCorrector | None = None
        self.on_poll: Callable[[float], None] | None = None
        self.usage: protocol.UsageReply = {"modules": [], "file_accesses": {}}

    def queue_request(self, request: protocol.Request) -> None:
        """Queue a request that has no reply. It is sent with the next request that has one."""
        self._queued_requests.append(protocol.encode_request(request))

    def start_correcting_time(self) -> None:
        self.time_corrector = self.time_corrector or DecisionTimeCorrector(self._sampler)

    def send_request(
        self, request: protocol.Request, timeout: float, deadline: Deadline = DEFAULT_DEADLINE, view: View | None = None
    ) -> Reply:
        """Send `request` and return its reply. During a decision, the host may ask for the descriptions of `view`.

        Raises:
            HostFailedError: If the host fails, or has failed before, or one call to the player exceeds `timeout`
                seconds.
        """
        if self._failure:
            raise self._failure
        self._next_timeout = timeout
        self._timeout = self._deadline = deadline.first_timeout or timeout
        self._timeout_cause = deadline.cause
        self.clock = CpuClock(self._sampler, deadline.is_exact)
        try:
            return self._exchange(request, view)
        except EOFError:
            self._failure = self._diagnose_disconnect()
        except HostFailedError as failure:
            self._failure = failure
        except BaseException:
            self._failure = HostFailedError("it was interrupted", was_killed=True)
            raise
        finally:
            if self._failure:
                self._kill_host()
        raise self._failure

    def close(self) -> str:
        """Let the host end as a script would, kill whatever remains, and return the end of its output."""
        self.on_poll = None
        try:
            with contextlib.suppress(HostFailedError):
                self.usage = self.send_request(protocol.ShutdownRequest(), _SHUTDOWN_TIMEOUT_SECONDS).fields
        finally:
            self._kill_host()
            output = self.read_output()
            self.output.file.close()
        return output.partition(_STACK_HEADER)[0] if self._failure else output

    def _exchange(self, request: protocol.Request, view: View | None) -> Reply:
        requests = self._queued_requests
        self._queued_requests = []
        requests.append(protocol.encode_request(request))
        expects_actions = type(request) is protocol.SelectActionsRequest
        try:
            self._watchdog.arm(self._check_if_due)
            try:  # noqa: SIM105 - faster than contextlib.suppress
                processes.send_object(self._host.connection, requests, fast=expects_actions)
            except EOFError:
                pass  # A host that has exited may have left a message that says why.
            reply = self._read_reply(request, view)
        finally:
            self._watchdog.disarm()
        if self.clock.last_update > self._next_output_poll_time:
            self._next_output_poll_time = self.clock.last_update + _OUTPUT_POLL_SECONDS
            self.output.poll()
        if self._memory_monitor and (not expects_actions or self.clock.last_update > self._next_memory_check_time):
            self._check_memory()
        return reply

    def _read_reply(self, request: protocol.Request, view: View | None) -> Reply:
        expects_actions = type(request) is protocol.SelectActionsRequest
        game_views: list[View] = []
        fields: Any = {}
        while True:
            message = processes.receive_bytes(self._host.connection, protocol.MAX_REPLY_BYTES)
            tag = message[:1]
            if tag == protocol.ACTIONS_TAG and expects_actions:
                return Reply(fields, message[1:])
            if tag == protocol.JSON_TAG:
                fields = self._decode_fields(request, message[1:])
                if not expects_actions:
                    return Reply(fields)
            elif message == protocol.HEARTBEAT:
                with self._watchdog.lock:
                    self._update_clock()
                    self._timeout = self._next_timeout
                    self._deadline = self.clock.seconds + self._timeout
            elif tag == protocol.DESCRIBE_TAG and view:
                game_views = game_views or list(view.split())
                self._send_descriptions(message[1:], game_views)
            elif message == protocol.SNAPSHOTS and isinstance(view, GenericView):
                processes.send_object(self._host.connection, view.pack_snapshots(), fast=True)
            else:
                raise HostFailedError(CORRUPT_REPLY)

    def _send_descriptions(self, indices_text: bytes, game_views: Sequence[View]) -> None:
        try:
            requested_views = [game_views[index] for index in json.loads(indices_text)[: len(game_views)]]
        except ValueError, TypeError, LookupError, RecursionError:
            raise HostFailedError(CORRUPT_REPLY) from None
        descriptions = [game_view.get_description() for game_view in requested_views]
        processes.send_object(self._host.connection, descriptions, fast=True)

    def _decode_fields(self, request: protocol.Request, text: bytes) -> Any:
        try:
            fields = protocol.decode_reply(request, text)
        except ValueError:
            raise HostFailedError(CORRUPT_REPLY) from None
        if "fatal_error" in fields:
            self.usage = fields
            raise HostFailedError(fields["fatal_error"], fields["traceback"])
        return fields

    def _update_clock(self) -> None:
        self.output.poll()
        self.clock.advance()
        if self.on_poll:
            self.on_poll(self.clock.seconds)

    def _check_if_due(self) -> None:
        """Raise if the host has exceeded its timeout or has exited. Runs in the watchdog's thread."""
        if time.monotonic() < self.clock.last_update + POLL_SECONDS / 2:  # Updating the clock is slow.
            return
        self._update_clock()
        self._check_memory()
        if self._has_exited():  # A process that it started may be keeping the connection open.
            self._watchdog.interrupt_io()
        elif self.clock.seconds > self._deadline:
            self._dump_stack()
            hint = ": end each reply with a newline, and flush it" if self._source.kind == "program" else ""
            cause = self._timeout_cause or f"it hung for more than {self._timeout:g} s"
            raise self._make_error(cause + hint, timed_out=True)

    def _check_memory(self) -> None:
        self._next_memory_check_time = time.monotonic() + POLL_SECONDS
        if self._memory_monitor and self._memory_monitor.is_exceeded():
            raise HostFailedError(memory_limit.describe_memory_excess(self._memory_monitor.memory_mb))

    def _dump_stack(self) -> None:
        if protocol.DUMP_STACK_SIGNAL:
            with contextlib.suppress(OSError):
                os.kill(self._host.pid, protocol.DUMP_STACK_SIGNAL)
            _wait_until(lambda: _STACK_HEADER in self.read_output())
            time.sleep(0.01)  # The stack is written one line at a time.

    def _has_exited(self) -> bool:
        try:
            return psutil.Process(self._host.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    def _diagnose_disconnect(self) -> HostFailedError:
        if not _wait_until(self._has_exited):
            return HostFailedError("it closed, or wrote to, the arena's own connection")
        exit_code = self._kill_host()
        if exit_code >= 0:
            return self._make_error(f"it ended its process with exit code {exit_code}")
        cause = f"it ended its process with {signal.strsignal(-exit_code)!r}"
        return self._make_error(cause, was_killed=-exit_code in _EXTERNAL_SIGNALS)

    def _make_error(self, cause: str, *, was_killed: bool = False, timed_out: bool = False) -> HostFailedError:
        """Return an error with `cause` and the player's source location, from the stack that the host dumped."""
        stack = self.read_output().partition(_STACK_HEADER)[2]
        # faulthandler writes the innermost frame first, and escapes non-ASCII characters.
        stack = re.sub(r"\\x\w\w|\\u\w{4}", lambda escape: chr(int(escape[0][2:], 16)), stack)
        frames = re.findall(r'File "(.*)", line (\d+)', stack)
        locations = [location for frame in frames if (location := find_user_frame([frame], self._source.root))]
        location = os.path.basename(self._source.target)  # noqa: PTH119 - may not be a path
        traceback = ""
        if locations:
            location = locations[0]
            lines = [f"  {frame_location}" for frame_location in reversed(locations[:_MAX_STACK_FRAMES])]
            traceback = "\n".join(["Where it was (most recent call last):", *lines, cause])
        return HostFailedError(f"{cause} ({location})", traceback, was_killed=was_killed, timed_out=timed_out)

    def _kill_host(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._host.kill()
            self._host.connection.close()
        return self._exit_code

    def read_output(self) -> str:
        return make_printable(self.output.read_tail().decode(errors="replace"))

    def take_pending_output(self) -> bytes:
        """Return `OutputFile.take_pending`, without the stack that a failed host has dumped."""
        pending = self.output.take_pending()
        return pending.partition(_STACK_HEADER.encode())[0] if self._failure else pending


def _wait_until(condition: Callable[[], bool]) -> bool:
    """Return whether `condition` becomes true within about two seconds."""
    for _ in range(100):
        if condition():
            return True
        time.sleep(0.02)
    return False
