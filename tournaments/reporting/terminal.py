"""Render report tables in the terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from arena.tournaments.reporting.table import IntervalCell, ReportTable, ScoreCell, Unwrapped, Verbatim

_BAR_WIDTH = 14
_COLUMN_GAP = 2
_MAX_UNWRAPPED_WIDTH = 4


def print_tables(tables: Iterable[ReportTable], console: Console) -> None:
    console.print(render_tables(tables, console), crop=False)


def render_tables(tables: Iterable[ReportTable], console: Console) -> Group:
    renderables: list[RenderableType] = []
    for index, table in enumerate(tables):
        renderables += _render_table(table, console, is_first=index == 0)
    return Group(*renderables)


def count_lines(tables: Iterable[ReportTable], console: Console) -> int:
    return len(console.render_lines(render_tables(tables, console), pad=False))


def _render_table(table: ReportTable, console: Console, is_first: bool) -> Iterator[RenderableType]:
    if table.title:
        yield Text(table.title if is_first else f"\n{table.title}", "bold")
    if table.rows:
        yield _render_rows(table, console)
    for note in table.notes:
        if isinstance(note, Verbatim):  # Segments are never wrapped, so a command can be copied as one line.
            yield Segments([Segment("".join(f"  {line}\n" for line in note.splitlines()))])
        elif isinstance(note, Unwrapped):
            yield Segments([Segment(f"{note}\n")])
        else:
            yield Text(note)


def _render_rows(table: ReportTable, console: Console) -> Table:
    ascii_only = console.options.ascii_only
    rows = [[_render_cell(cell, ascii_only) for cell in row] for row in table.rows]
    widths = [
        max(cell_len(heading), *(row[index].cell_len for row in rows)) for index, heading in enumerate(table.columns)
    ]
    visible_indices = list(range(len(table.columns)))
    for group in table.optional_columns:
        if sum(widths[index] + _COLUMN_GAP for index in visible_indices) - _COLUMN_GAP > console.width:
            visible_indices = [index for index in visible_indices if table.columns[index] not in group]
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in visible_indices:
        is_text = index in table.text_columns
        rich_table.add_column(
            Text(table.columns[index]),
            justify="left" if is_text else "right",
            no_wrap=not is_text or widths[index] <= _MAX_UNWRAPPED_WIDTH,
            overflow="fold",
        )
    for row in rows:
        rich_table.add_row(*(row[index] for index in visible_indices))
    return rich_table


def _render_cell(cell: str, ascii_only: bool) -> Text:
    if isinstance(cell, IntervalCell):
        line, marker = ("-", "o") if ascii_only else ("─", "●")
        return Text(cell.render_bar(_BAR_WIDTH, line, marker), "cyan", justify="left")
    return Text(cell, f"#000000 on {cell.colour}" if isinstance(cell, ScoreCell) else "")
