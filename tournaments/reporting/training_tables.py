"""Tables for the results of `arena train` and `arena exploit`."""

from arena.agents.algorithms.registry import get_algorithm_spec
from arena.agents.results import ExploitResult, TrainResult
from arena.tournaments.reporting.formatting import (
    COUNT_KEYS,
    format_return_interval,
    format_score,
    format_score_interval,
    get_interval,
)
from arena.tournaments.reporting.table import ReportTable

_NO_UPDATE = "made no update, because it ended before it had collected enough transitions. Give it a larger budget."


def make_training_table(run: TrainResult) -> ReportTable:
    """Return the best checkpoint's score against each evaluation opponent, with any caveats."""
    best = run["best"]
    steps_per_second = run["steps"] / max(run["seconds"], 1e-9)
    title = f"Trained for {run['steps']:,} decisions in {run['seconds']:,.0f} s ({steps_per_second:,.0f} a second)"
    rows = [[name, format_score(score, run["scored_by"])] for name, score in best["scores"].items()]
    notes = [f"The best checkpoint is from {best['steps']:,} decisions: {run['checkpoint']}"]
    if not run["updated"]:
        notes.append(f"That is UNTRAINED: the run {_NO_UPDATE}")
    elif run["untrained"]:
        notes.append("That is the UNTRAINED network: no later one scored as well, so this run learned nothing of use.")
    if run["settings"]["network"] and (note := get_algorithm_spec(run["settings"]["algo"]).network_note):
        notes.append(note)
    if run["one_start"]:
        notes.append("These scores are from ONE FIXED START, and say nothing of any other. --evaluate-set can vary it.")
        rows = [[name, f"{score} (one start)"] for name, score in rows]
    metric = "return" if run["scored_by"] == "return" else "score"
    return ReportTable(title, ("evaluation opponent", f"{metric} of the best"), rows, notes)


def make_exploit_table(result: ExploitResult) -> ReportTable:
    """Return the score of each method's best response."""
    scored_by = result["scored_by"]
    format_interval = format_return_interval if scored_by == "return" else format_score_interval
    count_keys = ("rounds", *COUNT_KEYS)
    rows = []
    for method, details in result["details"].items():
        interval = "-" if details["rounds"] is None else format_interval(get_interval(details, "score"))
        counts = ("-" if count is None else f"{count:,}" for count in map(details.get, count_keys))
        rows.append([method, format_score(details["score"], scored_by), interval, *counts])
    notes = []
    best_name = result["responses"][result["method"]]
    if len(rows) > 1 or best_name != result["method"]:
        notes.append(f"The best is {best_name}, at {format_score(result['score'], scored_by)}.")
    if len(rows) > 1 and not result["is_exact"]:
        notes.append("It was selected on the games of the other rows, and then scored on fresh ones.")
    if "learned" in result["methods"]:
        notes.append(f"Learning took {result['steps']:,} steps, in {result['seconds']:,.0f} s.")
        if not result["updated"]:
            notes.append(f"The learned response is UNTRAINED: it {_NO_UPDATE}")
        elif result["untrained"]:
            notes.append("The learned response is the UNTRAINED network: no later one scored as well.")
    notes += [f"No search: {reason}." for reason in result["skipped"].values()]
    if result["is_exact"]:
        notes.append(
            f"Its exploitability is {result['exploitability']:.4f}: what a best response wins, over all sides."
        )
    else:
        if "exact" in result["methods"]:
            notes.append("The player gives no probabilities, so exact responds to a sample of its moves.")
        notes.append("This is a lower bound: more time, or another method, may find more.")
    columns = ("method", "its return" if scored_by == "return" else "its score", "95% interval", *count_keys)
    return ReportTable(f"A best response to {result['player']}", columns, rows, notes)
