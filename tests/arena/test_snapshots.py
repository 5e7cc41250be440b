"""State snapshots, and `view.simulate` and `view.clone_state` on top of them, in every kind of game."""

import pickle
import textwrap

import numpy as np
import pyspiel
import pytest

import arena
from arena import ArenaError
from arena.registry import load_game
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments import match
from arena.view import RoleEncoding

SLOTS = np.arange(1)

# Two players add a die to their own total, or pass. The first to reach the goal wins.
DICE_ENV = """
    import functools
    import random
    import threading

    import numpy as np
    from gymnasium import spaces
    from gymnasium.utils import EzPickle
    from pettingzoo import AECEnv
    from pettingzoo.utils import BaseWrapper

    class Dice(AECEnv, EzPickle):
        metadata = {"perfect_information": True}
        possible_agents = ["a", "b"]

        def __init__(self):
            EzPickle.__init__(self)
            self.get_totals = lambda: np.array(list(self.totals.values()))

        @functools.lru_cache(maxsize=None)
        def observation_space(self, agent): return spaces.Box(0, 99, (2,), np.int64)
        def action_space(self, agent): return spaces.Discrete(2)
        def observe(self, agent): return self.get_totals()
        def seed_dice(self, seed): self.rng = np.random.default_rng(seed)
        def roll(self): return int(self.rng.integers(1, 7))

        def reset(self, seed=None, options=None):
            self.seed_dice(seed)
            self.agents = ["a", "b"]
            self.agent_selection = "a"
            self.totals, self.rewards, self._cumulative_rewards = ({"a": 0, "b": 0} for _ in range(3))
            self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
            self.infos = {"a": {}, "b": {}}

        def step(self, action):
            agent = self.agent_selection
            if self.terminations[agent]:
                return self._was_dead_step(action)
            self.agent_selection = "b" if agent == "a" else "a"
            self.totals[agent] += action * self.roll()
            if self.totals[agent] >= 20:
                self.rewards = {agent: 1, self.agent_selection: -1}
                self.terminations = {"a": True, "b": True}
                self._accumulate_rewards()

    class PythonDice(Dice):
        def seed_dice(self, seed): self.draw = random.Random(seed).randint
        def roll(self): return self.draw(1, 6)

    class SpaceDice(Dice):
        def seed_dice(self, seed): self.die = spaces.Discrete(6, start=1, seed=seed)
        def roll(self): return int(self.die.sample())

    class PredrawnDice(Dice):
        def seed_dice(self, seed): self.rolls = np.random.default_rng(seed).integers(1, 7, 9999).tolist()
        def roll(self): return self.rolls.pop()

    class GlobalDice(Dice):
        def seed_dice(self, seed): np.random.seed(seed)
        def roll(self): return np.random.randint(1, 7)

    class LockingDice(Dice):
        def seed_dice(self, seed): self.locks = []
        def roll(self):
            self.locks.append(threading.Lock() if len(self.locks) > 20 else None)
            return 0

    class SimultaneousDice(Dice):
        metadata = {"perfect_information": True, "is_parallelizable": True}

    class AlwaysRoll(BaseWrapper):
        def step(self, action): super().step(action if action is None else 1)

    class Fog(BaseWrapper):
        def observe(self, agent): return super().observe(agent) * [1, 0]

    def always_roll(): return AlwaysRoll(Dice())
    def fog(): return Fog(Dice())
"""

