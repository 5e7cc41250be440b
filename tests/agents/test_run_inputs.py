"""Runs, checkpoints and studies never mix two versions of an input."""

import json
from pathlib import Path

import pytest

from arena import ArenaError
from arena.agents import train
from arena.tournaments import match, study

TINY = {"games": 8, "batch_size": 8, "buffer_size": 200, "hidden": [4], "evaluate_rounds": 1}


def read_directory(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.fixture
def inputs(write_file, make_game_source):
    """Write a game, an opponent and a reward, each of which reads a file by a computed path."""
    write_file("game.py", make_game_source("open(f'prize{1}.txt').read()"))
    write_file("bot.py", "import helper\ndef act(view): return int(open(f'action{1}.txt').read())")
    write_file("helper.py", "")
    write_file("shaping.py", "def reward(before, after, outcome): return outcome * int(open(f'scale{1}.txt').read())")
    for name in ("prize1.txt", "action1.txt", "scale1.txt"):
        write_file(name, "1")
    return {"game": "game.py", "opponent": ["bot.py"], "reward": "shaping.py:reward"}


def test_resume_after_any_input_is_edited_names_the_file_and_changes_nothing(inputs):
    train(out="run", steps=32, **inputs, **TINY)
    stored = read_directory("run")
    for name in ("game.py", "prize1.txt", "bot.py", "helper.py", "action1.txt", "shaping.py", "scale1.txt"):
        original = Path(name).read_text()
        Path(name).write_text(original + "\n")
        with pytest.raises(ArenaError, match=rf"{name} has changed since the run"):
            train("game.py", out="run", resume=True, steps=64)
        Path(name).write_text(original)
    assert read_directory("run") == stored
    assert train("game.py", out="run", resume=True, steps=64)["steps"] == 64


def test_checkpoint_after_game_data_is_edited_is_refused(inputs, write_file):
    train("game.py", out="run", steps=32, **TINY)
    assert match("run", "random", game="game.py", rounds=1)["games"] == 2
    write_file("prize1.txt", "-1")
    with pytest.raises(ArenaError, match=r"prize1\.txt.*since the checkpoint was made"):
        match("run", "random", game="game.py", rounds=1)
    assert train("game.py", out="next", start_from="run", steps=32, **TINY)["steps"] == 32


def test_resume_after_starting_checkpoint_is_deleted_continues(inputs):
    train("game.py", out="first", steps=32, **TINY)
    train("game.py", out="run", start_from="first/last.safetensors", steps=32, **TINY)
    Path("first/last.safetensors").unlink()
    assert train("game.py", out="run", resume=True, steps=64)["steps"] == 64


def test_study_after_reward_data_is_edited_is_refused(inputs, write_file):
    arm = "\n".join(f"{key} = {json.dumps(value)}" for key, value in TINY.items())
    write_file("s.toml", f"game = 'game.py'\nsteps = 16\nrounds = 1\n[arms.a]\nreward = 'shaping.py:reward'\n{arm}")
    study("s.toml", out="study", seeds=1, workers=1)
    stored = read_directory("study")
    write_file("scale1.txt", "2")
    with pytest.raises(ArenaError, match=r"scale1\.txt has changed since"):
        study("s.toml", out="study", seeds=2, workers=1)
    assert read_directory("study") == stored
