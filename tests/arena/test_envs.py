"""The PettingZoo and batch environments of every built-in game."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

import arena
from arena.game_names import FLIGHT_GAMES
from arena.kernel.mechanics import REASON_COLUMN, RNG_KEY_COLUMN, TICKS_COLUMN
from arena.registry import load_game

every_game = pytest.mark.parametrize("game", FLIGHT_GAMES)
every_preset = pytest.mark.parametrize("preset", ["default", "paper"])


def sample_actions(env, generator):
    return {role: generator.integers(env.action_space(role).n, size=env.size) for role in env.roles}


@every_game
@every_preset
@pytest.mark.filterwarnings("error")
def test_parallel_env_passes_pettingzoo_api_and_seed_tests(game, preset):
    parallel_api_test(pettingzoo.make("parallel", f"arena/{game}-v0", preset=preset))
    parallel_seed_test(lambda: arena.parallel_env(game, preset=preset))


@every_game
@every_preset
def test_parallel_env_with_same_seed_equals_first_slot_of_batch_env(game, preset):
    single = arena.parallel_env(game, preset=preset)
    generator = np.random.default_rng(0)
    batch = arena.batch_env(game, 77, seed=4, preset=preset)
    first = batch.roles[0]
    assert (single.reset(seed=4)[0][first] == batch.reset()[first][0]).all()
    for _ in range(600):
        actions = sample_actions(batch, generator)
        observations, rewards, terminated, truncated, info = batch.step(actions)
        step = single.step({role: role_actions[0] for role, role_actions in actions.items()})
        for role in batch.roles:
            assert (step[0][role] == info["final_observation"][role][0]).all()
            assert (step[1][role], step[2][role], step[3][role]) == (rewards[role][0], terminated[0], truncated[0])
            assert (step[0][role] == single.view(role).observation).all()
        assert single.state_space.contains(single.state())
        if not single.agents:
            assert step[4][first]["reason"] == info["reason"][0]
            assert (single.reset()[0][first] == observations[first][0]).all()


@every_game
@pytest.mark.parametrize("group_size", [1, 5, 8, 67])
def test_flight_batch_advanced_in_any_grouping_has_equal_states_and_keeps_ended_games(game, group_size):
    generator = np.random.default_rng(group_size)
    envs = [arena.batch_env(game, 77, seed=2, time_limit=50) for _ in range(2)]
    for env in envs:
        env.reset()
    whole_batch, split_batch = (env.flight_batch for env in envs)
    for _ in range(55):
        for role, actions in sample_actions(envs[0], generator).items():
            for env in envs:
                env.set_actions(role, actions)
        before = whole_batch.state.copy()
        whole_batch.advance(whole_batch.all_slots)
        for games in np.split(generator.permutation(77), range(group_size, 77, group_size)):
            split_batch.advance(games)
        assert (split_batch.state == whole_batch.state).all()
        has_ended = before[:, REASON_COLUMN] > 0
        assert (whole_batch.state[has_ended, : RNG_KEY_COLUMN + 1] == before[has_ended, : RNG_KEY_COLUMN + 1]).all()
    assert has_ended.all() and len(set(whole_batch.state[:, TICKS_COLUMN])) > 1


@every_game
@given(
    seed=st.integers(0, 2**64), action_runs=st.lists(st.tuples(st.integers(0, 2**32), st.integers(1, 60)), max_size=12)
)
def test_batch_env_with_any_actions_stays_finite_and_in_space(game, seed, action_runs):
    env = arena.batch_env(game, 40, seed=seed, preset=("default", "paper")[seed % 2])
    env.reset()
    for key, steps in action_runs:
        actions = sample_actions(env, np.random.default_rng(key))
        for _ in range(steps):
            observations, rewards, *_, info = env.step(actions)
            for role in env.roles:
                magnitudes = np.abs([observations[role], info["final_observation"][role]])
                assert (magnitudes <= env.observation_space(role).high).all() and np.isfinite(rewards[role]).all()


@every_game
def test_batch_env_after_more_steps_leaves_returned_arrays_unchanged(game):
    env = arena.batch_env(game, 50, seed=0)
    generator = np.random.default_rng(0)
    env.reset()
    step = env.step(sample_actions(env, generator))
    view = env.view(env.roles[0])
    pickled_step = pickle.dumps(step)
    part = env.step(sample_actions(env, generator))[0][env.roles[0]][3, :4]
    expected_part = part.copy()
    for _ in range(130):
        env.step(sample_actions(env, generator))
    assert pickle.dumps(step) == pickled_step and (part == expected_part).all()
    assert (view.observation == step[0][env.roles[0]]).all() and (view.time == 1).all()


def test_view_assignment_raises():
    env = arena.parallel_env("duel")
    env.reset(seed=0)
    view = env.view("red")
    for change in (
        "view.time = 1",
        "view.me.speed = 1",
        "view.me.position[2] = 0",
        "view.observation[0] = 0",
        "view.rules.floor = 0",
    ):
        with pytest.raises((AttributeError, ValueError)):
            exec(change, {"view": view})
    with pytest.raises(AttributeError, match="did you mean 'speed'"):
        _ = view.me.sped


@every_game
def test_parallel_env_copy_steps_independently(game):
    env = arena.parallel_env(game)
    env.reset(seed=0)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    actions = dict.fromkeys(env.agents, 1)
    env.step(actions)
    for env_copy in copies:
        env_copy.step(actions)
        assert (env_copy.state() == env.state()).all()


def test_parallel_env_with_per_role_encodings_applies_them():
    env = arena.parallel_env("duel", observation={"blue": "paper"}, reward={"blue": "sparse"}, time_limit=1)
    env.reset(seed=0)
    observations, rewards, terminated, truncated, _ = env.step({"red": 0, "blue": 0})
    assert all(env.observation_space(role).contains(observations[role]) for role in observations)
    assert (observations["blue"].shape, rewards["blue"]) == ((10,), 0) and rewards["red"] != 0
    assert (terminated, truncated) == ({"red": True, "blue": False}, {"red": False, "blue": True})


@every_game
@pytest.mark.parametrize("kind", ["full", "paper"])
def test_mirror_maps_in_mirrored_game_exchange_left_and_right(game, kind):
    flight_game = load_game(game)
    generator = np.random.default_rng(1)
    envs = [arena.parallel_env(game, observation=kind) for _ in range(2)]
    for env, side in zip(envs, (1, -1), strict=True):
        overrides = (
            {"position": [side * (900 + 700 * k), 20_000 - 6000 * k, 7000], "heading_deg": side * 20} for k in range(3)
        )
        env.reset(seed=0, options={"start": dict(zip(flight_game.roles, overrides, strict=False))})
    for _ in range(3):
        actions = {role: generator.integers(envs[0].action_space(role).n) for role in flight_game.roles}
        observations = envs[0].step(actions)[0]
        mirrored = envs[1].step(
            {role: flight_game.action_sets[role].mirrored_actions[action] for role, action in actions.items()}
        )[0]
        for role in flight_game.roles:
            assert observations[role] * flight_game.mechanics.mirror_signs[kind] == pytest.approx(
                mirrored[role], abs=1e-4
            )


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("dual", {}, "unknown game 'dual': did you mean 'duel'"),
        ("duel", {"cone_degs": 1}, "did you mean 'cone_deg'"),
        ("duel", {"reward": "shapd"}, "did you mean 'shaped'"),
        ("duel", {"gamma": 2}, "gamma = 2: should be less than or equal to 1"),
        ("duel", {"floor": float("nan")}, "finite"),
        ("duel", {"decision_interval": 0.015}, "multiple of dt"),
        ("duel", {"start_range": (5, 1)}, "lowest, highest"),
        ("duel", {"action": "continuous"}, "discrete actions only"),
        ("duel", {"size": 10**9}, "from 1 to 4,194,304"),
        ("evasion", {"observation": {"agnt": "paper"}}, "did you mean 'agent'"),
        ("duel", {"device": "gpu"}, "unknown device"),
    ],
)
def test_batch_env_with_invalid_setting_raises_one_line_error(game, settings, message):
    with pytest.raises(arena.ArenaError, match=message) as caught:
        arena.batch_env(game, **settings)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("action", [7, -1, 1.5, None, "up", True, [1, 2], 2**70])
def test_step_with_illegal_action_raises_and_keeps_state(action):
    single = arena.parallel_env("duel")
    batch = arena.batch_env("duel", 2, seed=0)
    single.reset()
    batch.reset()
    for env, actions in ((single, {"red": 0, "blue": action}), (batch, {"red": [0, 0], "blue": [action] * 2})):
        with pytest.raises(arena.ArenaError, match="blue: illegal action"):
            env.step(actions)
        assert np.all(env.view("red").time == 0)


def test_step_before_reset_or_with_missing_role_raises():
    env = arena.parallel_env("duel")
    with pytest.raises(arena.ArenaError, match="reset"):
        env.step({"red": 0, "blue": 0})
    env.reset()
    with pytest.raises(arena.ArenaError, match="no action for blue"):
        env.step({"red": 0})


DIGEST_SOURCE = """
import hashlib, sys, numpy as np, arena
def digest(device="cpu", size=70, steps=130):
    hasher = hashlib.sha256()
    generator = np.random.default_rng(0)
    for game, settings in (("duel", {}), ("evasion", {"dropout": 0.2, "reward": "paper", "observation": "paper"})):
        env = arena.batch_env(game, size, seed=1, device=device, **settings)
        env.reset()
        for _ in range(steps):
            actions = {role: generator.integers(env.action_space(role).n, size=size) for role in env.roles}
            observations, rewards, terminated, truncated, info = env.step(actions)
            tables = observations, rewards, info["final_observation"], info["outcome"]
            for array in (terminated, truncated, *(array for table in tables for array in table.values())):
                hasher.update(np.asarray(array).tobytes())
    return hasher.hexdigest()
