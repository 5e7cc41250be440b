"""A roster is read as people export it, and every student gets a row of the grades."""

import csv
import io
import re
import zipfile
from pathlib import Path

import pytest

from arena import ArenaError
from arena.tournaments import history, leaderboard, site, tournament
from arena.tournaments.roster import Student, read_roster
from arena.tournaments.watching import replay

OPTIONS = {"game": "openspiel/tic_tac_toe", "rounds": 1, "workers": 1, "opening": 0, "out": "ladder"}
FIRST = "def act(view):\n    return view.legal_actions[0]\n"
LAST = "def act(view):\n    return view.legal_actions[-1]\n"
BROKEN = "import not_installed\n" + FIRST


def read_grades(run_cli):
    rows = csv.DictReader(io.StringIO(run_cli("leaderboard", "ladder", "--format", "csv").out))
    return {row["name"]: row for row in rows}


def get_first_move(name):
    return int(next(iter(replay("ladder", name, "random")[0].turns[0].values())).action)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,name,alias\n0042,José Li,Kite\n", "utf-8"),
        ("sep=;\r\nCS 101\r\n\r\nAlias (optional);NAME;Student ID\r\nKite; José  Li ;0042\r\n;;\r\n", "utf-8-sig"),
        ('First name\tLast name\tID number\tNickname\nJosé\tLi\t="0042"\tKite\n', "utf-16"),
        ("id,name,alais\n'0042,José Li,Kite\n'0042,José Li,Kite\n", "utf-8"),
    ],
)
def test_read_roster_as_spreadsheets_save_it_returns_same_student(text, encoding):
    Path("roster.csv").write_bytes(text.encode(encoding))
    assert read_roster(Path("roster.csv"), None).students == (Student("0042", "José Li", "Kite"),)


def test_read_roster_of_canvas_gradebook_omits_placeholder_rows(write_file):
    text = """
        Student,ID,SIS User ID,Section,Aliasing lab (881)
        ,,,,Manual Posting
            Points Possible,,,,10.00
        "Lovelace, Ada",1000,S771,CS 101,9.50
        "Student, Test",1999,,CS 101,
        """
    roster = read_roster(Path(write_file("roster.csv", text)), None)
    assert roster.students == (Student("1000", "Lovelace, Ada", "", ("S771",)),)
    assert not roster.has_aliases


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,Ada\n", "needs a header with the columns id, name"),
        (b"id,name\n", "has no students"),
        (b"id,name\n1,Jos\xe9\n", "save it as CSV UTF-8"),
        (b"id,name\n1,Ada\n1,Bo\n", "line 3: the id '1' is also on line 2"),
        (b"id,name,alias\n1,Ada,Owl\n2,Bo,owl\n", "line 3: the alias 'owl' is also on line 2"),
        (b"id,name,alias\n1,Lovelace, Ada,\n2,Bo,Owl\n", "line 2: it has 4 cells and the header has 3"),
        (b"id,name\n2.02701E+11,Ada\n", "has rounded the id"),
    ],
)
def test_read_roster_with_invalid_content_names_cause(content, message):
    Path("roster.csv").write_bytes(content)
    with pytest.raises(ArenaError, match=message):
        read_roster(Path("roster.csv"), None)


def test_grades_with_roster_have_row_and_reason_for_every_student(write_file, run_cli):
    write_file("class/lovelaceada_LATE_1000_501_agent.py", FIRST)
    write_file("class/Li Wei_77_assignsubmission_file/agent.py", LAST)
    write_file("class/hw1-bchen/player.py", BROKEN)
    write_file("class/kimdee_1003_502_homework.ipynb", "{}")
    write_file("class/visitor.py", FIRST)
    roster = """
        id,name,email
        1000,Ada Lovelace,
        1001,"Wei, Li",
        1002,Bo Chen,bchen@example.edu
        1003,Dee Kim,
        77,Eve Absent,
        """
    write_file("course/roster.csv", roster)
    write_file("course/course.toml", 'roster = "roster.csv"\nskip-broken = true\nfield = "../class"')
    flags = [f"--{key}={value}" for key, value in OPTIONS.items()]
    report = run_cli("tournament", "--config=course/course.toml", "--versus=random", "--json", *flags).json
    assert report["students"] == leaderboard("ladder")["students"]
    grades = read_grades(run_cli)
    assert {name: (row["id"], row["status"], bool(row["score"])) for name, row in grades.items()} == {
        "lovelaceada": ("1000", "rated", True),
        "Li Wei": ("1001", "rated", True),
        "hw1-bchen": ("1002", "broken", False),
        "kimdee": ("1003", "ignored", False),
        "Eve Absent": ("77", "missing", False),
        "visitor": ("", "rated", True),
        "random": ("", "", True),
    }
    assert (grades["lovelaceada"]["late"], grades["Li Wei"]["account_id"]) == ("True", "77")
    assert "not_installed" in grades["hw1-bchen"]["note"]
    assert "notebook" in grades["kimdee"]["note"]
    assert "no submission" in grades["Eve Absent"]["note"]
    assert "no row of the roster" in grades["visitor"]["note"]
    assert "not_installed" in run_cli("leaderboard", "ladder", "--player=hw1-bchen").out


