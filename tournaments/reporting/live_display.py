"""Fit a tournament to the terminal: the live leaderboard while it runs, and the summary when it ends."""

import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from arena.tournaments.progress import TournamentProgress
from arena.tournaments.reporting import terminal
from arena.tournaments.reporting.bracket import make_bracket_tables
from arena.tournaments.reporting.formatting import format_count
from arena.tournaments.reporting.leaderboard_tables import (
    count_cross_table_columns,
    make_detail_tables,
    make_leaderboard_tables,
)
from arena.tournaments.reporting.table import ReportTable, Unwrapped
from arena.tournaments.results.schema import Report

_FIRST_REFRESH_SECONDS = 0.3
_MIN_REFRESH_SECONDS = 0.25
_MAX_RENDER_TIME_FRACTION = 0.035
_MAX_PROGRESS_AGE_SECONDS = 2
_MAX_LIVE_ROWS = 12
_MIN_LEADERBOARD_LINES = 11
_MAX_SLOW_NAMES = 3


def make_summary_tables(
    report: Report, console: Console, leaderboard_command: str | None, *, lists_all_players: bool
) -> list[ReportTable]:
    """Return the detail tables, and then a leaderboard that fits on one screen.

    Args:
        report: The tournament's report.
        console: Gives the size of the screen.
        leaderboard_command: The command that prints the stored ladder, if there is one.
        lists_all_players: Whether to begin with the complete leaderboard when the last screen omits rows.
    """
    height = console.height - 2
    bracket = make_bracket_tables(report)
    bracket_fits = terminal.count_lines(bracket, console) <= height - _MIN_LEADERBOARD_LINES
    sections_above = _list_issue_counts(report)
    if bracket and not bracket_fits:
        sections_above.insert(0, f"the knockout, won by {report['knockout']['winner']}")

    def make_footer(omitted_count: int) -> list[ReportTable]:
        sections = sections_above
        if omitted_count and lists_all_players:
            sections = [f"all {len(report['players'])} players", *sections]
        notes = [f"Above: {', '.join(sections)}."] if sections else []
        hint = leaderboard_command or "scroll up; with --out DIR, `arena leaderboard DIR`"
        return [*(bracket if bracket_fits else []), ReportTable("", notes=[*notes, Unwrapped(f"More: {hint}")])]

    last_screen, omitted_count = _fit_leaderboards(report, console, height, height, make_footer)
    leaderboards = make_leaderboard_tables(report) if omitted_count and lists_all_players else []
    details = make_detail_tables(report, count_cross_table_columns(console.width))
    return [*leaderboards, *details, *([] if bracket_fits else bracket), *last_screen]


def describe_progress(progress: TournamentProgress) -> str:
    text = f"{progress.done:,} of {progress.total:,} games"
    if progress.slow:
        ellipsis = ", ..." if len(progress.slow) > _MAX_SLOW_NAMES else ""
        text += f"; slow: {', '.join(progress.slow[:_MAX_SLOW_NAMES])}{ellipsis}"
    return text


@contextlib.contextmanager
def show_live_leaderboard(console: Console) -> Iterator[Callable[[TournamentProgress], None]]:
    """Yield a progress callback that redraws the leaderboard."""
    with Live(Text("Loading the players"), console=console, auto_refresh=False, transient=True) as live:
        live.refresh()
        yield _LiveLeaderboard(live).update_display