"""


def run_in_subprocess(code, **environment):
    process = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.mark.slow
def test_batch_env_on_generic_cpu_without_cache_gives_identical_results(tmp_path):
    (tmp_path / "file").touch()
    unwritable_cache = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file/cache"),
    }
    code = f"{DIGEST_SOURCE}print(digest())"
    assert run_in_subprocess(code, NUMBA_CPU_NAME="generic", **unwritable_cache) == run_in_subprocess(code)


@pytest.mark.slow
def test_cuda_batch_env_under_simulator_equals_cpu():
    code = f"{DIGEST_SOURCE}print(digest('cuda', 5), digest('cpu', 5))"
    on_cuda, on_cpu = run_in_subprocess(code, NUMBA_ENABLE_CUDASIM="1").split()
    assert on_cuda == on_cpu


@pytest.mark.slow
def test_scripted_match_in_second_process_neither_compiles_nor_imports_torch():
    code = """
import sys, arena.tournaments, arena.registry, arena.agents, arena.tournaments.cli
arena.tournaments.match("expert", "pursuit", rounds=2)
print(sum(len(loop.stats.cache_misses) for loop in arena.registry.load_game("duel").kernels), "torch" in sys.modules)"""
    run_in_subprocess(code)
    assert run_in_subprocess(code) == "0 False"
