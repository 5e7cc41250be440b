"""Line charts, and charts of estimates with their confidence intervals."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import ArrayLike

_PANEL_WIDTH_INCHES = 4.2
_PANEL_HEIGHT_INCHES = 3.6
_LEGEND_ROW_INCHES = 0.25
_LEGEND_COLUMN_COUNT = 4


class Line(NamedTuple):
    """One series of a line chart.

    Attributes:
        label: Its name in the legend, or "" for none.
        x: Shape `[point_count]`.
        y: Shape `[point_count]`. A None leaves a gap.
        band: The lower and upper edge of a shaded band, each of shape `[point_count]`.
        colour: A Matplotlib colour. Defaults to the next of the colour cycle.
    """

    label: str
    x: ArrayLike
    y: ArrayLike | Sequence[float | None]
    band: tuple[ArrayLike, ArrayLike] | None = None
    colour: str | None = None


class IntervalPoint(NamedTuple):
    """An estimate, the bounds of its confidence interval if it has one, and the samples behind it."""

    label: str
    value: float
    low: float | None
    high: float | None
    samples: Sequence[float]


def escape_label(text: str) -> str:
    """Escape `text`: Matplotlib parses `$...$` as mathematics, and hides a label with a leading `_`."""
    escaped = text.replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{escaped}" if escaped.startswith("_") else escaped


def draw_panel(axes: Axes, title: str, lines: Sequence[Line], x_label: str) -> None:
    """Draw `lines` on `axes`, with a legend if any has a label."""
    for line in lines:
        (artist,) = axes.plot(line.x, np.array(line.y, float), label=escape_label(line.label), color=line.colour)
        if line.band:
            axes.fill_between(line.x, *line.band, color=artist.get_color(), alpha=0.15, linewidth=0)
    axes.set(title=escape_label(title), xlabel=x_label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    if any(line.label for line in lines):
        axes.legend(fontsize="small")


def encode_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Return the content of a file in `file_format`: "png", "svg" or "pdf"."""
    output = io.BytesIO()
    figure.savefig(output, format=file_format, dpi=100)
    return output.getvalue()


def draw_panels(panels: Mapping[str, Sequence[Line]], x_label: str) -> Figure:
    """Return a row of line charts, keyed by title. If all have the same labels, they share one legend below."""
    figure = Figure((_PANEL_WIDTH_INCHES * len(panels), _PANEL_HEIGHT_INCHES), layout="constrained")
    for column, (title, lines) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(1, len(panels), column), title, lines, x_label)
    distinct_labels = {tuple(line.label for line in lines) for lines in panels.values()}
    if len(distinct_labels) == 1 and any(labels := distinct_labels.pop()):
        for axes in figure.axes:
            if legend := axes.get_legend():
                legend.remove()
        handles, names = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, names, loc="outside lower center", ncols=_LEGEND_COLUMN_COUNT, frameon=False)
        legend_row_count = math.ceil(len(labels) / _LEGEND_COLUMN_COUNT)
        figure.set_figheight(_PANEL_HEIGHT_INCHES + _LEGEND_ROW_INCHES * legend_row_count)
    return figure


def draw_intervals(title: str, points: Sequence[IntervalPoint], *, is_rate: bool) -> Figure:
    """Return a chart with one row per point, from the top down. If `is_rate`, the axis runs from 0% to 100%."""
    figure = Figure((8, 1.1 + 0.34 * len(points)), layout="constrained")
    axes = figure.add_subplot()
    for row, point in enumerate(points):
        if point.low is not None and point.high is not None:
            axes.hlines(row, point.low, point.high, color="C0", linewidth=2)
        axes.plot(point.samples, [row] * len(point.samples), "|", color="0.35", markersize=11, clip_on=False)
        axes.plot(point.value, row, "o", color="C0", clip_on=False)
    axes.set_yticks(range(len(points)), [escape_label(point.label) for point in points])
    axes.set(title=escape_label(title), ylim=(len(points) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.3)
    if is_rate:
        axes.set_xlim(-0.01, 1.01)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure
