"""Assigning entrant names to submissions, so that each keeps its name from one command to the next."""

import hashlib
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from arena.errors import ArenaError
from arena.opponents.sources.player_source import PlayerSource, get_entry_points, is_arena_entry_point
from arena.opponents.sources.spec_parser import LOOKAHEAD
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.archives import strip_archive_suffix
from arena.tournaments.registration.source_tracker import is_unchanged

_MAX_NAME_LENGTH = 32
_DOWNLOAD_PATTERNS = {
    "moodle": r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_(?P<file>.*)",
    "canvas": r"(?P<name>.+?)(?P<late>_(?i:late))?_(?P<id>\d{3,})_(?P<attempt>\d{3,})_(?P<file>.+)",
    "blackboard": r".+_(?P<name>(?P<id>[^_]+))_attempt_(?P<attempt>\d{4}(?:-\d\d){5})(?:_(?P<file>.+))?",
}


class Account(NamedTuple):
    """A student on a course site. Moodle's `user_id` is valid within one assignment only."""

    platform: str
    user_id: str
    name: str

    @property
    def key(self) -> tuple[str, str]:
        """What identifies the student in every assignment."""
        return self.platform, self.name if self.platform == "moodle" else self.user_id


class Download(NamedTuple):
    """The parts of a file name that a course site generated. A later upload has a higher `attempt`."""

    account: Account
    attempt: int
    file_name: str
    is_late: bool


def parse_download_name(name: str) -> Download | None:
    """Parse the name, without its extension, of a file or directory. Return None if no course site generated it."""
    for platform, pattern in _DOWNLOAD_PATTERNS.items():
        if match := re.fullmatch(pattern, unicodedata.normalize("NFC", name)):
            attempt = int(match.groupdict().get("attempt", "0").replace("-", ""))
            is_late = bool(match.groupdict().get("late"))
            return Download(Account(platform, match["id"], match["name"]), attempt, match["file"] or "", is_late)
    return None


def find_download(path_parts: Sequence[str]) -> Download | None:
    """Parse the last of `path_parts` that a course site generated, whether or not it has an extension."""
    stems = (stem for part in reversed(path_parts) for stem in (part, PurePath(part).stem, part.partition(".")[0]))
    return next(filter(None, map(parse_download_name, stems)), None)


def identify_file(file_name: str) -> tuple[str, str] | str:
    """Return the `Account.key` in a file's name, or else its stem."""
    download = find_download([file_name])
    return download.account.key if download else PurePath(file_name).stem


def get_stem(path: Path) -> str:
    """Return the name of a directory, or of a file or archive without its extension."""
    return path.name if path.is_dir() else strip_archive_suffix(path) or path.stem


class Submission(NamedTuple):
    """A file or directory in a `--field` directory.

    Attributes:
        source: Its player, or None if none was found.
        origin: `PARENT_DIRECTORY/FILE_NAME`, which the ladder stores.
        candidate_names: The entrant names that it may take, in order of preference.
    """

    source: PlayerSource | None
    origin: str
    account: Account | None
    candidate_names: list[str]

    @classmethod
    def from_path(cls, path: Path, source: PlayerSource | None) -> Submission:
        stem = get_stem(path)
        download = parse_download_name(stem)
        account = download.account if download else None
        file_name = f"{path.name}/" if path.is_dir() else path.name
        names = [account.name, f"{account.name}_{account.user_id}"] if account else [_strip_branch(stem)]
        names += [stem, file_name, f"{path.parent.name}/{stem}"]
        names += [f"{path.parent.parent.name}/{path.parent.name}/{file_name}"]
        origin = _normalize_name(f"{path.parent.name}/{path.name}")
        return cls(source, origin, account, [_shorten_name(name) for name in names])


class _StoredName(NamedTuple):
    """What a ladder has stored under one name. `origin` is empty before format 4, and if it was entered by name."""

    name: str
    sources: list[PlayerSource]
    origin: str
    account: Account | None


