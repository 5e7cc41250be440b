"""A player, and the controller through which it acts for one role in a batch of games."""

import copy
import functools
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, SupportsIndex

import numpy as np

from arena.game import Game, Slots
from arena.runtime.action_codecs import ActionCodec, FlatActions, make_action_codec
from arena.runtime.named_actions import (
    ActionNameError,
    contains_names,
    parse_named_actions,
    resolve_action,
    resolve_actions,
)
from arena.settings import DEFAULT_CONCURRENCY, Settings
from arena.type_aliases import Action
from arena.user_code.tracebacks import format_user_traceback, is_out_of_memory, make_printable, summarize_error
from arena.view import PolicyFn, RoleEncoding, View

if TYPE_CHECKING:
    from arena.runtime.awaiting import PlayerEventLoop

_MAX_STATE_LENGTH = 100


class PlayerFault(NamedTuple):
    """A player's error in some of the games of one decision."""

    game_indices: Sequence[int]
    """Indices into the batched view."""
    cause: str
    traceback: str = ""
    error: BaseException | None = None
    """The exception, if it was raised in this process."""


class ActionResponse(NamedTuple):
    """A player's response to one batched view."""

    flat_actions: FlatActions
    """An action for each game. It is undefined for a game with a fault."""
    faults: Sequence[PlayerFault] = ()
    states: Sequence[str] = ()
    """The player's `state` attribute in each game, if `collect_states` was set."""


class IsolatingPlayer(ABC):
    """A batched player whose games fail independently: an exception forfeits only the game that raised it."""

    batched = True

    @abstractmethod
    def act_isolated(self, view: View) -> tuple[FlatActions, dict[int, Exception]]:
        """Return an action for each game of `view`, and the exception of each game that raised one, by index."""

    @abstractmethod
    def reset_slots(self, slots: Slots) -> None:
        """Discard the states of the games in `slots`, which have ended."""

    def create_instance(self) -> IsolatingPlayer:
        """Return the instance for a new batch of games. One that keeps state returns a copy without it."""
        return self

    def act(self, view: View) -> FlatActions:
        """Return an action for each game of `view`, or raise the first game's exception."""
        flat_actions, errors = self.act_isolated(view)
        if errors:
            raise errors[min(errors)]
        return flat_actions


class RoleController(ABC):
    """The state of one player in one role."""

    kinds: RoleEncoding
    action_codec: ActionCodec
    skip_validation = False
    """Whether its actions are guaranteed to be legal."""
    source_location = ""
    """The file and line of its `act`."""
    slot_offset = 0
    """Added to each slot that a player in another process sees."""
    max_call_size: int | None = None
    """The maximum number of games in one call to `select_actions`, if there is one."""
    batch_id = 0
    """Identifies its batch, in which the roles of a side share their clocks."""

    @abstractmethod
    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        """Return an action for each game of a batched view, and the player's states if `collect_states`."""

    def reset_slots(self, slots: Slots) -> None:  # noqa: B027 - optional hook
        """Discard the state of the games in `slots`, which have ended."""


class Player(ABC):
    """A loaded player, which can be bound to roles."""

    name: str
    is_batch_invariant = False
    """Whether it is fast, and its actions in a game do not depend on the other games of the batch."""
    has_clock = False
    """Whether `--move-seconds` or `--time-control` applies to it."""
    is_async = False
    """Whether it awaits the decisions of many games at once."""

    @abstractmethod
    def create_controller(self, role: str) -> RoleController:
        """Return a new controller for `role`, which shares no instance with any other."""

    def is_loaded_for(self, game: Game) -> bool:
        """Return whether it runs in this process, and was loaded for this very object."""
        return False

    def stop_processes(self) -> None:  # noqa: B027 - optional hook
        """Terminate the processes of its controllers so far. A later controller starts its own."""

    def close(self) -> None:  # noqa: B027 - optional hook
        """Terminate its processes, if it has any."""


class _ReloadFn(Protocol):
    """A `functools.partial` that loads a player. Its first argument is the player's source."""

    @property
    def args(self) -> tuple[Any, ...]: ...

    def __call__(self) -> LocalPlayer: ...


