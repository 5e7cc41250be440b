"""Concurrent readers, the stored anchor, publishing, and the commands that messages suggest."""

import errno
import math
import re
import shlex
from pathlib import Path

import pytest

from arena import ArenaError
from arena.settings import format_assignment, parse_assignments
from arena.tournaments import leaderboard, match, site, tournament
from arena.tournaments.results.queries import list_games
from arena.tournaments.results.store import LadderStore

LADDER_OPTIONS = {"workers": 1, "set": {"time_limit": 30}, "out": "ladder"}
PLAYERS = ["expert", "pursuit", "circle"]
GAME = """
    from gymnasium.spaces import Discrete
    from pettingzoo import ParallelEnv

    class Higher(ParallelEnv):
        possible_agents = ["a", "b"]
        metadata = {}

        def __init__(self, limit=1.0):
            self.limit = float(limit)

        def observation_space(self, agent):
            return Discrete(1)

        def action_space(self, agent):
            return Discrete(2)

        def reset(self, seed=None, options=None):
            self.agents = ["a", "b"]
            return {"a": 0, "b": 0}, {"a": {}, "b": {}}

        def step(self, actions):
            self.agents = []
            margin = int(actions["a"]) - int(actions["b"])
            observations, ended, truncated, infos = (dict.fromkeys("ab", value) for value in (0, True, False, {}))
            return observations, {"a": margin, "b": -margin}, ended, truncated, infos
"""


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_elo(report, name):
    return next(player["elo"] for player in report["players"] if player["name"] == name)


def test_store_with_paused_reader_commits_and_reader_keeps_its_state():
    tournament(PLAYERS, rounds=2, **LADDER_OPTIONS)
    with LadderStore.open(Path("ladder")) as store:
        rows = list_games(store)
        first_row = next(rows)
        assert tournament(rounds=5, drop="circle", **LADDER_OPTIONS)["games"] == 10
        assert len([first_row, *rows]) == len(list(list_games(store))) == 1 + 12
        blocks = list(store.read_blocks(2))
        assert [len(store.read_action_logs(block, ["red", "blue"])[1]) for block in blocks] == [4, 4, 4]


def test_anchor_once_given_applies_until_changed_or_cleared():
    tournament(PLAYERS, rounds=2, anchor="pursuit", **LADDER_OPTIONS)
    assert get_elo(leaderboard("ladder", anchor="expert"), "expert") == 0
    for report in (
        tournament(["random"], **LADDER_OPTIONS),
        leaderboard("ladder"),
        match("circle", "pursuit", **LADDER_OPTIONS),
    ):
        assert (report["anchor"], get_elo(report, "pursuit")) == ("pursuit", 0)
    assert match("circle", "expert", **LADDER_OPTIONS)["anchor"] is None
    assert tournament(["pursuit=straight"], replace="pursuit", **LADDER_OPTIONS)["anchor"] == "pursuit"
    with pytest.raises(ArenaError, match="cannot drop pursuit, which is the anchor"):
        tournament(drop="pursuit", **LADDER_OPTIONS)
    tournament(drop="pursuit", anchor="circle", **LADDER_OPTIONS)
    site("ladder", to="pages", replays=0)
    assert "Elo is counted from circle." in Path("pages/index.html").read_text()
    tournament(anchor="", **LADDER_OPTIONS)
    assert sum(player["elo"] for player in leaderboard("ladder")["players"]) == pytest.approx(0, abs=1e-6)


def test_site_force_on_full_disk_keeps_old_site(monkeypatch):
    tournament(PLAYERS, rounds=1, **LADDER_OPTIONS)
    site("ladder", to="pages", replays=0)
    expected = read_files("pages")
    write_text = Path.write_text

    def write_until_full(path, text, **options):
        if path.parent.name == "entrants":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, text, **options)

    monkeypatch.setattr(Path, "write_text", write_until_full)
    with pytest.raises(ArenaError, match="cannot write the site to pages: No space"):
        site("ladder", to="pages", replays=0, title="New", force=True)
    assert read_files("pages") == expected


