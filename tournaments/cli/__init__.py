"""The `arena` command. Each subcommand parses its arguments, calls the library and prints the result."""

import os
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from arena.errors import ArenaError, GameAborted
from arena.tournaments.cli import (
    info_commands,
    leaderboard_commands,
    replay_commands,
    tournament_commands,
    training_commands,
)
from arena.tournaments.cli.options import Command, PanelCommand

_COMMANDS: dict[str, Command] = {
    "list": info_commands.run_list_command,
    "tournament": tournament_commands.run_tournament_command,
    "match": tournament_commands.run_match_command,
    "leaderboard": leaderboard_commands.run_leaderboard_command,
    "site": leaderboard_commands.run_site_command,
    "new": tournament_commands.run_new_command,
    "check": tournament_commands.run_check_command,
    "watch": replay_commands.run_watch_command,
    "replay": replay_commands.run_replay_command,
    "train": training_commands.run_train_command,
    "exploit": training_commands.run_exploit_command,
    "study": training_commands.run_study_command,
    "bench": info_commands.run_bench_command,
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"arena {metadata.version('selfplay-arena')}")
        raise typer.Exit


def _create_app() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def parse_global_options(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
        ] = False,
    ) -> None:
        """An arena for multi-agent self-play: tournaments, training and leaderboards."""

    for name, function in _COMMANDS.items():
        app.command(name, cls=PanelCommand)(function)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, by default `sys.argv`. Return the exit code: 2 on bad usage or input, 130 on Ctrl-C."""
    argv = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    command = typer.main.get_command(_create_app())
    try:
        with command.make_context("arena", argv) as context:
            command.invoke(context)
        sys.stdout.flush()
    except typer.Exit as exit_request:
        return exit_request.exit_code
    except GameAborted:
        pass
    except KeyboardInterrupt as interrupt:
        print("\nStopped.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ArenaError, OSError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        print(*(f"error: {line}" for line in message.splitlines()), sep="\n", file=sys.stderr)
        return 2
    return 0
