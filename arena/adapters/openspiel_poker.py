"""The cards and bets of OpenSpiel's Kuhn poker and Leduc poker, for any number of players."""

from collections.abc import Sequence

import pyspiel

from arena.cards import Card, CardLayout, Hand
from arena.game import Frame

_RANKS = ("2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A")
_ANTE = 1
_LEDUC_RAISES = (2, 4)  # By round.
_LEDUC_FOLD = 0
_LEDUC_RAISE = 2
_KUHN_BET = 1


class _Betting:
    """The public actions of one hand."""

    def __init__(self, player_count: int) -> None:
        self.stakes = [_ANTE] * player_count
        self.notes = [""] * player_count
        self.folded: set[int] = set()
        self.last_action = ""

    def is_facing_bet(self, player: int) -> bool:
        return self.stakes[player] < max(self.stakes)

    def apply_action(self, player: int, *, folds: bool, raise_size: int) -> None:
        """Fold, or match the highest stake and add `raise_size`. A fold that faces no bet is a check."""
        is_facing_bet = self.is_facing_bet(player)
        if folds and is_facing_bet:
            self.folded.add(player)
            self.last_action = "fold"
        else:
            self.stakes[player] = max(self.stakes) + raise_size
            if raise_size:
                self.last_action = f"{'raise' if is_facing_bet else 'bet'} {raise_size}"
            else:
                self.last_action = "call" if is_facing_bet else "check"
        self.notes[player] = self.last_action


def _get_rank(rank_index: int, player_count: int) -> str:
    """The deck has one rank more than there are players: J, Q and K for two, and otherwise the highest ranks."""
    ranks = _RANKS[:-1] if player_count == 2 else _RANKS
    return ranks[len(ranks) - player_count - 1 + rank_index]


def draw_kuhn_poker(state: pyspiel.State, viewer: int | None) -> Frame:
    """Return the cards as `viewer` may see them. A `viewer` of None sees all."""
    player_count = state.num_players()
    history = state.full_history()
    betting = _Betting(player_count)
    for move in history[player_count:]:
        opens = move.action == _KUHN_BET and not betting.is_facing_bet(move.player)
        betting.apply_action(move.player, folds=move.action != _KUHN_BET, raise_size=int(opens))
    cards = [Card(_get_rank(deal.action, player_count), "♠") for deal in history[:player_count]]
    return _make_frame(state, viewer, betting, cards, ())


def draw_leduc_poker(state: pyspiel.State, viewer: int | None) -> Frame:
    """Return the cards as `viewer` may see them. A `viewer` of None sees all."""
    player_count = state.num_players()
    has_suits = not state.get_game().get_parameters()["suit_isomorphism"]

    def make_card(action: int) -> Card:
        if has_suits:
            return Card(_get_rank(action // 2, player_count), "♠♥"[action % 2])
        return Card(_get_rank(action, player_count))

    history = state.full_history()
    betting = _Betting(player_count)
    community = None
    raise_count = 0
    for move in history[player_count:]:
        if move.player == pyspiel.PlayerId.CHANCE:
            community = make_card(move.action)
            raise_count = 0
            betting.notes = ["fold" if player in betting.folded else "" for player in range(player_count)]
            continue
        raises = move.action == _LEDUC_RAISE and raise_count < 2  # With `action_mapping`, a third raise is a call.
        raise_count += raises
        raise_size = _LEDUC_RAISES[community is not None] if raises else 0
        betting.apply_action(move.player, folds=move.action == _LEDUC_FOLD, raise_size=raise_size)
    return _make_frame(state, viewer, betting, [make_card(deal.action) for deal in history[:player_count]], [community])


def _make_frame(
    state: pyspiel.State, viewer: int | None, betting: _Betting, cards: Sequence[Card], community: Sequence[Card | None]
) -> Frame:
    is_showdown = state.is_terminal() and len(cards) - len(betting.folded) > 1
    notes = betting.notes
    status = ""
    if state.is_terminal():
        payouts = [stake + gain for stake, gain in zip(betting.stakes, state.returns(), strict=True)]
        notes = [f"takes {payout:.3g}" if payout > 0 else note for payout, note in zip(payouts, notes, strict=True)]
        best_cards = [card for card, payout in zip(cards, payouts, strict=True) if payout > 0]
        if not is_showdown:
            status = "All but one folded."
        elif len(best_cards) > 1:
            status = "At the showdown, equal hands split the pot."
        elif any(card and card.rank == best_cards[0].rank for card in community):
            status = f"At the showdown, a pair of {best_cards[0].rank}s takes the pot."
        else:
            status = f"At the showdown, the {best_cards[0].rank} is the highest card in a hand."
    hands = []
    for player, card in enumerate(cards):
        is_visible = viewer in (None, player) or (is_showdown and player not in betting.folded)
        hands.append(
            Hand([card if is_visible else None], betting.stakes[player], notes[player], player in betting.folded)
        )
    return Frame(cards=CardLayout(hands, community, status), move_name=betting.last_action)
