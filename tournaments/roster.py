"""A class's roster: reading it as spreadsheets and course sites export it, and its stored form."""

import csv
import difflib
import io
import itertools
import json
import re
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from arena.errors import ArenaError, raise_if_errors
from arena.opponents.sources.player_source import MAX_NAME_LENGTH

MAX_STUDENTS = 20_000
_MAX_BYTES = 64 << 20
_MAX_TITLE_ROWS = 20
_MAX_LISTED_ERRORS = 10
_MIN_HEADING_SIMILARITY = 0.8
_DELIMITERS = ",;\t|"
# Headings in lower case, without spaces or punctuation. A student's id is the first of its ids that is not blank.
_ID_HEADINGS = (
    *("id", "studentid", "idnumber", "studentnumber", "userid", "sisuserid", "identifier"),
    *("username", "sisloginid", "login", "githubusername", "email", "emailaddress", "entrant"),
)
_FULL_NAME_HEADINGS = ("name", "fullname", "studentname", "student")
_NAME_PART_HEADINGS = ("firstname", "givenname", "lastname", "surname", "familyname")
_ALIAS_HEADING = re.compile(
    r"(?<![a-z])(alias(es)?|(nick|code|screen|public)[ _]?names?|pseudonyms?)(?![a-z])", re.IGNORECASE
)
_CANVAS_PLACEHOLDERS = ("pointspossible", "studenttest", "teststudent")


@dataclass(frozen=True)
class Student:
    """One row of a roster."""

    id: str
    name: str
    alias: str = ""
    other_ids: tuple[str, ...] = ()
    """Its logins, email addresses and further ids, by which its submission may be named."""


@dataclass(frozen=True)
class Roster:
    """The students of a ladder."""

    students: tuple[Student, ...]
    has_aliases: bool
    """Whether the site hides every student's name, including those whose `alias` is blank."""
    alias_key: str
    """A secret from which the missing aliases are derived, so that they cannot be computed from a class list."""
    file_name: str
    """A file of this name in a `--field` is part of no submission."""

    def to_stored(self) -> dict[str, object]:
        """Return the JSON value that a ladder stores."""
        students = [
            {"id": student.id, "name": student.name, "alias": student.alias, "other_ids": student.other_ids}
            for student in self.students
        ]
        return {
            "students": students,
            "has_aliases": self.has_aliases,
            "alias_key": self.alias_key,
            "file_name": self.file_name,
        }


class _Columns(NamedTuple):
    """The indices of the columns of each kind, and the number of all columns."""

    ids: list[int]
    names: list[int]
    aliases: list[int]
    column_count: int


def normalize_key(text: str) -> str:
    """Return the letters and digits of `text`, without case, accents or the leading zeros that spreadsheets drop."""
    key = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))
    return key.lstrip("0") or key[:1]


