"""Table designs, and ratings from simulated tables of known strengths."""

import itertools
from collections import Counter

import numpy as np
import pytest

from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.game_config import GameProperties
from arena.runtime.ranks import rank_keys
from arena.tournaments.blocks import Block, BlockResult, Entrant
from arena.tournaments.matchmaking.round_robin import list_pairings
from arena.tournaments.matchmaking.table_design import plan_tables
from arena.tournaments.results.report import make_report
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.tournament_config import TournamentConfig


def make_names(count):
    return tuple(f"p{index:02}" for index in range(count))


def count_meetings(tables):
    return Counter(pair for table in tables for pair in itertools.combinations(sorted(table), 2))


@pytest.mark.parametrize(("entrant_count", "side_count"), [(3, 3), (4, 3), (4, 4), (5, 4)])
def test_plan_tables_with_few_entrants_balances_neighbours_exactly(entrant_count, side_count):
    tables = plan_tables((make_names(entrant_count),) * side_count, ())
    neighbours = Counter((table[seat - 1], table[seat]) for table in tables for seat in range(side_count))
    assert len(neighbours) == entrant_count * (entrant_count - 1)
    assert len(set(neighbours.values())) == len(set(count_meetings(tables).values())) == 1


@pytest.mark.slow
def test_plan_tables_with_forty_entrants_needs_no_more_tables_than_pairs():
    names = make_names(41)
    tables = plan_tables((names[:40],) * 4, ())
    meetings = count_meetings(tables)
    assert len(set(tables)) == len(tables) == len(meetings) == 780
    assert set(meetings.values()) <= {5, 6, 7, 8}
    assert set(Counter(itertools.chain(*tables)).values()) == {78}
    assert plan_tables((names[:40],) * 4, tables) == ()
    added = plan_tables((names,) * 4, tables)
    assert len(added) == 40 and all("p40" in table for table in added)


def simulate_report(play_table, generator, *, scored_by, entrant_count=5, side_count=3, rounds=60, baseline=None):
    """Return the report of a round robin, in which `play_table(indices, luck)` gives each side's returns.

    Each side's luck in a round is the same at every table and in every rotation, as a deal of cards is.
    """
    config = TournamentConfig(
        game_name="simulated",
        stored_rules={},
        changed_rules={},
        sides={f"side_{index}": [f"side_{index}"] for index in range(side_count)},
        extras=[],
        symmetric=True,
        measures={},
        properties=GameProperties(scored_by=scored_by),
        opening=0,
        seed=0,
        move_timeout=1.0,
        think_seconds=None,
    )
    names = make_names(entrant_count)
    entrants = [Entrant(PlayerSource(name, "script", name), "side_0", name == baseline) for name in names]
    luck = generator.normal(size=(side_count, rounds))
    scoreboard = Scoreboard(config)
    for table in list_pairings(config, entrants, ()):
        indices = np.array([names.index(name) for name in table])
        returns = np.hstack(
            [np.roll(play_table(np.roll(indices, turn), luck), -turn, axis=0) for turn in range(side_count)]
        )
        result = BlockResult(rank_keys(-returns), np.zeros(returns.shape[1], np.uint16), ["end"], returns=returns)
        scoreboard.add_block(Block(table, 0, rounds), result)
    report = make_report(scoreboard, entrants, (), "")
    return sorted(report["players"], key=lambda row: row["name"]), report["pairs"]


def is_covered(row, key, truth):
    return row[f"{key}_low"] <= truth <= row[f"{key}_high"]


@pytest.mark.slow
def test_elo_and_score_intervals_with_ties_cover_the_truth():
    generator = np.random.default_rng(0)
    skills = np.array([1.0, 0.5, 0.5, 0.0, -0.5])

    def play_table(indices, luck):
        # Stronger players make more of their luck, which correlates their games. Rounding makes a quarter of pairs tie.
        return np.round(skills[indices, None] * (1 + luck / 2) + 0.7 * generator.normal(size=luck.shape) + luck / 2)

    samples = [simulate_report(play_table, generator, scored_by="result") for _ in range(400)]
    assert 0.15 < np.mean([pair["draws"] / (3 * sum(pair["points"])) for pair in samples[0][1]]) < 0.4
    for part, key in enumerate(("elo", "score")):
        truths = np.mean([[row[key] for row in sample[part]] for sample in samples], axis=0)
        covered = [
            is_covered(row, key, truth) for sample in samples for row, truth in zip(sample[part], truths, strict=True)
        ]
        assert 0.93 < np.mean(covered) < 0.97


def make_zero_sum_game(skills, generator, noise):
    def play_table(indices, luck):
        performances = skills[indices, None] + noise * (luck * indices[:, None] / 4 + generator.normal(size=luck.shape))
        return (performances - performances.mean(axis=0)) * len(indices) / (len(indices) - 1)

    return play_table


@pytest.mark.slow
def test_return_intervals_with_unbalanced_tables_cover_the_truth():
    generator = np.random.default_rng(0)
    skills = np.linspace(-3, 4, 8)
    play_table = make_zero_sum_game(skills, generator, noise=1)
    samples = [simulate_report(play_table, generator, scored_by="return", entrant_count=8)[0] for _ in range(150)]
    truths = (skills - skills.mean()) * 8 / 7
    covered = [is_covered(row, "return", truth) for rows in samples for row, truth in zip(rows, truths, strict=True)]
    assert 0.93 < np.mean(covered) < 0.97


def test_returns_of_identical_players_with_different_tablemates_are_equal():
    generator = np.random.default_rng(0)
    skills = np.array([1.0, 1, 1, 9, -9, 0, 5, 1])
    play_table = make_zero_sum_game(skills, generator, noise=0)
    rows, pairs = simulate_report(play_table, generator, scored_by="return", entrant_count=8, rounds=2)
    assert len({sum(pair["points"]) for pair in pairs}) > 1
    assert [row["return"] for row in rows] == pytest.approx((skills - skills.mean()) * 8 / 7)
    assert len({rows[index]["rank"] for index in (0, 1, 2, 7)}) == 1


def test_return_of_baseline_in_zero_sum_game_is_zero():
    generator = np.random.default_rng(0)
    skills = np.array([1.0, 4, -2, 7])
    play_table = make_zero_sum_game(skills, generator, noise=0)
    rows, _ = simulate_report(play_table, generator, scored_by="return", entrant_count=4, side_count=4, baseline="p00")
    assert [row["return"] for row in rows] == pytest.approx(skills - 1, abs=1e-9)


def test_elo_of_identical_players_when_it_pays_to_follow_a_weak_one_is_equal():
    def play_table(indices, luck):
        return np.where(indices == 0, -9, np.roll(indices == 0, 1))[:, None] + 0 * luck

    rows, _ = simulate_report(play_table, np.random.default_rng(0), scored_by="result", entrant_count=4, rounds=2)
    assert [row["elo"] for row in rows[1:]] == pytest.approx([rows[1]["elo"]] * 3)
    assert rows[0]["elo"] < rows[1]["elo"]
