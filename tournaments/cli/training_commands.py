"""The commands that train: train, exploit and study."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from arena import agents, tournaments
from arena.agents.results import TrainResult
from arena.agents.settings import EXPLOIT_EXCLUDED_SETTINGS, TrainSettings
from arena.registry import load_game
from arena.shell_commands import format_command
from arena.tournaments.cli import output
from arena.tournaments.cli.options import JsonOption, SettingValues, add_settings_options, format_options
from arena.tournaments.reporting.formatting import format_score
from arena.tournaments.reporting.table import ReportTable, Verbatim
from arena.tournaments.settings import StudySettings

if TYPE_CHECKING:
    from arena.agents.results import TrainingProgress


@add_settings_options(TrainSettings, has_config_file=True)
def run_train_command(values: SettingValues, as_json: JsonOption = False) -> None:
    """Train a policy against fixed opponents or by self-play.

    The run's directory is then a player. Self-play ends with a leaderboard of its snapshots.
    """
    from arena.tournaments.reporting.leaderboard_tables import count_cross_table_columns, make_tournament_tables
    from arena.tournaments.reporting.training_tables import make_training_table

    with _show_training_progress() as update_display:
        run = agents.train(progress=update_display, **values)
    tables = [make_training_table(run)]
    if run["generations"]:
        with output.show_progress("games between snapshots") as update_progress:
            run["leaderboard"] = tournaments.generations(run, progress=update_progress)
        tables += make_tournament_tables(run["leaderboard"], count_cross_table_columns(output.make_console().width))
    tables.append(ReportTable("To evaluate it on held-out games", notes=[Verbatim(_suggest_evaluation_command(run))]))
    output.print_result(run, as_json, lambda: tables)


@add_settings_options(TrainSettings, exclude=(*EXPLOIT_EXCLUDED_SETTINGS, "role"), has_config_file=True)
def run_exploit_command(
    values: SettingValues,
    player: Annotated[str, typer.Argument(metavar="PLAYER", help="the fixed player to exploit")],
    role: Annotated[str | None, typer.Option(metavar="NAME", help="its role; by default the game's first")] = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="held-out rounds on which a response is scored")] = 1000,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="only exact, learned, search, lookahead, mcts or champion; repeatable"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find a best response to a player, and score it.

    One response is learned, and is saved only with --out. Where the game can be simulated, others search.
    The best is scored on fresh games, as a lower bound. In a small OpenSpiel game the exploitability is exact.
    """
    from arena.tournaments.reporting.training_tables import make_exploit_table

    values |= {"rounds": rounds, "method": method or ()}
    if role:
        values["role"] = role
    with _show_training_progress() as update_display:
        result = agents.exploit(player, progress=update_display, **values)
    output.print_result(result, as_json, lambda: [make_exploit_table(result)])


@add_settings_options(StudySettings)
def run_study_command(
    values: SettingValues,
    design: Annotated[
        str, typer.Argument(metavar="STUDY", help="duel, evasion, duel-ablation, evasion-ablation, or FILE.toml")
    ],
    as_json: JsonOption = False,
) -> None:
    """Compare training configurations over several seeds.

    Writes report.md with its charts, study.json and CSV tables. Repeating the command resumes the study.
    """
    from arena.tournaments.studies.tables import make_study_tables

    with output.show_progress("runs") as update_progress:
        study = tournaments.study(design, progress=update_progress, **values)
    output.print_result(
        study, as_json, lambda: [*make_study_tables(study), ReportTable(f"The whole report: {study['report']}")]
    )


@contextlib.contextmanager
def _show_training_progress() -> Iterator[Callable[["TrainingProgress"], None]]:
    with output.show_progress("") as update_progress:
        yield lambda progress: update_progress(progress.done, 1, _describe_training_progress(progress))


def _describe_training_progress(progress: "TrainingProgress") -> str:
    latest = progress.latest
    if "searched" in latest:
        return f"{latest['searched']:,} rounds searched"
    parts = [f"{progress.steps / 1e6:.1f}M steps"]
    if latest["wins"] is not None:
        metric = "return" if progress.scored_by == "return" else "score"
        parts += [f"wins {latest['wins']:.0%}", f"{metric} {format_score(latest['score'], progress.scored_by)}"]
    if latest["elo"] is not None:
        parts.append(f"Elo {latest['elo']:+.0f}")
    return "  ".join(parts)


def _suggest_evaluation_command(run: TrainResult) -> str:
    """Return the command that plays the run's best checkpoint against the built-in players."""
    settings = run["settings"]
    game = load_game(settings["game"], settings["set"], settings["sides"])
    values = {"game": settings["game"], "sides": settings["sides"]}
    if run["role"] in game.extras:
        return format_command("tournament", options=[f"--target={run['player']}", *format_options(values)])
    rules = settings["set"]
    if game.presets:  # The check uses the default preset, except for the settings that the policy depends on.
        trained = game.configure(rules).model_dump()
        defaults = game.configure({}).model_dump()
        rules = {key: trained[key] for key in game.policy_settings if key in rules or trained[key] != defaults[key]}
    values |= {"role": None if run["role"] == game.entry_roles[0] else run["role"], "set": rules}
    return format_command("check", [run["player"]], format_options(values))
