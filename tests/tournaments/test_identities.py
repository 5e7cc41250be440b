"""A submission keeps its entrant name as others arrive and leave, and is never taken for part of another."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from arena import ArenaError
from arena.registry import load_game
from arena.tournaments import tournament
from arena.tournaments.registration.identities import NameRegistry
from arena.tournaments.registration.submissions import scan_submissions

PLAYER = "def act(view):\n    return 1\n"
LADDER_OPTIONS = {"rounds": 1, "workers": 1, "set": {"time_limit": 1}, "out": "ladder"}


def get_moodle_path(student):
    return f"{student}_assignsubmission_file/agent.py"


@pytest.fixture
def read_field(write_file, tmp_path):
    """Return a function that replaces the field's files, and returns each entrant's file by name."""
    origins = {}

    def read_field(*paths, **contents):
        shutil.rmtree("class", ignore_errors=True)
        for path, text in (dict.fromkeys(paths, PLAYER) | contents).items():
            write_file(f"class/{path}", text)
        registry = NameRegistry([], origins)
        scan = scan_submissions(["class"], load_game("duel"), tmp_path, [], registry)
        origins.update(registry.origins)
        assert not scan.failed
        return {entrant.name: entrant.source.target.partition("/class/")[2] for entrant in scan.entrants}

    return read_field


@pytest.mark.parametrize(
    ("first", "second", "name", "second_name"),
    [
        (get_moodle_path("Li Wei_1012"), get_moodle_path("Li Wei_1011"), "Li Wei", "Li Wei_1011"),
        ("liwei_1012_5001_agent.py", "liwei_1011_5002_agent.py", "liwei", "liwei_1011"),
        ("ada-main/agent.py", "ada/agent.py", "ada", "ada/"),
        ("ada.py", "ada/player.py", "ada", "ada/"),
    ],
)
def test_field_when_namesake_arrives_and_first_leaves_keeps_both_names(read_field, first, second, name, second_name):
    assert read_field(first) == {name: first}
    assert read_field(first, second) == {name: first, second_name: second}
    assert read_field(second) == {second_name: second}
    assert read_field(first, second) == {name: first, second_name: second}


def test_field_when_namesake_arrives_after_first_left_assigns_new_name(read_field):
    read_field(get_moodle_path("Li Wei_1011"), get_moodle_path("Bo_1001"))
    assert set(read_field(get_moodle_path("Li Wei_1012"), get_moodle_path("Bo_1001"))) == {"Li Wei_1012", "Bo"}


def test_field_from_new_moodle_assignment_keeps_names(read_field):
    read_field(get_moodle_path("Li Wei_1011"), get_moodle_path("Bo_1001"))
    assert set(read_field(get_moodle_path("Li Wei_2011"), get_moodle_path("Bo_2001"))) == {"Li Wei", "Bo"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ada_1011_5001_agent.py", "ada_LATE_1011_6001_agent-1.py"),
        ("HW1_ada_attempt_2026-09-01-10-00-00_a.py", "HW1_ada_attempt_2026-09-08-09-00-00_b.py"),
    ],
)
def test_field_with_resubmission_enters_latest_attempt_once(read_field, old, new):
    assert read_field(old) == {"ada": old}
    assert read_field(old, new) == read_field(new) == {"ada": new}


@pytest.mark.parametrize(
    ("reference", "path", "text"),
    [
        ("import ada", "ada.py", f"{PLAYER}    raise NotImplementedError\n"),
        ("RIVAL = 'ada'", "ada/agent.py", PLAYER),
        ("from ada.agent import act as rival", "ada/agent.py", PLAYER),
    ],
)
def test_field_when_one_file_refers_to_another_enters_both(read_field, reference, path, text):
    assert read_field(**{"bo.py": f"{reference}\n{PLAYER}", path: text}) == {"bo": "bo.py", "ada": path}


def test_field_with_abstract_base_and_library_enters_only_their_user(read_field):
    files = {
        "bo.py": f"import base, lib.net\n{PLAYER}",
        "base.py": "class Base:\n    def act(self, view):\n        raise NotImplementedError\n",
        "lib/net.py": "class Net:\n    def act(self, x):\n        return x\n",
    }
    assert read_field(**files) == {"bo": "bo.py"}


def test_field_archive_with_one_student_uses_student_name(write_file, tmp_path):
    write_file(f"class/{get_moodle_path('Li Wei_1011')}", PLAYER)
    archive = shutil.make_archive("download", "zip", ".", "class")
    scan = scan_submissions([archive], load_game("duel"), tmp_path, [], NameRegistry([], {}))
    assert [entrant.name for entrant in scan.entrants] == ["Li Wei"]


@pytest.mark.slow
def test_tournament_on_ladder_without_stored_submissions_recognizes_them(write_file):
    write_file(f"class/{get_moodle_path('Li Wei_1012')}", PLAYER)
    tournament(["circle"], field="class", **LADDER_OPTIONS)
    with contextlib.closing(sqlite3.connect("ladder/results.sqlite")) as database, database:
        assert database.execute("DELETE FROM terms WHERE key = 'submissions'").rowcount == 1
    Path("class").rename("week2")
    write_file(f"week2/{get_moodle_path('Li Wei_1011')}", PLAYER)
    report = tournament(field="week2", **LADDER_OPTIONS)
    assert {player["name"] for player in report["players"]} == {"circle", "Li Wei", "Li Wei_1011"}


@pytest.mark.slow
def test_tournament_with_later_baseline_of_same_name_keeps_submission(write_file):
    write_file("class/greedy.py", PLAYER)
    write_file("baselines/greedy.py", PLAYER.replace("1", "2"))
    tournament(field="class", versus=["circle"], **LADDER_OPTIONS)
    for field in ("class", ()):
        report = tournament(field=field, versus=["baselines/greedy.py"], **LADDER_OPTIONS)
        is_baseline = {player["name"]: player["baseline"] for player in report["players"]}
        assert is_baseline == {"greedy": False, "greedy.py": True, "circle": True}
    with pytest.raises(ArenaError, match=r"label 'greedy' is the name of the submission class/greedy\.py"):
        tournament(field="class", versus=["greedy=pursuit"], **LADDER_OPTIONS)


def test_field_with_command_file_variants_enters_or_names_the_cause(write_file, tmp_path):
    write_file("class/ada/Command.TXT", "./bot\r\n")
    write_file("class/bo/command.txt", "")
    Path(write_file("class/cy/command.txt", "")).write_text("./bot", encoding="utf-16")
    scan = scan_submissions(["class"], load_game("duel"), tmp_path, [], NameRegistry([], {}))
    assert [(entrant.name, entrant.source.target) for entrant in scan.entrants] == [("ada", "./bot")]
    assert "bo/command.txt is empty" in scan.failed["bo"]
    assert "cy/command.txt is not UTF-8" in scan.failed["cy"]
