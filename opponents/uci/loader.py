"""Loading a `uci:` player. python-chess is optional, so it is imported only here."""

import functools
import re
from importlib.util import find_spec
from pathlib import Path

from arena.errors import ArenaError
from arena.game import Game
from arena.opponents.external_program import split_command
from arena.opponents.sources.engine_command import find_engine_executable, list_installed_engine_files
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.player import LocalPlayer
from arena.settings import Settings
from arena.user_code.static_dependencies import digest_file
from arena.view import RoleEncoding

_CHESS_GAME_NAME = re.compile(r"openspiel/chess(\(.*\))?|(pettingzoo\.)?classic[/.]chess([-_]v\d+)?(:\w+)?", re.I)


def load_engine_player(source: PlayerSource, game: Game, rules: Settings) -> LocalPlayer:
    """Start an engine, and return its player.

    Raises:
        ArenaError: If the game is not chess, python-chess or the executable is missing, or a parameter is invalid.
    """
    if not _CHESS_GAME_NAME.fullmatch(game.name):
        raise ArenaError(f"a UCI engine plays classic/chess-v6 or openspiel/chess, not {game.name}")
    if not find_spec("chess"):
        raise ArenaError("a UCI engine needs the package python-chess: pip install chess")
    from arena.opponents.uci.engine import UciEngine, UciPlayer

    name, *arguments = split_command(source.target)
    executable = find_engine_executable(source)
    if not executable:
        raise ArenaError(f"there is no executable {name}: install it, or give its path, as in uci:./engine")
    if source.manifest and Path(executable) in list_installed_engine_files(source):  # A worker may have another build.
        entered_digests = {digest for _, digest in source.manifest.external_files}
        if digest_file(Path(executable)) not in entered_digests:
            raise ArenaError(f"{executable} is not the build of {name} that was entered")
    engine = UciEngine([executable, *arguments], source.root, source.parameters)
    return LocalPlayer(source.name, game, rules, functools.partial(UciPlayer, engine), False, RoleEncoding())
