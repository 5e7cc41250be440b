import importlib

import numpy as np
import pyspiel
import pytest

import arena
from arena import ArenaError
from arena.game_names import FLIGHT_GAMES
from arena.opponents import load_player
from arena.registry import load_game
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments import match


def pack_and_unpack(view):
    """Return `view` as an entrant's process receives it."""
    return view.get_unpacker()(view.pack(0))


@pytest.mark.parametrize(
    ("game", "role", "settings"),
    [
        ("duel", "red", {}),
        ("duel", "blue", {"preset": "paper", "starts": "wide", "time_limit": 60}),
        ("evasion", "agent", {"starts": "near", "lag": 0.7, "lock_time": 3}),
        ("evasion", "interceptor", {"decision_interval": 0.4}),
    ],
)
@pytest.mark.parametrize("warmup_steps", [0, 13, 52])
def test_simulation_with_same_actions_equals_real_games_bit_for_bit(game, role, settings, warmup_steps):
    env = arena.batch_env(game, 24, seed=1, **settings)
    player_names = {"duel": ["pursuit", "random"], "evasion": ["expert", "pn", "level"]}
    policies = {
        acting_role: load_player(name, game, acting_role, **settings).pilot()
        for acting_role, name in zip(env.roles, player_names[game], strict=True)
    }
    env.reset()
    for _ in range(warmup_steps):
        env.step({acting_role: policy(env.view(acting_role)) for acting_role, policy in policies.items()})
    future = pack_and_unpack(env.view(role)).simulate(copies=2)
    is_running = np.ones(24, bool)
    outcomes = np.zeros(24)
    while is_running.any():
        actions = {acting_role: policy(env.view(acting_role)) for acting_role, policy in policies.items()}
        simulated_rewards = future.step(
            {acting_role: role_actions.repeat(2) for acting_role, role_actions in actions.items()}
        )
        _, rewards, terminated, truncated, info = env.step(actions)
        for acting_role in env.roles:
            assert (
                future.view(acting_role).observation[1::2][is_running]
                == info["final_observation"][acting_role][is_running]
            ).all()
            assert (simulated_rewards[acting_role][::2] == np.where(is_running, rewards[acting_role], 0)).all()
        outcomes += is_running * info["outcome"][role]
        is_running &= ~(terminated | truncated)
        assert (future.done[::2] == ~is_running).all()
    assert outcomes.any() and (future.outcome(role)[::2] == outcomes).all()


def test_simulation_played_to_end_changes_neither_real_game_nor_finished_copies():
    env = arena.parallel_env("duel")
    env.reset(seed=0)
    initial_state = env.state()
    future = env.view("red").simulate(3)
    future.play({"red": load_player("expert").pilot(), "blue": load_player("random").pilot()}, moves=200)
    final_observations = future.view("red").observation
    assert (
        future.done.all() and len(np.unique(final_observations, axis=0)) == 3 and (env.state() == initial_state).all()
    )
    assert (
        not future.step({"red": 1, "blue": 1})["red"].any()
        and (future.view("red").observation == final_observations).all()
    )
    nested_future = future.view("blue").simulate()
    assert nested_future.done.all() and (nested_future.outcome("red") == future.outcome("red")).all()


