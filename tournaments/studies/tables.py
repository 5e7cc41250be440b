"""A study's results as tables."""

from typing import Any

from arena.tournaments.reporting.formatting import format_count
from arena.tournaments.reporting.leaderboard_tables import make_tournament_tables
from arena.tournaments.reporting.table import ReportTable

Row = dict[str, Any]
_MIN_BOOTSTRAP_SEEDS = 5
_MAX_LISTED_PAIRS = 15  # With more, only the first arm's comparisons are listed.


def make_study_tables(study: Row) -> list[ReportTable]:
    """Return the tables of a study's report, from the contents of study.json."""
    unit, budget = next(iter(study["budget"].items()))
    method = (
        f"{format_count(len(study['seeds']), 'seed')} of {budget:,} {unit} for each arm, "
        f"with the {study['preset']} settings. "
        f"Each run's best checkpoint plays {study['rounds']:,} held-out rounds. Rates are in percent, and "
        "intervals are 95% across seeds. IQM is the mean of the middle half of the seeds, with a bootstrap interval."
    )
    if 1 < len(study["seeds"]) < _MIN_BOOTSTRAP_SEEDS:
        method += f" With fewer than {_MIN_BOOTSTRAP_SEEDS} seeds, that interval is too narrow."
    tables = [ReportTable(study["title"], notes=[method])]
    for test in study["tests"]:
        tables += _make_test_tables(study, test)
    tables.append(_make_learning_table(study))
    primary_metric = "return" if study["scored_by"] == "return" else "wins"
    for key, metric_label in (
        ("comparisons", f"the {primary_metric}"),
        ("area_comparisons", "the area under the curve"),
    ):
        if study[key]:
            tables.append(
                _make_comparison_table(study[key], f"{metric_label}: {study['tests'][0]}", primary_metric == "wins")
            )
    if study["paper"] and study["paper"]["figures"]:
        tables.append(_make_paper_table(study))
    if round_robin := study["round_robin"]:
        leaderboard_tables = [
            table for table in make_tournament_tables(round_robin, 12) if not table.title.startswith("Measures")
        ]
        entered = {player["name"] for player in round_robin["players"]}
        if excluded_arms := {
            run["arm"]: None for run in study["runs"] if f"{run['arm']} #{run['seed']}" not in entered
        }:
            leaderboard_tables[-1].notes.append(f"Left out, for another decision_interval: {', '.join(excluded_arms)}.")
        tables += leaderboard_tables
    return tables


def _format_value(value: float | None, is_rate: bool) -> str:
    if value is None:
        return "-"
    if is_rate:
        return f"{100 * value:.1f}"
    digits = 3 if 0 < abs(value) < 1 else 1 if abs(value) < 100 else 0
    return f"{value:,.{digits}f}"


def _format_interval(row: Row, key: str, is_rate: bool) -> str:
    bounds = row[f"{key}_low"], row[f"{key}_high"]
    return "-" if bounds[0] is None else " to ".join(_format_value(bound, is_rate) for bound in bounds)


def _format_estimate(row: Row, key: str, is_rate: bool) -> list[str]:
    return [_format_value(row[key], is_rate), _format_interval(row, key, is_rate)]


def _format_arm_name(arm: Row) -> str:
    return f"{arm['name']} *" if arm["untrained"] else str(arm["name"])


def _make_test_tables(study: Row, test: str) -> list[ReportTable]:
    is_win_rate = study["scored_by"] != "return"
    arms = study["arms"]
    primary_metric = "wins" if is_win_rate else "return"
    notes = []
    rows = [
        [
            _format_arm_name(arm),
            *_format_estimate(arm["tests"][test], primary_metric, is_win_rate),
            *_format_estimate(arm["tests"][test], "iqm", is_win_rate),
            _format_value(arm["tests"][test]["score"], True),
        ]
        for arm in arms
    ]
    if untrained := [f"{arm['name']} on {format_count(arm['untrained'], 'seed')}" for arm in arms if arm["untrained"]]:
        notes.append(f"* The best checkpoint is the untrained one, from before any learning: {', '.join(untrained)}.")
    if not_updated := dict.fromkeys(run["arm"] for run in study["runs"] if not run["updated"]):
        notes.append(f"The budget ended before the first update in runs of: {', '.join(not_updated)}.")
    title = f"Test: {test}, against {study['opponents'][test]}"
    if test in study["one_start"]:
        title += " (one fixed start)"
        notes.append("Every round of this test has the same initial state, so it says nothing of any other.")
    tables = [ReportTable(title, ["arm", primary_metric, "interval", "IQM", "its interval", "score"], rows, notes)]
    if measures := study["measures"]:
        rows = [
            [
                _format_arm_name(arm),
                *(_format_value(arm["tests"][test][key], measure["is_rate"]) for key, measure in measures.items()),
            ]
            for arm in arms
        ]
        tables.append(
            ReportTable(f"Its measures: {test}", ["arm", *(measure["label"] for measure in measures.values())], rows)
        )
    return tables


