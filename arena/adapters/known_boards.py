"""The boards of well-known games, for the adapters of the libraries that implement them.

In an array of codes, 0 is an empty cell and `side + 1` is a piece of that side. The top row comes first.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from arena.board import CHESS_PIECES, Board, BoardStyle, Cell, Piece

CHECKMATE = "Checkmate."
GO_COLUMNS = "abcdefghjklmnopqrst"  # By convention, i is skipped.

_CHESS_KINDS = dict(zip("kqrbnp", CHESS_PIECES, strict=True))
_HEX_NEIGHBORS = ((0, 1, 1), (1, 1, 1), (1, 1, 0))


def make_connect_four_board(codes: ArrayLike, side_colors: tuple[str, str], line_length: int = 4) -> Board:
    """Return a board whose columns are labelled with their actions, and whose winning lines are marked."""
    column_labels = [str(column) for column in range(np.shape(codes)[1])]
    style = BoardStyle("holes", side_colors, column_labels=column_labels, row_labels=())
    marked, status = _find_lines(codes, line_length)
    return Board.from_array(codes, style, marked=marked, status=status)


def make_tic_tac_toe_board(codes: ArrayLike, labels: Sequence[str] | None = None) -> Board:
    """Return a board whose winning lines are marked. `labels` replaces the coordinates of both axes."""
    style = BoardStyle("squares", ("blue", "red"), column_labels=labels, row_labels=labels)
    marked, status = _find_lines(codes, 3)
    return Board.from_array(codes, style, pieces={1: Piece(0, "X"), 2: Piece(1, "O")}, marked=marked, status=status)


def _find_lines(codes: ArrayLike, length: int) -> tuple[list[Cell], str]:
    """Return the cells of every line of `length` equal pieces, and a status if the game has ended."""
    array = np.asarray(codes)
    pieces = {cell: code for cell, code in np.ndenumerate(array) if code}
    cells: set[Cell] = set()
    for (row, column), (row_step, column_step) in itertools.product(pieces, ((0, 1), (1, 0), (1, 1), (1, -1))):
        line = [(row + index * row_step, column + index * column_step) for index in range(length)]
        if all(pieces.get(cell) == pieces[row, column] for cell in line):
            cells.update(line)
    if cells:
        return sorted(cells), f"A line of {length} is complete."
    return [], "The board is full." if array.all() else ""


def find_hex_chain(codes: ArrayLike, code: int, *, is_vertical: bool) -> list[Cell]:
    """Return the connected stones of `code` that join the top and the bottom, or else the left and the right."""
    from scipy import ndimage

    groups, _ = ndimage.label(np.equal(codes, code), _HEX_NEIGHBORS)
    first_edge, second_edge = (groups if is_vertical else groups.T)[[0, -1]]
    is_in_chain = np.isin(groups, np.intersect1d(first_edge, second_edge)) & (groups > 0)
    return [(row, column) for row, column in np.argwhere(is_in_chain).tolist()]


def make_go_board(codes: ArrayLike, status: str = "") -> Board:
    """Return a board on which side 0 is Black."""
    size = np.shape(codes)[0]
    row_labels = [str(row) for row in range(size, 0, -1)]
    column_labels = GO_COLUMNS[:size] if size <= len(GO_COLUMNS) else None
    style = BoardStyle("intersections", ("black", "white"), column_labels=column_labels, row_labels=row_labels)
    return Board.from_array(codes, style, status=status)


def describe_go_score(codes: ArrayLike, komi: float) -> str:
    """Return a sentence with each side's area: its stones, and the empty regions that touch only its stones."""
    from scipy import ndimage

    array = np.asarray(codes)
    black, white = (ndimage.binary_propagation(array == code, mask=(array == 0) | (array == code)) for code in (1, 2))
    return f"Black has {np.sum(black & ~white)} points, and White has {np.sum(white & ~black)} plus a komi of {komi:g}."


def make_chess_board(fen: str, white_side: int, last_move: Sequence[Cell], status: str) -> Board:
    """Return the board of a position in Forsyth-Edwards notation, with White at the bottom."""
    placement, active_color, *_ = fen.split()
    letters = {
        (row, column): letter
        for row, rank in enumerate(placement.split("/"))
        for column, letter in enumerate("".join("." * int(item) if item.isdigit() else item for item in rank))
        if letter != "."
    }
    pieces = {
        cell: Piece(white_side if letter.isupper() else 1 - white_side, _CHESS_KINDS[letter.lower()])
        for cell, letter in letters.items()
    }
    mated_king = ("K" if active_color == "w" else "k") if status == CHECKMATE else None
    marked = [cell for cell, letter in letters.items() if letter == mated_king]
    style = BoardStyle("checkered", ("black", "white") if white_side else ("white", "black"), row_labels="87654321")
    return Board(8, 8, pieces, style, marked, last_move, status, fen)
