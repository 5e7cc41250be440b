"""`aec_env`, `parallel_env` and `batch_env` in games other than flight."""

import copy
import pickle

import numpy as np
import pyspiel
import pytest
from pettingzoo.test import api_test, parallel_api_test

import arena
from arena.envs.batch_env import GenericBatchEnv
from arena.registry import load_game
from arena.tournaments import match

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
every_kind_of_game = pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("connect_four", {}),
        pytest.param("othello", {}, marks=slow),
        pytest.param("hex", {"size": 4}, marks=slow),
        pytest.param("tron", {}, marks=slow),
        pytest.param("tron", {"size": 5, "players": 4}, marks=slow),
        ("openspiel/kuhn_poker", {}),
        pytest.param("classic/tictactoe-v3", {}, marks=slow),
        pytest.param("mpe/simple_tag-v4", {"continuous_actions": True, "max_cycles": 5}, marks=slow),
    ],
)


@every_kind_of_game
def test_aec_env_passes_pettingzoo_api_test(game, settings):
    api_test(arena.aec_env(game, **settings), num_cycles=100)


@every_kind_of_game
def test_parallel_env_passes_pettingzoo_api_test(game, settings):
    parallel_api_test(arena.parallel_env(game, **settings), num_cycles=100)


@slow
def test_aec_env_of_duel_passes_pettingzoo_api_test():
    env = arena.aec_env("duel", time_limit=5)
    api_test(env, num_cycles=20)
    assert env.unwrapped.view("red").range > 0


@every_kind_of_game
def test_batch_env_index_0_plays_same_games_as_parallel_env(game, settings):
    batch = arena.batch_env(game, 3, seed=5, set=settings)
    env = arena.parallel_env(game, **settings)
    batch_observations = batch.reset()
    observations, _ = env.reset(seed=5)
    generator = np.random.default_rng(0)
    game_count = 0
    while game_count < 2:
        for role, observation in observations.items():
            if isinstance(observation, dict):
                assert np.array_equal(observation["action_mask"], batch.get_action_mask(role)[0])
                observation = observation["observation"]
            assert np.array_equal(observation, batch_observations[role][0])
        actions = batch.sample_actions(generator)
        batch_observations, batch_rewards, terminated, truncated, info = batch.step(actions)
        observations, rewards, _, _, infos = env.step({role: actions[role][0] for role in env.agents})
        assert rewards == pytest.approx({role: batch_rewards[role][0] for role in rewards})
        assert (terminated[0] or truncated[0]) == (not env.agents)
        if not env.agents:
            assert {agent_info["reason"] for agent_info in infos.values()} == {info["reason"][0]}
            observations, _ = env.reset()
            game_count += 1


@pytest.mark.parametrize(
    ("name", "settings"), [("connect_four", {}), pytest.param("tron", {"size": 5, "players": 4}, marks=slow)]
)
def test_compiled_batch_env_equals_generic_batch_env(name, settings):
    game = load_game(name, settings)
    batches = [arena.batch_env(name, 32, seed=2, set=settings), GenericBatchEnv(game, game.configure(settings), 32, 2)]
    np.testing.assert_equal(*[batch.reset() for batch in batches])
    generator = np.random.default_rng(0)
    for _ in range(40):
        actions = batches[0].sample_actions(generator)
        np.testing.assert_equal(*[batch.step(actions) for batch in batches])
        views = [batch.view("player_1") for batch in batches]
        np.testing.assert_equal(*[(view.observation, view.action_mask, view.time, view.chance) for view in views])
    np.testing.assert_equal(*[batch.reset() for batch in batches])


