"""Draw a knockout as a tree of text."""

from rich.cells import cell_len, set_cell_size

from arena.tournaments.reporting.formatting import append_rules, format_count, format_return
from arena.tournaments.reporting.table import ReportTable, Verbatim
from arena.tournaments.results.schema import Report, Tie

_TREE_WIDTH = 76
_CONNECTOR_WIDTH = 4  # Columns between one stage's names and the next stage's.
_MAX_DRAWN_STAGES = 4  # Earlier stages of a larger bracket are listed in a table.


def get_stage_name(tie_count: int) -> str:
    return {1: "Final", 2: "Semi-finals", 4: "Quarter-finals"}.get(tie_count, f"Last {2 * tie_count}")


def format_tie_points(tie: Tie) -> tuple[str, str]:
    """Return the points, or the mean returns, of `a` and `b`. Both are empty for a bye."""
    if "return" in tie:
        return format_return(tie["return"]), format_return(tie["b_return"])
    if not tie["b"]:
        return "", ""
    return f"{tie['wins'] + tie['draws'] / 2:g}", f"{tie['losses'] + tie['draws'] / 2:g}"


def describe_winner(report: Report) -> str:
    """Return the heading that names the winner of the report's knockout."""
    return f"Knockout, on fresh starts: {report['knockout']['winner']} wins"


def make_bracket_tables(report: Report) -> list[ReportTable]:
    """Return the table that shows the knockout, or no table if the report has none."""
    if "knockout" not in report:
        return []
    stages = report["knockout"]["stages"]
    rows = [
        [get_stage_name(len(ties)), tie["a"], *format_tie_points(tie), tie["b"] or "(bye)"]
        for ties in stages[:-_MAX_DRAWN_STAGES]
        for tie in ties
    ]
    tiebreaks = [_describe_tiebreak(tie) for ties in stages for tie in ties]
    notes = [Verbatim(_draw_tree(stages[-_MAX_DRAWN_STAGES:])), *filter(None, tiebreaks)]
    title = append_rules(describe_winner(report), report)
    return [ReportTable(title, ("stage", "player", "points", "points", "player"), rows, notes, text_columns=(0, 1, 4))]


def _describe_tiebreak(tie: Tie) -> str:
    if tie.get("by_seed"):
        play_offs = format_count(tie["play_offs"], "play-off")
        return f"{tie['a']} and {tie['b']} were level after {play_offs}: the higher seed won."
    if tie.get("play_offs"):
        return f"{tie['winner']} won a play-off, after a tie between {tie['a']} and {tie['b']}."
    return ""


def _draw_tree(stages: list[list[Tie]]) -> str:
    """Each tie of the first stage takes two lines, and each later tie begins on the lines of its two winners."""
    lines = [""] * (2 * len(stages[0]))
    max_entry_width = _TREE_WIDTH // len(stages) - _CONNECTOR_WIDTH
    entry_rows = list(range(len(lines)))
    for ties in stages:
        entries = [
            (name or "(bye)", points)
            for tie in ties
            for name, points in zip((tie["a"], tie["b"]), format_tie_points(tie), strict=True)
        ]
        points_width = max(len(points) for _, points in entries)
        name_width = max(min(max_entry_width - points_width - 1, max(cell_len(name) for name, _ in entries)), 3)
        column = [" " * (name_width + 1 + points_width + _CONNECTOR_WIDTH)] * len(lines)
        winner_rows = []
        for tie_index, (upper, lower) in enumerate(zip(entry_rows[::2], entry_rows[1::2], strict=True)):
            winner_row = (upper + lower) // 2 if lower - upper > 1 else (lower, upper)[tie_index % 2]
            for row in range(upper, lower + 1):
                entry_index = {upper: 0, lower: 1}.get(row)
                name, points = ("", "") if entry_index is None else entries[2 * tie_index + entry_index]
                connectors = ("┬─", "┴─", "├─") if row == winner_row and len(ties) > 1 else ("┐ ", "┘ ", "│ ")
                connector = connectors[2 if entry_index is None else entry_index]
                column[row] = f"{_pad_or_truncate(name, name_width)} {points:>{points_width}} {connector} "
            winner_rows.append(winner_row)
        lines = [line + cell for line, cell in zip(lines, column, strict=True)]
        entry_rows = winner_rows
    return "\n".join(line.rstrip() for line in lines)


def _pad_or_truncate(name: str, width: int) -> str:
    return set_cell_size(name if cell_len(name) <= width else set_cell_size(name, width - 1) + "~", width)
