"""Networks learn OpenSpiel's tensors in their true shape."""

import numpy as np
import pyspiel
import pytest
import torch
from torch import nn

from arena.agents import train
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference.checkpoint import read_checkpoint, write_tensor_file
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.forward import make_mlp_architecture
from arena.registry import load_game
from arena.runtime.space_encoder import SpaceEncoder
from arena.tournaments import match
from arena.view import RoleEncoding

GAME = "openspiel/connect_four"
QUICK = {"steps": 32, "games": 16, "opponent": "random"}


@pytest.mark.parametrize(
    ("name", "expected"), [("connect_four", 32), ("othello", 32), ("hex", 32), ("tic_tac_toe", 0), ("kuhn_poker", 0)]
)
def test_patches_default_in_openspiel_game_is_set_only_for_a_board(name, expected):
    assert apply_defaults({"game": f"openspiel/{name}"}).patches == expected


def test_identify_roles_default_is_on_where_a_convolution_cannot_count_the_discs():
    assert apply_defaults({"game": GAME}).identify_roles


def test_patches_of_planes_first_board_cover_four_by_four_cells():
    game = load_game(GAME)
    io_spec = SpaceEncoder(game, game.configure({}), "player_0", RoleEncoding(), flat_inputs=False).io_spec
    patches = make_mlp_architecture(NetworkConfig("q_network", (8,), patch_features=2), io_spec, 7).patch_indices
    state = pyspiel.load_game("connect_four").new_initial_state().child(6)  # Row 0, column 6.
    changed = np.not_equal(state.observation_tensor(0), state.get_game().new_initial_state().observation_tensor(0))
    assert io_spec.shape == (3, 6, 7)
    assert np.argwhere(changed[patches].any(axis=1).reshape(3, 4)).tolist() == [[0, 3]]


def make_convolution(observations, actions):
    return nn.Sequential(nn.Conv2d(observations.shape[0], 2, (6, 7)), nn.Flatten(), nn.Linear(2, actions.n))


def make_linear(observations, actions):
    return nn.Linear(observations.shape[0], actions.n)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "expected"), [(make_convolution, (2, 3, 6, 7)), (make_linear, (7, 126))])
def test_custom_network_in_openspiel_game_gets_a_shape_that_it_accepts(tmp_path, network, expected):
    train(GAME, **QUICK, network=network, out=tmp_path / "run")
    weights, _ = read_checkpoint(tmp_path / "run/last.safetensors")
    assert expected in {tensor.shape for tensor in weights.values()}


@pytest.mark.slow
def test_checkpoint_from_before_tensor_shapes_plays_and_trains_on_flat(tmp_path):
    train(GAME, **QUICK, flat_inputs=True, out=tmp_path / "old")
    path = tmp_path / "old/last.safetensors"
    expected = match(str(path), "random", game=GAME, rounds=4, seed=1, workers=1)["players"]
    weights, header = read_checkpoint(path)
    body = header.to_json()
    del body["settings"]["flat_inputs"], body["layout"]["is_planes_first"]
    write_tensor_file(path, {key: torch.tensor(array) for key, array in weights.items()}, body)
    actual = match(str(path), "random", game=GAME, rounds=4, seed=1, workers=1)["players"]
    assert [player["wins"] for player in actual] == [player["wins"] for player in expected]
    train(GAME, **QUICK, start_from=str(path), out=tmp_path / "new")
    assert read_checkpoint(tmp_path / "new/last.safetensors")[1].io_spec.shape == (126,)
