"""The description of a position in a card game, from which the arena draws it in pages, pictures and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Card(NamedTuple):
    """A card that is face up. One that is face down is None, so that a frame cannot reveal it."""

    rank: str
    """Such as "K" or "10"."""
    suit: str = ""
    """One of "♠", "♥", "♦" and "♣", or "" in a deck without suits."""


class Hand(NamedTuple):
    """One role's cards and bet."""

    cards: Sequence[Card | None]
    stake: float = 0
    """The number of chips that it has put in the pot."""
    note: str = ""
    """A word or two, such as its last action."""
    is_folded: bool = False


@dataclass(frozen=True)
class CardLayout:
    """One position in a card game, for `Frame.cards`.

    Attributes:
        hands: One for each of `Game.roles`.
        community: The cards that belong to no role.
        status: A short line under the cards. In the last frame, it explains the ending.
    """

    hands: Sequence[Hand]
    community: Sequence[Card | None] = ()
    status: str = ""

    @property
    def pot(self) -> float:
        """The sum of the stakes."""
        return sum(hand.stake for hand in self.hands)
