"""What a collector hands to its learner. These records are all that crosses between processes at each step."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Transitions(NamedTuple):
    """At most one transition of each trajectory. Every array has shape `[count, ...]`.

    Attributes:
        trajectory_ids: `role_index * games + slot`, over all the games of the learner.
        fields: The fields of `TransitionBuffer.add_transitions`, except `rew`.
        rewards: Unscaled, since the learner owns the reward scale.
        result_bonuses: Rewards in scaled units, for games that have a winner although the returns are equal.
    """

    trajectory_ids: NDArray[np.int64]
    fields: dict[str, NDArray[Any]]
    rewards: NDArray[np.float64]
    result_bonuses: NDArray[np.float64]


class SearchSamples(NamedTuple):
    """Positions, and what a tree search found in them.

    Attributes:
        observations: Network inputs, shape `[count, input_size]`.
        masks: Shape `[count, action_count]`.
        policies: The target probability of each action, of the same shape.
        values: What each side will still gain, from the side to move on, shape `[count, side_count]`.
    """

    observations: NDArray[Any]
    masks: NDArray[np.bool_]
    policies: NDArray[np.float16]
    values: NDArray[np.float32]


@dataclass
class Experience:
    """The result of one step of a collector's games.

    Attributes:
        transitions: The completed transitions, in order.
        samples: The completed samples, if a search chooses the moves.
        max_reward: The largest absolute reward of the step.
        mask_size: The width of the action masks, or 0 if the collector has met none.
        episode_count: The number of episodes that ended.
        win_count: How many of them the learner won.
        return_sum: The sum of their unscaled returns.
        result_bonus_sum: The sum of their result bonuses.
        league_scores: The collector's `League.scores`.
    """

    transitions: list[Transitions] = field(default_factory=list)
    samples: SearchSamples | None = None
    max_reward: float = 0.0
    mask_size: int = 0
    episode_count: int = 0
    win_count: int = 0
    return_sum: float = 0.0
    result_bonus_sum: float = 0.0
    league_scores: dict[str, float] = field(default_factory=dict)
