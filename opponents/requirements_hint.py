"""Pointing from a missing module to the `requirements.txt` of the player that imports it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from arena.opponents.sources.player_source import PlayerSource

_REQUIREMENTS_FILE = "requirements.txt"


@contextlib.contextmanager
def add_requirements_hint(source: PlayerSource) -> Iterator[None]:
    """Add a note to a ModuleNotFoundError, if the player has a `requirements.txt`. Nothing is installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        directories = filter(None, (source.submission_directory, source.root))
        if any(Path(directory, _REQUIREMENTS_FILE).is_file() for directory in directories):
            error.add_note(f"(it has a {_REQUIREMENTS_FILE}: review that file, then install it with pip install -r)")
        raise
