"""The limits on a player's time in one game, and the clocks that enforce them."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from arena.game import Slots
from arena.runtime.clock_settings import TimeControl
from arena.runtime.player import ActionResponse, PlayerFault, RoleController
from arena.view import Clock, View


@dataclass(frozen=True)
class TimeLimits:
    """The values of the settings with the same names."""

    move_timeout: float = 10.0
    think_seconds: float | None = None
    _: KW_ONLY
    move_seconds: float | None = None
    time_control: str | None = None

    @property
    def has_clock(self) -> bool:
        """Whether each call holds one game, and a clock replaces `move_timeout`."""
        return bool(self.move_seconds or self.time_control)

    @property
    def is_timed(self) -> bool:
        """Whether each game's time must be measured."""
        return self.has_clock or bool(self.think_seconds)


class TimedResponse(NamedTuple):
    """A response, and the seconds to charge to each of its games."""

    response: ActionResponse
    seconds: Sequence[float]


type TimedCall = Callable[[View, Sequence[Clock], bool], TimedResponse]
"""Calls a player with a batched view, the clock of each of its games, and `collect_states`."""


class GameClocks:
    """The clocks of one player's side, by slot. All the roles of the side share them."""

    def __init__(self, limits: TimeLimits) -> None:
        self._limits = limits
        self._time_control = TimeControl.parse_text(limits.time_control) if limits.time_control else None
        self._used_seconds: dict[int, float] = {}
        self._decision_counts: dict[int, int] = {}

    def select_actions(
        self, controller: RoleController, call: TimedCall, view: View, collect_states: bool, *, splits_view: bool
    ) -> ActionResponse:
        """Return the response of `call`, with a fault for each game that exceeded a limit.

        Args:
            controller: The controller that `call` belongs to.
            call: Calls the player, and measures its time.
            view: A batched view.
            collect_states: Passed to `call`.
            splits_view: Whether to make a separate call for each game.
        """
        if not splits_view or len(view.slot) == 1:
            return self._call_and_charge(controller, call, view, collect_states)
        responses = [
            self._call_and_charge(controller, call, game_view.as_batch(controller.kinds), collect_states)
            for game_view in view.split()
        ]
        return ActionResponse(
            np.concatenate([response.flat_actions for response in responses]),
            [
                fault._replace(game_indices=[index])
                for index, response in enumerate(responses)
                for fault in response.faults
            ],
            [response.states[0] if response.states else "" for response in responses] if collect_states else (),
        )

    def reset_slots(self, slots: Slots) -> None:
        """Restore the full time in `slots`, whose games have ended."""
        for slot in slots.tolist() if self._used_seconds else ():
            self._used_seconds.pop(slot, None)
            self._decision_counts.pop(slot, None)

    def describe_overrun(self, slot: int) -> str:
        """Return the cause of a forfeit that names the tightest limit on the next decision in `slot`."""
        limits = self._limits
        control_seconds, think_seconds = self._get_remaining_seconds(slot)
        if limits.move_seconds and limits.move_seconds <= min(control_seconds, think_seconds):
            return f"it ran out of time: it used more than --move-seconds {limits.move_seconds:g} for one decision"
        if control_seconds <= think_seconds:
            return f"it ran out of time under --time-control {limits.time_control}"
        return f"it used more than {limits.think_seconds:g} s in one game"

    def _call_and_charge(
        self, controller: RoleController, call: TimedCall, view: View, collect_states: bool
    ) -> ActionResponse:
        slots: list[int] = view.slot.tolist()
        clocks = [self._read_clock(slot) for slot in slots]
        response, charged_seconds = call(view, clocks, collect_states)
        location = f" ({controller.source_location})" if controller.source_location else ""
        faults = list(response.faults)
        for index, (slot, clock, seconds) in enumerate(zip(slots, clocks, charged_seconds, strict=True)):
            # Without a clock, `time_left` may be `move_timeout`, which applies to a whole call.
            limit = clock.time_left if self._limits.has_clock else clock.game_seconds
            if limit is not None and seconds > limit:
                faults.append(PlayerFault([index], self.describe_overrun(slot) + location))
            self._used_seconds[slot] = self._used_seconds.get(slot, 0.0) + seconds
            self._decision_counts[slot] = self._decision_counts.get(slot, 0) + 1
        return response._replace(faults=faults)

    def _read_clock(self, slot: int) -> Clock:
        limits = self._limits
        game_seconds = max(min(self._get_remaining_seconds(slot)), 0.0)
        decision_seconds = (limits.move_seconds or math.inf) if limits.has_clock else limits.move_timeout
        return Clock(
            time_left=min(decision_seconds, game_seconds),
            move_seconds=limits.move_seconds,
            game_seconds=None if game_seconds == math.inf else game_seconds,
            increment=self._time_control.increment if self._time_control else 0.0,
        )

    def _get_remaining_seconds(self, slot: int) -> tuple[float, float]:
        """Return what remains in `slot` under `time_control`, and under `think_seconds`."""
        used_seconds = self._used_seconds.get(slot, 0.0)
        base_seconds, increment = self._time_control or (math.inf, 0.0)
        return (
            base_seconds + increment * self._decision_counts.get(slot, 0) - used_seconds,
            (self._limits.think_seconds or math.inf) - used_seconds,
        )


class ClockRegistry:
    """The clocks of one player. Each side's last for as long as a controller refers to them."""

    def __init__(self, limits: TimeLimits) -> None:
        self._limits = limits
        self._clocks: weakref.WeakValueDictionary[tuple[int, str], GameClocks] = weakref.WeakValueDictionary()

    def get_clocks(self, batch_id: int, entry_role: str) -> GameClocks:
        return self._clocks.setdefault((batch_id, entry_role), GameClocks(self._limits))
