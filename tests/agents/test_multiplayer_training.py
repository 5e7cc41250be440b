"""Training in games of more than two sides."""

from pathlib import Path

import pytest

from arena.agents import train

# Every side picks one of its actions, once. The side with index i is paid 1 for the action i, so returns show the seat.
# With `ranked`, nothing is paid, and the game only ranks the sides. With `uneven`, side i has i + 3 actions.
SEATS = """
import numpy as np
from gymnasium import spaces

import arena
from arena.settings import Settings


class Rules(Settings):
    ranked: bool = False


class SeatsBatch(arena.Batch):
    def __init__(self, game, rules, size):
        self.game = game
        self.rules = rules
        self.points = np.zeros((size, len(game.sides)))
        self.hits = {role: np.zeros(size) for role in game.roles}

    def start(self, slots, episode_indices, rng_key):
        self.points[slots] = 0

    def view(self, role, kinds, slots):
        return arena.Seen(np.eye(3, dtype=np.float32)[[self.game.get_side_index(role)] * len(slots)])

    def command(self, role, actions, slots):
        side_index = self.game.get_side_index(role)
        self.hits[role][slots] = actions == side_index
        self.points[slots, side_index] += actions == side_index

    def advance(self, slots):
        return arena.Step({} if self.rules.ranked else {role: hits[slots] for role, hits in self.hits.items()}, slots)

    def ending(self, slots):
        return arena.Ending(ranks=-self.points[slots]) if self.rules.ranked else arena.Ending()


class Seats(arena.Game):
    sides = {"a": ("a",), "b": ("b",), "c": ("c",)}
    rules = Rules

    def spaces(self, rules, role, kinds):
        return spaces.Box(0, 1, (3,), np.float32), spaces.Discrete(3)

    def open(self, rules, size):
        return SeatsBatch(self, rules, size)


class Teams(Seats):
    sides = {"a": ("a0", "a1"), "b": ("b0", "b1"), "c": ("c0", "c1")}


class Uneven(Seats):
    def spaces(self, rules, role, kinds):
        return spaces.Box(0, 1, (3,), np.float32), spaces.Discrete(3 + self.get_side_index(role))
"""
QUICK = {"games": 48, "batch_size": 64, "hidden": (16,), "lr": 0.01, "evaluate_rounds": 200, "steps": 4800}
KUHN = {"game": "openspiel/kuhn_poker", "set": {"players": 3}}


@pytest.fixture(autouse=True)
def prepare_directory(monkeypatch, write_file):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)
    write_file("seats.py", SEATS)


@pytest.mark.parametrize(("name", "algo", "expected"), [("Seats", "d3qn", 1), ("Teams", "ppo", 2)])
def test_train_against_fixed_opponent_learns_every_seat(name, algo, expected):
    settings = QUICK | ({"rollout": 256, "entropy": 0.0} if algo == "ppo" else {})
    run = train(f"seats.py:{name}", algo=algo, opponent="random", **settings, out="run")
    assert run["scored_by"] == "return"
    assert run["best"]["score"] == pytest.approx(expected, abs=0.1)


def test_train_game_with_only_ranks_learns_from_them_and_scores_fraction_of_sides_beaten():
    run = train("seats.py:Seats", set={"ranked": True}, algo="d3qn", opponent="self", **QUICK, out="run")
    assert run["scored_by"] == "result"
    # A perfect player ties with each random one a third of the time.
    assert run["best"]["score"] == pytest.approx(5 / 6, abs=0.03)
    assert run["best"]["wins"] == pytest.approx(4 / 9, abs=0.06)
    assert run["best"]["elo"] == pytest.approx(280, abs=70)


@pytest.mark.parametrize("yardstick", ["random", "self"])
def test_self_play_with_different_spaces_trains_and_rates_a_learner_for_each_side(yardstick):
    settings = QUICK | {"set": {"ranked": True}, "algo": "d3qn", "evaluate_steps": 1440, "league_size": 4}
    train("seats.py:Uneven", opponent="self", yardstick=yardstick, **settings, out="run")
    run = train("seats.py:Uneven", resume=True, steps=14_400, out="run")
    assert [*run["generations"]] == ["a", "b", "c"] and len(run["generations"]["c"]) == 4
    assert all(row["elo"] is not None for row in run["curve"])
    assert run["curve"][-1]["elo"] > run["curve"][0]["elo"] - 50
    # With one side trained against all three of the first run, each of its checkpoints must load in its own seat.
    rematch = train("seats.py:Uneven", role="b", opponent="run", **settings, out="rematch")
    assert rematch["best"]["score"] == 0.5


@pytest.mark.slow
def test_train_against_users_file_gives_each_side_its_own_process(write_file):
    write_file(
        "single.py",
        """
import os


def act(view):
    with open(f"{DIRECTORY}/{os.getpid()} {view.slots} {view.role}", "w"):
        return 0
""".replace("{DIRECTORY}", str(Path("calls").absolute())),
    )
    Path("calls").mkdir()
    train("seats.py:Seats", opponent="single.py", yardstick="random", algo="d3qn", **QUICK | {"steps": 96}, out="run")
    calls = [path.name.split() for path in Path("calls").iterdir()]
    assert len({pid for pid, _, _ in calls}) == len({(pid, role) for pid, _, role in calls}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["d3qn", "ppo"])
def test_self_play_with_eliminations_and_workers_learns_to_outlast_random(algo):
    settings = {"set": {"players": 4, "size": 7}, "algo": algo, "yardstick": "random", "workers": 2}
    run = train("tron", opponent="self", steps=40_000, games=128, evaluate_steps=20_000, **settings, out="run")
    assert run["best"]["score"] > 0.7
