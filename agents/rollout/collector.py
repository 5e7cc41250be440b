"""Collecting transitions from a batch of games. A transition runs from one move of a role to its next."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.agents.algorithms.policy_adapter import PolicyAdapter
from arena.agents.networks.array_ops import NUMPY_OPS
from arena.agents.networks.memory import count_state_entries, make_memory_inputs, make_next_states
from arena.agents.rollout.experience import Experience, Transitions
from arena.agents.rollout.seated_games import RolloutTask, SeatedGames
from arena.errors import ArenaError
from arena.game import Slots
from arena.runtime.autoreset_batch import StepResult
from arena.runtime.ranks import compute_results, compute_scores
from arena.runtime.slot_memory import SlotMemory
from arena.view import View


class PolicyInputs(NamedTuple):
    trajectories: Slots
    observations: NDArray[Any]
    masks: NDArray[np.bool_] | None


class Collector:
    """Plays a policy in a contiguous shard of a learner's games. Call `start_step` and `finish_step` in turn."""

    def __init__(self, task: RolloutTask, policy: PolicyAdapter, shard: range, seed: int) -> None:
        game = task.game_config.game
        settings = task.settings
        base_game = game.get_base_game(task.game_config.rules)[0]
        size = len(shard)
        self._task = task
        self._game = game
        self._policy = policy
        self._has_masks = task.has_masks
        self._has_result_bonus = not base_game.has_shaped_rewards
        self._games = SeatedGames(task, shard, seed)
        self._roles = self._games.roles
        self.envs = self._games.envs
        self.league = self._games.league

        # Here a trajectory is `index in self._roles * size + slot`. `_trajectory_ids` makes it unique among shards.
        self._trajectory_ids = np.concatenate(
            [game.roles.index(role) * settings.games + np.array(shard) for role in self._roles]
        )
        self._pending_fields: dict[str, NDArray[Any]] = {}  # By trajectory, the start of its incomplete transition.
        self._is_pending = np.zeros(len(self._trajectory_ids), np.bool_)
        io_spec = task.encoder.io_spec
        self._memory = None  # Its slots are the trajectories.
        if io_spec.has_memory:
            self._memory = SlotMemory(io_spec, count_state_entries(io_spec), task.encoder.dtype)
        self._rewards = np.zeros((len(self._roles), size))
        self._result_bonuses = np.zeros((len(self._roles), size))
        self._returns = np.zeros(size)
        self._side_returns = np.zeros((game.side_count, size))
        self._previous_views: dict[str, View] = {}
        self._experience = Experience()
        self._learner_slots: dict[str, Slots] = {}
        self._inputs: PolicyInputs | None = None
        self._observe_games()

    def start_step(self) -> None:
        """Select and set the action of every role that is to move. Only this method uses the policy's weights."""
        set_opponent_actions = self._games.select_opponent_actions()
        if self._task.reward_fn:
            self._previous_views = {role: self._get_reward_view(role) for role in self._roles}
        if self._inputs:
            actions, env_actions = self._policy.select_exploratory_actions(
                self._inputs.observations, self._inputs.masks
            )
            offset = 0
            for role, slots in self._learner_slots.items():
                if len(slots):
                    role_actions = self._task.encoder.to_space(role, env_actions[offset : offset + len(slots)])
                    self.envs.set_actions(role, role_actions, slots)
                    offset += len(slots)
            self._begin_transitions(self._inputs, actions)
            if self._memory:
                inputs = self._inputs.observations
                hidden_states = self._policy.compute_hidden_states(inputs)
                states = make_next_states(NUMPY_OPS, self._task.encoder.io_spec, inputs, hidden_states)
                self._memory.write_slots(self._inputs.trajectories, states, env_actions)
        for set_actions in set_opponent_actions:
            set_actions()

    def finish_step(self) -> Experience:
        """Advance the games, observe them, and return what the step produced."""
        if self._task.reward_fn:
            step = self.envs.step_games(self.envs.all_slots, self._add_custom_rewards)
        else:
            step = self.envs.step_games(self.envs.all_slots)
            self._add_game_rewards(step)
        if len(step.ended):
            self._end_episodes(step)
        self._observe_games()
        experience = self._experience
        experience.league_scores = self.league.scores
        self._experience = Experience(mask_size=experience.mask_size)
        return experience

    def _get_reward_view(self, role: str) -> View:
        return self.envs.get_view(role, self._task.encoding, self.envs.all_slots, counts_as_move=False)

    def _observe_games(self) -> None:
        """Encode the learner's next observations, which complete its pending transitions."""
        self._learner_slots = {role: self._games.get_learner_slots(role) for role in self._roles}
        parts = [
            self._encode_view(role, slots, self.envs.get_view(role, self._task.encoding, slots))
            for role, slots in self._learner_slots.items()
            if len(slots)
        ]
        parts = [self._fill_masks(part) for part in parts]  # A later role may have given the first mask.
        self._inputs = _concatenate_inputs(parts) if parts else None
        if self._inputs:
            self._complete_transitions(self._inputs, terminated=False, truncated=False)

    def _end_episodes(self, step: StepResult) -> None:
        ended = step.ended
        for role_index, role in enumerate(self._roles):
            if role in step.final_views:
                slots, view = step.final_views[role]
                truncated = np.zeros(self.envs.size, np.bool_)
                truncated[ended[step.truncated & step.is_truncated(role)]] = True
                self._complete_transitions(self._encode_view(role, slots, view), ~truncated[slots], truncated[slots])
            trajectories = role_index * self.envs.size + ended
            if self._is_pending[trajectories].any():  # They do not bootstrap, so `obs_next` is a placeholder.
                masks = self._pending_fields["mask"][trajectories] if self._has_masks else None
                placeholder = PolicyInputs(trajectories, self._pending_fields["obs"][trajectories], masks)
                self._complete_transitions(placeholder, terminated=True, truncated=False)
            if self._memory:
                self._memory.reset_slots(trajectories)
        self._experience.return_sum = float(self._returns[ended].sum())
        self._returns[ended] = 0
        self._games.finish_episodes(ended, step.ranks, self._experience)

    def _encode_view(self, role: str, slots: Slots, view: View) -> PolicyInputs:
        observations, masks = self._task.encoder.encode_view(view)
        if masks is not None and not self._has_masks:
            self._has_masks = True
            self._experience.mask_size = masks.shape[1]
            self._pending_fields["mask"] = np.ones((len(self._is_pending), masks.shape[1]), np.bool_)
        trajectories = self._roles.index(role) * self.envs.size + slots
        if self._memory:
            memories = self._memory.read_slots(trajectories)
            observations = make_memory_inputs(NUMPY_OPS, self._task.encoder.io_spec, observations, *memories)
        return self._fill_masks(PolicyInputs(trajectories, observations, masks))

    def _fill_masks(self, inputs: PolicyInputs) -> PolicyInputs:
        if inputs.masks is not None or not self._has_masks:
            return inputs
        mask_size = sum(self._task.encoder.io_spec.action_counts)
        return inputs._replace(masks=np.ones((len(inputs.trajectories), mask_size), np.bool_))

    def _begin_transitions(self, inputs: PolicyInputs, actions: NDArray[Any]) -> None:
        fields = {"obs": inputs.observations, "act": actions}
        if inputs.masks is not None:
            fields["mask"] = inputs.masks
        for key, values in fields.items():
            if key not in self._pending_fields:
                self._pending_fields[key] = np.zeros((len(self._is_pending), *values.shape[1:]), values.dtype)
            self._pending_fields[key][inputs.trajectories] = values
        self._is_pending[inputs.trajectories] = True
        self._rewards.ravel()[inputs.trajectories] = 0
        self._result_bonuses.ravel()[inputs.trajectories] = 0

    def _complete_transitions(
        self, inputs: PolicyInputs, terminated: NDArray[np.bool_] | bool, truncated: NDArray[np.bool_] | bool
    ) -> None:
        """Complete the pending transitions of `inputs.trajectories`, with `inputs` as their next observations."""
        is_pending = self._is_pending[inputs.trajectories]
        if not is_pending.any():
            return
        rows = slice(None) if is_pending.all() else is_pending
        trajectories = inputs.trajectories[rows]
        fields = {key: values.take(trajectories, axis=0) for key, values in self._pending_fields.items()}
        fields["obs_next"] = inputs.observations[rows]
        fields["terminated"] = (is_pending & terminated)[rows]
        fields["truncated"] = (is_pending & truncated)[rows]
        if inputs.masks is not None:  # At the end of a game, a mask may allow no action.
            fields["mask_next"] = inputs.masks[rows] | ~inputs.masks[rows].any(axis=1, keepdims=True)
        self._is_pending[trajectories] = False
        rewards = self._rewards.ravel()[trajectories]
        bonuses = self._result_bonuses.ravel()[trajectories]
        self._experience.transitions.append(Transitions(self._trajectory_ids[trajectories], fields, rewards, bonuses))

    def _add_game_rewards(self, step: StepResult) -> None:
        """Each role of a team receives the team's total reward."""
        for role_index, role in enumerate(self._roles):
            team_rewards = np.zeros(self.envs.size)
            for teammate in self._game.get_controlled_roles(self._game.get_entry_role(role)):
                team_rewards += step.rewards.get(teammate, 0)
            self._add_rewards(role_index, team_rewards)
        if self._has_result_bonus:
            self._add_result_bonuses(step)

    def _add_result_bonuses(self, step: StepResult) -> None:
        """Where a game ranks sides whose returns are all equal, add from -1 for the last to 1 for the first."""
        for role, rewards in step.rewards.items():
            if role not in self._game.extras:
                self._side_returns[self._game.get_side_index(role)] += rewards
        returns = self._side_returns[:, step.ended]
        self._side_returns[:, step.ended] = 0
        if not (has_equal_returns := (returns == returns[0]).all(axis=0)).any():
            return
        bonuses = (2 * compute_scores(step.ranks) - 1) * has_equal_returns
        for role_index, role in enumerate(self._roles):
            self._result_bonuses[role_index, step.ended] += bonuses[self._game.get_side_index(role)]
        learner_bonuses = bonuses[self._games.learner_sides[step.ended], np.arange(len(step.ended))]
        self._experience.result_bonus_sum = float(learner_bonuses.sum())

    def _add_custom_rewards(self, step: StepResult) -> None:
        assert self._task.reward_fn
        size = self.envs.size
        results = np.zeros((self._game.side_count, size), np.float32)
        results[:, step.ended] = compute_results(step.ranks)
        for role_index, role in enumerate(self._roles):
            outcomes = results[self._game.get_side_index(role)].copy()
            rewards = np.asarray(
                self._task.reward_fn(self._previous_views[role], self._get_reward_view(role), outcomes), float
            )
            if rewards.shape != (size,):
                raise ArenaError(f"the reward should be one number for each game, shape ({size},), not {rewards.shape}")
            self._add_rewards(role_index, rewards)

    def _add_rewards(self, role_index: int, rewards: NDArray[np.float64]) -> None:
        role = self._roles[role_index]
        self._experience.max_reward = max(self._experience.max_reward, float(np.abs(rewards).max()))
        self._rewards[role_index] += rewards
        if role == self._game.get_controlled_roles(self._game.get_entry_role(role))[0]:
            self._returns += rewards * (self._games.learner_sides == self._game.get_side_index(role))


def _concatenate_inputs(parts: Sequence[PolicyInputs]) -> PolicyInputs:
    if len(parts) == 1:
        return parts[0]
    trajectories, observations, masks = zip(*parts, strict=True)
    all_masks = None if masks[0] is None else np.concatenate(masks)
    return PolicyInputs(np.concatenate(trajectories), np.concatenate(observations), all_masks)
