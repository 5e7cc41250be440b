"""The description of a position on a grid, from which the arena draws a board in pages, pictures and the terminal."""

import functools
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from arena.errors import ArenaError, make_unknown_name_error

type Cell = tuple[int, int]
"""A row and a column. Row 0 is at the top, and column 0 at the left."""
type Grid = Literal["squares", "checkered", "holes", "intersections", "hexagons"]

MAX_BOARD_SIZE = 128
CHESS_PIECES = ("king", "queen", "rook", "bishop", "knight", "pawn")
NAMED_COLORS = {
    "black": "#1c1e22",
    "white": "#f7f5ef",
    "red": "#e03c3c",
    "yellow": "#f6c629",
    "blue": "#2f7de1",
    "green": "#2fa35c",
    "orange": "#f08a24",
    "purple": "#9a5fd6",
}


class Piece(NamedTuple):
    """The occupant of a cell."""

    side: int | None
    """The index of its side, or None for an obstacle that belongs to nobody."""
    kind: str = "disc"
    """Either "disc", "block" or one of `CHESS_PIECES`. Any other text, such as "K" or "8", is written on a disc."""


@dataclass(frozen=True)
class BoardStyle:
    """The properties of a board that are constant during a game. A color is a key of `NAMED_COLORS`, or "#rrggbb".

    Attributes:
        grid: "squares" as in Othello, "checkered" as in chess, "holes" as in Connect Four, "intersections" as in Go,
            or "hexagons" as in Hex, where each row is half a cell further right than the one above.
        side_colors: The color of each side's pieces. Sides without one get distinct defaults.
        background: The color of the board. The default depends on `grid`.
        column_labels: From left to right. Defaults to a, b, c, and so on. `()` draws none.
        row_labels: From top to bottom. Defaults to 1, 2, 3, and so on. `()` draws none.
        edge_sides: In a connection game, the side that owns the top and bottom edges, and the one that owns the others.
    """

    grid: Grid = "squares"
    side_colors: Sequence[str] = ()
    background: str | None = None
    column_labels: Sequence[str] | None = None
    row_labels: Sequence[str] | None = None
    edge_sides: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.grid not in get_args(Grid.__value__):
            raise make_unknown_name_error("grid", self.grid, get_args(Grid.__value__))
        for color in (*self.side_colors, *([self.background] if self.background else [])):
            if color not in NAMED_COLORS and not re.fullmatch("#[0-9a-fA-F]{6}", str(color)):
                raise ArenaError(f"a board's color must be '#rrggbb' or one of {', '.join(NAMED_COLORS)}: {color!r}")


@dataclass(frozen=True)
class Board:
    """One position on a grid, for `Frame.board`.

    Attributes:
        row_count: The number of rows, at most `MAX_BOARD_SIZE`.
        column_count: The number of columns, at most `MAX_BOARD_SIZE`.
        pieces: The piece in each occupied cell.
        style: The grid, the colors and the coordinates.
        marked: Cells to emphasize, such as a winning line or a king in check.
        last_move: The cells of the last move. Defaults to those that were empty in the previous frame.
        status: A short line under the board, such as a score. In the last frame, it explains the ending.
        fen: In chess, the position in Forsyth-Edwards notation. The game can then be written as PGN, for which one of
            `side_colors` must be "white", and `Batch.name_action` must give standard algebraic notation.
    """

    row_count: int
    column_count: int
    pieces: Mapping[Cell, Piece]
    style: BoardStyle = field(default_factory=BoardStyle)
    marked: Sequence[Cell] = ()
    last_move: Sequence[Cell] | None = None
    status: str = ""
    fen: str = ""

    def __post_init__(self) -> None:
        shape = f"{self.row_count} rows and {self.column_count} columns"
        if not (0 < self.row_count <= MAX_BOARD_SIZE and 0 < self.column_count <= MAX_BOARD_SIZE):
            raise ArenaError(f"a board must have 1 to {MAX_BOARD_SIZE} rows and columns, not {shape}")
        for row, column in (*self.pieces, *self.marked, *(self.last_move or ())):
            if not (0 <= row < self.row_count and 0 <= column < self.column_count):
                raise ArenaError(f"the cell ({row}, {column}) is outside a board of {shape}")
        for name, count in (("row_labels", self.row_count), ("column_labels", self.column_count)):
            if (labels := getattr(self.style, name)) and len(labels) != count:
                raise ArenaError(f"{name} has {len(labels)} labels, but the board has {shape}")

    @classmethod
    def from_array(
        cls,
        codes: ArrayLike,
        style: BoardStyle | None = None,
        *,
        pieces: Mapping[int, Piece] | None = None,
        marked: Sequence[Cell] = (),
        last_move: Sequence[Cell] | None = None,
        status: str = "",
    ) -> Self:
        """Create a board from an array of integer codes.

        Args:
            codes: Shape `[row_count, column_count]`, with the top row first.
            style: The grid, the colors and the coordinates.
            pieces: The piece of each code. Other codes are empty cells. By default 0 is empty, and `side + 1` is a
                disc of that side.
            marked: See `Board`.
            last_move: See `Board`.
            status: See `Board`.

        Raises:
            ArenaError: `codes` is not two-dimensional, or has a negative code and `pieces` is omitted.
        """
        array = np.asarray(codes).astype(np.int64)
        if array.ndim != 2:
            raise ArenaError(f"codes must have the shape (rows, columns), not {array.shape}")
        if pieces is None:
            if array.min(initial=0) < 0:
                raise ArenaError(f"codes contains {array.min()}: pass pieces, which maps each code to its Piece")
            pieces = {code: Piece(code - 1) for code in np.unique(array).tolist() if code}
        occupied = {
            (row, column): pieces[code]
            for row, row_codes in enumerate(array.tolist())
            for column, code in enumerate(row_codes)
            if code in pieces
        }
        row_count, column_count = array.shape
        return cls(row_count, column_count, occupied, style or BoardStyle(), marked, last_move, status)

    @functools.cached_property
    def column_labels(self) -> list[str]:
        """The label of each column, from left to right, or an empty list."""
        if self.style.column_labels is not None:
            return [str(label) for label in self.style.column_labels]
        letters = string.ascii_lowercase
        return [
            (letters[index // 26 - 1] if index > 25 else "") + letters[index % 26] for index in range(self.column_count)
        ]

    @functools.cached_property
    def row_labels(self) -> list[str]:
        """The label of each row, from top to bottom, or an empty list."""
        labels = range(1, self.row_count + 1) if self.style.row_labels is None else self.style.row_labels
        return [str(label) for label in labels]

    def name_cell(self, row: int, column: int) -> str:
        """Return the coordinates of a cell, such as "d3". An axis without labels is omitted."""
        return "".join([*self.column_labels[column : column + 1], *self.row_labels[row : row + 1]])
