"""The scripted player of `tron`."""

import numpy as np
from numpy.typing import NDArray

from arena.game import Game
from arena.grid_games.tron import COLUMN_STEPS, OCCUPIED_PLANE, OWN_HEAD_PLANE, ROW_STEPS
from arena.opponents.builtin.base import BuiltinPlayer, PlayerRegistry
from arena.runtime.action_codecs import sample_indices
from arena.runtime.player import LocalPlayer
from arena.settings import Settings
from arena.view import RoleEncoding, View

_FINGERPRINT = "safe-1"  # Stored in ladders.


class _SafePolicy:
    def act(self, view: View) -> NDArray[np.int64]:
        game_count, size, _, _ = view.observation.shape
        heads = view.observation[..., OWN_HEAD_PLANE].reshape(game_count, -1).argmax(axis=1)[:, None]
        rows = heads // size + ROW_STEPS
        columns = heads % size + COLUMN_STEPS
        is_inside = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size)
        is_occupied = view.observation[np.arange(game_count)[:, None], rows % size, columns % size, OCCUPIED_PLANE]
        return sample_indices(view.chance, len(ROW_STEPS), is_inside & (is_occupied == 0))


class SafePlayer(BuiltinPlayer):
    summary = "Moves to a random empty neighbor, if there is one."
    is_batch_invariant = True

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        return LocalPlayer(
            name,
            game,
            rules,
            _SafePolicy,
            batched=True,
            kinds=RoleEncoding(),
            skip_validation=True,
            is_batch_invariant=True,
        )

    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        return _FINGERPRINT
