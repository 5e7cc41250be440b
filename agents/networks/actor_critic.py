"""The PyTorch networks of DDPG, PPO and AlphaZero."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from arena.agents.networks.array_ops import Array, Masks
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.custom import NetworkFactory
from arena.agents.networks.mlp import MlpNetwork
from arena.agents.networks.policies import DeterministicPolicy, PolicyValuePolicy, StochasticPolicy
from arena.agents.networks.recurrent import Gru
from arena.runtime.space_encoder import NetworkIOSpec

_INITIAL_STD = 0.5  # Of a continuous dimension, on the scale [-1, 1].
_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class ActionDistribution(NamedTuple):
    """Independent categorical and normal distributions, one for each dimension of an action.

    Attributes:
        log_probabilities: For each discrete dimension, shape `[batch_size, action_count]`.
        means: Of the continuous dimensions, shape `[batch_size, continuous_count]`, or None if there are none.
        log_stds: Their log standard deviations, shape `[continuous_count]`, or None.
    """

    log_probabilities: list[Tensor]
    means: Tensor | None
    log_stds: Tensor | None

    def log_prob(self, discrete_actions: Tensor, continuous_actions: Tensor) -> Tensor:
        """Return the log density of actions that `StochasticActor.split_actions` split, shape `[batch_size]`."""
        terms = [
            log_probabilities.gather(1, discrete_actions[:, dimension, None])[:, 0]
            for dimension, log_probabilities in enumerate(self.log_probabilities)
        ]
        if self.means is not None and self.log_stds is not None:
            z_scores = (continuous_actions - self.means) * (-self.log_stds).exp()
            terms.append(-(0.5 * z_scores.square() + self.log_stds + _HALF_LOG_TAU).sum(1))
        return sum(terms[1:], terms[0])

    def compute_regularization(
        self, entropy_weight: float, kl_weight: float, magnet: "ActionDistribution | None"
    ) -> Tensor:
        """Return `kl_weight * KL(self || magnet) - entropy_weight * entropy`, up to a constant, as a batch mean."""
        terms = []
        for dimension, log_probabilities in enumerate(self.log_probabilities):
            if magnet:
                weighted = (entropy_weight + kl_weight) * log_probabilities
                weighted = weighted - kl_weight * magnet.log_probabilities[dimension]
            else:
                weighted = entropy_weight * log_probabilities
            terms.append((log_probabilities.exp() * weighted).sum() / len(log_probabilities))
        if self.means is not None and self.log_stds is not None:
            terms.append(-entropy_weight * self.log_stds.sum())
            if magnet and magnet.means is not None and magnet.log_stds is not None:
                log_variance_ratios = 2 * (self.log_stds - magnet.log_stds)
                squared_distances = (self.means - magnet.means).square().mean(0) * (-2 * magnet.log_stds).exp()
                divergences = log_variance_ratios.exp() - log_variance_ratios - 1 + squared_distances
                terms.append(kl_weight / 2 * divergences.sum())
        return sum(terms[1:], terms[0])


class StochasticActor(MlpNetwork):
    """PPO's actor, for any action space. `gru` and `spread`, the log standard deviations, are `state_dict` keys."""

    policy: StochasticPolicy

    def __init__(
        self, config: NetworkConfig, io_spec: NetworkIOSpec, custom_factory: NetworkFactory | None = None
    ) -> None:
        super().__init__(config, io_spec, custom_factory, io_spec.output_size)
        self._initialise_near_zero()
        self.policy = StochasticPolicy(self, config, io_spec)
        self.gru = Gru(config, io_spec) if io_spec.recurrent_size else None
        if continuous_count := len(self.policy.continuous_dimensions):
            self.spread = nn.Linear(1, continuous_count)  # Not a bare parameter, since SOAP takes only linear layers.
            nn.init.zeros_(self.spread.weight)
            nn.init.constant_(self.spread.bias, math.log(_INITIAL_STD))

    def forward(self, obs: Array, state: object = None, info: object = None) -> tuple[ActionDistribution, None]:
        """Tianshou's model interface. `obs` is an array, or a batch with the fields `obs` and `mask`."""
        if isinstance(obs, np.ndarray | Tensor):
            return self.compute_distribution(obs, None), None
        return self.compute_distribution(obs.obs, obs.mask), None

    def compute_distribution(self, observations: Array, masks: Masks) -> ActionDistribution:
        all_logits, means, log_stds = self.policy.compute_parameters(observations, masks)
        return ActionDistribution([logits.log_softmax(1) for logits in all_logits], means, log_stds)

    def compute_hidden_states(self, inputs: Array) -> Tensor | None:
        return self.gru.compute_hidden_states(torch.as_tensor(inputs)) if self.gru else None

    def split_actions(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the discrete and the continuous dimensions of `actions`."""
        rows = actions.reshape(len(actions), -1)
        return rows[:, self.policy.discrete_dimensions].long(), rows[:, self.policy.continuous_dimensions].float()


class DeterministicActor(MlpNetwork):
    """DDPG's actor."""

    max_action = 1.0  # Tianshou reads this.

    def __init__(
        self, config: NetworkConfig, io_spec: NetworkIOSpec, custom_factory: NetworkFactory | None = None
    ) -> None:
        super().__init__(config, io_spec, custom_factory, io_spec.output_size)
        self._initialise_kaiming()
        self.policy = DeterministicPolicy(self, config, io_spec)

    def forward(self, obs: Array, state: object = None, info: object = None) -> tuple[Tensor, None]:
        return self.select_actions(obs), None

    def to_env_units(self, actions: Array) -> Array:
        return self.policy.to_env_units(torch.as_tensor(actions)).numpy()


class PolicyValueNetwork(MlpNetwork):
    """AlphaZero's network. A user's module that outputs only logits gets a head, like any other."""

    def __init__(
        self, config: NetworkConfig, io_spec: NetworkIOSpec, custom_factory: NetworkFactory | None = None
    ) -> None:
        super().__init__(config, io_spec, custom_factory, config.count_outputs(io_spec))
        for parameter in self.head.parameters():
            parameter.data *= 0.1  # The first searches then start from a uniform prior and an even game.
        self.policy = PolicyValuePolicy(self, config, io_spec)


class Critic(MlpNetwork):
    """The value of an observation or, with `action_size`, of an observation and an action."""

    def __init__(
        self,
        config: NetworkConfig,
        io_spec: NetworkIOSpec,
        custom_factory: NetworkFactory | None = None,
        action_size: int = 0,
    ) -> None:
        super().__init__(config, io_spec, custom_factory, 1, action_size=action_size)
        self._initialise_kaiming()

    def forward(self, obs: Array, act: Array | None = None) -> Tensor:
        """Return values, shape `[batch_size, 1]`. `obs` is an array, or a batch with the field `obs`."""
        return self.compute_outputs(obs if isinstance(obs, np.ndarray | Tensor) else obs.obs, act)
