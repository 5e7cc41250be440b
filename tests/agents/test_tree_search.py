"""The tree search, through the player `mcts`."""

from pathlib import Path

import numpy as np
import pytest

import arena
from arena import ArenaError
from arena.opponents import load_player
from arena.tournaments import check, match

GAMES = Path(__file__).with_name("search_games.py")
PERFECT = Path(__file__).parents[2] / "docs" / "baselines" / "perfect.py"
both_models = pytest.mark.parametrize("compiled", [True, False])


def count_errors(player, game, lines, **settings):
    Path("positions.txt").write_text("\n".join(lines))
    result = check(player, game=game, positions="positions.txt", set=settings)
    assert result["positions"] == len(lines)
    return result["errors"]


@pytest.mark.slow
@both_models
def test_mcts_in_nim_leaves_a_multiple_of_four(compiled):
    lines = ["; 2", "0 ; 1", "1 ; 0", "0 2 ; 2", "1 2 ; 1", "2 2 ; 0"]  # 11, 10, 9, 7, 6 and 5 stones are left.
    assert count_errors("mcts,simulations=2000", f"{GAMES}:Nim", lines, stones=11, compiled=compiled) == 0


@pytest.mark.slow
@both_models
def test_mcts_with_three_sides_maximises_its_own_rank(compiled):
    # With 5 stones, taking 1 makes the next side leave the win to the third, and taking more makes the searcher last.
    assert count_errors("mcts", f"{GAMES}:Nim", ["; 0", "1 ; 2"], stones=5, players=3, compiled=compiled) == 0


@pytest.mark.slow
@both_models
@pytest.mark.parametrize(("odds", "expected_action"), [(0.1, 0), (0.9, 1)])
def test_mcts_with_chance_averages_outcomes_and_proves_none(compiled, odds, expected_action):
    lines = [f"; {expected_action}"] * 40
    assert count_errors("mcts", f"{GAMES}:Gamble", lines, odds=odds, compiled=compiled) == 0


@pytest.mark.slow
@both_models
def test_mcts_in_game_scored_by_return_maximises_its_return(compiled):
    report = match("mcts", "random", game=f"{GAMES}:Invest", set={"compiled": compiled}, rounds=4, opening=0, workers=1)
    assert {player["name"]: player["return"] for player in report["players"]}["mcts"] == 11


@pytest.mark.slow
def test_mcts_in_pettingzoo_tic_tac_toe_never_loses_to_perfect_play():
    report = match("mcts,simulations=1000", PERFECT, game="classic/tictactoe-v3", rounds=3, opening=0, workers=1)
    assert report["pairs"][0]["draws"] == 6


@pytest.mark.slow
def test_mcts_in_simultaneous_game_beats_safe():
    report = match("mcts,simulations=1000", "safe", game="tron", set={"size": 7}, rounds=20, workers=1)
    assert report["pairs"][0]["score"] > 0.7


@pytest.mark.slow
def test_mcts_in_connect_four_wins_at_once_and_blocks():
    assert count_errors("mcts", "connect_four", ["0 6 0 6 0 6 ; 0", "0 6 0 6 0 ; 0"] * 10) == 0


@pytest.mark.slow
def test_mcts_action_does_not_depend_on_the_other_games():
    batch = arena.batch_env("connect_four", 12, seed=1)
    batch.reset()
    view = batch.view("player_0")
    policy_fn = load_player("mcts,simulations=60", "connect_four").pilot()
    actions = policy_fn(view)
    assert len(set(actions)) > 1
    assert [policy_fn(game_view.as_batch(policy_fn.kinds))[0] for game_view in view.split()] == list(actions)


@pytest.mark.slow
def test_mcts_that_cannot_fit_is_refused(monkeypatch):
    memory = type("Memory", (), {"available": np.int64(10**8)})
    monkeypatch.setattr("arena.search.forest.psutil.virtual_memory", lambda: memory)
    with pytest.raises(ArenaError, match=r"1,000,000 simulations needs up to .* GB .* lower simulations"):
        load_player("mcts,simulations=1000000", "connect_four")


def test_mcts_in_game_of_hidden_information_is_unknown():
    with pytest.raises(ArenaError, match="mcts"):
        load_player("mcts", "openspiel/kuhn_poker")
