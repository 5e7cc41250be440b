"""Export report tables as Markdown and HTML, and a report as CSV."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arena.file_io import format_csv
from arena.tournaments.reporting.entrant_tables import describe_endings, format_replay_command, list_entrant_pairs
from arena.tournaments.reporting.formatting import COUNT_KEYS, describe_rules
from arena.tournaments.reporting.table import ReportTable, Verbatim
from arena.tournaments.results.schema import RATED_STATUSES, Report

_RETURN_KEYS = ("return", "return_low", "return_high")
_RATING_KEYS = ("rank", "name", "role", "group", "elo", "elo_low", "elo_high", "nash", "score")
_PLAYER_KEYS = (
    *_RATING_KEYS,
    *COUNT_KEYS,
    "forfeits",
    "unbounded",
    "tied_with_next",
    "fault",
    *_RETURN_KEYS,
    "missing",
)
_STUDENT_KEYS = ("id", "student", "alias", "status", "late", "submission", "account_id")
_RANK_KEYS = ("mean_rank", "games", "firsts")
_PAIR_KEYS = ("score", "score_low", "score_high", *_RETURN_KEYS, *COUNT_KEYS)
_FEEDBACK_COLUMNS = ("endings", "faults", "seconds_per_decision", "replay", "missing", "rules")


def format_leaderboard_csv(report: Report, top: int | None = None) -> str:
    """Return a CSV row for each player and then for each student without a rating; or for the `top` ranks only."""
    rules = describe_rules(report)
    students = report.get("students", [])
    student_by_name = {row["name"]: row for row in students if row["status"] in RATED_STATUSES}
    optional_keys = (*(_STUDENT_KEYS if students else ()), *(_RANK_KEYS if "side_count" in report else ()))
    records: list[Mapping[str, Any]] = [
        {**student_by_name.get(player["name"], {}), **player}
        for player in report["players"]
        if top is None or player["rank"] <= top
    ]
    if top is None:
        unrated = (row for row in students if row["status"] not in RATED_STATUSES)
        records += [{**row, "name": row["name"] or row["student"] or row["id"]} for row in unrated]
    rows: list[list[object]] = [[*_PLAYER_KEYS, "rules", "note", *optional_keys]]
    for record in records:
        notes = filter(None, [record.get("reason"), *(report.get("notes", []) if "rank" in record else ())])
        rows.append([*map(record.get, _PLAYER_KEYS), rules, " ".join(notes), *map(record.get, optional_keys)])
    return format_csv(rows)


def format_feedback_csv(report: Report, replay_arguments: Sequence[str]) -> str:
    """Return a CSV row for each opponent of the entrant in `report["feedback"]`.

    `replay_arguments` is as in `format_replay_command`.
    """
    feedback = report["feedback"]
    name = feedback["name"]
    rules = describe_rules(report)
    missing_count = next((player["missing"] for player in report["players"] if player["name"] == name), 0)
    seconds_per_decision = feedback["seconds"] and feedback["seconds"] / feedback["decisions"]
    rows: list[list[object]] = [["player", "opponent", *_PAIR_KEYS, *_FEEDBACK_COLUMNS]]
    for pair in list_entrant_pairs(report, name):
        opponent = pair["b"]
        faults = "\n".join(
            fault["traceback"] or fault["cause"] for fault in feedback["faults"] if fault["opponent"] == opponent
        )
        command = format_replay_command(replay_arguments, name, opponent) if pair["losses"] else ""
        details = [describe_endings(pair), faults, seconds_per_decision, command, missing_count, rules]
        rows.append([name, opponent, *_select_values(pair, _PAIR_KEYS), *details])
    return format_csv(rows)


def _select_values(row: Mapping[str, Any], keys: Sequence[str]) -> list[object]:
    return [row[key] for key in keys]


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(text, quote=False))


def format_markdown(tables: Iterable[ReportTable]) -> str:
    blocks: list[str] = []
    for table in tables:
        heading = table.title and f"## {escape_markdown(table.title)}"
        notes = "\n".join(map(_format_markdown_note, table.notes)).strip()
        blocks += filter(None, [heading, _format_markdown_rows(table), notes])
    return "\n\n".join(blocks) + "\n"


def _format_markdown_rows(table: ReportTable) -> str:
    if not table.rows:
        return ""
    indices = table.list_printable_columns()
    alignments = ["---" if index in table.text_columns else "--:" for index in indices]
    heading, *rows = ([escape_markdown(row[index]) for index in indices] for row in (table.columns, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, alignments, *rows))


def _format_markdown_note(note: str) -> str:
    if isinstance(note, Verbatim):
        fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", note))])
        return f"\n{fence}text\n{note}\n{fence}\n"
    return "- " + re.sub(r"^([#+-])", r"\\\1", escape_markdown(note.strip()))


def render_html_page(tables: Sequence[ReportTable]) -> str:
    """Return a self-contained HTML page, titled after the first table."""
    from arena.drawing.html_templates import render_template

    return render_template("arena.tournaments.reporting", "tables.html", title=tables[0].title, tables=tables)
