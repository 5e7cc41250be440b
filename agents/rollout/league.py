"""Assigning a training opponent to each game: a fixed player or a frozen snapshot."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from arena.agents.settings import TrainSettings
from arena.game import Slots
from arena.opponents.opponent_pool import OpponentPool
from arena.runtime.player import Player
from arena.runtime.tracked_batch import TrackedBatch

# Each active opponent costs one call per step, so only a few snapshots receive new games at a time.
_ACTIVE_SNAPSHOT_COUNT = 3
_RESAMPLE_STEPS = 400
_SCORE_WINDOW_GAMES = 500


class League:
    """Assigns opponents to `slots` of a batch, by prioritised fictitious self-play.

    Attributes:
        scores: The learner's moving average score against each opponent. The keys are stored in a run's state.
    """

    def __init__(
        self, envs: TrackedBatch, slots: Slots, fixed_opponents: Sequence[Player], settings: TrainSettings, seed: int
    ) -> None:
        self.opponent_pool = OpponentPool(envs)
        self.scores: dict[str, float] = {}
        self._slots = slots
        self._settings = settings
        self._fixed_opponents = {f"given {index}": player for index, player in enumerate(fixed_opponents)}
        self._snapshots: dict[str, Player] = {}
        self._generator = np.random.default_rng(seed)
        self._names_by_id: dict[int, str] = {}  # Of the players in `opponent_pool`.
        self._active_ids = np.zeros(0, np.int64)
        self._cumulative_probabilities = np.zeros(0)
        self._step_count = 0

    def set_snapshots(self, snapshots: Mapping[str, Player]) -> None:
        """Replace the snapshots. Games in progress keep their opponent."""
        self._snapshots = dict(snapshots)
        self.scores = {
            name: score for name, score in self.scores.items() if name in snapshots or name in self._fixed_opponents
        }

    def get_opponent_names(self) -> list[str]:
        """Return the name of the current opponent in each of `slots`."""
        return [self._names_by_id[opponent_id] for opponent_id in self.opponent_pool.assignments[self._slots]]

    def begin_step(self) -> None:
        if len(self._slots) and self._step_count % _RESAMPLE_STEPS == 0:
            self._sample_active_opponents()
        if len(self._slots) and self._step_count == 0:
            self._assign_opponents(self._slots)
        self._step_count += 1

    def record_scores(self, slots: Slots, game_scores: NDArray[np.float64]) -> None:
        """Record the learner's `game_scores` (0 to 1) in `slots`, and assign opponents to their next games."""
        opponent_ids = self.opponent_pool.assignments[slots]
        self.opponent_pool.reset_slots(slots)
        if self._settings.is_self_play:
            for opponent_id, name in self._names_by_id.items():
                is_opponent = opponent_ids == opponent_id
                if game_count := int(np.count_nonzero(is_opponent)):
                    score = self.scores.get(name, 0.5)
                    latest_score = float(game_scores[is_opponent].sum()) / game_count
                    self.scores[name] = score + (latest_score - score) * min(1.0, game_count / _SCORE_WINDOW_GAMES)
        if len(self._names_by_id) > 1:
            self._assign_opponents(slots[opponent_ids >= 0])

    def _assign_opponents(self, slots: Slots) -> None:
        indices = self._cumulative_probabilities.searchsorted(self._generator.random(len(slots)))
        self.opponent_pool.assignments[slots] = self._active_ids[indices]

    def _compute_priorities(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Return probabilities that favour hard opponents, with a floor so that no beaten opponent is forgotten."""
        weights = np.array([(1 - self.scores.get(name, 0.5)) ** 2 + 0.01 for name in names])
        probabilities: NDArray[np.float64] = weights / weights.sum()
        return probabilities

    def _sample_active_opponents(self) -> None:
        probabilities: dict[str, float] = {}
        fixed_fraction = 0.0
        if fixed_names := list(self._fixed_opponents):
            fixed_fraction = self._settings.given_share if self._snapshots else 1.0
            weights = np.array(self._settings.fixed_opponent_weights)
            shares = weights / (weights.sum() or 1) if len(weights) else self._compute_priorities(fixed_names)
            probabilities = dict(zip(fixed_names, fixed_fraction * shares, strict=True))
        if snapshot_names := list(self._snapshots):
            priorities = self._compute_priorities(snapshot_names)
            for name in self._generator.choice(snapshot_names, _ACTIVE_SNAPSHOT_COUNT, p=priorities).tolist():
                probabilities[name] = probabilities.get(name, 0.0) + (1 - fixed_fraction) / _ACTIVE_SNAPSHOT_COUNT
        probabilities = {name: probability for name, probability in probabilities.items() if probability > 0}
        for opponent_id, name in list(self._names_by_id.items()):
            if name not in probabilities and opponent_id not in self.opponent_pool.assignments:
                self.opponent_pool.remove_player(opponent_id)
                del self._names_by_id[opponent_id]
        players = self._fixed_opponents | self._snapshots
        for name in probabilities:
            if name not in self._names_by_id.values():
                self._names_by_id[self.opponent_pool.add_player(players[name])] = name
        ids_by_name = {name: opponent_id for opponent_id, name in self._names_by_id.items()}
        self._active_ids = np.array([ids_by_name[name] for name in probabilities])
        self._cumulative_probabilities = np.cumsum(list(probabilities.values()))
        self._cumulative_probabilities[-1] = 1.0
