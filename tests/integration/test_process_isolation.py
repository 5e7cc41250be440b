"""No entrant's mistake affects another's games, stops the command or outlives it. Only the culprit forfeits."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from arena import ArenaError
from arena.agents import train
from arena.opponents.loader import load_in_process
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import make_rounds_key, play_match
from arena.tournaments import check, leaderboard, match, tournament
from arena.tournaments.watching import replay, watch

pytestmark = pytest.mark.slow

SHORT = {"set": {"time_limit": 6}, "rounds": 3, "workers": 1}
IMPORTS = "import atexit, os, random, signal, subprocess, sys, threading, time, warnings\nimport numpy as np\n"
IDLE = "def act(view): return 0\n"
BYSTANDER = """
    import os, random, sys, warnings
    import numpy as np
    from arena.duel import steer
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "src"))
    import helper
    def act(view):
        warnings.warn("harmless"), np.exp(-float(view.range)), print("thinking")
        assert open("name.txt").read() == helper.NAME == "bystander" and os.environ.get("MARKER") is None
        return random.choice([np.random.randint(7), steer(view, view.foe.position)])
"""
SIDE_EFFECTS = {
    "paths": "sys.path.insert(0, 'src'); import helper",
    "directory": "os.chdir('/')",
    "numpy": "np.seterr(all='raise')",
    "warnings": "warnings.simplefilter('error')",
    "patch": "import arena.duel; arena.duel.steer = lambda view, point: 0",
    "seeds": "random.seed(1); np.random.seed(1)",
    "environment": "os.environ['MARKER'] = '1'",
    "streams": "sys.stdout.close(); os.close(2)",
    "output": "print('x' * 3_000_000)",
    "thread": "threading.Thread(target=lambda: time.sleep(999)).start()",
    "signals": "signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGINT, signal.SIG_IGN)",
    "group": "signal.signal(signal.SIGUSR1, signal.SIG_IGN); os.killpg(0, signal.SIGUSR1)",
    "exit": "atexit.register(time.sleep, 0.01); atexit.register(sys.exit, 3)",
}


def index_players(report):
    return {player["name"]: player for player in report["players"]}


def count_forfeits(report):
    return sum(player["forfeits"] for player in report["players"])


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_entrant_with_process_side_effects_changes_no_other_game(write_file):
    write_file("class/bystander/player.py", BYSTANDER)
    write_file("class/bystander/name.txt", "bystander")
    write_file("class/bystander/src/helper.py", "NAME = 'bystander'")
    for name, statement in SIDE_EFFECTS.items():
        write_file(f"class/{name}/player.py", f"{IMPORTS}{statement}\n{IDLE}")
        write_file(f"class/{name}/src/helper.py", "NAME = 0")
    write_file("idle.py", IDLE)
    report = tournament(["class/bystander"], field="class", gauntlet=True, out="ladder", **SHORT)
    match("class/bystander", "idle.py", out="alone", **SHORT)
    assert [player["forfeits"] for player in report["players"]] == [0] * (len(SIDE_EFFECTS) + 1)
    expected_turns = replay("alone", "bystander", "idle", round=1)[0].turns
    assert len({turns["red"].action for turns in expected_turns}) > 1
    for name in SIDE_EFFECTS:
        assert replay("ladder", "bystander", name, round=1)[0].turns == expected_turns


def test_entrant_that_configures_pytorch_in_every_block_affects_no_other(write_file):
    write_file(
        "a.py", f"import torch\ntorch.set_default_dtype(torch.float64)\ntorch.set_num_interop_threads(1)\n{IDLE}"
    )
    write_file(
        "b.py",
        """
        import torch
        network = torch.nn.Linear(32, 7)
        def act(view): return network(torch.tensor(view.observation)).argmax()
        """,
    )
    assert count_forfeits(tournament(["a.py", "b.py", "straight"], **SHORT)) == 0


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_entrant_with_multiprocessing_pool_does_not_forfeit(write_file, start_method):
    write_file(
        "pooled.py",
        f"""
        import argparse, multiprocessing
        argparse.ArgumentParser().parse_args()
        def select_action(step): return step % 7
        pools = []
        def act(view):
            if not pools:
                multiprocessing.set_start_method({start_method!r})
                pools.append(multiprocessing.Pool(1))
            return pools[0].apply(select_action, (int(view.time),))
        """,
    )
    assert count_forfeits(match("pooled.py", "straight", **SHORT, move_timeout=60)) == 0


@pytest.mark.parametrize("popen_options", ["", "start_new_session=True"])
def test_child_process_of_entrant_is_killed_with_it(write_file, wait_until, popen_options):
    start_child = f"print(subprocess.Popen(['sleep', '999'], {popen_options}).pid, file=open('pids', 'a'))"
    write_file("a.py", f"{IMPORTS}{start_child}\n{IDLE}")
    match("a.py", "straight", **SHORT)
    pids = [int(pid) for pid in Path("pids").read_text().split()]
    assert len(pids) == 3
    wait_until(lambda: all(map(has_exited, pids)))


def test_memory_limit_applies_per_block_and_is_named_in_fault(write_file):
    write_file("table.py", f"import numpy as np, psutil\ntable = np.ones(50_000_000, np.uint8)\n{IDLE}")
    write_file(
        "leak.py",
        """
        import numpy as np
        arrays = []
        def act(view):
            arrays.append(np.ones(9_000_000))
            return 0
        """,
    )
    opponents = [f"s{index}=straight" for index in range(5)]
    players = index_players(tournament(["table.py", "leak.py", *opponents], memory_mb=100, **SHORT))
    assert players["table"]["forfeits"] == 0
    assert players["leak"]["forfeits"] == 36
    assert players["leak"]["fault"] == "it needed more than its 100 MB of memory (--memory-mb) (leak.py, line 4)"


def test_host_in_noisy_game_receives_only_its_roles_observations(write_file):
    write_file(
        "printer.py",
        """
        def act(view):
            assert view._data.states is None
            print(view.observation.tolist())
            return 0
        """,
    )
    settings = {"game": "evasion", "set": {"noise": 0.1, "time_limit": 1}, "rounds": 1}
    feedback = tournament(["printer.py"], player="printer", **settings)["feedback"]
    observations = []

    def record_observation(view):
        observations.append(view.observation.tolist())
        return 0

    game = load_game("evasion")
    game_config = make_game_config(game, game.configure(settings["set"]))
    players = [
        load_in_process(spec, game, game_config.rules, entry_role)
        for spec, entry_role in zip([record_observation, "pn", "level"], game.entry_roles, strict=True)
    ]
    play_match(game_config, players, make_rounds_key(0), [0])
    assert not feedback["faults"]
    assert json.loads(feedback["printed"]) == observations[0]


def test_host_killed_once_repeats_block_without_forfeit(write_file):
    write_file(
        "once.py",
        """
        import os
        def act(view):
            if view.time == 2 and not os.path.exists("killed"):
                open("killed", "w")
                os.kill(os.getpid(), 9)
            return 1
        """,
    )
    report = match("once.py", "straight", **SHORT)
    assert Path("killed").exists()
    assert report == match("once.py", "straight", **SHORT)
    assert count_forfeits(report) == 0


@pytest.mark.parametrize("ancestor_index", [0, 1], ids=["fork server", "worker"])
def test_arena_process_killed_once_causes_no_forfeit(write_file, ancestor_index):
    write_file(
        "once.py",
        f"""
        import os, psutil, time
        def act(view):
            if not os.path.exists("killed"):
                open("killed", "w")
                psutil.Process().parents()[{ancestor_index}].kill()
                time.sleep(1)
            return 1
        """,
    )
    report = match("once.py", "straight", **SHORT)
    assert Path("killed").exists()
    assert count_forfeits(report) == 0


@pytest.mark.parametrize("players", [["pursuit", "circle", "expert"], ["a.py", "circle"]])
def test_tournament_interrupted_by_ctrl_c_stores_no_forfeit(write_file, start_cli_process, wait_until, players):
    write_file("a.py", IDLE)
    process = start_cli_process(
        "tournament", *players, "--rounds=500000", "--workers=1", "--out=ladder", start_new_session=True
    )
    database = Path("ladder/results.sqlite")
    wait_until(lambda: database.exists() and database.stat().st_size > 60_000)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(timeout=60) == 130
    report = leaderboard("ladder")
    assert report["games"]
    assert count_forfeits(report) == 0


def test_timeouts_exclude_time_spent_suspended(write_file, start_cli_process, wait_until):
    write_file(
        "a.py",
        """
        import os, time
        def act(view):
            if not os.path.exists("started"):
                open("started", "w")
                time.sleep(0.3)
            return 0
        """,
    )
    command = start_cli_process(
        "match", "a.py", "straight", "--rounds=1", "--move-timeout=1.5", "--think-seconds=1.5", "--json"
    )
    wait_until(Path("started").exists)
    process_tree = [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]
    for process in process_tree:
        process.suspend()
    time.sleep(2.5)
    for process in process_tree:
        process.resume()
    assert count_forfeits(json.loads(command.communicate()[0])) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="pins processes to a core")
def test_timeouts_exclude_time_spent_waiting_for_core(write_file):
    core = min(os.sched_getaffinity(0))
    write_file(
        "a.py",
        f"""
        import os, time
        def act(view):
            os.sched_setaffinity(0, [{core}])
            start_time = time.monotonic()
            cpu_deadline = time.process_time() + 0.25 * (view.time == 0 and view.role == "red")
            while time.process_time() < cpu_deadline: pass
            print(time.monotonic() - start_time, file=open("durations", "a"))
            return 0
        """,
    )
    busy_loops = [
        subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"], start_new_session=True)
        for _ in range(7)
    ]
    try:
        report = match("a.py", "straight", rounds=1, set={"time_limit": 2}, move_timeout=0.8, think_seconds=0.8)
    finally:
        for process in busy_loops:
            process.kill()
            process.wait()
    assert max(map(float, Path("durations").read_text().split())) > 0.8
    assert count_forfeits(report) == 0


def test_same_player_under_different_names_and_order_gets_same_results(write_file):
    write_file("middle.py", "import sys\ndef act(view):\n    if view.foe.load == 4: sys.exit()\n    return 3")
    write_file(
        "bot.py",
        """
        import random
        slots = set()
        def act(view):
            slots.add(view.slot)
            return (random.choice([3, 5, 6]) + view.slot + len(slots)) % 5 + 2
        """,
    )
    specs = ["zzz=bot.py", "middle.py", "aaa=bot.py", "c1=circle", "c2=circle", "c3=circle"]
    players = index_players(tournament(specs, rounds=10))
    assert players["middle"]["forfeits"] >= 60
    assert players["aaa"]["wins"]
    for key in ("wins", "losses", "rank"):
        assert players["aaa"][key] == players["zzz"][key]
    assert players["aaa"]["elo"] == pytest.approx(players["zzz"]["elo"], abs=1e-6)


def test_forfeits_with_different_causes_are_each_reported(write_file, run_cli):
    write_file(
        "bot.py",
        r"""
        def act(view):
            print("slot", view.slot, "\x1b[2J")
            return [lambda: 0, lambda: 1 / 0, lambda: {}["key"]][view.slot % 3]()
        """,
    )
    match("bot.py", "straight", out="ladder", **SHORT)
    for round_index, cause in ((1, "ZeroDivisionError"), (2, "KeyError")):
        replayed = replay("ladder", round=round_index)[0]
        watched = watch("bot.py", "straight", round=round_index, rounds=3, set=SHORT["set"])
        for recording in (replayed, watched):
            assert recording.caption.count("Error") == 1 and cause in recording.caption
    assert "ZeroDivisionError" in run_cli("replay", "ladder", "--forfeit=bot").out
    for output in (
        run_cli("leaderboard", "ladder", "--player=bot").out,
        run_cli("check", "bot.py", "--rounds=3", code=1).out,
    ):
        assert output.count("Traceback") == 2 and 'File "bot.py", line 3' in output and "slot 0" in output
        assert "\x1b" not in output and str(Path.cwd()) not in output


def test_slow_entrant_delays_only_its_own_games(write_file, monkeypatch):
    monkeypatch.setattr("arena.tournaments.execution.dispatcher.SOFT_TIMEOUT_SECONDS", 0.5)
    write_file("aaa.py", "import time\ndef act(view):\n    time.sleep(2)\n    return 0")

    def interrupt_after_other_games(update):
        if update.done == 600 and update.slow == ["aaa"] and leaderboard("ladder")["games"] == 600:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tournament(
            ["aaa.py", "pursuit", "circle", "straight"], workers=1, out="ladder", show=interrupt_after_other_games
        )
    assert index_players(leaderboard("ladder"))["aaa"]["missing"] == 600


def test_entrant_deferred_by_soft_timeout_gets_same_results(write_file, monkeypatch):
    write_file("bot.py", "import random, time\ndef act(view):\n    time.sleep(0.002)\n    return random.randrange(7)")
    specs = ["bot.py", "pursuit", "circle"]
    expected = tournament(specs, **SHORT)
    monkeypatch.setattr("arena.tournaments.execution.dispatcher.SOFT_TIMEOUT_SECONDS", 0.01)
    slow_names = set()
    report = tournament(specs, show=lambda update: slow_names.update(update.slow), **SHORT)
    assert slow_names == {"bot"}
    assert report == expected


def test_training_opponent_with_side_effects_does_not_change_training(write_file, tiny_train_settings):
    write_file("bot.py", f"{IMPORTS}np.seterr(all='raise'); os.chdir('/'); random.seed(0); np.random.seed(0)\n{IDLE}")
    working_directory = Path.cwd()
    result = train(**tiny_train_settings, opponent="bot.py", out="a")
    expected = train(**tiny_train_settings, opponent="straight", out="b")
    assert Path.cwd() == working_directory
    assert result["curve"][-1]["loss"] == expected["curve"][-1]["loss"]


def test_training_opponent_that_hangs_stops_training_and_state_is_saved(write_file, tiny_train_settings):
    write_file(
        "stuck.py", "import time\ndef act(view):\n    return time.sleep(99 * (view.slots == 32 and view.time > 5)) or 0"
    )
    with pytest.raises(ArenaError, match=r"stuck failed: it hung .*stuck.py, line 3"):
        train(**tiny_train_settings, opponent="stuck.py", move_timeout=0.5, out="run")
    assert Path("run/state.safetensors").exists()


def test_training_opponent_that_exits_raises_with_its_message(write_file):
    write_file("exits.py", "def act(view): raise SystemExit('goodbye')")
    with pytest.raises(ArenaError, match=r"it exited.*goodbye"):
        train(opponent="exits.py", steps=64, games=32, out="run")


def test_closure_as_entrant_runs_in_host_and_cannot_be_stored():
    action = 1

    def climb(view):
        os.environ["MARKER"] = "1"
        return action

    assert check(climb, **SHORT)["forfeits"] == 0
    assert "MARKER" not in os.environ
    with pytest.raises(ArenaError, match="put it in a file"):
        match(climb, "straight", out="ladder")
