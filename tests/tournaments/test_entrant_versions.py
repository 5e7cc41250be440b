"""A ladder never mixes two versions of an entrant, and never loses a game."""

import contextlib
import csv
import io
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from arena import ArenaError
from arena.tournaments import history, leaderboard, match, tournament
from arena.tournaments.watching import replay

SHORT_GAMES = {"set": {"time_limit": 4}, "rounds": 2, "workers": 1}
IDLE_PLAYER = "def act(view): return 0\n"
READER_PREAMBLE = "import glob, importlib, os, pathlib, sys\nHERE = pathlib.Path(__file__).parent\n"
READ_EXPRESSIONS = {
    "literal name": "open('w1.txt').read()",
    "computed name": "(HERE / f'w{2 - 1}.txt').read_text()",
    "existence check": "open(name).read() if os.path.exists(name := 'w%d.txt' % 1) else '0'",
    "glob pattern": "open(glob.glob('w' + '?.t' + 'xt')[0]).read()",
    "computed module": "importlib.import_module('m' + str(1)).W",
    "parent directory": "(HERE.parent / ('w' + '1.txt')).read_text()",
}


def get_player_row(report, name):
    return next(player for player in report["players"] if player["name"] == name)


def count_forfeits(report):
    return sum(player["forfeits"] for player in report["players"])


def replay_last_action(name, opponent):
    recording, _ = replay("ladder", name, opponent)
    return int(recording.turns[-1]["red"].action)


def write_weights(write_file, action):
    for path in ("team/w1.txt", "w1.txt"):
        write_file(path, action)
    write_file("team/m1.py", f"W = {action!r}")


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(expression, id=name, marks=[] if name == "computed name" else pytest.mark.slow)
        for name, expression in READ_EXPRESSIONS.items()
    ],
)
def test_entrant_that_reads_file_late_plays_from_stored_copy(write_file, expression):
    write_weights(write_file, "5")
    write_file("team/private.txt", "not the player's")
    write_file("team/bot.py", f"{READER_PREAMBLE}def act(view): return int({expression}) if view.time > 1 else 0")
    report = match("team/bot.py", "straight", out="ladder", **SHORT_GAMES)
    assert get_player_row(report, "bot")["forfeits"] == 0
    assert replay_last_action("bot", "straight") == 5
    assert not any(b"not the player" in path.read_bytes() for path in Path("ladder/files").iterdir())
    write_weights(write_file, "6")
    with pytest.raises(ArenaError, match="bot has changed"):
        tournament(["team/bot.py"], out="ladder")
    assert get_player_row(tournament(["circle"], out="ladder", workers=1), "bot")["forfeits"] == 0
    assert replay_last_action("bot", "circle") == 5


@pytest.mark.slow
def test_entrant_whose_file_at_absolute_path_changes_raises(write_file):
    weights_path = Path(write_file("data/w.txt", "5")).absolute()
    write_file("team/bot.py", f"def act(view): return int(open({str(weights_path)!r}).read())")
    match("team/bot.py", "straight", out="ladder", **SHORT_GAMES)
    write_file("data/w.txt", "6")
    with pytest.raises(ArenaError, match=r"bot has changed.*w\.txt"):
        tournament(["circle"], out="ladder")


@pytest.mark.slow
def test_entrant_changes_with_swapped_weights_but_not_with_new_log(write_file):
    write_file("team/best.txt", "1")
    write_file("team/old.txt", "2")
    write_file(
        "team/player.py",
        """
        LOG = open('notes.txt', 'a')
        def act(view):
            LOG.write('thought\\n')
            return int(open('best.txt').read())
        """,
    )
    report = match("team", "straight", out="ladder", **SHORT_GAMES)
    assert not Path("team/notes.txt").exists()
    assert "thought" in leaderboard("ladder", player="team")["feedback"]["printed"]
    match("team", "circle", **SHORT_GAMES)
    assert Path("team/notes.txt").exists()
    assert match("team", "straight", out="ladder") == report
    write_file("team/best.txt", "2")
    write_file("team/old.txt", "1")
    with pytest.raises(ArenaError, match="team has changed"):
        match("team", "straight", out="ladder")


