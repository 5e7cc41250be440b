"""Every use of Tianshou's private attributes. Elsewhere, subclasses only override its protected methods."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from tianshou.algorithm import Algorithm, algorithm_base
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.data import Batch
from tianshou.data.utils import segtree
from tianshou.utils.lagged_network import LaggedNetworkCollection
from torch import nn

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.soap import Soap
from arena.agents.algorithms.spec import AlgorithmSpec, ScheduleValues
from arena.jit.cache import cache_library_functions

cache_library_functions(algorithm_base, segtree)  # Saves seconds of compilation in every run.


def make_batch(**fields: Any) -> Any:
    """Return a `Batch` without its validation, which costs more than a small network's forward pass."""
    batch = Batch.__new__(Batch)
    batch.__dict__.update(fields)
    return batch


def make_policy_inputs(observations: NDArray[Any], masks: NDArray[np.bool_] | None) -> Any:
    """Return float32 observations, or with `masks` a batch of `obs` and `mask`, as Tianshou's policies expect."""
    float_observations = np.require(observations, np.float32, "W")
    return float_observations if masks is None else make_batch(obs=float_observations, mask=masks)


def split_policy_inputs(inputs: Any) -> tuple[Any, Any]:
    """Return the observations and the masks, or None, that `make_policy_inputs` combined."""
    return (inputs.obs, inputs.mask) if isinstance(inputs, Batch) else (inputs, None)


def copy_buffers(target: nn.Module, source: nn.Module) -> None:
    """Copy the buffers of `source` into `target`, which has the same structure."""
    for target_buffer, source_buffer in zip(target.buffers(), source.buffers(), strict=True):
        target_buffer.copy_(source_buffer)


class StochasticNetworkPolicy(ProbabilisticActorPolicy):
    """A built-in network that returns its own action distribution, as a Tianshou policy."""

    actor: Any

    def __init__(self, actor: Any, action_space: Any) -> None:
        super().__init__(
            actor=actor,
            dist_fn=self._get_distribution,
            action_space=action_space,
            action_scaling=False,
            action_bound_method=None,
        )

    @staticmethod
    def _get_distribution(outputs: Any) -> Any:
        return outputs

    def map_action(self, act: Any) -> Any:
        return self.actor.to_env_units(act)


class TargetNetworks(LaggedNetworkCollection):
    """Target networks that also follow buffers, such as batch normalisation's statistics, which Tianshou's do not."""

    def __init__(self, original: LaggedNetworkCollection) -> None:
        super().__init__()
        self._lagged_network_pairs = original._lagged_network_pairs
        self._buffered_pairs = [pair for pair in self._lagged_network_pairs if list(pair.source.buffers())]

    def polyak_parameter_update(self, tau: float) -> None:
        super().polyak_parameter_update(tau)
        self.copy_buffers()

    def full_parameter_update(self) -> None:
        super().full_parameter_update()
        self.copy_buffers()

    def copy_buffers(self) -> None:
        """Copy every source's buffers. They are running averages already, so `tau` does not apply."""
        for pair in self._buffered_pairs:
            copy_buffers(pair.target, pair.source)


class SoftTargetMixin:
    """Polyak averaging with rate `tau` for Tianshou's Q-learning algorithms, which only copy the target network."""

    _lagged_networks: Any

    def __init__(self, *, tau: float, **options: Any) -> None:
        super().__init__(**options)
        self._tau = tau
        self._parameter_pairs: list[tuple[torch.Tensor, torch.Tensor]] = []

    def _update_lagged_network_weights(self) -> None:
        if not self._parameter_pairs:  # Listed at the first update, after the move to the device.
            (pair,) = self._lagged_networks._lagged_network_pairs
            parameters = zip(pair.target.parameters(), pair.source.parameters(), strict=True)
            self._parameter_pairs = [(target.data, source.data) for target, source in parameters]
        for target, source in self._parameter_pairs:
            target.lerp_(source, self._tau)
        self._lagged_networks.copy_buffers()


class AlgorithmAdapter:
    """Builds a Tianshou algorithm, which may wrap others, and gives access to its optimisers and target networks."""

    def __init__(self, spec: AlgorithmSpec, context: AlgorithmContext) -> None:
        self._spec = spec
        self._initial_rate = context.settings.lr
        self.algorithm: Any = spec.build(context).to(context.settings.device).eval()
        self.policy: Any = self.algorithm.policy
        self.policy.is_within_training_step = True
        self._components: list[Any] = [module for module in self.algorithm.modules() if isinstance(module, Algorithm)]
        self._target_networks: list[TargetNetworks] = []
        for component in self._components:
            if hasattr(component, "_lagged_networks"):
                component._lagged_networks = TargetNetworks(component._lagged_networks)
                self._target_networks.append(component._lagged_networks)
        self._optimisers = [wrapper._optim for component in self._components for wrapper in component._optimizers]
        self._schedulers = [scheduler for component in self._components for scheduler in component.lr_schedulers]
        self._initial_group_rates = [group["lr"] for group in self._list_parameter_groups()]

    def apply_schedule(self, values: ScheduleValues) -> None:
        """Set the scheduled hyperparameters. An algorithm with its own learning rate schedulers keeps its rates."""
        if not self._schedulers:
            for group, group_rate in zip(self._list_parameter_groups(), self._initial_group_rates, strict=True):
                group["lr"] = group_rate * values.learning_rate / self._initial_rate
        if hasattr(self.policy, "eps_training"):
            self.policy.eps_training = values.epsilon
        self._spec.apply_schedule(self.algorithm, values)

    def get_optimiser_name(self) -> Literal["soap", "adam", "own"]:
        """Return the value of the setting `optimiser` that describes the algorithm's optimisers."""
        optimiser_types = {type(optimiser) for optimiser in self._optimisers}
        if Soap in optimiser_types:
            return "soap"
        return "adam" if optimiser_types == {torch.optim.Adam} else "own"

    def list_policy_tensors(self) -> list[torch.Tensor]:
        """Return the policy's live parameters and then its buffers, without gradients."""
        return [tensor.detach() for tensor in (*self.policy.parameters(), *self.policy.buffers())]

    def sync_target_networks(self) -> None:
        """Copy the online networks into the target networks."""
        for networks in self._target_networks:
            networks.full_parameter_update()

    def serialize_state(self) -> dict[str, Any]:
        """Return the stored state. Tianshou's `state_dict` has only the networks and the optimisers."""
        return {
            "algorithm": self.algorithm.state_dict(),
            "updates": getattr(self._components[-1], "_iter", 0),
            "schedulers": [scheduler.state_dict() for scheduler in self._schedulers],
        }

    def restore_state(self, state: Mapping[str, Any]) -> None:
        """Load `serialize_state`. Optimisers are loaded separately: Tianshou's loader fails on wrapped algorithms."""
        state_dict = dict(state["algorithm"])
        for name, module in self.algorithm.named_modules():
            if isinstance(module, Algorithm) and (stored := state_dict.pop(f"{name}._optimizers".lstrip("."), ())):
                for optimiser, optimiser_state in zip(module._optimizers, stored, strict=True):
                    optimiser.load_state_dict(optimiser_state)
        nn.Module.load_state_dict(self.algorithm, state_dict)
        self._components[-1]._iter = state["updates"]
        for scheduler, scheduler_state in zip(self._schedulers, state["schedulers"], strict=True):
            scheduler.load_state_dict(scheduler_state)

    def _list_parameter_groups(self) -> list[dict[str, Any]]:
        """Not cached, because loading an optimiser's state replaces its groups."""
        return [group for optimiser in self._optimisers for group in optimiser.param_groups]
