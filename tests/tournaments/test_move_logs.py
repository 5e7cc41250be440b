"""`arena replay --log` shows what each player printed at each move of one game."""

import re
import sqlite3
import sys

import pytest

from arena.runtime.move_log import MAX_BLOCK_LENGTH, MoveLog, MoveOutput, unpack_game_log
from arena.tournaments import tournament
from arena.tournaments.watching import replay

OPTIONS = {"game": "openspiel/tic_tac_toe", "rounds": 4, "workers": 1, "out": "ladder"}
CHOOSE = """
import asyncio, os, sys
def choose(view):
    return view.legal_actions[int(view.chance * len(view.legal_actions))]
"""
PLAYERS = {
    "per game": "def act(view):\n    print('chose', choose(view), end='')\n    return choose(view)",
    "native": "def act(view):\n    os.write(2, b'chose %d\\n' % choose(view))\n    return choose(view)",
    "async": """
async def act(view):
    print('chose', end=' ')
    await asyncio.sleep(view.chance / 100)
    print(choose(view))
    return choose(view)
""",
    "batched": """
class Player:
    batched = True
    def act(self, view):
        actions = [choose(game) for game in view.split()]
        print(*(f'chose {action}' for action in actions), sep='\\n')
        return actions
""",
}
PROGRAM = """
import json, sys
for line in sys.stdin:
    games = json.loads(line)["games"]
    legal = [[action for action, is_legal in enumerate(game["action_mask"]) if is_legal] for game in games]
    actions = [choices[int(game["chance"] * len(choices))] for game, choices in zip(games, legal)]
    for action in actions:
        print("chose", action, file=sys.stderr)
    print(json.dumps({"actions": actions}), flush=True)
"""


def list_logged_games(name):
    for round_index in range(OPTIONS["rounds"]):
        for swap in (False, True):
            recording = replay("ladder", name, "random", round=round_index, swap=swap, log=True).recording
            yield recording, recording.game.roles[swap], dict(recording.logs)[name]


@pytest.mark.parametrize(
    "kind",
    [kind if kind == "per game" else pytest.param(kind, marks=pytest.mark.slow) for kind in [*PLAYERS, "program"]],
)
def test_replay_log_has_output_of_each_move_of_that_game(write_file, kind):
    write_file(
        "bot.py", PROGRAM if kind == "program" else CHOOSE + "print('loaded', file=sys.stderr)\n" + PLAYERS[kind]
    )
    tournament([f"bot=exec:{sys.executable} bot.py" if kind == "program" else "bot.py", "random"], **OPTIONS)
    for recording, role, outputs in list_logged_games("bot"):
        turns = [(move, turns[role]) for move, turns in enumerate(recording.turns) if role in turns]
        expected = [(move, f"chose {turn.action}", 1) for move, turn in turns if not turn.is_opening]
        assert expected
        assert [(output.move, output.text.strip(), output.game_count) for output in outputs] == expected


@pytest.mark.slow
def test_replay_log_of_batched_player_assigns_lines_by_slot_and_marks_shared_ones(write_file, run_cli):
    source = """
class Player:
    batched = True
    def act(self, view):
        print('a call')
        for game in reversed(list(view.split())):
            print(f'slot {game.slot}: chose {choose(game)}')
        return [choose(game) for game in view.split()]
"""
    tournament([write_file("bot.py", CHOOSE + source), "random"], **OPTIONS)
    action = replay("ladder", "bot", "random", round=2).recording.turns[2]["player_0"].action
    lines = run_cli("replay", "ladder", "bot", "random", "--round=2", "--log").out.splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith("Move 3. bot (player_0)"))
    assert lines[start + 1 : start + 4] == [
        "  [printed in one call for 4 games, of which this is slot 2]",
        "    a call",
        f"    slot 2: chose {action}",
    ]


@pytest.mark.slow
def test_replay_log_after_crash_has_last_output_in_crashed_game_only(write_file, run_cli):
    source = """
def act(view):
    if view.slot == 2:
        print('last words')
        os._exit(1)
    return choose(view)
"""
    write_file("rival.py", CHOOSE + PLAYERS["per game"])
    tournament([write_file("bot.py", CHOOSE + source), "rival.py"], **OPTIONS)
    outputs = [run_cli("replay", "ladder", "bot", "rival", f"--round={index}", "--log").out for index in range(4)]
    assert ["last words" in output for output in outputs] == [False, False, True, False]
    assert re.search(r"Move 3\. bot \(player_0\).*\n    last words\n", outputs[2])
    arguments = ["replay", "ladder", "rival", "bot", "--log"]
    assert "chose" in run_cli(*arguments).out
    assert "chose" not in run_cli(*arguments, "--player=bot").out


def test_ladder_of_silent_players_has_no_logs(write_file):
    tournament([write_file("bot.py", CHOOSE + "act = choose"), "random"], **OPTIONS)
    database = sqlite3.connect("ladder/results.sqlite")
    assert not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'logs'").fetchall()
    database.close()
    assert all(outputs == [] for _, _, outputs in list_logged_games("bot"))


def test_move_log_over_limit_keeps_first_and_last_moves():
    move_log = MoveLog(game_count=200)
    for move in range(500):
        move_log.add_output("red", 7, MoveOutput(move, "red", f"{move} " + "x" * (5000 if move == 0 else 50), 1, 0))
    outputs = unpack_game_log(move_log.pack(), "red", 7)
    assert sum(len(output.text) for output in outputs) <= MAX_BLOCK_LENGTH // 200
    assert (outputs[0].move, outputs[-1].move) == (0, 499)
    assert "[...]" in outputs[0].text
    assert len(outputs) + sum(output.omitted_count for output in outputs) == 500
    assert unpack_game_log(move_log.pack(), "red", 8) == []
