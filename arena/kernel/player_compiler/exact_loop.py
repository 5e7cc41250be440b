"""The decision loop of a user's function, which gives exactly the interpreter's results."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.jit.decorators import cached_generated_jit
from arena.jit.struct_layout import Flag, Floats, Indices, fill_struct, list_leaves, read_struct
from arena.kernel.flight_rules import FlightRules
from arena.kernel.flight_view import ViewData
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.player_compiler import scalars, values
from arena.kernel.player_compiler.compile_errors import make_compile_error
from arena.kernel.player_compiler.decision_loop import (
    NO_UNIFORM_SAMPLES,
    PlayerFunction,
    PlayerStates,
    make_view_class,
    make_view_constructor,
)
from arena.kernel.player_compiler.scalars import Scalar, encode_scalar, inline, require, to_index
from arena.kernel.player_compiler.user_functions import Translation
from arena.view import View

_NO_ROWS = np.zeros((0, 0), np.float32)
_NO_ROWS.setflags(write=False)  # Real view fields and observations are read-only, which is part of their Numba type.
_NO_TIMES = np.zeros(0)


class ExactLoop:
    """A `DecisionLoop` that falls back to the interpreter. Fields that the function does not name are not computed."""

    def __init__(self, player: PlayerFunction, game: FlightGameDefinition, role: str) -> None:
        """Compile `player`, or load it from the cache.

        Raises:
            ArenaError: If it cannot be compiled.
        """
        fields_type: type = type(game.mechanics.view_prototype)
        field_types = get_type_hints(fields_type, include_extras=True)
        translation = Translation(player.function, frozenset(name for name in field_types if field_types[name] == Flag))
        self._player = player
        self._used_names = translation.names
        self._enum_classes = translation.enum_classes
        self._action_codec = game.action_sets[role].codecs["discrete"]
        self._rule_names = tuple(name for name in game.mechanics.rules_prototype._fields if name in self._used_names)
        self._encoded_rules: tuple[FlightRules, NDArray[np.float64]] | None = None
        extra_fields = tuple(sorted({"role", "observation", "time_left"} & self._used_names))
        view_class = make_view_class(fields_type, game.roles.index(role), extra_fields)
        self._run = cached_generated_jit(
            self._make_loop(translation.function, game, role, view_class),
            key=f"{translation.digest} {game.name} {role}",
            dependencies=game.mechanics.source_directories,
        )
        no_slots = np.zeros(0, np.int64)
        rules = self._encode_rules(game.rules())
        cursor = np.zeros(1, np.int64)
        try:
            inputs = (_NO_ROWS, NO_UNIFORM_SAMPLES, _NO_ROWS, _NO_TIMES)
            self._run(*inputs, no_slots, rules, np.zeros((0, 2)), no_slots, cursor)
        except Exception as error:  # Numba raises many types.
            raise make_compile_error(error, player.function, view_class._fields) from None

    def select_actions(self, view_data: ViewData, states: PlayerStates, actions: Indices) -> dict[int, Exception]:
        view_fields = view_data.get_view_fields()
        uniform_samples = view_data.get_uniform_samples() if "chance" in self._used_names else NO_UNIFORM_SAMPLES
        observations = view_data.get_observation() if "observation" in self._used_names else _NO_ROWS
        times_left = view_data.make_view().time_left if "time_left" in self._used_names else _NO_TIMES
        inputs = (view_fields, uniform_samples, observations, times_left)
        rules = self._encode_rules(view_data.context.rules)
        slots = view_data.slots
        cursor = np.zeros(1, np.int64)
        errors: dict[int, Exception] = {}
        while cursor[0] < len(actions):
            with contextlib.suppress(Exception):  # The interpreter repeats the decision at the cursor.
                self._run(*inputs, slots, rules, states.scalars, actions, cursor)
                break
            index = int(cursor[0])
            try:
                actions[index] = self._interpret_decision(view_data.context.game.view_type(view_data, index), states)
            except Exception as error:
                errors[index] = error
            cursor[0] += 1
        return errors

    def _interpret_decision(self, view: View, states: PlayerStates) -> int:
        """Make one game's decision with the uncompiled function."""
        if not self._player.has_state:
            return int(self._action_codec.parse_action(self._player.function(view)))
        action, state = self._player.function(view, self._decode_state(view, states))
        states.scalars[view.slot] = encode_scalar(state, self._enum_classes)
        states.objects[view.slot] = state
        return int(self._action_codec.parse_action(action))

    def _decode_state(self, view: View, states: PlayerStates) -> object:
        if not view.time:
            return self._player.initial_state
        tag, payload = states.scalars[view.slot].tolist()
        if tag == scalars.OPAQUE:
            return states.objects.get(view.slot, self._player.initial_state)
        if tag >= scalars.FIRST_ENUM:
            return self._enum_classes[tag](int(payload))
        return scalars.TYPES_BY_TAG[tag](payload)

    def _encode_rules(self, rules: FlightRules) -> NDArray[np.float64]:
        """Return the settings that the function names as `Scalar`s, shape `[leaf_count, 2]`."""
        if self._encoded_rules is None or self._encoded_rules[0] is not rules:
            leaves = list_leaves(tuple(getattr(rules, name) for name in self._rule_names))
            self._encoded_rules = rules, np.array([encode_scalar(leaf, {}) for leaf in leaves]).reshape(-1, 2)
        return self._encoded_rules[1]

    def _make_loop(
        self, act: Callable[..., Any], game: FlightGameDefinition, role: str, view_class: type
    ) -> Callable[..., None]:
        view_prototype = game.mechanics.view_prototype
        rule_layouts = (getattr(game.mechanics.rules_prototype, name) for name in self._rule_names)
        rules_layout = _make_rules_class(self._rule_names)(*rule_layouts)
        rules_prototype = fill_struct(rules_layout, itertools.repeat(Scalar(0.0, 0.0)))
        initial_state = encode_scalar(self._player.initial_state, self._enum_classes)
        action_count = len(game.action_sets[role].names)
        has_state = self._player.has_state
        make_view = make_view_constructor(view_class)
        uses_observation = "observation" in self._used_names
        get_observation = inline((lambda rows, index: (rows[index],)) if uses_observation else (lambda rows, index: ()))
        get_role = inline((lambda: (role,)) if "role" in self._used_names else (lambda: ()))
        uses_time_left = "time_left" in self._used_names
        get_time_left = inline(
            (lambda times, index: (Scalar(scalars.FLOAT, times[index]),)) if uses_time_left else lambda times, index: ()
        )
        act_with_state = act if has_state else inline(lambda view, state: (act(view), state))

        def run(
            view_fields: Floats,
            uniform_samples: Floats,
            observations: Floats,
            times_left: NDArray[np.float64],
            slots: Indices,
            encoded_rules: NDArray[np.float64],
            states: NDArray[np.float64],
            actions: Indices,
            cursor: Indices,
        ) -> None:
            """Decide the games from index `cursor[0]`. After an exception, `cursor[0]` is the game that raised it."""
            rules = read_struct(rules_prototype, encoded_rules, 0, 1)
            for index in range(cursor[0], len(view_fields)):
                cursor[0] = index
                slot = slots[index]
                fields = read_struct(view_prototype, view_fields, index * view_fields.shape[1], 1)
                sample = uniform_samples[index] if len(uniform_samples) else 0.0
                extras = get_observation(observations, index) + get_role() + get_time_left(times_left, index)
                other_fields = (rules, sample) + extras  # noqa: RUF005
                state = Scalar(states[slot, 0], states[slot, 1]) if has_state and fields.time else initial_state
                require(state.type_tag != scalars.OPAQUE)
                action, state = _check_return_type(act_with_state(make_view(fields, other_fields), state))
                actions[index] = to_index(action)
                require(0 <= actions[index] < action_count)
                require(state.type_tag != scalars.OPAQUE and state.type_tag != scalars.SMALL_INT)
                states[slot, 0], states[slot, 1] = state

        return run


@functools.cache
def _make_rules_class(names: tuple[str, ...]) -> Any:
    make_class: Any = collections.namedtuple
    rules_class = make_class("Rules", names)
    rules_class.is_rules = True
    return rules_class


@values.dispatch
def _check_return_type(result: Any) -> Callable[[object], object]:
    """Reject, at compile time, any return type but an action and a state."""
    if not values.is_sequence(result) or len(getattr(result, "types", ())) != 2:
        raise ArenaError("it takes a state, so it should return `action, state` on every path")
    if not values.is_scalar(result[0]):
        raise ArenaError("it should return an action, which is a whole number, on every path")
    if not values.is_scalar(result[1]):
        raise ArenaError("its state should be one number")
    return lambda result: result
