import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pytest

from arena.tournaments.cli import main

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

# PyTorch's idle threads spin, which makes its small operations many times slower on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell starts a background job with SIGINT ignored, which the processes of the Ctrl-C tests would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """Let tests share idle workers, which are reused only while the environment is unchanged."""
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def write_file():
    """Write a text file, dedented, and return its name."""

    def write_file(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write_file


@pytest.fixture
def run_cli(capfd):
    """Run `arena` in this process and assert its exit code. With --json, the parsed output is `.json`."""

    def run_cli(*arguments, code=0):
        capfd.readouterr()
        exit_code = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert exit_code == code, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and out else None)

    return run_cli


@pytest.fixture
def start_cli_process():
    """Start the installed command in a subprocess, which is killed after the test."""
    processes = []

    def start_cli_process(*arguments, **options):
        command = [Path(sys.executable).with_name("arena"), *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, **pipes, **options))
        return processes[-1]

    yield start_cli_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def wait_until():
    """Poll `condition()` until it is true, and fail after two minutes."""

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait_until


@pytest.fixture(scope="session")
def tiny_train_settings():
    """Settings for a training run of about a second."""
    return {"steps": 3200, "games": 32, "batch_size": 32, "buffer_size": 4000, "hidden": (16, 16), "evaluate_rounds": 4}


PRIZE_GAME = """
import glob, os, pathlib, random
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv
{imports}
HERE = pathlib.Path(__file__).parent

class Prize(ParallelEnv):
    possible_agents, metadata = ["a", "b"], {{}}
    def __init__(self, path="", log=""):
        self.path, self.log = path, log
    def observation_space(self, agent): return Discrete(1000)
    def action_space(self, agent): return Discrete(2)
    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return dict.fromkeys("ab", random.Random(seed).randrange(1000)), {{"a": {{}}, "b": {{}}}}
    def step(self, actions):
        if self.log:
            with open(self.log, "a") as log:
                log.write("step")
        prize, self.agents, both = int({prize}) * (actions["a"] - actions["b"]), [], lambda x: dict.fromkeys("ab", x)
        return both(0), {{"a": prize, "b": -prize}}, both(True), both(False), both({{}})
"""


@pytest.fixture(scope="session")
def make_game_source():
    """Return the source of a one-step game in which action 1 beats action 0 by the expression `prize`."""
    return lambda prize, imports="": PRIZE_GAME.format(prize=prize, imports=imports)