@pytest.mark.parametrize("game", ["connect_four", "openspiel/connect_four"])
def test_batch_step_with_illegal_action_raises_and_changes_nothing(game):
    batch = arena.batch_env(game, 2)
    batch.reset()
    for move in range(6):
        # The action of the role that is not to move is ignored.
        batch.step({batch.roles[move % 2]: [move, 0], batch.roles[1 - move % 2]: [-5, 99]})
    with pytest.raises(arena.ArenaError, match=r"player_0: illegal action 0: the legal ones were 1, .* \(in game 1\)"):
        batch.step({"player_0": [0, 0]})
    with pytest.raises(arena.ArenaError, match="no action for player_0"):
        batch.step({"player_1": [1, 1]})
    assert batch.view("player_0").time.tolist() == [3, 3]
    assert batch.is_to_move("player_0").all()
    assert not batch.get_action_mask("player_1").any()


def test_batch_step_does_not_modify_returned_arrays():
    batch = arena.batch_env("connect_four", 4)
    returned = (batch.reset()["player_0"], batch.get_action_mask("player_0"))
    expected = copy.deepcopy(returned)
    for _ in range(12):
        batch.step(batch.sample_actions(np.random.default_rng()))
    np.testing.assert_equal(returned, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size = 0: should be a whole number from 1"),
        ({"seed": "1"}, "seed = '1': should be a whole number"),
        ({"device": "cuda"}, "connect_four runs only on the CPU"),
        ({"rows": 5}, "unknown setting 'rows'"),
    ],
)
def test_batch_env_with_invalid_argument_raises(options, message):
    with pytest.raises(arena.ArenaError, match=message):
        arena.batch_env("connect_four", **options)


def test_sample_actions_is_uniform_over_legal_actions():
    batch = arena.batch_env("connect_four", 6000)
    batch.reset()
    for move in range(6):
        batch.step({batch.roles[move % 2]: np.full(6000, 2)})
    counts = np.bincount(batch.sample_actions(np.random.default_rng(0))["player_0"])
    assert counts.tolist() == pytest.approx([1000, 1000, 0, 1000, 1000, 1000, 1000], rel=0.12)


def test_aec_env_returns_equal_openspiel():
    env = arena.aec_env("openspiel/tic_tac_toe")
    env.reset()
    moves = iter([0, 3, 1, 4, 2])
    returns = dict.fromkeys(env.agents, 0)
    for agent in env.agent_iter():
        _, reward, terminated, _, _ = env.last()
        returns[agent] += reward
        env.step(None if terminated else next(moves))
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for action in (0, 3, 1, 4, 2):
        state.apply_action(action)
    assert list(returns.values()) == state.returns() == [1, -1]


def test_env_view_describes_and_simulates_position():
    env = arena.aec_env("connect_four", render_mode="ansi")
    env.reset()
    for column in (3, 0, 3, 0, 3, 0):
        env.step(column)
    view = env.unwrapped.view("player_0")
    assert view.text.splitlines()[-1] == "O . . X . . ."
    assert "O . . X . . ." in env.render()
    assert view.clone_state().child(3).returns() == [1, -1]


@pytest.mark.parametrize("create_env", [arena.aec_env, arena.parallel_env])
def test_env_render_rgb_array_returns_pixels(create_env):
    env = create_env("connect_four", render_mode="rgb_array")
    env.reset()
    pixels = env.render()
    assert (pixels.ndim, pixels.dtype) == (3, np.uint8)
    assert pixels.std() > 0


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copied_envs_continue_independently(make_copy):
    env = arena.aec_env("connect_four")
    env.reset()
    env.step(3)
    env_copy = make_copy(env)
    env_copy.step(3)
    assert [game_env.observe("player_0")["observation"].sum() for game_env in (env, env_copy)] == [1, 2]
    batch = arena.batch_env("connect_four", 2)
    batch.reset()
    assert make_copy(batch).step({"player_0": [1, 2]})[0]["player_0"].sum() == 2
    assert batch.is_to_move("player_0").all()


def test_match_in_aec_env_as_game_ranks_by_its_outcomes():
    def create_env():
        return arena.aec_env("connect_four")

    report = match(lambda view: view.legal_actions[0], "random", game=create_env, rounds=20, opening=0, workers=1)
    assert report["pairs"][0]["wins"] > 25
