"""Entering submissions: directories from course sites, archives and external programs."""

import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from arena import ArenaError
from arena.agents import train
from arena.tournaments import check, leaderboard, match, tournament
from arena.tournaments.watching import replay

SHORT_GAMES = {"set": {"time_limit": 3}, "rounds": 1, "workers": 1}
ABSTRACT_PLAYER = "class Base:\n    def act(self, view): raise NotImplementedError\n"
PROGRAM_TEMPLATE = "import json, sys\nfor line in sys.stdin:\n    games = json.loads(line)['games']\n    {reply}\n"


def make_player_source(action):
    return f"def act(view): return {action}\n"


def write_zip(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member_name, text in files.items():
            archive.writestr(member_name, text)


@pytest.mark.slow
def test_field_from_course_sites_enters_each_player_and_lists_other_files(write_file, tiny_train_settings, run_cli):
    write_zip(
        "class/ada-main.zip",
        {
            "ada-main/src/agent.py": make_player_source(1),
            "ada-main/README.md": "",
            "__MACOSX/ada-main/._agent.py": "\0",
        },
    )
    write_zip("class/Bo Li_123456_assignsubmission_file_/hw.zip", {"hw\\player.py": make_player_source(2)})
    files = {
        "chen_LATE_12345_678901_bot-2.py": make_player_source(3),
        "dee/base.py": ABSTRACT_PLAYER,
        "dee/train.py": "import mine",
        "dee/test_it.py": make_player_source(0),
        "dee/mine.py": "from base import Base\nclass Mine(Base):\n    def act(self, view): return 4",
        "eve.py": f"{ABSTRACT_PLAYER}class Eve(Base):\n    def act(self, view): return 5",
        "section 2/fay/player.py": make_player_source(6),
        "section 2/gus/deep/er/gus.py": make_player_source(1),
        "expert.py": "import shared\ndef act(view): return shared.ACTION",
        "shared.py": "ACTION = 2",
        f"{'long' * 20}.py": make_player_source(3),
        "hal.ipynb": "{}",
        "grades.xlsx": "",
    }
    for path, text in files.items():
        write_file(f"class/{path}", text)
    train(**tiny_train_settings, out="class/ivy")
    shutil.copy("class/ivy/last.safetensors", "class/jo.safetensors")
    result = run_cli(
        "tournament", "--field=class", "--versus=expert", "--rounds=1", "--set=time_limit=3", "--out=ladder"
    )
    names = {player["name"] for player in leaderboard("ladder")["players"]}
    (long_name,) = (name for name in names if name.startswith("long"))
    actions = {"ada": 1, "Bo Li": 2, "chen": 3, "dee": 4, "eve": 5, "fay": 6, "gus": 1, "expert.py": 2, long_name: 3}
    assert names == {*actions, "ivy", "jo", "expert"}
    assert len(long_name) <= 32
    assert {name: int(replay("ladder", name, "expert")[0].turns[0]["red"].action) for name in actions} == actions
    for text in ("hal.ipynb: it is a notebook", "grades.xlsx", "shared.py: it is part of expert.py"):
        assert text in result.out
    assert tournament(field="class", out="ladder")["games"] == 22


@pytest.mark.parametrize(
    ("member_name", "text", "message"),
    [
        ("../out.py", make_player_source(0), "reaches outside"),
        ("{directory}/out.py", make_player_source(0), "reaches outside"),
        ("big", "0" * 2000, "over the limit"),
    ],
    ids=["parent directory", "absolute path", "too large"],
)
def test_field_with_oversized_or_escaping_archive_raises(monkeypatch, tmp_path, member_name, text, message):
    monkeypatch.setattr("arena.tournaments.registration.archives.MAX_BYTES", 1000)
    write_zip("class/bad.zip", {"player.py": make_player_source(0), member_name.format(directory=tmp_path): text})
    with pytest.raises(ArenaError, match=f"bad.zip .*{message}"):
        tournament(["circle", "straight"], field="class", **SHORT_GAMES)


def test_tar_archive_enters_unless_it_links_outside(write_file, tmp_path):
    write_file("team/player.py", make_player_source(1))
    write_file("broken.zip", "not an archive")
    for name in ("plain", "linked"):
        with tarfile.open(f"{name}.tar.gz", "w:gz") as archive:
            archive.add("team")
        Path(f"team/{name}").symlink_to(tmp_path)
    assert match("plain.tar.gz", "circle", **SHORT_GAMES)["pairs"][0]["a"] == "plain"
    for name, message in (("linked.tar.gz", "is a link"), ("broken.zip", "cannot be unpacked")):
        with pytest.raises(ArenaError, match=message):
            match(name, "circle")


@pytest.mark.slow
def test_zstandard_tar_archive_enters(write_file):
    write_file("team/player.py", make_player_source(1))
    with tarfile.open("ada.tar.zst", "w:zst") as archive:
        archive.add("team")
    assert match("ada.tar.zst", "circle", **SHORT_GAMES)["pairs"][0]["a"] == "ada"


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_damaged_zip_archive_of_any_compression_raises(write_file, method):
    with zipfile.ZipFile("damaged.zip", "w", method) as archive:
        archive.write(write_file("team/player.py", make_player_source(1)))
    contents = Path("damaged.zip").read_bytes()
    Path("damaged.zip").write_bytes(contents[:44] + b"\xff" * 16 + contents[60:])  # The member's data begins at 44.
    with pytest.raises(ArenaError, match="cannot be unpacked"):
        match("damaged.zip", "circle")


@pytest.mark.slow
def test_program_plays_like_python_player_and_from_stored_copy(write_file):
    actions = "[1 + (game['me']['position'][2] > game['foe']['position'][2]) for game in games]"
    write_file("team/bot.py", PROGRAM_TEMPLATE.format(reply=f"print(json.dumps(dict(actions={actions})), flush=True)"))
    write_file("twin.py", make_player_source("1 + int(view.me.position[2] > view.foe.position[2])"))
    program_pair = match(f"exec:{sys.executable} team/bot.py", "random", rounds=5, out="ladder")["pairs"][0]
    assert program_pair == match("bot=twin.py", "random", rounds=5)["pairs"][0]
    shutil.rmtree("team")
    assert not any(player["forfeits"] for player in tournament(["circle"], out="ladder")["players"])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("print('thinking', flush=True)", "'thinking' is not a line of JSON"),
        *(
            pytest.param(reply, message, marks=pytest.mark.slow)
            for reply, message in [
                ("print([0] * len(games), flush=True)", 'should be like {"actions"'),
                ("print(json.dumps({'actions': []}), flush=True)", "0 actions for 1 games"),
                ("print(json.dumps({'actions': [9] * len(games)}), flush=True)", "illegal action 9"),
                ("print(json.dumps({'actions': ['up'] * len(games)}), flush=True)", "illegal action 'up'"),
                ("pass", "flush it"),
                ("sys.exit(3)", "exit code 3"),
            ]
        ),
    ],
)
def test_check_of_program_with_invalid_reply_names_cause(write_file, monkeypatch, reply, message):
    monkeypatch.setattr("arena.tournaments.diagnostics.list_builtin_players", lambda *_: ["straight"])
    write_file("bot.py", PROGRAM_TEMPLATE.format(reply=reply))
    assert message in check(f"exec:{sys.executable} bot.py", move_timeout=1, **SHORT_GAMES)["fault"]


@pytest.mark.slow
def test_match_with_missing_program_raises():
    with pytest.raises(ArenaError, match=r"does not load: cannot run \./nothing"):
        match("exec:./nothing", "random")
