"""Encode the scenes of a game for `web/replay.js`, which draws them as SVG."""

from collections.abc import Iterable

from markupsafe import escape

from arena.drawing.scenes.shapes import Circle, Label, Paint, Path, Placement, Rectangle, Scene, Shape, Sprite


def encode_scenes(scenes: Iterable[Scene]) -> dict[str, object]:
    """Return a JSON object whose size is proportional to the changes between frames.

    Returns:
        `size`: the width and height that fit every scene. `sprites`: the SVG markup of each distinct sprite.
        `placements`: `[layer, sprite_index, x, y]` for each distinct placement. `toggles`: for each frame, the indices
        of the placements that appear or disappear in it.
    """
    sprite_indices: dict[Sprite, int] = {}
    placement_indices: dict[Placement, int] = {}
    toggles = []
    visible: set[int] = set()
    width = 0.0
    height = 0.0
    for scene in scenes:
        indices = {placement_indices.setdefault(placement, len(placement_indices)) for placement in scene.placements}
        toggles.append(sorted(indices ^ visible))
        visible = indices
        width = max(width, scene.width)
        height = max(height, scene.height)
    placements = [
        [layer, sprite_indices.setdefault(sprite, len(sprite_indices)), *map(_round_coordinate, position)]
        for layer, sprite, position in placement_indices
    ]
    return {
        "size": [_round_coordinate(width), _round_coordinate(height)],
        "sprites": ["".join(map(_format_shape, sprite.shapes)) for sprite in sprite_indices],
        "placements": placements,
        "toggles": toggles,
    }


def _round_coordinate(value: float) -> float:
    return int(value) if value == int(value) else round(value, 1)


def _format_element(tag: str, paint: Paint, attributes: str = "", **coordinates: float) -> str:
    attributes += "".join(f" {name}={_round_coordinate(value)}" for name, value in coordinates.items())
    stroke = f" stroke={paint.stroke} stroke-width={paint.stroke_width:g}" if paint.stroke else ""
    return f"<{tag}{attributes} fill={paint.fill or 'none'}{stroke} />"


def _format_shape(shape: Shape) -> str:
    """Return markup for an HTML parser, which needs no quotes around simple values."""
    match shape:
        case Circle((x, y), radius, paint):
            return _format_element("circle", paint, cx=x, cy=y, r=radius)
        case Rectangle((x, y), (width, height), paint, corner_radius):
            return _format_element("rect", paint, x=x, y=y, width=width, height=height, rx=corner_radius)
        case Path(points, paint):
            coordinates = ",".join(str(_round_coordinate(value)) for point in points for value in point)
            return _format_element("polygon" if paint.fill else "polyline", paint, f" points={coordinates}")
        case Label((x, y), text, font_size, color, is_bold):
            position = f"x={_round_coordinate(x)} y={_round_coordinate(y)}"
            weight = " font-weight=700" if is_bold else ""
            return f"<text {position} font-size={font_size:.3g} fill={color}{weight}>{escape(text)}</text>"
