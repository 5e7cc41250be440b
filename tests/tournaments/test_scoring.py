"""The ranking criterion, cooperative games, forfeits, incomplete schedules and extreme rewards."""

import json
from pathlib import Path

import numpy as np
import pytest

from arena.tournaments import match, tournament
from arena.tournaments.ladder_report import read_report
from arena.tournaments.results.queries import list_games
from arena.tournaments.results.store import LadderStore
from arena.tournaments.transitions import write_transitions
from arena.tournaments.watching import replay

GAME = '''
import gymnasium, numpy as np, arena
from arena.chance import uniform
from arena.game import DeclaredProperties

class Bids(arena.Game):
    """Each side bids twice from 0 to 9999. `first` and `second` are the sums, and `noise` is -1 or +1."""
    sides = {"left": ("left",), "right": ("right",)}
    def spaces(self, rules, role, kinds): return gymnasium.spaces.Discrete(1000), gymnasium.spaces.Discrete(10_000)
    def open(self, rules, size): return BidsBatch(size)
    def get_declared_properties(self, rules): return DeclaredProperties(**DECLARED)

class BidsBatch(arena.Batch):
    def __init__(self, size):
        self.sums = {role: np.zeros(size) for role in ("left", "right")}
        self.time = np.zeros(size, int)
        self.deal = np.zeros(size, int)
    def start(self, slots, episode_indices, key):
        self.sums["left"][slots] = self.sums["right"][slots] = self.time[slots] = 0
        self.deal[slots] = 1000 * uniform(key, episode_indices)
    def view(self, role, kinds, slots): return arena.Seen(self.deal[slots])
    def command(self, role, actions, slots): self.sums[role][slots] += actions
    def advance(self, slots):
        self.time[slots] += 1
        first = self.sums["left"][slots]
        second = self.sums["right"][slots]
        noise = self.deal[slots] % 2 * 2.0 - 1
        left, right = REWARDS
        ended = self.time[slots] == 2
        return arena.Step({"left": left * ended, "right": right * ended}, slots[ended])
    def ending(self, slots):
        return arena.Ending(RESULTS)
'''
SKILL = "(gap := first - second + noise), -gap"
# A side that bids 0 twice wins 10 in three deals of ten, and otherwise loses 1. Random play never does.
RARE_REWARD = (
    "(won := np.where((bold := (first == 0) * 1.0 - (second == 0)) != 0,"
    " bold * np.where(self.deal[slots] < 300, 10, -1), noise)), -won"
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_game(rewards, declared=None, results="None"):
    source = GAME.replace("REWARDS", rewards).replace("DECLARED", repr(declared or {})).replace("RESULTS", results)
    Path("bids.py").write_text(source)
    return {"game": str(Path("bids.py").absolute()), "workers": 1}


def write_bidders(*bids):
    for bid in bids:
        Path(f"bid{bid}.py").write_text(f"def act(view): return {bid}")
    return [f"bid{bid}.py" for bid in bids]


def write_faulty_bidder():
    Path("faulty.py").write_text("def act(view): return -1 if view.time else 9999")
    return "faulty.py"


def get_returns(report):
    return {player["name"]: player["return"] for player in report["players"]}


def read_ladder():
    with LadderStore.open(Path("ladder")) as store:
        columns, *rows = list_games(store)
        return read_report(store), [dict(zip(columns, row, strict=True)) for row in rows]


def test_tournament_with_rare_reward_ranks_by_return_in_report_ladder_and_knockout():
    game = write_game(RARE_REWARD)
    report = tournament(write_bidders(0, 1), **game, rounds=60, out="ladder", anchor="bid1", knockout=2)
    with LadderStore.open(Path("ladder")) as store:
        assert store.read_config().properties.scored_by == "result"
    winner = report["players"][0]
    assert winner["name"] == report["knockout"]["winner"] == "bid0" and winner["wins"] < winner["losses"]
    assert (report["scored_by"], report["anchor"], winner["elo"]) == ("return", None, None)
    assert "Ranked by mean return" in report["notes"][0] and "anchor bid1" in report["notes"][1]
    assert read_ladder()[0]["players"] == report["players"]


def test_tournament_with_score_option_keeps_ranking_by_result():
    game = write_game(RARE_REWARD)
    report = tournament(write_bidders(0, 1), **game, rounds=60, score="result")
    assert (report["scored_by"], report["players"][0]["name"], report.get("notes")) == ("result", "bid1", None)


@pytest.mark.parametrize("score", ["result", "return"])
def test_tournament_with_score_option_overrules_sample_of_stored_ladder(score):
    game = write_game(RARE_REWARD)
    assert tournament(write_bidders(0, 1), **game, rounds=60, out="ladder")["scored_by"] == "return"
    assert tournament([], **game, out="ladder", score=score)["scored_by"] == score
    assert (read_ladder()[0]["scored_by"], read_ladder()[0].get("notes")) == (score, None)


def test_tournament_with_named_winners_and_shaped_rewards_ranks_by_result():
    game = write_game("first, second", results="np.sign(self.sums['right'][slots] - self.sums['left'][slots])")
    report = tournament(write_bidders(1, 2), **game, rounds=4, out="ladder")
    assert report["scored_by"] == read_ladder()[0]["scored_by"] == "result"
    assert report["players"][0]["name"] == "bid1"


def test_sprt_with_rare_reward_tests_mean_return():
    report = match(*write_bidders(0, 1), **write_game(RARE_REWARD), sprt=(0, 1))
    assert report["sprt"]["verdict"] == "H1" and "taken as mean returns" in report["notes"][-1]


def test_tournament_with_cooperative_game_ranks_by_mean_return_without_nash_or_knockout():
    report = tournament(write_bidders(1, 2, 3), **write_game("first + second, first + second"), rounds=4, knockout=2)
    assert report["cooperative"] and report["cycles"] == [] and "knockout" not in report
    assert list(get_returns(report).items()) == [("bid3", 9), ("bid2", 8), ("bid1", 7)]
    assert all(player["nash"] is player["score"] is None for player in report["players"])


def test_forfeit_costs_lowest_return_in_report_knockout_games_transitions_and_replay():
    game = write_game(SKILL, {"min_returns": (-50_000, -50_000), "max_returns": (50_000, 50_000)})
    report = tournament([*write_bidders(0), write_faulty_bidder()], **game, rounds=8, out="ladder", knockout=2)
    returns = get_returns(report)
    assert returns["faulty"] == -50_000 and -20_000 < returns["bid0"] < -9_999
    (final,) = report["knockout"]["stages"][0]
    assert (final["winner"], final["b_return"]) == ("bid0", -50_000)
    games = read_ladder()[1]
    assert {(row["result"], row["reason"], row["b_return"], row["length"]) for row in games} == {
        ("win", "forfeit", -50_000, 2)
    }
    for name, column in (("faulty", "b_return"), ("bid0", "return")):
        arrays = write_transitions("ladder", name, f"{name}.npz", game=game["game"])
        assert np.bincount(arrays["games"], arrays["rewards"]).tolist() == [row[column] for row in games]
    assert np.load("faulty.npz")["actions"].tolist() == [9999] * len(games)
    recording, difference = replay("ladder", forfeit="faulty", game=game["game"])
    assert difference is None and recording.returns == (games[0]["return"], -50_000)
    assert recording.reason == "forfeit" and "faulty: " in recording.caption and len(recording.turns) == 2


def test_forfeit_without_declared_bounds_costs_lowest_return_of_ladder():
    game = write_game(SKILL)
    report = tournament([*write_bidders(0, 9999), write_faulty_bidder()], **game, rounds=8, out="ladder")
    assert get_returns(report)["faulty"] == -19_999
    match_report = match("faulty.py", "bid9999.py", **game, rounds=8, out="ladder")
    assert match_report["pairs"][0]["return"] == -19_999


def test_forfeit_in_game_that_declares_results_ends_game():
    game = write_game("noise, -noise", {"scored_by": "result"})
    tournament([*write_bidders(0), write_faulty_bidder()], **game, rounds=2, out="ladder")
    assert {(row["result"], row["length"]) for row in read_ladder()[1]} == {("win", 1)}
    assert replay("ladder", forfeit="faulty", game=game["game"])[1] is None


def test_gauntlet_gives_returns_of_round_robin():
    game = write_game(SKILL)
    players = write_bidders(9, 7, 3, 1)
    complete = get_returns(tournament(players, **game, rounds=2))
    assert complete["bid7"] == pytest.approx(16 / 3)
    assert get_returns(tournament(players, **game, rounds=2, gauntlet=True)) == pytest.approx(complete)


def test_baselines_get_returns_comparable_with_other_players():
    report = tournament(write_bidders(9, 7), versus=write_bidders(3, 1), **write_game(SKILL), rounds=2)
    assert get_returns(report) == pytest.approx({"bid9": 14, "bid7": 10, "bid3": 2, "bid1": -2})


@pytest.mark.parametrize("scale", [1e-12, 1e200])
def test_tournament_with_extreme_rewards_scales_returns_and_keeps_ranks(scale):
    game = write_game(f"(gap := {scale} * (first - second) * (2 + noise)), -gap")
    report = tournament(write_bidders(1, 2, 3), **game, rounds=40, out="ladder", knockout=2)
    json.dumps(report, allow_nan=False)
    assert [(row["name"], row["rank"], row["nash"], row["tied_with_next"]) for row in report["players"]] == [
        ("bid3", 1, 1, False),
        ("bid2", 2, 0, False),
        ("bid1", 3, 0, False),
    ]
    best = report["players"][0]
    assert 4 < best["return_low"] / scale < best["return"] / scale < best["return_high"] / scale < 8
    assert (best["wins"], report["knockout"]["stages"][0][0]["play_offs"]) == (160, 0)
    assert read_ladder()[0]["players"] == report["players"]
    rewards = write_transitions("ladder", "bid3", "bid3.npz", game=game["game"])["rewards"]
    assert rewards.max() / scale == pytest.approx(12)
    assert replay("ladder", "bid3", "bid1", game=game["game"])[1] is None
    match_report = match("bid3.py", "bid1.py", **game, score="return", sprt=(0, scale))
    assert match_report["sprt"]["verdict"] == "H1"


def test_match_with_rewards_that_cancel_is_drawn():
    game = write_game("(gap := np.where(self.time[slots] == 1, 0.1 + 0.2, -0.3)), -gap")
    Path("bids.py").write_text(Path("bids.py").read_text().replace(" * ended", ""))
    assert match(*write_bidders(1, 2), **game, rounds=2)["pairs"][0]["draws"] == 4