# Three sides take 1 or 2 from a heap in turn. The game names the side that takes the last as the winner.
HEAP_GAME = """
    import numpy as np
    from gymnasium import spaces

    import arena
    from heap_rules import INITIAL_HEAP

    class HeapBatch(arena.Batch):
        def __init__(self, size): self.states = np.zeros((size, 2), int)
        def start(self, slots, episode_indices, rng_key): self.states[slots] = INITIAL_HEAP, 0
        def to_move(self, role, slots): return slots[self.states[slots, 1] == "abc".index(role)]
        def view(self, role, kinds, slots): return arena.Seen(self.states[slots], np.arange(2) < self.states[slots, :1])
        def command(self, role, actions, slots): self.states[slots, 0] -= actions + 1
        def get_state(self, slots): return self.states[slots]
        def set_state(self, slots, states): self.states[slots] = states
        def ending(self, slots): return arena.Ending(ranks=(np.arange(3) + 1) % 3 != self.states[slots, 1:])

        def advance(self, slots):
            self.states[slots, 1] = (self.states[slots, 1] + 1) % 3
            return arena.Step({}, slots[self.states[slots, 0] == 0])

    class Heap(arena.Game):
        sides = {role: (role,) for role in "abc"}
        perfect_information = True
        def spaces(self, rules, role, kinds): return spaces.Box(0, 9, (2,), int), spaces.Discrete(2)
        def open(self, rules, size): return HeapBatch(size)

    class TeamBatch(HeapBatch):
        def ending(self, slots): return arena.Ending()

    class Teams(Heap):
        sides = {"first": ("a", "c"), "second": ("b",)}
        def open(self, rules, size): return TeamBatch(size)

    class ForgetfulBatch(HeapBatch):
        def set_state(self, slots, states): self.states[slots, 0] = states[:, 0]

    class Forgetful(Heap):
        def open(self, rules, size): return ForgetfulBatch(size)
"""

# It fails unless its copies agree with the game, and then takes a winning action if there is one.
CHECKING_PLAYER = """
    import numpy as np

    def act(view):
        state = view.clone_state()
        player = state.current_player()
        assert state.legal_actions() == view.legal_actions
        assert np.array_equal(state.observation_tensor(player), view.observation.ravel())
        future = view.simulate(2)
        assert np.array_equal(future.view(view.role).observation[1], view.observation)
        future.step({view.role: view.legal_actions[-1]})
        return max(view.legal_actions[::-1][:7], key=lambda action: state.child(action).returns()[player])
"""


@pytest.fixture(autouse=True)
def write_games(write_file):
    write_file("games/dice.py", DICE_ENV)
    write_file("games/heap.py", HEAP_GAME)
    write_file("games/heap_rules.py", "INITIAL_HEAP = 5")


def start_game(name, actions=(), settings=None):
    game = load_game(name, settings or {})
    batch = TrackedBatch(game, game.configure(settings or {}), 1)
    batch.start_games(SLOTS, SLOTS, 0)
    for action in actions:
        make_move(batch, action)
    return batch


def get_acting_role(batch):
    return next((role for role in batch.game.roles if len(batch.get_acting_slots(role, SLOTS))), batch.game.roles[0])


def make_move(batch, action):
    batch.set_actions(get_acting_role(batch), np.array([action]), SLOTS)
    batch.advance_games(SLOTS)


def get_view(batch):
    view = batch.get_view(get_acting_role(batch), RoleEncoding(), SLOTS, counts_as_move=False)
    batch.attach_descriptions(view, SLOTS)
    return next(view.split())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("connect_four", {}),
        ("openspiel/connect_four", {}),
        ("classic/connect_four-v3", {}),
        ("classic/tictactoe-v3", {}),
        ("games/heap.py:Heap", {}),
        pytest.param("hex", {"size": 5}, marks=pytest.mark.slow),
        pytest.param("classic/chess-v6", {}, marks=pytest.mark.slow),
        pytest.param("classic/go-v6", {"board_size": 5}, marks=pytest.mark.slow),
    ],
)
def test_clone_state_at_every_move_predicts_the_real_game(name, settings):
    batch = start_game(name, settings=settings)
    rng = np.random.default_rng(0)
    for _ in range(42):
        view = get_view(batch)
        state = view.clone_state()
        if state.is_terminal():
            break
        assert batch.game.roles[state.current_player()] == view.role
        assert state.legal_actions() == view.legal_actions
        action = rng.choice(view.legal_actions)
        state.child(view.legal_actions[0])
        child = state.child(action)
        make_move(batch, action)
        assert child.is_terminal() == get_view(batch).clone_state().is_terminal()
        if not child.is_terminal():
            assert np.array_equal(child.observation_tensor(), get_view(batch).observation.ravel())


