"""The main loop of a host: it loads one player and handles the arena's requests."""

import atexit
import contextlib
import faulthandler
import functools
import gc
import importlib.abc
import importlib.util
import io
import json
import multiprocessing.util
import os
import pickle
import random
import signal
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from time import perf_counter
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from arena import processes
from arena.chance import make_global_seed, seed_global_rng
from arena.descriptions import Description, LazyDescriptions
from arena.opponents import external_program
from arena.opponents.isolation import memory_limit, protocol
from arena.opponents.isolation.cpu_clock import CallTimer
from arena.opponents.isolation.file_access_tracer import FileAccessTracer
from arena.opponents.isolation.output_capture import MarkingController, OutputMarker
from arena.opponents.loader import load_from_source
from arena.opponents.requirements_hint import add_requirements_hint
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.player import AwaitOptions, LocalController, LocalPlayer, PlayerFault
from arena.runtime.snapshots import LazySnapshots
from arena.runtime.view import GenericView
from arena.settings import DEFAULT_CONCURRENCY
from arena.user_code.import_scope import ProcessImportScope
from arena.user_code.tracebacks import format_user_traceback, is_out_of_memory, make_printable, summarize_error
from arena.view import NO_CLOCK, Clock, PackedSnapshots, View, ViewUnpacker

_FILE_BASE_CLASS = io.IOBase.__base__  # The C class, which is far faster to test for than the abstract one.
_HEARTBEAT_SECONDS = 0.05
_MAX_TRACEBACKS = 3  # Distinct ones in one reply.
_encode_json = json.JSONEncoder().encode


def serve_host(connection: Connection) -> NoReturn:
    """Handle requests until the process is killed. Any error is the player's fault, since nothing else runs here."""
    _configure_process(connection)
    host = _Host(connection)
    try:
        while True:
            for type_name, fields in processes.receive_object(connection):
                request = protocol.decode_request(type_name, fields)
                _HANDLERS[type(request)](host, request)
    except BaseException as error:
        host.exit_with_error(error)


def _configure_process(connection: Connection) -> None:
    processes.die_with_parent()
    processes.become_subreaper()
    atexit._clear()
    # Importing `multiprocessing.connection` had registered this. It cleans up after a player's own pools.
    atexit.register(multiprocessing.util._exit_function)  # type: ignore[attr-defined]
    if sys.platform != "win32":
        os.set_inheritable(connection.fileno(), False)
        os.register_at_fork(after_in_child=connection.close)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Counts as an external kill, which is retried.
    stack_fd = os.dup(2)  # The player may close its stderr.
    faulthandler.enable(stack_fd, all_threads=False)
    if protocol.DUMP_STACK_SIGNAL:
        faulthandler.register(protocol.DUMP_STACK_SIGNAL, stack_fd, all_threads=False)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)  # type: ignore[union-attr]
    sys.dont_write_bytecode = True
    external_program.send_heartbeat = lambda: connection.send_bytes(protocol.HEARTBEAT)


