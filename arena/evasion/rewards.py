"""The agent's rewards in the evasion game. The other two roles get only the outcome."""

from arena.evasion.dynamics import AGENT, WorldState, compute_energy
from arena.evasion.observations import compute_bearing
from arena.evasion.rules import EvasionRules
from arena.jit.decorators import inline_jit
from arena.jit.float32_math import PI, clip_min, exp
from arena.kernel.point_mass import closure_rate
from arena.kernel.vec3 import angle, dot, length, normalize


@inline_jit
def compute_potential(world: WorldState, role_index: int, rules: EvasionRules) -> float:
    """Reward a heading away from the interceptor until it is spent, and then a heading toward the target."""
    agent = world.agent
    is_spent = world.spent > 0.0
    goal_direction = world.target.position - agent.position if is_spent else agent.position - world.interceptor.position
    potential = (0.75 if is_spent else 0.0) + 0.25 * dot(agent.forward, normalize(goal_direction))
    return potential if role_index == AGENT else 0.0


@inline_jit
def compute_paper_reward(
    previous_world: WorldState, world: WorldState, role_index: int, outcome: float, time: float, rules: EvasionRules
) -> float:
    """Return equations 6 to 8 of the paper."""
    agent = world.agent
    interceptor = world.interceptor
    previous_interceptor = previous_world.interceptor
    line_of_sight = interceptor.position - agent.position
    azimuth, elevation = compute_bearing(agent, world.target)
    t = rules.decision_interval if rules.paper_step_time else time
    energy_gain_km = (compute_energy(agent, rules) - world.initial.energy) * 1e-3
    evasion_reward = (
        4.0 * length(line_of_sight) / world.initial.range
        - closure_rate(agent, interceptor) / world.initial.closure
        - 0.5 * (interceptor.speed - previous_interceptor.speed) / interceptor.speed
        - 0.5 * (interceptor.position.z - previous_interceptor.position.z) / clip_min(interceptor.position.z, 1.0)
        + angle(agent.forward, line_of_sight)
        + (PI - angle(interceptor.forward, line_of_sight))
        - t
        - abs(elevation - PI / 6.0)
    )
    relock_reward = -2.0 * t - 2.0 * abs(azimuth - PI / 3.0) + 3.0 * abs(elevation - PI / 6.0)
    discount = exp(rules.log_gamma * (rules.time_limit - time))
    event_reward = 100.0 * (outcome + world.spent - previous_world.spent) * discount
    step_reward = (relock_reward if world.spent > 0.0 else evasion_reward) - 0.1 * energy_gain_km
    return event_reward + rules.paper_factor * step_reward if role_index == AGENT else outcome
