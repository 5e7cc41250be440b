"""Load any game from a `--game` value."""

import os
from collections.abc import Mapping
from typing import Any

from arena.builtin_games import load_builtin_game
from arena.game import Game
from arena.game_names import is_builtin_game


def load_game(spec: Any, settings: Mapping[str, Any] | None = None, sides: str | None = None) -> Game:
    """Return the game that `spec` names or creates.

    Args:
        spec: A `--game` value, a path, an environment factory or a `Game`.
        settings: The game's settings, on which the agents of a game may depend.
        sides: Groups the agents of an external game into sides, as in "a,b:c".

    Raises:
        ArenaError: The game is unknown, or does not load.
    """
    if is_builtin_game(spec) and not sides:
        return load_builtin_game(spec, settings)
    from arena.adapters.loader import load_external_game

    return load_external_game(os.fspath(spec) if isinstance(spec, os.PathLike) else spec, settings or {}, sides)
