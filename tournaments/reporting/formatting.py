"""Format a report's values as text, consistently in every table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from arena.settings import MAX_MOVES
from arena.tournaments.results.schema import PairRow, Report

SINGLE_INITIAL_STATE_NOTE = (
    "Every round has the same initial state, so repeated rounds are not independent and give no interval."
)
COUNT_KEYS = ("wins", "draws", "losses")


class ReportedInterval(NamedTuple):
    """An estimate and its 95% interval. A value that is infinite, or that the games cannot support, is None."""

    value: float | None
    low: float | None
    high: float | None


def get_interval(row: Mapping[str, Any], key: str) -> ReportedInterval:
    """Return the values of `row` under `key`, `key_low` and `key_high`."""
    return ReportedInterval(row[key], row[f"{key}_low"], row[f"{key}_high"])


def format_percent(fraction: float | None, digits: int = 1) -> str:
    return "-" if fraction is None else f"{fraction:.{digits}%}"


def format_elo(elo: float | None, default: str = "-") -> str:
    if elo is None:
        return default
    return f"{round(elo):+d}" if round(elo) else "0"


def format_return(value: float | None) -> str:
    """Format a return, with three significant digits if it is very small or very large."""
    if value is None:
        return "-"
    if value and not 1e-3 <= abs(value) < 1e9:
        return f"{value:+.3g}"
    digits = 3 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{round(value, digits) + 0.0:+,.{digits}f}"  # Adding 0.0 turns -0.0 into 0.0.


def format_score(score: float | None, scored_by: str) -> str:
    """Format a fraction of the points or, if `scored_by` is "return", a mean return."""
    return format_return(score) if scored_by == "return" else format_percent(score)


def format_score_interval(interval: ReportedInterval) -> str:
    if interval.low is None or interval.high is None:
        return "-"
    return f"{100 * interval.low:.1f} to {100 * interval.high:.1f}"


def format_return_interval(interval: ReportedInterval) -> str:
    return "-" if interval.low is None else f"{format_return(interval.low)} to {format_return(interval.high)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_result_counts(row: Mapping[str, Any]) -> list[str]:
    """Return the wins, draws and losses of `row`."""
    return [f"{row[key]:,}" for key in COUNT_KEYS]


def _format_setting_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {item!r}" for key, item in value.items()) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    return str(list(value) if isinstance(value, tuple) else value)


def describe_rules(report: Report) -> str:
    """Return the settings that differ from the game's defaults, as `KEY=VALUE, ...`."""
    changed = dict(report["settings"])
    if report["max_moves"] != MAX_MOVES:
        changed["max_moves"] = report["max_moves"]
    return ", ".join(f"{key}={_format_setting_value(value).removesuffix('.0')}" for key, value in changed.items())


def append_rules(title: str, report: Report) -> str:
    return f"{title} ({rules})" if (rules := describe_rules(report)) else title


def describe_tournament(report: Report) -> str:
    """Return one line with the game, its settings, the numbers of rounds and games, and the seed."""
    schedule = "adaptive" if "budget" in report else format_count(report["rounds"], "round")
    counts = f"{schedule}, {format_count(report['games'], 'game')}"
    return f"{append_rules(report['game'], report)}, {counts}, seed {report['seed']}"


def orient_pair(name: str, pair: PairRow) -> PairRow:
    """Return `pair` with `name` as `a`: its counts, endings, score and returns. Other keys are not reoriented."""
    if pair["a"] == name:
        return pair
    return {
        **pair,
        "a": name,
        "b": pair["a"],
        "wins": pair["losses"],
        "losses": pair["wins"],
        "score": 1 - pair["score"],
        "score_low": None if pair["score_high"] is None else 1 - pair["score_high"],
        "score_high": None if pair["score_low"] is None else 1 - pair["score_low"],
        "return": pair["b_return"],
        "return_low": pair["b_return_low"],
        "return_high": pair["b_return_high"],
        "b_return": pair["return"],
        "b_return_low": pair["return_low"],
        "b_return_high": pair["return_high"],
        "endings": {
            reason: {"losses": counts["wins"], "draws": counts["draws"], "wins": counts["losses"]}
            for reason, counts in pair["endings"].items()
        },
    }
