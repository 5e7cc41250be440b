"""Draw a `CardLayout` as a scene: the hands clockwise in two rows, and the pot and the community cards between them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from arena.cards import Card, CardLayout
from arena.drawing import colors
from arena.drawing.scenes.shapes import Circle, Label, Paint, Placement, Point, Rectangle, Scene, Shape, Sprite

_CARD_WIDTH = 58
_CARD_HEIGHT = 80
_CARD_PITCH = 64
_SEAT_HEIGHT = 140
_MIDDLE_HEIGHT = 100
_MIN_SEAT_WIDTH = 156
_MIN_WIDTH = 400
_PADDING = 14
_POT_WIDTH = 110
_NAME_FONT_SIZE = 14
_FELT_COLOR = "#1e6b48"
_CARD_BACK_COLOR = "#34509a"


class Seat(NamedTuple):
    """The player that holds a hand."""

    name: str
    side: int


def draw_cards(layout: CardLayout, seats: Sequence[Seat]) -> Scene:
    """Return the scene of `layout`. `seats` has an item for each hand."""
    top_count = math.ceil(len(layout.hands) / 2)
    seat_width = max(_MIN_SEAT_WIDTH, *(_CARD_PITCH * len(hand.cards) + 80 for hand in layout.hands))
    middle_width = _CARD_PITCH * len(layout.community) + _POT_WIDTH
    inner_width = max(_MIN_WIDTH, top_count * seat_width, middle_width)
    width = inner_width + 2 * _PADDING
    height = 2 * (_SEAT_HEIGHT + _PADDING) + _MIDDLE_HEIGHT
    middle_left = (width - middle_width) / 2
    placements = [
        Placement(0, _draw_felt(width, height)),
        Placement(1, _draw_chips(layout.pot, "Pot "), (middle_left + _POT_WIDTH / 2, height / 2)),
        *_place_cards(layout.community, (middle_left + _POT_WIDTH, height / 2), is_dimmed=False),
    ]
    for index, (hand, (name, side)) in enumerate(zip(layout.hands, seats, strict=False)):
        is_top = index < top_count
        seat_count = top_count if is_top else len(layout.hands) - top_count
        column = index if is_top else len(layout.hands) - 1 - index
        x = _PADDING + inner_width * (column + 0.5) / seat_count
        y = _PADDING + (0 if is_top else _SEAT_HEIGHT + _MIDDLE_HEIGHT)
        left = x - _CARD_PITCH * (len(hand.cards) + 1) / 2
        color = colors.resolve_color(colors.get_side_color(side))
        plate_width = min(inner_width / seat_count, 280) - 10
        placements += [
            Placement(1, _draw_name_plate(name, color, plate_width), (x, y + 15)),
            *_place_cards(hand.cards, (left, y + 75), is_dimmed=hand.is_folded),
            Placement(1, _draw_chips(hand.stake, ""), (left + _CARD_PITCH * (len(hand.cards) + 0.5), y + 75)),
            Placement(1, _draw_note(hand.note), (x, y + 129)),
        ]
    return Scene(width, height, placements)


def _place_cards(cards: Sequence[Card | None], left_center: Point, *, is_dimmed: bool) -> list[Placement]:
    x, y = left_center
    return [
        Placement(1, _draw_card(card, is_dimmed), (x + _CARD_PITCH * (index + 0.5), y))
        for index, card in enumerate(cards)
    ]


@functools.lru_cache(maxsize=16)
def _draw_felt(width: float, height: float) -> Sprite:
    return Sprite([Rectangle((3, 3), (width - 6, height - 6), Paint(_FELT_COLOR, "#5b3d25", 6), 26)])


@functools.lru_cache(maxsize=256)
def _draw_card(card: Card | None, is_dimmed: bool) -> Sprite:
    def dim_color(color: str) -> str:
        return colors.mix_colors(color, _FELT_COLOR, 0.55 if is_dimmed else 0)

    corner = (-_CARD_WIDTH / 2, -_CARD_HEIGHT / 2)
    shapes: list[Shape] = [Rectangle(corner, (_CARD_WIDTH, _CARD_HEIGHT), Paint(dim_color("#fffdf7")), 6)]
    if card is None:
        inner_size = (_CARD_WIDTH - 8, _CARD_HEIGHT - 8)
        shapes.append(Rectangle((corner[0] + 4, corner[1] + 4), inner_size, Paint(dim_color(_CARD_BACK_COLOR)), 4))
        shapes += [Circle((0, 0), radius, Paint(None, dim_color("#93a7dd"), 1.5)) for radius in (7, 13, 19)]
        return Sprite(shapes)
    ink = dim_color("#cf2430" if card.suit in colors.RED_SUITS else colors.DARK_INK)
    if card.suit:
        shapes += [Label((-10, -20), card.rank, 26, ink, is_bold=True), Label((7, 14), card.suit, 38, ink)]
    else:
        shapes.append(Label((0, 0), card.rank, 36, ink, is_bold=True))
    return Sprite(shapes)


@functools.lru_cache(maxsize=256)
def _draw_chips(count: float, prefix: str) -> Sprite:
    return Sprite(
        [
            Circle((0, -12), 13, Paint("#e9b93a", "#8a6412", 1.5)),
            Circle((0, -12), 8, Paint(None, "#fff3cf", 2)),
            Label((0, 16), f"{prefix}{count:g}", 17, colors.LIGHT_INK, is_bold=True),
        ]
    )


@functools.lru_cache(maxsize=256)
def _draw_name_plate(name: str, color: str, width: float) -> Sprite:
    max_cells = int((width - 10) / (0.64 * _NAME_FONT_SIZE))
    text = name if cell_len(name) <= max_cells else f"{set_cell_size(name, max_cells - 1)}…"
    plate = Rectangle((-width / 2, -13), (width, 26), Paint(color), 13)
    return Sprite([plate, Label((0, 0), text, _NAME_FONT_SIZE, colors.get_ink(color), is_bold=True)])


@functools.lru_cache(maxsize=256)
def _draw_note(note: str) -> Sprite:
    return Sprite([Label((0, 0), note, 16, "#f6e7a8")])
