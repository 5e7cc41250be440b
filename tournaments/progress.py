"""The progress of a running command, as its callbacks receive it."""

from collections.abc import Callable
from typing import NamedTuple

from arena.tournaments.results.schema import Report


class TournamentProgress(NamedTuple):
    """The state of a running tournament or match."""

    done: int
    """The number of games that have been played, including those of earlier commands."""
    total: int
    """The number of scheduled games."""
    slow: list[str]
    """The entrants whose games are delaying the tournament."""
    make_report: Callable[[], Report] | None = None
    """Returns the current standings. It is expensive, so call it only to display them."""


ProgressCallback = Callable[[float, float], None]
"""Called with the completed amount of work and the total amount."""
UpdateCallback = Callable[[TournamentProgress], None]
"""Called a few times a second while games are played."""
