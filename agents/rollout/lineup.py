"""One opponent of a learner, in a game that has several opposing sides."""

from collections.abc import Mapping

from arena.game import Game
from arena.runtime.player import Player, RoleController


class Lineup(Player):
    """A separate player for each of several sides, under one name."""

    def __init__(self, game: Game, players_by_side: Mapping[str, Player]) -> None:
        self._game = game
        self._players_by_side = players_by_side
        self.name = next(iter(players_by_side.values())).name
        self.has_clock = any(player.has_clock for player in players_by_side.values())
        self.is_async = any(player.is_async for player in players_by_side.values())

    def create_controller(self, role: str) -> RoleController:
        return self._players_by_side[self._game.get_entry_role(role)].create_controller(role)

    def get_side_player(self, side: str) -> Player:
        return self._players_by_side[side]
