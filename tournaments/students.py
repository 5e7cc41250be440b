"""Matching entrants to the students of a roster, and listing everyone who needs a grade."""

import hashlib
import hmac
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from arena.opponents.sources.player_source import get_entry_points
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.identities import Account, Download, find_download, identify_file
from arena.tournaments.registration.submissions import NOTEBOOK_ADVICE
from arena.tournaments.results.schema import RATED_STATUSES, StudentRow, StudentStatus
from arena.tournaments.roster import Roster, Student, normalize_key
from arena.tournaments.tournament_config import TournamentConfig

_ALIAS_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # Without vowels or digits, a generated alias spells no name and no id.
_ALIAS_LENGTH = 5
_MIN_EMBEDDED_ID_LENGTH = 3  # `bot_2.py` is not the submission of student 2.


class _Record(NamedTuple):
    """What a ladder knows of one name.

    Attributes:
        file_name: Of its latest `--field` submission, or empty.
        is_staff: Whether it is a built-in player or a baseline, which is a student's only if the roster has its name.
    """

    name: str
    status: StudentStatus
    reason: str
    file_name: str
    download: Download | None
    is_staff: bool = False

    @property
    def account(self) -> Account | None:
        return self.download.account if self.download else None

    @property
    def is_upload(self) -> bool:
        """Whether an ignored file is evidently a student's attempt at a submission."""
        return self.download is not None or NOTEBOOK_ADVICE in self.reason


def list_students(
    config: TournamentConfig, versions: Sequence[Entrant], skipped: Mapping[str, str]
) -> list[StudentRow]:
    """Return a row for each entrant, each submission that did not enter, and each student who has neither.

    The list is empty unless there is a roster, a `--field`, or an entrant that does not load.

    Args:
        config: Has the roster and the origins of the submissions.
        versions: The entrants, including any retired versions.
        skipped: By name, why an entrant's latest files do not load.
    """
    roster = config.roster
    if not (roster or config.submissions or skipped):
        return []
    index = _RosterIndex(roster.students if roster else ())
    entrant_records = _list_entrant_records(config, versions, skipped)
    records, ignored_records = _merge_ignored_files(entrant_records, config.ignored_files)
    matches = index.match_records(records, ())
    ignored_matches = index.match_records(ignored_records, set(matches.values()))
    for record in ignored_records:
        has_other_entry = record.name not in ignored_matches and index.match_records([record], ())
        if record.name in ignored_matches or (not has_other_entry and record.is_upload):
            records.append(record)
    matches |= ignored_matches
    aliases = _assign_aliases(roster, records, matches) if roster and roster.has_aliases else {}
    rows = []
    for record in records:
        student = matches.get(record.name)
        if record.is_staff and not student and record.status != "broken":
            continue
        account_id = record.account.user_id if record.account else None
        roster_note = "It matches no row of the roster, or several." if roster and not student else ""
        rows.append(
            StudentRow(
                name=record.name,
                id=(student and student.id) or account_id,
                student=student.name if student else None,
                alias=aliases.get(record.name),
                status=record.status,
                reason=" ".join(filter(None, [record.reason, roster_note])) or None,
                submission=record.file_name or None,
                account_id=account_id,
                late=bool(record.download and record.download.is_late),
            )
        )
    matched_students = set(matches.values())
    return rows + [_describe_missing(student) for student in index.students if student not in matched_students]


def _describe_missing(student: Student) -> StudentRow:
    return StudentRow(
        name=None,
        id=student.id or None,
        student=student.name,
        alias=student.alias or None,
        status="missing",
        reason="no submission was found for this student",
        submission=None,
        account_id=None,
        late=False,
    )


def _list_entrant_records(
    config: TournamentConfig, versions: Sequence[Entrant], skipped: Mapping[str, str]
) -> list[_Record]:
    entrants = {entrant.name: entrant for entrant in sorted(versions, key=lambda entrant: entrant.status == "playing")}
    first_side = next(iter(config.sides))
    records = []
    for name in dict.fromkeys([*entrants, *skipped]):
        entrant = entrants.get(name)
        status: StudentStatus = "broken"
        reason = skipped.get(name, "")
        is_staff = False
        if entrant and entrant.status != "playing":
            status = "dropped"
            reason = f"{name} was dropped from the ladder"
        elif entrant:
            status = "outdated" if reason else "rated"
        file_name = PurePath(config.submissions.get(name, "")).name
        path_parts: Sequence[str] = [file_name]
        if entrant and not file_name:
            source = entrant.source
            path_parts = PurePath(source.submission_directory or source.target).parts[-2:]
            is_builtin = source.kind == "script" or source.is_champion or name in get_entry_points("players")
            is_opponent = entrant.is_baseline or entrant.entry_role != first_side
            is_staff = not source.is_submission and (is_builtin or is_opponent)
        records.append(_Record(name, status, reason, file_name, find_download(path_parts), is_staff))
    return records


