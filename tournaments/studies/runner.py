"""Running a study: train, test on held-out initial states, compare, and write the report."""

import collections
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from arena.agents.settings import is_custom_algorithm
from arena.file_io import lock_directory, require_empty_directory
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.sources.spec_parser import split_spec
from arena.tournaments.registration.entrants import split_lineups
from arena.tournaments.reporting.entrant_tables import list_entrant_pairs
from arena.tournaments.results.schema import Report
from arena.tournaments.runner import run_tournament
from arena.tournaments.settings import MatchSettings, StudySettings, TournamentSettings
from arena.tournaments.studies import statistics
from arena.tournaments.studies.inputs import check_stored_runs
from arena.tournaments.studies.jobs import train_jobs
from arena.tournaments.studies.report import write_report
from arena.tournaments.studies.statistics import NON_NEGATIVE_BOUNDS, RATE_BOUNDS, UNBOUNDED
from arena.tournaments.studies.study_config import Study, StudyTest
from arena.tournaments.studies.study_directory import DESIGN_FILENAME, TrainingJob, plan_jobs

Row = dict[str, Any]
_ROUND_ROBIN_ROUNDS = 200


def run_study(name: str, settings: StudySettings, progress: Callable[[float, float], None] | None) -> Row:
    """Train and test every arm of a study, resuming any stored runs, and write its report.

    Args:
        name: The path of a study file, or the name of a shipped study.
        settings: The command's settings.
        progress: Called with the number of finished runs and the total.

    Returns:
        The contents of study.json.

    Raises:
        ArenaError: If the study file is invalid, or its stored runs used other settings or inputs.
    """
    study = Study(name, settings)
    if not (study.output_directory / DESIGN_FILENAME).exists():
        require_empty_directory(study.output_directory)
    with lock_directory(study.output_directory):
        try:
            check_stored_runs(study)
            jobs = plan_jobs(study)
            results = train_jobs(study, jobs, progress or (lambda done, total: None))
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"Finished runs are in {study.output_directory}. Run the same command again to resume.")
            raise
        document = _make_report(
            study, [_test_run(study, job, result) for job, result in zip(jobs, results, strict=True)]
        )
        check_stored_runs(study)  # The tests use the game and the opponents too.
        write_report(study, document)
    return document


def _make_report(study: Study, runs: list[Row]) -> Row:
    by_arm = {arm: [run for run in runs if run["arm"] == arm] for arm in study.arms}
    first_test = next(iter(study.tests))
    primary_metric = _get_primary_metric(study)
    return {
        "title": study.design.title,
        "game": study.game.name,
        "scored_by": "return" if primary_metric == "return" else "result",
        "measures": {name: measure._asdict() for name, measure in study.game.measures.items()},
        "preset": study.settings.preset,
        "budget": study.budget,
        "seeds": list(study.seeds),
        "rounds": study.rounds,
        "against": _shorten_spec(study.first_test.against),
        "tests": list(study.tests),
        "opponents": {name: _shorten_spec(test.against) for name, test in study.tests.items()},
        "one_start": [
            name for name, test in study.tests.items() if study.create_game_config(test.rules).has_single_initial_state
        ],
        "arms": [_summarise_arm(study, arm, arm_runs) for arm, arm_runs in by_arm.items()],
        "comparisons": _compare_arms(by_arm, lambda run: run["tests"][first_test][primary_metric]),
        "area_comparisons": _compare_arms(by_arm, lambda run: run["area"] if run["is_comparable"] else None),
        "round_robin": _play_round_robin(study, runs),
        "paper": study.design.paper and study.design.paper.model_dump(),
        "runs": runs,
        "report": str(study.output_directory / "report.md"),
    }


def _get_primary_metric(study: Study) -> str:
    return "return" if study.create_game_config(study.first_test.rules).properties.scored_by == "return" else "wins"


def _get_metric_bounds(study: Study) -> dict[str, tuple[float, float]]:
    """Return the bounds of each metric that a test reports."""
    measures = {name: study.game.get_measure_bounds(name) for name in study.game.measures}
    return (
        {"wins": RATE_BOUNDS, "score": RATE_BOUNDS}
        | ({"return": UNBOUNDED} if _get_primary_metric(study) == "return" else {})
        | measures
    )


def _test_run(study: Study, job: TrainingJob, result: Row) -> Row:
    """Return a run's summary, with its best checkpoint's metrics in each test."""
    settings = job.stages[-1]
    curve = result["curve"]
    unit = next(iter(study.budget))
    code = settings["algo"] if is_custom_algorithm(settings["algo"]) else settings["network"]
    player = f"{code}@" if code else ""
    player += str((study.output_directory / job.directory).absolute())
    policy_settings = study.get_policy_settings(settings)
    converged = statistics.find_convergence(curve)
    is_from_scratch = len(job.stages) == 1 and not settings["from"]
    update_steps = [row["steps"] for row in curve if row["loss"] is not None]
    return {
        "arm": job.arm,
        "seed": job.seed,
        "player": player,
        "pace": policy_settings,
        "tests": {name: _play_test(study, test, player, policy_settings) for name, test in study.tests.items()},
        "updated": bool(update_steps),
        "untrained": not update_steps or (is_from_scratch and result["best"]["steps"] < update_steps[0]),
        # The runs of a format 1 study were evaluated only against their training opponents.
        "is_comparable": settings["yardstick"] == [study.first_test.against] and settings["target"] == study.target,
        "area": statistics.compute_area_under_curve(
            curve, unit, "score" if _get_primary_metric(study) == "return" else "wins"
        ),
        **{f"converged_{key}": converged and converged[key] for key in ("steps", "episodes")},
        **{key: result[key] for key in ("steps", "episodes", "seconds", "curve")},
    }


