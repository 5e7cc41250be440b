"""The fields of a view of the duel."""

from typing import TYPE_CHECKING

from arena.duel.rules import DuelRules
from arena.kernel.flight_view import FieldGroup, FlightView, Number, Vector


class Aircraft(FieldGroup):
    """One aircraft."""

    __slots__ = ()
    position: Vector
    """In metres."""
    forward: Vector
    """The unit vector along its nose."""
    speed: Number
    """In m/s."""
    lift: Vector
    """The unit vector along which its load acts."""
    load: Number
    """As commanded, in g."""
    throttle: Number
    """From 0 to 1."""
    bank_deg: Number
    """Positive to the right."""


class Direction(FieldGroup):
    """A unit vector in an aircraft's body frame."""

    __slots__ = ()
    ahead: Number
    right: Number
    up: Number


class View(FlightView):
    """What one player of the duel observes."""

    __slots__ = ()
    time: Number
    """Seconds since the game started."""
    me: Aircraft
    """The player's aircraft."""
    foe: Aircraft
    """The opponent's aircraft."""
    lead: Number
    """The player's lead in points."""
    range: Number
    """The distance to the opponent, in metres."""
    closure: Number
    """The rate at which the range decreases, in m/s."""
    ata_deg: Number
    """The antenna train angle: the angle from the player's nose to the opponent."""
    aspect_deg: Number
    """0 directly behind the opponent, and 180 directly in front of it."""
    direction: Direction
    """The line of sight to the opponent."""
    if TYPE_CHECKING:
        rules: DuelRules
