"""Applying the time limits to a player that runs in the worker: a checkpoint, or a built-in search."""

import functools
from collections.abc import Sequence

from arena.game import Game, Slots
from arena.opponents.isolation.cpu_clock import CallTimer
from arena.opponents.isolation.subprocess_player import PlayerDiagnostics
from arena.runtime.player import ActionResponse, LocalPlayer, Player, RoleController
from arena.runtime.time_limits import ClockRegistry, GameClocks, TimedResponse, TimeLimits
from arena.view import Clock, View


class TimedLocalPlayer(Player):
    """A `LocalPlayer` that runs none of the user's code. It cannot hang, so it is judged when it returns.

    Attributes:
        diagnostics: Its time and number of decisions.
    """

    def __init__(self, player: LocalPlayer, limits: TimeLimits) -> None:
        self.name = player.name
        self.diagnostics = PlayerDiagnostics()
        self.has_clock = limits.has_clock
        self.local_player = player
        self.clock_registry = ClockRegistry(limits)

    def create_controller(self, role: str) -> RoleController:
        return _TimedController(self, role)

    def is_loaded_for(self, game: Game) -> bool:
        return self.local_player.is_loaded_for(game)


class _TimedController(RoleController):
    def __init__(self, player: TimedLocalPlayer, role: str) -> None:
        self._player = player
        self._entry_role = player.local_player.game.get_entry_role(role)
        self._controller = player.local_player.create_controller(role)
        self._timer = CallTimer()
        self._is_warm = False
        self.kinds = self._controller.kinds
        self.action_codec = self._controller.action_codec
        self.skip_validation = self._controller.skip_validation

    @functools.cached_property
    def _clocks(self) -> GameClocks:
        return self._player.clock_registry.get_clocks(self.batch_id, self._entry_role)

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        has_clock = self._player.has_clock
        return self._clocks.select_actions(self, self._call_player, view, collect_states, splits_view=has_clock)

    def reset_slots(self, slots: Slots) -> None:
        self._clocks.reset_slots(slots)
        self._controller.reset_slots(slots)

    def _call_player(self, view: View, clocks: Sequence[Clock], collect_states: bool) -> TimedResponse:
        view.set_clocks(clocks)
        if not self._is_warm:  # The first call loads machine code, which is no game's time.
            self._controller.select_actions(view)
            self._controller.reset_slots(view.slot)
            self._is_warm = True
        self._timer.restart()
        response = self._controller.select_actions(view, collect_states)
        self._timer.record_call()
        (seconds,) = self._timer.durations
        self._player.diagnostics.seconds += seconds
        self._player.diagnostics.decision_count += len(clocks)
        return TimedResponse(response, [seconds / len(clocks)] * len(clocks))