def _play_test(study: Study, test: StudyTest, player: str, policy_settings: Row) -> Row:
    rounds = (
        1
        if study.game.declares_all_properties and study.create_game_config(test.rules).has_single_initial_state
        else study.rounds
    )
    settings = {
        **study.game_settings,
        **study.player_limits,
        "players": study.order_players(f"learner={player}", test),
        "set": test.rules | policy_settings,
        "target": study.target,
        "rounds": rounds,
    }
    report = run_tournament(MatchSettings.from_mapping(settings), lambda _: None)
    pairs = list_entrant_pairs(report, "learner")
    first_pair: Mapping[str, Any] = pairs[0]  # At one table, its return and the measures are the same in every pair.
    learner = next(row for row in report["players"] if row["name"] == "learner")
    return {key: first_pair[key] for key in _get_metric_bounds(study)} | {
        "wins": learner.get("firsts", learner["wins"]) / report["games"],
        "score": sum(pair["score"] for pair in pairs) / len(pairs),
    }


def _summarise_arm(study: Study, arm: str, runs: list[Row]) -> Row:
    primary_metric = _get_primary_metric(study)
    tests = dict[str, Row]()
    for name in study.tests:
        tests[name] = statistics.compute_interquartile_mean("iqm", [run["tests"][name][primary_metric] for run in runs])
        for key, bounds in _get_metric_bounds(study).items():
            tests[name] |= statistics.compute_mean(key, [run["tests"][name][key] for run in runs], bounds)
    summary = {"name": arm, "tests": tests, "untrained": sum(run["untrained"] for run in runs)}
    summary["is_comparable"] = all(run["is_comparable"] for run in runs)
    summary["converged_seeds"] = sum(run["converged_steps"] is not None for run in runs)
    for key in ("steps", "episodes"):  # A seed that never converged counts with its run's length, a lower bound.
        costs = [run[key] if run[f"converged_{key}"] is None else run[f"converged_{key}"] for run in runs]
        summary |= statistics.compute_mean(f"converged_{key}", costs, NON_NEGATIVE_BOUNDS)
    summary |= statistics.compute_mean("area", [run["area"] for run in runs], _get_metric_bounds(study)[primary_metric])
    return summary | statistics.compute_mean("seconds", [run["seconds"] for run in runs], NON_NEGATIVE_BOUNDS)


def _compare_arms(by_arm: dict[str, list[Row]], get_metric: Callable[[Row], float | None]) -> list[Row]:
    values_by_arm: dict[str, Any] = {arm: [get_metric(run) for run in runs] for arm, runs in by_arm.items()}
    pairs = itertools.combinations((arm for arm, values in values_by_arm.items() if None not in values), 2)
    return statistics.apply_holm_correction(
        [{"a": a, "b": b} | statistics.run_welch_test(values_by_arm[a], values_by_arm[b]) for a, b in pairs]
    )


def _play_round_robin(study: Study, runs: list[Row]) -> Report | None:
    """Play the runs against each other or, in an asymmetric game, against the other sides' scripted players.

    All entrants must share their policy settings, so only the runs with the most common ones enter.
    """
    game = study.game
    policy_settings = dict(collections.Counter(tuple(run["pace"].items()) for run in runs).most_common(1)[0][0])
    players = [f"{run['arm']} #{run['seed']}={run['player']}" for run in runs if run["pace"] == policy_settings]
    lineups = {study.role: players}
    if not game.symmetric:
        for side in game.list_opposing_sides(study.role):
            scripted_players = get_player_registry(game).players[side]
            lineups[side] = [name for name, player in scripted_players.items() if not player.is_slow]
    elif len(players) < game.side_count:
        return None
    shared = {**study.game_settings, "set": study.first_test.rules | policy_settings, "target": study.target}
    rounds = min(study.rounds, _ROUND_ROBIN_ROUNDS)
    settings = {**shared, **split_lineups(game, lineups), "rounds": rounds, "workers": study.settings.workers}
    return run_tournament(TournamentSettings.from_mapping(settings | study.player_limits), lambda _: None)


def _shorten_spec(spec: str) -> str:
    """Return a player's spec without the directories of its path. Its parameters, which may have slashes, are kept."""
    parameter_text = split_spec(spec, Path.cwd()).parameter_text
    suffix = "" if parameter_text is None else f",{parameter_text}"
    return Path(spec.removesuffix(suffix)).name + suffix
