"""Collecting transitions of a single move, in a game in which two sides take turns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.agents.rollout.collector import Collector, PolicyInputs
from arena.errors import ArenaError
from arena.runtime.autoreset_batch import StepResult


class NegamaxCollector(Collector):
    """Ends a transition at the learner's next move in its game, on either side.

    A transition's field `sign_next` is -1 if that move is the other side's, whose value is then the negative of its
    own. So a target assumes the opponent's best reply, and not the exploratory one that was played. Rewards are half
    the difference between the sides', which makes any game zero-sum.
    """

    def _add_game_rewards(self, step: StepResult) -> None:
        first_role, second_role = self._game.roles
        margins = (step.rewards.get(first_role, 0) - step.rewards.get(second_role, np.zeros(self.envs.size))) / 2
        super()._add_game_rewards(step._replace(rewards={first_role: margins, second_role: -margins}))

    def _begin_transitions(self, inputs: PolicyInputs, actions: NDArray[Any]) -> None:
        super()._begin_transitions(inputs, actions)
        if self._is_pending.reshape(-1, self.envs.size).sum(axis=0).max() > 1:
            raise ArenaError(f"--negamax needs sides that take turns, but both move at once in {self._game.name}")

    def _complete_transitions(
        self, inputs: PolicyInputs, terminated: NDArray[np.bool_] | bool, truncated: NDArray[np.bool_] | bool
    ) -> None:
        other_trajectories = (inputs.trajectories + self.envs.size) % len(self._is_pending)
        is_other_side = self._is_pending[other_trajectories] & (other_trajectories != inputs.trajectories)
        trajectories = np.where(is_other_side, other_trajectories, inputs.trajectories)
        signs = np.where(is_other_side, np.float32(-1), np.float32(1))[self._is_pending[trajectories]]
        super()._complete_transitions(inputs._replace(trajectories=trajectories), terminated, truncated)
        if len(signs):
            self._experience.transitions[-1].fields["sign_next"] = signs
