"""Write a report's cross-table as a heat map."""

import logging
from pathlib import Path

import numpy as np

from arena.errors import ArenaError
from arena.file_io import check_overwrite, write_atomically
from arena.tournaments.reporting.formatting import append_rules, orient_pair
from arena.tournaments.reporting.leaderboard_tables import format_return_cell, list_cross_table_players
from arena.tournaments.results.schema import Report

_SUFFIXES = (".pdf", ".svg")
_MAX_LISTED_CHARACTERS = 10


def check_figure_path(path: Path, force: bool) -> None:
    """Raise ArenaError unless `path` is a PDF or SVG file that may be written."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ArenaError(f"--to writes a heat map as a .pdf or .svg file, not as {path.name}")
    check_overwrite(path, force)


def write_cross_table_figure(report: Report, path: Path, top: int | None = None) -> None:
    """Write the first `top` rows and columns of the cross-table. A pair that has not played is grey.

    Raises:
        ArenaError: If no pair of those has played, or the file cannot be written.
    """
    from arena.drawing.heat_map import HeatMap, render_heat_map

    row_names, column_names = (
        [player["name"] for player in players[:top]] for players in list_cross_table_players(report)
    )
    row_indices = {name: index for index, name in enumerate(row_names)}
    column_indices = {name: index for index, name in enumerate(column_names)}
    by_return = report["scored_by"] == "return"
    values = np.full((len(row_names), len(column_names)), np.nan)
    for pair in report["pairs"]:
        for name, opponent in ((pair["a"], pair["b"]), (pair["b"], pair["a"])):
            if name in row_indices and opponent in column_indices:
                oriented = orient_pair(name, pair)
                value = oriented["return"] if by_return else 100 * oriented["score"]
                values[row_indices[name], column_indices[opponent]] = np.nan if value is None else value
    if np.isnan(values).all():
        raise ArenaError(f"there is no cross-table to draw: none of its {len(row_names):,} players have met")
    low = float(np.nanmin(values))
    high = float(np.nanmax(values))
    is_diverging = not by_return or (low < 0 < high and not report.get("cooperative"))
    if by_return:
        value_range = (min(low, -high), max(high, -low)) if is_diverging else (low, high)
        scale_label = f"mean return of the row\n{'with' if report.get('cooperative') else 'against'} the column"
    else:
        value_range = (0, 100)
        scale_label = (
            "row ahead of\nthe column (%)" if "side_count" in report else "score of the row\nagainst the column (%)"
        )

    def format_value(value: float) -> str:
        return format_return_cell(value, low, high) if by_return else f"{value:.0f}"

    title = append_rules(report["game"], report)
    heat_map = HeatMap(title, scale_label, row_names, column_names, values, format_value, value_range, is_diverging)
    content, missing_characters = render_heat_map(heat_map, path.suffix.lower()[1:])
    write_atomically(path, content)
    if missing_characters:
        logging.getLogger(__name__).warning(
            "no installed font has the characters %s, so %s shows boxes for them: "
            "install one, such as Noto Sans CJK, or write an .svg file",
            missing_characters[:_MAX_LISTED_CHARACTERS],
            path,
        )
