"""From a network's raw outputs to action values, probabilities and actions, in training and in play."""

import itertools
from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from arena.agents.networks.array_ops import Array, ArrayOps, Masks
from arena.agents.networks.config import NetworkConfig
from arena.chance import uniform
from arena.runtime.space_encoder import NetworkIOSpec

type UniformSamples = NDArray[np.floating] | None
"""A number in [0, 1) for each row, shape `[batch_size]`. With None, NumPy's global generator is used."""


class Backend(Protocol):
    """A network's parameters in one array library."""

    @property
    def ops(self) -> ArrayOps: ...

    def compute_outputs(self, observations: Array) -> Array:
        """Map observations, shape `[batch_size, input_size]`, to raw outputs, shape `[batch_size, output_size]`."""

    def get_parameter(self, target: str) -> Array:
        """Return the parameter whose `state_dict` key is `target`."""


class Policy(ABC):
    """Selects actions for a batch of flat observations, shape `[batch_size, input_size]`.

    Attributes:
        is_stochastic: Whether `select_actions` uses `uniform_samples`.
        has_probabilities: Whether the action distribution is known: deterministic, or `compute_action_probabilities`.
    """

    is_stochastic = False
    has_probabilities = True

    @abstractmethod
    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        """Return a legal action for each row, without exploration, in the units in which the policy learns."""

    @abstractmethod
    def compute_action_values(self, observations: Array) -> Array:
        """Return each action's value or logit, shape `[batch_size, output_size]`."""

    def compute_action_probabilities(self, observations: Array, masks: Masks) -> Array:
        """Return a stochastic policy's probabilities, shape `[batch_size, action_count]`."""
        raise TypeError(f"{type(self).__name__} does not provide action probabilities")

    def to_env_units(self, actions: Array) -> Array:
        """Convert the result of `select_actions` to the game's units."""
        return actions