class _Host:
    _source: PlayerSource

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._initial_modules = set(sys.modules)
        self._player: LocalPlayer | None = None
        self._controllers: dict[int, LocalController] = {}
        self._unpackers: dict[int, ViewUnpacker] = {}
        self._tracer: FileAccessTracer | None = None
        self._call_timer: CallTimer | None = None
        self._output_marker: OutputMarker | None = None
        self._root = ""
        self._seed_labels: tuple[object, ...] = ()
        self._memory_mb = 0
        self._concurrency = DEFAULT_CONCURRENCY
        self._awaited_seconds: dict[int, float] = {}  # By game index, in the current decision.
        self._default_clock = NO_CLOCK
        self._remove_memory_limit: Callable[[], None] = lambda: None
        self._last_heartbeat = 0.0

    def load_player(self, request: protocol.LoadRequest) -> None:
        if request.sandbox:
            from arena.opponents.sandbox.confinement import confine_host

            confine_host(request.sandbox)
        if request.search_warm_up:
            request.search_warm_up.run()
        source = self._source = request.source
        self._root = source.root
        self._memory_mb = request.memory_mb
        self._concurrency = request.concurrency
        self._default_clock = Clock(request.move_timeout)
        self._seed_labels = request.seed_labels
        if request.measure_calls:
            self._call_timer = CallTimer()
        if request.logs_moves:
            self._output_marker = OutputMarker()
        scope = None
        if source.root:
            os.chdir(source.root)
            os.environ["PWD"] = source.root
            scope = ProcessImportScope(source.root, source.submission_directory)
        if request.checkout_directory:
            self._tracer = FileAccessTracer(source.root, request.checkout_directory)
        seed_global_rng(*self._seed_labels)
        if "torch" not in sys.modules:
            sys.meta_path.insert(0, _TorchSeeder(self._seed_labels))
        if memory_limit.HAS_KERNEL_LIMIT:
            self._remove_memory_limit = memory_limit.set_kernel_limit(self._memory_mb)
        self._player = load_from_source(source, request.game, request.rules, request.entry_role, scope)
        if self._output_marker:
            self._output_marker.is_per_game = not self._player.batched
        encoding = self._player.kinds
        self._send_json(
            protocol.LoadReply(
                encoding={"observation": encoding.observation, "reward": encoding.reward, "action": encoding.action},
                source_location=self._player.source_location,
                is_async=self._player.is_async,
                is_batched=self._player.batched,
                is_batch_invariant=self._player.is_batch_invariant,
            )
        )

    def create_instance(self, request: protocol.CreateInstanceRequest) -> None:
        assert self._player
        with add_requirements_hint(self._source):
            self._player.create_instance()
        self._send_json({})

    def reseed(self, request: protocol.ReseedRequest) -> None:
        previous_state = _get_global_rng_state()
        seed_global_rng(*self._seed_labels)
        self._send_json(protocol.ReseedReply(used_global_rng=previous_state != _get_global_rng_state()))

    def report_usage(self, request: protocol.UsageRequest) -> None:
        self._send_json(self._get_usage())

    def create_controller(self, request: protocol.CreateControllerRequest) -> None:
        assert self._player
        controller = MarkingController(self._player, request.role)
        controller.output_marker = self._output_marker
        controller.after_call = self._finish_call
        controller.await_options = AwaitOptions(
            self._concurrency, self._read_clock, self._send_heartbeat, self._awaited_seconds.__setitem__
        )
        self._controllers[request.controller_id] = controller
        self._unpackers[request.controller_id] = request.unpacker

    def start_instance(self, request: protocol.StartInstanceRequest) -> None:
        instance = self._controllers[request.controller_id].get_batched_instance()
        if isinstance(instance, external_program.ExternalProgram):
            instance.wait_until_reading()
        self._send_json({})

    def set_unpacker(self, request: protocol.SetUnpackerRequest) -> None:
        self._unpackers[request.controller_id] = request.unpacker

    def reset_slots(self, request: protocol.ResetSlotsRequest) -> None:
        self._controllers[request.controller_id].reset_slots(request.slots)

    def delete_controller(self, request: protocol.DeleteControllerRequest) -> None:
        self._controllers.pop(request.controller_id, None)
        self._unpackers.pop(request.controller_id, None)

    def select_actions(self, request: protocol.SelectActionsRequest) -> None:
        controller_id, packed_view, collect_states, clocks = request
        view = self._unpackers[controller_id](packed_view)
        view.set_clocks(clocks or [self._default_clock] * len(view.slot))
        lazy_fields = weakref.WeakSet(self._attach_lazy_fields(view))
        if self._output_marker:
            self._output_marker.start_decision()
        start_time = self._last_heartbeat = perf_counter()
        if self._call_timer:
            self._call_timer.restart()
        flat_actions, faults, states = self._controllers[controller_id].select_actions(view, collect_states)
        duration = perf_counter() - start_time
        if self._awaited_seconds:
            duration = self._charge_awaited_games()
        del view
        for lazy_field in lazy_fields:  # The player has kept a view.
            lazy_field.detach()
        if faults or states or self._call_timer:
            call_durations = self._call_timer.durations if self._call_timer else []
            self._send_json(
                protocol.DecisionDetails(faults=_serialize_faults(faults), states=states, call_durations=call_durations)
            )
        self._connection.send_bytes(protocol.ACTIONS_TAG + protocol.DURATION.pack(duration) + flat_actions.tobytes())

    def shut_down(self, request: protocol.ShutdownRequest) -> None:
        self._remove_memory_limit()
        atexit._run_exitfuncs()
        files = [candidate for candidate in gc.get_objects() if _FILE_BASE_CLASS in type(candidate).__mro__]
        for file in [sys.stdout, sys.stderr, *files]:
            with contextlib.suppress(Exception):
                file.flush()
        self._send_json(self._get_usage())

    def exit_with_error(self, error: BaseException) -> NoReturn:
        self._remove_memory_limit()
        original_error = error
        if self._player is None and error.__cause__ is not None:  # The loader wraps the player's error.
            original_error = error.__cause__
        cause = self._describe_error(error, original_error)
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        if os.getpid() == self._pid:  # A child that the player forked must not reply.
            traceback = format_user_traceback(original_error, self._root)
            reply: protocol.FatalErrorReply = {**self._get_usage(), "fatal_error": cause, "traceback": traceback}
            with contextlib.suppress(OSError):  # The arena may have closed the connection.
                self._send_json(reply)
        os._exit(0)

    def _describe_error(self, error: BaseException, original_error: BaseException) -> str:
        if is_out_of_memory(original_error):
            cause = memory_limit.describe_memory_excess(self._memory_mb)
            location = summarize_error(original_error, self._root).rpartition(" (")[2]
            return f"{cause} ({location}" if ", line " in location else cause
        if isinstance(error, external_program.ProgramFailed):
            return make_printable(str(error))
        summary = summarize_error(error, self._root)
        return summary if isinstance(error, Exception) else f"it exited: {summary}"

    def _get_usage(self) -> protocol.UsageReply:
        modules = [
            name
            for name in list(sys.modules)
            if name not in self._initial_modules
            and name.partition(".")[0] in protocol.PRELOADED_LIBRARIES
            and name.count(".") < 2
        ]
        return {"modules": modules, "file_accesses": self._tracer.get_accesses() if self._tracer else {}}

    def _send_json(self, reply: Mapping[str, object]) -> None:
        self._connection.send_bytes(protocol.JSON_TAG + _encode_json(reply).encode())

    def _finish_call(self) -> None:
        if self._call_timer:
            self._call_timer.record_call()
        if self._output_marker:
            self._output_marker.finish_call()
        self._send_heartbeat()

    def _read_clock(self) -> float:
        return self._clock_reader.read_clock()

    @functools.cached_property
    def _clock_reader(self) -> CallTimer:
        return self._call_timer or CallTimer()

    def _charge_awaited_games(self) -> float:
        """Add each awaited game's own seconds to the duration of its call, and return their total."""
        total_seconds = sum(self._awaited_seconds.values())
        if self._call_timer:
            for index, seconds in self._awaited_seconds.items():
                self._call_timer.durations[index] += seconds
        self._awaited_seconds.clear()
        return total_seconds

    def _attach_lazy_fields(self, view: View) -> list[LazyDescriptions | LazySnapshots]:
        """Let `view` request its descriptions and snapshots from the arena, if the player reads them."""
        snapshots = view.attach_snapshots(self._fetch_snapshots) if isinstance(view, GenericView) else None
        return [field for field in (view.attach_descriptions(self._fetch_descriptions), snapshots) if field]

    def _fetch_snapshots(self) -> PackedSnapshots:
        self._connection.send_bytes(protocol.SNAPSHOTS)
        snapshots: PackedSnapshots = processes.receive_object(self._connection)
        return snapshots

    def _fetch_descriptions(self, game_indices: Sequence[int]) -> list[Description]:
        self._connection.send_bytes(protocol.DESCRIBE_TAG + _encode_json(game_indices).encode())
        descriptions: list[Description] = processes.receive_object(self._connection)
        return descriptions

    def _send_heartbeat(self) -> None:
        if (now := perf_counter()) > self._last_heartbeat + _HEARTBEAT_SECONDS:
            self._last_heartbeat = now
            self._connection.send_bytes(protocol.HEARTBEAT)


