"""Steering toward a point: the control law of `pursuit`, for players to build on."""

import math
from typing import Any

from arena.duel.dynamics import Action
from arena.duel.observations import to_body_frame
from arena.duel.view import Aircraft
from arena.duel.view import View as DuelView
from arena.jit.decorators import inline_jit
from arena.jit.float32_math import DEGREE, atan2
from arena.kernel.flight_view import Vector, make_view_prototype
from arena.kernel.steering import register_steering_law
from arena.kernel.vec3 import Vec
from arena.view import View


@inline_jit
def compute_steering_angles(aircraft: Aircraft, direction: Vec) -> tuple[float, float]:
    """Return the angle from the nose to `direction`, and the roll to the right that puts it overhead, in radians."""
    local = to_body_frame(aircraft, direction)
    return atan2(math.sqrt(local.right * local.right + local.up * local.up), local.ahead), atan2(local.right, local.up)


@inline_jit
def _select_steering_action(view: DuelView, point: Vec, role_index: int) -> int:
    aircraft = view.me
    angle_off, roll_error = compute_steering_angles(aircraft, point - aircraft.position)
    if angle_off > 8.0 * DEGREE and abs(roll_error) > 35.0 * DEGREE:
        return Action.ROLL_RIGHT.value if roll_error > 0.0 else Action.ROLL_LEFT.value
    target_load = min(1.0 + 8.0 * angle_off, 7.0)
    if abs(aircraft.load - target_load) > 1.5:
        return Action.LOAD_UP.value if aircraft.load < target_load else Action.LOAD_DOWN.value
    return Action.THROTTLE_UP.value if aircraft.throttle < 1.0 else Action.STEADY.value


def steer(view: View, point: Vector) -> Any:
    """Return the action that turns the aircraft toward `point`: first roll, then load, then throttle.

    It does not avoid the floor.

    Args:
        view: A view of the duel.
        point: East, north and up, in metres, shape `[3]`. With a batched view it may have shape `[game_count, 3]`.

    Returns:
        An `Action`. With a batched view, an integer array of shape `[game_count]`.

    Raises:
        ArenaError: If `point` has any other shape, or `view` is not the view of a flight game.
    """
    action = _apply_steering_law(view, point)
    return _ACTIONS[action] if isinstance(action, int) else action


_ACTIONS = list(Action)
_apply_steering_law = register_steering_law(
    steer, _select_steering_action, make_view_prototype(DuelView), action_type=Action
)
