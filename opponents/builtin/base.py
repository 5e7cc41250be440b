"""The interface of a built-in player, and the registry of one game's built-in players."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from arena.game import Game
from arena.opponents.builtin.opponent_model import OpponentModel
from arena.opponents.parameters import Parameters, check_parameter_names
from arena.runtime.player import LocalPlayer
from arena.settings import Settings


class BuiltinPlayer(ABC):
    """A player that ships with the arena. A ladder stores its fingerprint, not its files."""

    is_batch_invariant = False
    """See `Player.is_batch_invariant`."""
    is_slow = False
    """Whether it is excluded from the default list of entrants, and plays only where it is named."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """A one-line description, for `arena list`."""

    def with_parameters(self, name: str, parameters: Parameters) -> Self:
        """Return this player, called `name`, with `parameters`. Raises ArenaError if one is unknown or invalid."""
        check_parameter_names(name, dict(parameters), ())
        return self

    @abstractmethod
    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        """Return the player under `name`. Raises ArenaError if it cannot play `game`."""

    @abstractmethod
    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        """Return the value that ladders store to identify this player. It must change only when its play does.

        `registry` supplies the opponents, if the fingerprint is computed by playing.
        """


@dataclass(frozen=True)
class PlayerRegistry:
    """One game's built-in players. Each mapping is keyed by the entry role that the player takes.

    Attributes:
        players: The players by name, the simplest first.
        defaults: The player that is used if none is named.
        training_opponents: The opponents of a learner that is given none.
        evaluation_opponents: The opponents against which self-play is evaluated.
        make_opponent_model: Takes a number of slots. Only for a deterministic game of two roles that act at once.
    """

    players: Mapping[str, Mapping[str, BuiltinPlayer]]
    defaults: Mapping[str, str]
    training_opponents: Mapping[str, Sequence[str]]
    evaluation_opponents: Mapping[str, Sequence[str]]
    make_opponent_model: Callable[[int], OpponentModel] | None = None

    def compute_fingerprint(self, name: str, parameters: Parameters, game: Game, entry_role: str) -> str:
        """Return the fingerprint in `entry_role` of the player `name` with `parameters`."""
        player = self.players[entry_role][name].with_parameters(name, parameters)
        return player.compute_fingerprint(game, entry_role, self)
