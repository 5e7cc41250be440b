"""`arena.CompiledGame`, with games as users write them."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import arena
from arena.registry import load_game
from arena.tournaments import match

slow = pytest.mark.slow

# Each side adds its action, or with action 0 a die roll, to its own total. The first to reach `goal` wins.
GAME = """
import numpy as np
from gymnasium.spaces import Box
import arena
{header}

class Rules(arena.Settings):
    goal: int = 12
    players: int = 2

class Race(arena.CompiledGame):
    rules = Rules
    side_count = lambda rules: rules.players
    action_count = 3
    perfect_information = True

    def state_size(rules):
        return rules.players + 1

    def observation_space(rules):
        return Box(0, 99, (rules.players,), np.float32)

    def reset(state, rng, rules):
        state[-1] = rng.integers(rules.players)

    def get_current_side(state):
        return state[-1]

    def write_observation(state, side, observation):
        observation[:] = state[:-1]

    def step(state, actions, rewards, rng, rules):
        side = state[-1]
        {statement}
        state[side] += actions[side] or rng.integers(1, 7)
        state[-1] = (side + 1) % rules.players
        rewards[side] = state[side] >= rules.goal
        return state[side] >= rules.goal
    {members}
"""
STATEMENT_LINE = 33
PLAY_SCRIPT = """
import json, numba, numpy as np, arena.registry
with numba.core.event.install_recorder("numba:compile") as recorder:
    game = arena.registry.load_game("race.py")
    batch = game.open(game.configure({}), 4)
    slots = np.arange(4)
    batch.start(slots, slots, 7)
    for _ in range(4):
        batch.advance(slots)
