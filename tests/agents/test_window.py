"""`--window`: a network that sees a board around its own cell."""

import numpy as np
import pytest
import torch

import arena
from arena import ArenaError
from arena.agents import load_policy, train
from arena.agents.networks.array_ops import NUMPY_OPS
from arena.agents.networks.window import crop_boards, make_window
from arena.opponents import load_player
from arena.runtime.space_encoder import NetworkIOSpec


def test_crop_boards_at_corner_pads_with_ones_and_keeps_other_inputs():
    io_spec = NetworkIOSpec(shape=(2, 3, 2), action_counts=(4,), low=(0,), high=(3,), is_discrete=True)
    board = np.stack([[[2, 3, 4], [5, 6, 7]], [[0, 0, 1], [0, 0, 0]]], axis=-1)
    inputs = np.r_[board.ravel(), 9][None].astype(np.float32)
    (outputs,) = crop_boards(NUMPY_OPS, make_window(io_spec, radius=1, plane=1), inputs)
    assert outputs[:9].reshape(3, 3).tolist() == [[1, 1, 1], [3, 4, 1], [6, 7, 1]]
    assert outputs[9:].tolist() == [1, 1, 1, 0, 1, 1, 0, 0, 1, 9]


def test_train_tron_by_default_gives_window_that_pytorch_and_player_agree_on(tiny_train_settings):
    run = train("tron", **tiny_train_settings | {"steps": 320, "evaluate_rounds": 2}, out="run")
    assert (run["settings"]["window"], run["settings"]["window_plane"]) == (4, 1)
    observations = arena.batch_env("tron", 8, seed=0).reset()["player_0"]
    policy = load_player("run", "tron").create_instance().policy
    expected = load_policy("run")(torch.tensor(observations, dtype=torch.float32)).numpy()
    assert policy.compute_action_values(observations.reshape(8, -1)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [("duel", {"window": 2}, "needs a board"), ("tron", {"window_plane": 3}, "with plane 3")],
)
def test_train_with_window_that_does_not_fit_raises(tiny_train_settings, game, settings, message):
    with pytest.raises(ArenaError, match=message):
        train(game, **tiny_train_settings | settings, out="run")
