import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arena.ratings import intervals, sprt
from arena.ratings.bradley_terry import Comparison, fit_bradley_terry, fit_clustered_ratings
from arena.ratings.graphs import find_cycles
from arena.ratings.nash import solve_nash

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/ratings.json").read_text())


@pytest.mark.parametrize("case", REFERENCE["elo"])
def test_score_interval_with_reference_counts_matches_reference_elo(case):
    estimates = [intervals.score_to_elo(score) for score in intervals.compute_score_interval(case["counts"])]
    assert estimates == pytest.approx([case["elo"], case["low"], case["high"]], abs=0.011)
    assert 100 * intervals.compute_los(case["counts"]) == pytest.approx(case["los_percent"], abs=0.011)


@pytest.mark.parametrize("case", REFERENCE["sprt"])
def test_compute_llr_with_reference_counts_matches_reference(case):
    assert sprt.compute_llr(case["counts"], case["elo0"], case["elo1"]) == pytest.approx(case["llr"], abs=0.011)


@pytest.mark.parametrize("case", REFERENCE["wilson"])
def test_wilson_interval_with_reference_counts_matches_scipy(case):
    assert intervals.compute_wilson_interval(case["k"], case["n"])[1:] == pytest.approx(case["interval"], abs=1e-6)


@pytest.mark.parametrize("case", REFERENCE["bradley_terry"])
def test_fit_bradley_terry_with_textbook_data_matches_agresti(case):
    fit = fit_bradley_terry(np.array(case["wins_row_over_column"], float))
    errors = [fit.compute_margin(index, 0) / intervals.Z_95 / intervals.ELO_PER_LOGIT for index in range(7)]
    assert fit.elo - fit.elo[0] == pytest.approx(case["elo_against_first"], abs=1e-3)
    assert errors == pytest.approx(case["log_strength_standard_error"], abs=1e-5)
    assert fit.elo.mean() == pytest.approx(0) and not fit.unbounded.any()


@pytest.mark.parametrize("case", REFERENCE["nash"])
def test_solve_nash_with_known_game_matches_analytic_mixture(case):
    for mixture in solve_nash(np.array(case["payoff"])):
        assert mixture == pytest.approx(case["mixture"], abs=1e-5)


@given(
    seed=st.integers(0, 1000), rows=st.integers(1, 30), columns=st.integers(1, 30), levels=st.sampled_from([1, 2, 100])
)
def test_solve_nash_with_random_payoff_has_no_duality_gap(seed, rows, columns, levels):
    payoff = np.random.default_rng(seed).integers(-levels, levels + 1, (rows, columns)) / levels
    row_weights, column_weights = solve_nash(payoff)
    assert (row_weights @ payoff).min() == pytest.approx((payoff @ column_weights).max(), abs=1e-6)


@given(seed=st.integers(0, 1000))
def test_solve_nash_with_duplicate_player_splits_its_weight(seed):
    payoff = np.random.default_rng(seed).normal(size=(7, 7))
    payoff -= payoff.T
    original = solve_nash(payoff)[0]
    duplicated = solve_nash(payoff[np.ix_([*range(7), 0], [*range(7), 0])])[0]
    assert duplicated == pytest.approx([original[0] / 2, *original[1:], original[0] / 2], abs=1e-4)


def simulate_half_points(generator, elo, rounds):
    """Return half points by pair. Each initial state favours some players against all others, and draws are common."""
    advantages = generator.choice([-1, 1], (len(elo), rounds))
    round_indices = np.arange(rounds, dtype=np.int32)
    pairs = {}
    for first, second in itertools.combinations(range(len(elo)), 2):
        mean = intervals.elo_to_score(elo[first] - elo[second])
        score = mean + 0.45 * min(mean, 1 - mean) * (advantages[first] - advantages[second])
        draw = 0.6 * np.minimum(score, 1 - score)
        samples = generator.random((2, rounds))
        pairs[first, second] = ((samples < score - draw / 2).astype(np.uint8) + (samples < score + draw / 2)).sum(
            axis=0, dtype=np.uint8
        )
    return [Comparison(*pair, half_points, round_indices) for pair, half_points in pairs.items()]


