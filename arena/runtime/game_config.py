"""A game with the rules, properties and limits under which it is played and scored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ConfigDict, model_validator

from arena.game import Game, ScoredBy
from arena.runtime.openings import Opening, has_one_opening
from arena.settings import MAX_MOVES, Settings

_STORED_KEYS = {
    "scored_by": "scored_by",
    "scored_by_source": "scored_by_source",
    "depends_on_seed": "varied",
    "is_reproducible": "repeats",
    "shares_state": "shares_state",
    "has_action_masks": "masked",
    "reward_scale": "spread",
    "min_length": "shortest",
    "max_length": "longest",
    "min_returns": "lowest",
    "max_returns": "highest",
}
"""By attribute of `GameProperties`, its key in a ladder. The values are part of the stored format."""


class GameProperties(Settings):
    """The properties of a game under some rules, as declared by the game or measured on a fixed random-play sample.

    Attributes:
        scored_by: Whether players are ranked by result or by return.
        scored_by_source: What chose `scored_by`: `--score`, the game, or the sample. Played games can overrule only
            the sample.
        depends_on_seed: Whether different seeds give different games for the same actions.
        is_reproducible: Whether the same seed and the same actions give the same game.
        shares_state: Whether instances share mutable state, and must be played one at a time.
        has_action_masks: Whether the game gives action masks.
        reward_scale: The typical deviation of a return from the mean, by which learners scale rewards. 0 if every
            reward is 0.
        min_length: The number of moves in the shortest game of the sample.
        max_length: The number of moves in the longest game of the sample.
        min_returns: The lower bound of each side's return, if the game declares one.
        max_returns: The upper bound of each side's return, if the game declares one.
    """

    model_config = ConfigDict(alias_generator=_STORED_KEYS.__getitem__, serialize_by_alias=True)

    scored_by: ScoredBy = "result"
    scored_by_source: Literal["option", "game", "sample"] = "game"
    depends_on_seed: bool = True
    is_reproducible: bool = True
    shares_state: bool = False
    has_action_masks: bool = False
    reward_scale: float = 1.0
    min_length: int = 1
    max_length: int = MAX_MOVES
    min_returns: tuple[float, ...] | None = None
    max_returns: tuple[float, ...] | None = None

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Return the properties that a ladder stores.

        Raises:
            ArenaError: A key is unknown, or a value is invalid.
        """
        return cls.from_mapping(stored)

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON object that a ladder stores."""
        return self.model_dump(mode="json")

    @property
    def return_divisor(self) -> float | None:
        """What a search divides returns by, or None if it maximises the result."""
        return (self.reward_scale or 1.0) if self.scored_by == "return" else None

    @model_validator(mode="before")
    @classmethod
    def _drop_cooperative(cls, values: object) -> object:
        """Ladders up to format 3 store the key `cooperative`, which has no effect."""
        return {key: values[key] for key in values if key != "cooperative"} if isinstance(values, dict) else values


@dataclass(frozen=True)
class GameConfig:
    """Everything about a game that a match needs. `make_game_config` builds one.

    Attributes:
        game: The game.
        rules: The result of `game.configure`.
        properties: The properties of `game` under `rules`.
        opening: The number of random moves with which every game begins.
        max_moves: The number of moves after which a game is truncated.
        openings: Round `k` begins with opening `k` modulo their count. If there are any, `opening` is 0.
    """

    game: Game
    rules: Settings
    properties: GameProperties
    opening: int = 0
    max_moves: int = MAX_MOVES
    openings: tuple[Opening, ...] = ()

    @property
    def games_per_round(self) -> int:
        """In a symmetric game, the number of sides, through which the players rotate. Otherwise 1."""
        return self.game.side_count if self.game.symmetric else 1

    @property
    def forfeit_ends_game(self) -> bool:
        """Whether a forfeit ends the game at once. Otherwise `random` finishes it for the side that forfeited."""
        properties = self.properties
        return self.game.side_count == 2 and properties.scored_by == "result" and properties.scored_by_source == "game"

    @property
    def is_sequential(self) -> bool:
        """Whether games are played one at a time: they share state, or no replay could show that they do not."""
        return self.properties.shares_state or not (self.properties.is_reproducible or self.game.independent)

    @property
    def has_single_initial_state(self) -> bool:
        """Whether every round starts from the same state."""
        return not self.properties.depends_on_seed and not self.opening and has_one_opening(self.openings)

    @property
    def has_opening(self) -> bool:
        """Whether games begin with moves that no player chooses."""
        return bool(self.opening or self.openings)

    def list_openings(self, episode_indices: ArrayLike) -> list[Opening]:
        """Return the item of `openings` with which each of these rounds begins."""
        return [self.openings[index % len(self.openings)] for index in np.asarray(episode_indices).tolist()]

    def get_opening_lengths(self, episode_indices: ArrayLike) -> NDArray[np.int64]:
        """Return the number of opening moves of either kind in each of these rounds, shape `[B]`."""
        if not self.openings:
            return np.full(np.shape(episode_indices), self.opening)
        return np.array([opening.move_count for opening in self.list_openings(episode_indices)])

    def remove_opening(self) -> Self:
        """Return a copy in which the players make every move, as in the replay of an action log."""
        return replace(self, opening=0, openings=())

    def make_sequential(self) -> Self:
        """Return a copy whose games are played one at a time."""
        return replace(self, properties=self.properties.model_copy(update={"shares_state": True}))
