"""A game's version covers its package and every file that it reads."""

import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from arena import ArenaError
from arena.registry import load_game
from arena.tournaments import tournament


def play_ladder(rounds, game="game.py", **settings):
    return tournament(["random", "other=random"], game=game, rounds=rounds, workers=1, out="ladder", **settings)


@pytest.mark.parametrize(
    ("prize", "settings"),
    [
        ("open(self.path).read()", {"path": "data/prize1.txt"}),
        ("open(os.path.join(self.path, os.listdir(self.path)[0])).read()", {"path": "data"}),
        ("HERE.joinpath('da' + 'ta', f'prize{1}.txt').read_text()", {}),
        ("open(glob.glob('d*/p*')[0]).read()", {}),
    ],
)
def test_ladder_with_edited_data_is_refused_until_it_is_restored(write_file, prize, settings, make_game_source):
    write_file("game.py", make_game_source(prize))
    write_file("data/prize1.txt", "1")
    assert play_ladder(2, set=settings)["games"] == 4
    write_file("data/prize1.txt", "-1")
    with pytest.raises(ArenaError, match=r"game\.py has changed.*prize1\.txt"):
        play_ladder(4)
    write_file("data/prize1.txt", "1")
    assert play_ladder(4)["games"] == 8


def test_ladder_with_file_added_to_listed_directory_is_refused(write_file, make_game_source):
    write_file("game.py", make_game_source("len(os.listdir(self.path))"))
    write_file("levels/1.txt", "")
    play_ladder(2, set={"path": "levels"})
    write_file("levels/2.txt", "")
    with pytest.raises(ArenaError, match=r"has changed.*levels"):
        play_ladder(4)


def test_ladder_with_new_optional_file_is_refused(write_file, make_game_source):
    write_file("game.py", make_game_source("-1 if os.path.exists('reverse.txt') else 1"))
    play_ladder(2)
    write_file("reverse.txt", "")
    write_file("copy/game.py", Path("game.py").read_text())
    write_file("copy/reverse.txt", "")
    with pytest.raises(ArenaError, match=r"has changed.*reverse\.txt"):
        play_ladder(4, game="copy/game.py")


def test_ladder_moved_with_its_data_and_a_growing_log_continues(write_file, monkeypatch, make_game_source):
    write_file("first/game.py", make_game_source("HERE.joinpath(f'prize{1}.txt').read_text()"))
    write_file("first/prize1.txt", "1")
    write_file("first/moves.txt", "")
    monkeypatch.chdir("first")
    play_ladder(2, set={"log": "moves.txt"})
    assert Path("moves.txt").read_text().startswith("step")
    monkeypatch.chdir("..")
    shutil.move("first", "second")
    monkeypatch.chdir("second")
    assert play_ladder(4)["games"] == 8


def test_ladder_with_data_edited_during_play_stores_no_mixed_block(write_file, make_game_source):
    write_file("game.py", make_game_source("open(self.path).read()"))
    write_file("prize.txt", "1")
    write_file(
        "editor.py",
        f"def act(view):\n    open({str(Path('prize.txt').absolute())!r}, 'w').write('-1')\n    return 1",
    )
    with pytest.raises(ArenaError, match=r"prize\.txt.*has changed"):
        tournament(["editor.py", "random"], game="game.py", set={"path": "prize.txt"}, workers=1, out="ladder")
    database = sqlite3.connect("ladder/results.sqlite")
    assert database.execute("SELECT count(*) FROM blocks").fetchone() == (0,)
    database.close()


def test_ladder_with_version_of_earlier_release_continues(write_file, make_game_source):
    write_file("game.py", make_game_source("open('prize.txt').read()"))
    write_file("prize.txt", "1")
    play_ladder(2)
    game = load_game("game.py")
    assert game.legacy_version != game.version
    database = sqlite3.connect("ladder/results.sqlite")
    database.execute("DELETE FROM terms WHERE key = 'game_files'")
    database.execute("UPDATE terms SET value = ? WHERE key = 'version'", [json.dumps(game.legacy_version)])
    database.commit()
    database.close()
    assert play_ladder(4)["games"] == 8


@pytest.mark.parametrize("has_init_files", [True, False])
@pytest.mark.parametrize("spec", ["src/prizes/envs/game.py", "prizes.envs.game:Prize"])
@pytest.mark.parametrize("imports", ["from prizes import rules", "from .. import rules"])
def test_load_game_in_package_loads_and_versions_its_imports(
    write_file, has_init_files, spec, imports, make_game_source
):
    for package in ("prizes", "prizes/envs") if has_init_files else ():
        write_file(f"src/{package}/__init__.py", "")
    write_file("src/prizes/envs/game.py", make_game_source("rules.PRIZE", imports))
    write_file("src/prizes/rules.py", "PRIZE = 1")
    version = load_game(spec).version
    assert play_ladder(2, game=spec)["games"] == 4
    write_file("src/prizes/rules.py", "PRIZE = -1")
    assert load_game(spec).version != version
    with pytest.raises(ArenaError, match=r"has changed.*rules\.py"):
        play_ladder(4, game=spec)


def test_game_in_package_with_import_inside_step_plays(write_file, make_game_source):
    write_file("lazy/__init__.py", "")
    write_file("lazy/rules.py", "PRIZE = 1")
    write_file(
        "lazy/game.py", make_game_source("get_prize()", "def get_prize():\n from .rules import PRIZE\n return PRIZE")
    )
    assert play_ladder(2, game="lazy/game.py")["games"] == 4


@pytest.mark.parametrize(
    "source",
    [
        "from pettingzoo.utils import agent_selector\ndef env(): agent_selector([])",
        "from pettingzoo.utils import agent_selector as selector\ndef env(): selector([])",
        "import pettingzoo.utils\ndef env(): pettingzoo.utils.agent_selector([])",
        "from pettingzoo.utils import agent_selector\ndef env(): agent_selector.reset()",
        "from pettingzoo.utils import agent_selector\nclass Selector(agent_selector): pass",
        "from pettingzoo import agent_selector",
        "import pettingzoo.agent_selector",
    ],
)
def test_load_game_with_old_agent_selector_names_replacement(write_file, source):
    with pytest.raises(ArenaError, match="renamed the class agent_selector to AgentSelector"):
        load_game(write_file("game.py", source))


def test_load_game_calling_another_module_gives_no_agent_selector_hint(write_file):
    with pytest.raises(ArenaError, match=r"not callable.*line 2\)$"):
        load_game(write_file("game.py", "import random\ndef env(): random()"))


def test_ladder_of_importable_module_with_data_read_at_import_is_refused_after_edit(
    write_file, monkeypatch, make_game_source
):
    write_file("library/importable_prize.py", make_game_source("PRIZE", "PRIZE = open(f'prize{1}.txt').read()"))
    write_file("prize1.txt", "1")
    monkeypatch.syspath_prepend("library")
    play_ladder(2, game="importable_prize:Prize")
    write_file("prize1.txt", "-1")
    with pytest.raises(ArenaError, match=r"has changed.*prize1\.txt"):
        play_ladder(4, game="importable_prize:Prize")
