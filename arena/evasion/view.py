"""The fields of a view of the evasion game."""

from typing import TYPE_CHECKING

from arena.evasion import dynamics
from arena.evasion.rules import EvasionRules
from arena.kernel import point_mass
from arena.kernel.flight_view import Boolean, FieldGroup, FlightView, Number, Vector


class Body(FieldGroup, struct_type=point_mass.Body):
    """The agent, the interceptor or the target."""

    __slots__ = ()
    position: Vector
    """In metres."""
    forward: Vector
    """The unit vector along its nose."""
    speed: Number
    """In m/s."""


class Load(FieldGroup, struct_type=dynamics.Load):
    """A load in g, along a body's right and up axes."""

    __slots__ = ()
    right: Number
    up: Number


class View(FlightView):
    """What one role of the evasion game observes."""

    __slots__ = ()
    time: Number
    """Seconds since the game started."""
    agent: Body
    interceptor: Body
    target: Body
    spent: Boolean
    """Whether the interceptor has stopped."""
    seen: Boolean
    """Whether the interceptor is visible. If not, `interceptor` holds its last visible state."""
    lock_time: Number
    """Seconds for which the agent has held its lock."""
    agent_load: Load
    """The agent's actual load, which lags its action if `lag` is set."""
    if TYPE_CHECKING:
        rules: EvasionRules
