"""`--schedule adaptive`, and the early checks of `--sprt`, in real games."""

import pytest

from arena import ArenaError
from arena.tournaments import leaderboard, match, tournament
from arena.tournaments.watching import replay

SETTINGS = {"game": "connect_four", "workers": 1}
PLAYERS = [f"p{index:02}=random" for index in range(12)]
COLUMN_PLAYER = "def act(view, index=0):\n    return view.legal_actions[index % len(view.legal_actions)]\n"


def count_games(report):
    return {row["name"]: row["wins"] + row["draws"] + row["losses"] for row in report["players"]}


def list_pair_counts(report):
    return sorted((*sorted([pair["a"], pair["b"]]), sum(pair["reasons"].values())) for pair in report["pairs"])


def test_adaptive_tournament_spends_budget_and_calls_no_pair_missing(run_cli):
    report = tournament(PLAYERS, schedule="adaptive", budget=150, out="ladder", **SETTINGS)
    assert (report["games"], report["budget"]) == (148, 150)
    assert len(report["pairs"]) < 66
    assert {(row["missing"], row["group"]) for row in report["players"]} == {(0, 0)}
    assert leaderboard("ladder") == report == tournament(out="ladder")
    assert "Adaptive schedule: 148 games of a budget of 150" in run_cli("leaderboard", "ladder").out
    for pair in report["pairs"][:4]:
        assert replay("ladder", pair["a"], pair["b"]).mismatch is None


def test_adaptive_tournament_with_interruptions_and_other_order_has_same_results():
    expected = tournament(PLAYERS, schedule="adaptive", budget=200, **SETTINGS)

    def interrupt(done, total):
        if done >= 60:
            raise KeyboardInterrupt

    tournament(PLAYERS[::-1], schedule="adaptive", budget=52, out="ladder", **SETTINGS)  # It stops within a wave.
    with pytest.raises(KeyboardInterrupt):
        tournament(budget=200, out="ladder", progress=interrupt, **SETTINGS)
    assert leaderboard("ladder")["games"] < 200
    resumed = tournament(out="ladder", **SETTINGS)
    assert resumed["players"] == expected["players"]
    assert list_pair_counts(resumed) == list_pair_counts(expected)


@pytest.mark.slow
def test_adaptive_tournament_with_more_workers_has_same_results(write_file):
    write_file("column.py", COLUMN_PLAYER)
    players = [f"column.py,index={index}" for index in range(5)]
    settings = {"game": "connect_four", "schedule": "adaptive", "budget": 60}
    assert tournament(players, workers=2, **settings) == tournament(players, workers=1, **settings)


@pytest.mark.parametrize(
    ("first_settings", "budget", "expected_games"),
    [({"schedule": "adaptive", "budget": 144}, None, 24), ({"rounds": 1}, 16, 16), ({"rounds": 1}, 152, 20)],
)
def test_adaptive_newcomer_is_placed_without_meeting_everyone(first_settings, budget, expected_games):
    before = tournament(PLAYERS, out="ladder", **first_settings, **SETTINGS)
    after = tournament(["late=random"], schedule="adaptive", budget=budget, out="ladder", **SETTINGS)
    assert count_games(after)["late"] == after["games"] - before["games"] == expected_games
    assert sum("late" in (pair["a"], pair["b"]) for pair in after["pairs"]) <= 6
    assert tournament(["late=random"], schedule="adaptive", budget=budget, out="ladder", **SETTINGS) == after


def test_adaptive_tournament_with_baselines_pairs_only_baseline_with_other_entrant():
    report = tournament(PLAYERS[:5], versus=["a=random", "b=random"], schedule="adaptive", budget=80, **SETTINGS)
    assert all((pair["a"] in "ab") != (pair["b"] in "ab") for pair in report["pairs"])
    assert {count_games(report)[f"p{index:02}"] for index in range(5)} == {16}