def read_roster(path: Path, stored: Roster | None) -> Roster:
    """Read a CSV file. If it has no column of aliases, its students keep those that they have in `stored`.

    Raises:
        ArenaError: If the file is unreadable or too large, has no header or no students, or a row is invalid.
    """
    text = _read_text(path)
    try:
        columns, rows = _split_table(text, path)
    except csv.Error as error:
        raise ArenaError(f"the roster {path} is not valid CSV: {error}") from None
    if len(columns.aliases) > 1:
        raise ArenaError(f"the roster {path} has {len(columns.aliases)} columns of aliases: keep one")
    students_by_line = {line: student for line, row in rows.items() if (student := _parse_student(row, columns))}
    if not students_by_line:
        raise ArenaError(f"the roster {path} has no students below its header")
    if len(students_by_line) > MAX_STUDENTS:
        raise ArenaError(f"the roster {path} has {len(students_by_line):,} rows, over the limit of {MAX_STUDENTS:,}")
    errors = itertools.chain(_list_row_errors(rows, columns), _list_student_errors(students_by_line))
    raise_if_errors(f"the roster {path}, {error}" for error in itertools.islice(errors, _MAX_LISTED_ERRORS))
    students = tuple(dict.fromkeys(students_by_line.values()))
    if stored and stored.has_aliases and not columns.aliases:
        aliases = {normalize_key(student.id or student.name): student.alias for student in stored.students}
        students = tuple(
            replace(student, alias=aliases.get(normalize_key(student.id or student.name), "")) for student in students
        )
        return replace(stored, students=students, file_name=path.name)
    return Roster(students, bool(columns.aliases), stored.alias_key if stored else secrets.token_hex(), path.name)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ArenaError(f"the roster {path} is over the limit of {_MAX_BYTES >> 20} MB")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # UTF-8, UTF-16 or UTF-32, with or without a BOM.
    except OSError as error:
        raise ArenaError(f"cannot read the roster {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArenaError(f"the roster {path} is not UTF-8 text: in a spreadsheet, save it as CSV UTF-8") from None


def _split_table(text: str, path: Path) -> tuple[_Columns, dict[int, list[str]]]:
    """Return the columns of the first row that is a header, and the later rows by line number."""
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for row in itertools.islice(reader, _MAX_TITLE_ROWS):
            if columns := _find_columns(row):
                return columns, dict((reader.line_num, row) for row in reader if not _find_columns(row))  # noqa: C402
    first_line = text.strip().partition("\n")[0].strip()[:60]
    raise ArenaError(
        f"the roster {path} needs a header with the columns id, name and, optionally, alias: it begins {first_line!r}"
    )


def _find_columns(row: Sequence[str]) -> _Columns | None:
    """Return None unless `row` has headings of at least two kinds."""
    headings = [normalize_key(cell) for cell in row]

    def find_indices(known_headings: Sequence[str]) -> list[int]:
        return [headings.index(heading) for heading in known_headings if heading in headings]

    ids = find_indices(_ID_HEADINGS)
    name_parts = find_indices(_NAME_PART_HEADINGS)
    full_names = find_indices(_FULL_NAME_HEADINGS)[:1]
    names = name_parts if len(name_parts) > 1 else [*full_names, *name_parts]
    aliases = [index for index, cell in enumerate(row) if _ALIAS_HEADING.search(cell)]
    if ids and names and not aliases:  # A misspelt heading must not publish the real names.
        aliases = find_indices(difflib.get_close_matches("alias", headings, 1, _MIN_HEADING_SIMILARITY))
    is_header = (ids and names) or ((ids or names) and any(len(row[index]) <= 30 for index in aliases))
    return _Columns(ids, names, aliases, len(row)) if is_header else None


def _parse_student(row: Sequence[str], columns: _Columns) -> Student | None:
    """Return None for a blank row, and for the rows that Canvas adds to its gradebook."""

    def list_cells(indices: Sequence[int]) -> list[str]:
        cells = (unicodedata.normalize("NFC", " ".join(row[index].split())) for index in indices if index < len(row))
        return list(filter(None, ("".join(filter(str.isprintable, cell)) for cell in cells)))

    student_id, *other_ids = [_clean_id(cell) for cell in list_cells(columns.ids)] or [""]
    name = " ".join(list_cells(columns.names))
    if not normalize_key(student_id + name) or normalize_key(name) in _CANVAS_PLACEHOLDERS:
        return None
    return Student(student_id, name, "".join(list_cells(columns.aliases)), tuple(other_ids))


def _clean_id(cell: str) -> str:
    """Remove a spreadsheet's text markers and number formatting, and the prefix of Moodle's grading worksheet."""
    text = re.sub(r"""^(?:="(.*)"|'(.*)|Participant (\d+))$""", lambda match: "".join(match.groups("")), cell)
    if re.fullmatch(r"(\d+|\d{1,3}([, ]\d{3})+)([.,]0{1,2})?", text):
        return re.sub(r"[.,]0{1,2}$|[, ]", "", text)
    return text


def _list_row_errors(rows: dict[int, list[str]], columns: _Columns) -> Iterator[str]:
    """A name with an unquoted comma would move its second half into the next column, which may be the alias."""
    has_exact_row = any(len(row) == columns.column_count and any(row) for row in rows.values())
    for line, row in rows.items():
        if (extra_cells := row[columns.column_count :]) and any(row) and (has_exact_row or any(extra_cells)):
            yield (
                f"line {line}: it has {len(row)} cells and the header has {columns.column_count}; "
                "put quotes around a cell that contains the separator"
            )
        elif any("\n" in row[index].strip() for index in (*columns.ids, *columns.aliases) if index < len(row)):
            yield f"line {line}: an id or an alias spans several lines; look for an unclosed quote before it"


def _list_student_errors(students_by_line: dict[int, Student]) -> Iterator[str]:
    first_lines: dict[tuple[str, str], int] = {}
    for line, student in students_by_line.items():
        if re.fullmatch(r"\d[.,]\d+E\+\d+", student.id, re.IGNORECASE):
            yield f"line {line}: a spreadsheet has rounded the id {student.id}; format that column as text"
            continue
        if len(student.alias) > MAX_NAME_LENGTH:
            yield f"line {line}: the alias is over the limit of {MAX_NAME_LENGTH} characters"
        for column, value in (("id", student.id), ("alias", student.alias)):
            first_line = first_lines.setdefault((column, value.casefold()), line)
            if value and students_by_line[first_line] != student:
                yield f"line {line}: the {column} {value!r} is also on line {first_line}"
