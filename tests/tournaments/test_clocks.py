"""`--move-seconds`, `--time-control`, `view.time_left`, and the time that a player is charged."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from arena.errors import ArenaError
from arena.opponents import load_player
from arena.opponents.isolation import memory_limit
from arena.opponents.isolation.launcher import Launcher
from arena.opponents.isolation.subprocess_player import ResourceLimits, SubprocessPlayer
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game
from arena.runtime.action_log import hash_action_logs
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import play_match
from arena.tournaments import match
from arena.tournaments.settings import MatchSettings

TIC_TAC_TOE = "openspiel/tic_tac_toe"
PROGRAM = f"exec:{sys.executable} bot.py"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs the scheduler's statistics")


@pytest.fixture(scope="module")
def launcher():
    launcher = Launcher()
    yield launcher
    launcher.close()


@pytest.fixture
def play(launcher, write_file):
    """Return a function that plays `bot.py` against `random`, and returns the result and the bot's diagnostics."""

    def play_bot(source, spec="bot.py", game=TIC_TAC_TOE, settings=None, rounds=2, **limits):
        write_file("bot.py", source)
        loaded_game = load_game(game, {}, None)
        rules = loaded_game.configure(settings or {})
        entry_role, opposing_role = loaded_game.entry_roles
        player_source = resolve_player(spec, loaded_game, entry_role)
        player = SubprocessPlayer(launcher, player_source, loaded_game, rules, ResourceLimits(**limits), (0,))
        opponent = load_player("random", game, opposing_role, **settings or {})
        try:
            result = play_match(make_game_config(loaded_game, rules), [player, opponent], 0, range(rounds))
        finally:
            player.close()
        return result, player.diagnostics

    return play_bot


@pytest.fixture
def busy_core():
    """Run four busy loops on one core, and return its number."""
    core = min(os.sched_getaffinity(0))
    loops = [subprocess.Popen(["taskset", "-c", str(core), "sh", "-c", "while :; do :; done"]) for _ in range(4)]
    yield core
    for loop in loops:
        loop.kill()
        loop.wait()


def list_forfeited_games(result):
    return sorted(index for forfeit in result.forfeits for index in forfeit.games)


def read_log():
    return [json.loads(line) for line in Path("log").read_text().splitlines()]


def make_logging_source(expression, delay=0):
    return f"""
        import json, time
        def act(view):
            print(json.dumps({expression}), file=open("log", "a"), flush=True)
            time.sleep({delay})
            return 0 if view.action_mask is None else int(view.action_mask.argmax())
        """


@pytest.mark.parametrize(("text", "expected"), [("60+0.50", "60+0.5"), ("5", "5+0"), (10, "10+0"), ("1e2+1", "100+1")])
def test_time_control_with_valid_text_is_normalized(text, expected):
    assert MatchSettings.from_mapping({"time_control": text}).time_control == expected


@pytest.mark.parametrize("text", ["", "fast", "40/60", "0+1", "1+-1", "inf", "nan+1", "1+", "1+2+3", True])
def test_time_control_with_invalid_text_is_refused(text):
    with pytest.raises(ArenaError, match="BASE"):
        MatchSettings.from_mapping({"time_control": text})


def test_time_left_without_clock_is_move_timeout_and_infinite_in_simulation(play):
    play(make_logging_source("[view.time_left, view.simulate(2).view(view.role).time_left.tolist()]"), move_timeout=7)
    assert read_log()[0] == [7, [math.inf, math.inf]]


def test_time_left_under_time_control_gains_increment_and_loses_time_used(play):
    play(make_logging_source("[view.time, view.time_left]", delay=0.05), rounds=1, time_control="20+5")
    log = read_log()
    assert [time_left for move, time_left in log if move == 0] == [20, 20]
    assert all(24 < time_left < 24.99 for move, time_left in log if move == 1) and len(log) >= 6


def test_clock_with_both_limits_reports_each(play):
    play(make_logging_source("view.clock"), rounds=1, move_seconds=3, time_control="20+5")
    assert read_log()[0] == [3, 3, 20, 5]


