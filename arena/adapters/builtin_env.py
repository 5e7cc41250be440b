"""The interface through which an adapter reaches a built-in game inside a user's PettingZoo wrapper."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Self

import pettingzoo

from arena.game import Batch, Floats, Game, Slots
from arena.settings import Settings
from arena.type_aliases import Action
from arena.view import RoleEncoding, View


class BuiltinEnv(pettingzoo.ParallelEnv[str, Floats, Action], ABC):
    """A PettingZoo environment that plays one game of a built-in `Game`.

    Attributes:
        game: The game that it plays.
        rules: The game's settings.
        batch: A batch of size 1 that holds the current game.
        observation_kinds: The values of `RoleEncoding.observation` that `stack_views` supports.
    """

    game: Game
    rules: Settings
    batch: Batch
    observation_kinds: Collection[str]

    @abstractmethod
    def get_observations(self) -> dict[str, Floats]:
        """Return each role's current observation, as `reset` and `step` do."""

    @classmethod
    @abstractmethod
    def stack_views(
        cls, envs: Sequence[Self], role: str, kinds: RoleEncoding, slots: Slots, slot_count: int, simulation_error: str
    ) -> View:
        """Return one batched view of the current games of several environments.

        Args:
            envs: The environments, which have the same rules.
            role: The role whose view it is.
            kinds: That role's encoding.
            slots: The value of `view.slot` for each environment, shape `[len(envs)]`.
            slot_count: The value of `view.slots`.
            simulation_error: The message that `view.simulate` raises.
        """
