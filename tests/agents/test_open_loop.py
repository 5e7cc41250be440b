"""Opponents' weights, the callback, snapshots' names, exports, and the defaults that depend on the game."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from arena import ArenaError
from arena.agents import load_policy, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.opponents import load_player
from arena.registry import load_game
from arena.tournaments import match, tournament

CUE = f"{Path(__file__).with_name('memory_games.py')}:Cue"
SHORT_RUN = {"games": 16, "batch_size": 32, "steps": 640, "evaluate_rounds": 2, "hidden": (16,), "out": "run"}


class CountingPlayer:
    batched = True

    def __init__(self):
        self.decision_count = 0

    def act(self, view):
        self.decision_count += len(view.slot)
        return np.zeros(len(view.slot), int)


@pytest.mark.parametrize(("self_weight", "expected_fractions"), [(None, (0.7, 0.3, 0)), (10, (0.35, 0.15, 0))])
def test_train_with_opponent_weights_plays_those_fractions(self_weight, expected_fractions):
    players = [CountingPlayer() for _ in range(3)]
    opponents = [load_player(player, CUE, delay=0) for player in players]
    weights = dict(zip(opponents, (7, 3, 0), strict=True)) | ({"self": self_weight} if self_weight else {})
    settings = SHORT_RUN | {"games": 512, "steps": 20_480}
    train(CUE, set={"delay": 0}, opponent=weights, yardstick="random", **settings)
    assert [player.decision_count / 20_480 for player in players] == pytest.approx(expected_fractions, abs=0.015)
    assert players[2].decision_count == 0


def test_train_with_opponent_weights_scores_against_their_mixture():
    def play_leftmost(view):
        return view.legal_actions[0]

    run = train("classic/tictactoe-v3", opponent={"random": 3, play_leftmost: 1}, **SHORT_RUN | {"evaluate_rounds": 9})
    scores = run["best"]["scores"]
    assert scores["random"] != scores["play_leftmost"]
    assert run["best"]["score"] == pytest.approx(0.75 * scores["random"] + 0.25 * scores["play_leftmost"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"opponent": {"random": -1}}, "greater than or equal to 0"),
        ({"opponent": {"random": float("nan")}}, "finite"),
        ({"opponent": {"random": 0}}, "should be positive"),
        ({"opponent": ["random", "self"], "opponent_weight": [1]}, "it has 1, for 2"),
        ({"opponent": {"self": 1}, "self_share": 0.5}, "determine self_share"),
    ],
)
def test_apply_defaults_with_invalid_opponent_weights_raises(settings, message):
    with pytest.raises(ArenaError, match=message):
        apply_defaults({"game": CUE, **settings})


def test_train_with_callback_returning_false_stops_and_resumes():
    seen_steps = []

    def stop_early(trainer):
        seen_steps.append(trainer.steps)
        return np.bool_(trainer.steps < 320)

    assert train(CUE, evaluate_steps=160, callback=stop_early, **SHORT_RUN)["steps"] == 320
    resumed = train(CUE, resume=True, out="run", callback=lambda trainer: seen_steps.append(trainer.steps))
    assert seen_steps == [row["steps"] for row in resumed["curve"]] == [0, 160, 320, 480, 640]


def test_train_with_callback_saves_its_changes_to_the_model():
    def zero_weights(trainer):
        torch.nn.init.zeros_(trainer.model.head.weight)
        torch.nn.init.constant_(trainer.model.head.bias, 2.0)
        return False

    train(CUE, algo="dqn", callback=zero_weights, **SHORT_RUN)
    assert load_policy("run/last.safetensors")(torch.ones(1, 3)).tolist() == [[2.0, 2.0]]


def test_train_with_callback_that_draws_random_numbers_learns_same_weights():
    train(CUE, evaluate_steps=160, **SHORT_RUN)
    train(CUE, evaluate_steps=160, callback=lambda _: (np.random.rand(), torch.rand(1)), **SHORT_RUN | {"out": "other"})
    first, second = (load_policy(f"{run}/last.safetensors")(torch.eye(3)) for run in ("run", "other"))
    assert torch.equal(first, second)


@pytest.mark.slow
def test_tournament_with_snapshots_of_several_runs_names_them_by_run():
    train(CUE, opponent="self", **SHORT_RUN | {"out": "a/seed-0"})
    for directory in ("a/seed-1", "b/seed-1"):
        shutil.copytree("a/seed-0", directory)
    snapshots = [f"{run}/snapshots/000000000640.safetensors" for run in ("a/seed-0", "a/seed-1", "b/seed-1")]
    players = [*snapshots, "a/seed-0/last.safetensors", "a/seed-1/last.safetensors"]
    names = {row["name"] for row in tournament(players, game=CUE, rounds=2, workers=1)["players"]}
    assert names == {"a-seed-0-640", "a-seed-1-640", "b-seed-1-640", "seed-0-last", "seed-1-last"}
    alone = tournament([snapshots[0], "random"], game=CUE, rounds=2, workers=1)["players"]
    assert {row["name"] for row in alone} == {"000000000640", "random"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "settings", "observation_size"),
    [("connect_four", {}, 84), ("duel", {"algo": "q-table"}, 10), (CUE, {"set": {"shape": (24, 24, 3)}}, 1728)],
    ids=["patches", "table", "image"],
)
def test_load_policy_exported_to_onnx_takes_any_batch_size(game, settings, observation_size):
    train(game, **SHORT_RUN, **settings)
    policy = load_policy("run/last.safetensors")
    example = (torch.zeros(1, observation_size),)
    torch.onnx.export(policy, example, "policy.onnx", dynamic_shapes=[{0: "batch"}], verbose=False)
    session = onnxruntime.InferenceSession("policy.onnx")
    for batch_size in (1, 7):
        observations = torch.rand(batch_size, observation_size)
        (outputs,) = session.run(None, {"observations": observations.numpy()})
        assert outputs == pytest.approx(policy(observations).numpy(), abs=1e-4)


@pytest.mark.parametrize(("algo", "bias", "expected"), [("ppo", 0.5, 25), ("ppo", 3, 30), ("ddpg", 0, 20)])
def test_load_policy_with_continuous_action_gives_game_units(algo, bias, expected):
    def set_head(trainer):
        torch.nn.init.zeros_(trainer.model.head.weight)
        torch.nn.init.constant_(trainer.model.head.bias, bias)
        return False

    train(CUE, set={"is_continuous": True}, algo=algo, callback=set_head, **SHORT_RUN)
    assert load_policy("run/last.safetensors")(torch.zeros(2, 3)).tolist() == [[expected]] * 2


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        ("openspiel/kuhn_poker", "ppo"),
        ("classic/rps-v2", "ppo"),
        ("openspiel/tic_tac_toe", "d3qn"),
        ("classic/tictactoe-v3", "d3qn"),
        (CUE, "d3qn"),
    ],
)
def test_apply_defaults_selects_ppo_only_for_declared_hidden_information(game, expected):
    assert apply_defaults({"game": game}).algo == expected


def test_has_hidden_information_with_declaring_subclass_is_true():
    class HiddenCue(type(load_game(CUE, {}))):
        perfect_information = False

    assert HiddenCue().has_hidden_information


@pytest.mark.slow
def test_train_ppo_in_short_run_beats_random():
    train("connect_four", algo="ppo", opponent="self", steps=40_000, evaluate_rounds=2, out="run")
    assert match("run", "random", game="connect_four", rounds=200, workers=1)["pairs"][0]["score"] > 0.68
