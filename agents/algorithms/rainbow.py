"""Rainbow: C51 with a dueling, noisy head and prioritised replay."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import (
    ADAM_DEFAULTS,
    AlgorithmSpec,
    make_base_network_config,
)
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm


class RainbowSpec(AlgorithmSpec):
    name = "rainbow"
    summary = "C51, dueling, noisy layers and prioritised replay"
    defaults: Mapping[str, Any] = {
        **ADAM_DEFAULTS,
        "prioritised": True,
        "epsilon": 0.0,
        "epsilon_end": 0.0,
        "n_step": 3,
        "batch_size": 256,
        "games": 256,
    }

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return dataclasses.replace(
            make_base_network_config("q_network", settings),
            dueling_baseline=None if settings.dueling_baseline == "none" else settings.dueling_baseline,
            atom_count=settings.atoms,
            value_limit=settings.value_limit,
        )

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from tianshou.algorithm.modelfree.c51 import C51Policy
        from tianshou.utils.net.discrete import NoisyLinear

        from arena.agents.algorithms.dqn_update import Rainbow
        from arena.agents.networks.factory import make_network

        settings = context.settings
        network = make_network(
            context.network_config, context.encoder.io_spec, context.network_factory, head_type=NoisyLinear
        )
        policy = C51Policy(
            network, context.action_space, None, settings.atoms, -settings.value_limit, settings.value_limit
        )
        return Rainbow(context, policy=policy)


RAINBOW = RainbowSpec()
