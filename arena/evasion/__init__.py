"""The evasion game: an agent must outlast an interceptor, then lock a target again."""

from arena.evasion.actions import LEVEL, PAPER_GUIDANCE, guidance, manoeuvre, steer
from arena.evasion.view import View

__all__ = ["LEVEL", "PAPER_GUIDANCE", "View", "guidance", "manoeuvre", "steer"]