@dataclass(frozen=True, eq=False)
class LocalPlayer(Player):
    """A player whose code runs in this process."""

    name: str
    game: Game
    rules: Settings
    create_instance: Callable[[], Any]
    """Creates an object with `act(view)`: one per game, or one for all games if `batched`."""
    batched: bool
    kinds: RoleEncoding
    skip_validation: bool = False
    """Set for a built-in player, whose exception is a bug in the arena and not a forfeit."""
    import_scope: AbstractContextManager[Any] = field(default_factory=nullcontext)
    """Entered around every call, so that its code imports its own modules."""
    root_directory: str = ""
    """The directory of its code."""
    source_location: str = ""
    is_batch_invariant: bool = False
    is_async: bool = False
    reload_fn: _ReloadFn | None = None
    """Loads it again, if it was loaded by name."""

    def __deepcopy__(self, memo: dict[int, Any]) -> LocalPlayer:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle as a call to `reload_fn`, because the functions of a user's file cannot be pickled."""
        return (self.reload_fn, ()) if self.reload_fn else super().__reduce_ex__(protocol)

    @functools.cached_property
    def event_loop(self) -> PlayerEventLoop:
        """The loop in which every awaitable that its `act` returns is awaited."""
        from arena.runtime.awaiting import PlayerEventLoop  # Importing asyncio would slow every other player's start.

        return PlayerEventLoop()

    def create_controller(self, role: str) -> RoleController:
        return LocalController(self, role)

    def is_loaded_for(self, game: Game) -> bool:
        return self.game is game

    def pilot(self) -> PolicyFn:
        """Return the player as a function from a view to an action, or from a batched view to one per game.

        The function keeps the player's state, so create a new one for each game or batch of games.
        """
        instances: dict[int | None, Any] = {}

        def call_instance(slot: int | None, view: View) -> Action:
            if slot not in instances:
                instances[slot] = self.create_instance()
            return instances[slot].act(view)

        def call_instances(slots: Sequence[int | None], views: Sequence[View]) -> list[Action]:
            actions = list(map(call_instance, slots, views, strict=True))
            if any(map(inspect.isawaitable, actions)):
                return self.event_loop.await_actions(actions, DEFAULT_CONCURRENCY)
            return actions

        def act(view: View) -> Action:
            batched_view = view.as_batch(self.kinds)
            is_single_game = isinstance(view.slot, int)
            with self.import_scope:
                if self.batched:
                    (actions,) = call_instances([None], [batched_view])
                    actions = np.asarray(resolve_actions(actions, batched_view))
                    return actions[0] if is_single_game else actions
                game_views = list(batched_view.split())
                actions = call_instances([None] if is_single_game else batched_view.slot.tolist(), game_views)
                actions = list(map(resolve_action, actions, game_views, strict=True))
                return actions[0] if is_single_game else np.array(actions)

        act.kinds = self.kinds  # type: ignore[attr-defined]
        return act


class AwaitOptions(NamedTuple):
    """How a `LocalController` awaits the games of an `async def act`.

    Attributes:
        concurrency: The maximum number of games that are awaited at once.
        read_clock: Returns the time in seconds by which each game's `View.time_left` is enforced.
        on_progress: Called regularly for as long as no game blocks the event loop.
        on_result: Called with each awaited game's index and its own seconds.
    """

    concurrency: int = DEFAULT_CONCURRENCY
    read_clock: Callable[[], float] = time.perf_counter
    on_progress: Callable[[], None] | None = None
    on_result: Callable[[int, float], None] | None = None


