import numpy as np
import pytest

import arena
from arena.evasion import LEVEL, PAPER_GUIDANCE, guidance, manoeuvre

G = 9.81
UP = np.array([0.0, 0, 1])
DEFAULT_ACTIONS = {"agent": LEVEL, "interceptor": PAPER_GUIDANCE, "target": LEVEL}
RECEDING_INTERCEPTOR = {"position": [0, 5000, 8000], "heading_deg": 180}  # It is spent after the first tick.


def start_evasion(overrides=None, seed=0, **settings):
    env = arena.parallel_env("evasion", **settings)
    env.reset(seed=seed, options={"start": overrides or {}})
    return env


def play_to_end(env, **actions):
    while env.agents:
        infos = env.step(DEFAULT_ACTIONS | actions)[-1]
    return infos


def normalize(v):
    return v / np.linalg.norm(v)


def get_level_axes(f):
    right = normalize(np.cross(f, UP))
    return right, np.cross(right, f)


def integrate_body(body, thrust, c1, load):
    """Return `body` after one tick, by an independent float64 implementation of the equations of motion."""
    p, f, v = body
    q = np.exp(-p[2] / 10_000) * (v / 300) ** 2
    speed = max(50, v + 0.2 * G * (thrust - 0.5 * q - c1 * load @ load / q - f[2]))
    forward = normalize(f + 0.2 * G / v * (load - UP + f[2] * f))
    return p + 0.1 * (v * f + speed * forward), forward, speed


@pytest.mark.parametrize(("gain", "loft"), [(3, 0), (1, -1), (5, 4), (3, 2)])
def test_step_with_each_guidance_matches_independent_integration(gain, loft):
    env = start_evasion(starts="near", seed=gain)
    agent, interceptor = (
        (body.position.astype(float), body.forward.astype(float), body.speed)
        for body in (env.view("agent").agent, env.view("agent").interceptor)
    )
    for agent_load, roll in [(-4, 120), (3, 60), (0, 0), (-2, -150), (1, 0)] * 3:
        env.step(DEFAULT_ACTIONS | {"agent": manoeuvre(agent_load, roll), "interceptor": guidance(gain, loft)})
        for _ in range(5):
            _, f, v = interceptor
            line_of_sight = agent[0] - interceptor[0]
            rotation_rate = np.cross(line_of_sight, agent[2] * agent[1] - v * f) / (line_of_sight @ line_of_sight)
            up = get_level_axes(f)[1]
            load = (
                gain * v / G * np.cross(rotation_rate, f) + (up[2] + loft * (line_of_sight @ line_of_sight > 1e8)) * up
            )
            interceptor = integrate_body(interceptor, 0, 0.01, load * min(1, 20 / np.linalg.norm(load)))
            agent = integrate_body(
                agent,
                0.7,
                0.005,
                agent_load * np.dot([np.sin(np.radians(roll)), np.cos(np.radians(roll))], get_level_axes(agent[1])),
            )
    view = env.view("agent")
    for body, (position, _, speed) in ((view.agent, agent), (view.interceptor, interceptor)):
        assert np.linalg.norm(body.position - position) < 0.5 and abs(body.speed - speed) < 0.02
    assert view.target.position == pytest.approx([0, 2300 + 15 * 230, 8000])


@pytest.mark.parametrize(("scenario", "seconds"), [(1, 29.0), (2, 23.8), (3, 35.0), (4, 23.8)])
def test_agent_in_straight_flight_is_hit_at_expected_time(scenario, seconds):
    env = start_evasion(starts=f"scenario{scenario}")
    infos = play_to_end(env)
    assert [infos[role]["outcome"] for role in env.possible_agents] == ["loss", "win", "win"]
    assert infos["agent"]["reason"] == "hit" and env.view("agent").time == pytest.approx(seconds, abs=0.4)


@pytest.mark.parametrize(("lateral_offset", "is_hit"), [(190, True), (210, False)])
def test_closest_approach_between_two_ticks_counts_as_hit_within_range(lateral_offset, is_hit):
    # 120 m short before the step and 120 m past after it, so both ends are over 200 m away.
    env = start_evasion(
        {"agent": {"position": [lateral_offset, 5120, 8000], "heading_deg": 180, "speed": 200}}, interceptor_load=0
    )
    assert (env.step(DEFAULT_ACTIONS)[-1]["agent"].get("reason") == "hit") == is_hit


def test_lock_with_spent_interceptor_counts_from_next_tick():
    env = start_evasion({"interceptor": RECEDING_INTERCEPTOR}, starts="scenario1")
    assert play_to_end(env)["agent"] == {"outcome": "win", "reason": "lock"}
    assert env.view("agent").time == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("agent", "is_locked"),
    [
        ({"heading_deg": 125}, True),
        ({"heading_deg": 115}, False),
        ({"climb_deg": -25}, True),
        ({"climb_deg": -35}, False),
        ({"position": [0, 54_000, 8000]}, False),
    ],
)
def test_lock_requires_target_in_window(agent, is_locked):
    env = start_evasion({"interceptor": RECEDING_INTERCEPTOR, "agent": agent}, starts="scenario1", time_limit=2)
    assert play_to_end(env)["agent"]["reason"] == ("lock" if is_locked else "clock")


