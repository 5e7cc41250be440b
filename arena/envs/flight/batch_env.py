"""A batch of flight games that step together on the CPU."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from arena.envs.batch_env import BatchEnv, Transition
from arena.envs.buffer_pool import BufferPool
from arena.envs.flight.role_specs import RoleSpecs
from arena.errors import ArenaError
from arena.game import Floats, Slots
from arena.kernel.flight_batch import FlightBatch, make_env_key
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import FlightRules, get_reward_code, observes_time_limit
from arena.kernel.mechanics import CLOCK, EPISODE_INDEX_STRIDE, REASON_COLUMN, REASONS, RESULT_COLUMN
from arena.view import View

_REASON_NAMES = np.array(REASONS)


class FlightBatchEnv(BatchEnv):
    """Every role acts at every step, and no action is masked."""

    game: FlightGame

    def __init__(self, game: FlightGame, rules: FlightRules, size: int, seed: int | None) -> None:
        super().__init__(game, rules, size)
        self.flight_batch = FlightBatch(game, rules, size)
        self._role_specs = RoleSpecs(game, rules)
        encodings = self._role_specs.encodings.values()
        self._time_limit_truncates = not all(map(observes_time_limit, encodings))  # For all roles, or for none.
        self._reward_indices = np.array(
            [get_reward_code(encoding, self._time_limit_truncates) for encoding in encodings]
        )
        buffer_shape = (len(self.roles), size, self._role_specs.max_observation_size)
        self._buffer_pool = BufferPool(buffer_shape, np.float32)
        self._set_seed(seed)

    def view(self, role: str) -> View:
        role = self.game.resolve_role(role)
        return self.flight_batch.view(role, self._role_specs.encodings[role], self.flight_batch.all_slots)

    def is_to_move(self, role: str) -> NDArray[np.bool_]:
        self.game.resolve_role(role)
        return np.ones(self.size, np.bool_)

    def get_action_mask(self, role: str) -> NDArray[np.int8] | None:
        space = self.action_space(role)
        return np.ones((self.size, space.n), np.int8) if isinstance(space, spaces.Discrete) else None

    def reset(self, seed: int | None = None) -> dict[str, Floats]:
        self._prepare_reset(seed)
        self._restart_games(self.flight_batch.all_slots)
        return self._role_specs.split_by_role(self._observe_all_games())

    def step(self, actions: Mapping[str, ArrayLike]) -> Transition:
        self._set_all_actions(actions)
        batch = self.flight_batch
        specs = self._role_specs
        rewards = np.empty((len(self.roles), self.size), np.float32)
        ended_slots = batch.step_games(batch.all_slots, self._reward_indices, rewards)
        final_observations = self._observe_all_games()
        observations = self._buffer_pool.acquire_buffer()
        observations[:] = final_observations
        reason_indices = batch.state[:, REASON_COLUMN].astype(np.uint8)
        results = batch.state[:, RESULT_COLUMN].astype(np.int8)
        reasons = np.zeros(self.size, _REASON_NAMES.dtype)
        if len(ended_slots):
            reasons[ended_slots] = _REASON_NAMES[reason_indices[ended_slots]]
            self._restart_games(ended_slots)
            buffer = specs.allocate_observations(len(ended_slots))
            observations[:, ended_slots] = specs.write_observations(batch, ended_slots, buffer)
        terminated = reason_indices.astype(np.bool_)
        truncated = np.zeros(self.size, np.bool_)
        if self._time_limit_truncates:
            truncated = reason_indices == CLOCK
            terminated &= ~truncated
        outcomes = {role: -results if role_index else results for role_index, role in enumerate(self.roles)}
        info = {"final_observation": specs.split_by_role(final_observations), "outcome": outcomes, "reason": reasons}
        rewards_by_role = {role: rewards[role_index] for role_index, role in enumerate(self.roles)}
        return specs.split_by_role(observations), rewards_by_role, terminated, truncated, info

    def set_actions(self, role: str, actions: ArrayLike) -> None:
        """Validate one role's actions, and store them for the next step."""
        if not self._has_reset:
            raise ArenaError("call reset before step")
        action_kind = self._role_specs.encodings[role].action
        try:
            self.flight_batch.set_actions(role, action_kind, actions, self.flight_batch.all_slots)
        except ArenaError as error:
            raise ArenaError(f"{role}: {error}") from None

    def _set_all_actions(self, actions: Mapping[str, ArrayLike]) -> None:
        self._role_specs.check_action_keys(actions)
        for role in self.roles:
            self.set_actions(role, actions[role])

    def _prepare_reset(self, seed: int | None) -> None:
        """Without a seed the key is drawn at the first reset, so that copies of an unseeded batch differ."""
        if seed is not None or not self._is_key_fixed:
            self._set_seed(seed)
        self._has_reset = True
        self._is_key_fixed: bool = True

    def _set_seed(self, seed: int | None) -> None:
        self._rng_key = make_env_key(seed)
        self._is_key_fixed = seed is not None
        self._episode_indices = np.arange(self.size)
        self._has_reset = False

    def _restart_games(self, slots: Slots) -> None:
        self.flight_batch.restart(slots, self._episode_indices, self._rng_key)
        self._episode_indices[slots] += EPISODE_INDEX_STRIDE

    def _observe_all_games(self) -> Floats:
        batch = self.flight_batch
        return self._role_specs.write_observations(batch, batch.all_slots, self._buffer_pool.acquire_buffer())