class LocalController(RoleController):
    """The controller of a `LocalPlayer`."""

    def __init__(self, player: LocalPlayer, role: str) -> None:
        self._player = player
        self.kinds = player.kinds
        self.skip_validation = player.skip_validation
        self.source_location = player.source_location
        self.action_codec = make_action_codec(player.game.get_action_space(player.rules, role, player.kinds))
        self.after_call: Callable[[], None] | None = None
        """Called each time that the player's code has returned or raised."""
        self.await_options: AwaitOptions = AwaitOptions()
        self._batched_instance: Any = None
        self._instance_by_slot: dict[int, Any] = {}

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        if self.skip_validation:
            return self._call_batched(view, collect_states)
        with self._player.import_scope:
            if self._player.batched:
                return self._call_batched_guarded(view, collect_states)
            return self._call_per_game(view, collect_states)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the instances that a user's file created, which cannot be pickled. A deep copy keeps them."""
        if self.skip_validation or not self._player.reload_fn:
            return vars(self)
        return vars(self) | {"_batched_instance": None, "_instance_by_slot": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> LocalController:
        clone = LocalController.__new__(LocalController)
        memo[id(self)] = clone
        vars(clone).update(copy.deepcopy(vars(self), memo))
        return clone

    def reset_slots(self, slots: Slots) -> None:
        if isinstance(self._batched_instance, IsolatingPlayer):
            self._batched_instance.reset_slots(slots)
        if not self._instance_by_slot:
            return
        for slot in slots.tolist():
            self._instance_by_slot.pop(slot, None)

    def get_batched_instance(self) -> Any:
        """Return the instance of a batched player, and create it if this is its first use."""
        if self._batched_instance is None:
            self._batched_instance = self._player.create_instance()
        return self._batched_instance

    def _call_batched(self, view: View, collect_states: bool) -> ActionResponse:
        self.get_batched_instance()
        faults = []
        if isinstance(self._batched_instance, IsolatingPlayer):
            flat_actions, errors = self._batched_instance.act_isolated(view)
            faults = [self._make_fault([index], error) for index, error in errors.items()]
        else:
            flat_actions = self._batched_instance.act(view)
        if not self.skip_validation and inspect.isawaitable(flat_actions):
            (flat_actions,) = self._player.event_loop.await_actions([flat_actions], 1)
        if not self.skip_validation and not self.action_codec.shape and contains_names(flat_actions, len(view.slot)):
            flat_actions, errors = parse_named_actions(flat_actions, view, self.action_codec)
            faults += [self._make_fault([index], error) for index, error in errors.items()]
        elif not self.skip_validation or self.action_codec.shape:
            flat_actions = self.action_codec.parse_batch(flat_actions, len(view.slot))
        if not collect_states:
            return ActionResponse(flat_actions, faults)
        state = getattr(self._batched_instance, "state", None)
        if isinstance(state, list | tuple | np.ndarray) and len(state) == len(flat_actions):
            return ActionResponse(flat_actions, faults, [_format_state(game_state) for game_state in state])
        return ActionResponse(flat_actions, faults, [_format_state(state)] * len(flat_actions))

    def _call_batched_guarded(self, view: View, collect_states: bool) -> ActionResponse:
        try:
            return self._call_batched(view, collect_states)
        except Exception as error:
            game_count = len(view.slot)
            return ActionResponse(
                np.zeros((game_count, *self.action_codec.shape), self.action_codec.dtype),
                [self._make_fault(range(game_count), error)],
            )
        finally:
            if self.after_call:
                self.after_call()

    def _call_per_game(self, view: View, collect_states: bool) -> ActionResponse:
        instances = self._instance_by_slot
        parse_action = self.action_codec.parse_action
        after_call = self.after_call
        slots = view.slot.tolist()
        flat_actions: FlatActions = np.zeros((len(slots), *self.action_codec.shape), self.action_codec.dtype)
        faults = []
        states = []
        awaitables: dict[int, Awaitable[Action]] = {}
        for index, (slot, game_view) in enumerate(zip(slots, view.split(), strict=True)):
            try:
                if slot not in instances:
                    instances[slot] = self._player.create_instance()
                action = instances[slot].act(game_view)
                if isinstance(action, str):
                    action = resolve_action(action, game_view)
                if hasattr(action, "__await__"):
                    awaitables[index] = action
                else:
                    flat_actions[index] = parse_action(action)
            except Exception as error:
                faults.append(self._make_fault([index], error))
            if collect_states:
                states.append(_format_state(getattr(instances.get(slot), "state", None)))
            if after_call:
                after_call()
        if awaitables:
            faults += self._await_games(view, awaitables, flat_actions)
            if collect_states:
                states = [_format_state(getattr(instances.get(slot), "state", None)) for slot in slots]
        return ActionResponse(flat_actions, faults, states)

    def _await_games(
        self, view: View, awaitables: Mapping[int, Awaitable[Action]], flat_actions: FlatActions
    ) -> list[PlayerFault]:
        """Write the result of each of `awaitables` to its index in `flat_actions`, and return the faults."""
        game_views = list(view.split())
        concurrency, read_clock, on_progress, on_result = self.await_options
        calls = [(awaitable, game_views[index].time_left) for index, awaitable in awaitables.items()]
        results = self._player.event_loop.await_calls(calls, concurrency, read_clock, on_progress)
        faults = []
        for index, (action, call_error, seconds) in zip(awaitables, results, strict=True):
            if on_result:
                on_result(index, seconds)
            try:
                if call_error:
                    raise call_error
                flat_actions[index] = self.action_codec.parse_action(resolve_action(action, game_views[index]))
            except Exception as error:
                faults.append(self._make_fault([index], error))
        return faults

    def _make_fault(self, game_indices: Sequence[int], error: Exception) -> PlayerFault:
        if is_out_of_memory(error):  # No later call would be reliable.
            raise error
        if isinstance(error, ActionNameError):  # A summary would truncate the legal names.
            location = f" ({self.source_location})" if self.source_location else ""
            return PlayerFault(game_indices, make_printable(str(error)) + location, "", error)
        return PlayerFault(
            game_indices,
            summarize_error(error, self._player.root_directory, self.source_location),
            format_user_traceback(error, self._player.root_directory),
            error,
        )


def _format_state(state: object) -> str:
    return "" if state is None else str(getattr(state, "name", state))[:_MAX_STATE_LENGTH]
