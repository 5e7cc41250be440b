"""Render one frame of a flight game as text, with maps in Braille characters."""

import numpy as np
from rich import box
from rich.columns import Columns
from rich.console import Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from arena.drawing.flight.scene import FlightScene, Projection, format_value

_BRAILLE_BLANK = 0x2800
_BRAILLE_BITS = np.array(
    [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]]
)  # By a dot's row and column in a cell.
_SAMPLES_PER_FRAME = 8
_MAX_TRAIL_SAMPLES = 4000


def draw_terminal_frame(scene: FlightScene, index: int, width: int, height: int) -> Group:
    """Return frame `index`, for a terminal of `width` by `height` characters."""
    recording = scene.recording
    header = Text.assemble((recording.title, "bold"), f"   {recording.times[index]:g} s   ", (recording.caption, "dim"))
    column_count = max(12, min(width, 160) // 2 - 2)
    row_count = max(6, min(height - 13, 30))
    maps = Table.grid()
    maps.add_row(*(_draw_map(scene, index, projection, column_count, row_count) for projection in scene.projections))
    verdict = Text(recording.verdict if index == scene.last_index else "", "bold")
    return Group(header, maps, _draw_status_table(scene, index), _draw_panel_values(scene, index), verdict)


def _draw_status_table(scene: FlightScene, index: int) -> Table:
    headings, *rows = scene.format_status_table(index)
    text_headings = (headings[0], *headings[-2:])
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in text_headings else "right", overflow="fold")
    for (label, *values), colour in zip(rows, scene.colours.values(), strict=True):
        table.add_row(Text(label, colour.rich), *map(Text, values))
    return table


def _draw_panel_values(scene: FlightScene, index: int) -> Columns:
    cells = []
    for title, series in scene.render_data.panels.items():
        readings = [f"{label} {format_value(values[index])}".strip() for label, values in series.items()]
        cells.append(Text(f"{title}: {', '.join(readings)}"))
    return Columns(cells, padding=(0, 3))


def _draw_map(scene: FlightScene, index: int, projection: Projection, column_count: int, row_count: int) -> Panel:
    """Return the trails up to frame `index`, each ending in a letter that marks the role's position."""
    low, high = (corner[projection.axes] for corner in scene.bounds)
    dot_counts = np.array([2 * column_count, 4 * row_count])
    metres_per_dot = (high - low) / (dot_counts - 1)
    if projection.is_top_down:
        metres_per_dot[:] = metres_per_dot.max()
    cell_bits = np.zeros((row_count, column_count), int)
    styles = np.full(cell_bits.shape, "", object)
    markers = {}
    fractional_indices = np.linspace(0, index, min(_SAMPLES_PER_FRAME * index, _MAX_TRAIL_SAMPLES) + 1)
    for role, colour in scene.colours.items():
        trail = scene.render_data.poses[role].position[: index + 1, projection.axes]
        points = np.stack([np.interp(fractional_indices, np.arange(index + 1), values) for values in trail.T], axis=1)
        x, y = np.rint((points - (low + high) / 2) / metres_per_dot * (1, -1) + (dot_counts - 1) / 2).astype(int).T
        np.bitwise_or.at(cell_bits, (y // 4, x // 2), _BRAILLE_BITS[y % 4, x % 2])
        styles[y // 4, x // 2] = colour.rich
        marker = "x" if scene.is_spent(role, index) else role[0].upper()
        markers[y[-1] // 4, x[-1] // 2] = marker, f"bold {colour.rich}"
    text = Text(no_wrap=True)
    for (row, column), bits in np.ndenumerate(cell_bits):
        text.append("\n" if row and not column else "")
        character = chr(_BRAILLE_BLANK + bits) if bits else " "
        text.append(*markers.get((row, column), (character, styles[row, column])))
    width_km, height_km = metres_per_dot * dot_counts / 1000
    subtitle = f"{width_km:.1f} by {height_km:.1f} km"
    return Panel(
        text,
        box.ROUNDED,
        title=projection.title,
        subtitle=subtitle,
        padding=0,
        width=column_count + 2,
        border_style="dim",
    )
