"""AlphaZero's update: supervised learning of the search's policies and values."""

from typing import Any

import torch
from tianshou.algorithm.algorithm_base import OffPolicyAlgorithm
from tianshou.algorithm.modelfree.reinforce import SimpleLossTrainingStats
from torch.nn import functional

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.tianshou_adapter import StochasticNetworkPolicy
from arena.agents.networks.torch_ops import apply_action_mask


class AlphaZero(OffPolicyAlgorithm[Any]):
    def __init__(self, context: AlgorithmContext) -> None:
        super().__init__(policy=StochasticNetworkPolicy(context.network(), context.action_space))
        self._optimiser = self._create_optimizer(self.policy, context.optimiser())
        self._value_limit = context.settings.value_limit

    def update(self, buffer: Any, sample_size: int | None) -> SimpleLossTrainingStats:
        """Make one optimiser step on `sample_size` samples of a `SampleBuffer`."""
        self.policy.actor.training = True  # Only a user's network has modes, and it follows this flag.
        stats = self._update_with_batch(buffer.draw_samples(sample_size))
        self.policy.actor.training = False
        return stats

    def _update_with_batch(self, batch: Any) -> SimpleLossTrainingStats:
        """Learn `SearchSamples` by cross-entropy. A value is read as the probability of the highest payoff."""
        network = self.policy.actor
        outputs = network.compute_outputs(torch.from_numpy(batch.observations).float())
        logits, value_logits = outputs.tensor_split([batch.masks.shape[1]], dim=1)
        policies = torch.from_numpy(batch.policies).to(outputs)
        policy_loss = functional.cross_entropy(apply_action_mask(logits, batch.masks), policies)
        probabilities = (torch.from_numpy(batch.values).to(outputs) / self._value_limit).clip(-1, 1) / 2 + 0.5
        value_loss = functional.binary_cross_entropy_with_logits(2 * value_logits, probabilities)
        loss = policy_loss + self._value_limit * value_loss  # So an error of one unit has one gradient at any limit.
        self._optimiser.step(loss)
        return SimpleLossTrainingStats(loss=loss.item())
