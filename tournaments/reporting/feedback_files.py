"""Write a file of feedback for each entrant. It has no other student's code, output or errors."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from arena.errors import ArenaError, make_unknown_name_error
from arena.file_io import write_atomically
from arena.runtime.move_log import PlayerLog
from arena.tournaments.aliases import apply_aliases
from arena.tournaments.ladder_report import make_ladder_report, read_feedback, read_scoreboard
from arena.tournaments.reporting.entrant_tables import make_feedback_tables
from arena.tournaments.reporting.export import format_markdown, render_html_page
from arena.tournaments.reporting.game_log import format_game_log
from arena.tournaments.reporting.student_tables import describe_student
from arena.tournaments.reporting.table import ReportTable, Verbatim
from arena.tournaments.results.queries import read_all_blocks, require_config
from arena.tournaments.results.schema import PairRow, Report, StudentRow
from arena.tournaments.results.store import LadderStore
from arena.tournaments.students import list_students

_FORMATS: Mapping[str, tuple[str, Callable[[Sequence[ReportTable]], str]]] = {
    "markdown": (".md", format_markdown),
    "html": (".html", render_html_page),
}
_MAX_STEM_BYTES = 200
_WINDOWS_DEVICES = r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?"


def write_feedback(
    ladder_directory: Path,
    output_directory: Path,
    *,
    file_format: str = "markdown",
    anchor: str | None = None,
    force: bool = False,
) -> dict[str, str]:
    """Write a file for each entrant, and for each submission that did not enter. With aliases, it names no opponent.

    Returns:
        The path of each one's file, by name.

    Raises:
        ArenaError: If the format is unknown, or, without `force`, a file would be overwritten that has been edited
            or is not feedback. No file is written then.
    """
    if file_format not in _FORMATS:
        raise make_unknown_name_error("format of feedback", file_format, _FORMATS)
    suffix, format_tables = _FORMATS[file_format]
    with LadderStore.open(ladder_directory) as store:
        texts = {name: format_tables(tables) for name, tables in _list_feedback(store, anchor)}
    paths = {name: output_directory / f"{stem}{suffix}" for name, stem in _assign_file_stems(texts).items()}
    if not force and (edited := [path for path in paths.values() if path.exists() and not _is_unedited(path)]):
        raise ArenaError(
            f"{edited[0]} has been edited, or is not feedback: choose another --feedback-to, "
            "or pass --force to `arena leaderboard` to write over it"
        )
    for name, path in paths.items():
        write_atomically(path, _append_checksum(texts[name].encode()))
    return {name: str(path) for name, path in paths.items()}


def _list_feedback(store: LadderStore, anchor: str | None) -> Iterator[tuple[str, list[ReportTable]]]:
    """Yield each real name with its tables, in which every name is an alias if the roster has them."""
    config = require_config(store)
    rows = list_students(config, store.list_versions(), config.skipped)
    students = {row["name"]: row for row in rows if row["name"] and row["status"] != "dropped"}
    names = dict.fromkeys([*store.list_players(), *students])
    aliases = apply_aliases(store)
    scoreboard = read_scoreboard(store)
    report = make_ladder_report(store, scoreboard, anchor and aliases.get(anchor, anchor))
    players = store.list_players()
    pairs_by_name: dict[str, list[PairRow]] = defaultdict(list)
    for pair in report["pairs"]:
        for public_name in {pair["a"], pair["b"]}:
            pairs_by_name[public_name].append(pair)
    log_tables = _make_log_tables(store, {name for name in players if store.read_player_output(name)})
    for name in names:
        public_name = aliases.get(name, name)
        tables = [_make_heading(name, students.get(name))]
        if public_name in players:
            feedback = read_feedback(store, scoreboard, public_name)
            own_report: Report = {**report, "pairs": pairs_by_name[public_name], "skipped": {}, "feedback": feedback}
            tables += make_feedback_tables(own_report)
            tables += [log_tables[public_name]] if public_name in log_tables else []
        yield name, tables


def _make_heading(name: str, student: StudentRow | None) -> ReportTable:
    if not student:
        return ReportTable(f"Feedback for {name}")
    notes = []
    if student["submission"]:
        notes.append(f"Submission: {student['submission']}{', which was late' if student['late'] else ''}")
    if student["alias"]:
        notes.append(f"Alias, here and on the site: {student['alias']}")
    if student["reason"]:
        notes.append(student["reason"])
    return ReportTable(f"Feedback for {describe_student(student)}", notes=notes)


def _make_log_tables(store: LadderStore, names: Collection[str]) -> dict[str, ReportTable]:
    """Return, for those of `names` that have one, their own output in one game that they forfeited, or else lost."""
    config = require_config(store)
    tables = {}
    shows_forfeit: set[str] = set()
    for stored in read_all_blocks(store, config) if names else ():
        block = stored.block
        for seat, name in enumerate(block.names):
            if name not in names or name in shows_forfeit:
                continue
            forfeited = [forfeit.games[0] for forfeit in stored.result.forfeits if forfeit.player_index == seat]
            lost = [] if name in tables else np.flatnonzero(stored.result.ranks[seat] > 1).tolist()
            for game_index in [*forfeited, *lost][:1]:
                if outputs := store.read_move_outputs(config, stored, game_index, seat):
                    opponents = ", ".join(dict.fromkeys(block.names[:seat] + block.names[seat + 1 :]))
                    round_index = block.rounds[game_index % block.size]
                    verb = "forfeited" if forfeited else "lost"
                    title = f"What it printed in a game that it {verb}: round {round_index} against {opponents}"
                    tables[name] = ReportTable(title, notes=[Verbatim(format_game_log([PlayerLog(name, outputs)]))])
                    shows_forfeit.update([name] if forfeited else [])
    return tables


def _assign_file_stems(names: Collection[str]) -> dict[str, str]:
    """Return file names that every system accepts, and that differ in more than case. An altered name gets a digest."""
    folded_counts: dict[str, int] = defaultdict(int)
    for name in names:
        folded_counts[name.casefold()] += 1
    stems = {}
    for name in names:
        stem = re.sub(r'[<>:"/\\|?*]|^[. ]', "_", name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        if re.fullmatch(_WINDOWS_DEVICES, stem):
            stem = f"_{stem}"
        is_usable = stem == name and folded_counts[name.casefold()] == 1
        stems[name] = stem if is_usable else f"{stem}-{zlib.crc32(name.encode()):08x}"
    return stems


def _append_checksum(content: bytes) -> bytes:
    """The last line is a comment in both Markdown and HTML."""
    return content + b"\n<!-- arena feedback %08x -->\n" % zlib.crc32(content)


def _is_unedited(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return content == _append_checksum(content[: -len(_append_checksum(b""))])