def test_site_force_deletes_only_generated_pages(write_file):
    tournament(PLAYERS, rounds=1, **LADDER_OPTIONS)
    site("ladder", to="pages", replays=1)
    assert list(Path("pages/games").iterdir())
    user_page = Path(write_file("pages/games/2026-01.html", "<p>January</p>"))
    site("ladder", to="pages", replays=0, force=True)
    assert list(Path("pages/games").iterdir()) == [user_page]


@pytest.mark.parametrize("option", ["--top=1", "--player=circle", "--top=1 --format=markdown"])
def test_leaderboard_when_abridged_names_knockout_winner(run_cli, option):
    winner = tournament(PLAYERS, rounds=1, knockout=2, **LADDER_OPTIONS)["knockout"]["winner"]
    assert f"Knockout, on fresh starts: {winner} wins" in run_cli("leaderboard", "ladder", *option.split()).out


@pytest.mark.parametrize("name", ["Ada O'Neil $HOME and a name that passes column 80", "-x"])
def test_replace_and_restore_hints_when_pasted_work(run_cli, name):
    command = ["tournament", "--out=ladder", "--rounds=1", "--workers=1"]
    run_cli(*command, "expert", "random", "--", f"{name}=circle")
    error = run_cli(*command, "--", f"{name}=pursuit", code=2).err
    run_cli(*command, *shlex.split(re.search(r"pass (.*) to retire", error)[1]), "--", f"{name}=pursuit")
    run_cli(*command, f"--drop={name}")
    notice = run_cli(*command, "--", f"{name}=pursuit").out
    report = run_cli(*command, *shlex.split(re.search(r"stays out: (.*) brings", notice)[1]), "--json").json
    assert name in [player["name"] for player in report["players"]]


def test_suggested_commands_with_game_in_subdirectory_and_dashed_ladder_work(run_cli, write_file):
    game = write_file("my games/higher.py", GAME)
    arguments = ["match", "a=random", "b=random", f"--game={game}", "--rounds=8", "--workers=1", "--out=-l"]
    output = run_cli(*arguments).out + run_cli(*arguments).out
    output += run_cli("leaderboard", "--player=a", "--", "-l").out + run_cli("leaderboard", "--", "-l").out
    commands = re.findall(r"^(?:  |More: )arena (.*)", output, re.MULTILINE)
    assert [command.split()[0] for command in commands] == ["watch", "replay", "replay", "leaderboard"]
    for command in commands:
        run_cli(*shlex.split(command))


def test_ladder_with_infinite_game_setting_reopens_with_it(write_file):
    options = {"game": write_file("higher.py", GAME), "workers": 1, "out": "ladder"}
    tournament(["a=random", "b=random"], rounds=1, set={"limit": math.inf}, **options)
    assert tournament(rounds=2, **options)["settings"] == {"limit": math.inf}


@pytest.mark.parametrize("value", ["word", "5", "true", " a'b\" ", None, -math.inf, [True, "x"], {"a b": [1.5]}])
def test_format_assignment_round_trips(value):
    assert parse_assignments([format_assignment("key", value)], None) == {"key": value}


def test_html_outputs_with_markup_in_names_escape_it(run_cli):
    name = "</script><b>{{ 7 * 7 }}"
    tournament([f"{name}=expert", "pursuit"], rounds=1, knockout=2, **LADDER_OPTIONS)
    site("ladder", to="pages", title=name, replays=1)
    run_cli("replay", "ladder", "--to", "pages/replay.html")
    pages = [path.read_text(encoding="utf-8") for path in Path("pages").rglob("*.html")]
    pages.append(run_cli("leaderboard", "ladder", "--format", "html").out)
    assert len(pages) >= 6
    for page in pages:
        assert "&lt;/script&gt;&lt;b&gt;{{ 7 * 7 }}" in page
        assert name not in page
