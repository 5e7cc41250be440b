"""Round robins: their ratings, their reproducibility, and the command's usage and output."""

import csv
import io
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from arena import ArenaError
from arena.tournaments import leaderboard, match, tournament
from arena.tournaments.watching import replay

MARKUP_NAME = "[red]<b>=1,2"
STATEFUL_RANDOM_PLAYER = """
    import random, numpy as np
    from arena.duel import steer
    BIAS = random.random()
    calls = 0
    def act(view):
        global calls
        calls += 1
        print("thinking")
        return np.random.randint(7) if random.random() < BIAS / 2 + calls % 2 / 9 else steer(view, view.foe.position)
"""


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_tournament_in_either_entry_order_ranks_stronger_player_higher():
    names = ["random", "expert", "circle", "pursuit"]
    forward = tournament(names)
    backward = tournament(names[::-1])
    assert [player["name"] for player in forward["players"]] == ["expert", "pursuit", "circle", "random"]
    assert forward["players"] == backward["players"]


def test_tournament_of_several_blocks_counts_every_game_once():
    report = tournament(["expert", "pursuit", "straight"], rounds=300)
    assert (report["rounds"], report["games"]) == (300, 1800)
    for pair in report["pairs"]:
        assert sum(pair["reasons"].values()) == 600
        assert pair["wins"] + pair["draws"] + pair["losses"] == 600
        assert sum(pair["points"]) == 300
        assert pair["score"] == pytest.approx((pair["wins"] + pair["draws"] / 2) / 600)
        assert pair["score_low"] < pair["score"] < pair["score_high"]
    assert sum(player["elo"] for player in report["players"]) == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
def test_pair_with_other_entrants_and_workers_has_same_results(write_file, run_cli):
    write_file("noisy.py", STATEFUL_RANDOM_PLAYER)
    match_pair = run_cli("match", "noisy.py", "pursuit", "--rounds=260", "--workers=1", "--json").json["pairs"][0]
    report = tournament(["circle", "noisy.py", "twin=noisy.py", "pursuit"], rounds=260, workers=2)
    assert match_pair in report["pairs"]


@pytest.mark.slow
def test_player_that_imports_torch_late_is_seeded_in_its_first_block(write_file):
    write_file("net.py", "def act(view):\n    import torch\n    return torch.randint(7, (1,))[0]")
    as_first_block = tournament(["net.py", "random"], rounds=5)
    as_later_block = tournament(["circle", "net.py", "random"], rounds=5, workers=1)
    assert as_first_block["pairs"][0] == as_later_block["pairs"][-1]


def test_match_results_vary_by_round_and_by_seed():
    first, second = (match("expert", "pursuit", seed=seed)["pairs"][0] for seed in (0, 1))
    assert sum(count > 0 for count in first["points"]) > 2
    assert first["points"] != second["points"]


def test_report_with_single_initial_state_has_no_intervals(run_cli):
    report = tournament(["expert", "pursuit"], set={"starts": "paper"})
    assert report["pairs"][0]["score_low"] is None
    assert report["players"][0]["elo_high"] is None
    output = run_cli("match", "expert", "pn", "--game=evasion", "--set=starts=scenario2").out
    assert "Every round has the same initial state" in output
    with pytest.raises(ArenaError, match="varied starts"):
        match("expert", "pursuit", set={"starts": "paper"}, sprt=(0, 5))


def test_report_with_unbeaten_player_has_finite_rating_marked_unbounded(run_cli):
    arguments = ["tournament", "expert", "straight", "--game=evasion", "--set=starts=near"]
    players = run_cli(*arguments, "--json").json["players"]
    assert all(player["unbounded"] and abs(player["elo"]) < 3000 for player in players)
    assert "no finite rating" in run_cli(*arguments).out


def test_leaderboard_with_disconnected_groups_ranks_them_separately(run_cli):
    match("expert", "pursuit", out="ladder")
    match("circle", "random", out="ladder")
    players = leaderboard("ladder")["players"]
    assert [(player["rank"], player["nash"]) for player in players] == [(1, None), (2, None)] * 2
    assert "never met" in run_cli("leaderboard", "ladder").out


def test_tournament_with_repeated_player_numbers_copies_and_splits_nash_weight(run_cli):
    players = tournament(["expert", "pursuit", "expert"])["players"]
    nash_weights = {player["name"]: player["nash"] for player in players}
    assert nash_weights == pytest.approx({"expert": 0.5, "expert-2": 0.5, "pursuit": 0})
    assert [player["tied_with_next"] for player in players] == [True, False, False]
    assert "1~" in run_cli("tournament", "expert", "pursuit", "expert").out


