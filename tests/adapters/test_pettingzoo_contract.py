"""The PettingZoo adapter and `gym_env`, compared with PettingZoo's and Gymnasium's documented behaviour."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.classic.tictactoe.tictactoe import env as make_tictactoe

from arena import ArenaError
from arena.adapters.batching import stack_masks, stack_observations
from arena.adapters.side_grouping import group_agents, name_agents
from arena.agents.training.run_directory import get_role_directory
from arena.chance import draw_seeds
from arena.opponents import gym_env
from arena.registry import load_game
from arena.runtime.action_codecs import make_action_codec
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments import match
from arena.view import RoleEncoding

from .contract_games import FACTORIES, TURN_BASED_FACTORIES, Melee, OldApi, OneShot, RecordingMelee


def choose_action(mask):
    return 5 + int(np.argmax(mask))


def run_documented_loop(env, seed):
    turns = []
    returns = dict.fromkeys(env.possible_agents, 0)
    endings = {}
    env.reset(seed=seed)
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, info = env.last()
        returns[agent] += reward
        if terminated or truncated:
            endings[agent] = (observation.tolist(), not terminated)
            env.step(None)
        else:
            turns.append((agent, observation.tolist(), choose_action(info["action_mask"])))
            env.step(turns[-1][-1])
    return turns, returns, endings


@pytest.mark.parametrize("name", FACTORIES)
def test_aec_adapter_with_random_episodes_matches_documented_loop(name):
    game = load_game(FACTORIES[name])
    batch = TrackedBatch(game, game.configure({}), 1)
    batch.batch.enable_rewards(dict.fromkeys(game.roles, RoleEncoding()))
    slots = batch.all_slots
    for episode_index in range(40):
        batch.start_games(slots, np.array([episode_index]), 7)
        turns = []
        returns = dict.fromkeys(game.roles, 0)
        is_over = False
        while not is_over:
            (role,) = (role for role in game.roles if len(batch.get_acting_slots(role, slots)))
            view = batch.get_view(role, RoleEncoding(), slots)
            turns.append((role, view.observation[0].tolist(), choose_action(view.action_mask[0])))
            batch.set_actions(role, np.array([turns[-1][-1]]), slots)
            step = batch.advance_games(slots)
            returns = {role: total + step.rewards[role][0] for role, total in returns.items()}
            is_over = len(step.ended)
        endings = {
            role: (
                batch.get_view(role, RoleEncoding(), slots, counts_as_move=False).observation[0].tolist(),
                ending.truncated[0],
            )
            for role in game.roles
            if (ending := batch.batch.get_role_ending(role, slots)).has_observation[0]
        }
        assert (turns, returns, endings) == run_documented_loop(
            FACTORIES[name](), *draw_seeds(7, np.array([episode_index]))
        )


def test_gym_env_with_departing_agent_matches_documented_loop():
    def opponent(view):
        return choose_action(view.action_mask)

    env = gym_env(RecordingMelee, opponent, role="red_0", red_1=opponent)
    flags = set()
    for seed in range(30):
        observation, info = env.reset(seed=seed)
        total = 0
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, info = env.step(choose_action(info["action_mask"]))
            total += reward
        _, returns, endings = run_documented_loop(Melee(), RecordingMelee.seeds[-1])
        assert (total, (observation.tolist(), truncated)) == (returns["red_0"], endings["red_0"])
        flags.add((terminated, truncated))
    assert flags == {(True, False), (False, True)}


def test_gym_env_after_last_step_keeps_final_state_until_reset():
    env = gym_env("openspiel/tic_tac_toe", "random", render_mode="ansi")
    for seed in range(6):
        _, info = env.reset(seed=seed)
        role = env.role
        terminated = False
        while not terminated:
            observation, _, terminated, _, info = env.step(env.action_space.sample(info["action_mask"]))
        assert env.role == role and env.observation_space.contains(observation)
        assert env.render().count(".") == observation[:9].sum() <= 4 and not info["action_mask"].any()
        with pytest.raises(ArenaError, match="call reset"):
            env.step(0)


@pytest.mark.parametrize("factory", TURN_BASED_FACTORIES)
def test_match_with_turn_based_converter_equals_original_game(factory):
    expected = match("random", "random", game=make_tictactoe, rounds=10, workers=1)
    assert match("random", "random", game=factory, rounds=10, workers=1)["pairs"] == expected["pairs"]


def test_match_with_old_parallel_api_returns_rewards():
    game = load_game(OldApi)
    batch = TrackedBatch(game, game.configure({}), 1)
    batch.start_games(batch.all_slots, batch.all_slots, 0)
    assert batch.advance_games(batch.all_slots).ended.tolist() == [0]
    assert batch.returns.tolist() == [[1], [-1]]


MASKS = [
    (spaces.Discrete(3, start=-1), np.int8([0, 1, 1])),
    (spaces.Discrete(3, start=4), np.int8([0, 0, 0])),
    (spaces.MultiBinary([2, 2]), np.int8([[0, 1], [2, 2]])),
    (
        spaces.MultiDiscrete([[2, 3], [2, 1]], start=[[1, 0], [0, 7]]),
        ((np.int8([0, 0]), np.int8([0, 1, 1])), (np.int8([1, 1]), np.int8([1]))),
    ),
    (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), (None, np.int8([1, 2]))),
    (spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiBinary(1)), {"a": np.int8([1, 0, 1]), "b": np.int8([0])}),
]


@pytest.mark.parametrize(("space", "mask"), MASKS)
def test_masks_in_any_space_allow_what_gymnasium_samples(space, mask):
    space.seed(0)
    actions = make_action_codec(space)
    count = 200

    def sample_rows(mask):
        return np.array([actions.parse_action(space.sample(mask)) for _ in range(count)])

    def to_set(rows):
        return {tuple(row) for row in rows.reshape(len(rows), -1).tolist()}

    masks = stack_masks(space, [mask] * count)
    unmasked = sample_rows(None)
    expected = to_set(sample_rows(mask))
    assert expected < to_set(unmasked)
    assert to_set(unmasked[actions.compute_legality(unmasked, masks)]) == expected
    assert to_set(actions.sample_actions(np.random.default_rng(0).random(count), masks)) == expected
    mixed = stack_masks(space, [mask] + [None] * (count - 1))
    assert actions.compute_legality(unmasked, mixed)[1:].all()
    env = gym_env(functools.partial(OneShot, actions=space, mask=mask), "random")
    assert env.step(env.action_space.sample(env.reset(seed=0)[1]["action_mask"]))[2]


def test_stack_masks_with_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"MultiBinary\(3\) should be numbers of shape \(3,\)"):
        stack_masks(spaces.MultiBinary(3), [np.ones(6)])


@pytest.mark.parametrize(
    ("space", "observation", "expected"),
    [
        (spaces.MultiDiscrete([5, 5]), (1, 3), np.int64([[1, 3]] * 2)),
        (spaces.Box(0, 9, (2, 1)), ((1,), (2,)), np.float32([[[1], [2]]] * 2)),
        (spaces.Box(0, 9, (1,)), 4.0, np.float32([[4]] * 2)),
        (spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]), [2, (0, 1)], ([2, 2], np.int8([[0, 1]] * 2))),
        (spaces.Dict(cell=spaces.MultiDiscrete([2, 2])), {"cell": (1, 0)}, {"cell": np.int64([[1, 0]] * 2)}),
        (spaces.Sequence(spaces.Discrete(3)), (1, 2), np.fromiter([(1, 2)] * 2, object)),
        (spaces.Text(5), "abc", ["abc"] * 2),
    ],
)
def test_observations_in_python_containers_are_batched_by_space(space, observation, expected):
    batch = stack_observations(space, [observation] * 2)
    np.testing.assert_equal(batch, expected)
    assert not isinstance(expected, np.ndarray) or batch.dtype == expected.dtype
    envs = gym_env(functools.partial(OneShot, space, observation), "random", num_envs=2)
    assert envs.observation_space.contains(envs.reset(seed=0)[0])
    assert space.contains(envs.step([0, 0])[4]["final_obs"][1])


@pytest.mark.parametrize(
    ("agents", "sides_option", "expected"),
    [
        (["a", "A", "b"], "a,b:A", [("a", "b"), ("A",)]),
        (["x:1", "x,y", "z z"], "x:1, Z Z : x,y", [("x:1", "z z"), ("x,y",)]),
        ([("r", 0), ("r", 1), 7], "('r', 0),7:('r', 1)", [("('r', 0)", "7"), ("('r', 1)",)]),
        (["a", "b", "a+b"], "a,b:a+b", [("a", "b"), ("a+b",)]),
        ([1, "1"], None, [("1",), ("'1'",)]),
    ],
)
def test_group_agents_with_unusual_names_keeps_them_distinct(agents, sides_option, expected):
    assert list(group_agents("game", list(name_agents(agents)), sides_option).values()) == expected


def test_role_with_names_differing_in_case_prefers_exact_name():
    game = load_game(functools.partial(OneShot, agents=("p", "P")))
    assert [
        game.resolve_role("p"),
        game.resolve_role("P"),
        game.resolve_entry_role("p"),
        game.resolve_entry_role("P"),
    ] == ["p", "P", "p", "P"]


@pytest.mark.parametrize("role", ["../escape", "/absolute", "run.json", "Snapshots", "a:b", "x" * 300, ""])
def test_get_role_directory_with_unsafe_name_stays_inside_run(tmp_path, role):
    assert get_role_directory(tmp_path, role) == tmp_path / "second_side"


def test_get_role_directory_in_older_run_keeps_existing_directory(tmp_path):
    (tmp_path / "team b").mkdir()
    (tmp_path / "team b" / "last.safetensors").touch()
    assert get_role_directory(tmp_path, "team b") == tmp_path / "team b"