@pytest.mark.parametrize("name", ["connect_four", "openspiel/connect_four", "classic/connect_four-v3"])
def test_view_kept_after_its_game_moved_on_copies_its_own_state(name):
    batch = start_game(name, [0, 1, 0, 1, 0, 1])
    expected_text = get_view(batch).text
    view = get_view(batch)
    make_move(batch, 6)
    assert view.text == expected_text != get_view(batch).text
    assert pickle.loads(pickle.dumps(view)).clone_state().child(0).is_terminal()
    assert view.clone_state().child(0).returns() == [1, -1]
    future = view.simulate(2)
    future.step({view.role: [0, 6]})
    assert future.outcome(view.role).tolist() == [1, 0]
    assert future.view(view.role).simulate(2).done.tolist() == [True, True, False, False]


@pytest.mark.parametrize("name", ["connect_four", "openspiel/connect_four", "classic/connect_four-v3"])
def test_set_state_restores_one_snapshot_repeatedly_into_another_batch(name):
    source = start_game(name, [0, 0, 0, 0, 0])
    states = source.batch.get_state(SLOTS).repeat(2, axis=0)
    slots = np.array([1, 2])
    batch = source.game.open(source.rules, 3)
    batch.start(slots, slots, 1)
    for _ in range(2):
        batch.set_state(slots, states)
        batch.command("player_1", np.array([0, 1]), slots)
        batch.advance(slots)
        assert batch.get_action_masks("player_0", slots)[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["connect_four", "classic/connect_four-v3"])
def test_view_of_aec_env_copies_the_state_in_which_it_was_taken(name):
    env = arena.aec_env(name)
    env.reset(seed=0)
    for action in [0, 1] * 3:
        env.step(action)
    view = env.unwrapped.view("player_0")
    env.step(6)
    env.reset(seed=0)
    assert view.clone_state().child(0).returns() == [1, -1]


def test_clone_state_in_openspiel_game_is_an_independent_pyspiel_state():
    view = get_view(start_game("openspiel/tic_tac_toe", [4]))
    view.clone_state().apply_action(0)
    assert isinstance(view.clone_state(), pyspiel.State) and view.clone_state().history() == [4]


@pytest.mark.parametrize("name", ["connect_four", "classic/connect_four-v3"])
def test_apply_action_changes_only_that_clone(name):
    state = get_view(start_game(name, [0] * 5)).clone_state()
    clone = state.clone()
    clone.apply_action(0)
    assert (state.legal_actions()[0], clone.legal_actions()[0], clone.legal_actions(1)) == (0, 1, [])


@pytest.mark.parametrize("name", ["connect_four", "classic/connect_four-v3"])
@pytest.mark.parametrize("action", [0, 7, -1, 1.5, None])
def test_child_with_illegal_action_raises(name, action):
    with pytest.raises(ArenaError, match=f"illegal action {action}"):
        get_view(start_game(name, [0] * 6)).clone_state().child(action)


def test_child_of_finished_game_raises():
    state = get_view(start_game("connect_four", [0, 1] * 3)).clone_state().child(0)
    assert (state.current_player(), state.legal_actions()) == (-4, [])
    with pytest.raises(ArenaError, match="the game has ended"):
        state.child(2)


def test_returns_of_three_sided_game_without_rewards_follow_its_ranks():
    state = get_view(start_game("games/heap.py:Heap", [1])).clone_state()
    assert state.child(1).child(0).returns() == [-0.5, -0.5, 1]


@pytest.mark.slow
def test_clone_state_at_simultaneous_move_takes_an_action_for_each_player():
    state = get_view(start_game("tron", settings={"players": 3})).clone_state()
    assert state.current_player() == -2
    assert len(state.legal_actions()) == np.prod([len(state.legal_actions(player)) for player in range(3)])
    with pytest.raises(ArenaError, match="an action for each of 3 players"):
        state.child(0)
    while not state.is_terminal():
        state.apply_actions(state.legal_actions()[0])
    assert len(state.returns()) == 3 and any(state.returns())


