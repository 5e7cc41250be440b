"""`arena.batch_env` for a game with `CompiledRules`, in which a step is a few compiled loops."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from arena.chance import derive_key, fold_in
from arena.compiled_rules import CompiledRules
from arena.envs import compiled_loops as loops
from arena.envs.arguments import check_action_roles, make_seed_key, validate_size
from arena.envs.batch_env import BatchEnv, Transition
from arena.envs.buffer_pool import BufferPool
from arena.errors import ArenaError
from arena.game import Game, Slots
from arena.game_compiler.batch import CompiledBatch
from arena.runtime.match_result import DEFAULT_REASON, MOVE_LIMIT
from arena.runtime.tracked_batch import TrackedBatch
from arena.settings import Settings
from arena.type_aliases import Action, Observation
from arena.view import Snapshots, View


class _Turns(NamedTuple):
    """Who may do what in the current states. The arrays are read-only, since the next step is validated with them."""

    is_to_move: NDArray[np.bool_]
    """Shape `[side_count, size]`."""
    masks: NDArray[np.int8]
    """Shape `[side_count, size, action_count]`."""


class CompiledBatchEnv(BatchEnv):
    """Plays the same games as `GenericBatchEnv`, several times faster."""

    def __init__(self, game: Game, rules: Settings, size: int, seed: int | None) -> None:
        super().__init__(game, rules, validate_size(size))
        self._first_key = None if seed is None else make_seed_key(seed)
        compiled_rules = game.get_compiled_rules(rules)
        assert compiled_rules
        _check_memory(compiled_rules, self.size)
        batch = game.open(rules, self.size)
        assert isinstance(batch, CompiledBatch)
        self._batch = batch
        self._all_slots = np.arange(self.size)
        leading_shape = (game.side_count, self.size)
        self._observation_pool = BufferPool(
            (*leading_shape, *compiled_rules.observation_shape), compiled_rules.observation_dtype
        )
        self._mask_pool = BufferPool((*leading_shape, compiled_rules.action_count), np.int8)
        self._actions = np.zeros((self.size, game.side_count), np.int64)
        self._returns = np.zeros(leading_shape)
        self._move_counts = np.zeros(leading_shape, np.int64)
        self._lengths = np.zeros(self.size, np.int64)
        self._episode_indices = np.zeros(self.size, np.int64)
        self._reason_names = np.array(["", *(compiled_rules.ending_reasons or [DEFAULT_REASON]), MOVE_LIMIT])
        self._rng_key = 0
        self._current_turns: _Turns | None = None

    def reset(self, seed: int | None = None) -> dict[str, Observation]:
        if seed is not None or not self._current_turns:
            self._rng_key = make_seed_key(seed) if seed is not None or self._first_key is None else self._first_key
            self._episode_indices = self._all_slots - loops.EPISODE_INDEX_STRIDE
        self._restart_games(self._all_slots)
        self._update_turns()
        observations = self._observation_pool.acquire_buffer()
        self._write_observations(self._all_slots, observations)
        return self._split_by_role(observations)

    def step(self, actions: Mapping[str, Action]) -> Transition:
        self._set_actions(actions)
        batch = self._batch
        rewards = np.empty(self._returns.shape, np.float32)
        endings = np.empty(self.size, np.int64)
        counters = (self._move_counts, self._lengths, self._returns)
        advance_games = self._compile(loops.make_step_loop)
        advance_games(batch.states, batch.rngs, self._actions, self._turns.is_to_move, *counters, rewards, endings)
        truncated = endings == loops.TRUNCATED
        terminated = endings > 0
        ended_slots = np.flatnonzero(terminated | truncated)
        outcomes = np.zeros(self._returns.shape, np.int8)
        self._compile(loops.make_outcome_loop)(self._returns, ended_slots, outcomes)
        reasons = np.zeros(self.size, self._reason_names.dtype)
        reasons[ended_slots] = self._reason_names[endings[ended_slots]]
        final_observations = self._observation_pool.acquire_buffer()
        self._write_observations(self._all_slots, final_observations)
        observations = self._observation_pool.acquire_buffer()
        observations[:] = final_observations
        self._restart_games(ended_slots)
        self._write_observations(ended_slots, observations)
        self._update_turns()
        info = {
            "final_observation": self._split_by_role(final_observations),
            "outcome": self._split_by_role(outcomes),
            "reason": reasons,
        }
        return self._split_by_role(observations), self._split_by_role(rewards), terminated, truncated, info

    def view(self, role: str) -> View:
        """The view has its own copy of the games, so its text and its snapshots stay valid after later steps."""
        role = self.game.resolve_role(role)
        is_terminal = np.zeros_like(self._turns.is_to_move[0])
        games = TrackedBatch(self.game, self.rules, self.size)
        games.batch.set_state(games.all_slots, self._batch.states)
        episode_keys = fold_in(derive_key("chance", self._rng_key), self._episode_indices)
        snapshots = Snapshots(self.game, self.rules, self._batch.states, self._returns, is_terminal)
        games.resume_games(episode_keys, self._move_counts, snapshots)
        view = games.get_view(role, self._spaces.encodings[role], games.all_slots, counts_as_move=False)
        games.attach_descriptions(view, games.all_slots)
        return view

    def is_to_move(self, role: str) -> NDArray[np.bool_]:
        is_acting: NDArray[np.bool_] = self._turns.is_to_move[self._get_side(role)]
        return is_acting

    def get_action_mask(self, role: str) -> NDArray[np.int8]:
        masks: NDArray[np.int8] = self._turns.masks[self._get_side(role)]
        return masks

    def sample_actions(self, generator: np.random.Generator) -> dict[str, Action]:
        actions = np.zeros(self._returns.shape, np.int64)
        rng = generator.random(1).view(np.uint64)
        self._compile(loops.make_sampling_loop)(self._batch.states, self._turns.is_to_move, rng, actions)
        return self._split_by_role(actions)

    @property
    def _turns(self) -> _Turns:
        if not self._current_turns:
            raise ArenaError("no game has started: call reset first")
        return self._current_turns

    def _compile[F: Callable[..., Any]](self, factory: Callable[[CompiledRules], F]) -> F:
        return self._batch.compiled_rules.compile_loop(factory)

    def _get_side(self, role: str) -> int:
        return self.game.get_side_index(role if role in self.roles else self.game.resolve_role(role))

    def _split_by_role(self, array: NDArray[Any]) -> dict[str, Any]:
        return {role: array[side] for side, role in enumerate(self.roles)}

    def _set_actions(self, actions: Mapping[str, Action]) -> None:
        turns = self._turns
        check_action_roles(actions, self.roles)
        for side, role in enumerate(self.roles):
            if (flat_actions := self._parse_actions(role, actions)) is None:
                continue
            copy_actions = self._compile(loops.make_action_loop)
            if (slot := copy_actions(flat_actions, turns.is_to_move, turns.masks, side, self._actions)) >= 0:
                codec = self._spaces.action_codecs[role]
                explanation = codec.explain_illegal_action(flat_actions[slot], turns.masks[side, slot])
                raise ArenaError(f"{role}: {explanation} (in game {slot})")

    def _restart_games(self, slots: Slots) -> None:
        arrays = (self._batch.states, self._batch.rngs, self._episode_indices, self._move_counts, self._lengths)
        self._compile(loops.make_restart_loop)(slots, self._rng_key, *arrays, self._returns)

    def _write_observations(self, slots: Slots, observations: NDArray[Any]) -> None:
        flat_observations = observations.reshape(*self._returns.shape, -1)
        self._compile(loops.make_observation_loop)(self._batch.states, slots, flat_observations)

    def _update_turns(self) -> None:
        is_to_move = np.empty(self._returns.shape, np.bool_)
        masks = self._mask_pool.acquire_buffer()
        self._compile(loops.make_turn_loop)(self._batch.states, is_to_move, masks)
        self._current_turns = _Turns(is_to_move.view(), masks.view())
        for array in self._current_turns:
            array.flags.writeable = False


def _check_memory(compiled_rules: CompiledRules, size: int) -> None:
    observation_bytes = np.prod(compiled_rules.observation_shape) * compiled_rules.observation_dtype.itemsize
    side_bytes = 4 * int(observation_bytes) + 2 * compiled_rules.action_count  # The caller holds the previous step's.
    state_bytes = compiled_rules.state_size * compiled_rules.state_dtype.itemsize
    if (total_bytes := size * (compiled_rules.side_count * side_bytes + state_bytes)) > psutil.virtual_memory().total:
        raise ArenaError(f"size = {size}: {compiled_rules.name} would need {total_bytes / 1e9:,.0f} GB of memory")
