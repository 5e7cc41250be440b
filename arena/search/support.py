"""Which games can be searched. This module does not import Numba."""

from gymnasium.spaces import Discrete

from arena.game import Game
from arena.settings import Settings
from arena.view import RoleEncoding

MAX_SIMULATIONS = 1_000_000


def get_search_error(game: Game, rules: Settings) -> str:
    """Return why a tree search cannot play `game`, or "" if it can."""
    if reason := game.get_snapshot_error():
        return reason
    for role in game.roles:
        if not isinstance(space := game.get_action_space(rules, role, RoleEncoding()), Discrete):
            return f"{game.name} cannot be searched: the actions of {role} are {space}, not Discrete"
    return ""