@pytest.mark.parametrize("name", ["Dice", "PythonDice", "SpaceDice"])
def test_copies_of_game_with_dice_neither_predict_nor_change_the_real_rolls(name):
    batch = start_game(f"games/dice.py:{name}")
    predictions = []
    for _ in range(6):
        predictions.append(get_view(batch).clone_state().child(1).observation(0))
        make_move(batch, 1)
        predictions[-1] = np.array_equal(predictions[-1], get_view(batch).observation)
    assert not all(predictions)
    assert np.array_equal(
        get_view(batch).observation, get_view(start_game(f"games/dice.py:{name}", [1] * 6)).observation
    )
    view = get_view(start_game(f"games/dice.py:{name}"))
    assert {view.clone_state().child(1).observation(0)[0] for _ in range(50)} == {1, 2, 3, 4, 5, 6}


def test_simulate_with_seeds_gives_copies_common_chance_events():
    future = get_view(start_game("games/dice.py:Dice")).simulate(20, seeds=10)
    future.step({"a": 1})
    rolls = future.view("b").observation[:, 0].tolist()
    assert rolls[:10] == rolls[10:] and len(set(rolls)) > 1


def test_clone_state_of_wrapped_env_includes_the_wrapper():
    assert get_view(start_game("games/dice.py:always_roll")).clone_state().child(0).observation(0)[0] > 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("games/dice.py:PredrawnDice", "would reveal its future chance events"),
        ("games/dice.py:GlobalDice", "a copy changes the real game"),
        ("games/dice.py:SimultaneousDice", "may hold the actions of a simultaneous move"),
        ("games/dice.py:fog", "its wrapper Fog may hide"),
        ("games/heap.py:Forgetful", "a copy made after 1 moves gave other observations"),
        ("openspiel/kuhn_poker", "hidden information"),
        ("classic/rps-v2", "does not declare perfect_information"),
    ],
)
def test_clone_state_in_game_without_safe_snapshots_raises_with_cause(name, message):
    view = get_view(start_game(name))
    for copy_fn in (view.clone_state, view.simulate):
        with pytest.raises(ArenaError, match=message):
            copy_fn()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sandbox"),
    [
        ("connect_four", True),
        ("openspiel/connect_four", False),
        ("classic/chess-v6", False),
        ("games/dice.py:always_roll", True),
        ("games/heap.py:Teams", True),
    ],
)
def test_player_in_its_own_process_copies_the_real_state(write_file, name, sandbox):
    write_file("player/checking.py", textwrap.dedent(CHECKING_PLAYER))
    write_file("player/heap_rules.py", "raise ImportError('the module of the player, not of the game')")
    report = match("player/checking.py", "random", game=name, rounds=1, max_moves=12, workers=1, sandbox=sandbox)
    assert [player["forfeits"] for player in report["players"]] == [0, 0]


@pytest.mark.slow
def test_match_in_which_the_game_fails_to_make_a_snapshot_raises_without_a_forfeit(write_file):
    write_file("first.py", "def act(view): return view.clone_state().legal_actions()[0]")
    with pytest.raises(ArenaError, match=r"the game failed to make a snapshot.*lock"):
        match("first.py", "random", game="games/dice.py:LockingDice", rounds=1, max_moves=30, workers=1)


@pytest.mark.slow
def test_player_that_clones_states_finds_the_game_loaded_before_its_first_decision(write_file):
    source = """
        import sys

        def act(view):
            assert "arena.grid_games.connect_four" in sys.modules
            return view.clone_state().legal_actions()[0]
    """
    write_file("first.py", source)
    report = match("first.py", "random", game="connect_four", rounds=1, workers=1)
    assert [player["forfeits"] for player in report["players"]] == [0, 0]
