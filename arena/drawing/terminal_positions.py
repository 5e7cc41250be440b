"""Draw boards and cards in a terminal: in color, or else with a distinct character for each side."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from arena.board import CHESS_PIECES, Board, BoardStyle, Cell, Piece
from arena.cards import Card, CardLayout
from arena.drawing import colors
from arena.user_code.tracebacks import make_printable

_SIDE_SYMBOLS = "XOABCDEFGHIJKLMNPQRSTUVWYZ"
_CHESS_LETTERS = dict(zip(CHESS_PIECES, "kqrbnp", strict=True))
_CHESS_GLYPHS = dict(zip(CHESS_PIECES, "♚♛♜♝♞♟", strict=True))
_ASCII_SUITS = str.maketrans("♠♥♦♣", "shdc")
_MAX_LABEL_WIDTH = 40


def has_color(console: Console) -> bool:
    """Return whether `console` shows colors and characters beyond ASCII."""
    return bool(console.color_system) and not console.no_color and not console.options.ascii_only


def draw_board_text(
    board: Board, labels: Sequence[str], last_move: Collection[Cell], legal_cells: Collection[Cell], console: Console
) -> Text:
    """Return the board with its coordinates, and a key.

    Args:
        board: The position.
        labels: The label of each side's player.
        last_move: The cells to put in parentheses.
        legal_cells: The empty cells to mark as legal moves.
        console: The console whose width and colors to use.
    """
    is_colored = has_color(console)
    is_hexagonal = board.style.grid == "hexagons"
    row_labels = [make_printable(label) for label in board.row_labels]
    label_width = max(map(cell_len, row_labels), default=0)
    cell_count = board.column_count + (board.row_count / 2 if is_hexagonal else 0)
    pitches = (4, 2) if is_hexagonal else (3, 2, 1)
    pitch = next((pitch for pitch in pitches if pitch * cell_count + label_width + 2 <= console.width), pitches[-1])
    brackets = dict.fromkeys(board.marked, "[]") | dict.fromkeys(last_move, "()")
    lines = []
    if column_labels := [make_printable(label) for label in board.column_labels]:
        stride = max(map(cell_len, column_labels)) // pitch + 1
        headings = "".join(set_cell_size(label, pitch * stride) for label in column_labels[::stride])
        lines.append(Text(" " * (label_width + 1 + (pitch > 1)) + headings.rstrip(), "dim"))
    for row in range(board.row_count):
        line = Text(" " * (row * pitch // 2 if is_hexagonal else 0))
        line.append(f"{row_labels[row] if row_labels else '':>{label_width}} ", "dim")
        for column in range(board.column_count):
            cell = (row, column)
            background = _get_cell_background(board, cell, cell in last_move) if is_colored else None
            symbol = _draw_symbol(board.pieces.get(cell), board.style, background, is_legal=cell in legal_cells)
            opening, closing = tuple(brackets.get(cell, "  "))
            if pitch == 2 and opening == " ":  # Adjacent cells share the column between them.
                opening = brackets.get((row, column - 1), "  ")[1]
            is_closed = pitch > 2 or column == board.column_count - 1
            parts = [symbol] if pitch == 1 else [opening, symbol, closing * is_closed + " " * (pitch - 3)]
            line.append(
                Text.assemble(*parts, style=f"{colors.get_ink(background)} on {background}" if background else "")
            )
        if not is_colored:
            line.rstrip()
        lines.append(line)
    lines += [_draw_key(board, side, label, is_colored) for side, label in enumerate(labels)]
    legend = (("( ) last move", last_move and pitch > 1), ("* legal move", legal_cells))
    if notes := [note for note, is_shown in legend if is_shown]:
        lines.append(Text("   ".join(notes), "dim"))
    return Text("\n", no_wrap=True).join(lines)


def _get_cell_background(board: Board, cell: Cell, is_last_move: bool) -> str:
    background = colors.get_background(board.style)
    if board.style.grid != "checkered":
        return background
    # Both kinds of square are mid-tones, since a glyph has no outline.
    background = colors.mix_colors(background, colors.DARK_INK, 0.25 * (sum(cell) % 2))
    return colors.mix_colors(background, colors.LAST_MOVE_COLOR, 0.4 * is_last_move)


def _draw_symbol(piece: Piece | None, style: BoardStyle, background: str | None, *, is_legal: bool = False) -> Text:
    """Return one character. `background` is None without color."""
    if piece is None:
        if is_legal or not background:
            return Text("*" if is_legal else ".")
        symbol = {"checkered": " ", "intersections": "+"}.get(style.grid, "·")
        return Text(symbol, colors.mix_colors(background, colors.get_ink(background), 0.5))
    if piece.side is None:
        return Text("#")
    color = colors.resolve_color(colors.get_side_color(piece.side, style))
    letter = _SIDE_SYMBOLS[piece.side % len(_SIDE_SYMBOLS)]
    if piece.kind in CHESS_PIECES:
        letter = _CHESS_LETTERS[piece.kind].upper() if colors.is_light(color) else _CHESS_LETTERS[piece.kind]
    glyph = {"disc": "●", "block": "■", **_CHESS_GLYPHS}.get(piece.kind) or make_printable(piece.kind)
    if background:
        return Text(set_cell_size(glyph, 1), f"bold {color}")
    return Text(letter.lower() if piece.kind == "block" else letter)


def _draw_key(board: Board, side: int, label: str, is_colored: bool) -> Text:
    kinds = {piece.kind for piece in board.pieces.values() if piece.side == side}
    piece = Piece(side, "king" if kinds & set(CHESS_PIECES) else min(kinds - {"block"}, default="disc"))
    background = colors.get_background(board.style) if is_colored else None
    color = colors.get_side_color(side, board.style)
    edges = dict(zip(board.style.edge_sides or (), ("joins top and bottom", "joins left and right"), strict=False))
    details = ["" if color.startswith("#") else color, edges.get(side, "")]
    symbol = Text.assemble(
        " ", _draw_symbol(piece, board.style, background), " ", style=f"on {background}" if background else ""
    )
    return Text.assemble(symbol, " ", ", ".join([make_printable(label), *filter(None, details)]))


def draw_cards_text(layout: CardLayout, labels: Sequence[str], console: Console) -> Text:
    """Return a line for each hand, and one for the community cards and the pot."""
    labels = [make_printable(label) for label in labels]
    community_label = "Community" if layout.community else ""
    width = min(max(map(cell_len, [*labels, community_label])), _MAX_LABEL_WIDTH)
    rows = [
        (label, hand.cards, f"stake {hand.stake:<3g} {make_printable(hand.note)}".rstrip())
        for label, hand in zip(labels, layout.hands, strict=False)
    ]
    rows.append((community_label, layout.community, f"pot {layout.pot:g}"))
    cards = [Text(" ").join(_draw_card(card, console) for card in row_cards) for _, row_cards, _ in rows]
    cards_width = max(text.cell_len for text in cards)
    return Text("\n").join(
        Text.assemble(set_cell_size(label, width), "  ", text, " " * (cards_width - text.cell_len + 2), details)
        for (label, _, details), text in zip(rows, cards, strict=True)
    )


def _draw_card(card: Card | None, console: Console) -> Text:
    face = make_printable("".join(card)) if card else "??"
    if not has_color(console):
        return Text(f"[{face.translate(_ASCII_SUITS) if console.options.ascii_only else face}]")
    if card is None:
        return Text.assemble((f" {face} ", "#ffffff on #34509a"))
    return Text.assemble(
        (f" {face:2} ", f"bold {'#cf2430' if card.suit in colors.RED_SUITS else '#000000'} on #ffffff")
    )
