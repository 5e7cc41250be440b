"""Initial states that a caller specifies, through `reset(options={"start": ...})`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from arena.errors import ArenaError
from arena.jit.struct_layout import Floats, fill_struct, list_leaves
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import Point, Speed
from arena.settings import Settings, define_setting


class BodyOverrides(Settings):
    """One body's initial state. Omitted values stay as sampled, except that a heading without a climb is level."""

    position: Point | None = define_setting(None, "metres east, north and up")
    speed: Speed | None = define_setting(None, "m/s")
    heading_deg: float | None = define_setting(None, "compass heading")
    climb_deg: float | None = define_setting(None, "angle above the horizon", -90, 90)


def override_initial_state(game: FlightGame, state: Floats, overrides: object) -> Floats:
    """Return a copy of `state` in which some bodies are moved.

    Args:
        game: The game that `state` belongs to.
        state: One game's state, shape `[state_size]`.
        overrides: A mapping from each role to fields of `BodyOverrides`.

    Raises:
        ArenaError: If `overrides` has an unknown role or field, or an invalid value.
    """
    if not isinstance(overrides, Mapping) or not all(isinstance(values, Mapping) for values in overrides.values()):
        raise ArenaError(f"the option 'start' should hold a dict for each role that it overrides, not {overrides!r}")
    status, world = fill_struct(game.mechanics.state_prototype, iter(state.tolist()))
    for role_name, values in overrides.items():
        role = game.resolve_role(role_name)
        world = world._replace(**{role: _override_body(getattr(world, role), BodyOverrides.from_mapping(values))})
    return np.array(list_leaves((status, world)), np.float32)


def _override_body(body: Any, overrides: BodyOverrides) -> object:
    """Return the struct `body` with `overrides` applied. If it has a lift vector, a new heading levels its wings."""
    changes = overrides.model_dump(include={"position", "speed"}, exclude_none=True)
    if overrides.heading_deg is not None or overrides.climb_deg is not None:
        if overrides.heading_deg is None:
            heading = math.atan2(*body.forward[:2])
        else:
            heading = math.radians(overrides.heading_deg)
        climb = math.radians(overrides.climb_deg or 0.0)
        east = math.sin(heading)
        north = math.cos(heading)
        horizontal = math.cos(climb)
        up = math.sin(climb)
        changes["forward"] = (east * horizontal, north * horizontal, up)
        if "lift" in body._fields:
            changes["lift"] = (-east * up, -north * up, horizontal)
    return body._replace(**changes)
