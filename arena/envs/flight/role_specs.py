"""Each role's encoding and spaces, in the form that the kernel takes."""

from collections.abc import Mapping

import numpy as np

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Floats, Slots
from arena.kernel.flight_batch import FlightBatch
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import FlightRules
from arena.kernel.mechanics import OBSERVATION_KINDS


class RoleSpecs:
    """The encodings and spaces of all roles.

    Attributes:
        observation_indices: Each role's index in `OBSERVATION_KINDS`, shape `[role_count]`.
        max_observation_size: The last dimension of a buffer. A shorter observation fills the start of its row.
    """

    def __init__(self, game: FlightGame, rules: FlightRules) -> None:
        self.encodings = {role: game.resolve_encoding(rules, role) for role in game.roles}
        spaces = {role: game.spaces(rules, role, encoding) for role, encoding in self.encodings.items()}
        self.observation_spaces = {role: observation_space for role, (observation_space, _) in spaces.items()}
        self.action_spaces = {role: action_space for role, (_, action_space) in spaces.items()}
        self.observation_indices = np.array(
            [OBSERVATION_KINDS.index(encoding.observation) for encoding in self.encodings.values()]
        )
        self._roles = game.roles
        self._role_indices = np.arange(len(game.roles))
        self._observation_sizes = [game.mechanics.observation_sizes[index] for index in self.observation_indices]
        self.max_observation_size = max(self._observation_sizes)
        self._is_ragged = min(self._observation_sizes) < self.max_observation_size

    def allocate_observations(self, game_count: int) -> Floats:
        """Return an uninitialized buffer of shape `[role_count, game_count, max_observation_size]`."""
        return np.empty((len(self._roles), game_count, self.max_observation_size), np.float32)

    def write_observations(self, batch: FlightBatch, slots: Slots, buffer: Floats) -> Floats:
        """Fill `buffer` with every role's observations of the games in `slots`, and return it."""
        return batch.observe(slots, self._role_indices, self.observation_indices, buffer)

    def split_by_role(self, buffer: Floats) -> dict[str, Floats]:
        """Return each role's part of a buffer, without copying."""
        if self._is_ragged:
            return {
                role: buffer[index, ..., : self._observation_sizes[index]] for index, role in enumerate(self._roles)
            }
        return {role: buffer[index] for index, role in enumerate(self._roles)}

    def check_action_keys(self, actions: Mapping[str, object]) -> None:
        """Raise ArenaError unless `actions` has exactly one entry for each role."""
        if not hasattr(actions, "keys"):
            raise ArenaError(f"step takes a dict with the actions of {', '.join(self._roles)}")
        if actions.keys() != self.encodings.keys():
            for role in actions.keys() - self.encodings.keys():
                raise make_unknown_name_error("role", role, self._roles)
            raise ArenaError(f"no action for {', '.join(role for role in self._roles if role not in actions)}")