@pytest.mark.slow
def test_roster_with_two_namesakes_and_no_ids_matches_neither(write_file):
    for account in ("1011", "1012"):
        write_file(f"class/Li Wei_{account}_assignsubmission_file/agent.py", FIRST)
    write_file("roster.csv", "id,name\nA1,Li Wei\nA2,Li Wei\n")
    students = tournament(field="class", roster="roster.csv", **OPTIONS)["students"]
    assert [(row["id"], row["status"]) for row in students] == [
        ("1011", "rated"),
        ("1012", "rated"),
        ("A1", "missing"),
        ("A2", "missing"),
    ]


@pytest.mark.slow
def test_roster_inside_field_is_unreadable_by_submission(write_file):
    write_file("class/ada.py", f"open('roster.csv')\n{FIRST}")
    write_file("class/roster.csv", "id,name,alias\n1,ada,Owl\n")
    with pytest.raises(ArenaError, match="ada does not load: FileNotFoundError"):
        tournament(field="class", versus=["random"], roster="class/roster.csv", **OPTIONS)


@pytest.mark.slow
def test_replace_changed_enters_only_changed_submissions_that_load(write_file, run_cli):
    for name in ("ada", "bo", "cy"):
        write_file(f"class/{name}.py", FIRST)
    tournament(field="class", versus=["random"], **OPTIONS)
    write_file("class/ada.py", LAST)
    write_file("class/bo.py", BROKEN)
    with pytest.raises(ArenaError, match="--replace-changed"):
        tournament(field="class", skip_broken=True, **OPTIONS)
    report = tournament(field="class", skip_broken=True, replace_changed=True, **OPTIONS)
    assert report["replaced"] == ["ada"]
    assert [get_first_move(name) for name in ("ada", "bo", "cy")] == [8, 0, 0]
    assert read_grades(run_cli)["bo"]["status"] == "outdated"
    write_file("class/bo.py", LAST)
    assert tournament(replace_changed=True, **OPTIONS)["replaced"] == ["bo"]
    assert read_grades(run_cli)["bo"]["status"] == "rated"
    assert "replaced" not in tournament(field="class", replace_changed=True, **OPTIONS)
    assert len(history("ladder")["history"]) == 6
    Path("class/cy.py").rename("class/cy.ipynb")
    tournament(field="class", **OPTIONS)
    assert read_grades(run_cli)["cy"]["status"] == "outdated"
    write_file("class/cy.py", FIRST)
    tournament(field="class", **OPTIONS)
    assert read_grades(run_cli)["cy"]["status"] == "rated"


@pytest.mark.slow
def test_field_with_several_uploads_of_one_student_enters_one_player(write_file):
    reader = "import engine\ndef act(view):\n    return view.legal_actions[engine.INDEX]\n"
    files = {
        "ada_1000_501_agent.py": FIRST,
        "ada_1000_502_engine.py": "INDEX = 1",
        "ada_1000_601_agent-1.py": reader,
        "ada_1000_602_engine-1.py": "INDEX = int(open('index.txt').read())",
        "ada_1000_503_index.txt": "1",
        "ada_1000_603_index-1.txt": "2",
        "ada_1000_604_report.pdf": "",
        "bo_1001_510_agent.py": reader,
        "bo_1001_511_engine.py": "INDEX = 3",
        "HW_cy_attempt_2026-09-01-10-00-00_agent.py": reader,
        "HW_cy_attempt_2026-09-01-10-00-00_engine.py": "INDEX = 4",
        "dee_1003_520_command.txt": "# How to run it\n./bot '#5' # the move\n",
        "dee_1003_521_bot": '#!/bin/sh\nwhile read line; do echo "{\\"actions\\": [${1#?}]}"; done\n',
        "eve_1004_530_one.py": FIRST,
        "eve_1004_531_two.py": LAST,
    }
    for name, text in files.items():
        write_file(f"class/{name}", text)
    for name, member_name, text in (("540_code", "agent.py", LAST), ("541_weights", "weights.npy", "")):
        with zipfile.ZipFile(f"class/fay_1005_{name}.zip", "w") as archive:
            archive.writestr(member_name, text)
    report = tournament(field="class", versus=["random"], skip_broken=True, **OPTIONS)
    names = [player["name"] for player in report["players"] if player["name"] != "random"]
    assert {name: get_first_move(name) for name in names} == {"ada": 2, "bo": 3, "cy": 4, "dee": 5, "fay": 8}
    assert list(report["skipped"]) == ["eve"]
    assert "eve_1004_530_one.py, eve_1004_531_two.py" in report["skipped"]["eve"]
    assert tournament(field="class", skip_broken=True, **OPTIONS)["games"] == report["games"]


