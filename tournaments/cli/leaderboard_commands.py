"""The commands that read a ladder: leaderboard and site."""

import itertools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from arena import tournaments
from arena.errors import ArenaError, make_unknown_name_error
from arena.file_io import format_csv
from arena.shell_commands import format_command
from arena.tournaments.cli import output
from arena.tournaments.cli.options import (
    ForceOption,
    JsonOption,
    LadderArgument,
    PlayerOption,
    SettingValues,
    TopOption,
    add_settings_options,
)
from arena.tournaments.settings import FEEDBACK_HELP, RESTORE_HELP, SiteSettings

if TYPE_CHECKING:
    from arena.tournaments.results.schema import Report

_EXPORT_FORMATS = ("csv", "markdown", "html", "latex", "games")
_CSV_CHUNK_ROWS = 10_000


def print_tournament_report(
    report: "Report", ladder_directory: Path | None, as_json: bool, top: int | None, *, lists_all_players: bool
) -> None:
    """Print an entrant's feedback if the report has one, or else the `top` leaders, or else the whole summary."""
    from arena.tournaments.reporting import bracket, entrant_tables, leaderboard_tables, live_display
    from arena.tournaments.reporting.table import ReportTable

    def make_tables() -> list[ReportTable]:
        if "feedback" in report:
            tables = entrant_tables.make_feedback_tables(report, list_replay_arguments(report, ladder_directory))
            return [*tables, ReportTable(bracket.describe_winner(report))] if "knockout" in report else tables
        if top:
            return leaderboard_tables.make_tournament_tables(report, max_columns=0, top=top)
        command = format_command("leaderboard", [ladder_directory]) if ladder_directory else None
        console = output.make_console()
        return live_display.make_summary_tables(report, console, command, lists_all_players=lists_all_players)

    output.print_result(report, as_json, make_tables)


def list_replay_arguments(report: "Report", ladder_directory: Path | None) -> list[str]:
    """Return the directory and any `--game` that `arena replay` needs, or nothing if it cannot replay."""
    from arena.game_names import is_registered_game
    from arena.tournaments.results.queries import require_config
    from arena.tournaments.results.store import LadderStore

    if not ladder_directory or not report["repeats"]:
        return []
    with LadderStore.open(ladder_directory, blocks=None) as store:
        config = require_config(store)
    if is_registered_game(report["game"]) and not config.is_user_code:  # A user's game may have a built-in's name.
        return [str(ladder_directory)]
    spec = config.game_spec or report["game"]
    return [str(ladder_directory), f"--game={spec.removeprefix(f'{Path.cwd()}{os.sep}')}"]


def run_leaderboard_command(
    ladder_directory: LadderArgument,
    export_format: Annotated[
        str | None,
        typer.Option("--format", metavar="|".join(_EXPORT_FORMATS), help="export format; games has a row per game"),
    ] = None,
    anchor: Annotated[str | None, typer.Option(metavar="NAME", help="give this player an Elo of 0")] = None,
    player: PlayerOption = None,
    top: TopOption = None,
    history: Annotated[bool, typer.Option("--history", help="list every version of every entrant")] = False,
    restore: Annotated[list[str] | None, typer.Option(metavar="NAME@N", help=RESTORE_HELP)] = None,
    feedback_directory: Annotated[Path | None, typer.Option("--feedback-to", metavar="DIR", help=FEEDBACK_HELP)] = None,
    figure_path: Annotated[
        Path | None, typer.Option("--to", metavar="FILE", help="draw the cross-table as a heat map, in a .pdf or .svg")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print or export a stored tournament."""
    from arena.tournaments.reporting.leaderboard_tables import make_history_table
    from arena.tournaments.reporting.student_tables import make_feedback_file_tables
    from arena.tournaments.reporting.table import ReportTable

    export_format = export_format and export_format.lower()
    if export_format and export_format not in _EXPORT_FORMATS:
        raise make_unknown_name_error("format", export_format, _EXPORT_FORMATS)
    if feedback_directory or figure_path:
        if history or player:
            raise ArenaError("--feedback-to and --to cannot be combined with --history or --player")
        if export_format and not feedback_directory:
            raise ArenaError(f"--format {export_format} is printed, and --to draws a heat map: pass only one")
        report = tournaments.leaderboard(
            ladder_directory,
            anchor=anchor,
            restore=restore or (),
            feedback_to=feedback_directory,
            format=export_format or "markdown",
            to=figure_path,
            top=top,
            force=force,
        )
        figure_note = ReportTable("", notes=[f"Wrote {figure_path}."] if figure_path else [])
        output.print_result(report, as_json, lambda: [*make_feedback_file_tables(report), figure_note])
        return
    if export_format and (as_json or history):
        raise ArenaError(f"--format {export_format} cannot be combined with --json or --history")
    if export_format == "games":
        if restore:
            tournaments.leaderboard(ladder_directory, anchor=anchor, player=player, restore=restore)
        _export_games(ladder_directory, player)
        return
    report = tournaments.leaderboard(ladder_directory, anchor=anchor, player=player, restore=restore or ())
    if history:
        versions = tournaments.history(ladder_directory)
        output.print_result(versions, as_json, lambda: [make_history_table(versions["history"])])
    elif export_format:
        sys.stdout.buffer.write(_export_report(report, ladder_directory, export_format, top).encode())
    else:
        print_tournament_report(report, ladder_directory, as_json, top, lists_all_players=True)


def _export_report(report: "Report", ladder_directory: Path, export_format: str, top: int | None) -> str:
    from arena.tournaments.reporting import entrant_tables, export, latex, leaderboard_tables

    if "feedback" in report:
        replay_arguments = list_replay_arguments(report, ladder_directory)
        if export_format == "csv":
            return export.format_feedback_csv(report, replay_arguments)
        tables = entrant_tables.make_feedback_tables(report, replay_arguments)
    elif export_format == "csv":
        return export.format_leaderboard_csv(report, top)
    elif export_format == "latex":
        tables = leaderboard_tables.make_leaderboard_tables(report, top)
    else:
        tables = leaderboard_tables.make_tournament_tables(report, leaderboard_tables.MAX_EXPORTED_COLUMNS, top)
    formatters = {"markdown": export.format_markdown, "html": export.render_html_page, "latex": latex.format_latex}
    return formatters[export_format](tables)


def _export_games(ladder_directory: Path, player: str | None) -> None:
    from arena.tournaments.results.queries import list_games
    from arena.tournaments.results.snapshot import BlockSelection
    from arena.tournaments.results.store import LadderStore

    with LadderStore.open(ladder_directory, blocks=BlockSelection([player] if player else [])) as store:
        for chunk in itertools.batched(list_games(store, player), _CSV_CHUNK_ROWS, strict=False):
            sys.stdout.buffer.write(format_csv(chunk).encode())


@add_settings_options(SiteSettings)
def run_site_command(values: SettingValues, ladder_directory: LadderArgument, as_json: JsonOption = False) -> None:
    """Write a stored tournament as web pages, which work offline and on any host.

    They contain no entrant's code, output, tracebacks or paths.
    """
    from arena.tournaments.reporting.table import ReportTable

    if "to" not in values:
        raise ArenaError("the output directory is missing: pass --to DIR")
    with output.show_progress("replays") as update_progress:
        site = tournaments.site(ladder_directory, progress=update_progress, **values)
    summary = f"Wrote {site['pages']:,} pages, {site['bytes'] / 1e6:.1f} MB in all. Open {site['index']}"
    output.print_result(site, as_json, lambda: [ReportTable("", notes=[*site["notes"], summary])])