@pytest.mark.slow
def test_adaptive_tournament_with_three_sides_seats_every_entrant():
    settings = {"game": "openspiel/kuhn_poker", "set": {"players": 3}, "workers": 1}
    report = tournament(PLAYERS[:7], schedule="adaptive", budget=300, out="ladder", **settings)
    assert 270 < report["games"] <= 300
    assert min(row["games"] for row in report["players"]) > 100
    assert [row["return"] for row in report["players"]] == [0] * 7  # Equal players make the same moves in a round.
    assert leaderboard("ladder") == report


@pytest.mark.slow
def test_adaptive_tournament_with_deterministic_players_stops_at_repeats(write_file):
    write_file("column.py", COLUMN_PLAYER)
    players = ["column.py", "column.py,index=1", "column.py,index=2"]
    report = tournament(players, schedule="adaptive", budget=10_000, opening=0, **SETTINGS)
    assert len(report["pairs"]) == 3
    assert report["games"] < 50


@pytest.mark.parametrize(
    ("player_count", "settings", "message"),
    [
        (3, {"schedule": "adaptive"}, "needs --budget GAMES"),
        (3, {"budget": 100}, "--budget needs --schedule adaptive"),
        (12, {"schedule": "adaptive", "budget": 20}, "pass at least 48"),
        (3, {"schedule": "adaptive", "budget": 100, "gauntlet": True}, "--gauntlet needs --schedule round-robin"),
        (1001, {"rounds": 1}, "pass --schedule adaptive"),
    ],
)
def test_tournament_with_unsuitable_schedule_raises(player_count, settings, message):
    with pytest.raises(ArenaError, match=message):
        tournament([f"p{index}=random" for index in range(player_count)], **settings, **SETTINGS)


def test_sprt_in_parts_stores_the_games_of_a_fixed_match():
    report = match("a=random", "b=random", sprt=(-80, 80), rounds=30, out="sequential", **SETTINGS)
    assert (report["sprt"]["verdict"], report["rounds"]) == ("inconclusive", 30)  # Every round is a tie.
    fixed = match("a=random", "b=random", rounds=report["rounds"], out="fixed", **SETTINGS)
    assert report["pairs"] == fixed["pairs"] == leaderboard("sequential")["pairs"]
    for swap in (False, True):
        sequential_game, fixed_game = (
            replay(ladder, "a", "b", round=report["rounds"] - 1, swap=swap) for ladder in ("sequential", "fixed")
        )
        assert sequential_game.recording.turns == fixed_game.recording.turns
        assert sequential_game.mismatch is None


@pytest.mark.slow
def test_sprt_in_parts_keeps_forfeits_of_every_part(write_file):
    write_file("flaky.py", "def act(view):\n    assert view.chance > 0.05\n    return view.legal_actions[0]\n")
    report = match("flaky.py", "random", sprt=(-20, 20), out="sequential", **SETTINGS)
    fixed = match("flaky.py", "random", rounds=report["rounds"], **SETTINGS)
    assert report["rounds"] > 30 and any(row["forfeits"] for row in fixed["players"])
    assert leaderboard("sequential")["players"] == fixed["players"]


@pytest.mark.slow
@pytest.mark.parametrize(("options", "max_games"), [([], 1000), (["--opening=0"], 40), (["--openings=book.txt"], 70)])
def test_sprt_with_only_repeated_rounds_stops_and_names_opening_flags(write_file, run_cli, options, max_games):
    write_file("column.py", COLUMN_PLAYER)
    write_file("book.txt", "0\n1\n2 2\n")
    arguments = ["match", "a=column.py", "b=column.py", "--game=openspiel/connect_four", "--sprt", 0, 5, "--out=ladder"]
    report = run_cli(*arguments, *options, "--workers=1", "--json").json
    assert (report["sprt"]["verdict"], report["sprt"]["repeats_only"]) == ("inconclusive", True)
    assert report["games"] <= max_games
    assert "--opening N, or --openings FILE" in " ".join(run_cli(*arguments).out.split())
