"""The settings of the clock."""

import math
from typing import NamedTuple, Self

from pydantic import field_validator

from arena.settings import DEFAULT_CONCURRENCY, Panel, Settings, define_setting


class TimeControl(NamedTuple):
    """A Fischer clock: a side starts a game with `base_seconds`, and gains `increment` after each decision."""

    base_seconds: float
    increment: float

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """Parse `BASE+INCREMENT` or `BASE`. Raises ValueError if `text` is neither."""
        base_text, separator, increment_text = text.partition("+")
        try:
            time_control = cls(float(base_text), float(increment_text) if separator else 0.0)
        except ValueError:
            raise ValueError("should be BASE+INCREMENT in seconds, such as 60+0.5") from None
        if not (1e-6 <= time_control.base_seconds < math.inf and 0 <= time_control.increment < math.inf):
            raise ValueError("should have a finite BASE of 0.000001 or more, and a finite INCREMENT of 0 or more")
        return time_control

    def __str__(self) -> str:
        return "+".join(f"{seconds:.9f}".rstrip("0").rstrip(".") for seconds in self)


def normalize_time_control(value: object) -> str | None:
    """Return the canonical text of a time control, so that equal ones compare equal. Raises ValueError if invalid."""
    return None if value is None else str(TimeControl.parse_text(str(value)))


class ClockSettings(Settings):
    """The clock's settings and `concurrency`, in every command that runs players in hosts."""

    move_seconds: float | None = define_setting(
        None, "seconds that a player may use for one decision", gt=0, panel=Panel.LIMITS
    )
    time_control: str | None = define_setting(
        None, "BASE+INCREMENT: a side's seconds for a game, and those added after each decision", panel=Panel.LIMITS
    )
    concurrency: int | None = define_setting(
        None,
        f"games in which a player is awaited at once ({DEFAULT_CONCURRENCY} by default), or that one call holds",
        1,
        1 << 22,
        panel=Panel.LIMITS,
    )

    @field_validator("time_control", mode="before")
    @classmethod
    def _normalize_time_control(cls, value: object) -> str | None:
        return normalize_time_control(value)
