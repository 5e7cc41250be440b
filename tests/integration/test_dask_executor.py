import asyncio
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import distributed
import psutil
import pytest

from arena import ArenaError
from arena.processes import kill_process_tree
from arena.tournaments import study, tournament
from arena.tournaments.execution.dask_worker import RemoteTask

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two workers, on loopback and in their own directory."""
    directory = tmp_path_factory.mktemp("cluster")
    dask = Path(sys.executable).with_name("dask")
    common_options = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        "--scheduler-file=scheduler.json",
    ]
    commands = [["scheduler", "--port=0"], ["worker", "--nthreads=1"], ["worker", "--nthreads=1"]]
    processes = [
        subprocess.Popen([dask, *command, *common_options], cwd=directory, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    with distributed.Client(scheduler_file=str(directory / "scheduler.json"), set_as_default=False) as client:
        client.wait_for_workers(2, 60)
        yield client
    for process in processes:
        kill_process_tree(process)


def test_tournament_on_cluster_with_uploaded_files_and_timeouts_equals_local(cluster, write_file):
    write_file("team/weights.txt", "3")
    write_file(
        "team/utils.py", "from pathlib import Path\nACTION = int(Path(__file__).with_name('weights.txt').read_text())"
    )
    write_file("team/player.py", "import random, utils\ndef act(view): return random.choice([1, utils.ACTION])")
    write_file("hangs.py", "def act(view):\n    while True: pass")
    settings = {"players": ["expert", "team", "hangs.py"], "rounds": 20, "move_timeout": 1}
    assert tournament(**settings, cluster=cluster.scheduler.address) == tournament(**settings)


def test_tournament_of_three_sides_on_cluster_equals_local(cluster, write_file):
    players = [write_file("bettor.py", "def act(view): return 1"), "a=random", "b=random"]
    settings = {"players": players, "game": "openspiel/kuhn_poker", "set": {"players": 3}, "rounds": 5}
    report = tournament(**settings, cluster=cluster.scheduler.address)
    assert report["games"] == 30
    assert report == tournament(**settings, workers=1)


def test_match_with_killed_dask_worker_retries_without_forfeit(cluster, write_file, start_cli_process, wait_until):
    marker = Path("marker").absolute()
    write_file(
        "bot.py",
        f"""
        import os, pathlib, psutil, time
        def act(view):
            if not os.path.exists({str(marker)!r}):
                pathlib.Path({str(marker)!r}).write_text(f"{{psutil.Process().parents()[2].pid}} {{__file__}}")
                time.sleep(60)
            return 1""",
    )
    process = start_cli_process(
        "match", "bot.py", "circle", "--rounds=9", "--move-timeout=99", "--json", "--cluster", cluster.scheduler.address
    )
    wait_until(lambda: marker.exists() and marker.read_text())
    pid, checkout_path = marker.read_text().split(maxsplit=1)
    assert Path(checkout_path) != Path("bot.py").absolute()
    psutil.Process(int(pid)).kill()
    assert json.loads(process.communicate()[0]) == tournament(["bot.py", "circle"], rounds=9)


def test_killed_command_leaves_no_host_on_cluster(cluster, write_file, start_cli_process, wait_until):
    marker = Path("marker").absolute()
    write_file(
        "bot.py",
        f"import os, time\ndef act(view):\n    os.mkdir({str(marker)!r} + str(os.getpid()))\n    time.sleep(999)",
    )
    process = start_cli_process(
        "match", "bot.py", "circle", "--move-timeout=999", "--cluster", cluster.scheduler.address
    )
    wait_until(lambda: list(Path().glob("marker*")))
    host = psutil.Process(int(next(Path().glob("marker*")).name.removeprefix("marker")))
    process.kill()
    wait_until(lambda: not host.is_running() or host.status() == psutil.STATUS_ZOMBIE)


def test_study_on_cluster_returns_checkpoints(cluster, write_file):
    write_file("mine.py", "def reward(before, after, outcome): return outcome")
    write_file(
        "s.toml",
        "steps = 640\nseeds = 1\nrounds = 2\n[arms.a]\nreward = 'mine.py:reward'\ngames = 32\nevaluate_rounds = 1",
    )
    assert study("s.toml", out="study", cluster=cluster.scheduler.address)["runs"][0]["steps"] == 640
    assert Path("study/runs/a/seed-0/best.safetensors").exists()


def test_tournament_with_invalid_cluster_address_names_it():
    with pytest.raises(ArenaError, match="cannot reach a Dask scheduler at nonsense://"):
        tournament(["expert", "random"], cluster="nonsense://127.0.0.1:1")


def test_user_game_on_cluster_gets_its_data_files(cluster, write_file):
    shutil.copy(Path(__file__).parents[1] / "adapters/games.py", ".")
    write_file("heap.txt", "7")
    write_file(
        "mine.py",
        "import games, pathlib\n"
        "def env(): return games.Nim(int(pathlib.Path(__file__).with_name('heap.txt').read_text()))",
    )
    settings = {"players": ["random", "random"], "game": "mine.py", "rounds": 20}
    assert tournament(**settings, cluster=cluster.scheduler.address) == tournament(**settings)


def test_tournament_with_slow_download_finishes_and_restores_dask_log_level(cluster, monkeypatch):
    gather = distributed.Client._gather_remote
    level = logging.getLogger("distributed").level

    async def gather_slowly(*arguments):
        await asyncio.sleep(0.6)
        return await gather(*arguments)

    monkeypatch.setattr(distributed.Client, "_gather_remote", gather_slowly)
    assert tournament(["expert", "circle"], rounds=2, cluster=cluster.scheduler.address)["games"] == 4
    assert logging.getLogger("distributed").level == level


def test_remote_task_on_worker_with_other_version_raises(cluster):
    task = RemoteTask("any", b"")
    task.version = "0.0.1"
    with pytest.raises(ArenaError, match=r"this machine 0\.0\.1"):
        cluster.submit(task).result()


def make_import_guard():
    """Return source code that fails if a worker imports the original file instead of its copy."""
    return f"import os\nassert (os.getcwd() == {str(Path.cwd())!r}) == __file__.startswith({str(Path.cwd())!r})\n"


def test_tournament_on_cluster_gets_package_and_file_that_only_a_worker_reads(cluster, write_file, make_game_source):
    write_file("prizes/__init__.py", make_import_guard())
    write_file("prizes/rules.py", f"import os\nIS_SENDER = os.getcwd() == {str(Path.cwd())!r}")
    prize = "open(self.path).read() if rules.IS_SENDER else open('worker' + '.txt').read()"
    write_file("prizes/game.py", make_game_source(prize, "from prizes import rules"))
    write_file("prize.txt", "1")
    write_file("worker.txt", "1")
    settings = {"players": ["random", "other=random"], "game": "prizes/game.py", "rounds": 8}
    settings["set"] = {"path": str(Path("prize.txt").absolute())}
    assert tournament(**settings, cluster=cluster.scheduler.address) == tournament(**settings)


def test_study_on_cluster_gets_data_of_game_and_opponent_and_continues_locally(cluster, write_file, make_game_source):
    write_file("game.py", make_game_source("open(self.path).read()", make_import_guard()))
    write_file("bot.py", "def act(view): return int(open(f'action{1}.txt').read())")
    write_file("prize.txt", "1")
    write_file("action1.txt", "1")
    write_file(
        "s.toml",
        """
        game = "game.py"
        steps = 16
        seeds = 1
        rounds = 1
        train = {set = {path = "prize.txt"}, games = 8, batch_size = 8, evaluate_rounds = 1}
        arms.a = {opponent = ["bot.py"]}""",
    )
    assert study("s.toml", out="study", cluster=cluster.scheduler.address)["runs"][0]["steps"] == 16
    assert str(Path("action1.txt").absolute()) in json.loads(Path("study/runs/a/seed-0/run.json").read_text())["files"]
    assert study("s.toml", out="study")["runs"][0]["steps"] == 16


def test_submission_on_cluster_is_confined(cluster, write_file):
    grades = Path(write_file("grades.csv", "ada,3")).absolute()
    write_file("class/ada.py", f"def act(view): return len(open({str(grades)!r}).read())")
    write_file("class/bo.py", "import multiprocessing\nmultiprocessing.Lock()\ndef act(view): return 1")
    report = tournament(field="class", rounds=1, player="ada", cluster=cluster.scheduler.address)
    assert {row["name"]: row["forfeits"] for row in report["players"]} == {"ada": 2, "bo": 0}
    assert "--allow-read" in report["feedback"]["faults"][0]["cause"]
