"""Seeded property tests of the Nash solver and of least-squares effects."""

import numpy as np
import pytest

from arena.ratings.effects import ReturnCell, fit_effects
from arena.ratings.nash import solve_nash
from arena.ratings.returns import ReturnEstimate


@pytest.mark.parametrize("small_payoff", [1e-4, 1e-8])
def test_nash_with_mixed_magnitudes_returns_equilibrium(small_payoff):
    generator = np.random.default_rng(0)
    for index in range(60):
        size = generator.integers(3, 12)
        payoff = generator.integers(-2, 3, (size, size)) * generator.choice([1, small_payoff], (size, size))
        payoff = np.triu(payoff, 1) - np.triu(payoff, 1).T if index % 2 else payoff[1:]
        rows, columns = solve_nash(payoff * generator.choice([1e-12, 1, 1e200]))
        assert min(rows.min(), columns.min()) >= 0 and [rows.sum(), columns.sum()] == pytest.approx([1, 1])
        assert (payoff @ columns).max() - (rows @ payoff).min() < 1e-7


def test_nash_with_copy_of_tied_leader_keeps_other_weights():
    payoff = np.array([[0, 0, 1, 2], [0, 0, 2, 1], [-1, -2, 0, 1], [-2, -1, -1, 0]], float)
    copies = [0, 1, 2, 3, 1, 1]
    assert solve_nash(payoff)[0] == pytest.approx([1 / 2, 1 / 2, 0, 0], abs=1e-6)
    assert solve_nash(payoff[np.ix_(copies, copies)])[0] == pytest.approx([1 / 2, 1 / 6, 0, 0, 1 / 6, 1 / 6], abs=1e-6)


@pytest.mark.parametrize("round_counts", [(40, 40, 40, 40), (4, 100, 100, 10)])
def test_fit_effects_with_incomplete_schedule_covers_true_return(round_counts):
    generator = np.random.default_rng(0)
    skills = [3.0, 1.0, 0.0, -4.0]
    references = (1 - np.eye(4)) / 3
    covered = []
    for _ in range(400):
        shared_noise = generator.normal(size=100)  # Shared by all pairs, as the initial states of a tournament are.
        cells = []
        for (first, second), round_count in zip(((0, 1), (1, 2), (0, 2), (2, 3)), round_counts, strict=True):
            returns = skills[first] - skills[second] + shared_noise[:round_count] + generator.normal(size=round_count)
            is_independent = np.ones(round_count, np.bool_)
            cells.append(ReturnCell(first, (second,), ReturnEstimate.from_returns(returns, is_independent)))
            cells.append(ReturnCell(second, (first,), ReturnEstimate.from_returns(-returns, is_independent)))
        intervals = [estimate.compute_interval() for estimate in fit_effects(cells, references)]
        covered.append([low <= skill * 4 / 3 <= high for (_, low, high), skill in zip(intervals, skills, strict=True)])
    coverage = np.mean(covered, axis=0)
    assert coverage.min() > 0.92
    assert coverage.min() < 0.98
