"""The `Batch` of a `CompiledGame`: one state row and one random generator in each slot."""

import functools
import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from arena.board import Board
from arena.chance import fold_in
from arena.compiled_rules import CompiledRules
from arena.errors import ArenaError
from arena.game import Batch, Ending, Frame, Game, RoleEnding, Seen, Slots, Step
from arena.game_compiler import loops
from arena.game_compiler.board_text import format_board
from arena.game_compiler.definition import GameDefinition, read_definition
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.settings import Settings
from arena.type_aliases import Action
from arena.view import RoleEncoding


class CompiledBatch(Batch):
    """Concurrent games of a `CompiledGame`.

    Attributes:
        states: The `StateRow` of each slot, shape `[size, state_size]`.
        rngs: The `RngState` of each slot, shape `[size, 1]`.
    """

    def __init__(self, game: Game, rules: Settings, size: int) -> None:
        self._game = game
        self._rules = rules
        self._side_by_role = {role: side for side, role in enumerate(game.roles)}
        self._actions = np.zeros((size, game.side_count), np.int64)
        self.states = np.zeros((size, self.compiled_rules.state_size), self.compiled_rules.state_dtype)
        self.rngs = np.zeros((size, 1), np.uint64)

    @functools.cached_property
    def compiled_rules(self) -> CompiledRules:
        return cast(CompiledRules, self._game.get_compiled_rules(self._rules))

    @functools.cached_property
    def _definition(self) -> GameDefinition:
        return read_definition(self._game, self._rules)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("compiled_rules", "_definition")}

    def start(self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int, /) -> None:
        self.rngs[slots, 0] = fold_in(rng_key, episode_indices)
        self.compiled_rules.compile_loop(loops.make_start_loop)(self.states, self.rngs, slots)

    def to_move(self, role: str, slots: Slots) -> Slots:
        acting_slots = np.empty(len(slots), np.int64)
        find_acting_slots = self.compiled_rules.compile_loop(loops.make_turn_loop)
        return acting_slots[: find_acting_slots(self.states, self._side_by_role[role], slots, acting_slots)]

    def view(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen:
        observations = None if kinds == MASK_ONLY_ENCODING else self._get_observations(role, slots)
        return Seen(observations, self.get_action_masks(role, slots))

    def _get_observations(self, role: str, slots: Slots) -> NDArray[Any]:
        """Return the observations of `role`, shape `[B, *observation_shape]`."""
        compiled_rules = self.compiled_rules
        observations = np.empty((len(slots), *compiled_rules.observation_shape), compiled_rules.observation_dtype)
        size = math.prod(compiled_rules.observation_shape)
        write_observations = compiled_rules.compile_loop(loops.make_observation_loop)
        write_observations(self.states, self._side_by_role[role], slots, observations.reshape(len(slots), size))
        return observations

    def get_action_masks(self, role: str, slots: Slots) -> NDArray[np.int8]:
        masks = np.zeros((len(slots), self.compiled_rules.action_count), np.int8)
        self.compiled_rules.compile_loop(loops.make_mask_loop)(self.states, self._side_by_role[role], slots, masks)
        return masks

    def get_eliminations(self, role: str, slots: Slots) -> NDArray[np.bool_]:
        eliminated = np.zeros(len(slots), np.bool_)
        if "is_eliminated" in self._definition.functions:
            write_eliminations = self.compiled_rules.compile_loop(loops.make_elimination_loop)
            write_eliminations(self.states, self._side_by_role[role], slots, eliminated)
        return eliminated

    def command(self, role: str, actions: Action, slots: Slots) -> None:
        self._actions[slots, self._side_by_role[role]] = actions

    def advance(self, slots: Slots) -> Step:
        rewards = np.zeros((len(slots), self.compiled_rules.side_count), np.float32)
        ended_slots = np.empty(len(slots), np.int64)
        advance_games = self.compiled_rules.compile_loop(loops.make_step_loop)
        ended_count = advance_games(self.states, self.rngs, self._actions, slots, rewards, ended_slots)
        return Step(dict(zip(self._side_by_role, rewards.T, strict=True)), ended_slots[:ended_count])

    def ending(self, slots: Slots) -> Ending:
        if not self._definition.ending_reasons:
            return Ending()
        reasons = ("", *self._definition.ending_reasons)
        return Ending(reasons=np.array(reasons, object)[self.states[slots, -1].astype(np.int64)])

    def get_role_ending(self, role: str, slots: Slots) -> RoleEnding | None:
        if "is_eliminated" not in self._definition.functions:
            return None
        is_playing = (self.states[slots, -1] == 0) & ~self.get_eliminations(role, slots)
        return RoleEnding(truncated=is_playing, has_observation=np.ones(len(slots), np.bool_))

    def get_state(self, slots: Slots) -> NDArray[Any]:
        return self.states[slots]

    def set_state(self, slots: Slots, states: NDArray[Any]) -> None:
        self.states[slots] = states

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> Frame:
        if "render" not in self._definition.functions or (role and not self._game.perfect_information):
            return Frame()
        match self._definition.call_function("render", self.states[slot, :-1].copy()):
            case Frame() as frame:
                return frame
            case Board() as board:
                return Frame(format_board(board), board=board)
            case str() as text:
                return Frame(text)
            case other:
                raise ArenaError(f"render of {self._game.name} must return a Board, a Frame or a str, not {other!r}")

    def name_action(self, role: str, action: Action, slot: int) -> str:
        has_names = "get_action_name" in self._definition.functions
        return str(self._definition.call_function("get_action_name", int(action))) if has_names else ""
