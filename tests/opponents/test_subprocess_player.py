"""A host's failure, however it happens, becomes its player's forfeit and never blocks the arena."""

import contextlib
import json
import time

import pytest

from arena.opponents.isolation.host_client import HostClient
from arena.opponents.isolation.launcher import Launcher
from arena.opponents.isolation.subprocess_player import ResourceLimits, SubprocessPlayer
from arena.opponents.loader import load_in_process
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import play_match

PLAYER_TEMPLATE = """
    import gc, os, random, struct, subprocess, time
    from multiprocessing.connection import Connection
    (connection,) = [item for item in gc.get_objects() if type(item) is Connection and not item.closed]
    fd = connection.fileno()
    def act(view):
        {body}
"""


@pytest.fixture(scope="module")
def launcher():
    with contextlib.closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture
def play_hosted(launcher, write_file):
    """Play four duels between `straight` and a hosted player whose `act` has the given body."""

    def play_hosted(body, move_timeout=60):
        game = load_game("duel")
        rules = game.rules()
        source = resolve_player(write_file("bot.py", PLAYER_TEMPLATE.format(body=body)), game, "red")
        player = SubprocessPlayer(launcher, source, game, rules, ResourceLimits(move_timeout), (0,))
        with contextlib.closing(player):
            players = [player, load_in_process("straight", game, rules, "blue")]
            return play_match(make_game_config(game, rules), players, 0, range(4), games_per_round=1)

    return play_hosted


def get_only_cause(result):
    assert {forfeit.player_index for forfeit in result.forfeits} == {0}
    assert sum(len(forfeit.games) for forfeit in result.forfeits) == 4
    (cause,) = {forfeit.cause for forfeit in result.forfeits}
    return cause


def test_host_without_fork_plays_same_games(play_hosted, monkeypatch):
    forked = play_hosted("return random.randrange(7)")
    monkeypatch.setattr("arena.opponents.isolation.launcher.CAN_FORK", False)
    spawned = play_hosted("return random.randrange(7)")
    assert not forked.forfeits and not spawned.forfeits
    assert forked.lengths.tolist() == spawned.lengths.tolist()


@pytest.mark.parametrize("prefix", ["b'\\0\\0'", "struct.pack('!i', 100) + b'A'"], ids=["header", "body"])
def test_host_that_stops_in_mid_message_times_out(play_hosted, prefix):
    result = play_hosted(f"os.write(fd, {prefix}); time.sleep(999)", move_timeout=0.2)
    assert get_only_cause(result) == "it hung for more than 0.2 s (bot.py, line 6)"


def test_host_that_exits_while_its_child_holds_connection_forfeits(play_hosted):
    result = play_hosted("subprocess.Popen(['sleep', '999'], pass_fds=[fd]); os.write(fd, b'\\0'); os._exit(3)")
    assert "exit code 3" in get_only_cause(result)


@pytest.mark.parametrize(
    "statement",
    [
        "connection.send([0, 0, 0, 0])",
        "connection.send_bytes(b'N[')",
        "connection.send_bytes(b'A')",
        "connection.send_bytes(b'N' + b'[' * 1_000_000)",
        *(
            f"connection.send_bytes({b'N' + json.dumps(fields).encode()})"
            for fields in [{"fatal_error": "x"}, {"faults": 3}, {"faults": [[[4], "x", ""]]}, {"states": ["x"]}]
        ),
        "connection.send_bytes(b'A' + struct.pack('<d4q', float('nan'), 0, 0, 0, 0))",
        pytest.param("os.write(fd, struct.pack('!i', 1 << 30))", marks=pytest.mark.slow),
    ],
    ids=["pickle", "invalid JSON", "short actions", "nested", "no key", "type", "index", "states", "NaN", "oversized"],
)
def test_host_with_malformed_reply_forfeits(play_hosted, statement):
    assert "the arena's own connection" in get_only_cause(play_hosted(f"{statement}; return 0"))


@pytest.mark.parametrize("encoding", [{"action": "unknown"}, {"unknown": "discrete"}, None])
def test_host_with_invalid_load_reply_forfeits(play_hosted, encoding):
    fields = {"encoding": encoding, "source_location": "", "is_batched": 0, "is_async": 0, "is_batch_invariant": 0}
    body = f"return 0\n    connection.send_bytes({b'N' + json.dumps(fields).encode()})"
    assert "the arena's own connection" in get_only_cause(play_hosted(body))


def test_host_seen_dead_before_its_last_message_is_read_keeps_its_cause(play_hosted, monkeypatch, wait_until):
    read_reply = HostClient._read_reply

    def read_reply_late(client, request, view):
        if view:
            wait_until(client._has_exited)
            time.sleep(0.05)
        return read_reply(client, request, view)

    monkeypatch.setattr(HostClient, "_read_reply", read_reply_late)
    cause = get_only_cause(play_hosted("raise SystemExit('goodbye')"))
    assert cause.startswith("it exited") and "goodbye" in cause
