"""`exploit`: selection among responses, sampled players, and more than two sides."""

import pytest

from arena import ArenaError
from arena.agents import exploit
from arena.agents.exploitability import best_response
from arena.runtime.match_runner import make_rounds_key

KUHN = "openspiel/kuhn_poker"


@pytest.fixture(autouse=True)
def reduce_samples(monkeypatch):
    monkeypatch.setattr("arena.agents.exploitability.sampled_response._SAMPLED_ROUNDS", 3000)


def test_exploit_exact_with_three_sides_averages_a_response_to_two_copies():
    result = exploit("random", game=KUHN, set={"players": 3})
    assert result["is_exact"] and result["score"] == pytest.approx(11 / 16)


def test_exploit_exact_with_deterministic_file_bounds_its_known_exploitability(write_file):
    write_file("bettor.py", "def act(view):\n    return 1\n")
    result = exploit("bettor.py", game=KUHN, method="exact")
    assert (result["method"], result["is_exact"], result["rounds"]) == ("exact", False, 3000)
    # The response folds a jack, and plays a queen or a king to the showdown: (-1 + 0 + 2) / 3.
    assert result["score"] == result["exploitability"] == pytest.approx(1 / 3, abs=0.05)
    assert result["score_low"] < 1 / 3 < result["score_high"]


@pytest.mark.slow
@pytest.mark.parametrize(("player_count", "expected"), [(2, 11 / 24), (3, 11 / 16)])
def test_exploit_exact_with_stateful_random_file_approaches_value_of_random(write_file, player_count, expected):
    source = """
import random


class Player:
    def __init__(self):
        self.plan = [random.randrange(2), random.randrange(2)]

    def act(self, view):
        return self.plan.pop()
"""
    write_file("planned.py", source)
    result = exploit("planned.py", game=KUHN, set={"players": player_count}, method="exact")
    assert result["exploitability"] == pytest.approx(expected, abs=0.07)


def test_exploit_with_two_responses_scores_best_on_games_that_did_not_select_it(monkeypatch):
    calls = []
    play_response = best_response.play_response

    def record_call(context, response, rng_key, *arguments):
        calls.append((response.method, rng_key))
        return play_response(context, response, rng_key, *arguments)

    monkeypatch.setattr(best_response, "play_response", record_call)
    result = exploit("pursuit", method=["champion", "lookahead"], rounds=2)
    *selection_calls, scoring_call = calls
    assert [method for method, _ in selection_calls] == ["lookahead", "champion"]
    assert scoring_call == (result["method"], make_rounds_key(0))
    assert selection_calls[0][1] == selection_calls[1][1] != scoring_call[1]
    assert result["responses"] == {"lookahead": "lookahead:champion", "champion": "champion"}


@pytest.mark.slow
def test_exploit_mcts_in_game_of_perfect_information_beats_random():
    result = exploit("random", game="connect_four", method="mcts", rounds=8)
    assert result["method"] == "mcts" and result["score"] > 0.9


@pytest.mark.slow
def test_exploit_search_with_four_sides_finishes_ahead_of_copies():
    result = exploit("safe", game="tron", set={"players": 4, "size": 7}, method="search", rounds=12, minutes=10)
    assert result["wins"] + result["draws"] + result["losses"] == 4 * result["rounds"]
    assert result["score"] > 0.6


@pytest.mark.parametrize(
    ("game", "method", "message"),
    [(KUHN, "lookahead", "hidden information"), (KUHN, "mcts", "has no mcts"), ("duel", "exact", "OpenSpiel")],
)
def test_exploit_with_inapplicable_method_raises_with_reason(game, method, message):
    with pytest.raises(ArenaError, match=message):
        exploit("random", game=game, method=method)


def test_exploit_with_contender_cut_short_gives_it_more_selection_rounds(monkeypatch):
    round_counts = []
    play_response = best_response.play_response

    def cut_first_call(context, response, rng_key, round_count, *arguments):
        round_counts.append((response.method, round_count if round_counts else 1))
        return play_response(context, response, rng_key, round_counts[-1][1], *arguments)

    monkeypatch.setattr(best_response, "play_response", cut_first_call)
    exploit("pursuit", method=["champion", "lookahead"], rounds=3)
    assert round_counts[:-1] == [("lookahead", 1), ("champion", 3), ("lookahead", 2)]
