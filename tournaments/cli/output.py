"""Print results on standard output, and progress on standard error."""

import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

from arena.json_encoding import encode_json

if TYPE_CHECKING:
    from rich.console import Console

    from arena.tournaments.progress import TournamentProgress
    from arena.tournaments.reporting.table import ReportTable

_LOG_INTERVAL_SECONDS = 10


class ProgressUpdater(Protocol):
    def __call__(self, done: float, total: float, text: str = "", /) -> None:
        """Show that `done` of `total` units are complete. `text` replaces the default description."""


def make_console(*, stderr: bool = False) -> "Console":
    """Return a console that interprets no markup, and replaces characters that the stream cannot encode."""
    from rich.console import Console

    class PipeAwareConsole(Console):
        def on_broken_pipe(self) -> None:  # Rich would exit with code 1.
            raise BrokenPipeError

    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="replace")
    return PipeAwareConsole(file=stream, highlight=False, markup=False, emoji=False)


def print_result(
    document: Mapping[str, object], as_json: bool, make_tables: Callable[[], Iterable["ReportTable"]]
) -> None:
    """Print `document` as JSON, or else the tables of `make_tables()`."""
    if as_json:
        print(encode_json(document))
    else:
        from arena.tournaments.reporting.terminal import print_tables

        print_tables(make_tables(), make_console())


@contextlib.contextmanager
def show_progress(unit: str) -> Iterator[ProgressUpdater]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise logs a line periodically.

    Within the context, standard output is redirected to standard error, since a user's code may print.
    """
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = make_console(stderr=True)
    last_log_time = time.monotonic()
    columns = (
        BarColumn(20),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4)
    task = bar.add_task("starting", total=None)

    def update_progress(done: float, total: float, text: str = "") -> None:
        nonlocal last_log_time
        text = text or f"{done:,.0f} of {total:,.0f} {unit}"
        bar.update(task, completed=done, total=total, description=text)
        if not console.is_terminal and time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            print(f"{done / max(total, 1):4.0%} {text}", file=sys.stderr)

    with bar if console.is_terminal else contextlib.nullcontext(), contextlib.redirect_stdout(sys.stderr):
        yield update_progress


@contextlib.contextmanager
def show_tournament_progress(*, live: bool = True) -> Iterator[Callable[["TournamentProgress"], None]]:
    """Yield a callback that draws a leaderboard if `live` and on a terminal, and otherwise acts as `show_progress`."""
    from arena.tournaments.reporting.live_display import describe_progress, show_live_leaderboard

    if live and (console := make_console(stderr=True)).is_terminal:
        with show_live_leaderboard(console) as update_display, contextlib.redirect_stdout(sys.stderr):
            yield update_display
    else:
        with show_progress("games") as update_progress:
            yield lambda progress: update_progress(progress.done, progress.total, describe_progress(progress))