@pytest.mark.slow
def test_entrant_that_overwrites_its_file_starts_next_block_with_original(write_file):
    write_file("team/action.txt", "0")
    write_file(
        "team/player.py",
        """
        ACTION = int(open('action.txt').read())
        def act(view):
            if view.time > 2:
                open('action.txt', 'w').write('7')  # An illegal action.
            return ACTION
        """,
    )
    assert count_forfeits(tournament(["team", "a=straight", "b=straight"], out="ladder", **SHORT_GAMES)) == 0


@pytest.mark.parametrize("out", [pytest.param("ladder", marks=pytest.mark.slow), None])
def test_entrant_edited_during_tournament_plays_from_copy_or_raises(write_file, out):
    write_file("bot.py", "def act(view): return 5")

    def edit_player(update):
        if update.done:
            write_file("bot.py", "def act(view): return None")

    players = ["bot.py", *(f"s{index}=straight" for index in range(6))]
    with contextlib.nullcontext() if out else pytest.raises(ArenaError, match="bot was edited as it played"):
        report = tournament(players, gauntlet=True, out=out, show=edit_player, **SHORT_GAMES)
        assert "None" in Path("bot.py").read_text()
        assert count_forfeits(report) == 0


@pytest.mark.slow
def test_changed_entrant_raises_until_replaced_or_dropped(write_file):
    write_file("bot.py", IDLE_PLAYER)
    report = tournament(["bot.py", "random"], rounds=5, out="ladder")
    write_file("bot.py", "def act(")
    with pytest.raises(ArenaError, match="bot has changed"):
        tournament(["bot.py", "random"], out="ladder")
    with pytest.raises(ArenaError, match="bot does not load"):
        tournament(["bot.py"], out="ladder", replace="bot")
    assert leaderboard("ladder") == report
    write_file("bot.py", "def act(view): return 2")
    replaced = tournament(out="ladder", replace="bot")
    assert replaced.pop("replaced") == ["bot"]
    assert replaced == tournament(["bot.py", "random"], rounds=5) != report
    assert tournament(["circle"], out="ladder", drop="bot") == tournament(["random", "circle"], rounds=5)


@pytest.mark.slow
def test_moved_ladder_continues_without_submissions(write_file):
    write_file("course/class/a.py", "def act(view): return 1")
    write_file("course/class/b/player.py", IDLE_PLAYER)
    tournament(field="course/class", out="course/ladder", **SHORT_GAMES)
    Path("course").rename("moved")
    assert tournament(field="moved/class", out="moved/ladder")["games"] == 4
    shutil.rmtree("moved/class")
    assert tournament(["circle"], out="moved/ladder")["games"] == 12


@pytest.mark.slow
def test_replaced_version_keeps_its_games_and_is_restored_with_them(write_file, run_cli):
    write_file("bot.py", "def act(view): return 2")
    first_report = tournament(["bot.py", "random", "circle"], rounds=5, out="ladder")
    write_file("bot.py", IDLE_PLAYER)
    assert match("bot.py", "random", replace="bot", out="ladder")["games"] == 10
    second_report = leaderboard("ladder")
    assert second_report["games"] == 30
    assert second_report != first_report
    versions = [(row["version"], row["status"], row["games"]) for row in history("ladder")["history"][:2]]
    assert versions == [(1, "replaced", 20), (2, "playing", 20)]
    assert "bot@1" in run_cli("leaderboard", "ladder", "--history").out
    assert leaderboard("ladder", restore="bot@1") == first_report
    assert "bot@1" in tournament(["bot.py"], out="ladder")["passed_over"]["bot"]
    assert tournament(out="ladder", restore="bot@2") == second_report
    assert "the ladder has bot@1, bot@2" in run_cli("leaderboard", "ladder", "--restore=bot@3", code=2).err


