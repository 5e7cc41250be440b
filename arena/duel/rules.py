"""The duel's settings."""

import math
from typing import ClassVar, Literal

from arena.kernel.flight_rules import Bounds, FlightRules, ImpliedDefaults, SpeedBounds
from arena.settings import define_setting


class DuelRules(FlightRules):
    implied_defaults: ClassVar[ImpliedDefaults] = {
        ("preset", "paper"): {
            "observation": "paper",
            "reward": "paper",
            "time_limit": 500.0,
            "winning_lead": 0.0,
            "starts": "paper",
        },
        ("preset", "repaired"): {"time_limit": 500.0, "winning_lead": 0.0},
    }
    reward_settings: ClassVar[tuple[str, ...]] = ("best_range", "range_scale", "shaping", "paper_factor")

    dt: float = define_setting(0.01, "seconds per physics step", 0.001, 0.1)
    time_limit: float = define_setting(120.0, "seconds until the game is a draw", 0.1, 10_000)

    starts: Literal["wide", "paper"] = define_setting(
        "wide", "random within the start_ ranges, or the paper's fixed initial state"
    )
    start_range: Bounds = define_setting((1500.0, 4000.0), "horizontal distance, in metres")
    start_height: Bounds = define_setting((5000.0, 8000.0), "mean height, in metres")
    start_height_gap: Bounds = define_setting((-500.0, 500.0), "difference in height, in metres")
    start_speed: SpeedBounds = define_setting((180.0, 220.0), "m/s")
    start_load: float = define_setting(1.0, "g", -30, 30)
    start_throttle: float = define_setting(0.5, "from 0 to 1", 0, 1)

    capture_range: float = define_setting(1000.0, "metres within which a capture counts", 0, 100_000)
    cone_deg: float = define_setting(15.0, "maximum ATA of a capture", 0, 90)
    floor: float = define_setting(500.0, "height in metres below which a player loses", -100_000, 100_000)
    winning_lead: float = define_setting(30.0, "lead in points that wins; 0 for no points", 0, 100_000)

    thrust: float = define_setting(1.0, "g at full throttle", 0, 10)
    c0: float = define_setting(0.2, "drag at the reference speed, in g", 0.01, 10)
    c1: float = define_setting(0.02, "induced drag coefficient", 0, 10)
    reference_speed: float = define_setting(200.0, "m/s at which q is 1", 10, 5000)
    speed_floor: float = define_setting(30.0, "minimum speed, in m/s", 10, 5000)
    lift_limit: float = define_setting(7.0, "maximum load at the reference speed, in g", 0, 30)
    load_limits: Bounds = define_setting((-3.0, 9.0), "commanded load, in g")
    load_rate: float = define_setting(3.0, "g per second", 0, 30)
    throttle_rate: float = define_setting(1.0, "throttle per second", 0, 100)
    roll_rate_deg: float = define_setting(60.0, "degrees per second", 0, 360)

    best_range: float = define_setting(1010 / 6, "metres at which Rd is 1", 0, 100_000)
    range_scale: float = define_setting(1800.0, "metres over which Rd falls by a factor of e", 1, 1_000_000)
    shaping: float = define_setting(0.5, "weight of Ra * Rd in the potential", 0, 100)
    paper_factor: float = define_setting(100.0, "weight of Ra * Rd in the paper's reward", 0, 10_000)

    @property
    def cone_cos_squared(self) -> float:
        return math.cos(math.radians(self.cone_deg)) ** 2

    @property
    def roll_sin(self) -> float:
        return math.sin(math.radians(self.roll_rate_deg * self.dt))

    @property
    def uses_paper_initial_state(self) -> bool:
        return self.starts == "paper"
