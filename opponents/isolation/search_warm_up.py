"""Loading and compiling a game ahead of time for a player that copies it, so that its clock is not charged for that."""

import contextlib
from typing import NamedTuple, Self

from arena.game import Game
from arena.runtime.snapshots import pickle_game, unpickle_game
from arena.runtime.tracked_batch import TrackedBatch
from arena.settings import Settings
from arena.view import RoleEncoding

COPYING_METHODS = frozenset(["clone_state", "get_snapshots", "simulate"])
"""The methods of `View` that load the game in the caller's process."""


class SearchWarmUp(NamedTuple):
    """A game with snapshots, as a host will receive it during a decision.

    Attributes:
        pickled_game: The result of `pickle_game`.
        settings: The fields of its rules.
        is_user_code: Whether it is a user's game, which a fork server must not run.
    """

    pickled_game: bytes
    settings: dict[str, object]
    is_user_code: bool

    @classmethod
    def from_game(cls, game: Game, rules: Settings) -> Self | None:
        """Return None if `game` cannot be pickled. A player that copies it will be told why."""
        with contextlib.suppress(Exception):
            return cls(pickle_game(game), rules.model_dump(), game.source.is_user_code)
        return None

    def run(self) -> None:
        """Load the game, and make a move in each kind of copy. A player's own call will report any error."""
        with contextlib.suppress(Exception):
            game = unpickle_game(self.pickled_game)
            batch = TrackedBatch(game, game.configure(self.settings), 1)
            batch.start_games(batch.all_slots, batch.all_slots, 0)
            roles = [role for role in game.roles if len(batch.get_acting_slots(role, batch.all_slots))]
            views = {role: next(batch.get_view(role, RoleEncoding(), batch.all_slots).split()) for role in roles}
            views[roles[0]].simulate().step({role: view.legal_actions[0] for role, view in views.items()})
            state = views[roles[0]].clone_state()
            state.child(state.legal_actions()[0]).returns()
