"""The Elo ratings of a run's generations, fitted to all their games at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arena.agents.training.run_state import RatedGames
from arena.ratings.bradley_terry import fit_bradley_terry
from arena.runtime.action_log import hash_action_logs
from arena.runtime.game_config import GameConfig
from arena.runtime.match_result import MatchResult


class Rating(NamedTuple):
    """An Elo difference, and half the width of its 95% interval."""

    elo: float
    margin: float


class GenerationRatings:
    """A Bradley-Terry fit of a run's evaluation games."""

    def __init__(self, games: Sequence[RatedGames]) -> None:
        names = dict.fromkeys(name for row in games for name in (row.player, row.opponent))
        self._indices = {name: index for index, name in enumerate(names)}
        points = np.zeros((len(names), len(names)))
        for player, opponent, player_points, game_count in games:
            points[self._indices[player], self._indices[opponent]] += player_points
            points[self._indices[opponent], self._indices[player]] += max(game_count - player_points, 0)
        self._fit = fit_bradley_terry(points) if names else None

    def compare(self, player: str, reference: str) -> Rating | None:
        """Return the rating of `player` relative to `reference`, or None if no chain of games links them."""
        if player == reference:
            return Rating(0.0, 0.0)
        if self._fit is None or not {player, reference} <= self._indices.keys():
            return None
        index = self._indices[player]
        reference_index = self._indices[reference]
        if self._fit.group[index] != self._fit.group[reference_index]:
            return None
        elo = float(self._fit.elo[index] - self._fit.elo[reference_index])
        return Rating(elo, self._fit.compute_margin(index, reference_index))


def count_independent_rounds(game_config: GameConfig, parts: Sequence[MatchResult]) -> int:
    """Count the rounds of `parts`, without the duplicates where each opening always led to the same games."""
    round_count = sum(len(part.results) for part in parts) // game_config.games_per_round
    if game_config.properties.depends_on_seed and game_config.game.declares_all_properties:
        return round_count
    action_hashes = [
        hash_action_logs(part.decisions, len(part.results)).reshape(2, game_config.games_per_round, -1)
        for part in parts
    ]
    openings, games = np.concatenate(action_hashes, axis=2)
    row_count = 2 * game_config.game.side_count * game_config.games_per_round
    # The same actions can end differently in a game with chance.
    outcomes = [np.vstack([part.ranks, part.returns]).reshape(row_count, -1) for part in parts]
    round_keys = np.vstack([games, (np.hstack(outcomes) + 0.0).view(np.uint64)])
    distinct_count = np.unique(round_keys, axis=1).shape[1]
    return distinct_count if distinct_count == len(np.unique(openings[0])) else round_count
