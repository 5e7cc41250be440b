"""Tianshou's PPO, with action masks and a KL penalty toward a slowly moving copy of the policy (the magnet).

The penalty is that of magnetic mirror descent (Sokota and others, 2023). Without it, self-play cycles.
"""

import copy
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import SimpleLossTrainingStats

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.sequences import Minibatch, sample_sequence_minibatches
from arena.agents.algorithms.tianshou_adapter import StochasticNetworkPolicy, copy_buffers, split_policy_inputs
from arena.agents.networks.actor_critic import ActionDistribution, Critic, StochasticActor


class Ppo(PPO):
    def __init__(self, context: AlgorithmContext) -> None:
        settings = context.settings
        actor = context.network()
        super().__init__(
            policy=StochasticNetworkPolicy(actor, context.action_space),
            critic=Critic(context.network_config, context.encoder.io_spec, context.network_factory),
            optim=context.optimiser(),
            eps_clip=settings.clip,
            ent_coef=settings.entropy,
            gae_lambda=settings.gae_lambda,
            gamma=settings.gamma,
        )
        self._sequence_length = settings.sequence_length
        self._magnet_weight = settings.magnet
        self._magnet_tau = settings.magnet_tau
        self.magnet: Any = copy.deepcopy(actor).requires_grad_(False) if settings.magnet else None

    def train(self, mode: bool = True) -> Self:
        """Skip the built-in layers, which have no modes: Tianshou would traverse them twice in each update."""
        return self if self.critic.own is None else super().train(mode)

    @torch.no_grad()
    def _preprocess_batch(self, batch: Any, buffer: Any, indices: Any) -> Any:
        """Compute Tianshou's returns and advantages in one pass, reusing the value of each successor in the batch."""
        values = self.critic(batch.obs)[:, 0].cpu().numpy()
        next_values = np.roll(values, -1)
        batch.is_last = buffer.next(indices) == indices
        needs_bootstrap = batch.is_last & ~batch.terminated
        if needs_bootstrap.any():
            next_observations = buffer.get_next_observations(indices[needs_bootstrap])
            next_values[needs_bootstrap] = self.critic(next_observations)[:, 0].cpu().numpy()
        batch.returns, batch.adv = self.compute_episodic_return(
            batch, buffer, indices, next_values, values, self.gamma, self.gae_lambda
        )
        return batch

    def _update_with_batch(self, batch: Any, batch_size: int | None, repeat: int) -> Any:
        actor = self.policy.actor
        assert isinstance(actor, StochasticActor)
        device = next(self.parameters()).device
        observation_array, mask_array = split_policy_inputs(batch.obs)
        observations = torch.as_tensor(observation_array, device=device)
        masks = None if mask_array is None else torch.as_tensor(mask_array, device=device)
        discrete_actions, continuous_actions = actor.split_actions(torch.as_tensor(batch.act, device=device))
        normalised = (batch.adv - batch.adv.mean()) / (batch.adv.std() + 1e-8)
        advantages = torch.as_tensor(normalised, dtype=torch.float32, device=device)
        returns = torch.as_tensor(batch.returns, dtype=torch.float32, device=device)
        with torch.no_grad():
            old_distribution = actor.compute_distribution(observations, masks)
            old_log_probs = old_distribution.log_prob(discrete_actions, continuous_actions)
            magnet = self.magnet.compute_distribution(observations, masks) if self.magnet else None
        total_value_loss = torch.zeros((), device=device)
        minibatch_count = max(1, len(observations) // (batch_size or len(observations)))
        for _ in range(repeat):
            for minibatch in self._sample_minibatches(batch, minibatch_count):
                rows = minibatch.rows.to(device)
                inputs = observations[rows]
                if actor.gru and minibatch.batch_sizes:
                    inputs = actor.gru.unroll_sequences(inputs, minibatch.batch_sizes)
                row_advantages = advantages[rows]
                distribution = actor.compute_distribution(inputs, None if masks is None else masks[rows])
                log_probs = distribution.log_prob(discrete_actions[rows], continuous_actions[rows])
                ratios = (log_probs - old_log_probs[rows]).exp()
                surrogate = torch.min(
                    ratios * row_advantages, ratios.clamp(1 - self.eps_clip, 1 + self.eps_clip) * row_advantages
                )
                row_magnet = _select_rows(magnet, rows) if magnet else None
                value_loss = (self.critic(inputs)[:, 0] - returns[rows]).square().mean()
                self.optim.step(
                    self.vf_coef * value_loss
                    - surrogate.mean()
                    + distribution.compute_regularization(self.ent_coef, self._magnet_weight, row_magnet)
                )
                total_value_loss += value_loss.detach()
        if self.magnet:
            for magnet_parameter, parameter in zip(self.magnet.parameters(), actor.parameters(), strict=True):
                magnet_parameter.lerp_(parameter.detach(), self._magnet_tau)
            copy_buffers(self.magnet, actor)
        return SimpleLossTrainingStats(loss=total_value_loss.item() / (repeat * minibatch_count))

    def _sample_minibatches(self, batch: Any, minibatch_count: int) -> Iterable[Minibatch]:
        if self.policy.actor.gru:
            return sample_sequence_minibatches(batch.is_last, self._sequence_length, minibatch_count)
        return map(Minibatch, torch.randperm(len(batch.is_last)).tensor_split(minibatch_count))


def _select_rows(distribution: ActionDistribution, rows: torch.Tensor) -> ActionDistribution:
    means = None if distribution.means is None else distribution.means[rows]
    return ActionDistribution([column[rows] for column in distribution.log_probabilities], means, distribution.log_stds)