print(json.dumps({"states": batch.get_state(slots).tolist(), "compiled": len(recorder.buffer) > 0}))
"""


@pytest.fixture
def write_game(write_file):
    def write_game(statement="pass", header="", members=""):
        return write_file("race.py", GAME.format(statement=statement, header=header, members=members))

    return write_game


def make_first_move(path):
    game = load_game(path)
    batch = game.open(game.configure({}), 1)
    batch.advance(np.arange(1))
    return batch.get_state(np.arange(1))[0]


def play_in_new_process(**environment):
    command = [sys.executable, "-B", "-c", PLAY_SCRIPT]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


@pytest.mark.parametrize(
    ("header", "statement", "message"),
    [
        ("", "state[0] = missing", "missing is not defined"),
        ("", "get_current_side(state)", "call it as CLASS_NAME.get_current_side"),
        ("TABLE = {1: 2}", "state[0] = TABLE[1]", "TABLE is not a number"),
        ("", "state[0] = rules.gaol", "`rules` has no setting gaol"),
        ("", "state[side / 2] = 1", "an index must be an integer"),
        ("", "state[0] = np.random.randint(6)", "take random numbers from the parameter `rng`"),
        ("from random import randint", "state[0] = randint(1, 6)", "take random numbers from the parameter `rng`"),
        ("", "state[0] = sum(total for total in state)", "a generator is not supported"),
        ("", "global count; count = 1", "cannot assign to a global"),
        ("", "state.flat[99] = 1", "`flat` has no bounds checks"),
    ],
)
def test_step_that_cannot_compile_raises_with_its_line(write_game, header, statement, message):
    with pytest.raises(arena.ArenaError, match=rf"race.py cannot be compiled: .*{message}.*line {STATEMENT_LINE}\)$"):
        make_first_move(write_game(statement, header))


def test_recursive_helper_raises(write_game):
    with pytest.raises(arena.ArenaError, match=r"descend is recursive.*\(race.py, line 4\)"):
        make_first_move(write_game("descend(1)", "def descend(depth): return descend(depth + 1)"))


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("state[3 + side] = 1", "IndexError"),
        pytest.param("rewards[-3 - side] = 1", "IndexError", marks=slow),
        pytest.param("state[0] = 1 // side", "ZeroDivisionError", marks=slow),
    ],
)
def test_step_that_raises_names_game_and_line(write_game, statement, error):
    with pytest.raises(arena.ArenaError, match=rf"the game race.py failed: {error}: .*race.py, line {STATEMENT_LINE}"):
        make_first_move(write_game(statement))


@slow
def test_helper_that_is_already_jitted_gets_bounds_checks(write_game):
    header = "import numba; poke = numba.njit(lambda state: state[1000])"
    with pytest.raises(arena.ArenaError, match=r"IndexError: .*race.py, line 4"):
        make_first_move(write_game("state[0] = poke(state)", header))


@slow
def test_step_with_lists_and_temporary_arrays_compiles(write_game):
    statement = "state[1] = 10 * any([total == 0 for total in state]) + (np.ones(3) > 0).sum() + Race.action_count"
    assert make_first_move(write_game(statement))[1] == 16


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("def reset(self, state, rng): pass", r"reset of race.py must be a function of \(state, rng\) .* no `self`"),
        ("step = None", "race.py is a CompiledGame, so it must define `step`"),
        ("action_count = 2.5", "action_count of race.py must be an integer from 1 to 65,536, not 2.5"),
        ("side_count = 1", "side_count of race.py must be an integer from 2 to 32, not 1"),
        ("observation_space = (3, 3)", "observation_space of race.py must be a gymnasium.spaces.Box"),
        ("state_dtype = object", "state_dtype of race.py must be one of bool, int8"),
    ],
)
def test_load_game_with_invalid_declaration_raises(write_game, members, message):
    with pytest.raises(arena.ArenaError, match=message):
        load_game(write_game(members=members))


def test_get_symmetries_that_duplicate_an_action_raises(write_game):
    game = load_game(write_game(members="list_symmetries = lambda observation, policy: [(observation, policy * 0)]"))
    with pytest.raises(arena.ArenaError, match="must only rearrange"):
        game.get_symmetries(game.configure({}))


def test_load_game_with_settings_resizes_sides_and_state(write_game):
    game = load_game(write_game(), {"players": 5})
    assert game.roles[-1] == "player_4"
    assert game.get_compiled_rules(game.configure({"players": 5})).observation_shape == (5,)
    assert load_game("race.py").side_count == 2


def test_draw_for_role_without_perfect_information_shows_nothing(write_game):
    game = load_game(write_game(members="perfect_information = False; render = lambda state: 'secret'"))
    batch = game.open(game.configure({}), 1)
    assert batch.draw(0, picture=False).text == "secret"
    assert batch.draw(0, picture=False, role="player_0").text is None
    assert "perfect_information" in game.get_simulation_error()


@slow
def test_batch_env_chance_depends_only_on_seed_and_index(write_game):
    def roll_dice(size, seed):
        batch = arena.batch_env("race.py", size, seed=seed)
        batch.reset()
        return sum(batch.step(dict.fromkeys(batch.roles, np.zeros(size, int)))[0]["player_0"].T)

    write_game()
    rolls = roll_dice(6000, seed=1)
    assert np.bincount(rolls.astype(int)).tolist() == pytest.approx([0, *[1000] * 6], rel=0.12)
    assert np.array_equal(roll_dice(50, seed=1), rolls[:50])
    assert not np.array_equal(roll_dice(50, seed=2), rolls[:50])


@slow
def test_new_process_loads_cached_code_until_imported_module_changes(write_game, write_file):
    write_file("constants.py", "BONUS = [100]")
    write_file("helpers.py", "import constants\ndef get_bonus():\n    return constants.BONUS[0]")
    write_game("state[side] -= helpers.get_bonus()", "import helpers")
    first = play_in_new_process()
    assert first["compiled"]
    assert play_in_new_process() == first | {"compiled": False}
    assert play_in_new_process(NUMBA_DISABLE_JIT="1") == first | {"compiled": False}
    write_file("constants.py", "BONUS = [200]")
    difference = np.subtract(first["states"], play_in_new_process()["states"])
    assert difference.tolist() == [[200, 200, 0, 0]] * 4


@pytest.mark.parametrize(
    ("header", "edited_header"),
    [
        ("get_bonus = lambda: 1", "get_bonus = lambda: 2"),
        ("get_bonus = lambda bonus=1: bonus", "get_bonus = lambda bonus=2: bonus"),
        ("BONUS = 1; get_bonus = lambda: BONUS", "BONUS = 1.0; get_bonus = lambda: BONUS"),
        (
            "BONUS = np.ones(2000); get_bonus = lambda: BONUS[9]",
            "BONUS = np.ones(2000); BONUS[999] = 2; get_bonus = lambda: BONUS[9]",
        ),
        ("get_bonus = (lambda bonus: lambda: bonus)(1)", "get_bonus = (lambda bonus: lambda: bonus)(2)"),
        (
            "from math import floor as f; get_bonus = lambda: f(.5)",
            "from math import ceil as f; get_bonus = lambda: f(.5)",
        ),
    ],
)
def test_digest_after_edit_of_helper_changes(write_game, header, edited_header):
    digests = []
    for text in (header, edited_header, header):
        game = load_game(write_game("state[0] += get_bonus()", text))
        digests.append(game.get_compiled_rules(game.configure({})).digest)
    assert digests[0] == digests[2] != digests[1]


@slow
def test_match_in_users_game_with_searching_player_beats_random(write_game, write_file):
    player = write_file(
        "greedy.py",
        """
        def act(view):
            state = view.clone_state()
            side = state.current_player()
            return next((action for action in (1, 2) if state.child(action).returns()[side]), 0)
        """,
    )
    pair = match(player, "random", game=write_game(), rounds=100, workers=1)["pairs"][0]
    assert pair["wins"] > 140
