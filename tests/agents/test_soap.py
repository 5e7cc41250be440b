import copy

import pytest
import torch

from arena.agents.algorithms.soap import Soap
from arena.agents.training.state_serialization import flatten_state, unflatten_state


def fit_layer(layer, optimiser, inputs, targets, steps):
    for _ in range(steps):
        optimiser.zero_grad()
        (loss := (layer(inputs) - targets).square().mean()).backward()
        optimiser.step()
    return loss.item()


@pytest.fixture
def regression_problem():
    """A linear layer, highly correlated inputs, and targets that are linear in them."""
    torch.manual_seed(0)
    inputs = 3 + torch.randn(256, 1) + 0.1 * torch.randn(256, 8)
    return torch.nn.Linear(8, 4), inputs, inputs @ torch.randn(8, 4)


def test_soap_with_correlated_inputs_converges_faster_than_adam(regression_problem):
    layer, inputs, targets = regression_problem
    layer_copy = copy.deepcopy(layer)
    soap_loss = fit_layer(layer, Soap(layer.parameters(), 0.02), inputs, targets, 300)
    assert soap_loss < fit_layer(layer_copy, torch.optim.Adam(layer_copy.parameters(), 0.02), inputs, targets, 300) / 10


def test_soap_when_zero_inputs_become_nonzero_keeps_step_near_learning_rate():
    torch.manual_seed(0)
    layer = torch.nn.Linear(16, 16)
    optimiser = Soap(layer.parameters(), 1e-3)
    for step in range(60):
        previous_weight = layer.weight.detach().clone()
        fit_layer(layer, optimiser, torch.randn(2, 16) * (torch.arange(16) <= step), torch.randn(2, 16), 1)
        assert (layer.weight - previous_weight).square().mean().sqrt() < 1.5e-3


def test_soap_restored_from_state_continues_identically(regression_problem):
    layer, inputs, targets = regression_problem
    optimiser = Soap(layer.parameters(), 0.02)
    tensors = {}
    fit_layer(layer, optimiser, inputs, targets, 40)
    layer_copy = copy.deepcopy(layer)
    body = flatten_state(copy.deepcopy(optimiser.state_dict()), tensors)
    restored = Soap(layer_copy.parameters(), 1)
    restored.load_state_dict(unflatten_state(body, tensors))
    assert fit_layer(layer_copy, restored, inputs, targets, 20) == fit_layer(layer, optimiser, inputs, targets, 20)


def test_soap_with_wide_layer_preconditions_only_narrow_dimension():
    layer = torch.nn.Linear(3, 2000)
    optimiser = Soap(layer.parameters(), 0.01)
    inputs = torch.randn(8, 3)
    targets = torch.ones(8, 2000)
    assert fit_layer(layer, optimiser, inputs, targets, 1) > fit_layer(layer, optimiser, inputs, targets, 20)
    assert [axes.shape for axes in optimiser.state[layer.weight]["axes"].values()] == [(4, 4)]
