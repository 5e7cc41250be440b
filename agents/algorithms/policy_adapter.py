"""Selecting actions with any Tianshou policy."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.data import Batch, to_numpy
from tianshou.utils.net.discrete import NoisyLinear

from arena.agents.algorithms.tianshou_adapter import StochasticNetworkPolicy, make_batch, make_policy_inputs
from arena.agents.networks.base import Network
from arena.errors import ArenaError

type Masks = NDArray[np.bool_] | None

_RECURRENT_ERROR = (
    "the network is recurrent, and transitions are learned one at a time: use --frame-stack, or ppo's --recurrent gru"
)


class PolicyAdapter:
    """An algorithm's policy as a function of observations `[batch_size, input_size]` and optional action masks.

    Attributes:
        network: The policy's built-in network, if it has one.
    """

    def __init__(self, algorithm: Any, has_masks: bool) -> None:
        if any(isinstance(module, torch.nn.RNNBase | torch.nn.RNNCellBase) for module in algorithm.modules()):
            raise ArenaError(_RECURRENT_ERROR)
        policy = algorithm.policy
        self._algorithm = algorithm
        self._policy = policy
        self._noisy_layers = [module for module in policy.modules() if isinstance(module, NoisyLinear)]
        self.network = next((module for module in policy.children() if isinstance(module, Network)), None)
        has_q_network = isinstance(getattr(policy, "model", None), Network)
        self._calls_network_directly = has_q_network or isinstance(policy, StochasticNetworkPolicy)
        self._supports_masks = self._calls_network_directly or isinstance(policy, DiscreteQLearningPolicy)
        if has_masks:
            self.enable_masks()

    def enable_masks(self) -> None:
        """Make the policy obey action masks from now on."""
        if not self._supports_masks:
            _add_mask_support(self._algorithm)
            self._supports_masks = True

    def select_actions(self, observations: NDArray[Any], masks: Masks = None) -> NDArray[Any]:
        """Return actions without exploration, in the game's units."""
        return self._to_env_units(self._run_policy(observations, masks))

    def compute_action_values(self, observations: NDArray[Any]) -> torch.Tensor:
        """Return action values, shape `[batch_size, action_count]`."""
        if not isinstance(self._policy, DiscreteQLearningPolicy):
            raise ArenaError(f"a {type(self._policy).__name__} does not learn the values of actions")
        return self._policy.compute_q_value(self._policy.model(observations)[0], None)

    @torch.no_grad()
    def select_exploratory_actions(
        self, observations: NDArray[Any], masks: Masks = None
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return actions with exploration: in the policy's units, and in the game's."""
        for layer in self._noisy_layers:  # Tianshou disables these while collecting, so Rainbow would never explore.
            layer.training = True
            layer.sample()
        actions = self._run_policy(observations, masks)
        for layer in self._noisy_layers:
            layer.training = False
        policy = self._policy
        batch = make_batch(obs=make_batch(obs=observations, mask=masks), info=None)
        noisy_actions = policy.add_exploration_noise(actions, batch)
        if noisy_actions is not actions and isinstance(space := policy.action_space, spaces.Box):
            bounds = (-1, 1) if policy.action_scaling else (space.low, space.high)
            noisy_actions = noisy_actions.clip(*bounds)
        return noisy_actions, self._to_env_units(noisy_actions)

    @torch.no_grad()
    def compute_hidden_states(self, inputs: NDArray[Any]) -> NDArray[np.float32] | None:
        """As `Network.compute_hidden_states`."""
        hidden_states = self.network.compute_hidden_states(inputs) if self.network else None
        return None if hidden_states is None else hidden_states.cpu().numpy()

    def _run_policy(self, observations: NDArray[Any], masks: Masks) -> Any:
        if self._calls_network_directly and self.network:
            return to_numpy(self.network.select_actions(np.require(observations, np.float32, "W"), masks))
        if masks is not None:
            self.enable_masks()
        output = self._policy(make_batch(obs=make_policy_inputs(observations, masks), info=make_batch()))
        state = output.get("state")
        if isinstance(state, torch.Tensor | np.ndarray) or (isinstance(state, Batch) and state.keys()):
            raise ArenaError(_RECURRENT_ERROR)
        return to_numpy(output.act)

    def _to_env_units(self, actions: NDArray[Any]) -> NDArray[Any]:
        policy = self._policy
        if policy.action_bound_method == "clip" and not policy.action_scaling:  # Tianshou would clip them to [-1, 1].
            return actions
        env_actions: NDArray[Any] = policy.map_action(actions)
        return env_actions


def _add_mask_support(algorithm: Any) -> None:
    """Mask the logits of a policy gradient algorithm, and strip the masks from its networks' inputs."""
    policy = algorithm.policy
    if not isinstance(policy, ProbabilisticActorPolicy) or not isinstance(policy.action_space, spaces.Discrete):
        raise ArenaError(f"this game has action masks, which a {type(policy).__name__} does not support")
    make_unmasked_distribution: Any = policy.dist_fn
    latest_masks: Masks = None

    def strip_masks(module: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal latest_masks
        inputs = arguments[0]
        has_masks = isinstance(inputs, Batch)
        if module is policy.actor:
            latest_masks = inputs.mask if has_masks else None
        return (inputs.obs, *arguments[1:]) if has_masks else arguments

    def make_distribution(outputs: Any) -> Any:
        distribution = make_unmasked_distribution(outputs)
        if latest_masks is None:
            return distribution
        is_illegal = ~torch.as_tensor(latest_masks, dtype=torch.bool, device=distribution.logits.device)
        return torch.distributions.Categorical(logits=distribution.logits.masked_fill(is_illegal, -1e9))

    critics = (module for name, module in algorithm.named_children() if name.startswith("critic"))
    for module in {policy.actor, *critics}:
        module.register_forward_pre_hook(strip_masks)
    policy.dist_fn = make_distribution
