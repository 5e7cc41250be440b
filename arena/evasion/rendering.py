"""What a replay of the evasion game shows."""

import numpy as np
from numpy.typing import NDArray

from arena.evasion.actions import MANOEUVRES
from arena.evasion.dynamics import AGENT, TARGET
from arena.evasion.rules import EvasionRules
from arena.evasion.view import Body, View
from arena.jit.struct_layout import Floats
from arena.kernel.flight_game import Pose, RenderData
from arena.kernel.mechanics import COMMAND_SIZE
from arena.kernel.point_mass import batched_energy_height


def _build_pose(body: Body, commands: Floats, role_index: int) -> Pose:
    """Return the pose of the agent or the target, whose roll and load are those of its commands."""
    action_indices, *continuous_values = commands[:, COMMAND_SIZE * role_index : COMMAND_SIZE * (role_index + 1)].T
    discrete_values = np.array(MANOEUVRES, np.float32)[action_indices.astype(int)].T
    load, roll_deg = np.where(action_indices < 0, continuous_values, discrete_values)
    return Pose(body.position, body.forward, body.speed, roll_deg, load)


def _compute_angles_deg(a: Floats, b: Floats) -> Floats:
    """Return the angle between each pair of rows of two arrays of shape `[frame_count, 3]`."""
    angles: Floats = np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), np.vecdot(a, b)))
    return angles


def _list_spent_events(view: View) -> dict[str, NDArray[np.bool_]]:
    """Return, for each cause, the frames in which the interceptor is spent by it. Its state no longer changes then."""
    rules = view.rules
    low, high = rules.heights
    height = view.interceptor.position[:, 2]
    is_slow = view.interceptor.speed < rules.spent_speed
    is_outside = ~is_slow & ((height < low) | (height > high))
    causes = {
        f"it has slowed to under {rules.spent_speed:,.0f} m/s": is_slow,
        f"it has left the heights of {low:,.0f} to {high:,.0f} m": is_outside,
        "it is no longer closing on the agent": ~is_slow & ~is_outside,
    }
    return {f"the interceptor is spent: {cause}": view.spent & is_cause for cause, is_cause in causes.items()}


def build_render_data(view: View, commands: Floats) -> RenderData:
    """Return the poses, charts and events of a game, from the agent's batched `view` of its frames."""
    agent = view.agent
    interceptor = view.interceptor
    line_of_sight = interceptor.position - agent.position
    distance = np.linalg.norm(line_of_sight, axis=1)
    interceptor_velocity = (interceptor.speed * ~view.spent)[:, None] * interceptor.forward
    relative_velocity = agent.speed[:, None] * agent.forward - interceptor_velocity
    return RenderData(
        poses={
            "agent": _build_pose(agent, commands, AGENT),
            "interceptor": Pose(
                interceptor.position, interceptor.forward, interceptor.speed, np.zeros_like(distance), None, view.spent
            ),
            "target": _build_pose(view.target, commands, TARGET),
        },
        panels={
            "range (m)": {"": distance},
            "closure (m/s)": {"": np.vecdot(relative_velocity, line_of_sight) / np.maximum(distance, 1e-6)},
            "energy (m)": {
                role: batched_energy_height(body.position[:, 2], body.speed, view.rules.gravity)
                for role, body in (("agent", agent), ("interceptor", interceptor))
            },
            "agent's angle to (deg)": {
                "interceptor": _compute_angles_deg(agent.forward, line_of_sight),
                "target": _compute_angles_deg(agent.forward, view.target.position - agent.position),
            },
            "spent (0 or 1)": {"interceptor": view.spent.astype(np.float32)},
        },
        events={
            **_list_spent_events(view),
            "the agent locks the target": view.spent & (view.lock_time > 0),
        },
    )


def explain_ending(reason: str, winner: str, loser: str, rules: EvasionRules) -> str:
    return {
        "hit": f"{winner} came close enough to hit {loser}.",
        "envelope": f"{loser} left the heights and speeds within which it must fly.",
        "lock": f"{winner} outlasted {loser}, turned back, and held its lock on the target.",
        "clock": f"The {rules.time_limit:g} seconds ran out before the agent had locked the target again.",
    }.get(reason, "")
