"""Draw a `Board` as a scene."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

from arena.board import CHESS_PIECES, Board, Cell, Grid
from arena.drawing import colors
from arena.drawing.scenes.chess_pieces import draw_chess_piece
from arena.drawing.scenes.shapes import Circle, Label, Paint, Path, Placement, Point, Rectangle, Scene, Shape, Sprite

_CELL_SIZE = 40
_HEXAGON_RADIUS = _CELL_SIZE / math.sqrt(3)
_LIGHT_SQUARE_FRACTION = 0.6
_MAX_LABELS = 26  # On each axis. A larger board labels only some of its rows and columns.
_STAR_POINT_LINES = {9: (2, 6), 13: (3, 9), 19: (3, 9, 15)}
_BACKGROUND_LAYER, _TINT_LAYER, _PIECE_LAYER, _MARK_LAYER, _LAST_MOVE_LAYER = range(5)


@dataclass(frozen=True)
class _Geometry:
    """The coordinates of a board's cells in its scene."""

    grid: Grid
    row_count: int
    column_count: int

    @functools.cached_property
    def font_size(self) -> float:
        """Proportional to the board's width, since the scene is scaled to fit the screen."""
        return 9 + 0.013 * _CELL_SIZE * max(self.row_count, self.column_count + self.get_shift(self.row_count))

    @functools.cached_property
    def margin(self) -> float:
        return round(self.font_size * (2.4 if self.grid == "hexagons" else 1.8))

    @property
    def size(self) -> Point:
        x, y = self.get_center(self.row_count - 1, self.column_count - 1)
        return x + _CELL_SIZE / 2 + self.margin, y + _CELL_SIZE / 2 + self.margin

    def get_shift(self, row: float) -> float:
        """Return how many cells to the right `row` begins."""
        return row / 2 if self.grid == "hexagons" else 0

    def get_center(self, row: float, column: float) -> Point:
        row_pitch = 1.5 * _HEXAGON_RADIUS if self.grid == "hexagons" else _CELL_SIZE
        first_center = self.margin + _CELL_SIZE / 2
        return first_center + _CELL_SIZE * (column + self.get_shift(row)), first_center + row_pitch * row

    def list_cells(self) -> list[Cell]:
        return list(itertools.product(range(self.row_count), range(self.column_count)))


def draw_board(board: Board, last_move: Collection[Cell]) -> Scene:
    """Return the scene of `board`, in which the cells of `last_move` are highlighted."""
    style = board.style
    geometry = _Geometry(style.grid, board.row_count, board.column_count)
    background = colors.get_background(style)

    @functools.cache
    def get_color(side: int | None) -> str:
        if side is None:
            return colors.mix_colors(background, colors.get_ink(background), 0.45)
        return colors.resolve_color(colors.get_side_color(side, style))

    edge_colors = tuple(map(get_color, style.edge_sides or ()))
    grid = _draw_grid(geometry, background, edge_colors, tuple(board.row_labels), tuple(board.column_labels))
    placements = [Placement(_BACKGROUND_LAYER, grid)]
    placements += [
        Placement(_PIECE_LAYER, _draw_piece(piece.kind, get_color(piece.side), background), geometry.get_center(*cell))
        for cell, piece in board.pieces.items()
    ]
    for cell in board.marked:
        placements.append(Placement(_MARK_LAYER, _draw_mark(), geometry.get_center(*cell)))
    for cell in last_move:
        piece = board.pieces.get(cell)
        if piece and piece.kind in ("disc", "block"):
            dot = _draw_dot(colors.get_ink(get_color(piece.side)))
            placements.append(Placement(_LAST_MOVE_LAYER, dot, geometry.get_center(*cell)))
        else:
            placements.append(Placement(_TINT_LAYER, _draw_tint(style.grid), geometry.get_center(*cell)))
    return Scene(*geometry.size, sorted(placements, key=lambda placement: placement.layer))


@functools.lru_cache(maxsize=16)
def _draw_grid(
    geometry: _Geometry,
    background: str,
    edge_colors: tuple[str, ...],
    row_labels: tuple[str, ...],
    column_labels: tuple[str, ...],
) -> Sprite:
    frame_color = background if geometry.grid == "holes" else colors.mix_colors(background, colors.DARK_INK, 0.14)
    shapes: list[Shape] = [Rectangle((0, 0), geometry.size, Paint(frame_color), 10)]
    shapes += _draw_cells(geometry, background)
    if edge_colors:
        shapes += _draw_edges(geometry, *edge_colors)
    # In cells, from the center of an outer cell.
    distance = 0.5 + (geometry.margin - 0.9 * geometry.font_size) / _CELL_SIZE
    stride = math.ceil(max(geometry.row_count, geometry.column_count) / _MAX_LABELS)
    labels = [
        (geometry.get_center(row, column), label)
        for row, label in list(enumerate(row_labels))[::stride]
        for column in (-distance, geometry.column_count - 1 + distance)
    ]
    for column, label in list(enumerate(column_labels))[::stride]:
        for row, sign in ((0, -1), (geometry.row_count - 1, 1)):
            x, y = geometry.get_center(row, column)
            labels.append(((x + sign * _CELL_SIZE * geometry.get_shift(1), y + sign * _CELL_SIZE * distance), label))
    shapes += [Label(center, label, geometry.font_size, colors.get_ink(frame_color)) for center, label in labels]
    return Sprite(shapes)


