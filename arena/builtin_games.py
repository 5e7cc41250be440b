"""Load a built-in game through its entry point, so that its module is imported only on first use."""

import functools
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

from arena.errors import make_unknown_name_error
from arena.game import Game, GameSource
from arena.game_names import BUILTIN_ENTRY_POINTS, BUILTIN_GAMES


class BuiltinGameSource(GameSource):
    """The source of a built-in game. `spec` is its name."""

    def load_game(self) -> Game:
        return load_builtin_game(self.spec, self.settings)


def load_builtin_game(name: str, settings: Mapping[str, Any] | None = None) -> Game:
    """Return the built-in game called `name`, ignoring case. `settings` matter only if they change its sides.

    Raises:
        ArenaError: No built-in game has that name, or a setting is invalid.
    """
    if str(name).lower() not in BUILTIN_GAMES:
        raise make_unknown_name_error("built-in game", name, BUILTIN_GAMES)
    game: Game = pkgutil.resolve_name(BUILTIN_ENTRY_POINTS[name.lower()])
    if hasattr(game, "source"):  # It is the same object for all settings.
        return game
    return _specialize_game(game, game.configure(settings or {}).model_dump_json(exclude_unset=True))


@functools.lru_cache(maxsize=32)
def _specialize_game(template: Game, settings_json: str) -> Game:
    settings = json.loads(settings_json)
    game = template.specialize(settings)
    game.source = BuiltinGameSource(game.name, settings)
    return game
