"""The settings that the flight games have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from arena.kernel.mechanics import BOOTSTRAPPED_SHAPED_REWARD, REWARD_KINDS
from arena.settings import Settings, define_setting
from arena.view import RoleEncoding

ObservationKind = Literal["full", "paper"]
RewardKind = Literal["shaped", "sparse", "paper"]
ActionKind = Literal["discrete", "continuous"]

type ImpliedDefaults = Mapping[tuple[str, str], Mapping[str, object]]

MAX_DECISIONS = 10_000


def _split_commas(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def _check_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be [lowest, highest]")
    return bounds


Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Speed = Annotated[float, Field(ge=10, le=5000)]
Point = Annotated[tuple[Coordinate, Coordinate, Coordinate], BeforeValidator(_split_commas)]
Bounds = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_split_commas), AfterValidator(_check_order)]
SpeedBounds = Annotated[tuple[Speed, Speed], BeforeValidator(_split_commas), AfterValidator(_check_order)]


def observes_time_limit(encoding: RoleEncoding) -> bool:
    """Return whether the observation includes the time, so that the time limit terminates and does not truncate."""
    return encoding.observation == "full"


def get_reward_code(encoding: RoleEncoding, is_truncated: bool) -> int:
    """Return the kernel's reward code. If the time limit `is_truncated`, the shaped reward keeps its last potential."""
    if encoding.reward == "shaped" and is_truncated:
        return BOOTSTRAPPED_SHAPED_REWARD
    return REWARD_KINDS.index(encoding.reward)


class FlightRules(Settings):
    """A game's settings. The kernels receive every numeric field and property, under the same name."""

    implied_defaults: ClassVar[ImpliedDefaults] = {}
    """The defaults that each `(setting, value)` implies. They apply in order, and the user's values override them."""
    noise_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that add sensor noise. Each adds none at 0."""
    reward_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that affect only the rewards."""

    preset: Literal["default", "paper", "repaired"] = define_setting(
        "default", "the defaults of the game's paper: as published, or with the few changes that learning needs"
    )
    observation: ObservationKind | dict[str, ObservationKind] = define_setting(
        "full", "for every role, or a table by role"
    )
    reward: RewardKind | dict[str, RewardKind] = define_setting("shaped", "for every role, or a table by role")
    action: ActionKind | dict[str, ActionKind] = define_setting(
        "discrete", "for every role that supports it, or a table by role"
    )
    gamma: float = define_setting(0.99, "discount in the shaped reward; training sets the learner's", 0, 1)
    gravity: float = define_setting(9.81, "g, in m/s^2", 0.1, 30)
    decision_interval: float = define_setting(1.0, "seconds between decisions; a whole number of dt", 0.001, 10)
    dt: float = 1.0  # Each game overrides `dt` and `time_limit` with its own defaults.
    time_limit: float = 1.0

    @model_validator(mode="before")
    @classmethod
    def _apply_implied_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        for (name, value), defaults in cls.implied_defaults.items():
            if str(values.get(name)).lower() == value:
                values = {**defaults, **values}
        return values

    @model_validator(mode="after")
    def _check_ticks(self) -> Self:
        if abs(self.decision_ticks * self.dt - self.decision_interval) > 1e-9:
            raise ValueError(f"decision_interval ({self.decision_interval}) should be a multiple of dt ({self.dt})")
        if self.time_limit / self.decision_interval > MAX_DECISIONS:
            raise ValueError(
                f"time_limit / decision_interval ({self.time_limit:g} / {self.decision_interval:g}) "
                f"is over the limit of {MAX_DECISIONS:,} decisions per game"
            )
        return self

    @property
    def decision_ticks(self) -> float:
        return round(self.decision_interval / self.dt)

    @property
    def limit_ticks(self) -> float:
        return max(1, round(self.time_limit / self.dt))

    def is_noisy(self) -> bool:
        """Return whether the views have sensor noise, which depends on the seed."""
        return any(getattr(self, name) > 0 for name in self.noise_settings)

    def get_numeric_settings(self) -> dict[str, object]:
        """Return every numeric field and property, in the order in which the kernels read them."""
        cls = type(self)
        property_names = [
            name for name in dir(cls) if not hasattr(Settings, name) and isinstance(getattr(cls, name), property)
        ]
        values = {name: getattr(self, name) for name in [*cls.model_fields, *property_names]}
        return {name: value for name, value in values.items() if isinstance(value, int | float | tuple)}
