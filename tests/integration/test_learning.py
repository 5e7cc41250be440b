"""Runs that are long enough to learn, and the shipped champions."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from arena.agents import exploit, load_policy, train
from arena.agents.champions import recipe
from arena.agents.inference import checkpoint
from arena.tournaments import match, tournament

pytestmark = pytest.mark.slow

NIM = "games.py:Nim"
KUHN = "openspiel/kuhn_poker"


@pytest.fixture(autouse=True)
def copy_games_file(use_empty_directory):
    shutil.copy(Path(__file__).parents[1] / "adapters/games.py", ".")


def get_champion_architecture(settings):
    """Return the shipped greedy player's architecture, for the stages that descend from it."""
    return {} if "exploiter" in str(settings["out"]) else {"hidden": (256,) * 4}


def test_train_defaults_learn_and_new_process_plays_same_games(start_cli_process):
    run = train(steps=1_500_000, opponent="circle", out="run", games=512)
    here = match("run", "circle", rounds=100)
    assert run["curve"][0]["wins"] < 0.4 and here["pairs"][0]["score"] > 0.7
    assert json.loads(start_cli_process("match", "run", "circle", "--json").communicate()[0]) == here
    assert [int(row["steps"]) for row in csv.DictReader(Path("run/curve.csv").read_text().splitlines())] == [
        0,
        1_000_448,
        1_500_160,
    ]
    assert len(EventAccumulator("run/tensorboard").Reload().Scalars("wins")) == 3
    assert Path("run/curve.png").read_bytes().startswith(b"\x89PNG")


def test_recipe_trains_each_champion_against_its_exploiters(tiny_train_settings, monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)
    monkeypatch.setattr(recipe, "_EXPLOITERS", 3)
    monkeypatch.setattr(recipe, "train", lambda **settings: train(**settings | tiny_train_settings | {"steps": 64}))
    assert match(recipe.train_greedy_duel(Path()), "random", rounds=1)["games"] == 2
    assert match(recipe.train_evasion(Path()), "pn", game="evasion", rounds=1)["games"] == 1
    assert len(json.loads(Path("duel-finish/run.json").read_text())["settings"]["league"]) == 3
    monkeypatch.setattr(
        recipe,
        "train",
        lambda **settings: train(
            **settings | tiny_train_settings | {"steps": 64} | get_champion_architecture(settings)
        ),
    )
    assert checkpoint.read_checkpoint(recipe.train_duel(Path()))[1].settings["temperature"] > 0


@pytest.mark.parametrize("opponent", ["pursuit", "expert"])
def test_duel_champion_against_scripted_player_scores_93_percent(opponent):
    assert match("champion", opponent, rounds=2000)["pairs"][0]["score"] >= 0.93


def test_evasion_champion_scores_at_least_as_well_as_scripted_agents():
    pairs = tournament(game="evasion", rounds=1000)["pairs"]
    champion = {pair["b"]: pair["score"] for pair in pairs if pair["a"] == "champion"}
    assert all(pair["score"] <= champion[pair["b"]] for pair in pairs)


@pytest.mark.parametrize("algo", ["d3qn", "ppo"])
def test_train_self_play_learns_nim(write_file, algo):
    write_file("perfect.py", "def act(view): return 299 + (view.observation % 4 or 1)")
    train(
        NIM,
        opponent="self",
        algo=algo,
        steps=60_000,
        hidden=32,
        games=64,
        rollout=1024,
        batch_size=256,
        magnet=0,
        entropy=0.01,
        lr=5e-3,
        out="run",
    )
    pair = match("run", "perfect.py", game=NIM, opening=0, rounds=50)["pairs"][0]
    assert pair["score"] > 0.45  # it wins whenever it moves first


def test_train_asymmetric_teams_learns_both_sides(tiny_train_settings):
    train("games.py:Relay", **tiny_train_settings | {"steps": 24_000}, lr=1e-2, opponent="self", opening=0, out="run")
    pair = match("run", "run", game="games.py:Relay", opening=0, rounds=1)["pairs"][0]
    assert (pair["return"], pair["b_return"]) == (4, 2)


@pytest.mark.parametrize("space", ["box", "several", "dict", "tuple"])
def test_train_non_discrete_actions_defaults_to_ppo_and_learns(space):
    rules = {"game": "games.py:Bids", "set": {"space": space}}
    run = train(
        **rules,
        steps=30_000 if space == "several" else 12_000,
        games=64,
        rollout=512,
        batch_size=128,
        hidden=16,
        lr=5e-3,
        out="run",
    )
    pair = match("run", "random", rounds=200, **rules)["pairs"][0]
    assert run["settings"]["algo"] == "ppo" and pair["return_low"] > pair["b_return_high"]


def test_ppo_self_play_approaches_kuhn_equilibrium_and_samples_reproducibly():
    train(KUHN, algo="ppo", opponent="self", steps=400_000, rollout=4096, out="run")
    assert exploit("run", game=KUHN)["exploitability"] < 0.1
    first, repeated = (match("run", "random", game=KUHN, rounds=2000) for _ in range(2))
    probabilities = load_policy("run")(torch.tensor([[1.0, 0, 0, 0, 1] + [0] * 6])).softmax(1)
    assert first == repeated and first["pairs"][0]["return_low"] > 0 and 0.02 < probabilities[0, 0] < 0.98
