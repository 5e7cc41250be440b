"""The duel's stateless players."""

import arena
from arena.duel import Action, View, steer
from arena.kernel.vec3 import Vec


@arena.compiled
def straight(view: View) -> int:
    """Never moves the controls."""
    return Action.STEADY


@arena.compiled
def random(view: View) -> int:
    """Samples an action uniformly."""
    return int(view.chance * 7)


@arena.compiled
def circle(view: View) -> int:
    """Holds a level 4 g turn at full throttle.

    That requires 75 degrees of bank and one roll is 60, so it rolls past the vertical and back whenever it climbs.
    """
    aircraft = view.me
    if aircraft.bank_deg < 20.0:
        return Action.ROLL_RIGHT
    if aircraft.bank_deg > 80.0:
        return Action.ROLL_LEFT
    if abs(aircraft.load - 4.0) > 1.5:
        return Action.LOAD_UP if aircraft.load < 4.0 else Action.LOAD_DOWN
    if aircraft.throttle < 1.0:
        return Action.THROTTLE_UP
    return Action.ROLL_RIGHT if aircraft.forward[2] > 0.025 else Action.STEADY


@arena.compiled
def pursuit(view: View) -> int:
    """Steers toward the opponent, or up when near the floor."""
    aircraft = view.me
    if aircraft.position[2] + 8.0 * aircraft.speed * min(aircraft.forward[2], 0.0) < 1200.0:
        return int(steer(view, aircraft.position + Vec(0.0, 0.0, 1024.0)))
    return int(steer(view, view.foe.position))
