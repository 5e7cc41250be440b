"""The interface through which a search learns, during a game, how a scripted opponent plays."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from arena.game import Slots
from arena.view import View

type Hypotheses = NDArray[np.int64]
"""Deterministic policies, along the leading axes. The last axis is private to the model that sampled them."""


class OpponentModel(Protocol):
    """For each slot of a batch, a posterior over a family of scripted policies. Every view is the opponent's."""

    def reset_slots(self, slots: Slots) -> None:
        """Restore the prior in `slots`."""

    def record_view(self, slots: Slots, view: View) -> None:
        """Record the position in which the opponent of each of `slots` is about to act."""

    def update_posterior(self, slots: Slots, likelihoods: NDArray[np.float64]) -> NDArray[np.float64]:
        """Condition on the opponent's move in the recorded positions.

        Args:
            slots: The games, shape `[B]`.
            likelihoods: For each action that it may have intended, the probability of what was observed, shape
                `[B, action_count]`.

        Returns:
            The probability that the model gave the observation before this update, shape `[B]`.
        """

    def sample_hypotheses(self, slots: Slots, rng_keys: NDArray[np.uint64], count: int) -> Hypotheses:
        """Return `count` samples of the posterior in each of `slots`, shape `[B, count, ...]`."""

    def select_actions(self, view: View, hypotheses: Hypotheses) -> NDArray[np.int64]:
        """Return the action of one hypothesis in each game of `view`, shape `[B]`."""