def test_tournament_with_different_players_of_same_name_raises(write_file):
    write_file("a/bot.py", "def act(view): return 0")
    write_file("b/bot.py", "def act(view): return 1")
    for players in (["a/bot.py", "b/bot.py"], ["x=expert", "x=pursuit"]):
        with pytest.raises(ArenaError, match="both named"):
            tournament(players)


@pytest.mark.slow
def test_report_with_non_transitive_players_names_cycle(write_file, run_cli):
    # Each signals its identity with its first action, and forfeits when it sees the signal of the one that beats it.
    players = [("rock", 1, "load < 0"), ("paper", 2, "throttle == 1"), ("scissors", 3, "load > 3")]
    for name, signal, losing_condition in players:
        action = f"{signal} if view.time == 0 else None if view.foe.{losing_condition} else 0"
        write_file(f"{name}.py", f"def act(view): return {action}")
    output = run_cli("tournament", "rock.py", "paper.py", "scissors.py", "--rounds=20", "--out=ladder").out
    assert "Cycle: paper beats rock beats scissors beats paper." in output
    assert [player["nash"] for player in leaderboard("ladder")["players"]] == pytest.approx([1 / 3] * 3, abs=0.02)


def test_tournament_of_evasion_ranks_each_role_and_reports_measures(run_cli):
    arguments = ["tournament", "flee", "straight", "--versus=pn", "--versus=pn1", "--target=runner", "--game=evasion"]
    report = run_cli(*arguments, "--json").json
    ranks = [(player["role"], player["rank"]) for player in report["players"]]
    assert ranks == [("agent", 1), ("agent", 2), ("interceptor", 1), ("interceptor", 2)]
    flee, _, straight, _ = report["pairs"]
    assert len(flee["points"]) == 3
    assert flee["evade_rate"] * flee["relock_rate"] == pytest.approx(flee["wins"] / 100)
    for key in ("evade_rate", "miss_distance", "time", "energy"):
        assert flee[f"{key}_low"] < flee[key] < flee[f"{key}_high"]
    assert (straight["evade_rate"], straight["relock_rate"], straight["miss_distance"]) == (0, None, None)
    output = run_cli(*arguments).out
    assert all(text in output for text in ("Agents", "Interceptors", "Cross-table", "re-locked"))


def test_output_with_many_long_names_fits_80_columns(run_cli):
    players = [f"a rather long name for student {index}=random" for index in range(14)]
    output = run_cli("tournament", *players, "--rounds=1", "--out=ladder").out
    assert max(map(len, output.splitlines())) <= 80
    assert "--player NAME" in output
    assert "…" not in output
    feedback = run_cli("leaderboard", "ladder", "--player=a rather long name for student 3").out
    assert feedback.count("\na rather long") == 13


def test_output_with_markup_in_names_shows_them_literally(run_cli):
    players = [f"{MARKUP_NAME}=expert", "=1+1=pursuit", "'; DROP TABLE blocks; --=circle"]
    assert MARKUP_NAME in run_cli("tournament", *players, "--out=ladder").out
    names = [row["name"] for row in parse_csv(run_cli("leaderboard", "ladder", "--format=csv").out)]
    assert names == [MARKUP_NAME, "'=1+1", "'; DROP TABLE blocks; --"]
    assert "[red]&lt;b&gt;=1,2" in run_cli("leaderboard", "ladder", "--format=html").out
    assert r"\[red\]&lt;b&gt;=1,2" in run_cli("leaderboard", "ladder", "--format=markdown").out
    assert MARKUP_NAME in run_cli("match", f"{MARKUP_NAME}=expert", "pursuit").out
    assert MARKUP_NAME in run_cli("replay", "ladder", "--loss", MARKUP_NAME).out


def test_games_export_agrees_with_report_and_replay(run_cli):
    pair = tournament(["pursuit", "expert"], rounds=20, out="ladder")["pairs"][0]
    rows = parse_csv(run_cli("leaderboard", "ladder", "--format=games", "--player=pursuit").out)
    assert len(rows) == 40
    assert sum(row["result"] == "win" for row in rows) == pair["wins"]
    row = next(row for row in rows if (row["round"], row["side"]) == ("7", "blue"))
    recording, _ = replay("ladder", "pursuit", "expert", round=7, swap=True)
    expected = ("pursuit", recording.reason, len(recording.turns), -recording.result)
    assert (row["a"], row["reason"], int(row["length"]), float(row["return"])) == expected


