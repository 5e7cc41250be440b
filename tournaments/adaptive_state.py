"""What a ladder stores of an adaptive schedule."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt


@dataclass(frozen=True)
class AdaptiveState:
    """The budget of an adaptive schedule, and its latest wave.

    Attributes:
        budget: The latest value of `--budget`.
        game_limit: The number of games among the active entrants at which play stops. It exceeds `budget` by the
            games that were granted to place newcomers.
        wave: The names, index and size of each block, in descending order of priority. It is stored before it is
            played, because the results of part of a wave would lead to another one.
    """

    budget: PositiveInt
    game_limit: NonNegativeInt
    wave: tuple[tuple[tuple[str, ...], NonNegativeInt, PositiveInt], ...] = ()

    def to_stored(self) -> dict[str, object]:
        """Return the JSON object that a ladder stores."""
        wave = [[list(names), block_index, size] for names, block_index, size in self.wave]
        return {"budget": self.budget, "game_limit": self.game_limit, "wave": wave}
