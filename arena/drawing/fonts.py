"""The fonts of text in images."""

import functools
from pathlib import Path

from PIL import ImageFont


def load_font(name: str, size: float, text: str = "") -> ImageFont.FreeTypeFont:
    """Return one of Matplotlib's DejaVu fonts or, if it lacks characters of `text`, an installed font that has them.

    Args:
        name: The stem of the DejaVu font's file, such as "DejaVuSans-Bold".
        size: In pixels.
        text: The text to draw.
    """
    import matplotlib

    path = str(Path(matplotlib.get_data_path(), f"fonts/ttf/{name}.ttf"))
    return _load_font_file(path if text.isascii() else _find_font_file(path, frozenset(text)), size)


@functools.lru_cache(maxsize=64)
def _load_font_file(path: str, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


@functools.lru_cache(maxsize=256)
def _find_font_file(preferred_path: str, characters: frozenset[str]) -> str:
    from matplotlib import font_manager

    def has_characters(path: str) -> bool:
        font = font_manager.get_font(path)
        return all(font.get_char_index(ord(character)) for character in characters if character.isprintable())

    if has_characters(preferred_path):
        return preferred_path
    # Matplotlib's last-resort font has a placeholder for every character.
    fonts = (font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name)
    paths = sorted({font.fname for font in fonts if font.style == "normal" and font.weight == 400})
    return next(filter(has_characters, paths), preferred_path)