@pytest.mark.slow
def test_move_seconds_hang_forfeits_one_game_and_keeps_state_of_others(play):
    start_time = time.monotonic()
    result, _ = play(
        """
        import time
        class Bot:
            move_count = 0
            def act(self, view):
                assert self.move_count == view.time
                self.move_count += 1
                time.sleep(999 * (view.slot == 0 and view.time == 1))
                return int(view.action_mask.argmax())
        """,
        move_seconds=0.3,
        move_timeout=500,
    )
    assert list_forfeited_games(result) == [0] and time.monotonic() < start_time + 100
    assert result.forfeits[0].cause.endswith("more than --move-seconds 0.3 for one decision (bot.py, line 7)")


@pytest.mark.slow
def test_move_seconds_above_move_timeout_replaces_it(play):
    source = "import time\ndef act(view): return time.sleep(0.6 * (view.time == 0)) or int(view.action_mask.argmax())"
    assert play(source, rounds=1, move_seconds=30, move_timeout=0.1)[0].forfeits == []


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["time.sleep(0.6)", "time.sleep(999)", "sys.exit(3)"])
def test_program_under_clock_gets_one_game_and_fails_in_one_game_only(play, failure):
    result, _ = play(
        f"""
        import json, sys, time
        time.sleep(0.6)  # Its start is not charged.
        for line in sys.stdin:
            (game,) = json.loads(line)["games"]
            assert game["time_left"] == 0.3
            if game["slot"] == 1:
                {failure}
            print(json.dumps({{"actions": [game["action_mask"].index(1)]}}), flush=True)
        """,
        PROGRAM,
        move_seconds=0.3,
    )
    assert list_forfeited_games(result) == [1]


@pytest.mark.slow
def test_move_timeout_for_batched_call_scales_with_games(play):
    source = """
        import time
        class Bot:
            batched = True
            def act(self, view):
                time.sleep(0.05 * (view.time == 0).sum())
                return view.action_mask.argmax(axis=1)
        """
    assert play(source, rounds=20, move_timeout=0.3)[0].forfeits == []


@pytest.mark.slow
def test_program_that_never_replies_times_out_as_for_one_game(play):
    result, _ = play("import time; time.sleep(999)", PROGRAM, rounds=50, move_timeout=0.3)
    assert len(list_forfeited_games(result)) == 100 and "hung for more than 0.3 s" in result.forfeits[0].cause


@pytest.mark.slow
def test_time_control_for_team_is_shared_by_its_roles(play, write_file):
    write_file(
        "teams.py",
        """
        from gymnasium.spaces import Discrete
        from pettingzoo import ParallelEnv
        class Teams(ParallelEnv):
            metadata = {"name": "teams"}
            possible_agents = ["red_0", "red_1", "blue_0"]
            def observation_space(self, agent): return Discrete(2)
            def action_space(self, agent): return Discrete(2)
            def reset(self, seed=None, options=None):
                self.agents = list(self.possible_agents)
                return dict.fromkeys(self.agents, (seed or 0) % 2), {agent: {} for agent in self.agents}
            def step(self, actions):
                agents, self.agents = self.agents, []
                rewards = {agent: float(actions[agent]) for agent in agents}
                ended = dict.fromkeys(agents, True)
                return dict.fromkeys(agents, 0), rewards, ended, dict.fromkeys(agents, False), {a: {} for a in agents}
        """,
    )
    play(make_logging_source("[view.role, view.time_left]", delay=0.3), game="teams.py", rounds=1, time_control="9")
    (first_role, first_time), (second_role, second_time) = read_log()
    assert (first_role, second_role) == ("red_0", "red_1") and first_time == 9 and 8 < second_time < 8.8