def test_simulation_with_sensor_noise_reveals_neither_true_state_nor_opponents_samples():
    env = arena.batch_env("evasion", 16, seed=0, noise=0.05, dropout=0.5)
    env.reset()
    view = env.view("agent")
    simulated_view = view.simulate().view("interceptor")
    assert (simulated_view.interceptor.position == view.interceptor.position).all()
    assert (simulated_view.interceptor.position != env.view("interceptor").interceptor.position).all()
    assert (simulated_view.chance != env.view("interceptor").chance).all()
    uniform_samples = next(view.split()).simulate(6, seeds=3).view("target").chance
    assert (uniform_samples[:3] == uniform_samples[3:]).all() and len({*uniform_samples}) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda view: view.simulate(0), "copies = 0"),
        (lambda view: view.simulate(2.5), "whole number"),
        (lambda view: view.simulate(10**7), "over the limit"),
        (lambda view: view.simulate(settings={"flor": 1}), "did you mean 'floor'"),
        (lambda view: view.simulate(2).step({"red": [0, 0]}), "no action for blue"),
        (lambda view: view.simulate(2).step({"red": [0, 7], "blue": 0}), "red: illegal action 7"),
        (lambda view: view.simulate(2).step({"red": [0], "blue": 0}), r"red: illegal actions of shape \(1,\)"),
        (lambda view: view.simulate(2).step({"red": 0.5, "blue": 0}), "red: illegal action 0.5"),
        (lambda view: view.simulate(2).view("rde"), "did you mean 'red'"),
    ],
)
def test_simulation_with_invalid_argument_raises_descriptive_error(call, message):
    env = arena.parallel_env("duel")
    env.reset(seed=0)
    with pytest.raises(ArenaError, match=message):
        call(env.view("red"))


def get_initial_view(name):
    game = load_game(name)
    batch = TrackedBatch(game, game.configure({}), 1)
    batch.start_games(batch.all_slots, batch.all_slots, 0)
    role = next(role for role in game.roles if len(batch.get_acting_slots(role, batch.all_slots)))
    return batch.get_view(role, game.resolve_encoding(batch.rules, role), batch.all_slots)


def test_simulation_of_openspiel_game_alternates_turns_and_enforces_masks():
    future = get_initial_view("openspiel/tic_tac_toe").simulate(2)
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in (0, 3, 1, 4, 2):
        role = f"player_{state.current_player()}"
        assert (
            future.to_move(role).all()
            and future.view(role).action_mask[0].nonzero()[0].tolist() == state.legal_actions()
        )
        with pytest.raises(ArenaError, match="illegal action"):
            future.step({role: 0 if move else 9})
        future.step({role: move})
        state.apply_action(move)
    assert future.done.all() and future.outcome("player_1").tolist() == [-1, -1]


def test_simulation_of_stochastic_game_gives_each_copy_different_chance_events():
    view = get_initial_view("openspiel/backgammon")
    future = view.simulate(8)
    future.play({role: load_player("random", "openspiel/backgammon", role).pilot() for role in future.roles}, 4)
    assert len(np.unique(future.view("player_0").observation, axis=0)) == 8


@pytest.mark.parametrize(
    ("name", "message"),
    [("openspiel/kuhn_poker", "hidden information"), ("classic/rps-v2", "does not declare perfect_information")],
)
def test_simulate_in_unsupported_game_raises_with_cause(name, message):
    with pytest.raises(ArenaError, match=message):
        pack_and_unpack(get_initial_view(name)).simulate()


def test_simulate_in_entrants_process_improves_its_results(write_file):
    source = """
        def act(view):
            legal = view.action_mask.nonzero()[0]
            future = view.simulate(len(legal))
            future.step({view.role: legal})
            return legal[future.outcome(view.role).argmax()]
    """
    write_file("first.py", "def act(view): return view.action_mask.argmax()")
    write_file("lookahead.py", source)
    baseline = match("first.py", "random", game="openspiel/tic_tac_toe")["players"][0]
    lookahead = match("lookahead.py", "random", game="openspiel/tic_tac_toe")["players"][0]
    assert lookahead["name"] == "lookahead" and not lookahead["forfeits"] and lookahead["wins"] > baseline["wins"]


@pytest.mark.parametrize("game", FLIGHT_GAMES)
def test_view_class_of_builtin_game_annotates_every_field(game):
    env = arena.parallel_env(game)
    env.reset(seed=0)
    view = env.view(env.agents[0])
    assert type(view) is importlib.import_module(f"arena.{game}").View
    assert [*type(view).__annotations__] == [*load_game(game).mechanics.view_prototype._fields]
