"""What the returns of played games imply: the ranking criterion, whether play is cooperative, and a forfeit's cost."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arena.game import ScoredBy
from arena.runtime.game_config import GameProperties

RELATIVE_TOLERANCE = 1e-12
"""The rounding error allowed in a sum of rewards, as a fraction of its magnitude."""


def compare_returns(first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
    """Return the elementwise sign of `first - second`, or 0 where they differ only by rounding error."""
    difference = np.subtract(first, second, dtype=np.float64)
    tolerance = RELATIVE_TOLERANCE * np.maximum(np.abs(first), np.abs(second))
    return np.where(np.abs(difference) <= tolerance, 0.0, np.sign(difference))


@dataclass(frozen=True)
class ReturnSummary:
    """Statistics of the returns of a set of games. `merge` is commutative and associative.

    Attributes:
        lowest: The lowest return of each side. Empty if there are no games.
        min_stake: The smallest non-zero absolute return.
        max_stake: The largest absolute return.
        is_zero_sum: Whether the returns of every game sum to zero.
        is_shared: Whether all sides have the same return in every game.
        has_named_result: Whether the game itself named the result of some game.
        has_unnamed_result: Whether it finished some game without naming the result.
    """

    lowest: tuple[float, ...] = ()
    min_stake: float = math.inf
    max_stake: float = 0.0
    is_zero_sum: bool = True
    is_shared: bool = True
    has_named_result: bool = False
    has_unnamed_result: bool = False

    @classmethod
    def from_returns(
        cls, returns: NDArray[np.floating] | None, has_named_result: ArrayLike = False, is_finished: ArrayLike = True
    ) -> Self:
        """Summarize some games.

        Args:
            returns: Shape `[side_count, game_count]`, or None if no returns were recorded.
            has_named_result: Whether the game named each result, shape `[game_count]`.
            is_finished: Whether each game ended by the game's own rules, shape `[game_count]`.
        """
        if returns is None or not returns.size:
            return cls()
        values = returns.astype(np.float64)
        magnitudes = np.abs(values)
        return cls(
            lowest=tuple(values.min(axis=1).tolist()),
            min_stake=float(magnitudes.min(initial=math.inf, where=magnitudes > 0)),
            max_stake=float(magnitudes.max()),
            is_zero_sum=not compare_returns(values[0], -values[1:].sum(axis=0)).any(),
            is_shared=not compare_returns(values[0], values[1:]).any(),
            has_named_result=bool(np.any(has_named_result)),
            has_unnamed_result=bool(np.any(np.logical_and(is_finished, np.logical_not(has_named_result)))),
        )

    def merge(self, other: ReturnSummary) -> ReturnSummary:
        """Return the summary of the games of both."""
        if not self.lowest or not other.lowest:
            return self if self.lowest else other
        return ReturnSummary(
            lowest=tuple(map(min, self.lowest, other.lowest, strict=True)),
            min_stake=min(self.min_stake, other.min_stake),
            max_stake=max(self.max_stake, other.max_stake),
            is_zero_sum=self.is_zero_sum and other.is_zero_sum,
            is_shared=self.is_shared and other.is_shared,
            has_named_result=self.has_named_result or other.has_named_result,
            has_unnamed_result=self.has_unnamed_result or other.has_unnamed_result,
        )

    @property
    def names_results(self) -> bool:
        """Whether the game names its winners, so that its rewards need not agree with them."""
        return self.has_named_result and not self.has_unnamed_result

    @property
    def encodes_only_results(self) -> bool:
        """Whether every game is zero-sum with one common magnitude, so that a return says only who won."""
        return self.is_zero_sum and self.max_stake * (1 - RELATIVE_TOLERANCE) <= self.min_stake

    @property
    def is_cooperative(self) -> bool:
        """Whether all sides always had the same return, and it was not always zero."""
        return self.is_shared and self.max_stake > 0

    def get_scored_by(self, properties: GameProperties) -> ScoredBy:
        """Return `properties.scored_by`, or "return" if the sample chose "result" and these games contradict it."""
        is_contradicted = not self.names_results and not self.encodes_only_results
        return "return" if properties.scored_by_source == "sample" and is_contradicted else properties.scored_by

    def get_forfeit_returns(self, properties: GameProperties, *, symmetric: bool) -> NDArray[np.float64]:
        """Return each side's return for a forfeit, shape `[side_count]`: the lowest declared or observed return.

        If there is neither, it is infinite, with shape `[1]`.

        Args:
            properties: Gives the declared bounds, if any.
            symmetric: Whether players take either side, in which case all sides have the same value.
        """
        bounds = [bound for bound in (self.lowest, properties.min_returns) if bound] or [(math.inf,)]
        lowest: NDArray[np.float64] = np.min(bounds, axis=0)
        return np.full(len(lowest), lowest.min()) if symmetric else lowest


def apply_forfeits(
    returns: NDArray[np.floating], forfeited: NDArray[np.bool_], forfeit_returns: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return `returns`, shape `[side_count, ...]`, capped at the side's `forfeit_returns` wherever it `forfeited`."""
    values = returns.astype(np.float64)
    return np.where(forfeited, np.minimum(values.T, forfeit_returns).T, values)