class _LiveLeaderboard:
    """Throttles its refreshes, so that rendering takes at most `_MAX_RENDER_TIME_FRACTION` of the time."""

    def __init__(self, live: Live) -> None:
        self._live = live
        self._start_time: float | None = None
        self._initial_game_count = 0
        self._next_refresh_time = time.monotonic() + _FIRST_REFRESH_SECONDS
        self._last_refresh_time = time.monotonic()
        self._leaderboard = Group()
        self._rendered_game_count = 0
        self._render_seconds = 0.0

    def update_display(self, progress: TournamentProgress) -> None:
        now = time.monotonic()
        if self._start_time is None:
            self._start_time = now
            self._initial_game_count = progress.done
        games_per_second = (progress.done - self._initial_game_count) / max(now - self._start_time, 1e-9)
        if now < self._next_refresh_time:
            if now > self._last_refresh_time + _MAX_PROGRESS_AGE_SECONDS:  # A large leaderboard is refitted rarely.
                self._refresh(progress, games_per_second)
            return
        render_start = time.thread_time()
        self._update_leaderboard(progress)
        self._refresh(progress, games_per_second)
        duration = time.thread_time() - render_start
        self._render_seconds += duration
        # The budget must cover the next refresh too, which is assumed to cost as much as this one.
        budget_time = self._start_time + (self._render_seconds + duration) / _MAX_RENDER_TIME_FRACTION
        self._next_refresh_time = max(time.monotonic() + _MIN_REFRESH_SECONDS, budget_time)

    def _refresh(self, progress: TournamentProgress, games_per_second: float) -> None:
        self._live.update(Group(self._leaderboard, _render_progress_line(progress, games_per_second)), refresh=True)
        self._last_refresh_time = time.monotonic()

    def _update_leaderboard(self, progress: TournamentProgress) -> None:
        if not progress.make_report or progress.done <= self._rendered_game_count:
            return
        report = progress.make_report()
        if report["games"]:
            console = self._live.console
            tables, _ = _fit_leaderboards(_hide_unplayed(report), console, console.height - 3, _MAX_LIVE_ROWS)
            self._leaderboard = terminal.render_tables(tables, console)
            self._rendered_game_count = progress.done


def _render_progress_line(progress: TournamentProgress, games_per_second: float) -> Table:
    time_left = "-:--"
    if games_per_second:
        minutes, seconds = divmod(int((progress.total - progress.done) / games_per_second), 60)
        time_left = f"{minutes}:{seconds:02d}"
    line = Table.grid(padding=(0, 1))
    bar = ProgressBar(progress.total or 1, progress.done, width=20)
    line.add_row(bar, Text(f"{time_left} left  {describe_progress(progress)}"))
    return line


def _fit_leaderboards(
    report: Report,
    console: Console,
    height: int,
    max_rows: int,
    make_footer: Callable[[int], list[ReportTable]] = lambda omitted_count: [],
) -> tuple[list[ReportTable], int]:
    """Return the leaderboards and the footer, with as many rows as fit in `height` lines, and the omitted row count."""
    row_count = max(1, min(max_rows, height, len(report["players"])))
    while True:
        tables = make_leaderboard_tables(report, row_count)
        omitted_count = len(report["players"]) - sum(len(table.rows) for table in tables)
        tables += make_footer(omitted_count)
        excess_lines = terminal.count_lines(tables, console) - height
        if excess_lines <= 0 or row_count == 1:
            return tables, omitted_count
        row_count = max(1, min(row_count, max(len(table.rows) for table in tables)) - max(1, excess_lines // 8))


def _list_issue_counts(report: Report) -> list[str]:
    forfeit_counts = [player["forfeits"] for player in report["players"]]
    forfeit_counts += [extra["forfeits"] for extra in report["extras"]]
    counts = []
    if forfeiter_count := sum(map(bool, forfeit_counts)):
        counts.append(format_count(forfeiter_count, "forfeiter"))
    if skipped := report.get("skipped"):
        counts.append(f"{len(skipped)} left out")
    if missing_count := sum(row["status"] == "missing" for row in report.get("students", [])):
        counts.append(f"{missing_count} missing")
    if replaced := report.get("replaced"):
        counts.append(format_count(len(replaced), "new version"))
    if ignored := report.get("passed_over"):
        counts.append(f"{len(ignored)} passed over")
    return counts


def _hide_unplayed(report: Report) -> Report:
    """Drop the players with no games yet, and the "incomplete" marks, which every player has in mid-tournament."""
    players = [player for player in report["players"] if player["wins"] + player["draws"] + player["losses"]]
    return {**report, "players": [{**player, "missing": 0} for player in players]}
