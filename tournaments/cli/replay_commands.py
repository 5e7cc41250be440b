"""The commands that show a game: watch and replay."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from arena.errors import ArenaError, make_unknown_name_error
from arena.tournaments.cli import output
from arena.tournaments.cli.options import ForceOption, LadderArgument, SettingValues, add_settings_options
from arena.tournaments.settings import GameSelection, WatchSettings

if TYPE_CHECKING:
    from arena.opponents.human import MovePrompt
    from arena.runtime.recording import Recording

_OutputPathsOption = Annotated[
    list[Path] | None,
    typer.Option("--to", metavar="FILE", help="write the game to a .png, .gif, .html, .acmi, .pgn or .csv; repeatable"),
]
_SpeedOption = Annotated[float, typer.Option(metavar="N", min=0.01, help="game seconds, or moves, shown per second")]


@add_settings_options(WatchSettings)
def run_watch_command(
    values: SettingValues,
    a: Annotated[str, typer.Argument(metavar="A", help="any player, or human to play yourself")],
    opponents: Annotated[
        list[str] | None, typer.Argument(metavar="B...", help="its opponent on each other side")
    ] = None,
    speed: _SpeedOption = 5.0,
    step: Annotated[bool, typer.Option("--step", help="one decision per Enter; print and breakpoint() work")] = False,
    output_paths: _OutputPathsOption = None,
    force: ForceOption = False,
) -> None:
    """Show a game in the terminal, or write it to a file."""
    from arena.tournaments import watching

    _check_output_paths(output_paths or (), force)
    players = [a, *(opponents or ())]
    has_human = "human" in map(str.lower, [*players, *values.get("versus", ())])
    if step or has_human:
        recording = _play_interactively(players, values, has_human)
        if not output_paths:
            return
    else:
        with contextlib.redirect_stdout(sys.stderr):  # The game may print.
            recording = watching.watch(*players, **values)
    _present_recording(recording, output_paths or (), speed, force)


@add_settings_options(GameSelection, exclude=("set", "sides"))
def run_replay_command(
    values: SettingValues,
    ladder_directory: LadderArgument,
    pair: Annotated[list[str] | None, typer.Argument(metavar="[A B...]", help="players of the game, by name")] = None,
    round_index: Annotated[int | None, typer.Option("--round", metavar="N", min=0, help="the round, from 0")] = None,
    swap: Annotated[bool, typer.Option("--swap", help=WatchSettings.model_fields["swap"].description)] = False,
    rotation: Annotated[int, typer.Option(metavar="N", help=WatchSettings.model_fields["rotation"].description)] = 0,
    loss: Annotated[str | None, typer.Option(metavar="NAME", help="find a game that this player lost")] = None,
    forfeit: Annotated[str | None, typer.Option(metavar="NAME", help="find a game that this player forfeited")] = None,
    player: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="export this player's transitions --to FILE.npz, or show only its --log"),
    ] = None,
    stage: Annotated[int, typer.Option(metavar="N", min=0, help="a stage of the knockout, from 1")] = 0,
    log: Annotated[bool, typer.Option("--log", help="list the moves, with what each player printed at each")] = False,
    speed: _SpeedOption = 5.0,
    output_paths: _OutputPathsOption = None,
    force: ForceOption = False,
) -> None:
    """Show a game of a stored tournament.

    The game is replayed from its stored actions, with no player's code. A game of your own must be named with --game.
    Exits with code 1 if the replay's result differs from the stored one.
    """
    from arena.tournaments import transitions, watching

    paths = output_paths or []
    if player is not None and not log:
        if len(paths) != 1 or any([pair, round_index is not None, swap, rotation, loss, forfeit, stage]):
            raise ArenaError("--player exports all the games of a player: give it one --to FILE.npz, and name no game")
        arrays = transitions.write_transitions(ladder_directory, player, paths[0], force=force, **values)
        output.make_console().print(f"Wrote {len(arrays['actions']):,} decisions of {player} to {paths[0]}.")
        return
    if any(path.suffix.lower() == ".npz" for path in paths):
        raise ArenaError("a .npz file contains the games of one player: name it with --player")
    _check_output_paths(paths, force)
    recording, mismatch = watching.replay(
        ladder_directory,
        *pair or filter(None, [player]),
        round=round_index,
        swap=swap,
        rotation=rotation,
        loss=loss,
        forfeit=forfeit,
        stage=stage,
        log=log,
        **values,
    )
    if log:
        _print_log(recording, player)
    if paths or not log:
        _present_recording(recording, paths, speed, force)
    if mismatch:
        print(f"warning: {mismatch}", file=sys.stderr)
        raise typer.Exit(1)
    print("The replay ends as the stored result says.")


def _print_log(recording: "Recording", player: str | None) -> None:
    """With `player`, the other players' output and the causes of forfeits are omitted."""
    from arena.tournaments.reporting.game_log import format_game_log

    if player is not None and player not in recording.names:
        raise make_unknown_name_error("player of this game", player, dict.fromkeys(recording.names))
    logs = [player_log for player_log in recording.logs if player in (None, player_log.name)]
    caption = recording.caption if player is None else recording.caption.partition(";")[0]
    lines = [f"{recording.title}, {caption}", format_game_log(logs, recording), f"{recording.verdict}."]
    output.make_console().print("\n".join(lines), soft_wrap=True)


def _check_output_paths(paths: Sequence[Path], force: bool) -> None:
    from arena.drawing.render import check_destination

    for path in paths:
        check_destination(path, force)


def _present_recording(recording: "Recording", paths: Sequence[Path], speed: float, force: bool) -> None:
    """Save the game to `paths`. With none, animate it if the output is a terminal, and print its last frame."""
    from rich.live import Live

    from arena.drawing.registry import create_renderer
    from arena.drawing.render import save

    console = output.make_console()
    if paths:
        for path in paths:
            save(recording, path, force=force)
        console.print(f"{recording.verdict} ({recording.caption}). Wrote {', '.join(map(str, paths))}.")
        return
    renderer = create_renderer(recording)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            start_time = time.monotonic()
            for frame_index, next_frame_time in enumerate(recording.times[1:]):
                deadline = start_time + next_frame_time / speed
                if time.monotonic() < deadline:  # Otherwise rendering is behind, and the frame is skipped.
                    live.update(renderer.draw_terminal(frame_index, console), refresh=True)
                    time.sleep(max(0.0, deadline - time.monotonic()))
    console.print(renderer.draw_terminal(renderer.last_index, console))


def _play_interactively(players: Sequence[str], values: SettingValues, has_human: bool) -> "Recording":
    """Play one game in this process, prompting for a human's moves, or else for Enter before each decision."""
    from arena.drawing.registry import create_renderer
    from arena.tournaments.cli.move_prompt import QUIT_KEY, prompt_for_move
    from arena.tournaments.watching import step_through

    console = output.make_console()

    def ask_human(prompt: "MovePrompt") -> int:
        return prompt_for_move(prompt, recording)

    for recording in step_through(*players, ask=ask_human, **values):
        for role, frame in recording.viewer_frames.items():  # The spectator's frame may show hidden information.
            console.print(create_renderer(recording).draw_prompt(frame, role, console))
        if not has_human:
            renderer = create_renderer(recording)
            console.print(renderer.draw_terminal(renderer.last_index, console))
        if not recording.reason and not has_human:
            with contextlib.suppress(EOFError):
                if input("Enter for the next decision, q to stop: ").strip().lower() == QUIT_KEY:
                    break
    return recording
