"""The parts of an environment's behaviour that depend on its game. `Game.env_support` selects the class."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Batch, Floats, Game, Slots
from arena.runtime.recording import Recording
from arena.settings import Settings
from arena.view import RoleEncoding

type Rendering = NDArray[np.uint8] | str | None
"""Pixels of shape `[height, width, 3]` for "rgb_array", text for "ansi", and None for "human"."""
type ResetOptions = Mapping[str, object]

_SUPPORT_CLASSES = {
    "generic": "arena.envs.support:EnvSupport",
    "flight": "arena.envs.flight.support:FlightEnvSupport",  # Imported on demand, because it loads Numba.
}


class EnvSupport:
    """The behaviour of a game that has no reset options, and whose `Batch.draw` returns a `Frame`."""

    render_modes: ClassVar[Sequence[str]] = ("ansi", "rgb_array")
    needs_frame_history: ClassVar[bool] = False
    """Whether `render` needs every frame of the current episode."""
    is_lockstep: ClassVar[bool] = False
    """Whether all roles act at every move, unmasked, on a `View`, in independent games that always reach a result."""

    def __init__(self, game: Game, rules: Settings) -> None:
        self.game = game
        self.rules = rules
        self.render_fps = 2.0

    def check_render_mode(self, render_mode: str | None) -> None:
        if render_mode not in (None, *self.render_modes):
            raise make_unknown_name_error("render_mode", render_mode, self.render_modes)

    def make_render_error(self) -> ArenaError:
        return ArenaError(f"render needs a reset, and a render_mode of {', '.join(self.render_modes)}")

    def apply_reset_options(self, batch: Batch, slots: Slots, options: ResetOptions) -> None:
        """Modify the games that have just started in `slots`, according to the `options` of `reset`."""

    def observe(self, batch: Batch, role: str, encoding: RoleEncoding, slots: Slots) -> Floats:
        """Return a new array of the role's observations, shape `[B, *space.shape]`. Used only if `is_lockstep`."""
        return np.array(batch.view(role, encoding, slots).observation)

    def render(self, batch: Batch, slot: int, frames: Sequence[object], render_mode: str) -> Rendering:
        """Render the game in `slot`. `frames` is empty unless `needs_frame_history` is true."""
        frame = batch.draw(slot, picture=render_mode == "rgb_array")
        if render_mode == "rgb_array" and frame.board:
            from arena.drawing.render import render_last_frame

            return render_last_frame(
                Recording(self.game, self.rules, self.game.roles, [frame._replace(picture=None)]), render_mode
            )
        rendering: Rendering = frame.picture if render_mode == "rgb_array" else frame.text
        return rendering


def create_env_support(game: Game, rules: Settings) -> EnvSupport:
    support: EnvSupport = pkgutil.resolve_name(_SUPPORT_CLASSES[game.env_support])(game, rules)
    return support
