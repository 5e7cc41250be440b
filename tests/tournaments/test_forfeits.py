import gc
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from arena import ArenaError
from arena.tournaments import check, match, tournament

SHORT = {"set": {"time_limit": 3}, "rounds": 4}
FAULTS = {
    "raises": ("1 / 0", "ZeroDivisionError: division by zero (raises.py, line 3)"),
    "illegal": ("return 7", "illegal action 7: it should be a whole number from 0 to 6 (illegal.py, line 2)"),
    "silent": ("pass", "illegal action None"),
    "cheats": ("view.me.position[2] = 0", "read-only (cheats.py, line 3)"),
    "hangs": ("time.sleep(999)", "hung for more than 0.5 s (hangs.py, line 3)"),
    "exits": ("sys.exit()", "it exited: SystemExit (exits.py, line 3)"),
    "quits": ("os._exit(0)", "ended its process"),
    "killed": ("os.kill(os.getpid(), 9)", "ended its process"),
    "aborts": ("os.abort()", "(aborts.py, line 3)"),
}


def make_player_source(body):
    return f"import os, sys, time\ndef act(view):\n    {body}\n"


@pytest.mark.slow
def test_faulty_player_forfeits_and_its_opponent_does_not(write_file, wait_until):
    initial_fd_count = psutil.Process().num_fds()
    write_file("good.py", make_player_source("return 0"))
    files = [write_file(f"{name}.py", make_player_source(body)) for name, (body, _) in FAULTS.items()]
    report = tournament(["good.py", *files], gauntlet=True, move_timeout=0.5, **SHORT)
    good, *others = report["players"]
    assert (good["name"], good["wins"], good["forfeits"], good["fault"]) == ("good", 8 * len(FAULTS), 0, None)
    for player in others:
        _, expected_message = FAULTS[player["name"]]
        assert player["forfeits"] == 8 and expected_message in player["fault"]
    wait_until(lambda: gc.collect() is not None and psutil.Process().num_fds() <= initial_fd_count + 3)


@pytest.mark.slow
def test_error_forfeits_only_games_of_that_call(write_file, run_cli):
    write_file("one.py", make_player_source("return None if view.slot == 1 else 0"))
    write_file(
        "all.py",
        "class All:\n    batched = True\n    def act(self, view): return [0] * (4 if view.role == 'red' else 3)",
    )
    assert match("one.py", "straight", **SHORT)["pairs"][0]["reasons"] == {"clock": 7, "forfeit": 1}
    output = run_cli("tournament", "all.py", "straight", "--rounds=4", "--set=time_limit=3").out
    assert "forfeits" in output and "all (4 games): illegal actions of shape (3,)" in output


def test_game_forfeited_by_both_is_draw(write_file):
    write_file("bad.py", make_player_source("pass"))
    report = match("bad.py", "bad.py", **SHORT)
    assert report["pairs"][0]["draws"] == 8 and [player["forfeits"] for player in report["players"]] == [8, 8]


@pytest.mark.slow
def test_think_seconds_exceeded_forfeits_that_game_only(write_file):
    write_file("slow.py", make_player_source("time.sleep(0.2 * (view.slot == 0)); return 0"))
    slow = match("slow.py", "straight", think_seconds=0.3, **SHORT)["players"][1]
    assert slow["forfeits"] == 1 and "more than 0.3 s" in slow["fault"]


@pytest.mark.slow
def test_entrants_that_do_not_load_are_all_listed_or_skipped(write_file, run_cli):
    write_file("class/fine.py", make_player_source("return 0"))
    write_file("class/team/player.py", make_player_source("return 1"))
    write_file("class/syntax.py", "def act(:")
    write_file("class/dies.py", "import os\nos._exit(3)")
    write_file("class/empty/notes.txt", "")
    write_file("class/needs.py", "class P:\n    def __init__(self, size): pass\n    def act(self, view): pass")
    write_file("class/_helper.py", "")
    lines = run_cli("tournament", "--field=class", "--out=ladder", code=2).err.splitlines()
    assert len(lines) == 4 and all(any(name in line for line in lines) for name in ("syntax", "dies", "empty", "needs"))
    assert not Path("ladder").exists()
    report = tournament(field="class", skip_broken=True, **SHORT)
    assert {player["name"] for player in report["players"]} == {"fine", "team"} and len(report["skipped"]) == 4


