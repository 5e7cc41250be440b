"""The chess pieces as shapes, so that they do not depend on the viewer's fonts. Each fits a square of 40 units."""

from collections.abc import Sequence

from arena.drawing.scenes.shapes import Circle, Paint, Path, Point, Rectangle, Shape

# The right half of each symmetric body, from top to bottom.
_HALF_OUTLINES: dict[str, Sequence[Point]] = {
    "pawn": ((2.5, -3), (6, -2), (6, 0.5), (3, 0.5), (3.8, 6), (7.5, 11.5)),
    "rook": (
        (2.2, -14),
        (2.2, -10.5),
        (5.5, -10.5),
        (5.5, -14),
        (9.5, -14),
        (9.5, -7),
        (6.2, -4),
        (6.8, 8),
        (9.5, 11.5),
    ),
    "bishop": ((0, -13), (4.5, -9), (7, -4.5), (6.8, -0.5), (4, 3), (6.5, 4), (6.5, 6), (3.8, 6), (7.5, 11.5)),
    "queen": ((0, -13), (2.8, -1.5), (7.5, -11.5), (7.2, -0.5), (14, -8), (9.5, 4), (7.5, 7.5), (9, 11.5)),
    "king": (
        *((1.3, -17), (1.3, -14.5), (4, -14.5), (4, -12), (1.3, -12), (1.3, -9), (3.5, -5.5), (8, -7.5)),
        *((12, -6), (13.5, -2), (12, 2), (7.5, 7.5), (9, 11.5)),
    ),
}
_KNIGHT_OUTLINE = (
    *((-7.5, 11.5), (-6, 6), (-1, 1), (-0.5, -2), (-5, -0.5), (-8.5, 3), (-11.5, 2), (-13, -1), (-8, -8.5), (-5, -11)),
    *((-5, -15.5), (-1.5, -12), (3.5, -11), (8, -7), (10.5, 0), (10.5, 11.5)),
)
_QUEEN_TIPS = ((0, -14), (-7.5, -12), (7.5, -12), (-14, -8.5), (14, -8.5))


def draw_chess_piece(kind: str, fill: str, outline: str, detail_color: str) -> list[Shape]:
    """Return the shapes of a king, queen, rook, bishop, knight or pawn, centered on the origin."""
    paint = Paint(fill, outline, 1.2)
    detail = Paint(None, detail_color, 1.2)
    half = _HALF_OUTLINES.get(kind)
    body = [*half, *((-x, y) for x, y in reversed(half))] if half else _KNIGHT_OUTLINE
    band = Path(((-6.5, 7.5), (6.5, 7.5)), detail)
    details: dict[str, list[Shape]] = {
        "pawn": [Circle((0, -7), 5, paint)],
        "rook": [Path(((-5.5, -4), (5.5, -4)), detail), Path(((-6, 8), (6, 8)), detail)],
        "knight": [Circle((-4.5, -6.5), 1.2, Paint(detail_color))],
        "bishop": [Circle((0, -14.5), 2.2, paint), Path(((3, -7.5), (-0.5, -2.5)), detail)],
        "queen": [band, *(Circle(tip, 2, paint) for tip in _QUEEN_TIPS)],
        "king": [band, Path(((0, -4), (0, 7.5)), detail)],
    }
    return [Path(body, paint), *details[kind], Rectangle((-11.5, 11.5), (23, 4.5), paint, 1.5)]
