"""Tables about a class: who has a new version, and who has no results."""

from pathlib import Path

from arena.tournaments.reporting.formatting import format_count
from arena.tournaments.reporting.table import ReportTable
from arena.tournaments.results.schema import Report, StudentRow

_MAX_LISTED_NAMES = 30


def describe_student(row: StudentRow) -> str:
    """Return the student's name, or else the entrant's, with any id in parentheses."""
    name = row["student"] or row["name"]
    return f"{name} ({row['id']})" if name and row["id"] else name or str(row["id"])


def make_student_tables(report: Report) -> list[ReportTable]:
    """Return the new versions, the students without a submission, and the entrants that are not on the roster."""
    students = report.get("students", [])
    has_roster = any(row["student"] is not None for row in students)
    sections = {
        "New versions": report.get("replaced", []),
        "No player was submitted": [
            describe_student(row) for row in students if row["status"] in ("missing", "ignored")
        ],
        "Not found on the roster": [
            describe_student(row)
            for row in students
            if has_roster and row["student"] is None and row["status"] != "dropped"
        ],
    }
    tables = [ReportTable(title, notes=[_join_names(names)]) for title, names in sections.items() if names]
    return [*tables, *make_feedback_file_tables(report)]


def make_feedback_file_tables(report: Report) -> list[ReportTable]:
    """Return a note of the files that `--feedback-to` wrote, if there are any."""
    if not (paths := list(report.get("feedback_files", {}).values())):
        return []
    return [ReportTable("Feedback", notes=[f"Wrote {format_count(len(paths), 'file')} to {Path(paths[0]).parent}."])]


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    omitted = f"; and {format_count(omitted_count, 'other')}" if omitted_count > 0 else ""
    return "; ".join(names[:_MAX_LISTED_NAMES]) + omitted
