"""`--algo alphazero`."""

from pathlib import Path

import pytest
import torch

from arena import ArenaError
from arena.agents import load_policy, train
from arena.agents.inference.checkpoint import read_checkpoint
from arena.tournaments import check, match

GAMES = Path(__file__).with_name("search_games.py")
SMALL = {"algo": "alphazero", "games": 32, "batch_size": 64, "updates": 2, "hidden": (32, 32), "evaluate_rounds": 2}
NETWORK = """
from torch import nn

def make(observation_space, action_space):
    return nn.Sequential(nn.Flatten(), nn.Linear(18, 16), nn.BatchNorm1d(16), nn.ReLU())
"""


def read_weights(run):
    return {key: value.tobytes() for key, value in read_checkpoint(Path(run["out"], "last.safetensors"))[0].items()}


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        ("duel", "duel cannot be simulated from snapshots"),
        ("openspiel/kuhn_poker", "perfect information"),
        pytest.param("tron", "player_0 and player_1 move at once", marks=pytest.mark.slow),
    ],
)
def test_alphazero_in_unsuitable_game_raises_with_the_reason(game, cause):
    with pytest.raises(ArenaError, match=f"alphazero needs a turn-based game.*{cause}"):
        train(game, algo="alphazero", out="run")
    assert not Path("run").exists()


def test_simulations_with_another_algorithm_raises():
    with pytest.raises(ArenaError, match="--simulations is for --algo alphazero, not dqn"):
        train("duel", algo="dqn", simulations=8)


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [True, False])
def test_alphazero_network_alone_learns_nim(compiled):
    settings = {"game": f"{GAMES}:Nim", "set": {"stones": 23, "compiled": compiled}}
    run = train(**settings, **SMALL, steps=8000, lr=5e-3)
    lines = [f"{'0 ' * (23 - stones)}; {stones % 4 - 1}" for stones in range(1, 24) if stones % 4]
    Path("positions.txt").write_text("\n".join(lines))
    assert check(f"{run['out']},simulations=0", positions="positions.txt", **settings)["errors"] <= 1
    assert load_policy(run["out"])(torch.zeros(5, 32)).shape == (5, 3)


@pytest.mark.slow
def test_alphazero_with_three_sides_learns_each_sides_value():
    settings = {"game": f"{GAMES}:Nim", "set": {"stones": 5, "players": 3, "compiled": False}}
    run = train(**settings, **SMALL, steps=3000, opening=0)
    Path("positions.txt").write_text("; 0\n1 ; 2")
    assert check(f"{run['out']},simulations=0", positions="positions.txt", **settings)["errors"] == 0


@pytest.mark.slow
def test_alphazero_in_game_scored_by_return_learns_the_delayed_reward():
    settings = {"game": f"{GAMES}:Invest", "set": {"compiled": False}, "opening": 0}
    run = train(**settings, **SMALL, steps=8000, lr=5e-3, random_moves=4)
    report = match(f"mine={run['out']},simulations=0", "random", rounds=4, workers=1, **settings)
    assert {player["name"]: player["return"] for player in report["players"]}[
        "mine"
    ] >= 9  # At best 11, and greedily 3.


@pytest.mark.slow
def test_alphazero_with_workers_and_league_is_reproducible_and_resumes():
    settings = SMALL | {"opponent": ["self", "random"], "workers": 2, "evaluate_steps": 320, "steps": 960}
    first = train("openspiel/tic_tac_toe", out="first", **settings)
    assert first["updated"]
    assert read_weights(train("openspiel/tic_tac_toe", out="second", **settings)) == read_weights(first)
    weights = read_weights(first)
    resumed = train(out="first", resume=True, steps=1920)
    assert [row["steps"] for row in resumed["curve"]] == list(range(0, 1921, 320))
    assert read_weights(resumed) != weights


@pytest.mark.slow
def test_alphazero_with_own_network_in_pettingzoo_game_plays_with_search(write_file, run_cli):
    write_file("net.py", NETWORK)
    train("classic/tictactoe-v3", network="net.py:make", out="run", **SMALL, steps=640)
    arguments = ["random", "--game", "classic/tictactoe-v3", "--rounds", 3, "--opening", 0, "--json"]
    pair = run_cli("match", "net.py:make@run,simulations=300", *arguments).json["pairs"][0]
    assert pair["losses"] == 0 < pair["wins"]
    assert "takes simulations" in run_cli("match", "net.py:make@run,depth=3", *arguments, code=2).err
