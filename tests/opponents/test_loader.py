import json
import os
import sys
from pathlib import Path

import gymnasium.utils.env_checker
import numpy as np
import pytest
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

import arena
from arena.game_names import FLIGHT_GAMES
from arena.opponents import gym_env, load_player
from arena.opponents.sources.manifest import FileManifest, ManifestEntry
from arena.opponents.sources.player_files import build_manifest
from arena.opponents.sources.player_source import PlayerSource, deserialize_source, get_entry_points, serialize_source
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game

THREE_FORMS = """
    import numpy as np
    from arena.duel import Action, steer

    def act(view):
        return Action.LOAD_UP if view.time < 2 else steer(view, view.foe.position)

    class Stateful:
        calls = 0
        def act(self, view):
            self.calls += 1
            return Action.LOAD_UP if self.calls <= 2 else steer(view, view.foe.position)

    class Batched:
        batched = True
        calls = None
        def act(self, view):
            self.calls = np.zeros(view.slots) if self.calls is None else self.calls
            self.calls[view.slot] = np.where(view.time == 0, 0, self.calls[view.slot]) + 1
            return np.where(self.calls[view.slot] <= 2, Action.LOAD_UP, steer(view, view.foe.position))
"""


def get_first_action(player):
    env = arena.parallel_env("duel")
    env.reset(seed=0)
    return player.pilot()(env.view("red"))


def test_function_class_and_batched_players_play_identical_games(write_file):
    write_file("forms.py", THREE_FORMS)
    final_observations = []
    for name in ("act", "Stateful", "Batched"):
        env = gym_env("duel", opponent=f"forms.py:{name}", num_envs=6)
        env.reset(seed=0)
        final_observations.append([env.step(np.zeros(6, int))[0] for _ in range(150)][-1])
    assert (final_observations[0] == final_observations[1]).all() and (
        final_observations[0] == final_observations[2]
    ).all()


@pytest.mark.parametrize(
    ("file", "spec", "name"),
    [
        ("bot.py", "bot.py", "bot"),
        ("bot.py", "bot.py:act", "act"),
        ("bot.py", "Mine=bot.py", "Mine"),
        ("bot.py", "a=1,2=bot.py:act", "a=1,2"),
        ("lr=3/é t.PY", "lr=3/é t.PY", "é t"),
        ("team/player.py", "team", "team"),
        ("team/only.py", "team/", "team"),
        ("pack/bots.py", "pack.bots:act", "act"),
        ("random.py", "random.py", "random"),
    ],
)
def test_load_player_accepts_every_spec_form(write_file, file, spec, name):
    write_file(file, "import random\ndef act(view): return random.choice([5])")
    player = load_player(spec)
    assert (player.name, get_first_action(player)) == (name, 5)


def test_load_player_finds_entry_point_of_other_package(write_file, monkeypatch):
    write_file("site/plugin_bots.py", "def act(view): return 6")
    write_file("site/other-1.dist-info/METADATA", "Name: other\nVersion: 1")
    write_file("site/other-1.dist-info/entry_points.txt", "[arena.players]\nplugin = plugin_bots:act")
    monkeypatch.syspath_prepend("site")
    get_entry_points.cache_clear()
    try:
        assert get_first_action(load_player("plugin")) == 6
    finally:
        get_entry_points.cache_clear()


def test_load_player_reads_file_with_bom_and_crlf():
    Path("bot.py").write_bytes("# né\r\n\r\ndef act(view):\r\n    return 3\r\n".encode("utf-8-sig"))
    assert get_first_action(load_player("bot.py")) == 3


def test_players_with_same_module_names_import_their_own(write_file):
    for index in (1, 2):
        write_file(f"p{index}/utils.py", f"ACTION = {index}")
        write_file(f"p{index}/lib/deep.py", f"ZERO = {index} - __import__('utils').ACTION")
        write_file(
            f"p{index}/player.py",
            "from lib import deep\ndef act(view):\n    import utils\n    return utils.ACTION + deep.ZERO",
        )
    players = [load_player("p1"), load_player("p2")]
    assert [get_first_action(player) for player in players * 2] == [1, 2, 1, 2]
    assert "utils" not in sys.modules and not list(Path().rglob("__pycache__"))


