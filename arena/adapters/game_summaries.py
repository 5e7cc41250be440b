"""The rules of well-known games in a line, for `Game.summary`."""

import re

_RULES = {
    "chess": "Checkmate the opponent's king.",
    "connect_four": "Drop discs into columns. The first to complete a line wins.",
    "go": "Place stones to surround the larger area.",
    "hex": "Place stones on hexagons. The first to connect its two edges wins.",
    "kuhn_poker": "Each player has one card, and there is one round of betting. The highest card wins.",
    "leduc_poker": "Each player has one card, and one more is shared. After two rounds of betting, a pair or the "
    "highest card wins.",
    "othello": "Enclose the opponent's discs to flip them. The most discs win.",
    "tic_tac_toe": "The first to mark three cells in a line wins.",
}
_ALIASES = {"leduc_holdem": "leduc_poker", "tictactoe": "tic_tac_toe"}


def append_rules_summary(summary: str, library_name: str) -> str:
    """Return `summary`, followed by the rules of the game that a library calls `library_name`, if they are known."""
    name = re.sub(r"[-_]v\d+$", "", library_name)
    return f"{summary} {_RULES.get(_ALIASES.get(name, name), '')}".rstrip()
