"""The renderer for each value of `Game.renderer`. A renderer's libraries are imported when it is first used."""

from collections.abc import Callable, Mapping

from arena.drawing.renderer import Renderer
from arena.errors import make_unknown_name_error
from arena.runtime.recording import Recording


def _create_frame_renderer(recording: Recording) -> Renderer:
    from arena.drawing.frame_rendering import FrameRenderer

    return FrameRenderer(recording)


def _create_flight_renderer(recording: Recording) -> Renderer:
    from arena.drawing.flight.renderer import FlightRenderer

    return FlightRenderer(recording)


_FACTORIES: Mapping[str, Callable[[Recording], Renderer]] = {
    "frames": _create_frame_renderer,
    "flight": _create_flight_renderer,
}


def create_renderer(recording: Recording) -> Renderer:
    """Return the renderer that the recording's game declares. Reuse it for all frames: it caches derived data.

    Raises:
        ArenaError: If `Game.renderer` is not a known key.
    """
    key = recording.game.renderer
    if key not in _FACTORIES:
        raise make_unknown_name_error("renderer", key, _FACTORIES)
    return _FACTORIES[key](recording)