def test_feedback_in_every_format_covers_only_its_entrant(write_file, run_cli):
    write_file("bot.py", "def act(view):\n    return 1 // (view.slot % 2)")
    write_file("other.py", "def act(view): return {}['secret']")
    tournament(["bot.py", "other.py", "expert"], rounds=2, set={"cone_deg": 20}, out="ladder", workers=1)
    for options in ([], ["--format=markdown"], ["--format=html"], ["--format=csv"]):
        output = run_cli("leaderboard", "ladder", "--player=bot", *options).out
        for text in ("expert", "forfeit", "ZeroDivisionError", "Traceback", "decision", "deg=20"):
            assert text in output
        assert "secret" not in output
        replay_command = re.search(r"arena (replay ladder --loss=bot bot expert)", output)[1]
        assert "wins" in run_cli(*replay_command.split()).out


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param([], id="duel"),
        pytest.param(["--game=evasion"], id="evasion"),
        pytest.param([f"p{index}=random" for index in range(40)], id="40 players", marks=pytest.mark.slow),
    ],
)
def test_output_on_24_lines_ends_with_leaderboard(run_cli, monkeypatch, arguments):
    monkeypatch.setenv("LINES", "24")
    lines = run_cli("tournament", *arguments, "--rounds=1", "--set=time_limit=30").out.splitlines()
    last_screen = "\n".join(lines[-23:])
    assert max(map(len, lines)) <= 80
    assert re.search(r"Leaderboard.*time_limit=30", last_screen)
    assert re.search(r"^1\S* .*●", last_screen, re.MULTILINE)
    assert lines[-1].startswith("More:")


def test_rate_intervals_with_few_rounds_stay_within_0_and_100(run_cli):
    output = run_cli("tournament", "--game=evasion", "--rounds=3").out
    intervals = [(int(low), int(high)) for low, high in re.findall(r"\((\d+)-(\d+)\)", output)]
    assert (0, 56) in intervals
    assert all(0 <= low < high <= 100 for low, high in intervals)


@pytest.mark.slow
def test_tournament_on_terminal_shows_live_leaderboard(write_file):
    write_file("slow.py", "import time\ndef act(view): return time.sleep(0.002) or 0")
    controller_fd, terminal_fd = pty.openpty()
    arguments = ["tournament", "slow.py", "expert", "circle", "random", "--rounds=8", "--workers=1"]
    command = [sys.executable, "-m", "arena", *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal_fd, env=os.environ | {"TERM": "xterm"})
    os.close(terminal_fd)
    terminal_output = b""
    with pytest.raises(OSError):  # A closed terminal raises instead of returning end of file.
        while True:
            terminal_output += os.read(controller_fd, 1 << 16)
    assert b"Leaderboard" in terminal_output
    assert b" left " in terminal_output
    assert b"\x1b" not in process.communicate()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tournament expert", "at least two players"),
        ("tournament --rounds 0", "rounds = '0'"),
        ("tournament --rounds 99999999", "over the limit"),
        ("tournament --anchor exprt", "did you mean 'expert'"),
        ("tournament " + "random " * 2001, "over the limit of 2000"),
        ("match expert", "two players"),
        ("match expert pursuit --set floor", "KEY=VALUE"),
        ("match expert pursuit --set flor=1", "did you mean 'floor'"),
        ("match expert pursuit --sprt 5 0", "ELO0 the lower"),
        ("match expert pursuit --round 3", "--rounds"),
        ("match pn expert --game evasion", "cannot play"),
        ("tournament --game evasion --target runer", "did you mean 'runner'"),
        ("turnament", "tournament"),
        ("leaderboard nowhere", "no stored tournament"),
        ("watch expert pursuit --to game.jpg", "unknown kind of file"),
    ],
)
def test_command_with_bad_usage_exits_2_and_names_cause(run_cli, arguments, message):
    result = run_cli(*arguments.split(), code=2)
    assert message in result.err
    assert not result.out
    assert not list(Path().iterdir())


@pytest.mark.parametrize("text", ["[100, 150]", "100,150", "100, 150"])
def test_range_setting_with_or_without_brackets_is_parsed(run_cli, text):
    report = run_cli("match", "circle", "straight", "--rounds=1", f"--set=start_speed={text}", "--json").json
    assert report["settings"] == {"start_speed": [100, 150]}


def test_command_with_closed_stdout_exits_0(start_cli_process):
    process = start_cli_process("list")
    process.stdout.close()
    assert process.wait() == 0
    assert not process.stderr.read()


def test_list_shows_games_players_algorithms_and_settings(run_cli):
    output = run_cli("list").out
    assert all(word in output for word in ("evasion", "pursuit", "champion", "rainbow", "cone_deg"))
    assert run_cli("list", "--json").json["games"]["duel"]["settings"]["cone_deg"]["default"] == 15
