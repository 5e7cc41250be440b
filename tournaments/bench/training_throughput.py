"""Training throughput, against stock Tianshou and a plain PyTorch loop with the same settings, on one thread."""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net
from torch import Tensor, nn

from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.networks.torch_ops import compute_masked_argmax
from arena.agents.settings import TrainSettings
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner
from arena.agents.training.workers import RolloutWorkers
from arena.game import Game
from arena.opponents import gym_env
from arena.opponents.builtin.registry import get_player_registry
from arena.runtime.torch_config import configure_torch
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates

_EPSILON = 0.1


def measure_training(game: Game, scale: float) -> Iterator[Measurement]:
    """Measure the default learner, and the same with Adam.

    Both baselines use Adam. The default optimiser costs more per step, and needs fewer steps.
    """
    adam_settings = make_train_settings(game, optimiser="adam")
    with configure_torch(1):
        default_rate, adam_rate, tianshou_rate, plain_rate = measure_rates(
            3 * scale,
            make_training_workload(make_train_settings(game)),
            make_training_workload(adam_settings),
            _make_tianshou_workload(adam_settings),
            _PlainDqn(adam_settings).step,
        )
    yield Measurement("training", default_rate, "Tianshou", tianshou_rate, target=15)
    yield Measurement("training", default_rate, "bare loop", plain_rate, target=0.8)
    yield Measurement("training, Adam", adam_rate, "bare loop", plain_rate, target=0.8)


def make_train_settings(game: Game, **overrides: object) -> TrainSettings:
    """Return the default settings for training against the game's first evaluation opponent."""
    opponent = get_player_registry(game).evaluation_opponents[game.roles[1]][0]
    return apply_defaults({"game": game.name, "opponent": opponent, **overrides})


def make_training_workload(settings: TrainSettings, workers: RolloutWorkers | None = None) -> Workload:
    """Return a workload of one step of the arena's learner, halfway through its schedules."""
    learner = Learner(TrainingContext(settings, Path.cwd()), str(settings.role), workers=workers)

    def step_learner() -> int:
        learner.update_schedules(0.5, 0)
        learner.step()
        return settings.games

    return step_learner


def _make_tianshou_workload(settings: TrainSettings) -> Workload:
    """Return a workload that uses Tianshou's own network, collector, buffer, vector environment and trainer."""
    envs = DummyVectorEnv([lambda: gym_env(settings.game, settings.opponent[0])] * settings.games)
    (input_size,) = envs.observation_space[0].shape
    action_space = envs.action_space[0]
    model = Net(
        state_shape=input_size,
        action_shape=int(action_space.n),
        hidden_sizes=settings.hidden,
        dueling_param=({"hidden_sizes": []}, {"hidden_sizes": []}),
    )
    algorithm = DQN(
        policy=DiscreteQLearningPolicy(model=model, action_space=action_space, eps_training=_EPSILON),
        optim=AdamOptimizerFactory(lr=settings.lr),
        gamma=settings.gamma,
        n_step_return_horizon=settings.n_step,
        target_update_freq=round(1 / settings.tau),
    )
    buffer = VectorReplayBuffer(settings.buffer_size, settings.games)
    trainer = algorithm.create_trainer(
        OffPolicyTrainerParams(
            training_collector=Collector(algorithm, envs, buffer, exploration_noise=True),
            epoch_num_steps=settings.games,
            collection_step_num_env_steps=settings.games,
            update_step_num_gradient_steps_per_sample=settings.updates / settings.games,
            batch_size=settings.batch_size,
            max_epochs=10**9,
            verbose=False,
            show_progress=False,
        )
    )
    trainer.reset()

    def run_epoch() -> int:
        trainer.execute_epoch()
        return settings.games

    return run_epoch


