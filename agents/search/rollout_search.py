"""A best response without training: Monte Carlo rollouts of each action against the target player itself."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from arena.runtime.action_codecs import sample_indices
from arena.runtime.player import Player
from arena.view import View

_MAX_CANDIDATES = 16  # Actions evaluated at one decision.
_SAMPLE_COUNT = 8  # Rollouts for each candidate, if the outcome is stochastic.
_HORIZON = 40  # Moves in a rollout.
_STANDARD_ERRORS = 2.0  # The margin by which a candidate must beat the default action.
_DRAW_VALUE = -0.1  # With deterministic rollouts, an unfinished game is preferred, since it may yet be won.
_DISCOUNT = 0.99  # Prefers early wins and late losses.


class DeadlineExceeded(BaseException):
    """The search has reached its deadline."""


class _RolloutPolicy:
    """A player in one role of a simulation. An illegal action is replaced with the first legal one."""

    def __init__(self, player: Player, role: str, deadline: float) -> None:
        self._controller = player.create_controller(role)
        self._deadline = deadline
        self.kinds = self._controller.kinds

    def __call__(self, view: View) -> Any:
        if time.monotonic() > self._deadline:
            raise DeadlineExceeded
        flat_actions = self._controller.select_actions(view).flat_actions
        codec = self._controller.action_codec
        if (
            self._controller.skip_validation
            or (is_legal := codec.compute_legality(flat_actions, view.action_mask)).all()
        ):
            return flat_actions
        flat_actions = flat_actions.copy()
        flat_actions[~is_legal] = codec.sample_actions(np.zeros(len(flat_actions)), view.action_mask)[~is_legal]
        return flat_actions


class RolloutSearch:
    """Selects the action with the best rollouts. `models` maps every role, its own too, to a rollout policy."""

    batched = True

    def __init__(self, models: Mapping[str, Player], deadline: float) -> None:
        self._models = models
        self._deadline = deadline
        self._sample_count = 0

    def act(self, view: View) -> Any:
        self._sample_count = self._sample_count or self._count_samples(view)
        candidates = self._list_candidates(view)
        future = view.simulate(candidates.shape[1] * self._sample_count, seeds=self._sample_count)
        pilots = self._make_pilots()
        first_actions = candidates.repeat(self._sample_count)
        future.play(pilots | {view.role: lambda copies: first_actions[copies.slot]}, 1)
        future.play(pilots, _HORIZON)
        returns = future.outcome(view.role).astype(float)
        if self._sample_count == 1:
            returns[future.done & (returns == 0)] = _DRAW_VALUE
        returns = (returns * _DISCOUNT**future.moves).reshape(*candidates.shape, self._sample_count)
        # The maximum of noisy estimates is biased upward, so a candidate must beat the model's action significantly.
        gains = returns - returns[:, :1]
        lower_bounds = gains.mean(axis=2) - _STANDARD_ERRORS * gains.std(axis=2) / np.sqrt(self._sample_count)
        return candidates[np.arange(len(candidates)), lower_bounds.argmax(axis=1)]

    def _make_pilots(self) -> dict[str, Any]:
        return {role: _RolloutPolicy(player, role, self._deadline) for role, player in self._models.items()}

    def _count_samples(self, view: View) -> int:
        """Return the rollouts needed for each candidate: 1 if rollouts with different seeds all end identically."""
        future = view.simulate(_SAMPLE_COUNT)
        future.play(self._make_pilots(), _HORIZON)
        final_observations = future.view(view.role).observation.reshape(len(view.slot), _SAMPLE_COUNT, -1)
        return 1 if (final_observations == final_observations[:, :1]).all() else _SAMPLE_COUNT

    def _list_candidates(self, view: View) -> Any:
        """Return shape `[game_count, candidate_count]`: the model's action, which wins ties, then other legal ones."""
        future = view.simulate()
        model_actions = list[Any]()
        pilots = self._make_pilots()

        def record_action(copies: View) -> Any:
            model_actions.append(pilots[view.role](copies))
            return model_actions[0]

        record_action.kinds = pilots[view.role].kinds  # type: ignore[attr-defined]
        future.play(pilots | {view.role: record_action}, 1)
        action_count = int(view.action_space.n)  # type: ignore[attr-defined]
        game_indices = np.arange(len(view.slot))
        is_untried = (
            np.ones((len(game_indices), action_count), np.bool_) if view.action_mask is None else view.action_mask != 0
        )
        candidates = [model_actions[0]]
        uniform_samples = view.chance.astype(float)
        for _ in range(min(int(is_untried.sum(axis=1).max()), _MAX_CANDIDATES) - 1):
            is_untried[game_indices, candidates[-1]] = False
            candidates.append(
                np.where(
                    is_untried.any(axis=1), sample_indices(uniform_samples, action_count, is_untried), candidates[0]
                )
            )
            uniform_samples = (uniform_samples + 0.618034) % 1
        return np.column_stack(candidates)
