"""Tests that require a real GPU. Without one, all are skipped."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import arena
from arena.agents import train
from arena.agents.algorithm_names import BUILTIN_ALGORITHMS
from arena.kernel.mechanics import REASONS
from arena.tournaments import match

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

CUDA_GAMES = ("duel", "evasion")


class FirstGames(NamedTuple):
    """The first role's observations after five steps, and each slot's first (reason index, outcome)."""

    observations: np.ndarray
    endings: np.ndarray


def play_first_games(game, device, size=1000, **settings):
    """Play random actions until every slot has finished a game."""
    env = arena.batch_env(game, size, seed=1, device=device, **settings)
    rng = np.random.default_rng(0)
    env.reset()
    endings = np.full((size, 2), -1)
    first_role = env.roles[0]
    for step in range(1000):
        actions = {role: rng.integers(env.action_space(role).n, size=size) for role in env.roles}
        observations, _, _, _, info = env.step(actions)
        if step == 4:
            early_observations = torch.as_tensor(observations[first_role]).cpu().numpy()
        reasons = info["reason"].tolist()
        reason_indices = np.array([REASONS.index(reason) for reason in reasons] if device == "cpu" else reasons)
        is_first_ending = (reason_indices > 0) & (endings[:, 0] < 0)
        endings[is_first_ending] = np.c_[reason_indices, info["outcome"][first_role].tolist()][is_first_ending]
        if (endings[:, 0] > 0).all():
            return FirstGames(early_observations, endings)
    raise AssertionError("a game did not end within 1000 steps")


@pytest.mark.parametrize("game", CUDA_GAMES)
@pytest.mark.parametrize("settings", [{}, {"observation": "paper", "reward": "paper"}])
def test_batch_env_on_cuda_matches_cpu_within_rounding(game, settings):
    on_cuda = play_first_games(game, "cuda", **settings)
    on_cpu = play_first_games(game, "cpu", **settings)
    assert np.isclose(on_cuda.observations, on_cpu.observations, rtol=1e-3, atol=1e-3).all(1).mean() > 0.99
    assert (on_cuda.endings == on_cpu.endings).all(1).mean() > 0.98


@pytest.mark.parametrize("game", CUDA_GAMES)
def test_batch_env_with_same_seed_on_another_stream_is_bit_identical(game):
    expected = play_first_games(game, "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        actual = play_first_games(game, "cuda:0")
    assert all(map(np.array_equal, expected, actual, strict=True))


@pytest.mark.parametrize(
    "invalid_actions", [torch.full((3,), 99), torch.full((3,), -1), torch.zeros(3), torch.zeros(4).long()]
)
def test_step_with_invalid_actions_names_role_and_leaves_env_usable(invalid_actions):
    env = arena.batch_env("duel", 3, device="cuda")
    valid_actions = torch.zeros(3, dtype=torch.int64, device="cuda")
    env.reset()
    with pytest.raises(arena.ArenaError, match="blue"):
        env.step({"red": valid_actions, "blue": invalid_actions.cuda()})
    assert env.step({"red": valid_actions, "blue": valid_actions})[0]["red"].is_cuda
    assert env.view("red").observation.shape == (3, *env.observation_space("red").shape)


@pytest.mark.parametrize(
    "settings",
    [
        *({"algo": algo} for algo in BUILTIN_ALGORITHMS if algo != "alphazero"),
        {"prioritised": True},
        {"optimiser": "adam"},
        {"bfloat16": True},
        {"temperature": 0.01},
        {"opponent": "self"},
        {"workers": 2},
        {"game": "games.py:Nim"},
        {"game": "games.py:Nim", "algo": "ppo"},
        {"game": "games.py:Nim", "algo": "rainbow"},
    ],
    ids=str,
)
def test_train_resumed_on_another_device_produces_a_player(tiny_train_settings, settings):
    shutil.copy(Path(__file__).parent / "adapters/games.py", ".")
    settings = {"game": "evasion", **tiny_train_settings, **settings}
    train(**settings, device="cuda", out="run")
    for steps, device in ((6400, "cpu"), (9600, "cuda")):
        run = train(settings["game"], resume=True, steps=steps, device=device, out="run")
        assert run["steps"] >= steps
        assert np.isfinite(run["curve"][-1]["loss"])
    opponent = "pn" if settings["game"] == "evasion" else "random"
    assert match("run", opponent, game=settings["game"], rounds=2)["games"] >= 2


def test_train_with_default_algorithm_on_cuda_beats_circle():
    run = train(steps=1_500_000, opponent="circle", out="run", games=512, device="cuda")
    assert run["curve"][0]["wins"] < 0.4
    assert match("run", "circle")["pairs"][0]["score"] > 0.7
