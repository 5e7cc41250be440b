"""The duel: two identical aircraft, each trying to get the other in front of its nose."""

from arena.duel.dynamics import Action
from arena.duel.steering import steer
from arena.duel.view import View

__all__ = ["Action", "View", "steer"]
