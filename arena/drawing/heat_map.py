"""A labelled heat map, as a vector figure for a paper."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from numpy.typing import NDArray
from rich.cells import cell_len, set_cell_size

_DEFAULT_FONT = "DejaVu Sans"
_MAX_LABEL_WIDTH = 32
_MAX_ANNOTATED_SIZE = 24
_MAX_LABELED_SIZE = 200  # Past this, only every few rows are labelled, and the cells are one embedded image.
_MAX_CELL_INCHES = 0.6
_MIN_CELL_INCHES = 0.11
_TARGET_INCHES = 8.0
_MAX_FONT_POINTS = 9.0
_EMPTY_COLOR = "#c8c8c8"


class HeatMap(NamedTuple):
    """The content of a heat map.

    Attributes:
        values: Shape `[row_count, column_count]`. A NaN is an empty cell.
        format_value: Returns the text of a cell, if the map is small enough.
        value_range: The values at the two ends of the colour scale.
        is_diverging: Whether the middle of `value_range` is neutral.
    """

    title: str
    scale_label: str
    row_labels: Sequence[str]
    column_labels: Sequence[str]
    values: NDArray[np.float64]
    format_value: Callable[[float], str]
    value_range: tuple[float, float]
    is_diverging: bool


def render_heat_map(heat_map: HeatMap, file_format: str) -> tuple[bytes, str]:
    """Return the content of a "pdf" or "svg" file, and the characters of it that no installed font has.

    An SVG file keeps its labels as text, so its viewer's fonts apply, and it lacks no characters.
    """
    labels = "".join([heat_map.title, *heat_map.row_labels, *heat_map.column_labels])
    families, missing_characters = _select_fonts(labels)
    output = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.family": [*families, "sans-serif"],
                "text.parse_math": False,
                "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
                "svg.fonttype": "none",
                "svg.hashsalt": "arena",
            }
        )
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        metadata = {"CreationDate" if file_format == "pdf" else "Date": None}
        _draw_figure(heat_map).savefig(output, format=file_format, bbox_inches="tight", metadata=metadata)
    return output.getvalue(), missing_characters if file_format == "pdf" else ""


def _draw_figure(heat_map: HeatMap) -> Figure:
    row_count, column_count = heat_map.values.shape
    size = max(row_count, column_count)
    stride = math.ceil(size / _MAX_LABELED_SIZE)
    cell_inches = min(max(_TARGET_INCHES / size, _MIN_CELL_INCHES / stride), _MAX_CELL_INCHES)
    font_points = min(_MAX_FONT_POINTS, 0.75 * 72 * cell_inches * stride)
    width = column_count * cell_inches
    height = row_count * cell_inches
    figure = Figure((width, height))
    axes = figure.add_axes((0, 0, 1, 1), facecolor=_EMPTY_COLOR)
    colormap = "RdBu" if heat_map.is_diverging else "Blues"
    low, high = heat_map.value_range
    values = np.ma.masked_invalid(heat_map.values)
    if stride > 1:
        extent = (0, column_count, row_count, 0)
        cells = axes.imshow(values, colormap, vmin=low, vmax=high, extent=extent, interpolation="none", aspect="auto")
        figure.colorbar(cells, _add_scale_axes(figure, width, height), label=heat_map.scale_label)
    else:
        mesh = axes.pcolormesh(values, cmap=colormap, vmin=low, vmax=high, edgecolors="white", linewidth=cell_inches)
        figure.colorbar(mesh, _add_scale_axes(figure, width, height), label=heat_map.scale_label)
        if size <= _MAX_ANNOTATED_SIZE:
            _annotate_cells(axes, mesh, heat_map, cell_inches)
    axes.set(xlim=(0, column_count), ylim=(row_count, 0))
    for axis, labels in ((axes.yaxis, heat_map.row_labels), (axes.xaxis, heat_map.column_labels)):
        axis.set_ticks(np.arange(0, len(labels), stride) + 0.5, list(map(_shorten_label, labels[::stride])))
    axes.tick_params(length=0, labelsize=font_points)
    rotation = 45 if size <= _MAX_ANNOTATED_SIZE else 90
    for label in axes.get_xticklabels():
        label.set(rotation=rotation, rotation_mode="anchor", horizontalalignment="right", verticalalignment="center")
    axes.tick_params("x", pad=font_points * 0.8)
    axes.spines[:].set_visible(False)
    axes.set_title(heat_map.title, fontsize=max(10, width))
    return figure


def _add_scale_axes(figure: Figure, width: float, height: float) -> Axes:
    """`width` and `height` are those of the cells, in inches."""
    scale_height = min(max(height, 1.5), 4.0) / height
    return figure.add_axes((1 + 0.15 / width, 1 - scale_height, 0.15 / width, scale_height))


def _annotate_cells(axes: Axes, mesh: QuadMesh, heat_map: HeatMap, cell_inches: float) -> None:
    cells = np.argwhere(np.isfinite(heat_map.values)).tolist()
    texts = [heat_map.format_value(heat_map.values[row, column]) for row, column in cells]
    font_points = min(_MAX_FONT_POINTS, 1.35 * 72 * cell_inches / max(map(len, texts)))
    luminances = mesh.to_rgba(np.nan_to_num(heat_map.values))[..., :3] @ [0.299, 0.587, 0.114]
    for (row, column), text in zip(cells, texts, strict=True):
        color = "white" if luminances[row, column] < 0.5 else "black"
        axes.text(column + 0.5, row + 0.5, text, color=color, fontsize=font_points, ha="center", va="center")


def _shorten_label(label: str) -> str:
    """Omit the middle of a long label, since names often differ only at their ends."""
    if cell_len(label) <= _MAX_LABEL_WIDTH:
        return label
    half_width = _MAX_LABEL_WIDTH // 2
    return f"{set_cell_size(label, half_width).rstrip()}…{set_cell_size(label[::-1], half_width - 1)[::-1].lstrip()}"


def _select_fonts(text: str) -> tuple[list[str], str]:
    """Return installed font families that together have the characters of `text`, and the characters that none has."""
    families = []
    missing = {character for character in text if not character.isspace()}
    for path, font in _list_fonts():
        if covered := {character for character in missing if font.get_char_index(ord(character))}:
            font_manager.fontManager.addfont(path)  # Matplotlib's cached list may be older than the font.
            families.append(font.family_name)
            missing -= covered
        if not missing:
            break
    return families, "".join(sorted(missing))


def _list_fonts() -> Iterator[tuple[str, FT2Font]]:
    """Yield the default font, then the system's outline fonts, with regular sans-serif ones first."""
    default_path = font_manager.findfont(_DEFAULT_FONT)
    yield default_path, font_manager.get_font(default_path)
    fonts = []
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(OSError, RuntimeError):  # The file is damaged.
            fonts.append((path, FT2Font(path)))
    fonts = [(path, font) for path, font in fonts if font.scalable and "LastResort" not in font.postscript_name]
    yield from sorted(fonts, key=lambda item: (item[1].style_name != "Regular", "Sans" not in item[1].family_name))
