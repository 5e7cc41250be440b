"""Playing a checkpoint that needs PyTorch: that of a user's network or algorithm."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from arena.agents.networks.array_ops import NUMPY_OPS, Array, Masks
from arena.agents.networks.base import Network
from arena.agents.networks.policies import Policy, UniformSamples
from arena.chance import derive_key
from arena.runtime.torch_config import configure_torch, pad_rows

if TYPE_CHECKING:
    from arena.agents.algorithms.policy_adapter import PolicyAdapter


class TorchBackend:
    """A PyTorch network as a `Backend` on NumPy arrays."""

    ops = NUMPY_OPS

    def __init__(self, network: Network) -> None:
        self._network = network

    def compute_outputs(self, observations: Array) -> Array:
        return _call_padded(self._network.compute_outputs, observations)

    def get_parameter(self, target: str) -> Array:
        return self._network.get_parameter(target).detach().numpy()


class CustomAlgorithmPolicy(Policy):
    """The Tianshou policy of a user's algorithm. It may sample from PyTorch's generator."""

    is_stochastic = True
    has_probabilities = False

    def __init__(self, adapter: "PolicyAdapter", mask_size: int) -> None:
        """A policy that was trained with masks always receives them. `mask_size` is their width, or 0 if it was not."""
        self._adapter = adapter
        self._mask_size = mask_size

    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        assert uniform_samples is not None
        if masks is None and self._mask_size:
            masks = np.ones((len(observations), self._mask_size), np.bool_)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(derive_key(uniform_samples.tobytes()))
            padded_masks = None if masks is None else pad_rows(masks, masks.dtype)
            return _call_padded(self._adapter.select_actions, observations, padded_masks)

    def compute_action_values(self, observations: Array) -> Array:
        return _call_padded(self._adapter.compute_action_values, observations)


def _call_padded(function: Callable[..., Array], observations: NDArray[Any], *arguments: object) -> Array:
    with configure_torch(1), torch.inference_mode():  # More threads gain nothing, and compete with the other workers.
        result = function(pad_rows(observations, np.dtype(np.float32)), *arguments)
    return (result.numpy() if isinstance(result, torch.Tensor) else result)[: len(observations)]
