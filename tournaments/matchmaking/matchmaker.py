"""The interface through which a schedule gives the runner its blocks."""

from typing import Protocol

from arena.tournaments.blocks import Block
from arena.tournaments.results.scoreboard import Scoreboard


class Matchmaker(Protocol):
    """Chooses blocks in waves. All of one wave is counted before the next is requested."""

    def next_blocks(self, scoreboard: Scoreboard) -> list[Block]:
        """Return the next wave, or an empty list if the schedule is complete."""


class FixedSchedule:
    """A single wave, which does not depend on any result."""

    def __init__(self, blocks: list[Block]) -> None:
        self._waves = iter([blocks])

    def next_blocks(self, scoreboard: Scoreboard) -> list[Block]:
        return next(self._waves, [])
