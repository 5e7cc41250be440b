"""Matchmaking, execution, stored results, leaderboards, studies and the command line.

Each function here is a command of `arena`: its keywords are the command's flags, and it returns the command's JSON.
Bad input raises `arena.ArenaError`.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arena.errors import ArenaError
from arena.tournaments.check_schema import GameDescription, PlayerCheck, PositionCheck
from arena.tournaments.progress import ProgressCallback, TournamentProgress, UpdateCallback
from arena.tournaments.results.schema import History, Report, SiteSummary

__all__ = ["check", "generations", "history", "leaderboard", "match", "site", "study", "tournament"]

PathArgument = str | os.PathLike[str]


def tournament(
    players: Sequence[object] | Mapping[str, object] = (),
    *,
    player: str | None = None,
    progress: ProgressCallback | None = None,
    show: UpdateCallback | None = None,
    **settings: object,
) -> Report:
    """Play a round robin.

    Args:
        players: Names, paths, functions, classes or partials; or a mapping of labels to them, which `versus` also
            takes. Defaults to the game's built-in players.
        player: The entrant for which the report has `feedback`.
        progress: Called a few times a second with the numbers of played and scheduled games.
        show: Called at the same times with a `TournamentProgress`, which can also give the current standings.
        **settings: The other flags of `arena tournament`.

    Returns:
        The report, as `--json` prints it.

    Raises:
        ArenaError: If a setting is invalid, an entrant does not load or has changed, or the game fails.
    """
    from arena.tournaments.runner import run_tournament
    from arena.tournaments.settings import TournamentSettings

    tournament_settings = TournamentSettings.from_mapping({"players": players, **settings})
    ladder_directory = tournament_settings.out
    feedback_directory = tournament_settings.feedback_to
    if feedback_directory and not ladder_directory:
        raise ArenaError("--feedback-to is written from a ladder: also pass --out DIR")
    report = run_tournament(tournament_settings, _combine_callbacks(progress, show), player)
    if feedback_directory and ladder_directory:
        from arena.tournaments.reporting.feedback_files import write_feedback

        report["feedback_files"] = write_feedback(ladder_directory, feedback_directory)
    return report


def match(
    a: object,
    b: object = None,
    *others: object,
    progress: ProgressCallback | None = None,
    show: UpdateCallback | None = None,
    **settings: object,
) -> Report:
    """Play one table: a player for each side.

    Args:
        a: A name, a path, a function, a class or a partial; or a pair `(label, player)`. In an asymmetric game it
            plays the first side.
        b: Its opponent.
        *others: The players of any further sides, in order. `versus` fills the seats that remain.
        progress: Called a few times a second with the numbers of played and scheduled games.
        show: Called at the same times with a `TournamentProgress`, which can also give the current standings.
        **settings: The other flags of `arena match`. `sprt=(elo0, elo1)` stops the match as soon as a sequential
            probability ratio test accepts one of the two Elo differences.

    Returns:
        The report, as `--json` prints it.

    Raises:
        ArenaError: If a setting is invalid, a player does not load or has changed, or the game fails.
    """
    from arena.tournaments.runner import run_tournament
    from arena.tournaments.settings import MatchSettings

    players = [player for player in (a, b, *others) if player is not None]
    match_settings = MatchSettings.from_mapping({"players": players, **settings})
    return run_tournament(match_settings, _combine_callbacks(progress, show))


def leaderboard(
    folder: PathArgument,
    *,
    anchor: str | None = None,
    player: str | None = None,
    restore: str | Sequence[str] = (),
    feedback_to: PathArgument | None = None,
    format: str = "markdown",
    to: PathArgument | None = None,
    top: int | None = None,
    force: bool = False,
) -> Report:
    """Return the report of a stored tournament.

    Args:
        folder: The ladder's directory.
        anchor: The player whose Elo is 0 in this report. Defaults to the ladder's; an empty string selects the mean.
        player: The entrant for which the report has `feedback`.
        restore: Retired versions to reactivate first, each as `NAME@N`.
        feedback_to: A directory in which to write a file of feedback for each entrant.
        format: The format of those files, `markdown` or `html`.
        to: A .pdf or .svg file in which to draw the cross-table as a heat map.
        top: The number of leaders in that heat map. Defaults to all players.
        force: Whether to overwrite `to`, and files of feedback that have been edited.

    Returns:
        The report, as `--json` prints it.

    Raises:
        ArenaError: If the ladder is missing or damaged, or has no such entrant or version, or a file would be
            overwritten without `force=True`.
    """
    from arena.tournaments.ladder_report import read_report
    from arena.tournaments.reporting.cross_table_figure import check_figure_path, write_cross_table_figure
    from arena.tournaments.results.store import LadderStore

    if to:
        check_figure_path(Path(to), force)
    if restore:
        from arena.tournaments.registration.versions import restore_versions

        restore_versions(Path(folder), [restore] if isinstance(restore, str) else restore)
    with LadderStore.open(Path(folder)) as store:
        report = read_report(store, anchor, player)
    if feedback_to:
        from arena.tournaments.reporting.feedback_files import write_feedback

        report["feedback_files"] = write_feedback(
            Path(folder), Path(feedback_to), file_format=format, anchor=anchor, force=force
        )
    if to:
        write_cross_table_figure(report, Path(to), top)
    return report


def history(folder: PathArgument) -> History:
    """List every version of every entrant of a stored tournament.

    Args:
        folder: The ladder's directory.

    Returns:
        What `arena leaderboard --history --json` prints.

    Raises:
        ArenaError: If the ladder is missing or damaged.
    """
    from arena.tournaments.results.queries import read_history
    from arena.tournaments.results.store import LadderStore

    with LadderStore.open(Path(folder)) as store:
        return {"history": read_history(store)}


def site(
    folder: PathArgument, *, to: PathArgument, progress: ProgressCallback | None = None, **settings: object
) -> SiteSummary:
    """Write a stored tournament as static HTML pages.

    Args:
        folder: The ladder's directory.
        to: The output directory.
        progress: Called periodically with the completed and the total amount of work.
        **settings: The other flags of `arena site`.

    Returns:
        What `arena site --json` prints.

    Raises:
        ArenaError: If the ladder is missing or damaged, or `to` would be overwritten without `force=True`.
    """
    from arena.tournaments.reporting.static_site import write_site
    from arena.tournaments.settings import SiteSettings

    return write_site(Path(folder), SiteSettings.from_mapping({"to": to, **settings}), progress or (lambda *_: None))


def generations(run: Mapping[str, Any], *, progress: ProgressCallback | None = None) -> Report:
    """Play a round robin among some snapshots of a self-play run.

    Args:
        run: The result of `train`.
        progress: Called a few times a second with the numbers of played and scheduled games.

    Returns:
        The report, as `--json` prints it.

    Raises:
        ArenaError: If the run has fewer than two snapshots, or one does not load.
    """
    from arena.registry import load_game
    from arena.runtime.sandbox_policy import SandboxSettings
    from arena.tournaments.registration.entrants import split_lineups

    settings = run["settings"]
    snapshots_by_side = run["generations"]
    rules = settings["set"] | settings["evaluate_set"]
    game = load_game(settings["game"], rules, settings["sides"])
    lineups = {}
    for side, snapshots in snapshots_by_side.items():
        prefix = f"{side} " if len(snapshots_by_side) > 1 else ""
        lineups[side] = [f"{prefix}{steps}={spec}" for steps, spec in snapshots.items()]
    if game.symmetric:
        (specs,) = lineups.values()
        baseline_count = int(1 < len(specs) < game.side_count)  # Too few for a table, so the first fills its seats.
        lineups = dict(zip(game.sides, (specs[baseline_count:], specs[:baseline_count]), strict=False))
    entrants = split_lineups(game, lineups)
    return tournament(
        entrants["players"],
        versus=entrants["versus"],
        rounds=None if game.is_compiled else settings["evaluate_rounds"] // 2 + 1,
        set=rules,
        progress=progress,
        **{key: settings[key] for key in ("game", "sides", "seed", "target", "opening", *SandboxSettings.model_fields)},
    )


def check(
    player: object = None,
    *,
    progress: ProgressCallback | None = None,
    show: UpdateCallback | None = None,
    **settings: object,
) -> PlayerCheck | PositionCheck | GameDescription:
    """Test a player under a tournament's limits, for forfeits, speed, determinism, leaked state and strength.

    Args:
        player: A name, a path, a function or a class. If it is None, the game is described instead.
        progress: Called a few times a second with the numbers of played and scheduled games.
        show: Called at the same times with a `TournamentProgress`, which can also give the current standings.
        **settings: The other flags of `arena check`. `positions=FILE` measures the error rate on that file instead.

    Returns:
        What `arena check --json` prints.

    Raises:
        ArenaError: If a setting is invalid, the player does not load, or the game fails.
    """
    from arena.tournaments.diagnostics import check_player, describe_game
    from arena.tournaments.settings import CheckSettings

    check_settings = CheckSettings.from_mapping(settings)
    if check_settings.positions:
        from arena.tournaments.position_check import check_positions

        return check_positions(player, check_settings, _combine_callbacks(progress, show))
    if player is None:
        return describe_game(check_settings)
    return check_player(player, check_settings, _combine_callbacks(progress, show))


def study(design: PathArgument, *, progress: ProgressCallback | None = None, **settings: object) -> dict[str, Any]:
    """Compare training configurations over several seeds.

    Args:
        design: A TOML file, or `duel`, `evasion`, `duel-ablation` or `evasion-ablation`.
        progress: Called periodically with the completed and the total amount of work.
        **settings: The other flags of `arena study`.

    Returns:
        The contents of study.json.

    Raises:
        ArenaError: If the design or a setting is invalid, or differs from that of the study in `out`.
    """
    from arena.tournaments.settings import StudySettings
    from arena.tournaments.studies.runner import run_study

    return run_study(os.fspath(design), StudySettings.from_mapping(settings), progress)


def _combine_callbacks(progress: ProgressCallback | None, show: UpdateCallback | None) -> UpdateCallback:
    def on_update(update: TournamentProgress) -> None:
        if progress:
            progress(update.done, update.total)
        if show:
            show(update)

    return on_update