@pytest.mark.slow
def test_faulty_extra_role_loses_game_for_its_team(write_file):
    write_file("target.py", make_player_source("pass"))
    report = match("straight", "pn", game="evasion", target="target.py", **SHORT)
    assert (report["pairs"][0]["wins"], report["extras"][0]["forfeits"], report["players"][1]["forfeits"]) == (4, 4, 0)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_command_stopped_by_signal_leaves_no_process(write_file, start_cli_process, wait_until, stop_signal):
    write_file("stuck.py", make_player_source(f"open({str(Path('stuck').absolute())!r}, 'w').close(); 10 ** 10 ** 10"))
    process = start_cli_process("match", "stuck.py", "straight", "--move-timeout=999", "--out=ladder")
    wait_until(Path("stuck").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop_signal)
    stderr = process.communicate(timeout=30)[1]
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    if stop_signal == signal.SIGINT:
        assert process.returncode == 130 and "Run the same command again" in stderr and "Traceback" not in stderr


@pytest.mark.slow
def test_script_without_main_guard_runs_once(write_file):
    write_file("random.py", make_player_source("return 0"))
    write_file(
        "scripts/go.py", "from arena.tournaments import match\nprint(match('random.py', 'circle', rounds=2)['games'])"
    )
    assert subprocess.run([sys.executable, "scripts/go.py"], capture_output=True, text=True).stdout == "4\n"


@pytest.mark.parametrize(("game", "role"), [("duel", "red"), ("evasion", "agent"), ("evasion", "interceptor")])
@pytest.mark.slow
def test_player_template_passes_check_and_beats_random(run_cli, game, role):
    run_cli("new", "mine", f"--game={game}", f"--role={role}")
    assert "exists" in run_cli("new", "mine", code=2).err
    report = run_cli("check", "mine.py", f"--game={game}", f"--role={role}", "--rounds=30", "--json").json
    assert (report["forfeits"], report["repeatable"], report["leaks"]) == (0, True, False)
    pair = next(pair for pair in report["pairs"] if {pair["a"], pair["b"]} in ({"mine", "random"}, {"mine", "pn"}))
    assert (pair["score"] if pair["a"] == "mine" else 1 - pair["score"]) > 0.7


@pytest.mark.parametrize(
    ("source", "repeatable", "leaks"),
    [
        ("import random\ndef act(view): return random.randrange(7)", True, False),
        ("import secrets\ndef act(view): return secrets.randbelow(7)", False, None),
        ("seen = []\ndef act(view):\n    seen.append(1)\n    return len(seen) % 7", True, True),
        (
            "last = {}\ndef act(view):\n    if view.time == 0: last['a'] = int(view.range) % 7\n    return last['a']",
            True,
            True,
        ),
    ],
)
@pytest.mark.slow
def test_check_reports_nondeterminism_and_state_shared_between_games(
    write_file, monkeypatch, source, repeatable, leaks
):
    monkeypatch.setattr("arena.tournaments.diagnostics.list_builtin_players", lambda *_: ["straight", "random"])
    report = check(write_file("bot.py", source), workers=1, **SHORT)
    assert (report["repeatable"], report["leaks"]) == (repeatable, leaks) and report["decisions_per_second"] > 0


@pytest.mark.slow
def test_check_of_faulty_player_reports_cause(write_file, run_cli):
    assert (
        "(bot.py, line 3)"
        in run_cli("check", write_file("bot.py", make_player_source("view.sped")), "--rounds=1", code=1).out
    )
    with pytest.raises(ArenaError, match="does not load"):
        check(write_file("bot.py", "def"))
