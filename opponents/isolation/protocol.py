"""The messages between the arena and a player's host.

The arena sends a pickled list of encoded requests, of which only the last has a reply. A host is untrusted,
so its messages are never unpickled. The first byte of each is its tag:

    JSON_TAG      followed by a JSON object: one of the replies below
    ACTIONS_TAG   followed by `DURATION` (the seconds spent deciding) and the raw bytes of the flat actions
    DESCRIBE_TAG  followed by a JSON list of game indices, during a decision: the arena answers with a pickled list of
                  the `Description` of each
    SNAPSHOTS     alone, during a decision: the arena answers with the pickled `PackedSnapshots` of its games
    HEARTBEAT     alone: a call to the player has returned, so the move timeout restarts
"""

import functools
import json
import signal
import struct
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from pydantic import TypeAdapter

from arena.game import Game, Slots
from arena.opponents.isolation.search_warm_up import SearchWarmUp
from arena.opponents.sandbox.host_spec import HostSandboxSpec
from arena.opponents.sources.player_source import PlayerSource
from arena.settings import Settings
from arena.view import Clock, ViewUnpacker

JSON_TAG = b"N"
ACTIONS_TAG = b"A"
DESCRIBE_TAG = b"D"
SNAPSHOTS = b"S"
HEARTBEAT = b"."
DURATION = struct.Struct("<d")
MAX_REPLY_BYTES = 1 << 28
DUMP_STACK_SIGNAL: int | None = getattr(signal, "SIGUSR2", None)
"""Makes a host write its stack to its output. Windows has no such signal."""
PRELOADED_LIBRARIES = ("torch", "tianshou", "stable_baselines3", "sb3_contrib", "scipy", "sklearn", "pandas")
"""Libraries that are slow to import and safe to fork, which a fork server imports once for all its hosts."""


class LoadRequest(NamedTuple):
    """Load the player. It is the first request, and its reply is a `LoadReply`.

    Attributes:
        seed_labels: What the global random generators are seeded from.
        move_timeout: The `View.time_left` of a decision that comes with no clocks.
        concurrency: The maximum number of games that are awaited at once.
        measure_calls: Whether to report the duration of each call to the player.
        logs_moves: Whether its output is attributed to games and moves.
        checkout_directory: The checkout that it plays from, if any. Its file accesses are then traced.
        sandbox: How the host confines itself first, if it does.
        search_warm_up: The game to load beforehand, if the player is likely to copy it.
    """

    source: PlayerSource
    game: Game
    rules: Settings
    entry_role: str
    seed_labels: tuple[object, ...]
    memory_mb: int
    move_timeout: float
    concurrency: int
    measure_calls: bool
    logs_moves: bool
    checkout_directory: str
    sandbox: HostSandboxSpec | None
    search_warm_up: SearchWarmUp | None


class CreateInstanceRequest(NamedTuple):
    """Create an instance of the player, as a check. The reply is empty."""


class ReseedRequest(NamedTuple):
    """Seed the global random generators as at loading. The reply is a `ReseedReply`."""


class UsageRequest(NamedTuple):
    """Ask for a `UsageReply`."""


class ShutdownRequest(NamedTuple):
    """Run the exit handlers and flush all files, as the end of a script does. The reply is a `UsageReply`."""


class CreateControllerRequest(NamedTuple):
    """Create the controller of one role in one batch. No reply."""

    controller_id: int
    role: str
    unpacker: ViewUnpacker


class StartInstanceRequest(NamedTuple):
    """Start a controller's batched instance or program, so that no game is charged for that. The reply is empty."""

    controller_id: int


class SetUnpackerRequest(NamedTuple):
    """Change how a controller's views are unpacked, keeping the player's instances. No reply."""

    controller_id: int
    unpacker: ViewUnpacker


class ResetSlotsRequest(NamedTuple):
    """Discard the player's instances in `slots`, where new games begin. No reply."""

    controller_id: int
    slots: Slots


class DeleteControllerRequest(NamedTuple):
    """Delete a controller. No reply."""

    controller_id: int


class SelectActionsRequest(NamedTuple):
    """Select actions. The reply is the actions, preceded by `DecisionDetails` unless those are empty."""

    controller_id: int
    packed_view: object
    collect_states: bool
    clocks: Sequence[Clock] = ()


type Request = (
    LoadRequest
    | CreateInstanceRequest
    | ReseedRequest
    | UsageRequest
    | ShutdownRequest
    | CreateControllerRequest
    | StartInstanceRequest
    | SetUnpackerRequest
    | ResetSlotsRequest
    | DeleteControllerRequest
    | SelectActionsRequest
)
_REQUEST_TYPES = {request_type.__name__: request_type for request_type in get_args(Request.__value__)}


def encode_request(request: Request) -> tuple[str, tuple[Any, ...]]:
    """Return the name of the request's type, and its fields. Pickling the type itself would slow every decision."""
    return type(request).__name__, tuple(request)


def decode_request(type_name: str, fields: tuple[Any, ...]) -> Request:
    request: Request = _REQUEST_TYPES[type_name]._make(fields)
    return request


class FileAccesses(TypedDict, total=False):
    """The files that a player used while it played from a checkout. Empty if it had no checkout.

    Attributes:
        requested_patterns: Glob patterns inside the checkout that it listed or failed to find, relative to its root.
        log_paths: Files inside the checkout that it wrote and never read, relative to its root.
        external_reads: Existing files outside the checkout that it read.
        external_writes: Files outside the checkout that it wrote.
        external_missing: Paths outside the checkout that it tried to read and that do not exist.
    """

    requested_patterns: list[str]
    log_paths: list[str]
    external_reads: list[str]
    external_writes: list[str]
    external_missing: list[str]


class LoadReply(TypedDict):
    encoding: dict[Literal["observation", "reward", "action"], str]
    """The fields of its `RoleEncoding`."""
    source_location: str
    is_batched: bool
    is_async: bool
    is_batch_invariant: bool


class ReseedReply(TypedDict):
    used_global_rng: bool
    """Whether the player has drawn from a global generator since they were last seeded."""


class UsageReply(TypedDict):
    modules: list[str]
    """The modules of `PRELOADED_LIBRARIES` that the player imported itself."""
    file_accesses: FileAccesses


class FatalErrorReply(UsageReply):
    """A host's last message, which may take the place of any reply."""

    fatal_error: str
    traceback: str


class DecisionDetails(TypedDict, total=False):
    faults: list[tuple[list[int], str, str]]
    """The game indices, the cause and the traceback of each `PlayerFault`."""
    states: Sequence[str]
    call_durations: list[float]


_REPLY_TYPES: dict[type, type] = {
    LoadRequest: LoadReply,
    ReseedRequest: ReseedReply,
    UsageRequest: UsageReply,
    ShutdownRequest: UsageReply,
    SelectActionsRequest: DecisionDetails,
}


def decode_reply(request: Request, text: bytes) -> Any:
    """Return the JSON reply to `request`, or a `FatalErrorReply`. Raises ValueError if `text` is neither."""
    try:
        fields = dict(json.loads(text))
    except (TypeError, RecursionError) as error:
        raise ValueError("the reply is not a JSON object") from error
    reply_type = FatalErrorReply if "fatal_error" in fields else _REPLY_TYPES.get(type(request))
    return _get_type_adapter(reply_type).validate_python(fields) if reply_type else {}


@functools.cache
def _get_type_adapter(reply_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(reply_type)
