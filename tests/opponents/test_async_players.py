"""`async def act`, `--concurrency`, and the manual's language-model player."""

import asyncio
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from arena.opponents import gym_env, load_player
from arena.tournaments import match, tournament

GAME = "openspiel/tic_tac_toe"
MANUAL = Path(__file__).parents[2] / "docs" / "remote-players.md"


def get_forfeit_count(report, name):
    return next(player["forfeits"] for player in report["players"] if player["name"] == name)


class ChatServer(ThreadingHTTPServer):
    """Answers with the first move that a prompt lists. It holds requests until `hold_count` are in progress."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatHandler)
        self.condition = threading.Condition()
        self.prompts = []
        self.active_count = 0
        self.peak_count = 0
        self.hold_count = 1
        self.hold_seconds = 8


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
        with server.condition:
            server.prompts.append(prompt)
            server.active_count += 1
            server.peak_count = max(server.peak_count, server.active_count)
            server.condition.notify_all()
            server.condition.wait_for(lambda: server.peak_count >= server.hold_count, server.hold_seconds)
            server.active_count -= 1
        reply = {"choices": [{"message": {"content": json.loads(prompt.splitlines()[-1])[0] + "\n"}}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chat_server(monkeypatch):
    """Start the stand-in server, and save the manual's player as `chat.py`."""
    Path("chat.py").write_text(re.search(r"```python\n(# chat\.py\n.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    with ChatServer() as server:
        monkeypatch.setenv("CHAT_URL", f"http://127.0.0.1:{server.server_port}/v1/chat/completions")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("is_batched", [False, True])
def test_pilot_inside_running_loop_awaits_on_one_loop(is_batched):
    loops = []

    class Player:
        batched = is_batched

        async def act(self, view):
            loops.append(asyncio.get_running_loop())
            await asyncio.sleep(0)
            return ["x(1,1)"] if is_batched else "x(1,1)"

    env = gym_env(GAME, role="player_0", opponent="random").unwrapped
    env.reset(seed=0)
    pilot = load_player(Player, GAME).pilot()

    async def run_cell():
        return pilot(env.view())

    assert [pilot(env.view()), asyncio.run(run_cell())] == [4, 4]
    assert loops[0] is loops[1]


def test_gym_env_inside_running_loop_plays_async_opponent():
    async def act(view):
        await asyncio.sleep(0)
        return view.action_names[view.legal_actions[-1]]

    async def run_cell():
        env = gym_env(GAME, role="player_0", opponent=act).unwrapped
        env.reset(seed=0)
        env.step(0)
        return env.view().text

    assert asyncio.run(run_cell()) == "x..\n...\n..o"


@pytest.mark.slow
def test_manual_player_awaits_thirty_games_at_once_with_same_results_at_any_concurrency(chat_server):
    settings = {"game": GAME, "rounds": 30, "opening": 0, "workers": 1}
    chat_server.hold_count = 30
    report = match("chat.py,model=small", "random", **settings)
    assert chat_server.peak_count == 30
    assert "You are player_0. The position is:\n...\n...\n...\n" in chat_server.prompts[0]
    assert [player["forfeits"] for player in report["players"]] == [0, 0]
    chat_server.peak_count = 0
    chat_server.hold_count = 3
    assert match("chat.py,model=small", "random", concurrency=3, **settings)["pairs"] == report["pairs"]
    assert chat_server.peak_count == 3


@pytest.mark.slow
def test_concurrency_with_several_workers_caps_the_entrant(chat_server):
    chat_server.hold_count = 3
    chat_server.hold_seconds = 0.05
    tournament(["chat.py", "a=random", "mcts,simulations=2"], game=GAME, rounds=4, workers=2, concurrency=2)
    assert chat_server.peak_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["move_timeout", "move_seconds"])
def test_async_exception_and_overrun_forfeit_only_their_games(write_file, limit):
    write_file(
        "flaky.py",
        """
        import asyncio, time

        async def act(view):
            if view.slot == 2:
                time.sleep(600)
            if view.slot == 0:
                raise ConnectionError("refused")
            await asyncio.sleep(600 if view.slot == 1 else 0.01)
            return view.legal_actions[0]
        """,
    )
    report = match("flaky.py", "random", game=GAME, rounds=5, workers=1, **{limit: 1})
    assert get_forfeit_count(report, "flaky") == 3


@pytest.mark.slow
def test_async_game_is_not_charged_for_queueing_or_for_others_blocking(write_file):
    write_file(
        "blocking.py",
        """
        import asyncio, time

        async def act(view):
            await asyncio.sleep(0.01)
            if view.role == "player_0":
                time.sleep(0.2)
            await asyncio.sleep(0.01)
            return view.legal_actions[0]
        """,
    )
    settings = {"rounds": 12, "opening": 0, "max_moves": 1, "move_seconds": 0.8, "concurrency": 6, "workers": 1}
    assert get_forfeit_count(match("blocking.py", "random", game=GAME, **settings), "blocking") == 0


@pytest.mark.slow
def test_concurrency_caps_the_games_in_a_batched_call(write_file, tmp_path):
    write_file(
        "swarm.py",
        f"""
        class Swarm:
            batched = True

            async def act(self, view):
                with open({str(tmp_path / "sizes.txt")!r}, "a") as file:
                    print(len(view.slot), file=file)
                return [names[min(names)] for names in view.action_names]
        """,
    )
    settings = {"game": "openspiel/kuhn_poker", "rounds": 7, "workers": 1}
    report = match("swarm.py", "random", concurrency=3, **settings)
    assert max(map(int, Path("sizes.txt").read_text().split())) == 3
    assert get_forfeit_count(report, "swarm") == 0
    assert match("swarm.py", "random", **settings)["pairs"] == report["pairs"]