class NameRegistry:
    """The names on a ladder, including dropped entrants and submissions that never loaded.

    Attributes:
        origins: By entrant name, the `origin` of its latest submission. `assign_names` updates it.
    """

    def __init__(self, versions: Sequence[Entrant], origins: Mapping[str, str]) -> None:
        self.origins = dict(origins)
        self._versions: dict[str, list[Entrant]] = {name: [] for name in origins}
        for entrant in versions:
            self._versions.setdefault(entrant.name, []).append(entrant)
        self._file_names = {PurePath(origin).name for origin in origins.values()}
        self._current_submissions: dict[str, Submission] = {}

    def was_submitted(self, path: Path) -> bool:
        """Return whether an earlier `--field` had a submission with this file name."""
        return _normalize_name(path.name) in self._file_names

    def select_unentered_files(self, reasons: Mapping[str, str]) -> dict[str, str]:
        """Return `reasons`, by path, without the files of those who have a submission in the last `assign_names`."""
        submissions = self._current_submissions
        entered = {*submissions, *(submission.account.key for submission in submissions.values() if submission.account)}
        return {path: reason for path, reason in reasons.items() if identify_file(PurePath(path).name) not in entered}

    def assign_names(
        self, submissions: Sequence[Submission], requested: Sequence[Entrant], reserved_names: Collection[str]
    ) -> list[str]:
        """Return each submission's name: the stored one if it has any, else its first unambiguous free candidate.

        Args:
            submissions: The submissions of all the command's `--field` directories.
            requested: The entrants that the command names individually.
            reserved_names: The names of built-in and installed players.
        """
        names = _match_records(
            submissions, list(self._list_records(requested)), {entrant.name for entrant in requested}
        )
        used_names = {*reserved_names, *self._versions, *(entrant.name for entrant in requested)}
        new_indices = [index for index in range(len(submissions)) if index not in names]
        counts = Counter(name for index in new_indices for name in set(submissions[index].candidate_names))
        for index in new_indices:
            candidates = submissions[index].candidate_names
            unambiguous = [name for name in candidates if counts[name] == 1]
            names[index] = _find_free_name([*unambiguous, candidates[-1]], used_names)
            used_names.add(names[index])
        self._current_submissions = {name: submissions[index] for index, name in names.items()}
        self.origins |= {name: submission.origin for name, submission in self._current_submissions.items()}
        return [names[index] for index in range(len(submissions))]

    def rename_conflicts(self, requested: Sequence[Entrant], labels: Collection[str | None]) -> list[Entrant]:
        """Return `requested`, with a new name for each different player that has the name of a submission.

        Raises:
            ArenaError: If the conflicting name is one of `labels`, which the user chose.
        """
        used_names = {*self.origins, *(entrant.name for entrant in requested)}
        renamed = []
        for entrant in requested:
            name = _find_free_name([entrant.name + get_name_suffix(entrant.source)], used_names)
            if not self._has_conflict(entrant, name):
                renamed.append(entrant)
                continue
            if entrant.name in labels:
                raise ArenaError(
                    f"the label {entrant.name!r} is the name of the submission {self.origins[entrant.name]}: "
                    "choose another label"
                )
            used_names.add(name)
            renamed.append(entrant.with_name(name))
        return renamed

    def _has_conflict(self, entrant: Entrant, alternative_name: str) -> bool:
        if entrant.name not in self.origins:
            return False
        if submission := self._current_submissions.get(entrant.name):
            return not is_same_location(entrant.source, submission.source)
        if self._is_stored_as(entrant, entrant.name):
            return False
        # Any other file of that name is taken as the submission's new version, which needs --replace.
        return entrant.is_baseline or entrant.source.kind == "script" or self._is_stored_as(entrant, alternative_name)

    def _is_stored_as(self, entrant: Entrant, name: str) -> bool:
        return any(is_same_location(entrant.source, stored.source) for stored in self._versions.get(name, ()))

    def _list_records(self, requested: Sequence[Entrant]) -> Iterator[_StoredName]:
        """Yield the stored names that may belong to a submission."""
        excluded = {*filter(is_arena_entry_point, get_entry_points("players")), LOOKAHEAD}
        excluded |= {entrant.name for entrant in requested if self._is_stored_as(entrant, entrant.name)}
        for name, versions in self._versions.items():
            sources = [entrant.source for entrant in versions]
            if origin := self.origins.get(name, ""):
                path_parts: Sequence[str] = [PurePath(origin).name]
            elif name in excluded or sources[-1].kind == "script" or versions[-1].is_baseline:
                continue
            else:
                path_parts = PurePath(sources[-1].submission_directory or sources[-1].target).parts
            download = find_download(path_parts)
            yield _StoredName(name, sources, origin, download.account if download else None)


