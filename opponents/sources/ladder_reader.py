"""Access to ladders' entrants. The package that owns the ladder format imports this one, so it is loaded by name."""

import importlib
from pathlib import Path
from typing import Protocol

from arena.game import Game
from arena.opponents.sources.player_source import PlayerSource

_READER_MODULE = "arena.tournaments.registration.ladder_entrants"


class LadderReader(Protocol):
    """The functions of `_READER_MODULE`. `entrant_spec` is `NAME` or `NAME@N`."""

    def resolve_ladder_entrant(
        self, ladder_directory: Path, entrant_spec: str, game: Game, entry_role: str
    ) -> PlayerSource: ...

    def read_version_key(self, ladder_directory: Path, entrant_spec: str) -> str: ...


def load_ladder_reader() -> LadderReader:
    return importlib.import_module(_READER_MODULE)
