"""Classify `--game` values without importing any game."""

import functools
import re
import sys
from importlib import metadata

FLIGHT_GAMES = ("duel", "evasion")
GRID_GAMES = ("connect_four", "othello", "hex", "tron")
GAME_ENTRY_POINT_GROUP = "arena.games"
BUILTIN_ENTRY_POINTS = {
    **{name: f"arena.{name}.game:GAME" for name in FLIGHT_GAMES},
    **{name: f"arena.grid_games.{name}:GAME" for name in GRID_GAMES},
}
"""By name, the `module:attribute` of each built-in `Game`."""
BUILTIN_GAMES = tuple(BUILTIN_ENTRY_POINTS)

_REGISTERED_ID = re.compile(r"(classic|mpe|atari|butterfly|sisl|arena|openspiel)/[^:/\\]+(?<!\.py)", re.IGNORECASE)


def is_builtin_game(spec: object) -> bool:
    """Return whether `spec` names a built-in game, ignoring case. An installed game may take a grid game's name."""
    if not isinstance(spec, str) or spec.lower() not in BUILTIN_GAMES:
        return False
    return spec.lower() in FLIGHT_GAMES or spec not in _list_installed_games(tuple(sys.path))


@functools.lru_cache(maxsize=4)
def _list_installed_games(import_paths: tuple[str, ...]) -> set[str]:
    """Return the names of other packages' games. `import_paths` is only the key of the cache."""
    return metadata.entry_points(group=GAME_ENTRY_POINT_GROUP).names


def is_registered_game(spec: str) -> bool:
    """Return whether `spec` can only name a built-in, PettingZoo, mpe2 or OpenSpiel game, and never user code."""
    return is_builtin_game(spec) or bool(_REGISTERED_ID.fullmatch(spec))
