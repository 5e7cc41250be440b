from pathlib import Path

import numpy as np
import pytest
import torch

import arena
from arena import ArenaError
from arena.agents import exploit, load_policy, train
from arena.agents.inference import checkpoint
from arena.opponents import load_player
from arena.tournaments import match, tournament


def play_for_score(a, b, **settings):
    report = match(a, b, workers=1, **settings)
    return next(player["score"] for player in report["players"] if player["name"] != b)


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


@pytest.mark.parametrize("opponent", ["pursuit", "expert"])
@pytest.mark.slow
def test_planner_and_lookahead_against_scripted_duel_players_win(opponent):
    assert (
        play_for_score("planner", opponent, rounds=12) >= 0.75
        and play_for_score("lookahead", opponent, rounds=30) >= 0.9
    )


@pytest.mark.slow
def test_planner_in_evasion_beats_expert_and_is_not_a_default_entrant():
    assert play_for_score("planner", "pn", game="evasion") > play_for_score("expert", "pn", game="evasion")
    assert "planner" not in {player["name"] for player in tournament(game="evasion", rounds=1)["players"]}


@pytest.mark.slow
def test_lookahead_against_its_own_checkpoint_scores_significantly_above_half():
    (pair,) = match("lookahead:veteran", "veteran", rounds=100, workers=1)["pairs"]
    assert pair["a"] == "lookahead:veteran"
    assert pair["score_low"] > 0.5  # Without a search, the two are one player and score exactly 0.5.


def test_lookahead_with_untrained_network_scores_higher_than_network(tiny_train_settings):
    game = {"game": "openspiel/tic_tac_toe"}
    train(**game, **tiny_train_settings | {"steps": 32}, out="run")
    assert play_for_score("lookahead:run", "random", **game) > play_for_score("run", "random", **game) + 0.1


@pytest.mark.parametrize(
    "settings", [{"algo": "rainbow"}, {"game": "evasion", "set": {"preset": "paper", "decision_interval": 1}}]
)
@pytest.mark.slow
def test_lookahead_on_ladder_is_distinct_from_its_checkpoint(tiny_train_settings, settings):
    train(**tiny_train_settings | settings | {"steps": 320}, out="run")
    game = settings.get("game", "duel")
    players = tournament(["lookahead:run", "run"], game=game, rounds=1, out="ladder", workers=1)["players"]
    assert {"lookahead:run", "run"} <= {player["name"] for player in players if not player["forfeits"]}
    with pytest.raises(ArenaError, match="run has changed"):
        tournament(["run=lookahead:run"], out="ladder")


def test_lookahead_with_unsupported_player_or_game_raises(tiny_train_settings):
    train(**tiny_train_settings | {"steps": 32}, algo="ppo", out="ppo")
    train("openspiel/kuhn_poker", **tiny_train_settings | {"steps": 32}, out="kuhn")
    for name, game, message in (
        ("expert", "duel", "checkpoint"),
        ("ppo", "duel", "values"),
        ("kuhn", "openspiel/kuhn_poker", "hidden"),
    ):
        with pytest.raises(ArenaError, match=message):
            load_player(f"lookahead:{name}", game)


@pytest.mark.slow
def test_exploit_search_beats_greedy_player_and_cannot_predict_champion():
    report = exploit("veteran", method="search", rounds=21, minutes=10)
    assert report["rounds"] == 21 and report["methods"] == {"search": report["score"]} and report["score"] >= 0.85
    view = arena.batch_env("duel", 200, seed=0)
    view.reset()
    future = view.view("red").simulate(2)
    actions = load_player("champion").pilot()(future.view("red"))
    assert (actions[::2] != actions[1::2]).any()


def test_exploit_reports_each_method_and_reason_for_skipping(tiny_train_settings, run_cli):
    report = exploit("pursuit", rounds=3, **tiny_train_settings)
    assert [*report["methods"]] == ["learned", "search", "lookahead", "champion"]
    assert report["score"] == report["methods"][report["method"]]
    assert report["methods"]["learned"] < report["score"] and report["details"]["learned"]["rounds"] == 3
    assert "No search" in run_cli("exploit", "random", "--game=openspiel/kuhn_poker").out
    assert "did you mean 'search'" in run_cli("exploit", "random", "--method=serch", code=2).err


@pytest.mark.parametrize("algo", ["dqn", "d3qn"])
def test_checkpoint_with_temperature_samples_softmax_of_pytorch_values(tiny_train_settings, algo):
    train(**tiny_train_settings, algo=algo, temperature=0.02, out="run")
    env = arena.parallel_env("duel")
    observation = env.reset(seed=0)[0]["red"][None]
    player = load_player("run").create_instance()
    values = load_policy("run")(torch.tensor(observation))
    assert player.policy.compute_action_values(observation) == pytest.approx(values.numpy(), abs=1e-6)
    actions = player.act(env.view("red").simulate(20_000).view("red"))
    assert np.bincount(actions, minlength=7) / 20_000 == pytest.approx((values[0] / 0.02).softmax(0).numpy(), abs=0.015)


@pytest.mark.slow
def test_train_self_play_with_two_workers_is_reproducible(tiny_train_settings):
    runs = [
        train(**tiny_train_settings, opponent=["self", "expert"], evaluate_steps=1600, workers=2, out=out)
        for out in "ab"
    ]
    a, b = (checkpoint.read_checkpoint(Path(out, "last.safetensors"))[0]["head.weight"] for out in "ab")
    assert (a == b).all() and runs[0]["episodes"] > 0 and runs[0]["curve"][-1]["loss"] > 0
