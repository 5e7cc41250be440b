"""The update rule of tabular Q-learning."""

from typing import Any

import torch
from tianshou.algorithm.algorithm_base import OffPolicyAlgorithm
from tianshou.algorithm.modelfree.reinforce import SimpleLossTrainingStats

from arena.agents.algorithms.dqn_update import QLearningPolicy
from arena.agents.settings import TrainSettings


class TabularQ(OffPolicyAlgorithm[Any]):
    """Q-learning. Transitions of one batch that share a cell and an action update it by their mean TD error."""

    def __init__(self, policy: QLearningPolicy, settings: TrainSettings) -> None:
        super().__init__(policy=policy)
        self.learning_rate = settings.lr
        self._gamma = settings.gamma
        self._n_step = settings.n_step

    def _target_q(self, buffer: Any, indices: Any) -> Any:
        return self.policy.model(buffer.obs_next[indices])[0].amax(1)

    def _preprocess_batch(self, batch: Any, buffer: Any, indices: Any) -> Any:
        return self.compute_nstep_return(batch, buffer, indices, self._target_q, self._gamma, self._n_step)

    def _update_with_batch(self, batch: Any) -> SimpleLossTrainingStats:
        table = self.policy.model
        flat_values = table.values.view(-1)
        actions = torch.as_tensor(batch.act, device=flat_values.device)
        indices = table.compute_row_indices(batch.obs) * table.values.shape[1] + actions
        td_errors = batch.returns.flatten() - flat_values[indices]
        _, inverse, counts = indices.unique(return_inverse=True, return_counts=True)
        flat_values.index_add_(0, indices, self.learning_rate * td_errors * batch.pop("weight", 1.0) / counts[inverse])
        batch.weight = td_errors
        return SimpleLossTrainingStats(loss=td_errors.square().mean().item())
