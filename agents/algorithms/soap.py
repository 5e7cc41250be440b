"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each layer's gradient covariance.

A layer's inputs here are strongly correlated, which Adam's diagonal preconditioner cannot correct. Library
implementations precondition a bias separately from its weights, and cost more than a small network's whole update.
"""

from collections.abc import Iterable
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim.adam import adam

from arena.errors import ArenaError

_ADAM_OPTIONS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-9, "weight_decay": 0, "amsgrad": False}
_MAX_PRECONDITIONER_SIZE = 513  # An eigenbasis takes cubic time, so a longer dimension keeps the standard basis.
_COVARIANCE_INTERVAL = 4
_COVARIANCE_DECAY = 0.95
_EIGENBASIS_INTERVAL = 48


class _LayerState(TypedDict):
    """The optimiser's state for one layer. These keys are stored in `state.safetensors`, so they cannot be renamed."""

    step: Tensor
    mean: Tensor
    """Adam's first moment, in the eigenbasis."""
    square: Tensor
    """Adam's second moment, in the eigenbasis."""
    spread: dict[int, Tensor]
    """The gradient covariance of each preconditioned dimension."""
    axes: dict[int, Tensor]
    """The eigenbasis of each preconditioned dimension."""


class Soap(torch.optim.Optimizer):
    """For linear and convolutional layers: the nth weight and the nth vector among the parameters are one layer."""

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        trainable = [parameter for parameter in params if parameter.requires_grad]
        super().__init__(trainable, {"lr": lr, "fused": True})  # With `fused`, loading puts `step` on the device.
        weights = [parameter for parameter in trainable if parameter.ndim >= 2]
        biases = [parameter for parameter in trainable if parameter.ndim == 1]
        if list(map(len, weights)) != list(map(len, biases)) or 2 * len(weights) != len(trainable):
            raise ArenaError(
                "soap takes networks of linear or convolutional layers with biases only: use --optimiser adam"
            )
        self._layers = list(zip(weights, biases, strict=True))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        # A batch with no transition of some role leaves that role's copy of a user's network without gradients.
        layers = [(weight, bias) for weight, bias in self._layers if weight.grad is not None]
        states: list[_LayerState] = [self.state[weight] for weight, _ in layers]
        gradients = []
        for (weight, bias), state in zip(layers, states, strict=True):
            assert weight.grad is not None and bias.grad is not None
            gradient = torch.cat([weight.grad.flatten(1), bias.grad[:, None]], 1)
            if not state:
                state.update(_make_state(gradient))
            _update_preconditioner(state, gradient)
            gradients.append(_project(state["axes"], gradient))
        updates = [torch.zeros_like(gradient) for gradient in gradients]
        adam(
            updates,
            gradients,
            exp_avgs=[state["mean"] for state in states],
            exp_avg_sqs=[state["square"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            lr=self.param_groups[0]["lr"],
            maximize=False,
            **_ADAM_OPTIONS,
        )
        for (weight, bias), state, projected_update in zip(layers, states, updates, strict=True):
            update = _project_back(state["axes"], projected_update)
            weight.add_(update[:, :-1].view_as(weight))
            bias.add_(update[:, -1])


def _project(eigenbases: dict[int, Tensor], matrix: Tensor) -> Tensor:
    matrix = eigenbases[0].T @ matrix if 0 in eigenbases else matrix
    return matrix @ eigenbases[1] if 1 in eigenbases else matrix


def _project_back(eigenbases: dict[int, Tensor], matrix: Tensor) -> Tensor:
    matrix = eigenbases[0] @ matrix if 0 in eigenbases else matrix
    return matrix @ eigenbases[1].T if 1 in eigenbases else matrix


def _make_state(gradient: Tensor) -> _LayerState:
    sizes = {dimension: size for dimension, size in enumerate(gradient.shape) if size <= _MAX_PRECONDITIONER_SIZE}
    return {
        "step": gradient.new_zeros(()),
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),
        "spread": {dimension: gradient.new_zeros(size, size) for dimension, size in sizes.items()},
        "axes": {dimension: torch.eye(size, device=gradient.device) for dimension, size in sizes.items()},
    }


def _update_preconditioner(state: _LayerState, gradient: Tensor) -> None:
    """Accumulate the gradient covariances, and periodically update their eigenbases."""
    step = int(state["step"])
    eigenbases = state["axes"]
    is_warming_up = step < _EIGENBASIS_INTERVAL
    if is_warming_up or step % _COVARIANCE_INTERVAL == 0:
        for dimension, covariance in state["spread"].items():
            rows = gradient.T if dimension else gradient
            covariance.addmm_(rows, rows.T, beta=_COVARIANCE_DECAY)
    if step % _EIGENBASIS_INTERVAL == 0 or (is_warming_up and step.bit_count() == 1):
        first_moment = _project_back(eigenbases, state["mean"])
        for dimension, covariance in state["spread"].items():
            # One step of orthogonal iteration. Each eigenvector keeps its second moment as the order changes.
            basis = eigenbases[dimension]
            iterate = covariance @ basis / (covariance.trace() + 1e-30) + 1e-8 * basis
            order = (iterate * basis).sum(0).argsort(descending=True, stable=True)
            state["square"] = state["square"].index_select(dimension, order)
            eigenbases[dimension] = torch.linalg.qr(iterate[:, order]).Q.contiguous()
        state["mean"] = _project(eigenbases, first_moment)
        # A direction that had no gradient may now carry momentum, and would take an unbounded step.
        state["square"] = state["square"].maximum(state["mean"].square())
