"""The real scheduler, sequential test and fits, on simulated results whose true ratings are known."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest

from arena.opponents.sources.player_source import PlayerSource
from arena.ratings.bradley_terry import fit_bradley_terry
from arena.ratings.intervals import ELO_PER_LOGIT
from arena.runtime.game_config import GameProperties
from arena.tournaments.adaptive_state import AdaptiveState
from arena.tournaments.blocks import Block, BlockResult, Entrant, list_block_indices
from arena.tournaments.matchmaking.adaptive import AdaptiveSchedule
from arena.tournaments.matchmaking.sprt import SequentialTest
from arena.tournaments.results.report import make_report
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.tournament_config import TournamentConfig


def make_config(side_count=2, **properties):
    return TournamentConfig(
        game_name="simulated",
        stored_rules={},
        changed_rules={},
        sides={f"side{index}": [f"side{index}"] for index in range(side_count)},
        extras=[],
        symmetric=True,
        measures={},
        properties=GameProperties(**properties),
        opening=0,
        seed=0,
        move_timeout=1,
        think_seconds=None,
    )


def make_result(performances, has_returns=False):
    """Rank the seats of each game by `performances`, shape `[side_count, game_count]`."""
    ranks = (1 + (performances[:, None] < performances).sum(axis=1)).astype(np.int8)
    reasons = np.zeros(performances.shape[1], np.uint16)
    return BlockResult(ranks, reasons, ["end"], returns=performances if has_returns else None)


class SimulatedField:
    """Players with known Elo. With Gumbel noise, every pair at a table follows the Bradley-Terry model."""

    def __init__(self, elo, seed, side_count=2, misfit_elo=0.0, **properties):
        self.generator = np.random.default_rng(seed)
        self.config = make_config(side_count, **properties)
        self.elo = np.asarray(elo) - np.mean(elo)
        matchups = np.triu(self.generator.normal(0, misfit_elo, (len(elo), len(elo))), 1)
        self.matchups = matchups - matchups.T
        self.names = [f"{index:04}" for index in range(len(elo))]
        self.entrants = [
            Entrant(PlayerSource(name=name, kind="script", target="random"), "side0") for name in self.names
        ]

    def play_block(self, block):
        players = list(map(int, block.names))
        strengths = (self.elo[players] + self.matchups[np.ix_(players, players)].mean(axis=1)) / ELO_PER_LOGIT
        performances = strengths[:, None] + self.generator.gumbel(size=(len(players), len(players) * block.size))
        return make_result(performances - performances.mean(axis=0), self.config.properties.scored_by == "return")

    def play_adaptively(self, budget):
        config = dataclasses.replace(self.config, adaptive=AdaptiveState(budget, budget))
        scoreboard = Scoreboard(config)
        schedule = AdaptiveSchedule(config, self.entrants, 100, lambda state: None)
        while blocks := schedule.next_blocks(scoreboard):
            for block in blocks:
                scoreboard.add_block(block, self.play_block(block))
        return scoreboard

    def list_intervals(self, scoreboard, key="elo"):
        """Return the estimates, the lower bounds and the upper bounds, shape `[3, player_count]`."""
        rows = sorted(make_report(scoreboard, self.entrants, [], None)["players"], key=lambda row: row["name"])
        return np.array([[row[key], row[f"{key}_low"], row[f"{key}_high"]] for row in rows]).T


def compute_rank_error(estimates, true_values):
    return np.abs(estimates.argsort().argsort() - true_values.argsort().argsort()).mean()


def compute_coverage(intervals, true_values):
    return ((intervals[1] <= true_values) & (true_values <= intervals[2])).mean()


@pytest.mark.slow
def test_adaptive_schedule_with_third_of_games_ranks_as_round_robin_and_covers_true_elo():
    adaptive_errors = []
    round_robin_errors = []
    coverages = []
    for seed in range(3):
        field = SimulatedField(np.random.default_rng(100 + seed).normal(0, 800, 200), seed)
        intervals = field.list_intervals(field.play_adaptively(200 * 199 * 4 // 3))
        adaptive_errors.append(compute_rank_error(intervals[0], field.elo))
        coverages.append(compute_coverage(intervals, field.elo))
        wins = field.generator.binomial(8, 1 / (1 + np.exp((field.elo - field.elo[:, None]) / ELO_PER_LOGIT)))
        round_robin_fit = fit_bradley_terry(np.triu(wins, 1) + np.triu(8.0 - wins, 1).T)
        round_robin_errors.append(compute_rank_error(round_robin_fit.elo, field.elo))
    assert np.mean(adaptive_errors) < 1.05 * np.mean(round_robin_errors)
    assert np.mean(coverages) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("deviation", "gap"), [(80, 0), (100, 700)])
def test_adaptive_schedule_with_close_or_clustered_field_covers_true_elo(deviation, gap):
    generator = np.random.default_rng(0)
    fields = [SimulatedField(generator.normal(0, deviation, 100) + [0, gap] * 50, seed) for seed in range(3)]
    coverages = [compute_coverage(field.list_intervals(field.play_adaptively(10_000)), field.elo) for field in fields]
    assert np.mean(coverages) > 0.92


@pytest.mark.slow
@pytest.mark.parametrize("side_count", [3, 4])
def test_adaptive_schedule_with_several_sides_covers_true_elo(side_count):
    field = SimulatedField(np.random.default_rng(0).normal(0, 400, 60), 1, side_count)
    scoreboard = field.play_adaptively(8000)
    intervals = field.list_intervals(scoreboard)
    assert {len(set(names)) for names in scoreboard.tables} == {side_count}
    assert compute_rank_error(intervals[0], field.elo) < 1
    assert compute_coverage(intervals, field.elo) > 0.88


@pytest.mark.slow
def test_adaptive_schedule_with_matchup_effects_covers_round_robin_return():
    field = SimulatedField(np.random.default_rng(0).normal(0, 200, 100), 1, misfit_elo=150, scored_by="return")
    intervals = field.list_intervals(field.play_adaptively(10_000), "return")
    true_returns = (field.elo[:, None] - field.elo + field.matchups).sum(axis=1) / 99 / 2 / ELO_PER_LOGIT
    assert compute_coverage(intervals, true_returns) > 0.9


def run_sprt(config, hypotheses, play_part):
    scoreboard = Scoreboard(config)
    sprt = SequentialTest(hypotheses, ("0000", "0001"), 20_000, scoreboard)
    blocks = [Block(("0000", "0001"), index, 256) for index in list_block_indices(4096)]
    for part in itertools.takewhile(lambda _: not sprt.is_finished, sprt.split_blocks(blocks)):
        sprt.add_part(part, play_part(part))
    return sprt.compute_result()["verdict"], scoreboard.game_count


@pytest.mark.slow
@pytest.mark.parametrize(("true_elo", "wrong_verdict"), [(0, "H1"), (100, "H0")])
def test_sprt_with_frequent_checks_stays_within_error_rate(true_elo, wrong_verdict):
    field = SimulatedField([true_elo, 0], 0)
    verdicts, game_counts = zip(*(run_sprt(field.config, (0, 100), field.play_block) for _ in range(400)), strict=True)
    assert verdicts.count(wrong_verdict) <= 0.06 * len(verdicts)
    assert np.mean(game_counts) < 100


@pytest.mark.slow
def test_sprt_with_rare_large_loss_is_not_decided_before_it_occurs():
    generator = np.random.default_rng(0)
    config = make_config(scored_by="return", min_returns=(-20, -20), max_returns=(20, 20))

    def play_part(part):
        returns = np.where(generator.random(2 * part.size) < 1 / 41, -20, 0.5)  # The mean is 0.
        return make_result(np.array([returns, -returns]), has_returns=True)

    verdicts = [verdict for verdict, _ in map(functools.partial(run_sprt, config, (0, 0.5)), [play_part] * 200)]
    assert verdicts.count("H1") <= 0.07 * len(verdicts)
