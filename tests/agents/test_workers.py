"""Training with `--workers`: rollout workers collect the transitions."""

import json
import threading
from pathlib import Path

import psutil
import pytest

from arena import ArenaError
from arena.agents import train
from arena.agents.inference import checkpoint

GAME = "openspiel/tic_tac_toe"


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


def read_weights(run):
    weights = checkpoint.read_checkpoint(Path(run["out"], "last.safetensors"))[0]
    return {name: values.tolist() for name, values in weights.items()}


@pytest.mark.parametrize("game", [GAME, pytest.param("duel", marks=pytest.mark.slow)])
def test_train_two_workers_without_exploration_learns_same_weights_as_one(tiny_train_settings, game):
    settings = tiny_train_settings | {"opponent": "self", "evaluate_steps": 1600, "epsilon": 0, "epsilon_end": 0}
    serial, parallel = (train(game, **settings, workers=count, out=f"run{count}") for count in (1, 2))
    assert serial["updated"] and read_weights(serial) == read_weights(parallel)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "workers"), [("rainbow", 3), ("ppo", 2)])
def test_train_same_seed_and_workers_gives_same_weights(tiny_train_settings, algo, workers):
    settings = tiny_train_settings | {"algo": algo, "opponent": "self", "evaluate_steps": 1600, "workers": workers}
    first, second = (train(GAME, **settings, out=name) for name in ("first", "second"))
    assert first["updated"] and read_weights(first) == read_weights(second)


@pytest.mark.slow
def test_train_workers_record_files_of_game_opponent_and_reward(tiny_train_settings, write_file, make_game_source):
    """The evaluation opponent is another, so only the worker calls `bot.py`."""
    write_file("game.py", make_game_source("open(f'prize{1}.txt').read()"))
    write_file("bot.py", "def act(view): return int(open(f'action{1}.txt').read())")
    write_file("shaping.py", "def reward(before, after, outcome): return outcome * int(open(f'scale{1}.txt').read())")
    names = {write_file(name, "1") for name in ("prize1.txt", "action1.txt", "scale1.txt")}
    inputs = {"opponent": "bot.py", "yardstick": "random", "reward": "shaping.py:reward"}
    train("game.py", **tiny_train_settings | {"steps": 64}, **inputs, workers=2, out="run")
    document = json.loads(Path("run/run.json").read_text())
    assert names <= {Path(path).name for path in (*document["files"], *document["game_files"])}


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["interrupt", "reward"])
def test_train_workers_stopped_during_step_leaves_resumable_run_and_no_process(
    tiny_train_settings, monkeypatch, failure
):
    call_count = 0

    def reward(before, after, outcome):
        nonlocal call_count
        call_count += 1
        if failure == "reward" and call_count > 10:
            raise RuntimeError("no reward")
        return outcome

    def interrupt_update(learner, stats):
        raise KeyboardInterrupt

    children = set(psutil.Process().children())
    expected = pytest.raises(ArenaError, match="no reward") if failure == "reward" else pytest.raises(KeyboardInterrupt)
    with monkeypatch.context() as patch, expected:
        if failure == "interrupt":
            patch.setattr("arena.agents.training.learner.Learner._record_update", interrupt_update)
        train(GAME, **tiny_train_settings, reward=reward, workers=2, out="run")
    assert set(psutil.Process().children()) <= children
    assert checkpoint.read_checkpoint(Path("run/last.safetensors"))[1].steps > 0
    failure = None
    assert train(reward=reward, out="run", resume=True, workers=1)["steps"] == 3200


def test_train_workers_with_unpicklable_object_raises_before_writing(tiny_train_settings):
    lock = threading.Lock()

    def reward(before, after, outcome):
        with lock:
            return outcome

    with pytest.raises(ArenaError, match=r"python:reward.*workers=1"):
        train(GAME, **tiny_train_settings, reward=reward, workers=2, out="run")
    assert not Path("run").exists()
