"""`gym_env` in the built-in games, and what other libraries expect of an environment."""

import copy
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import arena
from arena.opponents import gym_env


def test_unseeded_env_copies_play_different_games():
    env = arena.parallel_env("duel")
    role_env = gym_env("duel")
    assert len({copy.deepcopy(env).reset()[0]["red"].tobytes() for _ in range(4)}) == 4
    assert len({pickle.loads(pickle.dumps(role_env)).reset()[0].tobytes() for _ in range(4)}) == 4


def test_parallel_env_has_constant_info_keys_and_a_generator():
    env = arena.parallel_env("duel", time_limit=2)
    keys = {tuple(env.reset(seed=0)[1]["red"])}
    while env.agents:
        keys.add(tuple(env.step(dict.fromkeys(env.agents, 0))[4]["red"]))
    assert keys == {("outcome", "reason")} and isinstance(env.np_random, np.random.Generator)


@pytest.mark.parametrize("game", ["duel", "evasion"])
def test_gymnasium_make_with_registered_id_equals_gym_env(game):
    assert (gymnasium.make(f"arena/{game}-v0").reset(seed=1)[0] == gym_env(game).reset(seed=1)[0]).all()


def test_vector_env_with_start_option_applies_it_and_renders():
    envs = gym_env("duel", num_envs=2, render_mode="ansi")
    start = {
        role: {"position": [0, y, 6000], "speed": 200, "heading_deg": 0, "climb_deg": 0}
        for role, y in (("red", 0), ("blue", 900))
    }
    first, second = envs.reset(seed=0, options={"start": start})[0]
    assert (first == second).all() and len(envs.render()) == 2
    assert envs.autoreset_mode == envs.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.SAME_STEP


@pytest.mark.parametrize("opponent", ["champion", "bot.py"])
def test_gym_env_copied_with_any_opponent_steps_identically(write_file, opponent):
    write_file("bot.py", "def act(view): return 1")
    (env := gym_env("duel", opponent)).reset(seed=0)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    assert len({env_copy.step(0)[0].tobytes() for env_copy in copies}) == 1


def test_gym_env_with_continuous_action_steps():
    (env := gym_env("evasion", action="continuous")).reset(seed=0)
    assert env.observation_space.contains(env.step(np.array([1, 30], np.float32))[0])


def test_shaped_reward_at_truncation_keeps_potential():
    rewards = []
    for limit in (3, 30):
        (env := arena.parallel_env("duel", observation="paper", time_limit=limit, reward="shaped")).reset(seed=1)
        steps = [env.step({"red": 0, "blue": 0}) for _ in range(round(3 / env.unwrapped.rules.decision_interval))]
        rewards.append(steps[-1][1]["red"])
        assert steps[-1][3]["red"] == (limit == 3) and steps[-1][4]["red"]["outcome"] in ("", "draw")
    assert rewards[0] == pytest.approx(rewards[1])


def test_package_run_as_module_prints_help():
    assert "tournament" in subprocess.check_output([sys.executable, "-m", "arena", "--help"], text=True)


@pytest.mark.parametrize("game", ["duel", "evasion"])
def test_gym_env_with_same_seed_and_actions_equals_parallel_env(game):
    reference = arena.parallel_env(game, observation="paper", time_limit=20)
    role, *other_roles = reference.possible_agents
    players = dict.fromkeys(other_roles, lambda view: 0)
    env = gym_env(game, observation="paper", time_limit=20, **players)
    for seed in (3, None):
        assert (env.reset(seed=seed)[0] == reference.reset(seed=seed)[0][role]).all()
        while reference.agents:
            expected = reference.step({role: 1} | dict.fromkeys(other_roles, 0))
            np.testing.assert_equal(env.step(1), tuple(by_role[role] for by_role in expected))
            assert env.view().time == reference.view(role).time > 0
        with pytest.raises(arena.ArenaError, match="call reset"):
            env.step(1)


@pytest.mark.parametrize("render_mode", ["ansi", "rgb_array"])
def test_gym_env_with_start_option_renders_like_parallel_env(render_mode):
    options = {"start": {"red": {"position": [0, 0, 6500], "speed": 200}}}
    env = gym_env("duel", lambda view: 0, render_mode=render_mode)
    reference = arena.parallel_env("duel", render_mode=render_mode)
    env.reset(seed=1, options=options)
    reference.reset(seed=1, options=options)
    assert env.view().me.position.tolist() == [0, 0, 6500]
    env.step(1)
    reference.step({"red": 1, "blue": 0})
    np.testing.assert_equal(env.render(), reference.render())


def test_gym_env_in_human_render_mode_prints_at_reset_and_step(capsys):
    env = gym_env("duel", render_mode="human")
    env.reset(seed=0)
    assert capsys.readouterr().out
    env.step(0)
    assert capsys.readouterr().out
