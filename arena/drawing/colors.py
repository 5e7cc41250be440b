"""The colors of sides and boards, which pages, pictures and the terminal share."""

import colorsys

from arena.board import NAMED_COLORS, BoardStyle

DARK_INK = "#16181d"
LIGHT_INK = "#ffffff"
LAST_MOVE_COLOR = "#f4d63c"
MARK_COLOR = "#ff4fa3"
RED_SUITS = frozenset("♥♦")

_DEFAULT_SIDE_COLORS = ("red", "blue", "yellow", "green", "purple", "orange")
_DEFAULT_BACKGROUNDS = {
    "squares": "#d9dde3",
    "checkered": "#b58863",
    "holes": "#2459c4",
    "intersections": "#ddb36b",
    "hexagons": "#d9bd8b",
}
_GOLDEN_RATIO = 0.618  # Successive multiples of it give hues that are far apart.


def resolve_color(color: str) -> str:
    """Return a key of `NAMED_COLORS`, or "#rrggbb", as "#rrggbb"."""
    return NAMED_COLORS.get(color, color)


def get_side_color(side: int, style: BoardStyle | None = None) -> str:
    """Return the color of a side as a key of `NAMED_COLORS` or "#rrggbb": the one in `style`, or else a default."""
    declared = list(style.side_colors) if style else []
    colors = declared + [color for color in _DEFAULT_SIDE_COLORS if color not in declared]
    if side < len(colors):
        return colors[side]
    channels = colorsys.hls_to_rgb(side * _GOLDEN_RATIO % 1, 0.35 + 0.15 * (side % 3), 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def get_background(style: BoardStyle) -> str:
    """Return the color of the board as "#rrggbb"."""
    return resolve_color(style.background or _DEFAULT_BACKGROUNDS[style.grid])


def mix_colors(color: str, other: str, fraction: float) -> str:
    """Return the color that is `fraction` of the way from `color` to `other`. All are "#rrggbb"."""
    channels = zip(bytes.fromhex(color[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(start + fraction * (end - start)) for start, end in channels).hex()


def is_light(color: str) -> bool:
    """Return whether dark text is more legible than light text on `color`, which is "#rrggbb"."""
    red, green, blue = bytes.fromhex(color[1:])
    return 0.299 * red + 0.587 * green + 0.114 * blue > 140


def get_ink(background: str) -> str:
    """Return the color of text on `background`."""
    return DARK_INK if is_light(background) else LIGHT_INK