def get_name_suffix(source: PlayerSource) -> str:
    """Return the suffix that distinguishes a player's file or directory from another entrant of the same name."""
    return {"file": ".py", "folder": "/", "model": ".onnx"}.get(source.kind, "")


def is_same_location(source: PlayerSource, other: PlayerSource | None) -> bool:
    """Return whether two sources refer to the same player at the same path, with the same parameters."""
    return other is not None and (
        (source.root, source.target, source.attribute, source.parameters)
        == (other.root, other.target, other.attribute, other.parameters)
    )


def _match_records(
    submissions: Sequence[Submission], records: Sequence[_StoredName], requested_names: Collection[str]
) -> dict[int, str]:
    """Return the stored name of each recognized submission, by index.

    The criteria are tried from the strongest to the weakest, and each accepts only one-to-one matches.
    """
    accounts = {submission.account for submission in submissions} & {record.account for record in records}
    is_same_assignment = any(account and account.platform == "moodle" for account in accounts)

    def is_other_student(submission: Submission, record: _StoredName) -> bool:
        new = submission.account
        old = record.account
        if not new or not old or new.platform != old.platform or new.user_id == old.user_id:
            return False
        return new.platform != "moodle" or is_same_assignment

    def has_origin(submission: Submission, record: _StoredName) -> bool:
        return submission.origin == record.origin

    def has_location(submission: Submission, record: _StoredName) -> bool:
        is_eligible = bool(record.origin) or record.name in submission.candidate_names
        return is_eligible and any(is_same_location(source, submission.source) for source in record.sources)

    def has_file_name(submission: Submission, record: _StoredName) -> bool:
        return PurePath(submission.origin).name == PurePath(record.origin).name

    def has_account(submission: Submission, record: _StoredName) -> bool:
        is_eligible = bool(record.origin) or record.name in submission.candidate_names
        return is_eligible and submission.account is not None and submission.account == record.account

    def has_user_id(submission: Submission, record: _StoredName) -> bool:
        new = submission.account
        old = record.account
        return bool(record.origin and new and old and (new.platform, new.user_id) == (old.platform, old.user_id))

    def has_content(submission: Submission, record: _StoredName) -> bool:
        has_same_name = bool(submission.account and record.account and submission.account.name == record.account.name)
        if not (has_same_name or record.name in submission.candidate_names) or is_other_student(submission, record):
            return False
        source = submission.source
        return source is not None and any(stored.manifest and _has_files(stored, source) for stored in record.sources)

    def has_name(submission: Submission, record: _StoredName) -> bool:
        unshortened = [PurePath(submission.origin).name, PurePath(submission.origin).stem]
        if is_other_student(submission, record) or (not record.origin and record.name in requested_names):
            return False
        return record.name in (*submission.candidate_names, *unshortened)

    criteria: list[Callable[[Submission, _StoredName], bool]]
    criteria = [has_origin, has_location, has_file_name, has_account, has_user_id, has_content, has_name]
    names: dict[int, str] = {}
    for criterion in criteria:
        assigned = set(names.values())
        free_records = [record for record in records if record.name not in assigned]
        matches = [
            (index, record.name)
            for index, submission in enumerate(submissions)
            if index not in names
            for record in free_records
            if criterion(submission, record)
        ]
        counts = Counter(key for match in matches for key in match)
        names |= {index: name for index, name in matches if counts[index] == counts[name] == 1}
    return names


def _has_files(stored: PlayerSource, current: PlayerSource) -> bool:
    try:
        return is_unchanged(stored, current)
    except ArenaError:  # The files are unreadable or over the limits, which registration reports.
        return False


def _find_free_name(candidates: Sequence[str], used_names: Collection[str]) -> str:
    numbered = (f"{candidates[-1]}-{suffix}" for suffix in itertools.count(2))
    return next(name for name in itertools.chain(candidates, numbered) if name not in used_names)


def _strip_branch(stem: str) -> str:
    """Remove the branch that GitHub appends to the name of a repository's archive."""
    return re.sub(r"(?<=.)-(?:main|master)$", "", stem)


def _normalize_name(name: str) -> str:
    return "".join(character for character in unicodedata.normalize("NFC", name) if character.isprintable())


def _shorten_name(name: str) -> str:
    name = _normalize_name(name).strip() or "?"
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:18]}~{name[-8:]}~{hashlib.sha256(name.encode()).hexdigest()[:4]}"
