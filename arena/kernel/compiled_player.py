"""A player that is written as one function of a view, and compiled.

A built-in script is compiled as the kernels are, in float32. A user's function is compiled to give exactly the
interpreter's results, and the interpreter makes each decision that the machine code cannot finish.
"""

import functools
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from arena.jit.struct_layout import Indices
from arena.kernel.flight_view import get_view_data
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.player_compiler import scalars
from arena.kernel.player_compiler.decision_loop import DecisionLoop, PlayerFunction, PlayerStates
from arena.kernel.player_compiler.script_loop import ScriptLoop
from arena.runtime.player import IsolatingPlayer
from arena.user_code.tracebacks import is_arena_path
from arena.view import View


class CompiledFunction(PlayerFunction):
    """The result of `arena.compiled`. Called from Python, it runs the original function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        functools.update_wrapper(self, function)
        self._loops: dict[tuple[str, str], DecisionLoop] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickle it without machine code. A built-in script is pickled by name, so that it stays one object."""
        is_builtin = self.function.__module__.startswith("arena.")
        return self.function.__qualname__ if is_builtin else (CompiledFunction, (self.function,))

    def load(self, game: FlightGameDefinition, role: str) -> None:
        """Compile it for `role` with the current values of its globals, or load it from the cache.

        Raises:
            ArenaError: If it cannot be compiled.
        """
        if is_arena_path(self.function.__code__.co_filename):
            self._loops[game.name, role] = ScriptLoop(self, game, role)
        else:
            from arena.kernel.player_compiler.exact_loop import ExactLoop  # Built-in scripts do not need it.

            self._loops[game.name, role] = ExactLoop(self, game, role)

    def find_loop(self, game: FlightGameDefinition, role: str) -> DecisionLoop:
        """Return the machine code for `role`, and load it if this is its first use."""
        if (game.name, role) not in self._loops:
            self.load(game, role)
        return self._loops[game.name, role]


class CompiledPlayer(IsolatingPlayer):
    """A compiled function as a batched player, with its state in each game."""

    def __init__(self, compiled: CompiledFunction) -> None:
        self._compiled = compiled
        self._last_slots = np.zeros(0, np.int64)
        self.states = PlayerStates(np.zeros((0, 2)), {})

    def act_isolated(self, view: View) -> tuple[Indices, dict[int, Exception]]:
        view_data = get_view_data(view)
        if len(self.states.scalars) < view_data.context.slot_count:
            self.states = PlayerStates(np.zeros((view_data.context.slot_count, 2)), {})
        self._last_slots = view_data.slots
        actions = np.zeros(len(view_data.slots), np.int64)
        loop = self._compiled.find_loop(view_data.context.game, view.role)
        return actions, loop.select_actions(view_data, self.states, actions)

    def reset_slots(self, slots: Indices) -> None:
        if self._compiled.has_state and len(self.states.scalars):
            self.states.scalars[slots] = scalars.OPAQUE
            for slot in slots.tolist() if self.states.objects else ():
                self.states.objects.pop(slot, None)

    @property
    def state(self) -> list[str] | None:
        """For each game of the last call, the state's name if it is an IntEnum, and otherwise its value."""
        if not self._compiled.has_state:
            return None
        state_type = type(self._compiled.initial_state)
        members = state_type if issubclass(state_type, IntEnum) else ()
        names = {member.value: member.name.lower().replace("_", " ") for member in members}
        last_states = self.states.scalars[self._last_slots].tolist()
        return [
            str(self.states.objects.get(slot, "")) if tag == scalars.OPAQUE else names.get(value, f"{value:g}")
            for slot, (tag, value) in zip(self._last_slots.tolist(), last_states, strict=True)
        ]
