"""Merges the decisions of games that are played one at a time, so that no object is kept for each move."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arena.runtime.match_result import Decision


class _MergedDecision(NamedTuple):
    """The raw bytes of the merged arrays, and one of the decisions, which gives their types and shapes."""

    prototype: Decision
    game_bytes: bytearray
    action_bytes: bytearray


class DecisionMerger:
    """Merges the decisions that have the same role, and the same index within their games."""

    def __init__(self) -> None:
        self._merged: dict[tuple[int, str, bool], _MergedDecision] = {}

    def add_game(self, decisions: Sequence[Decision]) -> None:
        """Add all the decisions of one game, in order."""
        for index, decision in enumerate(decisions):
            key = (index, decision.role, decision.in_opening)
            if key not in self._merged:
                self._merged[key] = _MergedDecision(decision, bytearray(), bytearray())
            prototype, game_bytes, action_bytes = self._merged[key]
            game_bytes += decision.games.astype(np.int64).tobytes()
            action_bytes += decision.flat_actions.astype(prototype.flat_actions.dtype).tobytes()

    def list_decisions(self) -> list[Decision]:
        """Return the merged decisions, in which each game's actions are still in order."""
        return [
            prototype._replace(
                games=np.frombuffer(game_bytes, np.int64),
                flat_actions=np.frombuffer(action_bytes, prototype.flat_actions.dtype).reshape(
                    -1, *prototype.flat_actions.shape[1:]
                ),
            )
            for prototype, game_bytes, action_bytes in map(self._merged.__getitem__, sorted(self._merged))
        ]
