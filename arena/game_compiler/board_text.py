"""A `Board` as plain text, for `View.text`."""

from arena.board import Board, Piece

_SIDE_LETTERS = "XOABCDEFGHIJKLMNPQRSTUVWYZ"


def format_board(board: Board) -> str:
    """Return the cells with their coordinates. The sides are X, O, A, B and so on, and their blocks are lowercase."""
    column_labels = board.column_labels
    row_labels = board.row_labels or [""] * board.row_count
    cells = [
        [_format_piece(board.pieces.get((row, column))) for column in range(board.column_count)]
        for row in range(board.row_count)
    ]
    cell_width = max(len(text) for row_cells in (column_labels, *cells) for text in row_cells)
    label_width = max(map(len, row_labels))
    lines = []
    for row, (label, row_cells) in enumerate(zip(["", *row_labels], [column_labels, *cells], strict=True)):
        indent = " " * row if board.style.grid == "hexagons" else ""
        prefix = f"{label:>{label_width}} " if label_width else ""
        lines.append(indent + prefix + " ".join(text.rjust(cell_width) for text in row_cells))
    return "\n".join(line for line in [*lines, board.status] if line.strip())


def _format_piece(piece: Piece | None) -> str:
    if piece is None:
        return "."
    letter = "#" if piece.side is None else _SIDE_LETTERS[piece.side % len(_SIDE_LETTERS)]
    return {"disc": letter, "block": letter.lower()}.get(piece.kind, f"{letter}:{piece.kind}")
