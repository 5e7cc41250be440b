"""The evasion game's actions by name, and steering toward a point."""

import math
from typing import Any

from arena.errors import ArenaError
from arena.evasion.dynamics import AGENT, GAINS, INTERCEPTOR, LOFTS
from arena.evasion.observations import to_body_frame
from arena.evasion.view import Body
from arena.evasion.view import View as EvasionView
from arena.jit.decorators import inline_jit
from arena.jit.float32_math import DEGREE, atan2, clip, clip_min, round_to_nearest
from arena.kernel.flight_view import Vector, make_view_prototype
from arena.kernel.steering import register_steering_law
from arena.kernel.vec3 import Vec, level_axes
from arena.view import View

LOADS = tuple(range(-9, 4))
ROLLS_DEG = tuple(range(-180, 181, 30))
MANOEUVRES = [(load, roll_deg) for load in LOADS for roll_deg in ROLLS_DEG]
"""The load and the roll of each discrete action."""


def manoeuvre(load: int, roll_deg: int) -> int:
    """Return the agent's or the target's action for a load and a roll.

    Args:
        load: An integer from -9 to 3, in g.
        roll_deg: A multiple of 30 from -180 to 180.

    Raises:
        ArenaError: For any other value.
    """
    if load not in LOADS or roll_deg not in ROLLS_DEG:
        raise ArenaError(
            f"no such manoeuvre: load = {load}, roll_deg = {roll_deg}. "
            "Loads are -9 to 3, and rolls -180 to 180 in steps of 30"
        )
    return len(ROLLS_DEG) * LOADS.index(load) + ROLLS_DEG.index(roll_deg)


def guidance(gain: int, loft: int = 0) -> int:
    """Return the interceptor's action for a navigation gain and a loft.

    Args:
        gain: The gain of proportional navigation: 1, 3 or 5.
        loft: The extra upward load beyond `loft_range`, in g: -1, 0, 1, 2 or 4.

    Raises:
        ArenaError: For any other value.
    """
    if gain not in GAINS or loft not in LOFTS:
        raise ArenaError(
            f"no such guidance: gain = {gain}, loft = {loft}. Gains are 1, 3 and 5, and lofts -1, 0, 1, 2 and 4"
        )
    return len(LOFTS) * GAINS.index(gain) + LOFTS.index(loft)


LEVEL = manoeuvre(1, 0)
"""The action that holds 1 g with level wings."""
PAPER_GUIDANCE = guidance(3)
"""The interceptor's action in the paper: a gain of 3, without loft."""


@inline_jit
def steer_toward(body: Body, direction: Vec, max_load: float) -> int:
    """Return the action that cancels gravity, and turns `body` toward `direction` within about a second."""
    ahead, right, up = to_body_frame(body, direction)
    lateral = math.sqrt(right * right + up * up)
    turn_load = clip(atan2(lateral, ahead) * body.speed * 0.08, 0.0, max_load)
    has_lateral_offset = lateral > 1e-6 * abs(ahead)
    right_load = turn_load * (right / lateral if has_lateral_offset else 1.0)
    up_load = turn_load * (up / lateral if has_lateral_offset else 0.0) + level_axes(body.forward)[1].z
    load_limit = clip_min(min(max_load, 9.0), 1.0)
    load = round_to_nearest(clip(math.sqrt(right_load * right_load + up_load * up_load), 0.0, load_limit))
    if load <= 3.0:
        return int(13.0 * (9.0 + load) + 6.0 + round_to_nearest(atan2(right_load, up_load) / (30.0 * DEGREE)))
    # Only negative loads exceed 3 g, so roll the opposite way.
    return int(13.0 * (9.0 - load) + 6.0 + round_to_nearest(atan2(-right_load, -up_load) / (30.0 * DEGREE)))


@inline_jit
def _select_steering_action(view: EvasionView, point: Vec, role_index: int) -> int:
    body = view.agent if role_index == AGENT else view.target
    return steer_toward(body, point - body.position, clip((body.speed - 180.0) * 0.2, 2.0, 9.0))


def steer(view: View, point: Vector) -> Any:
    """Return the action that turns the agent or the target toward `point`, with less load as it slows to 180 m/s.

    It does not avoid the floor.

    Args:
        view: The agent's or the target's view.
        point: East, north and up, in metres, shape `[3]`. With a batched view it may have shape `[game_count, 3]`.

    Returns:
        An action. With a batched view, an integer array of shape `[game_count]`.

    Raises:
        ArenaError: If `point` has any other shape, or `view` is the interceptor's.
    """
    if view.role == "interceptor":
        raise ArenaError("the interceptor does not steer: its action is guidance(gain, loft)")
    return _apply_steering_law(view, point)


_apply_steering_law = register_steering_law(
    steer, _select_steering_action, make_view_prototype(EvasionView), excluded_role_index=INTERCEPTOR
)
