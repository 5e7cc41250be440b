"""Render a recording to a file, or in one of an environment's render modes."""

import functools
import io
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

from arena.drawing.html_replay import render_replay_page
from arena.drawing.registry import create_renderer
from arena.errors import ArenaError, make_unknown_name_error
from arena.file_io import check_overwrite, write_atomically
from arena.runtime.recording import Recording

_SUFFIXES = (".png", ".gif", ".html", ".acmi", ".pgn", ".csv")


def check_destination(path: Path, force: bool) -> None:
    """Raise ArenaError if no renderer supports the suffix of `path`, or if it exists and `force` is false."""
    if path.suffix.lower() not in _SUFFIXES:
        raise make_unknown_name_error("kind of file", path.suffix or path.name, _SUFFIXES)
    check_overwrite(path, force)


def save(recording: Recording, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a recorded game to a file.

    Args:
        recording: A recording from `watch`, `step_through` or `replay`.
        path: The output file. Its suffix selects the format: .png, .gif, .html, .csv, .acmi for the flight games, or
            .pgn for chess.
        force: Whether to overwrite an existing file.

    Raises:
        ArenaError: If the game does not support the format, or if `path` exists and `force` is false.
    """
    path = Path(path)
    check_destination(path, force)
    encoders = {**create_renderer(recording).get_file_encoders()}
    encoders[".html"] = functools.partial(render_replay_page, recording)
    if path.suffix.lower() not in encoders:
        supported = ", ".join(suffix for suffix in _SUFFIXES if suffix in encoders)
        raise ArenaError(f"a game of {recording.game.name} can be written as {supported}, not {path.suffix}")
    write_atomically(path, encoders[path.suffix.lower()]())


def render_last_frame(recording: Recording, mode: str) -> NDArray[np.uint8] | str | None:
    """Render the last frame in a Gymnasium render mode.

    Returns:
        For "rgb_array", pixels of shape `[height, width, 3]`. For "ansi", text with escape codes. For "human", None:
        the frame is printed.
    """
    renderer = create_renderer(recording)
    if mode == "rgb_array":
        return renderer.draw_rgb_array(renderer.last_index)
    if mode == "human":
        console = Console()
        console.clear()
        console.print(renderer.draw_terminal(renderer.last_index, console))
        return None
    output = io.StringIO()
    console = Console(file=output, width=80, height=24, force_terminal=True)
    console.print(renderer.draw_terminal(renderer.last_index, console))
    return output.getvalue()
