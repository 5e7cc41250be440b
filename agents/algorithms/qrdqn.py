"""Quantile regression DQN."""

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


class QrDqnSpec(AlgorithmSpec):
    name = "qrdqn"
    summary = "quantile regression DQN"
    defaults: Mapping[str, Any] = {**ADAM_DEFAULTS, "atoms": 8, "batch_size": 256}

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return dataclasses.replace(make_base_network_config("q_network", settings), atom_count=settings.atoms)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from arena.agents.algorithms.dqn_update import QuantileDqn, QuantilePolicy

        policy = QuantilePolicy(model=context.network(), action_space=context.action_space)
        return QuantileDqn(context, policy=policy, num_quantiles=context.settings.atoms)


QRDQN = QrDqnSpec()