def _format_convergence(arm: Row, key: str, seeds: int) -> str:
    if not arm["converged_seeds"]:
        return "never"
    text = f"{arm[f'converged_{key}']:,.0f}"
    return text if arm["converged_seeds"] == seeds else f"over {text}"


def _make_learning_table(study: Row) -> ReportTable:
    seeds = len(study["seeds"])
    is_win_rate = study["scored_by"] != "return"
    rows = [
        [
            arm["name"],
            *_format_estimate(arm, "area", is_win_rate),
            f"{arm['converged_seeds']} of {seeds}",
            _format_convergence(arm, "steps", seeds),
            _format_value(arm["seconds"], False),
        ]
        for arm in study["arms"]
    ]
    notes = [
        f"Every curve is measured against {study['against']}, under the first test's settings, on separate rounds. "
        "The area is its mean height. A run has converged once it keeps nine tenths of its gain in win rate, if that "
        "is five points or more. One that never does counts with its whole length."
    ]
    if incomparable_arms := [arm["name"] for arm in study["arms"] if not arm["is_comparable"]]:
        notes.append(
            f"These were measured against opponents of their own, and do not compare: {', '.join(incomparable_arms)}."
        )
    return ReportTable("Learning", ("arm", "area", "interval", "converged", "after steps", "seconds"), rows, notes)


def _make_comparison_table(comparisons: list[Row], metric_label: str, is_rate: bool) -> ReportTable:
    notes = [
        f"Each p is corrected for the {format_count(len(comparisons), 'pair')} by Holm's method, and counts under 0.05."
    ]
    if len(comparisons) > _MAX_LISTED_PAIRS:
        comparisons = [comparison for comparison in comparisons if comparison["a"] == comparisons[0]["a"]]
        notes.append("Only the first arm's pairs are shown. study.json has them all.")
    rows = [
        [
            comparison["a"],
            comparison["b"],
            f"{100 * comparison['difference']:+.1f}" if is_rate else f"{comparison['difference']:+.3f}",
            "-" if comparison["p_holm"] is None else f"{comparison['p_holm']:.3f}",
            f"{'a' if comparison['difference'] > 0 else 'b'} is better"
            if comparison["told_apart"]
            else "cannot tell them apart",
        ]
        for comparison in comparisons
    ]
    return ReportTable(
        f"Welch's test on {metric_label}", ("a", "b", "a - b", "p", "verdict"), rows, notes, text_columns=(0, 1, 4)
    )


def _make_paper_table(study: Row) -> ReportTable:
    paper = study["paper"]
    test = study["tests"][0]
    rows = []
    metrics = {"wins": ("wins", True), "score": ("score", True), "return": ("return", False)}
    metrics |= {key: (measure["label"], measure["is_rate"]) for key, measure in study["measures"].items()}
    metrics |= {"converged_episodes": ("converged: episodes", False)}
    metrics = {
        key: metric for key, metric in metrics.items() if any(key in values for values in paper["figures"].values())
    }
    for arm in study["arms"]:
        published = paper["figures"].get(arm["name"], {})
        measured = arm["tests"][test]
        converged = {"converged_episodes": _format_convergence(arm, "episodes", len(study["seeds"]))}
        rows.append(
            [arm["name"], "paper", *(_format_value(published.get(key), metric[1]) for key, metric in metrics.items())]
        )
        cells = (converged.get(key) or _format_value(measured.get(key), metric[1]) for key, metric in metrics.items())
        rows.append([_format_arm_name(arm), "ours", *cells])
    columns = ["arm", "", *(metric[0] for metric in metrics.values())]
    notes = [f"Source: {paper['cite']}.", *paper["notes"]]
    return ReportTable(f"Beside the paper: {test}", columns, rows, notes, text_columns=(0, 1))