def test_replaced_builtin_entrant_is_restored_with_its_games():
    report = tournament(["bot=expert", "random"], rounds=2, out="ladder")
    assert tournament(["bot=circle"], replace="bot", out="ladder") != report
    versions = [(row["name"], row["version"], row["status"], row["games"]) for row in history("ladder")["history"]]
    assert versions == [("bot", 1, "replaced", 4), ("bot", 2, "playing", 4), ("random", 1, "playing", 8)]
    assert leaderboard("ladder", restore="bot@1") == report


@pytest.mark.slow
def test_dropped_entrant_is_not_entered_until_restored(write_file):
    for name in "abc":
        write_file(f"class/{name}.py", IDLE_PLAYER)
    full_report = tournament(field="class", out="ladder", **SHORT_GAMES)
    tournament(field="class", drop="c", out="ladder")
    report = tournament(field="class", out="ladder")
    assert len(report["players"]) == 2
    assert "--restore c" in report["passed_over"]["c"]
    assert tournament(field="class", restore="c", out="ladder") == full_report


@pytest.mark.slow
def test_ladder_applies_stored_rules_and_limits_and_rejects_others(write_file):
    write_file("late.py", "import time\ndef act(view): return time.sleep(2 * (view.time == 0)) or 0")
    tournament(["flee"], game="evasion", set={"time_limit": 5}, move_timeout=0.3, rounds=1, out="ladder")
    report = tournament(["late.py"], out="ladder")
    assert report["settings"] == {"time_limit": 5}
    assert "0.3 s" in get_player_row(report, "late")["fault"]
    for key, value in {"move_timeout": 5, "memory_mb": 99, "max_moves": 3, "think_seconds": 1}.items():
        with pytest.raises(ArenaError, match=f"played with {key}"):
            tournament(out="ladder", **{key: value})


def test_entrant_with_missing_games_is_marked_in_every_format(run_cli):
    tournament(["expert", "pursuit"], rounds=2, out="ladder")
    match("circle", "expert", out="ladder")
    missing_counts = {player["name"]: player["missing"] for player in leaderboard("ladder")["players"]}
    assert missing_counts == {"expert": 0, "pursuit": 4, "circle": 4}
    for options in ([], ["--format=markdown"], ["--format=html"]):
        output = run_cli("leaderboard", "ladder", *options).out
        assert output.count("circle !") == 2
        assert "incomplete" in output
        assert "expert !" not in output
    rows = csv.DictReader(io.StringIO(run_cli("leaderboard", "ladder", "--format=csv").out))
    assert [row["missing"] for row in rows].count("4") == 2


@pytest.mark.slow
def test_entrant_whose_new_files_do_not_load_keeps_stored_version(write_file, run_cli):
    write_file("class/a.py", IDLE_PLAYER)
    write_file("class/b.py", IDLE_PLAYER)
    tournament(field="class", out="ladder", **SHORT_GAMES)
    write_file("class/a.py", "def act(view) return 1")
    write_file("class/c.py", IDLE_PLAYER)
    assert tournament(field="class", replace="a", skip_broken=True, out="ladder")["games"] == 12
    assert "a plays on as a@1" in run_cli("leaderboard", "ladder", "--format=markdown").out
    write_file("class/a.py", "def act(view): return 1")
    assert "skipped" not in tournament(field="class", replace="a", out="ladder")


def test_ladder_with_absolute_path_in_manifest_raises(write_file, tmp_path):
    match(write_file("bot.py", IDLE_PLAYER), "straight", out="ladder", **SHORT_GAMES)
    absolute_entry = f"[[{json.dumps(str(tmp_path / 'outside.py'))}"
    with contextlib.closing(sqlite3.connect("ladder/results.sqlite")) as database, database:
        database.execute("UPDATE players SET source = replace(source, ?, ?)", ('[["bot.py"', absolute_entry))
    with pytest.raises(ArenaError, match="damaged in the player bot"):
        tournament(["circle"], out="ladder")
