"""The maximum-entropy Nash equilibrium of a zero-sum game (Balduzzi et al., "Re-evaluating Evaluation", 2018)."""

import numpy as np

from arena.ratings.bradley_terry import Matrix

_TOLERANCE = 1e-9  # How much of the game's value a mixture may give up, as a fraction of the largest payoff.


def solve_nash(payoff: Matrix) -> tuple[Matrix, Matrix]:
    """Return the equilibrium mixtures of the rows, which maximize `payoff`, and of the columns, which minimize it.

    Identical rows or columns count as one strategy and share its weight equally, so a copy changes no other weight.
    """
    rows, row_classes, row_copies = np.unique(payoff, axis=0, return_inverse=True, return_counts=True)
    distinct, column_classes, column_copies = np.unique(rows, axis=1, return_inverse=True, return_counts=True)
    row_weights, column_weights = _solve_distinct(distinct / (np.abs(distinct).max() or 1))
    return (row_weights / row_copies)[row_classes], (column_weights / column_copies)[column_classes]


def _solve_distinct(payoff: Matrix) -> tuple[Matrix, Matrix]:
    """Return the equilibrium of maximum entropy, or a plain one if `payoff` is too ill-conditioned for that."""
    # A pure, strict equilibrium is the only one. It is the usual case, and needs no SciPy, which is slow to import.
    row = payoff.min(axis=1).argmax()
    column = payoff.max(axis=0).argmin()
    value = payoff[row, column]
    if (payoff[row] <= value).sum() == 1 == (payoff[:, column] >= value).sum():
        return np.eye(len(payoff))[row], np.eye(payoff.shape[1])[column]
    rows, columns = _solve_minimax(payoff)
    value = float(rows @ payoff @ columns)
    max_support_rows, max_support_columns = _solve_max_support(payoff) or (rows, columns)
    return _select_mixture(payoff - value, rows, max_support_rows), _select_mixture(
        value - payoff.T, columns, max_support_columns
    )


def _solve_minimax(payoff: Matrix) -> tuple[Matrix, Matrix]:
    """Return one equilibrium of `payoff`, whose entries lie in [-1, 1], from a feasible, bounded linear programme."""
    from scipy.optimize import linprog

    row_count, column_count = payoff.shape
    candidates = []
    for method, tolerance in (("highs-ds", 1e-10), ("highs-ipm", 1e-10), ("highs", 1e-7)):
        solution = linprog(
            -np.ones(column_count),
            A_ub=payoff + 2,
            b_ub=np.ones(row_count),
            method=method,
            options={"primal_feasibility_tolerance": tolerance, "dual_feasibility_tolerance": tolerance},
        )
        if solution.success:
            rows = _normalize_weights(-solution.ineqlin.marginals)
            columns = _normalize_weights(solution.x)
            duality_gap = (payoff @ columns).max() - (rows @ payoff).min()
            candidates.append((duality_gap, rows, columns))
            if duality_gap <= _TOLERANCE:
                break
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _normalize_weights(weights: Matrix) -> Matrix:
    positive: Matrix = np.maximum(weights, 0)
    return positive / float(positive.sum())


def _select_mixture(advantage: Matrix, minimax: Matrix, max_support: Matrix) -> Matrix:
    """Return the first of the maximum-entropy, `max_support` and `minimax` mixtures that attains the value."""
    required = (minimax @ advantage).min() - _TOLERANCE
    mixtures = (_maximize_entropy(advantage, max_support), max_support, minimax)
    return next(mixture for mixture in mixtures if (mixture @ advantage).min() >= required)


def _solve_max_support(payoff: Matrix) -> tuple[Matrix, Matrix] | None:
    """Return an equilibrium whose support includes that of every other, or None if the solver fails.

    The mixtures are left unscaled, so that one linear programme can lift each usable weight to at least 1.
    """
    from scipy.optimize import linprog

    m, n = payoff.shape
    # Variables: each weight's part up to 1, which is maximized; each weight's remainder; and the scaled value.
    weights = np.block([[-payoff.T, np.zeros((n, n))], [np.zeros((m, m)), payoff]])
    balance = np.r_[np.ones(m), -np.ones(n)]
    solution = linprog(
        np.r_[-np.ones(m + n), np.zeros(m + n + 1)],
        A_ub=np.c_[weights, weights, np.r_[np.ones(n), -np.ones(m)]],
        b_ub=np.zeros(m + n),
        A_eq=np.r_[balance, balance, 0][None],
        b_eq=[0],
        bounds=[(0, 1)] * (m + n) + [(0, None)] * (m + n) + [(None, None)],
    ).x
    if solution is None or solution[:m].max() <= 0.5 or solution[m : m + n].max() <= 0.5:
        return None
    support_weights = np.where(solution[: m + n] > 0.5, solution[: m + n] + solution[m + n : -1], 0)
    return support_weights[:m] / support_weights[:m].sum(), support_weights[m:] / support_weights[m:].sum()


def _maximize_entropy(advantage: Matrix, mixture: Matrix) -> Matrix:
    """Return the maximum-entropy mixture on the support of `mixture` with no negative expected `advantage`."""
    from scipy.optimize import minimize

    is_in_support = mixture > 0
    support_advantage = advantage[is_in_support]
    solution = minimize(
        lambda p: (p @ np.log(p), np.log(p) + 1),
        mixture[is_in_support],
        jac=True,
        method="SLSQP",
        bounds=[(1e-12, 1)] * len(support_advantage),
        constraints=[
            {"type": "eq", "fun": lambda p: p.sum() - 1, "jac": lambda p: np.ones_like(p)},
            {"type": "ineq", "fun": lambda p: p @ support_advantage + 1e-10, "jac": lambda p: support_advantage.T},
        ],
        options={"ftol": 1e-13, "maxiter": 500},
    ).x
    max_entropy = np.zeros(len(mixture))
    max_entropy[is_in_support] = solution / solution.sum()
    return max_entropy
