"""The result of a game: a rank for each side, from 1. Tied sides share the best of their ranks, as in 1, 2, 2, 4."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arena.game import Ending
from arena.runtime.scoring import compare_returns

type Ranks = NDArray[np.int8]
"""Shape `[side_count, game_count]`: 1 plus the number of sides that finished ahead."""


def rank_keys(keys: NDArray[np.number]) -> Ranks:
    """Rank the sides by `keys`, shape `[side_count, game_count]`. The lowest is first, and equal keys tie."""
    ranks: Ranks = (keys < keys[:, None]).sum(axis=1, dtype=np.int8) + 1
    return ranks


def rank_results(results: ArrayLike) -> Ranks:
    """Return the ranks of two sides from the first side's `results`, which are positive where it won."""
    results = np.asarray(results)
    return np.array([results < 0, results > 0], np.int8) + 1


def get_named_keys(ending: Ending, side_count: int) -> NDArray[np.float64] | None:
    """Return the order that the game itself gives, as keys for `rank_keys`, or None if it gives none.

    A game that has a NaN key is ranked by return.

    Raises:
        ValueError: `ending` does not fit `side_count`.
    """
    if ending.ranks is not None:
        keys = np.asarray(ending.ranks, np.float64).T
        if keys.ndim != 2 or len(keys) != side_count:
            raise ValueError(f"Ending.ranks should have shape [game_count, {side_count}], not {list(keys.T.shape)}")
        return keys
    if ending.results is None:
        return None
    if side_count != 2:
        raise ValueError(f"Ending.results is for two sides, and it has {side_count}: give Ending.ranks instead")
    results = np.asarray(ending.results, np.float64)
    return np.array([-results, results])


def mask_named_results(ending: Ending, side_count: int, game_count: int) -> NDArray[np.bool_]:
    """Return whether the game itself gives each result, shape `[game_count]`."""
    keys = get_named_keys(ending, side_count)
    return np.zeros(game_count, np.bool_) if keys is None else ~np.isnan(keys.sum(axis=0))


def compute_ranks(ending: Ending, returns: NDArray[np.float64]) -> Ranks:
    """Return the ranks from `ending` where it gives them, else from `returns`, shape `[side_count, game_count]`."""
    keys = get_named_keys(ending, len(returns))
    if keys is not None and not np.isnan(keys).any():
        return rank_keys(keys)
    by_return: Ranks = (compare_returns(returns, returns[:, None]) > 0).sum(axis=1, dtype=np.int8) + 1
    return by_return if keys is None else np.where(np.isnan(keys).any(axis=0), by_return, rank_keys(keys))


def demote_forfeiters(ranks: Ranks, forfeited: NDArray[np.bool_]) -> Ranks:
    """Return `ranks` with the sides that `forfeited` tied for last, and the others in their order."""
    return rank_keys(np.where(forfeited, len(ranks) + 1, ranks))


def compute_results(ranks: Ranks) -> NDArray[np.int8]:
    """Return, in the shape of `ranks`, +1 for a sole first rank, 0 for a shared first rank, and otherwise -1."""
    is_first = ranks == 1
    return np.where(is_first, is_first.sum(axis=0) == 1, np.int8(-1))


def compute_scores(ranks: Ranks) -> NDArray[np.float64]:
    """Return, in the shape of `ranks`, the fraction of the other sides that each beat. A tie counts as half."""
    scores: NDArray[np.float64] = (np.sign(ranks - ranks[:, None]).sum(axis=1) / (len(ranks) - 1) + 1) / 2
    return scores