def _merge_ignored_files(
    entrants: Sequence[_Record], ignored_files: Mapping[str, str]
) -> tuple[list[_Record], list[_Record]]:
    """Return `entrants`, with any whose latest upload was ignored as outdated; and a record for each other upload."""
    by_identity: dict[object, _Record] = {}
    for path, reason in ignored_files.items():
        file_name = PurePath(path).name
        download = find_download([file_name])
        name = download.account.name if download else PurePath(file_name).stem
        by_identity[identify_file(file_name)] = _Record(name, "ignored", reason, file_name, download)
    merged = []
    for record in entrants:
        ignored = by_identity.pop(record.account.key if record.account else record.name, None)
        if ignored and ignored.is_upload and record.status == "rated" and record.file_name:
            reason = f"{record.name} plays on from {record.file_name}. Its new file {ignored.reason}"
            merged.append(ignored._replace(name=record.name, status="outdated", reason=reason))
        else:
            merged.append(record)
    used_names = {record.name for record in entrants}
    others = []
    for record in by_identity.values():
        others.append(record._replace(name=record.file_name) if record.name in used_names else record)
        used_names.add(record.name)
    return merged, others


class _RosterIndex:
    """The students by each of their normalized ids and names."""

    def __init__(self, students: Sequence[Student]) -> None:
        self.students = students
        self._by_id: dict[str, set[Student]] = defaultdict(set)
        self._by_name: dict[str, set[Student]] = defaultdict(set)
        for student in students:
            for student_id in (student.id, *student.other_ids):
                for key in filter(None, map(normalize_key, (student_id, student_id.partition("@")[0]))):
                    self._by_id[key].add(student)
            words = student.name.replace(",", " ").split()
            for start in range(len(words)):  # Canvas writes the last name first, which may be several words.
                self._by_name[normalize_key("".join(words[start:] + words[:start]))].add(student)
        self._by_name.pop("", None)

    def match_records(self, records: Sequence[_Record], excluded: Collection[Student]) -> dict[str, Student]:
        """Return the student of each record that has exactly one, by name. The strongest criteria come first."""
        criteria: list[Callable[[_Record], set[Student]]]
        criteria = [self._find_by_account, self._find_by_id, self._find_by_name, self._find_by_embedded_key]
        matches: dict[str, Student] = {}
        for criterion in criteria:
            taken = set(matches.values())
            claims: dict[Student, list[_Record]] = defaultdict(list)
            for record in records:
                if record.name in matches or (record.is_staff and criterion == self._find_by_embedded_key):
                    continue
                students = [student for student in criterion(record) - taken if student not in excluded]
                if len(students) == 1:
                    claims[students[0]].append(record)
            for student, claimants in claims.items():
                if len({record.account for record in claimants} - {None}) <= 1:  # Two accounts are two people.
                    matches |= dict.fromkeys((record.name for record in claimants), student)
        return matches

    def _find_by_account(self, record: _Record) -> set[Student]:
        """A roster may number students differently from the course site, so the name must not be another's."""
        if not (account := record.account):
            return set()
        students = _look_up(self._by_id, [account.user_id])
        namesakes = self._find_by_name(record)
        return students & namesakes if namesakes or account.platform == "moodle" else students

    def _find_by_id(self, record: _Record) -> set[Student]:
        return _look_up(self._by_id, [record.name, PurePath(record.file_name).stem])

    def _find_by_name(self, record: _Record) -> set[Student]:
        names = [record.account.name] if record.account else [record.name, PurePath(record.file_name).stem]
        return _look_up(self._by_name, names)

    def _find_by_embedded_key(self, record: _Record) -> set[Student]:
        """Match `hw1-alovelace`, `1001_agent.py` and `Ada_Lovelace_final.py`."""
        if record.account:
            return set()
        words = re.split(r"[\W_]+", PurePath(record.file_name).stem or record.name)
        runs = ["".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop)]
        runs = [run for run in runs if len(run) >= _MIN_EMBEDDED_ID_LENGTH]
        return _look_up(self._by_id, runs) | _look_up(self._by_name, runs)


def _look_up(students_by_key: Mapping[str, set[Student]], texts: Iterable[str]) -> set[Student]:
    return {student for text in texts for student in students_by_key.get(normalize_key(text), ())}


def _assign_aliases(roster: Roster, records: Sequence[_Record], matches: Mapping[str, Student]) -> dict[str, str]:
    """Return a distinct alias for each record that may be a student's, by name."""
    staff_names = {record.name for record in records if record.is_staff and record.name not in matches}
    used_aliases = set(staff_names)
    aliases = {}
    for record in sorted(records, key=lambda record: (record.status not in RATED_STATUSES, record.name)):
        if record.name in staff_names:
            continue
        student = matches.get(record.name)
        base = alias = (student and student.alias) or _generate_alias(roster.alias_key, record.name)
        suffix = 1
        while alias in used_aliases:
            suffix += 1
            alias = f"{base} ({suffix})"
        used_aliases.add(alias)
        aliases[record.name] = alias
    return aliases


def _generate_alias(key: str, name: str) -> str:
    digest = hmac.digest(key.encode(), name.encode(), hashlib.sha256)
    return "Entrant " + "".join(_ALIAS_LETTERS[byte % len(_ALIAS_LETTERS)] for byte in digest[:_ALIAS_LENGTH])
