"""The command of a `uci:` player, and the files that it consists of."""

import os
import shlex
import shutil
from pathlib import Path

from arena.opponents.external_program import split_command
from arena.opponents.parameters import parse_parameter_values
from arena.opponents.sources.player_source import PlayerSource

_GAME_DIRECTORIES = ("/usr/local/games", "/usr/games")  # Debian installs engines here, and PATH often omits them.


def find_engine_executable(source: PlayerSource) -> str:
    """Return the absolute path of an engine's executable, or an empty string. A file in `source.root` comes first."""
    name = split_command(source.target)[0]
    if (local_path := Path(source.root, name)).is_file():
        return os.path.normpath(local_path)
    directories = [directory for directory in os.get_exec_path() if Path(directory).is_absolute()]
    search_path = os.pathsep.join([*directories, *_GAME_DIRECTORIES])
    return "" if os.sep in name else shutil.which(name, path=search_path) or ""


def format_engine_arguments(source: PlayerSource) -> str:
    """Return an engine's command, followed by its text options, any of which may name a file."""
    values = [value for value in parse_parameter_values(source.parameters).values() if isinstance(value, str)]
    return f"{source.target} {shlex.join(values)}"


def list_installed_engine_files(source: PlayerSource) -> list[Path]:
    """Return an engine's executable and the files of its arguments and options, except those with relative paths."""
    arguments = split_command(format_engine_arguments(source))
    paths = [path for path in map(Path, arguments) if path.is_absolute() and path.is_file()]
    if not Path(source.root, arguments[0]).is_file() and (executable := find_engine_executable(source)):
        paths.append(Path(executable))
    return paths
