"""Gymnasium's single and vector APIs for one role of any game. A step runs from that role's move to its next."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array
from numpy.typing import NDArray

from arena.envs.support import Rendering, ResetOptions
from arena.errors import ArenaError
from arena.opponents.gymnasium_env.role_runner import RoleRunner
from arena.runtime.action_codecs import DiscreteCodec
from arena.type_aliases import Action, ActionMask, Observation
from arena.view import View

type Info = dict[str, Any]


class GymEnv(gymnasium.Env[Observation, Action]):
    """Each info holds `outcome` and `reason`, which are empty until the last step, and any `action_mask`."""

    def __init__(self, runner: RoleRunner) -> None:
        self.render_mode = runner.render_mode
        self.metadata = {"render_modes": list(runner.support.render_modes), "render_fps": runner.support.render_fps}
        self.observation_space = runner.observation_space
        self.action_space = runner.action_space
        self._runner = runner
        self._is_discrete = isinstance(runner.action_codec, DiscreteCodec)  # Then parsing checks the bounds.
        self._is_running = False

    @property
    def role(self) -> str:
        """The caller's role in the current game."""
        return self._runner.get_role(0)

    def reset(self, *, seed: int | None = None, options: ResetOptions | None = None) -> tuple[Observation, Info]:
        """Start a game. In a flight game, `options["start"]` overrides the initial state."""
        super().reset(seed=seed)
        self._is_running = False  # Stays false if `options` is invalid.
        self._runner.reset(seed, options, self.np_random)
        self._is_running = True
        if self.render_mode == "human":
            self.render()
        return self._copy_observation(), _make_info("", "", self._get_mask())

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, Info]:
        if not self._is_running:
            raise ArenaError("no game is running: call reset before step")
        runner = self._runner
        previous_mask = self._get_mask()
        flat_actions = np.array([runner.action_codec.parse_action(action)])
        rewards, ends = runner.step(flat_actions, is_in_space=self._is_discrete)
        if self.render_mode == "human":
            self.render()
        if not ends:
            return self._copy_observation(), rewards.item(), False, False, _make_info("", "", self._get_mask())
        self._is_running = False
        if runner.masks and runner.masks[0] is None:  # The info keeps its keys at the last step.
            runner.masks[0] = previous_mask
        is_truncated = bool(ends.truncated[0])
        info = _make_info(str(ends.outcomes[0]), ends.reasons[0], self._get_mask())
        return self._copy_observation(), rewards.item(), not is_truncated, is_truncated, info

    def view(self) -> View:
        """Return the view that a player in the caller's role would get. It is also available after the last step."""
        return self._runner.get_view(0)

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the flat mask, shape `[choice_count]`. sb3-contrib's MaskablePPO calls this method by name."""
        mask: NDArray[np.bool_] = self._runner.get_flat_masks()[0]
        return mask

    def render(self) -> Rendering:
        return self._runner.render(0)

    def _copy_observation(self) -> Observation:
        observation = self._runner.observations[0]
        return observation.copy() if self._runner.has_array_observations else copy.deepcopy(observation)

    def _get_mask(self) -> ActionMask:
        return self._runner.masks[0] if self._runner.masks else None


class VectorGymEnv(VectorEnv[Observation, Action, NDArray[Any]]):
    """A finished game restarts in the same step. The info's `final_obs` and `final_info` describe its end."""

    autoreset_mode = AutoresetMode.SAME_STEP

    def __init__(self, runner: RoleRunner) -> None:
        self.num_envs = runner.size
        self.render_mode = runner.render_mode
        self.metadata = {
            "autoreset_mode": self.autoreset_mode,
            "render_modes": list(runner.support.render_modes),
            "render_fps": runner.support.render_fps,
        }
        self.single_observation_space = runner.observation_space
        self.single_action_space = runner.action_space
        self.observation_space = batch_space(runner.observation_space, runner.size)
        self.action_space = batch_space(runner.action_space, runner.size)
        self._runner = runner

    @property
    def role(self) -> str:
        """The caller's role in slot 0. It is the same in every slot unless the games draw their sides."""
        return self._runner.get_role(0)

    def reset(self, *, seed: int | None = None, options: ResetOptions | None = None) -> tuple[Observation, Info]:
        """Start a game in every slot. In a flight game, `options["start"]` overrides the initial state of each."""
        super().reset(seed=seed)
        self._runner.reset(seed, options, self.np_random)
        return self._stack_observations(), self._make_mask_info()

    def step(self, actions: Action) -> tuple[Observation, NDArray[Any], NDArray[Any], NDArray[Any], Info]:
        runner = self._runner
        size = self.num_envs
        rewards, ends = runner.step(runner.action_codec.parse_batch(actions, size))
        final_observations = runner.observations.copy()  # Gymnasium indexes it by slot, whatever the space.
        has_ended = np.zeros(size, np.bool_)
        truncated = np.zeros(size, np.bool_)
        outcomes = np.zeros(size, ends.outcomes.dtype if ends else str)
        reasons = np.zeros(size, str)
        if ends:
            has_ended[ends.slots] = True
            truncated[ends.slots] = ends.truncated
            outcomes[ends.slots] = ends.outcomes
            ended_reasons = ends.reasons.astype(str)
            reasons = np.zeros(size, ended_reasons.dtype)
            reasons[ends.slots] = ended_reasons
            runner.restart_games(ends.slots, self.np_random)
        final_info = {"outcome": outcomes, "_outcome": has_ended.copy(), "reason": reasons, "_reason": has_ended.copy()}
        info = {
            "final_obs": final_observations,
            "_final_obs": has_ended,
            "final_info": final_info,
            "_final_info": has_ended.copy(),
            **self._make_mask_info(),
        }
        return self._stack_observations(), rewards, has_ended & ~truncated, truncated, info

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the flat masks, shape `[num_envs, choice_count]`, for sb3-contrib's MaskablePPO."""
        return self._runner.get_flat_masks()

    def render(self) -> tuple[Rendering, ...]:  # type: ignore[override]
        return tuple(map(self._runner.render, range(self.num_envs)))

    def _stack_observations(self) -> Observation:
        if self._runner.has_array_observations:
            return self._runner.observations.copy()
        space = self.single_observation_space
        batch: Observation = create_empty_array(space, self.num_envs)
        return concatenate(space, list(self._runner.observations), batch)

    def _make_mask_info(self) -> Info:
        masks = self._runner.stack_masks()
        return {} if masks is None else {"action_mask": masks, "_action_mask": np.ones(self.num_envs, np.bool_)}


def _make_info(outcome: str, reason: str, mask: ActionMask) -> Info:
    info: Info = {"outcome": outcome, "reason": reason}
    if mask is not None:
        info["action_mask"] = copy.deepcopy(mask)
    return info
