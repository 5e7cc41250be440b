"""DDPG, for bounded continuous actions."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import (
    ADAM_DEFAULTS,
    AlgorithmSpec,
    ScheduleValues,
    make_base_network_config,
)
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm

_MIN_NOISE_STD = 0.1


class DdpgSpec(AlgorithmSpec):
    name = "ddpg"
    summary = "DDPG, where a role has a continuous action"
    defaults: Mapping[str, Any] = {
        **ADAM_DEFAULTS,
        "lr": 5e-4,
        "batch_size": 256,
        "games": 1024,
        "n_step": 3,
        "gamma": 0.99,
        "mirror": False,
    }
    encoding: Mapping[str, str] = {"action": "continuous"}

    def check_spaces(self, game: Game, entry_role: str, io_spec: NetworkIOSpec) -> None:
        if any(io_spec.action_counts) or not all(map(math.isfinite, io_spec.low + io_spec.high)):
            raise ArenaError(
                f"{self.name} needs bounded continuous actions, which {entry_role} in {game.name} does not have"
            )

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return make_base_network_config("deterministic_actor", settings)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from tianshou.algorithm.modelfree import ddpg
        from tianshou.exploration import GaussianNoise

        from arena.agents.networks.actor_critic import Critic

        settings = context.settings
        io_spec = context.encoder.io_spec
        actor: Any = context.network()
        critic = Critic(context.network_config, io_spec, context.network_factory, action_size=io_spec.output_size)
        policy = ddpg.ContinuousDeterministicPolicy(
            actor=actor, action_space=io_spec.make_spaces()[1], exploration_noise=GaussianNoise()
        )
        return ddpg.DDPG(
            policy=policy,
            policy_optim=context.optimiser(),
            critic=critic,
            critic_optim=context.optimiser(),
            tau=settings.tau,
            gamma=settings.gamma,
            n_step_return_horizon=settings.n_step,
        )

    def apply_schedule(self, algorithm: Any, values: ScheduleValues) -> None:
        from tianshou.exploration import GaussianNoise

        algorithm.policy.set_exploration_noise(GaussianNoise(sigma=max(values.epsilon, _MIN_NOISE_STD)))


DDPG = DdpgSpec()
