"""The schedules other than a round robin: gauntlet, baselines, SPRT and knockout."""

import re

import pytest

from arena.tournaments import leaderboard, match, tournament
from arena.tournaments.watching import replay


def test_gauntlet_with_anchor_plays_only_first_player_and_rates_it_zero():
    report = tournament(["pursuit", "expert", "circle"], gauntlet=True, anchor="pursuit")
    players = {player["name"]: player for player in report["players"]}
    assert [(pair["a"], pair["b"]) for pair in report["pairs"]] == [("pursuit", "expert"), ("pursuit", "circle")]
    assert [players["pursuit"][key] for key in ("elo", "elo_low", "elo_high", "nash")] == [0, 0, 0, None]
    assert players["expert"]["elo"] == pytest.approx(-report["pairs"][0]["elo"])


def test_tournament_with_baselines_pairs_only_baseline_with_other_entrant():
    report = tournament(["circle", "random", "straight"], versus=["expert", "pursuit"], rounds=5, out="ladder")
    assert len(report["pairs"]) == 6
    assert not any(player["missing"] for player in report["players"])
    assert [player["baseline"] for player in report["players"]] == [False] * 3 + [True] * 2
    assert len(tournament(["late=circle"], out="ladder")["pairs"]) == 8


@pytest.mark.parametrize(
    ("players", "options", "verdict"),
    [
        pytest.param(("expert", "pursuit"), {"workers": 2}, "H1", marks=pytest.mark.slow),
        (("expert", "pursuit"), {"workers": 1}, "H1"),
        (("random", "expert"), {"workers": 1}, "H0"),
        (("pursuit", "pursuit"), {"workers": 1}, "H0"),
    ],
)
def test_sprt_with_clear_result_stops_within_first_block(players, options, verdict):
    report = match(*players, sprt=(0, 10), out="ladder", **options)
    assert report["sprt"]["verdict"] == verdict
    assert 100 < report["rounds"] < 200
    assert match(*players, sprt=(0, 10), out="ladder", **options) == report


def test_sprt_at_round_limit_is_inconclusive():
    report = match("pursuit", "pursuit", sprt=(-5, 5), rounds=600)
    assert (report["sprt"]["verdict"], report["rounds"]) == ("inconclusive", 600)


def test_knockout_with_byes_and_tiebreaks_uses_new_initial_states_and_is_stored(run_cli):
    players = ["expert", "twin=expert", "pursuit", "circle", "straight", "random"]
    report = tournament(players, rounds=10, knockout=5, out="ladder")
    first_stage, _, (final,) = report["knockout"]["stages"]
    assert [tie["b"] is None for tie in first_stage] == [True, False, True, True]
    assert report["games"] == 300
    assert {final["a"], final["b"]} == {"expert", "twin"}
    assert (final["play_offs"], final["by_seed"]) == (3, True)
    assert leaderboard("ladder") == report
    assert tournament(out="ladder", knockout=5) == report
    assert tournament(players, rounds=10, knockout=5) == report
    round_robin_game, _ = replay("ladder", "expert", "twin")
    final_game, difference = replay("ladder", "expert", "twin", stage=3)
    assert difference is None
    assert (round_robin_game.frames[0][0] != final_game.frames[0][0]).any()
    assert re.search(r"expert +\S+ ┐", run_cli("leaderboard", "ladder").out)
    assert "knockout" not in tournament(out="ladder", drop="twin")