@pytest.fixture
def write_class(write_file):
    """Write a field and a roster with aliases, and return a pattern of everything that must stay private."""
    printer = "def act(view):\n    print('secret of {0}')\n    return view.legal_actions[{1}]\n"
    write_file("class/zuberiqada_771000_88501_zuberiq.py", printer.format("zuberiq", 0))
    write_file("class/quixotebo_771001_88502_agent.py", "def act(view):\n    raise ValueError('secret of quixote')\n")
    write_file("class/xanthippe_771002_88503_agent.py", printer.format("xanthippe", -1))
    write_file("class/yevgenia_771003_88504_agent.py", "import yevgenia_tools\n" + FIRST)
    write_file("class/wojciech.py", printer.format("wojciech", 0))
    roster = """
        id,name,alias
        771000,Ada Zuberiq,Avocet
        771001,Bo Quixote,Wren
        771002,Xanthippe,
        771003,Yevgenia,Kite
        771004,Vercingetorix,Owl
        """
    write_file("roster.csv", roster)
    return re.compile(rb"zuberiq|quixote|xanthippe|yevgenia|wojciech|vercingetorix|77100\d|secret", re.IGNORECASE)


@pytest.mark.slow
def test_site_with_aliases_contains_no_name_id_or_output(write_class, write_file):
    options = OPTIONS | {"field": "class", "skip_broken": True}
    tournament(["random"], roster="roster.csv", anchor="xanthippe", **options)
    write_file("class/wojciech.py", LAST)
    write_file("roster.csv", "id,name\n771000,Ada Zuberiq\n771001,Bo Quixote\n771003,Yevgenia\n")
    report = tournament(roster="roster.csv", replace_changed=True, knockout=4, **options)
    site("ladder", to="public")
    paths = [path for path in Path("public").rglob("*") if path.is_file()]
    assert any("games" in path.parts for path in paths)
    assert [path for path in paths if write_class.search(bytes(path) + path.read_bytes())] == []
    aliases = {row["name"]: row["alias"] for row in report["students"]}
    assert (aliases["zuberiqada"], aliases["quixotebo"]) == ("Avocet", "Wren")
    assert re.fullmatch("Entrant [A-Z]{5}", aliases["wojciech"])
    index_page = Path("public/index.html").read_text(encoding="utf-8")
    assert all(alias in index_page for alias in [*aliases.values(), "random"])
    assert "incomplete" not in index_page


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"game": "openspiel/kuhn_poker", "set": {"players": 3}}, {"schedule": "adaptive", "budget": 20}],
    ids=["two sides", "three sides", "adaptive"],
)
def test_feedback_with_aliases_has_own_results_and_nothing_of_other_students(write_class, settings):
    options = OPTIONS | {"field": "class", "skip_broken": True, "rounds": 4} | settings
    report = tournament(roster="roster.csv", feedback_to="feedback", **options)
    texts = {path.stem: path.read_text(encoding="utf-8") for path in Path("feedback").iterdir()}
    assert set(texts) == {"zuberiqada", "quixotebo", "xanthippe", "yevgenia", "wojciech"}
    for name, text in texts.items():
        assert not [other for other in texts if other != name and other[:7] in text.lower()]
        assert "incomplete" not in text
    assert "Feedback for Ada Zuberiq (771000)" in texts["zuberiqada"]
    assert "secret of zuberiq" in texts["zuberiqada"]
    assert "ValueError: secret of quixote" in texts["quixotebo"]
    assert "yevgenia\\_tools" in texts["yevgenia"]
    for player in report["players"]:
        rating = f"{round(player['elo']):+d} Elo" if player["elo"] is not None else f"{player['return']:+.3f}"
        assert f"Rank {player['rank']} of 4, with" in texts[player["name"]]
        assert rating in texts[player["name"]]


@pytest.mark.slow
def test_feedback_to_when_file_was_edited_raises_and_keeps_it(write_file, run_cli):
    write_file("ada.py", FIRST)
    tournament({"ada": "ada.py", "Ada": "random", "a/b": "random"}, **OPTIONS)
    paths = leaderboard("ladder", feedback_to="feedback")["feedback_files"]
    assert len({path.casefold() for path in paths.values()}) == len(list(Path("feedback").iterdir())) == 3
    run_cli("leaderboard", "ladder", "--feedback-to=feedback")
    Path(paths["ada"]).write_text("Well done")
    assert "has been edited" in run_cli("leaderboard", "ladder", "--feedback-to=feedback", code=2).err
    assert Path(paths["ada"]).read_text() == "Well done"
    run_cli("leaderboard", "ladder", "--feedback-to=feedback", "--force")
    assert "Feedback for ada" in Path(paths["ada"]).read_text()
