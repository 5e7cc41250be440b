"""A user's network is used as given."""

import copy
import json
from pathlib import Path

import pytest
import torch
from torch import nn

from arena import ArenaError
from arena.agents import load_policy, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference import checkpoint
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner

PIXELS = """
    import numpy as np
    from gymnasium import spaces
    from arena.game import Batch, Game, Seen, Step

    class Games(Batch):
        def start(self, slots, numbers, key): pass
        def view(self, role, kinds, slots): return Seen(np.full((len(slots), 4), 200, np.uint8))
        def command(self, role, actions, slots): pass
        def advance(self, slots): return Step({"a": np.ones(len(slots))}, slots)

    class Pixels(Game):
        sides = {"a": ("a",), "b": ("b",)}
        def spaces(self, rules, role, kinds): return spaces.Box(0, 255, (4,), np.uint8), spaces.Discrete(2)
        def open(self, rules, size): return Games()
"""
QUICK = {"steps": 640, "games": 32, "batch_size": 32, "rollout": 128, "evaluate_rounds": 2}


@pytest.fixture(autouse=True)
def skip_pictures(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


@pytest.mark.parametrize("algo", ["d3qn", "ppo"])
def test_train_pretrained_network_starts_with_its_outputs_on_raw_pixels(write_file, algo):
    pretrained = nn.Linear(4, 2)
    nn.init.normal_(pretrained.weight, std=0.001)
    original = copy.deepcopy(pretrained)

    def make(observations, actions):
        return pretrained

    train(write_file("pixels.py", PIXELS), **QUICK, algo=algo, network=make, opponent="self", out="run")
    pixels = torch.full((1, 4), 200.0)
    assert torch.equal(load_policy("run/snapshots/000000000000.safetensors", make)(pixels), original(pixels))
    assert not torch.equal(load_policy("run/last.safetensors", make)(pixels), original(pixels))
    assert torch.equal(pretrained.weight, original.weight)


@pytest.mark.slow
def test_load_policy_format_3_checkpoint_keeps_input_scaling(write_file):
    def make(observations, actions):
        return nn.Linear(4, 2)

    game = write_file("pixels.py", PIXELS)
    train(game, **QUICK, network=make, identify_roles=False, out="run")
    weights, body = checkpoint.read_tensor_file(Path("run/last.safetensors"))
    del body["settings"]["identify_roles"], body["settings"]["scale_network_inputs"], body["layout"]["roles"]
    body["settings"]["algo"] = "d3qn"
    checkpoint.write_tensor_file(Path("old.safetensors"), weights, body)
    expected = load_policy("run/last.safetensors", make)(torch.ones(1, 4))
    pixels = torch.full((1, 4), 255.0)
    assert torch.allclose(load_policy("old.safetensors", make)(pixels), expected)
    train(game, **QUICK, network=make, start_from="old.safetensors", opponent="self", out="next")
    assert torch.allclose(load_policy("next/snapshots/000000000000.safetensors", make)(pixels), expected)


@pytest.mark.parametrize("algo", ["dqn", "double", "qrdqn", "rainbow", "ddpg", "ppo"])
@pytest.mark.slow
def test_learner_custom_network_trains_only_in_updates_and_targets_follow_buffers(algo):
    modes = set()

    class Normalised(nn.Sequential):
        def forward(self, observations):
            modes.add((self.training, torch.is_grad_enabled()))
            return super().forward(observations)

    def make(observations, actions):
        return Normalised(nn.BatchNorm1d(observations.shape[0]), nn.Dropout(), nn.Linear(observations.shape[0], 2))

    objects = {"python:make": make}
    given = QUICK | {"game": "evasion", "algo": algo, "network": "python:make", "magnet": 0.1, "buffer_size": 2000}
    with TrainingContext(apply_defaults(given, objects), Path.cwd(), objects) as plan:
        learner = Learner(plan, "agent")
        for _ in range(12):
            learner.step()
    assert modes == {(True, True), (False, False)}
    layers = [layer for layer in learner.algorithm.modules() if isinstance(layer, nn.BatchNorm1d)]
    assert len(layers) >= 2 and all(layer.num_batches_tracked > 0 and layer.running_mean.any() for layer in layers)
    assert learner.get_weights()["own.0.running_mean"].any()


@pytest.mark.slow
def test_train_dueling_algorithm_with_network_records_the_algorithm_that_ran():
    def make(observations, actions):
        return nn.Linear(observations.shape[0], actions.n)

    assert train(**QUICK, algo="d3qn", network=make, out="run")["settings"]["algo"] == "double"
    assert json.loads(Path("run/run.json").read_text())["settings"]["algo"] == "double"
    assert train(algo="d3qn", network=make, out="run", resume=True, steps=672)["steps"] == 672
    with pytest.raises(ArenaError, match="q-table learns a table"):
        train(algo="q-table", network=make)
