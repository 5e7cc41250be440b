"""The uniform random player, which can play every game."""

import numpy as np
from numpy.typing import NDArray

from arena.game import Game
from arena.runtime.action_codecs import ActionCodec, make_action_codec
from arena.runtime.player import LocalPlayer
from arena.settings import Settings
from arena.type_aliases import Action
from arena.view import RoleEncoding, View

MASK_ONLY_ENCODING = RoleEncoding(observation="none")
"""A game may omit the observation from a view in this encoding."""


class RandomPolicy:
    """A batched policy that samples uniformly from the legal actions."""

    _codec: ActionCodec | None = None

    def act(self, view: View) -> Action:
        self._codec = self._codec or make_action_codec(view.action_space)
        return self._codec.unflatten_actions(
            self._codec.sample_actions(self.get_uniform_samples(view), view.action_mask)
        )

    def get_uniform_samples(self, view: View) -> NDArray[np.float64]:
        """Return the sample from [0, 1) that determines each game's action, shape `[B]`."""
        uniform_samples: NDArray[np.float64] = view.chance
        return uniform_samples


def make_random_player(game: Game, rules: Settings, name: str = "random") -> LocalPlayer:
    """Return a player that uses `RandomPolicy`."""
    return LocalPlayer(
        name,
        game,
        rules,
        RandomPolicy,
        batched=True,
        kinds=MASK_ONLY_ENCODING,
        skip_validation=True,
        is_batch_invariant=True,
    )