def _draw_cells(geometry: _Geometry, background: str) -> list[Shape]:
    line_color = colors.mix_colors(background, colors.get_ink(background), 0.14)
    cell_size = (_CELL_SIZE, _CELL_SIZE)
    grid_size = (_CELL_SIZE * geometry.column_count, _CELL_SIZE * geometry.row_count)
    surface = Rectangle(geometry.get_center(-0.5, -0.5), grid_size, Paint(background))
    match geometry.grid:
        case "holes":
            paint = Paint("#e6ebf3", colors.mix_colors(background, colors.DARK_INK, 0.35), 1.5)
            return [Circle(geometry.get_center(*cell), 16.5, paint) for cell in geometry.list_cells()]
        case "hexagons":
            paint = Paint(background, colors.mix_colors(background, colors.get_ink(background), 0.5))
            return [Path(_list_corners(geometry.get_center(*cell)), paint) for cell in geometry.list_cells()]
        case "checkered":
            paint = Paint(colors.mix_colors(background, "#fff6dc", _LIGHT_SQUARE_FRACTION))
            light_cells = [(row, column) for row, column in geometry.list_cells() if (row + column) % 2 == 0]
            corners = [geometry.get_center(row - 0.5, column - 0.5) for row, column in light_cells]
            return [surface, *(Rectangle(corner, cell_size, paint) for corner in corners)]
        case "squares":
            return [surface, *_draw_lines(geometry, 0.5, Paint(None, line_color, 1.5))]
        case "intersections":
            ink = colors.mix_colors(background, colors.get_ink(background), 0.8)
            lines = _STAR_POINT_LINES.get(geometry.row_count, ()) if geometry.row_count == geometry.column_count else ()
            star_points = {*itertools.product(lines, lines), *([(geometry.row_count // 2,) * 2] if lines else [])}
            dots = [Circle(geometry.get_center(*cell), 3.5, Paint(ink)) for cell in sorted(star_points)]
            return [surface, *_draw_lines(geometry, 0, Paint(None, ink, 1.2)), *dots]


def _draw_lines(geometry: _Geometry, outset: float, paint: Paint) -> list[Shape]:
    """Return the lines through the cells' centers if `outset` is 0, or between the cells if it is 0.5."""
    rows = [index - outset for index in range(geometry.row_count + bool(outset))]
    columns = [index - outset for index in range(geometry.column_count + bool(outset))]
    ends = [((row, columns[0]), (row, columns[-1])) for row in rows]
    ends += [((rows[0], column), (rows[-1], column)) for column in columns]
    return [Path((geometry.get_center(*start), geometry.get_center(*end)), paint) for start, end in ends]


def _list_corners(center: Point) -> list[Point]:
    """Return the corners of a hexagonal cell, clockwise from the top."""
    angles = (index * math.pi / 3 for index in range(6))
    x, y = center
    return [(x + _HEXAGON_RADIUS * math.sin(angle), y - _HEXAGON_RADIUS * math.cos(angle)) for angle in angles]


def _draw_edges(geometry: _Geometry, top_and_bottom_color: str, left_and_right_color: str) -> list[Shape]:
    """Return a thick line along each edge of the board."""
    rows = range(geometry.row_count)
    columns = range(geometry.column_count)

    def list_square_corners(center: Point) -> list[Point]:
        return [(center[0] + _CELL_SIZE * x / 2, center[1] + _CELL_SIZE * y / 2) for x, y in square_directions]

    square_directions = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    is_hexagonal = geometry.grid == "hexagons"
    list_corners = _list_corners if is_hexagonal else list_square_corners
    edges = (
        ([(row, 0) for row in rows], (5, 4) if is_hexagonal else (0, 3), left_and_right_color),
        ([(row, columns[-1]) for row in rows], (1, 2), left_and_right_color),
        ([(0, column) for column in columns], (5, 0, 1) if is_hexagonal else (0, 1), top_and_bottom_color),
        ([(rows[-1], column) for column in columns], (4, 3, 2) if is_hexagonal else (3, 2), top_and_bottom_color),
    )
    return [
        Path(
            [list_corners(geometry.get_center(*cell))[index] for cell in cells for index in corner_indices],
            Paint(None, color, 5),
        )
        for cells, corner_indices, color in edges
    ]


@functools.lru_cache(maxsize=1024)
def _draw_piece(kind: str, color: str, background: str) -> Sprite:
    is_on_dark = not colors.is_light(color) and max(bytes.fromhex(background[1:])) < 70
    outline = colors.mix_colors(color, colors.LIGHT_INK if is_on_dark else "#000000", 0.45)
    if kind in CHESS_PIECES:
        return Sprite(draw_chess_piece(kind, color, colors.DARK_INK, colors.get_ink(color)))
    if kind == "block":
        return Sprite([Rectangle((-18, -18), (36, 36), Paint(colors.mix_colors(color, background, 0.25)), 5)])
    shapes: list[Shape] = [Circle((0, 0), 16.5, Paint(color, outline, 1.2))]
    if kind != "disc":
        shapes.append(Label((0, 0), kind, 20 / max(len(kind) / 1.8, 1), colors.get_ink(color), is_bold=True))
    return Sprite(shapes)


@functools.cache
def _draw_mark() -> Sprite:
    return Sprite([Circle((0, 0), 17.5, Paint(None, colors.MARK_COLOR, 3.5))])


@functools.cache
def _draw_dot(color: str) -> Sprite:
    return Sprite([Circle((0, 0), 4.5, Paint(color))])


@functools.cache
def _draw_tint(grid: Grid) -> Sprite:
    paint = Paint(f"{colors.LAST_MOVE_COLOR}99")
    if grid in ("squares", "checkered"):
        return Sprite([Rectangle((-_CELL_SIZE / 2, -_CELL_SIZE / 2), (_CELL_SIZE, _CELL_SIZE), paint)])
    return Sprite([Circle((0, 0), _CELL_SIZE / 2, paint)])
