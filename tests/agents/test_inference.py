import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from arena import ArenaError
from arena.agents import train
from arena.agents.inference.onnx_backend import MlpBackend
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.factory import make_network
from arena.agents.networks.policies import make_policy
from arena.runtime.space_encoder import NetworkIOSpec

ACTION_COUNT = 11
ROW_COUNT = 2200
BATCH_SIZES = [*range(1, 40), 63, 64, 65, 127, 255, 511, 512, 513, 1025]


def make_io_spec(action_counts, shape=(37,)):
    dimension_count = len(action_counts)
    return NetworkIOSpec(
        shape=shape,
        scale=0.5,
        action_counts=action_counts,
        low=(-2.0,) * dimension_count,
        high=(3.0,) * dimension_count,
        is_discrete=action_counts == (ACTION_COUNT,),
    )


DISCRETE = make_io_spec((ACTION_COUNT,))
ARCHITECTURES = {
    "dqn": (NetworkConfig("q_network", (128, 128)), DISCRETE),
    "dueling": (NetworkConfig("q_network", (300, 33), dueling_baseline="mean", temperature=0.01), DISCRETE),
    "qrdqn": (NetworkConfig("q_network", (32,), atom_count=8), DISCRETE),
    "rainbow": (NetworkConfig("q_network", (32,), dueling_baseline="max", atom_count=21, value_limit=2), DISCRETE),
    "patches": (NetworkConfig("q_network", (32,), patch_features=5), make_io_spec((ACTION_COUNT,), (6, 7, 2))),
    "ppo": (NetworkConfig("stochastic_actor", (64, 64)), DISCRETE),
    "ppo-mixed": (NetworkConfig("stochastic_actor", (64,)), make_io_spec((9, 0, 3, 0))),
    "ddpg": (NetworkConfig("deterministic_actor", (64,)), make_io_spec((0,))),
}


def make_test_case(name, has_near_ties=False):
    """Return a PyTorch network, the policy that plays its weights, and observations, masks and uniform samples."""
    config, io_spec = ARCHITECTURES[name]
    torch.manual_seed(0)
    network = make_network(config, io_spec).requires_grad_(False)
    if has_near_ties:  # Every output is the same function, up to rounding error.
        network.head.weight.copy_(network.head.weight[:1] * (1 + 2e-7 * torch.randn_like(network.head.weight)))
        network.head.bias.zero_()
    policy = make_policy(MlpBackend(network.get_weights(), config, io_spec), config, io_spec)
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(ROW_COUNT, io_spec.input_size)).astype(np.float32)
    masks = None
    if io_spec.is_discrete:
        masks = rng.random((ROW_COUNT, ACTION_COUNT)) < 0.8
    return network, policy, (observations, masks, rng.random(ROW_COUNT))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_policy_with_near_ties_is_bitwise_independent_of_batch(name):
    _, policy, inputs = make_test_case(name, has_near_ties=True)
    observations, masks, _ = inputs
    expected_values = policy.compute_action_values(observations)
    expected_actions = policy.select_actions(*inputs)
    if masks is not None:
        assert np.ptp(expected_values, axis=1).max() < 1e-5
        assert len(np.unique(expected_values.argmax(1))) > 1
    has_distribution = policy.is_stochastic and masks is not None
    expected_probabilities = policy.compute_action_probabilities(observations, masks) if has_distribution else None
    rng = np.random.default_rng(1)
    for batch_size in [1] * 20 + BATCH_SIZES:
        rows = rng.permutation(ROW_COUNT)[:batch_size]
        batch = [None if array is None else array[rows] for array in inputs]
        np.testing.assert_array_equal(policy.compute_action_values(batch[0]), expected_values[rows])
        np.testing.assert_array_equal(policy.select_actions(*batch), expected_actions[rows])
        if has_distribution:
            np.testing.assert_array_equal(policy.compute_action_probabilities(*batch[:2]), expected_probabilities[rows])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_onnx_backend_matches_pytorch(name):
    network, policy, inputs = make_test_case(name)
    expected_values = network.compute_action_values(inputs[0]).numpy()
    np.testing.assert_allclose(policy.compute_action_values(inputs[0]), expected_values, atol=1e-5)
    actions = policy.to_env_units(policy.select_actions(*inputs))
    expected_actions = network.to_env_units(network.select_actions(*inputs).numpy())
    assert np.isclose(actions, expected_actions, atol=1e-4).mean() > 0.998  # Rounding may break a rare tie.


def test_policy_after_pickling_selects_same_actions():
    _, policy, inputs = make_test_case("dqn")
    assert (pickle.loads(pickle.dumps(policy)).select_actions(*inputs) == policy.select_actions(*inputs)).all()


def test_onnx_backend_with_other_hidden_sizes_raises():
    weights = make_network(*ARCHITECTURES["dqn"]).get_weights()
    with pytest.raises(ArenaError, match="do not fit"):
        MlpBackend(weights, NetworkConfig("q_network", (128, 64)), DISCRETE)


def test_loading_champion_imports_no_torch_and_starts_no_thread():
    script = """
import os, sys, psutil
from arena.opponents import load_player
load_player("random")
thread_count = psutil.Process().num_threads()
load_player("champion").create_instance()
assert "onnxruntime" in sys.modules and not {"torch", "tianshou"} & sys.modules.keys()
assert psutil.Process().num_threads() == thread_count
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_custom_network_sees_callers_matmul_precision(tiny_train_settings):
    precisions = set()

    class Recorder(torch.nn.Linear):
        def forward(self, observations):
            precisions.add(torch.get_float32_matmul_precision())
            return super().forward(observations)

    def make_recorder(observation_space, action_space):
        return Recorder(observation_space.shape[0], action_space.n)

    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        train(**tiny_train_settings | {"steps": 320}, network=make_recorder, out="run")
        assert precisions == {"high"}
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision(previous_precision)
