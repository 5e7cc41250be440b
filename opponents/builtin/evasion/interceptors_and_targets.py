"""The built-in interceptors and targets."""

import arena
from arena.evasion.actions import LEVEL, PAPER_GUIDANCE, guidance, steer_toward
from arena.evasion.view import View
from arena.kernel.vec3 import Vec

_GAIN_1 = guidance(1)
_GAIN_5 = guidance(5)
_LOFTED = guidance(3, 2)


@arena.compiled
def pn(view: View) -> int:
    """Proportional navigation with gain 3, as in the paper."""
    return PAPER_GUIDANCE


@arena.compiled
def pn1(view: View) -> int:
    """Gain 1: turns late, so it stays high and fast."""
    return _GAIN_1


@arena.compiled
def pn5(view: View) -> int:
    """Gain 5: turns early."""
    return _GAIN_5


@arena.compiled
def loft(view: View) -> int:
    """Gain 3, climbing into thin air at long range."""
    return _LOFTED


@arena.compiled
def level(view: View) -> int:
    """Flies straight and level, as in the paper."""
    return LEVEL


@arena.compiled
def runner(view: View) -> int:
    """Flies directly away from the agent."""
    escape_direction = view.target.position - view.agent.position
    return steer_toward(view.target, Vec(escape_direction.x, escape_direction.y, 0.0), 9.0)
