"""A ladder's stored entrants as players: `LADDER:NAME` and `LADDER:NAME@N`."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from arena import ArenaError
from arena.agents import train
from arena.opponents import load_player
from arena.opponents.sources.resolver import rebase_spec
from arena.tournaments import history, match, tournament
from arena.tournaments.results.store import LadderStore

STORED = Path(__file__).parents[1] / "stored"
ODD_NAME = "a:b,c=1@2.zip"


@pytest.fixture
def settings(write_file, make_game_source):
    """The settings of a game in which action 1 beats action 0. In `ladder`, `bot@1` plays 0, and `bot@2` plays 1."""
    settings = {"game": write_file("prize.py", make_game_source("1")), "rounds": 2, "workers": 1}
    write_file("bot.py", "def act(view): return 0")
    write_file("zero.py", "def act(view, bid=0): return bid")
    tournament({"bot": "bot.py", ODD_NAME: "zero.py,bid=1"}, out="ladder", **settings)
    write_file("bot.py", "def act(view): return 1")
    tournament(replace="bot", out="ladder", **settings)
    write_file("bot.py", "def act(view): return 0  # The third version, which is not stored.")
    return settings


def get_scores(report):
    return {player["name"]: player["score"] for player in report["players"]}


def edit_stored_source(name, **values):
    with closing(sqlite3.connect("ladder/results.sqlite")) as database, database:
        query = "UPDATE players SET source = json_patch(source, ?) WHERE name = ?"
        database.execute(query, (json.dumps(values), name))


def test_ladder_entrant_by_name_and_version_plays_stored_files(settings, tmp_path):
    with LadderStore.open(Path("ladder"), write=True):
        report = tournament(["ladder:bot", "ladder:bot@1", f"odd=ladder:{ODD_NAME}"], versus="bot.py", **settings)
    assert get_scores(report) == {"bot@2": 1, "bot@1": 0.5, "odd": 1, "bot": pytest.approx(1 / 6)}
    assert rebase_spec(f"x=ladder:{ODD_NAME}", tmp_path) == f"x={tmp_path}/ladder:{ODD_NAME}"
    for spec, message in [
        ("ladder:bot@3", "the ladder has bot@1, bot@2"),
        ("ladder:bott", "did you mean 'bot'"),
        ("ladder", "as in ladder:NAME"),
    ]:
        with pytest.raises(ArenaError, match=message):
            load_player(spec, settings["game"])


@pytest.mark.slow
def test_ladder_entrant_in_same_ladder_keeps_original_paths_and_versions(settings):
    assert get_scores(match("ladder:bot", "ladder:bot@1", out="ladder", **settings)) == {"bot": 1, "bot@1": 0}
    assert len(history("ladder")["history"]) == 4
    assert get_scores(match("bot.py", "ladder:bot@1", replace="bot", out="ladder", **settings))["bot"] == 0.5
    assert get_scores(tournament(restore="bot@2", out="ladder", **settings))["bot"] == 0.75


@pytest.mark.slow
def test_ladder_entrant_in_other_ladder_outlives_its_origin(settings):
    match("ladder:bot", "zero.py", out="other", **settings)
    shutil.rmtree("ladder")
    report = tournament(out="other", **settings | {"rounds": 4})
    assert (report["games"], get_scores(report)) == (8, {"bot": 1, "zero": 0})
    with pytest.raises(ArenaError, match="bot came from a ladder"):
        tournament(out="other", replace="bot", **settings)


@pytest.mark.slow
def test_ladder_entrant_without_stored_code_is_refused_and_not_run(settings, write_file, tmp_path):
    path = str(tmp_path / write_file("outside.py", f"open({str(tmp_path / 'marker')!r}, 'w')\nact = print"))
    for values in [
        {"target": path, "copy": {"target": ""}},
        {"kind": "module", "target": "outside", "attribute": "act", "root": str(tmp_path)},
        {"kind": "program", "target": f"python {path}"},
        {"kind": "entry", "target": "not-installed"},
        {"kind": "file", "target": path, "copy": None},
    ]:
        edit_stored_source("bot", **values)
        with pytest.raises(ArenaError, match="no copy of its code"):
            match("ladder:bot", "random", **settings)
    assert not Path("marker").exists()


@pytest.mark.slow
@pytest.mark.parametrize("entry_settings", [{"field": "field"}, {"players": ["field/reader.py"], "sandbox": True}])
def test_ladder_entrant_that_was_sandboxed_stays_sandboxed(settings, write_file, tmp_path, entry_settings):
    code = f"""
        def act(view):
            try:
                return int(open({str(tmp_path)!r} + "/private/bid.txt").read())
            except PermissionError:
                return 0
    """
    write_file("private/bid.txt", "1")
    write_file("field/reader.py", code)
    assert get_scores(match("field/reader.py", "zero.py", **settings))["reader"] == 1
    tournament(versus="zero.py", out="course", **entry_settings, **settings)
    assert get_scores(match("course:reader", "zero.py", out="other", **settings))["reader"] == 0.5
    assert get_scores(match("other:reader", "zero.py", **settings))["reader"] == 0.5


@pytest.mark.slow
def test_run_with_ladder_opponent_resumes_until_entrant_is_replaced(settings, tiny_train_settings):
    game = settings["game"]
    train(game=game, opponent="ladder:bot", out="run", **tiny_train_settings | {"steps": 200})
    assert all("/ladder/files/" in path for path in json.loads(Path("run/run.json").read_text())["files"])
    tournament(["random"], out="ladder", **settings)
    assert train(game=game, resume=True, out="run", steps=400)["steps"] >= 400
    tournament(replace="bot", out="ladder", **settings)
    with pytest.raises(ArenaError, match="ladder:bot has changed"):
        train(game=game, resume=True, out="run", steps=600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directory", "entrant_spec", "game"),
    [
        ("1/duel", "expert", "duel"),
        ("1/champion-1", "champion", "duel"),
        ("2/ladder", "bot@1", "duel"),
        ("4/searching", "lookahead:seed-0", "duel"),
        ("4/spiel", "mcts", "openspiel/tic_tac_toe"),
    ],
)
def test_ladder_entrant_of_older_format_loads_and_leaves_ladder_unchanged(directory, entrant_spec, game):
    shutil.copytree(STORED / directory, "old")
    assert load_player(f"old:{entrant_spec}", game).name == entrant_spec
    assert Path("old/results.sqlite").read_bytes() == (STORED / directory / "results.sqlite").read_bytes()
