"""The types of the JSON documents that `arena check` prints."""

from typing import Literal, TypedDict

from arena.tournaments.results.schema import Report


class PlayerCheck(Report):
    """The report of a player's games against the built-in players, with `feedback` and the findings about it."""

    player: str
    forfeits: int
    fault: str | None
    """The cause of its earliest forfeit."""
    decisions_per_second: float | None
    repeatable: bool | None
    """Whether the same seed gave the same actions, or None if that could not be tested."""
    leaks: bool | None
    """Whether its actions in one game depend on other games, or None if that could not be tested."""


class PositionError(TypedDict):
    """A position in which the player did not choose an acceptable action."""

    line: int
    action: int | None
    """None after a fault."""
    name: str
    """The name of `action`, or "" if it has none."""
    acceptable: list[int]
    fault: str | None
    """Why the player would have forfeited."""


class PositionCheck(TypedDict):
    """A player's error rate on a positions file, with its 95% interval."""

    player: str
    game: str
    file: str
    seed: int
    has_chance: bool
    """Whether the seed, as well as a line's actions, determines its position."""
    positions: int
    distinct_positions: int
    """The sample size of the interval."""
    skipped_positions: int
    """Those in which the tested side is not to move. `positions` excludes them."""
    errors: int
    error_rate: float
    error_rate_low: float
    error_rate_high: float
    forfeits: int
    """The number of `errors` that are faults."""
    fault: str | None
    """The first of them."""
    decisions_per_second: float
    error_lines: list[PositionError]


class RoleSpaces(TypedDict):
    """The text forms of a role's Gymnasium spaces."""

    observation: str
    action: str


class RandomPlaySample(TypedDict):
    """Statistics of games between `random` players. `wins`, `draws` and `losses` are the first side's rates."""

    games: int
    moves: float
    """The mean length of a game."""
    returns: list[float]
    """Each side's mean return."""
    wins: float
    draws: float
    losses: float


class GameDescription(TypedDict):
    """A game's sides, spaces and properties."""

    game: str
    summary: str
    sides: dict[str, list[str]]
    symmetric: bool
    spaces: dict[str, RoleSpaces]
    scored_by: Literal["result", "return"]
    forfeit_returns: dict[str, float]
    """By side, the maximum return of a forfeit."""
    opening: int
    openings: int
    """The number of lines in `--openings`."""
    repeats: bool
    """Whether the game is deterministic given its seed and the actions."""
    perfect_information: bool
    moves_per_second: float
    random_play: RandomPlaySample
    players: list[str]
    """The built-in players."""
    faults: list[str]
