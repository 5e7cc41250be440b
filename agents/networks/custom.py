"""A user's network, which keeps its weights, its input values, and its training and evaluation modes."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from arena.errors import ArenaError
from arena.runtime.space_encoder import NetworkIOSpec

NetworkFactory = Callable[[spaces.Box, spaces.Space[Any]], nn.Module]
"""A user's function from the observation space and the action space to a module."""


class CustomNetwork(NamedTuple):
    """A user's module and its measured shapes.

    Attributes:
        module: The module, or a `RoleCopies` of it if `NetworkIOSpec.roles` is set.
        input_shape: The shape in which it takes one observation: the observation's own, or else flat.
        output_size: The number of outputs for one observation.
    """

    module: nn.Module
    input_shape: tuple[int, ...]
    output_size: int


class RoleCopies(nn.ModuleList):
    """One copy of a user's module for each role, since its input does not include the role."""


def build_custom_network(factory: NetworkFactory, io_spec: NetworkIOSpec, name: str | None) -> CustomNetwork:
    """Call `factory` and check its module against `io_spec`.

    The module is copied, because `factory` may return the same pretrained object for the actor, the critic and every
    snapshot, and loading one of them would then overwrite the others.

    Raises:
        ArenaError: If the result is not a feedforward module from a batch of observations to a matrix.
    """
    try:
        return _build_for_shape(factory, io_spec, name)
    except Exception:
        if io_spec.is_planes_first:  # The game's observation space is flat, so `factory` may be written for that.
            with contextlib.suppress(Exception):
                flat_spec = io_spec.model_copy(update={"shape": (io_spec.observation_size,)})
                return _build_for_shape(factory, flat_spec, name)
        raise


def _build_for_shape(factory: NetworkFactory, io_spec: NetworkIOSpec, name: str | None) -> CustomNetwork:
    module = factory(*io_spec.make_spaces())
    if not isinstance(module, nn.Module) or not any(True for _ in module.parameters()):
        raise ArenaError(
            f"the network {name} should return a torch.nn.Module with weights, not {type(module).__name__}"
        )
    if any(isinstance(layer, nn.RNNBase | nn.RNNCellBase) for layer in module.modules()):
        raise ArenaError(f"the network {name} is recurrent, and transitions are learned one at a time")
    module.eval()
    input_shape, output_size = _measure_shapes(module, io_spec, name)
    copies = [copy.deepcopy(module) for _ in range(len(io_spec.roles) or 1)]
    return CustomNetwork(RoleCopies(copies) if io_spec.roles else copies[0], input_shape, output_size)


def apply_custom_network(module: nn.Module, inputs: Tensor, input_shape: tuple[int, ...], training: bool) -> Tensor:
    """Return the outputs of a `CustomNetwork.module`, shape `[batch_size, output_size]`.

    Args:
        module: The module, or its `RoleCopies`.
        inputs: Flat observations, each followed by any one-hot role, shape `[batch_size, input_size]`.
        input_shape: The `CustomNetwork.input_shape`.
        training: Whether the algorithm is in an update. Passes without a gradient, which compute targets, are in
            evaluation mode regardless.
    """
    observation_size = torch.Size(input_shape).numel()
    inputs = inputs.flatten(1)
    observations = inputs[:, :observation_size].reshape(-1, *input_shape)
    training = training and torch.is_grad_enabled()
    if not isinstance(module, RoleCopies):
        return _call_in_mode(module, observations.clone(), training)  # It may modify its input in place.
    role_indices = inputs[:, observation_size:].argmax(1)
    order = role_indices.argsort(stable=True)
    groups = order.split(role_indices.bincount(minlength=len(module)).tolist())
    outputs = [
        _call_in_mode(role_module, observations[rows], training)
        for role_module, rows in zip(module, groups, strict=True)
        if len(rows)
    ]
    return torch.cat(outputs)[order.argsort()]


def _call_in_mode(module: nn.Module, observations: Tensor, training: bool) -> Tensor:
    training = training and len(observations) > 1  # Batch normalisation has no statistics for one row.
    if module.training != training:
        module.train(training)
    outputs: Tensor = module(observations)
    return outputs.float()


def _measure_shapes(module: nn.Module, io_spec: NetworkIOSpec, name: str | None) -> tuple[tuple[int, ...], int]:
    """Return the shape in which `module` takes one observation, and its output size."""
    failures = []
    for shape in (io_spec.shape, (io_spec.observation_size,)):
        try:
            with torch.no_grad():
                outputs = module(torch.zeros(3, *shape))
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}")
            continue
        if isinstance(outputs, Tensor) and outputs.ndim == 2 and len(outputs) == 3:
            return shape, outputs.shape[1]
        failures.append(f"it gives {tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__}")
    expected = f"a batch of shape {(3, *io_spec.shape)} to one of shape {(3, io_spec.output_size)}"
    raise ArenaError(f"the network {name} should take {expected}, but {' '.join(failures[0].split())[:200]}")
