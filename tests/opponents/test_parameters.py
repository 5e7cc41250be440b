"""Players' parameters, partials and labels."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from arena import ArenaError
from arena.agents import train
from arena.opponents import load_player
from arena.opponents.parameters import format_parameters, parse_parameter_values, parse_parameters
from arena.opponents.sources.resolver import rebase_spec, resolve_player
from arena.opponents.sources.spec_parser import split_spec
from arena.registry import load_game
from arena.tournaments import history, match, tournament

NOUGHTS = "openspiel/tic_tac_toe"
BIDDER = """
class Bidder:
    def __init__(self, bid=0, past_bids=()):
        self.bid = bid
        self.past_bids = past_bids
    def act(self, view):
        return self.bid
"""


@pytest.fixture
def settings(write_file, make_game_source):
    """The settings of a game in which action 1 beats action 0. `bidder.py` plays its parameter `bid`."""
    write_file("bidder.py", BIDDER)
    return {"game": write_file("prize.py", make_game_source("1")), "rounds": 2, "workers": 1}


def get_scores(report):
    return {player["name"]: player["score"] for player in report["players"]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("d5=bot.py,depth=5", ("d5", "bot.py", "depth=5")),
        ("mcts,simulations=1000", (None, "mcts", "simulations=1000")),
        ("bot.py:Bot,other=bot.py", (None, "bot.py:Bot", "other=bot.py")),
        ("missing.py,other=random", (None, "missing.py", "other=random")),
        ("package.module:Bot,a=1", (None, "package.module:Bot", "a=1")),
        ("uci:engine,Skill Level=3", (None, "uci:engine", "Skill Level=3")),
        ("bot.py,a=1.py", (None, "bot.py,a=1.py", None)),
        ("x=bot.py,a=1.py,b=2", ("x", "bot.py,a=1.py", "b=2")),
        ("x=exec:./bot,a=1", ("x", "exec:./bot,a=1", None)),
        ("Lovelace, Ada=bot.py", ("Lovelace, Ada", "bot.py", None)),
        ("a=1,b=2=random", ("a=1,b=2", "random", None)),
    ],
)
def test_split_spec_with_commas_and_equals_signs_finds_player(write_file, spec, expected):
    write_file("bot.py", "")
    write_file("bot.py,a=1.py", "")
    assert split_spec(spec, Path.cwd()) == expected


def test_parse_parameters_with_commas_in_values_round_trips():
    parameters = parse_parameters('s="a,b=c",l=[1,[2,3]],t={x=1,y="]"},w=it\'s,n=None,b=True,f=1e-3,q="5"')
    assert parse_parameter_values(parameters) == {
        "s": "a,b=c",
        "l": [1, [2, 3]],
        "t": {"x": 1, "y": "]"},
        "w": "it's",
        "n": None,
        "b": True,
        "f": 0.001,
        "q": "5",
    }
    assert parse_parameters(format_parameters(parameters)[1:]) == parameters
    assert len({parse_parameters(f"a={value}") for value in ("1", "1.0", "true", '"1"')}) == 4


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bidder.py,bdi=1", "unknown parameter 'bdi': Bidder takes bid, past_bids"),
        ("bidder.py,bid", "should be KEY=VALUE, not 'bid'"),
        ("bidder.py,bid=1,bid=2", "'bid' is given twice"),
        ("bidder.py,past-bids=1,past_bids=2", "two spellings"),
        pytest.param("bidder.py,bid=" + "1" * 5000, "the limit is 4,096", id="too long"),
        ("function.py,view=1", "unknown parameter 'view': act takes bid, seed"),
        ("function.py,seed=1", "missing a required argument: 'bid'"),
        ("instance.py:player,bid=1", "an instance of Bidder"),
        ("compiled.py,state=1", "a compiled player takes no parameters"),
        ("program,a=1", "put its arguments in its command"),
        ("champion,a=1", "it is a checkpoint of d3qn, and takes no parameters"),
        ("expert,a=1", "expert takes no parameters"),
    ],
)
def test_load_player_with_invalid_parameter_raises(write_file, spec, message):
    write_file("bidder.py", BIDDER)
    write_file("function.py", "def act(view: Undefined, bid, *, seed=0): return bid")
    write_file("instance.py", BIDDER + "player = Bidder()")
    write_file("compiled.py", "import arena\n@arena.compiled\ndef act(view, state=0): return 0, 0")
    write_file("program/command.txt", "./bot")
    with pytest.raises(ArenaError, match=message):
        load_player(spec)


def test_class_with_list_parameter_gets_new_list_in_each_game(write_file):
    player = load_player(write_file("bidder.py", BIDDER) + ",past-bids=[1,2]")
    player.create_instance().past_bids.append(3)
    assert player.create_instance().past_bids == [1, 2]


def test_default_name_with_long_parameters_is_short_and_distinct(write_file):
    write_file("bot.py", "")
    names = [resolve_player(f"bot.py,a={'x' * 80}{end}", load_game("duel"), "red").name for end in "12"]
    assert [len(name) for name in names] == [64, 64] and names[0] != names[1]


def test_rebase_spec_with_parameters_changes_only_path(write_file, tmp_path):
    write_file("config/bot.py", "")
    assert rebase_spec("x=bot.py:Bot,w=a/b.py", tmp_path / "config") == f"x={tmp_path}/config/bot.py:Bot,w=a/b.py"


def test_ladder_with_parameters_versions_entrants_by_their_values(settings):
    report = tournament(["bidder.py", "bidder.py,bid=1", "x=bidder.py,bid=0,past_bids=[]"], out="ladder", **settings)
    assert get_scores(report) == {"bidder,bid=1": 1, "bidder": 0.25, "x": 0.25}
    assert tournament(["x=bidder.py,past_bids=[ ],bid=0"], out="ladder", **settings)["games"] == report["games"]
    with pytest.raises(ArenaError, match="x has changed"):
        tournament(["x=bidder.py,bid=1"], out="ladder", **settings)
    report = tournament(out="ladder", replace="bidder,bid=1", **settings | {"rounds": 3})
    assert get_scores(report)["bidder,bid=1"] == 1 and len(history("ladder")["history"]) == 4


@pytest.mark.slow
def test_tournament_with_parameters_of_directory_archive_and_module_passes_them(settings, write_file):
    write_file("team/player.py", "def act(view, bid=0): return bid")
    shutil.make_archive("archive", "zip", "team")
    report = tournament(["team,bid=1", "archive.zip,bid=1", "bidder:Bidder,bid=1"], versus="bidder.py", **settings)
    assert get_scores(report) == {"team,bid=1": 1, "archive,bid=1": 1, "Bidder,bid=1": 1, "bidder": 0}


def test_mcts_with_parameters_plays_with_them_and_keeps_default_fingerprint():
    report = match("mcts", "weak=mcts,simulations=2", game=NOUGHTS, rounds=10, workers=1, out="ladder")
    assert report["pairs"][0]["score"] > 0.7
    with closing(sqlite3.connect("ladder/results.sqlite")) as database:
        fingerprints = dict(database.execute("SELECT name, fingerprint FROM players"))
    assert fingerprints == {"mcts": "Mcts", "weak": "Mcts,simulations=2"}
    with pytest.raises(ArenaError, match="mcts takes simulations, rollouts, uct_c"):
        load_player("mcts,depth=1", NOUGHTS)
    with pytest.raises(ArenaError, match="simulations = 0"):
        match("mcts,simulations=0", "random", game=NOUGHTS)


@pytest.mark.slow
def test_partials_with_and_without_labels_play_with_their_arguments(settings):
    class Bidder:
        batched = True

        def __init__(self, bid=0):
            self.bid = bid

        def act(self, view):
            return [self.bid] * len(view.slot)

    def act_with_bid(view, bid=1):
        return bid

    high = partial(Bidder, bid=1)
    low = partial(act_with_bid, bid=0)
    assert get_scores(match(high, low, **settings)) == {"Bidder,bid=1": 1, "act_with_bid,bid=0": 0}
    assert get_scores(match(("a", high), {"b": low}, **settings)) == {"a": 1, "b": 0}
    report = tournament({"a=1": high, "b": "bidder.py"}, versus={"c": low}, **settings)
    assert get_scores(report) == {"a=1": 1, "b": 0.5, "c": 0.25}


def test_objects_with_one_name_or_invalid_label_raise(settings):
    def act(view, table=()):
        return 0

    with pytest.raises(ArenaError, match=r'both named act: label them, as in tournament\(\{"a": a'):
        match(partial(act, table=[1]), partial(act, table=[2]), **settings)
    with pytest.raises(ArenaError, match="label should be a string, not 1"):
        tournament({1: act, 2: act}, **settings)
    with pytest.raises(ArenaError, match="two players, not 3"):
        match({"a": act, "b": act}, "random", **settings)


@pytest.mark.slow
def test_run_with_parameterized_opponent_stores_it_and_its_digest(settings, write_file, tiny_train_settings):
    train(game=settings["game"], opponent="bidder.py,bid=1", out="run", **tiny_train_settings | {"steps": 200})
    document = json.loads(Path("run/run.json").read_text())
    assert document["settings"]["opponent"] == ["bidder.py,bid=1"]
    write_file("bidder.py", BIDDER + "# edited")
    with pytest.raises(ArenaError, match=r"bidder\.py has changed"):
        train(game=settings["game"], resume=True, out="run", steps=400)


@pytest.mark.parametrize(
    "code",
    [
        "import absent_module\ndef act(view): return 0",
        "class Bot:\n    def __init__(self): import absent_module\n    def act(self, view): return 0",
    ],
)
def test_load_error_for_missing_module_mentions_only_existing_requirements(settings, write_file, code):
    write_file("listed/src/player.py", code)
    write_file("listed/requirements.txt", "absent-module")
    write_file("unlisted/player.py", code)
    with pytest.raises(ArenaError) as error:
        match("listed", "unlisted", out="ladder", **settings)
    listed, unlisted = str(error.value).splitlines()
    assert "absent_module" in listed and "requirements.txt" in listed
    assert "absent_module" in unlisted and "requirements.txt" not in unlisted