class NetworkPolicy(Policy):
    """A policy that decodes the outputs of `backend`."""

    def __init__(self, backend: Backend, config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        self._backend = backend
        self._ops = backend.ops
        self._config = config
        self._io_spec = io_spec


class QPolicy(NetworkPolicy):
    """Greedy or softmax over action values. The outputs are values, quantiles or the logits of atoms."""

    def __init__(self, backend: Backend, config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        super().__init__(backend, config, io_spec)
        self.is_stochastic = config.temperature > 0

    def compute_q(self, observations: Array) -> Array:
        """Return values, shape `[batch_size, action_count]`; with atoms, `[batch_size, action_count, atom_count]`."""
        config = self._config
        q = self._backend.compute_outputs(observations)
        if config.atom_count:
            q = q.reshape(-1, q.shape[1] // config.atom_count, config.atom_count)
        if config.dueling_baseline:
            state_values = q[:, :1]
            advantages = q[:, 1:]
            is_mean = config.dueling_baseline == "mean"
            baseline = advantages.mean(1)[:, None] if is_mean else self._ops.amax(advantages, 1)
            q = advantages + (state_values - baseline)
        return self._ops.softmax(q, 2) if config.value_limit else q

    def compute_action_values(self, observations: Array) -> Array:
        q = self.compute_q(observations)
        if limit := self._config.value_limit:
            support = self._ops.make_constant(np.linspace(-limit, limit, self._config.atom_count).tolist(), like=q)
            return (q * support).sum(2)
        return q.mean(2) if self._config.atom_count else q

    def compute_action_probabilities(self, observations: Array, masks: Masks) -> Array:
        logits = self._compute_advantages(observations) / self._config.temperature
        return self._ops.softmax(self._ops.apply_action_mask(logits, masks), 1)

    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        if not self.is_stochastic:
            return self._ops.compute_masked_argmax(self._compute_advantages(observations), masks)
        probabilities = self._ops.to_numpy(self.compute_action_probabilities(observations, masks))
        if uniform_samples is None:
            uniform_samples = np.random.random(len(probabilities))
        return self._ops.from_numpy(_sample_categorical(probabilities, uniform_samples))

    def _compute_advantages(self, observations: Array) -> Array:
        """Return the action values up to a constant in each row, which skips the dueling aggregation."""
        if self._config.atom_count:
            return self.compute_action_values(observations)
        return self._backend.compute_outputs(observations)[:, int(bool(self._config.dueling_baseline)) :]


class DeterministicPolicy(NetworkPolicy):
    """DDPG's policy. It learns actions in [-1, 1]."""

    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        return self._ops.tanh(self._backend.compute_outputs(observations))

    def compute_action_values(self, observations: Array) -> Array:
        """Return the actions themselves, in the game's units."""
        return self.to_env_units(self.select_actions(observations, None, None))

    def to_env_units(self, actions: Array) -> Array:
        low = self._ops.make_constant(self._io_spec.low, like=actions)
        high = self._ops.make_constant(self._io_spec.high, like=actions)
        return low + (high - low) * (actions + 1) / 2


class StochasticPolicy(NetworkPolicy):
    """PPO's policy. The outputs are the logits of each discrete dimension, then the mean of each continuous one."""

    is_stochastic = True

    def __init__(self, backend: Backend, config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        super().__init__(backend, config, io_spec)
        action_counts = np.array(io_spec.action_counts)
        self.discrete_dimensions = np.flatnonzero(action_counts)
        self.continuous_dimensions = np.flatnonzero(action_counts == 0)
        self._logit_offsets = [0, *itertools.accumulate(count for count in io_spec.action_counts if count)]

    def compute_parameters(self, observations: Array, masks: Masks) -> tuple[list[Array], Array | None, Array | None]:
        """Return the parameters of the action distribution.

        Returns:
            The masked logits of each discrete dimension, shape `[batch_size, action_count]`; then the means, shape
            `[batch_size, continuous_count]`, and log standard deviations, shape `[continuous_count]`, or None twice.
        """
        outputs = self._backend.compute_outputs(observations)
        means = None
        log_stds = None
        if len(self.continuous_dimensions):
            means = outputs[:, self._logit_offsets[-1] :]
            outputs = outputs[:, : self._logit_offsets[-1]]
            bias = self._backend.get_parameter("spread.bias")
            log_stds = (bias + self._backend.get_parameter("spread.weight")[:, 0]).clip(-5, 1)
        logits = self._ops.apply_action_mask(outputs, masks)
        if len(self.discrete_dimensions) == 1:  # A slice would add a step to the backward pass.
            return [logits], means, log_stds
        return [logits[:, begin:end] for begin, end in itertools.pairwise(self._logit_offsets)], means, log_stds

    def compute_action_values(self, observations: Array) -> Array:
        return self._backend.compute_outputs(observations)

    def compute_action_probabilities(self, observations: Array, masks: Masks) -> Array:
        return self._ops.softmax(self.compute_parameters(observations, masks)[0][0], 1)

    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        ops = self._ops
        all_logits, means, log_stds = self.compute_parameters(observations, masks)
        shape = (len(observations), len(self._io_spec.action_counts))
        if uniform_samples is None:
            samples = np.random.random(shape)
        else:
            seeds = (np.asarray(uniform_samples, float) * 2.0**53).astype(np.uint64)
            samples = uniform(seeds[:, None], np.arange(shape[1]))
        actions = np.empty(shape, np.int64 if self._io_spec.is_discrete else np.float32)
        for dimension, logits in zip(self.discrete_dimensions, all_logits, strict=True):
            actions[:, dimension] = _sample_categorical(ops.to_numpy(ops.softmax(logits, 1)), samples[:, dimension])
        if means is not None:
            from scipy.special import ndtri  # Discrete policies do not pay for importing SciPy.

            noise = ndtri(samples[:, self.continuous_dimensions].clip(1e-12, 1 - 1e-12))
            actions[:, self.continuous_dimensions] = ops.to_numpy(means) + np.exp(ops.to_numpy(log_stds)) * noise
        return ops.from_numpy(actions[:, 0] if self._io_spec.is_discrete else actions)

    def to_env_units(self, actions: Array) -> Array:
        """Rescale continuous dimensions from [-1, 1] to their bounds. Discrete and unbounded ones are unchanged."""
        if not len(self.continuous_dimensions):
            return actions
        low = np.array(self._io_spec.low)
        high = np.array(self._io_spec.high)
        is_scaled = np.isfinite(low) & np.isfinite(high) & (np.array(self._io_spec.action_counts) == 0)
        low = np.where(is_scaled, low, -1)
        high = np.where(is_scaled, high, 1)
        return low + (high - low) * (np.asarray(actions) + 1) / 2


class PolicyValuePolicy(NetworkPolicy):
    """AlphaZero's network alone, which plays its likeliest action. The outputs are logits, then each side's value."""

    def evaluate_positions(self, observations: Array) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return logits, shape `[batch_size, action_count]`, and values from the mover on, `[batch_size, sides]`."""
        outputs = self._ops.to_numpy(self._backend.compute_outputs(observations))
        action_count = self._io_spec.output_size
        values = np.float32(self._config.value_limit) * np.tanh(np.ascontiguousarray(outputs[:, action_count:]))
        return np.ascontiguousarray(outputs[:, :action_count]), values

    def compute_action_values(self, observations: Array) -> Array:
        return self._backend.compute_outputs(observations)[:, : self._io_spec.output_size]

    def select_actions(self, observations: Array, masks: Masks, uniform_samples: UniformSamples) -> Array:
        return self._ops.compute_masked_argmax(self.compute_action_values(observations), masks)


def make_policy(backend: Backend, config: NetworkConfig, io_spec: NetworkIOSpec) -> Policy:
    """Return the policy for `config.kind`, computed by `backend`."""
    match config.kind:
        case "q_network" | "q_table":
            return QPolicy(backend, config, io_spec)
        case "policy_value":
            return PolicyValuePolicy(backend, config, io_spec)
        case "deterministic_actor":
            return DeterministicPolicy(backend, config, io_spec)
        case "stochastic_actor":
            return StochasticPolicy(backend, config, io_spec)


def _sample_categorical(probabilities: NDArray[Any], uniform_samples: NDArray[Any]) -> NDArray[np.int64]:
    """Sample a column index for each row by inverting its cumulative distribution."""
    cumulative = probabilities.cumsum(1, np.float64)
    indices: NDArray[np.int64] = (cumulative <= uniform_samples[:, None] * cumulative[:, -1:]).sum(1)
    return indices