def test_games_under_clock_equal_untimed_games(play):
    source = "def act(view): return int(view.action_mask.nonzero()[0][int(view.chance * view.action_mask.sum())])"
    untimed, timed = (play(source, rounds=6, **limits)[0] for limits in ({}, {"move_seconds": 60}))
    assert (hash_action_logs(timed.decisions, 12) == hash_action_logs(untimed.decisions, 12)).all()
    assert timed.results.tolist() == untimed.results.tolist() and len(set(timed.lengths.tolist())) > 1


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    "statement",
    [
        "burn()",
        "pool.submit(burn).result()",
        "thread = threading.Thread(target=burn); thread.start(); thread.join()",
        "child = multiprocessing.get_context('fork').Process(target=burn); child.start(); child.join()",
    ],
    ids=["main thread", "thread pool", "new thread", "new process"],
)
def test_charged_time_on_busy_core_is_cpu_time(play, busy_core, statement):
    source = f"""
        import concurrent.futures, multiprocessing, os, threading, time
        os.sched_setaffinity(0, [{busy_core}])
        pool = concurrent.futures.ThreadPoolExecutor(1)
        def burn():
            deadline = time.thread_time() + 0.15
            while time.thread_time() < deadline: pass
        def act(view):
            if view.time == 0:
                {statement}
            return int(view.action_mask.argmax())
        """
    result, diagnostics = play(source, rounds=1, move_seconds=0.4)
    assert result.forfeits == [] and 0.2 < diagnostics.seconds < 0.6


@pytest.mark.slow
@linux_only
def test_reported_time_without_limits_excludes_waiting_for_core(play, busy_core):
    source = f"""
        import os, time
        os.sched_setaffinity(0, [{busy_core}])
        def act(view):
            deadline = time.thread_time() + 0.1 * (view.time == 0)
            while time.thread_time() < deadline: pass
            return int(view.action_mask.argmax())
        """
    assert 0.35 < play(source)[1].seconds < 0.6


@pytest.mark.slow
def test_memory_limit_without_kernel_support_is_polled(play, monkeypatch):
    monkeypatch.setattr(memory_limit, "HAS_KERNEL_LIMIT", False)
    source = """
        import resource, time
        resource.setrlimit(resource.RLIMIT_DATA, (resource.getrlimit(resource.RLIMIT_DATA)[1],) * 2)
        def act(view):
            data = b"x" * (150 << 20)
            time.sleep(999)
        """
    result, _ = play(source, memory_mb=50, move_timeout=60)
    assert {forfeit.cause for forfeit in result.forfeits} == {"it needed more than its 50 MB of memory (--memory-mb)"}


@pytest.mark.slow
def test_time_left_in_compiled_player_is_move_seconds(play):
    source = "import arena\n@arena.compiled\ndef act(view): return 0 if view.time_left == 7.1 else 99"
    arguments = {"game": "duel", "settings": {"time_limit": 2}, "rounds": 1}
    assert play(source, move_seconds=7.1, **arguments)[0].forfeits == []
    assert list_forfeited_games(play(source, move_seconds=7.2, **arguments)[0]) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["champion", "lookahead"])
def test_move_seconds_applies_to_checkpoints(name):
    report = match(name, "straight", rounds=1, set={"time_limit": 2}, move_seconds=1e-6, workers=1)
    assert {player["name"]: player["forfeits"] for player in report["players"]} == {name: 2, "straight": 0}


@pytest.mark.slow
def test_ladder_with_time_control_stores_it_and_replays_forfeit(write_file):
    write_file("slow.py", make_logging_source("0", delay="0.6 * (view.slot == 0 and view.time == 1)"))
    arguments = {"game": TIC_TAC_TOE, "out": "ladder", "workers": 1}
    match("slow.py", "random", rounds=1, time_control="0.3+0.01", **arguments)
    with pytest.raises(ArenaError, match=r"time_control = '0.3\+0.01', not '1\+0'"):
        match("slow.py", "random", time_control="1", **arguments)
    report = match("slow.py", "random", rounds=2, **arguments)
    (slow,) = [player for player in report["players"] if player["name"] == "slow"]
    assert slow["forfeits"] == 1 and "ran out of time under --time-control 0.3+0.01" in slow["fault"]
    output = subprocess.run(
        [sys.executable, "-m", "arena", "replay", "ladder", "slow", "random", "--forfeit=slow", "--to=game.html"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "differs" not in output.stderr and "ran out of time" in Path("game.html").read_text()