_HANDLERS: dict[type, Callable[[_Host, Any], None]] = {
    protocol.LoadRequest: _Host.load_player,
    protocol.CreateInstanceRequest: _Host.create_instance,
    protocol.ReseedRequest: _Host.reseed,
    protocol.UsageRequest: _Host.report_usage,
    protocol.ShutdownRequest: _Host.shut_down,
    protocol.CreateControllerRequest: _Host.create_controller,
    protocol.StartInstanceRequest: _Host.start_instance,
    protocol.SetUnpackerRequest: _Host.set_unpacker,
    protocol.ResetSlotsRequest: _Host.reset_slots,
    protocol.DeleteControllerRequest: _Host.delete_controller,
    protocol.SelectActionsRequest: _Host.select_actions,
}


def _serialize_faults(faults: Sequence[PlayerFault]) -> list[tuple[list[int], str, str]]:
    sent_tracebacks = list(dict.fromkeys(fault.traceback for fault in faults))[:_MAX_TRACEBACKS]
    return [
        (list(fault.game_indices), fault.cause, fault.traceback if fault.traceback in sent_tracebacks else "")
        for fault in faults
    ]


def _get_global_rng_state() -> bytes:
    torch = sys.modules.get("torch")
    return pickle.dumps((random.getstate(), np.random.get_state(), torch and torch.get_rng_state().tolist()))


class _TorchSeeder(importlib.abc.MetaPathFinder):
    """Seeds PyTorch as soon as it is imported, so that results do not depend on whether it was preloaded."""

    def __init__(self, seed_labels: Sequence[object]) -> None:
        self._seed_labels = seed_labels

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec and spec.loader:
            execute_module = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute_module(module)
                module.default_generator.manual_seed(make_global_seed(*self._seed_labels))

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
