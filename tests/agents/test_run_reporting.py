"""What a run reports: its Elo curve, its evaluation opponents, and whether it learned at all."""

import csv
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from arena.agents import exploit, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference.checkpoint import read_tensor_file
from arena.agents.training.state_serialization import unflatten_state

GAME = "openspiel/tic_tac_toe"
QUICK = {"games": 32, "batch_size": 32, "hidden": 16, "evaluate_rounds": 8, "evaluate_steps": 320}


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


def test_curve_with_long_evaluation_gives_every_pair_equal_weight():
    train("openspiel/connect_four", **QUICK | {"evaluate_rounds": 100}, opponent="self", steps=320, out="run")
    tensors, body = read_tensor_file(Path("run/state.safetensors"))
    rows = unflatten_state(body, tensors)["generations"]["games"]
    game_counts = [game_count for *_, game_count in rows]
    assert len(rows) == 3 and game_counts[0] == max(game_counts) == 64


def test_curve_after_resume_has_refitted_rows_and_intervals_in_every_output():
    before = train(GAME, **QUICK, opponent="self", league_size=4, steps=640, out="run")["curve"]
    after = train(out="run", resume=True, steps=1920)["curve"]
    assert len(after) > len(list(Path("run/snapshots").iterdir()))
    assert all(old["elo"] != new["elo"] for old, new in zip(before, after, strict=False))
    assert all(row["elo_low"] < row["elo"] < row["elo_high"] for row in after)
    expected = pytest.approx([row["elo"] for row in after], abs=1e-3)
    assert [float(row["elo"]) for row in csv.DictReader(Path("run/curve.csv").read_text().splitlines())] == expected
    assert [event.value for event in EventAccumulator("run/tensorboard").Reload().Scalars("elo")] == expected


def test_best_without_evaluation_opponents_has_highest_refitted_elo():
    run = train(GAME, **QUICK, opponent="self", yardstick="self", steps=1600, out="run")
    assert run["best"]["elo"] == max(row["elo"] for row in run["curve"])
    snapshot = Path(f"run/snapshots/{run['best']['steps']:012d}.safetensors")
    assert Path(run["checkpoint"]).read_bytes() == snapshot.read_bytes()


def test_train_ending_in_warm_up_reports_no_update_until_resumed(run_cli):
    assert "made no update" in " ".join(
        run_cli("train", "--game", GAME, "--steps", 512, "--hidden", 16, "--out", "run").out.split()
    )
    run = train(GAME, **QUICK, steps=64, start_from="run", out="next")
    assert (run["updated"], run["untrained"]) == (False, True)
    assert train(out="next", resume=True, steps=960)["updated"]


def test_exploit_ending_in_warm_up_reports_no_update():
    result = exploit("random", game=GAME, method="learned", rounds=4, **QUICK, steps=64)
    assert (result["updated"], result["untrained"]) == (False, True)


def test_apply_defaults_repeated_opponents_are_evaluated_once():
    settings = apply_defaults({"opponent": ["expert", "pursuit", "expert"]})
    assert (settings.opponent, settings.yardstick) == (("expert", "pursuit", "expert"), ("expert", "pursuit"))
