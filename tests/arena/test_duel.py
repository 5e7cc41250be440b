import json
from pathlib import Path

import numpy as np
import pytest

import arena
from arena.duel import Action

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/duel_flights.json").read_text())
DISTANT_BODY = {"position": [50_000, 50_000, 6500], "speed": 200, "heading_deg": 0}


def make_body(x, y, z=6000, heading=0, **overrides):
    return {"position": [x, y, z], "speed": 200, "heading_deg": heading, **overrides}


def start_duel(red, blue, **settings):
    env = arena.parallel_env("duel", **settings)
    env.reset(seed=0, options={"start": {"red": red, "blue": blue}})
    return env


def play_to_end(env, red=Action.STEADY, blue=Action.STEADY):
    while env.agents:
        transition = env.step({"red": red, "blue": blue})
    return transition


def compute_angle_deg(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b)), np.dot(a, b)))


@pytest.mark.parametrize("flight", REFERENCE["flights"], ids=lambda flight: flight["name"])
def test_step_with_reference_actions_matches_exact_integration(flight):
    env = start_duel(flight["start"], DISTANT_BODY)
    tolerance = REFERENCE["tolerance"]
    for action in flight["actions"]:
        env.step({"red": action, "blue": 0})
    aircraft = env.view("red").me
    assert np.linalg.norm(aircraft.position - flight["position"]) < tolerance["position_m"]
    assert abs(aircraft.speed - flight["speed"]) < tolerance["speed_m_s"]
    assert compute_angle_deg(aircraft.forward, flight["forward"]) < tolerance["direction_deg"]
    assert compute_angle_deg(aircraft.lift, flight["lift"]) < tolerance["direction_deg"]


@pytest.mark.parametrize(
    ("red", "blue", "outcome", "reason"),
    [
        (make_body(0, 0), make_body(0, 900), "win", "capture"),  # red on blue's tail
        (make_body(0, 0), make_body(0, 3000, heading=180), "draw", "capture"),  # nose to nose
        (make_body(0, 0), make_body(0, 0), "draw", "capture"),  # in the same position
        (make_body(0, 0, 600, climb_deg=-30), make_body(5000, 0), "loss", "floor"),
        (make_body(0, 0, 600, climb_deg=-30), make_body(5000, 0, 600, climb_deg=-30), "draw", "floor"),
        (make_body(0, 0), make_body(0, 2000), "win", "points"),  # behind, but out of range
        (make_body(0, 0), make_body(2000, 0), "draw", "clock"),  # abreast
    ],
)
def test_game_from_initial_state_ends_with_expected_outcome_and_reason(red, blue, outcome, reason):
    *_, terminated, truncated, infos = play_to_end(start_duel(red, blue))
    assert infos["red"] == {"outcome": outcome, "reason": reason}
    assert infos["blue"]["outcome"] == {"win": "loss", "loss": "win", "draw": "draw"}[outcome]
    assert all(terminated.values()) and not any(truncated.values())


def test_view_after_capture_between_decisions_has_time_of_capture():
    env = start_duel(make_body(0, 0), make_body(0, 1200, heading=180))
    play_to_end(env)
    assert env.view("red").time == pytest.approx(0.5, abs=0.011)


def test_lead_with_full_angle_advantage_grows_by_one_per_second_and_wins_at_thirty():
    env = start_duel(make_body(0, 0), make_body(0, 2000))
    env.step({"red": 0, "blue": 0})
    assert (env.view("red").lead, env.view("blue").lead) == (1, -1)
    play_to_end(env)
    assert env.view("red").time == pytest.approx(30)


def test_view_with_opponent_abeam_has_relative_geometry():
    view = start_duel(make_body(0, 0), make_body(3000, 0, heading=90)).view("red")
    assert (view.range, view.ata_deg, view.aspect_deg, view.closure) == pytest.approx((3000, 90, 0, -200), abs=1e-3)
    assert (view.direction.ahead, view.direction.right, view.direction.up) == pytest.approx((0, 1, 0), abs=1e-6)


def test_control_held_for_one_second_changes_by_its_rate():
    env = start_duel(make_body(0, 0), DISTANT_BODY)
    for action in (Action.ROLL_RIGHT, Action.THROTTLE_DOWN, Action.THROTTLE_UP):
        env.step({"red": action, "blue": Action.LOAD_UP})
    view = env.view("red")
    assert (view.me.throttle, view.foe.load) == (1, 9)
    assert view.me.bank_deg == pytest.approx(60, abs=1)