def test_interceptor_when_spent_stops_and_remains_an_agent():
    env = start_evasion({"interceptor": RECEDING_INTERCEPTOR, "agent": {"heading_deg": 0}})
    env.step(DEFAULT_ACTIONS)
    previous_view = env.view("interceptor")
    env.step(DEFAULT_ACTIONS | {"interceptor": guidance(5, 4)})
    assert previous_view.spent and "interceptor" in env.agents
    assert (env.view("interceptor").interceptor.position == previous_view.interceptor.position).all()


def test_agent_outside_envelope_loses():
    assert play_to_end(start_evasion(starts="scenario1"), agent=manoeuvre(-9, 180))["agent"] == {
        "outcome": "loss",
        "reason": "envelope",
    }


@pytest.mark.parametrize("climb", [90, -90])
def test_step_in_vertical_flight_gives_finite_values(climb):
    env = start_evasion({role: {"climb_deg": climb, "speed": 400} for role in DEFAULT_ACTIONS})
    while env.agents:
        observations, rewards, *_ = env.step(DEFAULT_ACTIONS | {"agent": manoeuvre(0, 0), "target": manoeuvre(0, 0)})
        assert np.isfinite([*env.state(), *np.concatenate([*observations.values()]), *rewards.values()]).all()


def test_target_diving_at_floor_keeps_speed_and_minimum_height():
    env = start_evasion({"target": {"position": [0, 0, 600], "climb_deg": -80}})
    env.step(DEFAULT_ACTIONS)
    assert (env.view("target").target.speed, env.view("target").target.position[2]) == (230, 500)


def test_continuous_action_on_grid_equals_discrete_action():
    discrete = start_evasion()
    continuous = start_evasion(action={"agent": "continuous"})
    discrete.step(DEFAULT_ACTIONS | {"agent": manoeuvre(-5, 120)})
    continuous.step(DEFAULT_ACTIONS | {"agent": [-5.0, 120.0]})
    assert (discrete.state() == continuous.state()).all()
    with pytest.raises(arena.ArenaError, match=r"from \[-9, -180\] to \[3, 180\]"):
        continuous.step(DEFAULT_ACTIONS | {"agent": [np.nan, 0]})


def test_shaped_reward_has_potential_only_for_agent():
    env = start_evasion(gamma=0.9)

    def compute_potential():
        view = env.view("agent")
        return 0.25 * view.agent.forward @ normalize(view.agent.position - view.interceptor.position)

    previous_potential = compute_potential()
    rewards = env.step(DEFAULT_ACTIONS | {"agent": manoeuvre(3, 90)})[1]
    assert rewards == pytest.approx(
        {"agent": 0.9 * compute_potential() - previous_potential, "interceptor": 0, "target": 0}, abs=1e-5
    )


def test_paper_preset_has_papers_decision_interval_observation_and_reward():
    env = start_evasion(preset="paper")
    observations, rewards, *_ = env.step(DEFAULT_ACTIONS)
    view = env.view("agent")
    assert view.time == pytest.approx(0.2) and observations["agent"].shape == (10,)
    agent = view.agent
    interceptor = view.interceptor
    reward_terms = [
        4 * (agent.position[1] - interceptor.position[1]) / 30_000,
        -(agent.speed + interceptor.speed) / 1200,
        -0.5 * (interceptor.speed - 1000) / interceptor.speed,
        0,  # Both angles are zero, since they are nose to nose.
        -0.1 * (agent.speed**2 - 200**2) / (2 * G) / 1000,
        -0.2,
        -np.pi / 6,
    ]
    assert rewards["agent"] == pytest.approx(sum(reward_terms), abs=1e-3)


def run_batch(**settings):
    """Return the agent's view, its observations and the interceptor's view, after three decisions."""
    env = arena.batch_env("evasion", 2000, seed=1, **settings)
    env.reset()
    for _ in range(3):
        observations = env.step({role: np.full(2000, action) for role, action in DEFAULT_ACTIONS.items()})[0]
    return env.view("agent"), observations["agent"], env.view("interceptor")


def test_sensor_noise_is_seeded_spares_own_body_and_agrees_between_view_and_observation():
    true_view, true_observation, _ = run_batch()
    view, observation, _ = run_batch(noise=0.02)
    error = (view.interceptor.position - true_view.interceptor.position).T / np.linalg.norm(
        true_view.interceptor.position - true_view.agent.position, axis=1
    )
    assert error.std() == pytest.approx(0.02, rel=0.05)
    assert (view.agent.position == true_view.agent.position).all()
    assert (view.observation == observation).all() and (observation != true_observation).any()
    assert (run_batch(noise=0.02)[1] == observation).all()


def test_view_during_dropout_has_last_visible_interceptor():
    true_view, _, _ = run_batch()
    view, observation, interceptor_view = run_batch(dropout=0.3)
    assert view.seen.mean() == pytest.approx(0.7, abs=0.03) and interceptor_view.seen.all()
    position_lag = true_view.interceptor.position[:, 1] - view.interceptor.position[:, 1]
    assert (position_lag[view.seen] == 0).all() and (position_lag[~view.seen] > 800).all()
    assert (view.observation == observation).all()


def test_load_with_lag_approaches_action_exponentially():
    env = start_evasion(lag=1.0)
    env.step(DEFAULT_ACTIONS | {"agent": manoeuvre(3, 0)})
    assert env.view("agent").agent_load.up == pytest.approx(3 - 2 / np.e, abs=1e-4)