class _PlainDqn:
    """A dueling double DQN with n-step returns in plain PyTorch, on the arena's vector environment."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self._env = gym_env(settings.game, settings.opponent[0], num_envs=settings.games)
        self._current_observations = torch.from_numpy(self._env.reset(seed=0)[0])
        input_size = self._current_observations.shape[1]
        self._action_count = int(self._env.single_action_space.n)
        layers: list[nn.Module] = []
        for layer_inputs, layer_outputs in itertools.pairwise([input_size, *settings.hidden]):
            layers += [nn.Linear(layer_inputs, layer_outputs), nn.ReLU(inplace=True)]
        # Output 0 is the state value, and the others are the advantages.
        self._online = nn.Sequential(*layers, nn.Linear(settings.hidden[-1], 1 + self._action_count))
        self._target = copy.deepcopy(self._online)
        self._optimiser = torch.optim.Adam(self._online.parameters(), settings.lr, fused=True)
        self._step_count = 0
        # The replay buffer. Each tensor's leading shape is [row_count, games].
        self._row_count = settings.buffer_size // settings.games
        self._observations = torch.zeros(self._row_count, settings.games, input_size)
        self._actions = torch.zeros(self._row_count, settings.games, dtype=torch.long)
        self._rewards = torch.zeros(self._row_count, settings.games)
        self._continues = torch.zeros(self._row_count, settings.games)

    def step(self) -> int:
        """Step every game, make one gradient update, and return the number of decisions."""
        self._collect_transitions()
        if self._step_count > self._settings.n_step:
            self._update_networks()
        return self._settings.games

    @torch.no_grad()
    def _collect_transitions(self) -> None:
        env_count = self._settings.games
        actions = compute_masked_argmax(self._online(self._current_observations)[:, 1:])
        actions = torch.where(
            torch.rand(env_count) < _EPSILON, torch.randint(self._action_count, (env_count,)), actions
        )
        next_observations, rewards, terminated, _, _ = self._env.step(actions.numpy())
        row = self._step_count % self._row_count
        self._observations[row] = self._current_observations
        self._actions[row] = actions
        self._rewards[row] = torch.from_numpy(rewards)
        self._continues[row] = torch.from_numpy(~terminated)
        self._current_observations = torch.from_numpy(next_observations)
        self._step_count += 1

    def _update_networks(self) -> None:
        settings = self._settings
        oldest_step = max(0, self._step_count - self._row_count)
        steps = torch.randint(oldest_step, self._step_count - settings.n_step, (settings.batch_size,))
        slots = torch.randint(settings.games, (settings.batch_size,))
        targets = self._compute_targets(steps, slots)
        rows = steps % self._row_count
        q_values = self._compute_q_values(self._online, self._observations[rows, slots], self._actions[rows, slots])
        loss = (q_values - targets).square().mean()
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(self._target.parameters()), list(self._online.parameters()), settings.tau)

    @torch.no_grad()
    def _compute_targets(self, steps: Tensor, slots: Tensor) -> Tensor:
        """Return the n-step double-Q targets of the transitions at `steps` and `slots`, all of shape `[batch_size]`."""
        settings = self._settings
        returns = torch.zeros(settings.batch_size)
        discounts = torch.ones(settings.batch_size)
        for offset in range(settings.n_step):
            rows = (steps + offset) % self._row_count
            returns += discounts * self._rewards[rows, slots]
            discounts *= settings.gamma * self._continues[rows, slots]
        final_observations = self._observations[(steps + settings.n_step) % self._row_count, slots]
        greedy_actions = compute_masked_argmax(self._online(final_observations)[:, 1:])
        return returns + discounts * self._compute_q_values(self._target, final_observations, greedy_actions)

    def _compute_q_values(self, network: nn.Module, observations: Tensor, actions: Tensor) -> Tensor:
        outputs: Tensor = network(observations)
        values, advantages = torch.split(outputs, [1, self._action_count], dim=1)
        return (values + advantages.gather(1, actions[:, None]) - advantages.mean(1, keepdim=True))[:, 0]
