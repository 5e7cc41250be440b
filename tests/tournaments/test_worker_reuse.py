"""Successive commands in one process share workers, and nothing else."""

import importlib
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from arena import ArenaError
from arena.tournaments import match
from arena.tournaments.execution import worker_pool
from arena.user_code.static_dependencies import find_dependencies

PLAYER = """
import os, pathlib, psutil
{imports}
pathlib.Path({pid_file!r}).write_text(str(psutil.Process().parent().ppid()))
def act(view):
    return int({action})
"""

SCRIPT = """
import os, psutil, sys
from arena.tournaments import match
def play():
    return match(lambda view: 1, "random", game="classic/rps-v2", rounds=1, workers=1)["games"]
assert play() == 2
print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
"""


@pytest.fixture
def write_player(write_file, tmp_path):
    """Write bot.py, which records the pid of its worker, and zero.py."""

    def write_player(action, imports=""):
        write_file("zero.py", "def act(view): return 0")
        write_file("bot.py", PLAYER.format(action=action, imports=imports, pid_file=str(tmp_path / "pid.log")))

    return write_player


@pytest.fixture
def get_worker_pid(tmp_path):
    return lambda: int((tmp_path / "pid.log").read_text())


@pytest.fixture
def prize_game(write_file, make_game_source, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return write_file("prize.py", make_game_source(1))


def play_match(game="prize.py", player="bot.py", **settings):
    """Return the mean return of `player` against zero.py."""
    report = match(player, "zero.py", **{"game": game, "rounds": 1, "workers": 1, "score": "return", **settings})
    (row,) = (row for row in report["players"] if row["name"] != "zero")
    assert not row["forfeits"]
    return row["return"]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_match_after_player_edit_reuses_worker_and_plays_new_code(prize_game, write_file, write_player, get_worker_pid):
    write_player("helper.ACTION", "import helper")
    write_file("helper.py", "ACTION = 1")
    assert play_match() == 1
    worker_pid = get_worker_pid()
    write_file("helper.py", "ACTION = 0")
    assert play_match() == 0
    assert get_worker_pid() == worker_pid


def test_match_in_reused_worker_executes_game_again(
    prize_game, write_file, make_game_source, write_player, get_worker_pid
):
    write_file(prize_game, make_game_source("PRIZE + len(STEPS.append(0) or STEPS)", "from state import PRIZE, STEPS"))
    write_file("state.py", "STEPS = []\nPRIZE = int(open('prize' + '.txt').read())")
    write_file("prize.txt", "10")
    write_player(1)
    first_return = play_match()
    worker_pid = get_worker_pid()
    assert play_match() == first_return
    write_file("prize.txt", "110")
    assert play_match() == first_return + 100
    assert get_worker_pid() == worker_pid


@pytest.mark.slow
def test_match_after_game_edit_plays_new_game(prize_game, write_file, make_game_source, write_player):
    write_player(1)
    assert play_match() == 1
    write_file(prize_game, make_game_source(7))
    assert play_match() == 7


@pytest.mark.slow
def test_match_after_module_reload_plays_new_object(prize_game, write_file, write_player, monkeypatch):
    write_player(0)
    write_file("modules/reloaded.py", "def first(view): return 1")
    monkeypatch.syspath_prepend("modules")
    module = importlib.import_module("reloaded")
    try:
        assert play_match(player=module.first) == 1
        write_file("modules/reloaded.py", "def second(view): return 0")
        assert play_match(player=importlib.reload(module).second) == 0
    finally:
        del sys.modules["reloaded"]


@pytest.mark.slow
def test_match_after_environment_change_sees_new_value(prize_game, write_player, monkeypatch):
    write_player("os.environ['ACTION']")
    for action in (1, 0, 1):
        monkeypatch.setenv("ACTION", str(action))
        assert play_match() == action


def test_match_after_chdir_runs_object_in_new_directory(prize_game, write_file, write_player, monkeypatch):
    game = str(Path(prize_game).absolute())
    for action in (1, 0):
        monkeypatch.chdir(Path(write_file(f"next/action{action}", "")).parent)
        write_player(0)
        assert play_match(game, lambda view: int(Path("action1").exists())) == action


@pytest.mark.slow
def test_match_after_error_interrupt_and_kill_succeeds(prize_game, write_player, get_worker_pid):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_player(1, "import missing_module")
    with pytest.raises(ArenaError, match="missing_module"):
        play_match()
    write_player(1)
    with pytest.raises(KeyboardInterrupt):
        play_match(progress=interrupt)
    assert play_match() == 1
    (fork_server,) = psutil.Process(get_worker_pid()).children()
    fork_server.kill()
    assert play_match() == 1
    psutil.Process(get_worker_pid()).kill()
    assert play_match() == 1


@pytest.mark.slow
def test_match_from_threads_keeps_workers_after_threads_exit(prize_game, write_player, get_worker_pid):
    write_player(1)
    assert play_match() == 1
    with ThreadPoolExecutor(2) as threads:
        actions = [0, 1, 1, 0]
        assert list(threads.map(lambda action: play_match(player=lambda view: action), actions)) == actions
    child_pids = {child.pid for child in psutil.Process().children()}
    thread = threading.Thread(target=play_match)
    thread.start()
    thread.join()
    assert get_worker_pid() in child_pids
    assert is_running(get_worker_pid())


@pytest.mark.slow
def test_idle_worker_keeps_no_files_and_exits_after_timeout(
    prize_game, write_player, get_worker_pid, wait_until, monkeypatch, tmp_path_factory
):
    temp_directory = tmp_path_factory.mktemp("temp")
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    monkeypatch.setattr(worker_pool, "IDLE_TIMEOUT_SECONDS", 0.5)
    write_player(1)
    assert play_match(out="ladder") == 1
    assert not list(temp_directory.iterdir())
    wait_until(lambda: not is_running(get_worker_pid()))
    assert play_match() == 1


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("ending", ["sys.exit()", "os.kill(os.getpid(), 9)"])
def test_idle_workers_exit_with_parent_while_its_forked_child_plays(wait_until, ending):
    forked_child = "if not os.fork(): print(play(), flush=True); sys.stdin.read(); sys.exit()"
    command = [sys.executable, "-c", f"{SCRIPT}\n{forked_child}\n{ending}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        pids = [int(pid) for pid in process.stdout.readline().split()]
        assert len(pids) == 2
        assert process.stdout.readline() == "2\n"
        process.wait()
        wait_until(lambda: not any(map(is_running, pids)))


def test_match_from_threads_in_game_with_global_generator_equals_serial_match(prize_game, write_file, make_game_source):
    source = make_game_source("time.sleep(0.001) or random.randrange(1000)", "import time")
    source = source.replace('self.agents = ["a", "b"]', 'self.agents = ["a", "b"]; random.seed(seed)')
    write_file(prize_game, source)

    def get_rows(seed):
        return match("random", "other=random", game=prize_game, rounds=20, seed=seed, score="return")["players"]

    with ThreadPoolExecutor(3) as threads:
        rows_by_seed = list(threads.map(get_rows, range(3)))
    assert rows_by_seed[0] != rows_by_seed[1]
    assert rows_by_seed == [get_rows(seed) for seed in range(3)]


def test_find_dependencies_in_checkout_omits_arena():
    root = Path(__file__).parents[2]
    paths = find_dependencies([root / "tests" / "conftest.py"], root)
    assert root / "tests" / "conftest.py" in paths
    assert not {path.relative_to(root).parts[0] for path in paths} & {"arena", "agents", "opponents", "tournaments"}


def test_find_dependencies_omits_copy_of_arena_but_keeps_own_package(write_file, tmp_path):
    game_file = tmp_path / write_file("game.py", "import arena.rules")
    rules_file = tmp_path / write_file("arena/rules.py", "")
    assert find_dependencies([game_file], tmp_path) == {game_file, rules_file}
    write_file("arena/user_code/static_dependencies.py", "")
    assert find_dependencies([game_file], tmp_path) == {game_file}
