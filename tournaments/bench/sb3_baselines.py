"""The learners of Stable-Baselines3, on the arena's vector environment."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from arena.agents.settings import TrainSettings
from arena.agents.training.context import TrainingContext
from arena.opponents import gym_env
from arena.view import View

_MASKABLE_PPO_ENV_COUNT = 32
_MASKABLE_PPO_ROLLOUT_STEPS = 64


class BenchmarkLearner(NamedTuple):
    """A learner of any library.

    Attributes:
        step: Takes the number of decisions so far, collects and learns from some more, and returns their number.
        act: Returns the greedy actions for a batched view.
    """

    step: Callable[[int], int]
    act: Callable[[View], object]


def make_dqn(context: TrainingContext) -> BenchmarkLearner:
    """Return a DQN with the arena's network size, batch size, n-step returns, update rate and schedules."""
    settings = context.settings
    model = DQN(
        "MlpPolicy",
        _VecEnvAdapter(context, settings.games),
        learning_rate=_make_lr_schedule(settings),
        buffer_size=settings.buffer_size,
        learning_starts=4 * settings.batch_size,
        batch_size=settings.batch_size,
        tau=settings.tau,
        gamma=settings.gamma,
        train_freq=1,
        gradient_steps=settings.updates,
        n_steps=settings.n_step,
        target_update_interval=settings.games,
        exploration_fraction=0.2,
        exploration_initial_eps=settings.epsilon,
        exploration_final_eps=settings.epsilon_end,
        policy_kwargs={"net_arch": list(settings.hidden)},
        seed=settings.seed,
        device="cpu",
    )
    callback = _set_up_learning(model, settings)

    def step_learner(step_count: int) -> int:
        """Run one iteration of the loop in `DQN.learn`."""
        assert model.env and model.replay_buffer and isinstance(model.train_freq, TrainFreq)
        model.collect_rollouts(model.env, callback, model.train_freq, model.replay_buffer, None, model.learning_starts)
        if step_count > model.learning_starts:
            model.train(settings.updates, settings.batch_size)
        return settings.games

    return BenchmarkLearner(step_learner, _make_greedy_policy(model))


def make_ppo(context: TrainingContext) -> BenchmarkLearner:
    """Return a PPO with the arena's network size, rollout length, batch size, epochs and coefficients."""
    settings = context.settings
    model = PPO(
        "MlpPolicy",
        _VecEnvAdapter(context, settings.games),
        learning_rate=_make_lr_schedule(settings),
        n_steps=settings.rollout // settings.games,
        batch_size=settings.batch_size,
        n_epochs=settings.epochs,
        gamma=settings.gamma,
        gae_lambda=settings.gae_lambda,
        clip_range=settings.clip,
        ent_coef=settings.entropy,
        policy_kwargs={"net_arch": list(settings.hidden)},
        seed=settings.seed,
        device="cpu",
    )
    return BenchmarkLearner(_make_on_policy_step(model, settings, moves_per_env_step=1), _make_greedy_policy(model))


def make_maskable_ppo(context: TrainingContext) -> BenchmarkLearner:
    """Return a MaskablePPO for a turn-based game.

    It has its own defaults, which PettingZoo's tutorial uses, except that each rollout comes from 32 games at once.
    """
    env = _VecEnvAdapter(context, _MASKABLE_PPO_ENV_COUNT)
    model = MaskablePPO("MlpPolicy", env, n_steps=_MASKABLE_PPO_ROLLOUT_STEPS, seed=context.settings.seed, device="cpu")

    def act(view: View) -> object:
        return model.predict(view.observation.copy(), action_masks=view.action_mask.copy(), deterministic=True)[0]

    # One step of the environment is a move by each side, and the arena's learners count both.
    return BenchmarkLearner(_make_on_policy_step(model, context.settings, moves_per_env_step=2), act)


def _make_greedy_policy(model: BaseAlgorithm) -> Callable[[View], object]:
    return lambda view: model.predict(view.observation.copy(), deterministic=True)[0]


def _make_lr_schedule(settings: TrainSettings) -> Callable[[float], float]:
    return lambda progress_remaining: settings.lr_end + (settings.lr - settings.lr_end) * progress_remaining


def _set_up_learning(model: BaseAlgorithm, settings: TrainSettings) -> BaseCallback:
    assert settings.steps
    model.set_logger(Logger(None, []))  # The default logger creates a directory.
    return model._setup_learn(settings.steps)[1]


def _make_on_policy_step(
    model: PPO | MaskablePPO, settings: TrainSettings, moves_per_env_step: int
) -> Callable[[int], int]:
    callback = _set_up_learning(model, settings)

    def step_learner(step_count: int) -> int:
        """Run one iteration of the loop in `OnPolicyAlgorithm.learn`."""
        assert model.env and settings.steps
        model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
        model._update_current_progress_remaining(step_count, settings.steps)
        model.train()
        return moves_per_env_step * model.n_steps * model.n_envs

    return step_learner


class _VecEnvAdapter(VecEnv):
    """The arena's Gymnasium vector environment as a Stable-Baselines3 `VecEnv`."""

    def __init__(self, context: TrainingContext, env_count: int) -> None:
        settings = context.settings
        rules: dict[str, Any] = {"gamma": settings.gamma} if context.game.has_shaped_rewards else {}
        self._env = gym_env(settings.game, settings.opponent[0], num_envs=env_count, **rules)
        self._seed = settings.seed
        super().__init__(env_count, self._env.single_observation_space, self._env.single_action_space)

    def reset(self) -> VecEnvObs:
        observations: NDArray[np.float32] = self._env.reset(seed=self._seed)[0]
        return observations

    def step_async(self, actions: NDArray[np.int64]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, _, info = self._env.step(self._actions)
        infos: list[dict[str, object]] = [{}] * self.num_envs
        for slot in terminated.nonzero()[0]:
            infos[slot] = {"terminal_observation": info["final_obs"][slot]}
        return observations, rewards, terminated, infos

    def env_method(self, method_name: str, *args: object, **kwargs: object) -> list[object]:
        return list(getattr(self._env, method_name)())

    def get_attr(self, attr_name: str, indices: object = None) -> list[None]:
        """Return None for each game: the base class asks for `render_mode`, and MaskablePPO for `action_masks`."""
        return [None] * self.num_envs

    def set_attr(self, attr_name: str, value: object, indices: object = None) -> None:
        raise NotImplementedError(f"the games of a batch have no attribute {attr_name!r} to set")

    def env_is_wrapped(self, wrapper_class: object, indices: object = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._env.close()
