"""A worker's mirror of the sender's files, in which each file has the sender's path below one directory."""

import functools
import glob
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from arena.game import Game
from arena.opponents.isolation.file_access_tracer import FileAccessTracer
from arena.opponents.sources.player_files import match_patterns
from arena.tournaments.tournament_config import TournamentConfig

MIRROR_DIRECTORY = "mirror"
"""Its name within a worker's blob directory."""


@dataclass(frozen=True)
class Mirror:
    """What a worker must know to run a task among the mirrored files. All paths are the sender's.

    Attributes:
        working_directory: The sender's working directory.
        import_roots: The directories from which the user's modules are imported.
        setting_paths: The absolute paths in the game's settings that exist on the sender.
    """

    working_directory: str
    import_roots: tuple[str, ...] = ()
    setting_paths: frozenset[str] = frozenset()

    def enter(self, root: Path) -> FileAccessTracer:
        """Make this process work in the mirror at `root`, and return the tracer of the paths that it does not find."""
        return _enter_mirror(self, root)

    def move_settings(self, value: Any, root: Path) -> Any:
        """Return a game's settings with each of `setting_paths` replaced by its path in the mirror at `root`."""
        if isinstance(value, Mapping):
            return {key: self.move_settings(item, root) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self.move_settings(item, root) for item in value)
        if isinstance(value, str | PurePath) and str(value) in self.setting_paths:
            moved = locate_in_mirror(str(value), root)
            return str(moved) if isinstance(value, str) else moved
        return value

    def move_config(self, config: TournamentConfig, root: Path) -> TournamentConfig:
        """Return `config` with the game's file and settings in the mirror at `root`."""
        source = replace(config.game_source, settings=self.move_settings(config.game_source.settings, root))
        if source.file:
            file = str(locate_in_mirror(source.file, root))
            source = replace(source, spec=file + source.spec.removeprefix(source.file), file=file)
        return replace(config, game_source=source, rules=self.move_settings(config.rules, root))


def create_mirror(games: Iterable[Game]) -> Mirror:
    """Return the mirror for some variants of a game, in this process's working directory."""
    sources = [game.source for game in games]
    return Mirror(
        str(Path.cwd()),
        tuple({source.import_root: None for source in sources if source.import_root}),
        frozenset(path for source in sources for path in _list_absolute_paths(source.settings)),
    )


def list_game_files(game: Game) -> set[Path]:
    """Return the files that a game is known to need. A worker asks for any others when it does not find them."""
    return {*game.input_files.list_paths(), *([Path(game.source.file)] if game.source.file else [])}


def locate_in_mirror(sender_path: str, root: Path) -> Path:
    """Return the path in the mirror at `root` of an absolute path, whichever system the sender has."""
    path = PurePosixPath(sender_path) if sender_path.startswith("/") else PureWindowsPath(sender_path)
    return root.joinpath(*path.parts[1:])


def find_requested_files(patterns: Iterable[str], mirror: Mirror) -> set[Path]:
    """Return the sender's paths that match the patterns which a worker did not find."""
    return match_patterns(patterns, Path(mirror.working_directory))


def list_numbered_siblings(path: Path) -> Iterable[Path]:
    """Return the files whose names differ from that of `path` only in their digits, such as a game's other levels."""
    return path.parent.glob(re.sub(r"\d+", "[0-9]*", glob.escape(path.name)))


def _list_absolute_paths(value: object) -> Iterable[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _list_absolute_paths(item)
    elif isinstance(value, str | PurePath) and Path(value).is_absolute():
        is_data = Path(value).is_file() or Path(value).is_dir()
        if is_data and Path(value) != Path(value).parent:
            yield str(value)


@functools.cache
def _enter_mirror(mirror: Mirror, root: Path) -> FileAccessTracer:
    working_directory = locate_in_mirror(mirror.working_directory, root)
    working_directory.mkdir(parents=True, exist_ok=True)
    os.chdir(working_directory)
    sys.path[:0] = [str(locate_in_mirror(directory, root)) for directory in mirror.import_roots]
    return FileAccessTracer(str(working_directory), str(root))
