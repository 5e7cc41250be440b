"""The divisor that keeps a learner's rewards within the range of float32."""

import math
from dataclasses import dataclass

_MAX_RATIO = 1e6  # Between the largest reward and an estimate that is still used.


@dataclass
class RewardScale:
    """An estimated scale of returns, verified against the rewards observed in training.

    Attributes:
        estimate: From a sample of random play, which may have missed any reward; 0 if it saw none.
        max_reward: The largest absolute reward so far.
    """

    estimate: float
    max_reward: float = 0.0

    @property
    def divisor(self) -> float:
        """The estimate if it fits `max_reward`, and otherwise `max_reward` rounded down to a power of two."""
        if not self.max_reward:
            return self.estimate or 1.0
        if self.estimate and 1 / _MAX_RATIO <= self.max_reward / self.estimate <= _MAX_RATIO:
            return self.estimate
        return math.ldexp(0.5, math.frexp(self.max_reward)[1])

    def update(self, magnitude: float) -> float:
        """Record an absolute reward, and return the factor that converts earlier scaled rewards to the new divisor."""
        if not magnitude > self.max_reward:
            return 1.0
        previous_divisor = self.divisor if self.max_reward else None
        self.max_reward = magnitude
        return previous_divisor / self.divisor if previous_divisor else 1.0
