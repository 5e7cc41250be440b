"""Tianshou's Q-learning algorithms, with soft target updates and less overhead per batch."""

from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from tianshou.algorithm import DQN, QRDQN, RainbowDQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.qrdqn import QRDQNPolicy
from tianshou.data import to_numpy

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.tianshou_adapter import SoftTargetMixin, make_batch, split_policy_inputs
from arena.agents.networks.torch_ops import apply_action_mask, compute_masked_argmax
from arena.runtime.action_codecs import sample_indices


class QLearningPolicy(DiscreteQLearningPolicy[Any]):
    """Tianshou's epsilon-greedy policy, without the validation of its batches."""

    def forward(self, batch: Any, state: Any = None, model: Any = None) -> Any:
        observations, masks = split_policy_inputs(batch.obs)
        logits = (self.model if model is None else model)(observations)[0]
        actions = compute_masked_argmax(self.compute_q_value(logits, None), masks)
        return make_batch(logits=logits, act=to_numpy(actions), state=None)

    def add_exploration_noise(self, act: Any, batch: Any) -> Any:
        (random_rows,) = (np.random.rand(len(act)) < self.eps_training).nonzero()
        masks = split_policy_inputs(batch.obs)[1]
        action_count = int(cast(Any, self.action_space).n)
        row_masks = None if masks is None else masks[random_rows]
        act[random_rows] = sample_indices(np.random.rand(len(random_rows)), action_count, row_masks)
        return act


class QuantilePolicy(QLearningPolicy, QRDQNPolicy):
    pass


class _QLearningMixin(SoftTargetMixin):
    def __init__(self, context: AlgorithmContext, **options: Any) -> None:
        settings = context.settings
        super().__init__(
            tau=settings.tau,
            optim=context.optimiser(),
            target_update_freq=settings.target_every,
            gamma=settings.gamma,
            n_step_return_horizon=settings.n_step,
            **options,
        )


class Dqn(_QLearningMixin, DQN[Any]):
    model_old: Any

    def _target_q(self, buffer: Any, indices: Any) -> torch.Tensor:
        """Return Tianshou's bootstrap values, shape `[batch_size]`, without building its three batches."""
        values = self._compute_state_values(*split_policy_inputs(buffer.get_next_observations(indices)))
        signs = buffer.get_next_signs(indices)
        return values if signs is None else values * torch.as_tensor(signs, device=values.device)

    def _compute_state_values(self, observations: NDArray[np.float32], masks: NDArray[np.bool_] | None) -> torch.Tensor:
        inputs = torch.from_numpy(observations)
        values: torch.Tensor = self.model_old.module(inputs)[0]
        if self.policy.model.is_stochastic:  # The expected value under the softmax policy, not the maximum.
            network = self.policy.model if self.is_double else self.model_old.module
            return values.mul(network.compute_action_probabilities(inputs, masks)).sum(1)
        if not self.is_double:
            return apply_action_mask(values, masks).amax(1)
        return values.gather(1, self.policy.model.select_actions(inputs, masks)[:, None])[:, 0]

    def train(self, mode: bool = True) -> Self:
        """Skip the built-in layers, which have no modes: Tianshou would traverse them twice in each update."""
        return self if self.policy.model.own is None else super().train(mode)


class QuantileDqn(_QLearningMixin, QRDQN[Any]):
    pass


class Rainbow(_QLearningMixin, RainbowDQN):
    pass
