"""The commands that play and rate: tournament, match, new and check."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from arena import tournaments
from arena.errors import ArenaError, make_unknown_name_error
from arena.registry import load_game
from arena.shell_commands import format_command
from arena.tournaments.cli import output
from arena.tournaments.cli.leaderboard_commands import list_replay_arguments, print_tournament_report
from arena.tournaments.cli.options import (
    ForceOption,
    JsonOption,
    PlayerOption,
    SettingValues,
    TopOption,
    add_settings_options,
    format_options,
)
from arena.tournaments.settings import (
    DEFAULT_ROUNDS,
    CheckSettings,
    GameSelection,
    MatchSettings,
    PlaySettings,
    TournamentSettings,
)

if TYPE_CHECKING:
    from arena.tournaments.check_schema import GameDescription, PlayerCheck, PositionCheck
    from arena.tournaments.results.schema import Report

_PLAYER_HELP = (
    "a built-in name, FILE.py[:Name], module:Name, a checkpoint, a directory, LADDER:NAME or exec:COMMAND; "
    "LABEL= names it, and ,KEY=VALUE passes a parameter"
)


@add_settings_options(TournamentSettings, has_config_file=True)
def run_tournament_command(
    values: SettingValues,
    players: Annotated[list[str] | None, typer.Argument(metavar="[PLAYER]...", help=_PLAYER_HELP)] = None,
    player: PlayerOption = None,
    top: TopOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play a round robin, and print its leaderboard.

    With no players, the built-in ones play. Submissions from --field or an archive run in a sandbox. Any other
    player's code runs with your permissions, unless you pass --sandbox.
    """
    with output.show_tournament_progress() as update_display:
        report = tournaments.tournament(show=update_display, player=player, **values)
    ladder_directory = Path(values["out"]) if values.get("out") else None
    print_tournament_report(report, ladder_directory, as_json, top, lists_all_players=not ladder_directory)
    if player and "feedback" not in report:  # Raised last, so that a misspelt --player does not discard the results.
        raise make_unknown_name_error("player", player, [row["name"] for row in report["players"]])


@add_settings_options(MatchSettings, has_config_file=True)
def run_match_command(
    values: SettingValues,
    players: Annotated[list[str] | None, typer.Argument(metavar="A B...", help=_PLAYER_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Play one table, with a player for each side, and report which is stronger."""
    from arena.tournaments.reporting.entrant_tables import make_match_tables
    from arena.tournaments.reporting.table import ReportTable, Verbatim
    from arena.tournaments.results.store import DATABASE_FILE

    settings = MatchSettings.from_mapping(values)
    if not settings.players:
        raise ArenaError("a match takes a player for each side, and none was named")
    continues_ladder = settings.out is not None and (settings.out / DATABASE_FILE).exists()
    with output.show_tournament_progress() as update_display:
        report = tournaments.match(*values.pop("players"), show=update_display, **values)
    pair = report["pairs"][0]
    title = f"To see a game that {pair['a']} loses" if pair["losses"] else "To see a game"
    hint = ReportTable(title, notes=[Verbatim(_suggest_viewing_command(report, settings, continues_ladder))])
    output.print_result(report, as_json, lambda: [*make_match_tables(report), hint])


def _suggest_viewing_command(report: "Report", settings: MatchSettings, continues_ladder: bool) -> str:
    pair = report["pairs"][0]
    # `watch` would lack the settings that the match took from its ladder.
    if continues_ladder and (replay_arguments := list_replay_arguments(report, settings.out)):
        directory, *options = replay_arguments
        options += [f"--loss={pair['a']}"] if pair["losses"] else []
        names = [pair["a"], *(other["b"] for other in report["pairs"] if other["a"] == pair["a"])]
        return format_command("replay", [directory, *names], options)
    values = {"game": report["game"]}
    values |= {
        key: value for key, value in settings if key in settings.model_fields_set & PlaySettings.model_fields.keys()
    }
    played = {
        "set": {**report["settings"], **settings.set},
        "versus": settings.versus,
        "seed": report["seed"] or None,
        "rounds": None if report["rounds"] == DEFAULT_ROUNDS else report["rounds"],
    }
    options = ["--loss"] if pair["losses"] else []
    return format_command("watch", settings.players, [*options, *format_options(values | played)])


@add_settings_options(GameSelection)
def run_new_command(
    values: SettingValues,
    name: Annotated[Path, typer.Argument(metavar="NAME", help="the file to write; .py is appended")],
    role: Annotated[str | None, typer.Option(metavar="NAME", help="its side; by default the game's first")] = None,
    force: ForceOption = False,
) -> None:
    """Write a starter player to build on."""
    from arena.opponents.templates import write_player_template

    selection = GameSelection.from_mapping(values)
    path = write_player_template(name, load_game(selection.game, selection.set, selection.sides), role, force=force)
    command = format_command("check", [path], format_options(selection.model_dump() | {"role": role}))
    output.make_console().print(f"Wrote {path}. Try it:\n  {command}", soft_wrap=True)


@add_settings_options(CheckSettings)
def run_check_command(
    values: SettingValues,
    player: Annotated[str | None, typer.Argument(metavar="[PLAYER]", help=_PLAYER_HELP)] = None,
    as_json: JsonOption = False,
) -> None:
    """Test a player, and explain its faults. With no player, describe the game.

    Reports faults, speed, reproducibility, state that leaks between games, and the score against each built-in
    player. Exits with code 1 if the player forfeits a game.
    """
    from arena.tournaments.reporting.check_tables import make_check_tables, make_game_tables, make_position_tables

    if "positions" in values:
        with output.show_progress("positions") as update_progress:
            positions = cast("PositionCheck", tournaments.check(player, progress=update_progress, **values))
        output.print_result(positions, as_json, lambda: make_position_tables(positions))
        raise typer.Exit(1 if positions["forfeits"] else 0)
    with output.show_tournament_progress(live=False) as update_display:
        result = tournaments.check(player, show=update_display, **values)
    if player is None:
        output.print_result(result, as_json, lambda: make_game_tables(cast("GameDescription", result)))
        return
    check = cast("PlayerCheck", result)
    output.print_result(check, as_json, lambda: make_check_tables(check))
    if check["forfeits"]:
        raise typer.Exit(1)
