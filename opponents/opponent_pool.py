"""Opponents that share one batch, each playing the games that are assigned to it."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from arena.game import Slots
from arena.runtime.player import Player
from arena.runtime.role_binding import RoleBinding, raise_fault
from arena.runtime.tracked_batch import TrackedBatch


class OpponentPool:
    """Players that each play some slots of a batch.

    Attributes:
        assignments: The player id of each slot, shape `[size]`. An entry must change only between games.
    """

    def __init__(self, batch: TrackedBatch) -> None:
        self.assignments = np.full(batch.size, -1)
        self._batch = batch
        self._players: dict[int, Player] = {}
        self._bindings: dict[int, dict[str, RoleBinding]] = {}  # By player id and role.

    def add_player(self, player: Player) -> int:
        """Add a player, and return its id."""
        player_id = max(self._players, default=-1) + 1
        self._players[player_id] = player
        self._bindings[player_id] = {}
        return player_id

    def remove_player(self, player_id: int) -> None:
        del self._players[player_id]
        del self._bindings[player_id]

    def select_actions(self, role: str, slots: Slots) -> list[Callable[[], None]]:
        """Query each player for its games among `slots`.

        Returns:
            Functions that apply the actions. Calling them after every role has decided keeps moves simultaneous.

        Raises:
            ArenaError: A player raised an exception or chose an illegal action.
        """
        commands: list[Callable[[], None]] = []
        for player_id, player in self._players.items():
            if len(player_slots := self._get_player_slots(player_id, slots)):
                bindings = self._bindings[player_id]
                if role not in bindings:
                    bindings[role] = RoleBinding(self._batch, role, player)
                flat_actions, faults, _ = bindings[role].select_actions(player_slots)
                if faults:
                    raise_fault(player, faults[0])
                commands.append(functools.partial(bindings[role].set_actions, flat_actions, player_slots))
        return commands

    def reset_slots(self, slots: Slots) -> None:
        """Discard the players' state for the games in `slots`, which have ended."""
        for player_id, bindings in self._bindings.items():
            for binding in bindings.values():
                binding.reset_slots(self._get_player_slots(player_id, slots))

    def _get_player_slots(self, player_id: int, slots: Slots) -> Slots:
        """Return those of `slots` that are assigned to the player. Each of `slots` must have some player."""
        return slots if len(self._players) == 1 else slots[self.assignments[slots] == player_id]


class UniformOpponents:
    """An `OpponentPool` for each role, from whose players each game draws one uniformly."""

    def __init__(self, batch: TrackedBatch, players_by_role: Mapping[str, Sequence[Player]]) -> None:
        self.pools = {role: OpponentPool(batch) for role in players_by_role}
        self._player_counts = {role: len(players) for role, players in players_by_role.items()}
        game = batch.game
        # With two sides, only one of them has an opponent in any game, so they can share their samples.
        self._stream_count = game.side_count if game.side_count > 2 else 1
        self._streams = {role: game.get_side_index(role) % self._stream_count for role in players_by_role}
        for role, players in players_by_role.items():
            for player in players:
                self.pools[role].assignments[:] = self.pools[role].add_player(player)

    def assign_opponents(self, slots: Slots, generator: np.random.Generator) -> None:
        """Draw players for the new games in `slots`. A side's roles share a sample, so a team has one player."""
        has_choice = any(count > 1 for count in self._player_counts.values())
        uniform_samples = generator.random((self._stream_count, len(slots))) if has_choice else None
        for role, pool in self.pools.items():
            pool.reset_slots(slots)
            if uniform_samples is not None:
                pool.assignments[slots] = uniform_samples[self._streams[role]] * self._player_counts[role]
