"""The base class of the PyTorch networks."""

from torch import Tensor, nn

from arena.agents.networks.array_ops import Array, Masks
from arena.agents.networks.policies import Policy, UniformSamples
from arena.agents.networks.torch_ops import TORCH_OPS


class Network(nn.Module):
    """A trainable `Backend`. Its methods evaluate `policy`, which a critic does not have, and are documented there."""

    ops = TORCH_OPS
    policy: Policy

    @property
    def is_stochastic(self) -> bool:
        return self.policy.is_stochastic

    def compute_outputs(self, observations: Array) -> Tensor:
        """Map observations, shape `[batch_size, input_size]`, to raw outputs, shape `[batch_size, output_size]`."""
        raise NotImplementedError

    def select_actions(
        self, observations: Array, masks: Masks = None, uniform_samples: UniformSamples = None
    ) -> Tensor:
        actions: Tensor = self.policy.select_actions(observations, masks, uniform_samples)
        return actions

    def compute_action_values(self, observations: Array) -> Tensor:
        values: Tensor = self.policy.compute_action_values(observations)
        return values

    def compute_action_probabilities(self, observations: Array, masks: Masks = None) -> Tensor:
        probabilities: Tensor = self.policy.compute_action_probabilities(observations, masks)
        return probabilities

    def compute_hidden_states(self, inputs: Array) -> Tensor | None:
        """Return a GRU's hidden states after `inputs`, shape `[batch_size, recurrent_size]`, or None without one."""
        return None

    def to_env_units(self, actions: Array) -> Array:
        return self.policy.to_env_units(actions)

    def get_weights(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores. A noisy layer is stored as its mean."""
        return {
            key.replace("mu_W", "weight").replace("mu_bias", "bias"): tensor
            for key, tensor in self.state_dict().items()
            if not key.startswith(("head.sigma_", "head.eps_"))
        }
