"""The evasion game's settings."""

import math
from typing import ClassVar, Literal

from arena.kernel.flight_rules import Bounds, FlightRules, ImpliedDefaults, Point, Speed, SpeedBounds
from arena.settings import define_setting


def _make_initial_bounds(*bounds: tuple[float, float]) -> dict[str, tuple[float, float]]:
    """Return the settings that bound the agent's initial x, y, z, climb, heading and speed."""
    keys = ("start_x", "start_y", "start_z", "start_climb_deg", "start_heading_deg", "start_speed")
    return dict(zip(keys, bounds, strict=True))


def _make_scenario(x: float, y: float, z: float, climb_deg: float) -> dict[str, tuple[float, float]]:
    return _make_initial_bounds(*((value, value) for value in (x, y, z, climb_deg, 180.0, 200.0)))


class EvasionRules(FlightRules):
    implied_defaults: ClassVar[ImpliedDefaults] = {
        ("preset", "paper"): {
            "observation": "paper",
            "reward": "paper",
            "decision_interval": 0.2,
            "starts": "scenario1",
        },
        ("preset", "repaired"): {"observation": "paper", "starts": "near"},
        ("starts", "near"): _make_initial_bounds(
            (-2000, 2000), (30_000, 35_000), (7000, 8000), (0, 30), (165, 195), (200, 220)
        ),
        ("starts", "scenario1"): _make_scenario(0, 35_000, 8000, 0),
        ("starts", "scenario2"): _make_scenario(0, 30_000, 7000, 0),
        ("starts", "scenario3"): _make_scenario(0, 35_000, 8000, 30),
        ("starts", "scenario4"): _make_scenario(-1000, 30_000, 7000, 0),
    }

    noise_settings: ClassVar[tuple[str, ...]] = ("noise", "dropout")
    reward_settings: ClassVar[tuple[str, ...]] = ("paper_step_time", "paper_factor")

    dt: float = define_setting(0.2, "seconds per physics step", 0.001, 0.5)
    time_limit: float = define_setting(90.0, "seconds until the game is a draw", 0.1, 10_000)

    starts: Literal["wide", "near", "scenario1", "scenario2", "scenario3", "scenario4"] = define_setting(
        "wide", "the defaults of the agent's start_ ranges"
    )
    start_x: Bounds = define_setting((-5000.0, 5000.0), "metres east")
    start_y: Bounds = define_setting((20_000.0, 30_000.0), "metres north")
    start_z: Bounds = define_setting((5000.0, 10_000.0), "metres up")
    start_climb_deg: Bounds = define_setting((-15.0, 30.0), "the agent's climb angle")
    start_heading_deg: Bounds = define_setting((135.0, 225.0), "the agent's compass heading")
    start_speed: SpeedBounds = define_setting((200.0, 250.0), "m/s")
    interceptor_start: Point = define_setting((0.0, 5000.0, 8000.0), "its position; it heads north")
    interceptor_speed: Speed = define_setting(1000.0, "m/s at the start")
    target_start: Point = define_setting((0.0, 2300.0, 8000.0), "its position; it heads north")
    target_speed: Speed = define_setting(230.0, "m/s, throughout")

    hit_range: float = define_setting(200.0, "metres of closest approach under which the agent is hit", 0, 100_000)
    spent_speed: float = define_setting(200.0, "m/s under which the interceptor is spent", 0, 5000)
    heights: Bounds = define_setting((500.0, 15_000.0), "metres within which every body must stay")
    agent_speeds: SpeedBounds = define_setting((180.0, 600.0), "m/s within which the agent must stay")
    lock_time: float = define_setting(1.0, "seconds for which a lock must hold", 0.001, 1000)
    lock_range: float = define_setting(50_000.0, "metres within which a lock counts", 0, 1_000_000)
    lock_azimuth_deg: float = define_setting(60.0, "half width of the lock window", 0, 180)
    lock_elevation_deg: float = define_setting(30.0, "half height of the lock window", 0, 90)

    agent_thrust: float = define_setting(0.7, "g", 0, 10)
    agent_c0: float = define_setting(0.5, "drag at the reference speed and sea level, in g", 0, 10)
    agent_c1: float = define_setting(0.005, "induced drag coefficient", 0, 10)
    interceptor_thrust: float = define_setting(0.0, "g", 0, 10)
    interceptor_c0: float = define_setting(0.5, "drag at the reference speed and sea level, in g", 0, 10)
    interceptor_c1: float = define_setting(0.01, "induced drag coefficient", 0, 10)
    interceptor_load: float = define_setting(20.0, "its maximum load, in g", 0, 100)
    loft_range: float = define_setting(10_000.0, "metres beyond which loft counts", 0, 1_000_000)
    reference_speed: float = define_setting(300.0, "m/s at which q is 1 at sea level", 10, 5000)
    scale_height: float = define_setting(10_000.0, "metres over which density falls by a factor of e", 1000, 1e9)
    speed_floor: float = define_setting(50.0, "minimum speed, in m/s", 10, 5000)

    noise: float = define_setting(0.0, "standard deviation of the sensor noise, as a fraction of range and speed", 0, 1)
    dropout: float = define_setting(
        0.0, "probability, at each decision after the first, that the interceptor is hidden", 0, 1
    )
    lag: float = define_setting(
        0.0, "time constant, in seconds, with which the agent's load follows its action", 0, 100
    )
    paper_step_time: bool = define_setting(False, "read t in the paper's reward as the length of a step")
    paper_factor: float = define_setting(1.0, "weight of the per-step terms of the paper's reward", 0, 10_000)

    @property
    def lock_ticks(self) -> float:
        return math.ceil(self.lock_time / self.dt - 1e-9)

    @property
    def lock_azimuth_cos(self) -> float:
        return math.cos(math.radians(self.lock_azimuth_deg))

    @property
    def lock_elevation_sin(self) -> float:
        return math.sin(math.radians(self.lock_elevation_deg))

    @property
    def lag_decay(self) -> float:
        """The fraction of the difference between the commanded and the actual load that remains after one tick."""
        return math.exp(-self.dt / self.lag) if self.lag else 0.0

    @property
    def log_gamma(self) -> float:
        return math.log(max(self.gamma, 1e-30))
