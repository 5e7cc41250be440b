"""Draw the frames of a recording as images, each with a key above it and its move below."""

import io
import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from rich.text import Text

from arena.drawing import colors
from arena.drawing.fonts import load_font
from arena.drawing.frame_scenes import draw_scene, get_status, list_swatches
from arena.drawing.moves import describe_move
from arena.drawing.scenes.raster import rasterize_scene
from arena.runtime.recording import Recording

_MAX_TEXT_ROWS = 100
_MAX_TEXT_COLUMNS = 120
_FOOTER_LINES = 4
_FONT_NAME = "DejaVuSansMono"
_FONT_SIZE = 16
# In pixels.
_MARGIN = 12
_LINE_HEIGHT = 20
_KEY_LINE_HEIGHT = 24
_CHARACTER_WIDTH = 9.7
_MIN_WIDTH = 480
_SCENE_SIZE = 560
_SWATCH_RADIUS = 9


def draw_images(recording: Recording, indices: Sequence[int], explanation: str) -> list[Image.Image]:
    """Return equally sized images of the frames `indices`. That of a finished game's last frame has `explanation`."""
    font = load_font(_FONT_NAME, _FONT_SIZE, "".join(recording.names))
    positions = [_rasterize_position(recording, index) for index in indices]
    width = max(_MIN_WIDTH, *(position.width for position in positions))
    position_top = 2 * _MARGIN + _KEY_LINE_HEIGHT * recording.game.side_count
    footer_top = position_top + max(position.height for position in positions) + _MARGIN
    template = Image.new("RGB", (width + 2 * _MARGIN, footer_top + _FOOTER_LINES * _LINE_HEIGHT + _MARGIN), "white")
    column_count = int(width / _CHARACTER_WIDTH)
    _draw_key(ImageDraw.Draw(template), recording, font, column_count)
    images = []
    for index, position in zip(indices, positions, strict=True):
        image = template.copy()
        image.paste(position, (_MARGIN + (width - position.width) // 2, position_top))
        paragraphs = [describe_move(recording, index), get_status(recording.frames[index])]
        if index == len(recording.frames) - 1 and recording.reason:
            paragraphs = [f"{recording.verdict}. {explanation}"]
        lines = [line for text in paragraphs for line in textwrap.wrap(text, column_count, max_lines=_FOOTER_LINES)]
        ImageDraw.Draw(image).text((_MARGIN, footer_top), "\n".join(lines[:_FOOTER_LINES]), "black", font)
        images.append(image)
    return images


def _draw_key(
    canvas: ImageDraw.ImageDraw, recording: Recording, font: ImageFont.FreeTypeFont, column_count: int
) -> None:
    for side_index, (side, (color, symbol)) in enumerate(
        zip(recording.game.sides, list_swatches(recording), strict=True)
    ):
        y = _MARGIN + _KEY_LINE_HEIGHT * (side_index + 0.5)
        text_left = _MARGIN
        if color:
            center = (_MARGIN + _SWATCH_RADIUS, y)
            canvas.circle(center, _SWATCH_RADIUS, color, "gray")
            canvas.text(center, symbol, colors.get_ink(color), font, anchor="mm")
            text_left += 3 * _SWATCH_RADIUS
        label = textwrap.fill(recording.get_label(side), column_count - 3, max_lines=1, placeholder="…")
        canvas.text((text_left, y), label, "black", font, anchor="lm")


def _rasterize_position(recording: Recording, index: int) -> Image.Image:
    """Return the frame's picture, or else its board or cards, or else an image of its wrapped and truncated text."""
    frame = recording.frames[index]
    if frame.picture:
        return Image.open(io.BytesIO(frame.picture))
    if scene := draw_scene(recording, index):
        return rasterize_scene(scene, _SCENE_SIZE)
    lines = Text.from_ansi(frame.text or "").plain.expandtabs().splitlines()[:_MAX_TEXT_ROWS]
    rows = [
        line[offset : offset + _MAX_TEXT_COLUMNS]
        for line in lines
        for offset in range(0, len(line) or 1, _MAX_TEXT_COLUMNS)
    ][:_MAX_TEXT_ROWS]
    width = int(_CHARACTER_WIDTH * max(map(len, rows), default=0)) + 1
    image = Image.new("RGB", (width, _LINE_HEIGHT * len(rows) + 1), "white")
    for row_index, row in enumerate(rows):
        ImageDraw.Draw(image).text((0, row_index * _LINE_HEIGHT), row, "black", load_font(_FONT_NAME, _FONT_SIZE))
    return image