@pytest.mark.parametrize(
    ("elo", "max_coverage"), [([-150, -40, 0, 60, 130], 0.97), ([-700, -100, 800], 1), ([-450, 450], 1)]
)
@pytest.mark.slow
def test_clustered_ratings_with_simulated_rounds_cover_true_elo(elo, max_coverage):
    generator = np.random.default_rng(0)
    fits = [fit_clustered_ratings(len(elo), simulate_half_points(generator, elo, 100), 2) for _ in range(1000)]
    assert (
        0.93
        <= np.mean(
            [
                abs(fit.elo[index] - true_elo) <= fit.compute_margin(index)
                for fit in fits
                for index, true_elo in enumerate(elo)
            ]
        )
        <= max_coverage
    )


@pytest.mark.parametrize(("difference", "max_coverage"), [(0, 0.97), (150, 0.97), (450, 1), (600, 1), (900, 1)])
def test_score_interval_with_simulated_rounds_covers_true_score(difference, max_coverage):
    generator = np.random.default_rng(0)
    estimates = [
        intervals.compute_score_interval(
            np.bincount(simulate_half_points(generator, [difference, 0], 100)[0].half_points, minlength=5)
        )
        for _ in range(3000)
    ]
    assert (
        0.93
        <= np.mean([low <= intervals.elo_to_score(difference) <= high for _, low, high in estimates])
        <= max_coverage
    )


@pytest.mark.parametrize(("true_elo", "wrong_verdict"), [(0, "H1"), (20, "H0")])
@pytest.mark.slow
def test_sprt_with_simulated_rounds_stays_within_error_rate(true_elo, wrong_verdict):
    generator = np.random.default_rng(0)
    verdicts = []
    for _ in range(600):
        counts = np.zeros(5, int)
        verdict = "inconclusive"
        while verdict == "inconclusive":
            counts += np.bincount(simulate_half_points(generator, [true_elo, 0], 256)[0].half_points, minlength=5)
            verdict = sprt.get_verdict(sprt.compute_llr(counts, 0, 20))
        verdicts.append(verdict)
    assert verdicts.count(wrong_verdict) <= 0.05 * len(verdicts)


@pytest.mark.parametrize(
    ("counts", "verdict"), [([512, 0, 0, 0, 0], "H0"), ([0, 0, 512, 0, 0], "H0"), ([0, 0, 512], "H1")]
)
def test_sprt_with_identical_rounds_reaches_verdict(counts, verdict):
    assert sprt.get_verdict(sprt.compute_llr(counts, 0, 5)) == verdict


def test_clustered_ratings_with_unbeaten_player_are_finite_and_flagged_unbounded():
    even = np.array([0, 1, 3, 4] * 25, np.uint8)
    sweep = np.full(100, 4, np.uint8)
    pairs = [(0, 1, sweep), (0, 2, sweep), (1, 2, even)]
    fit = fit_clustered_ratings(3, [Comparison(*pair, np.arange(100)) for pair in pairs], 2)
    assert fit.unbounded.tolist() == [True, False, False]
    assert 500 < fit.elo[0] < 2000 and fit.compute_margin(0) > 300 and fit.compute_margin(1, 2) < 70


def test_clustered_ratings_with_identical_rounds_have_positive_margin():
    comparison = Comparison(0, 1, np.full(100, 2, np.uint8), np.arange(100))
    assert fit_clustered_ratings(2, [comparison], 2).compute_margin(0, 1) > 50


def test_find_cycles_with_four_cycle_returns_it():
    beats = np.zeros((6, 6), bool)
    beats[[0, 1, 2, 3, 4, 4], [1, 2, 3, 0, 0, 5]] = True
    assert find_cycles(beats) == [[0, 1, 2, 3]]
