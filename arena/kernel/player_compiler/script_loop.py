"""The decision loop of a built-in script, which is compiled as the kernels are, in float32."""

from types import FunctionType

import numpy as np
from numpy.typing import NDArray

from arena.jit.cache import get_source_directory
from arena.jit.decorators import cached_generated_jit, inline_jit
from arena.jit.struct_layout import Floats, Indices, read_struct
from arena.kernel.flight_view import ViewData
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.player_compiler import scalars
from arena.kernel.player_compiler.decision_loop import (
    NO_UNIFORM_SAMPLES,
    PlayerFunction,
    PlayerStates,
    make_view_class,
    make_view_constructor,
)


class ScriptLoop:
    """A `DecisionLoop` for a function that raises no exception, and whose state is an integer."""

    def __init__(self, player: PlayerFunction, game: FlightGameDefinition, role: str) -> None:
        function = player.function
        self._uses_chance = "chance" in function.__code__.co_names
        # `inline_jit` changes the literals of its argument, so it gets a copy.
        act = inline_jit(FunctionType(function.__code__, function.__globals__, None, function.__defaults__))
        act_with_state = act if player.has_state else scalars.inline(lambda view, state: (act(view), state))
        view_prototype = game.mechanics.view_prototype
        rules_prototype = game.mechanics.rules_prototype
        fields_type: type = type(view_prototype)
        make_view = make_view_constructor(make_view_class(fields_type, game.roles.index(role)))
        initial_state = int(player.initial_state)
        state_tag = scalars.INT

        def run(
            view_fields: Floats,
            uniform_samples: Floats,
            slots: Indices,
            packed_rules: Floats,
            states: NDArray[np.float64],
            actions: Indices,
        ) -> None:
            rules = read_struct(rules_prototype, packed_rules, 0, 1)
            for index in range(len(view_fields)):
                slot = slots[index]
                fields = read_struct(view_prototype, view_fields, index * view_fields.shape[1], 1)
                view = make_view(fields, (rules, uniform_samples[index] if len(uniform_samples) else 0.0))
                has_started = fields.time != 0 and states[slot, 0] == state_tag
                action, state = act_with_state(view, int(states[slot, 1]) if has_started else initial_state)
                actions[index] = action
                states[slot, 0] = state_tag
                states[slot, 1] = np.int64(state)

        self._run = cached_generated_jit(
            run,
            key=f"{function.__module__} {function.__qualname__} {game.name} {role}",
            dependencies=[*game.mechanics.source_directories, get_source_directory(function)],
        )

    def select_actions(self, view_data: ViewData, states: PlayerStates, actions: Indices) -> dict[int, Exception]:
        uniform_samples = view_data.get_uniform_samples() if self._uses_chance else NO_UNIFORM_SAMPLES
        packed_rules = view_data.context.packed_rules
        self._run(view_data.get_view_fields(), uniform_samples, view_data.slots, packed_rules, states.scalars, actions)
        return {}
