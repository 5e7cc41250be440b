"""Draw scenes as pixels."""

import functools
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from arena.drawing.fonts import load_font
from arena.drawing.scenes.shapes import Circle, Label, Path, Point, Rectangle, Scene, Shape, Sprite

_SUPERSAMPLING = 3  # Pillow does not antialias shapes.


class _Bitmap(NamedTuple):
    image: Image.Image
    offset: Point
    """Of its top left corner from the sprite's origin, in pixels."""


def rasterize_scene(scene: Scene, max_size: int) -> Image.Image:
    """Return `scene` on a white background, scaled so that its longer edge has `max_size` pixels."""
    scale = max_size / max(scene.width, scene.height)
    image = Image.new("RGB", (round(scale * scene.width), round(scale * scene.height)), "white")
    for _, sprite, (x, y) in scene.placements:
        bitmap, (left, top) = _rasterize_sprite(sprite, scale)
        image.paste(bitmap, (round(scale * x + left), round(scale * y + top)), bitmap)
    return image


@functools.lru_cache(maxsize=256)
def _rasterize_sprite(sprite: Sprite, scale: float) -> _Bitmap:
    corners = scale * np.array([corner for shape in sprite.shapes for corner in _get_bounds(shape)])
    low = np.floor(corners.min(axis=0)) - 1
    width, height = (_SUPERSAMPLING * (np.ceil(corners.max(axis=0)) + 1 - low)).astype(int).tolist()
    image = Image.new("RGBA", (width, height))
    for shape in sprite.shapes:
        _draw_shape(ImageDraw.Draw(image), shape, _SUPERSAMPLING * scale, (low[0] / scale, low[1] / scale))
    return _Bitmap(image.reduce(_SUPERSAMPLING), (low[0], low[1]))


def _get_bounds(shape: Shape) -> list[Point]:
    """Return points whose bounding box contains `shape`."""
    match shape:
        case Circle(center, radius, paint):
            points = [center]
            padding = radius + paint.stroke_width
        case Rectangle((x, y), (width, height), paint):
            points = [(x, y), (x + width, y + height)]
            padding = paint.stroke_width
        case Path(path_points, paint):
            points = list(path_points)
            padding = paint.stroke_width
        case Label((x, y), text, font_size):
            points = [(x + sign * len(text) * font_size / 2, y) for sign in (-1, 1)]
            padding = font_size
    return [(x + offset, y + offset) for x, y in points for offset in (-padding, padding)]


def _draw_shape(canvas: ImageDraw.ImageDraw, shape: Shape, scale: float, origin: Point) -> None:
    def to_pixels(x: float, y: float) -> Point:
        return scale * (x - origin[0]), scale * (y - origin[1])

    if isinstance(shape, Label):
        font = load_font(
            "DejaVuSans-Bold" if shape.is_bold else "DejaVuSans", max(scale * shape.font_size, 1), shape.text
        )
        canvas.text(to_pixels(*shape.center), shape.text, shape.color, font, anchor="mm")
        return
    fill, stroke, stroke_width = shape.paint
    line_width = math.ceil(scale * stroke_width)
    outset = stroke_width / 2 if stroke else 0  # Pillow draws an outline inside a shape, and SVG across its edge.
    match shape:
        case Circle(center, radius):
            canvas.circle(to_pixels(*center), scale * (radius + outset), fill, stroke, line_width)
        case Rectangle((x, y), (width, height), _, corner_radius):
            box = (*to_pixels(x - outset, y - outset), *to_pixels(x + width + outset, y + height + outset))
            canvas.rounded_rectangle(box, scale * corner_radius, fill, stroke, line_width)
        case Path(points):
            pixels = [to_pixels(*point) for point in points]
            if fill:
                canvas.polygon(pixels, fill)
            if stroke:
                canvas.line(pixels + pixels[:2] if fill else pixels, stroke, line_width, "curve")