@pytest.mark.parametrize(
    ("text", "spec", "message"),
    [
        (THREE_FORMS, "bot.py", "several players: act, Stateful, Batched"),
        (THREE_FORMS, "bot.py:Batchd", "did you mean 'Batched'"),
        ("x = 1", "bot.py", "no function `act"),
        ("\n\ndef act(view:", "bot.py", r"SyntaxError.*bot.py, line 1"),
        ("x = 1\nimport nowhere", "bot.py", r"nowhere.*bot.py, line 2"),
        ("raise SystemExit", "bot.py", "does not load"),
        ("game = 'evasion'\ndef act(view): pass", "bot.py", "a player for evasion"),
        ("observation = 'papr'\ndef act(view): pass", "bot.py", "did you mean 'paper'"),
        ("", "bit.py", "did you mean 'bot.py'"),
        ("", "exprt", "did you mean 'expert'"),
        ("", "\x1b[31m=expert", "printable"),
    ],
)
def test_load_player_failure_raises_one_line_error(write_file, text, spec, message):
    write_file("bot.py", text)
    with pytest.raises(arena.ArenaError, match=message) as error_info:
        load_player(spec)
    assert "\n" not in str(error_info.value)


def test_load_player_in_wrong_role_raises(write_file):
    write_file("bot.py", "role = 'interceptor'\ndef act(view): return 6")
    for spec in ("pn", "bot.py"):
        with pytest.raises(arena.ArenaError, match="cannot play agent"):
            load_player(spec, "evasion", "agent")


def test_player_receives_declared_observation_encoding(write_file):
    write_file("bot.py", "observation = 'paper'\ndef act(view): return len(view.observation) - 7")
    assert get_first_action(load_player("bot.py")) == 3


def test_manifest_of_file_has_only_its_imports_and_named_data_files(write_file):
    duel = load_game("duel")
    write_file("bot.py", "import helper\nWEIGHTS = 'w.json'\ndef act(view): return 0")
    snapshots = []
    for name, text in (("helper.py", "1"), ("w.json", "1"), ("helper.py", "2"), ("w.json", "2"), ("other.py", "1")):
        write_file(name, text)
        snapshots.append(build_manifest(resolve_player("bot.py", duel, "red")).files)
    assert len(set(snapshots)) == 4 and snapshots[-1] == snapshots[-2]


def test_source_serializer_keeps_stored_keys_and_round_trips():
    digest = "0" * 64
    manifest = FileManifest(
        (ManifestEntry("a.py", digest, True),), "src", "a.py", "w", "..", ("*.txt",), ("log",), (("/data", digest),)
    )
    source = PlayerSource("a", "folder", "/t/src/a.py", "act", "/t/src", "/t/src/w", "/t", None, manifest, True)
    text = serialize_source(source)
    assert json.loads(text) == {
        "name": "a",
        "kind": "folder",
        "target": "/t/src/a.py",
        "attribute": "act",
        "root": "/t/src",
        "weights": "/t/src/w",
        "top": "/t",
        "found": None,
        "looks_ahead": True,
        "models_opponent": False,
        "is_submission": False,
        "owned_paths": [],
        "parameters": {},
        "ladder_origin": None,
        "copy": {
            "files": [["a.py", digest, True]],
            "folder": "src",
            "target": "a.py",
            "weights": "w",
            "top": "..",
            "wanted": ["*.txt"],
            "logs": ["log"],
            "outside": [["/data", digest]],
        },
    }
    assert deserialize_source(text) == source
    with pytest.raises(ValueError, match="not a plain relative path"):
        deserialize_source(text.replace('["a.py"', '["/a.py"'))


@pytest.mark.parametrize(("game", "role"), [(game, role) for game in FLIGHT_GAMES for role in load_game(game).roles])
def test_gym_env_of_every_role_passes_env_checker(game, role):
    opponent = None if role == "agent" else "random"
    gymnasium.utils.env_checker.check_env(gym_env(game, opponent, role=role), skip_render_check=True)


def test_vector_gym_env_resets_in_same_step_and_keeps_final_observation():
    single = gym_env("duel", "pursuit")
    vector = gym_env("duel", "pursuit", num_envs=3)
    single.reset(seed=2)
    vector.reset(seed=2)
    is_done = False
    while not is_done:
        observation, reward, is_done, _, info = single.step(0)
        observations, rewards, terminated, _, infos = vector.step([0, 0, 0])
        assert (reward, is_done) == (rewards[0], terminated[0])
    assert (infos["final_obs"][0] == observation).all() and (observations[0] == single.reset()[0]).all()
    assert {key: infos["final_info"][key][0] for key in info} == info


def test_gym_env_in_tianshou_collector_stores_no_null():
    envs = DummyVectorEnv([lambda: gym_env("duel", time_limit=3)] * 2)
    buffer = VectorReplayBuffer(100, 2)
    Collector(DiscreteQLearningPolicy(model=None, action_space=envs.action_space[0]), envs, buffer).collect(
        n_step=20, random=True, reset_before_collect=True
    )
    assert buffer.done.any() and not buffer.hasnull()


def test_new_command_with_unencodable_name_succeeds(start_cli_process):
    process = start_cli_process("new", "玩家", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert process.communicate()[0].startswith("Wrote ??.py") and not process.returncode and Path("玩家.py").exists()