def test_batch_with_swapped_roles_gives_swapped_results():
    generator = np.random.default_rng(0)
    env = arena.batch_env("duel", 300, seed=1)
    swapped_env = arena.batch_env("duel", 300, seed=1)
    env.reset()
    swapped_env.reset()
    red_columns = slice(4, 16)  # After the four columns of the status, each aircraft has twelve.
    blue_columns = slice(16, 28)
    swapped_env.flight_batch.state[:, red_columns] = env.flight_batch.state[:, blue_columns]
    swapped_env.flight_batch.state[:, blue_columns] = env.flight_batch.state[:, red_columns]
    is_running = np.ones(300, bool)
    while is_running.any():
        red_actions, blue_actions = generator.integers(7, size=(2, 300))
        _, rewards, terminated, _, info = env.step({"red": red_actions, "blue": blue_actions})
        _, swapped_rewards, swapped_terminated, _, swapped_info = swapped_env.step(
            {"red": blue_actions, "blue": red_actions}
        )
        assert (terminated == swapped_terminated)[is_running].all() and (rewards["red"] == swapped_rewards["blue"])[
            is_running
        ].all()
        assert (info["outcome"]["red"] == swapped_info["outcome"]["blue"])[is_running].all()
        assert (info["final_observation"]["red"] == swapped_info["final_observation"]["blue"])[is_running].all()
        is_running &= ~terminated


def test_initial_states_by_default_fill_their_bounds_and_favour_no_role():
    env = arena.batch_env("duel", 20_000, seed=3)
    env.reset()
    view = env.view("red")
    line_of_sight = view.foe.position - view.me.position
    midpoint = (view.foe.position + view.me.position) / 2
    for values, bounds in (
        (np.hypot(line_of_sight[:, 0], line_of_sight[:, 1]), (1500, 4000)),
        (line_of_sight[:, 2], (-500, 500)),
        (midpoint[:, 2], (5000, 8000)),
        (view.me.speed, (180, 220)),
    ):
        assert (values.min(), values.max()) == pytest.approx(bounds, abs=(bounds[1] - bounds[0]) / 500)
    assert not midpoint[:, :2].any()
    assert view.ata_deg.mean() == pytest.approx(env.view("blue").ata_deg.mean(), abs=1.5)


def compute_advantage(view):
    return (1 - (view.ata_deg + view.aspect_deg) / 180) * np.exp(-abs(view.range - 1010 / 6) / 1800)


def test_shaped_reward_over_an_episode_telescopes_and_is_zero_sum():
    env = start_duel(make_body(0, 0, heading=10), make_body(0, 1500), gamma=0.9)
    discounted_return = 0
    discount = 1 / 0.9
    initial_potential = 0.5 * compute_advantage(env.view("red"))
    while env.agents:
        _, rewards, *_, infos = env.step({"red": Action.THROTTLE_UP, "blue": 0})
        assert rewards["red"] == -rewards["blue"]
        discount *= 0.9
        discounted_return += discount * rewards["red"]
    outcome = {"win": 1, "draw": 0, "loss": -1}[infos["red"]["outcome"]]
    assert discounted_return == pytest.approx(discount * outcome - initial_potential, abs=1e-4)


def test_paper_preset_has_papers_initial_state_observation_reward_and_time_limit():
    env = arena.parallel_env("duel", preset="paper")
    observations, _ = env.reset(seed=5)
    view = env.view("red")
    assert observations["red"].shape == (10,)
    assert [*view.me.position, *view.foe.position] == pytest.approx([-1997.48, 0.04, 6000.19, -0.04, 2.5, 7000.19])
    assert [*view.foe.forward, view.me.speed, view.foe.speed] == pytest.approx([-1, 0, 0, 180, 200])
    rewards = env.step({"red": 0, "blue": 0})[1]
    assert rewards["red"] == pytest.approx(100 * compute_advantage(env.view("red")), abs=1e-3)
    *_, terminated, truncated, _ = play_to_end(env)
    assert (env.view("red").time, terminated["red"], truncated["red"]) == (500, False, True)
