import math

import numpy as np
import pytest

import arena
from arena.duel import Action, steer
from arena.opponents import load_player
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.templates import write_player_template
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import MatchRunner, play_match
from arena.tournaments import match

SCRIPTED_PLAYERS = [
    (game_name, role, player_name)
    for game_name in ("duel", "evasion")
    for role, players in get_player_registry(load_game(game_name)).players.items()
    for player_name in players
    if role != "blue" and player_name != "planner"
]


@pytest.mark.parametrize(("game_name", "role", "player_name"), SCRIPTED_PLAYERS)
def test_scripted_player_alone_or_batched_reaches_same_state(game_name, role, player_name):
    game = load_game(game_name)
    registry = get_player_registry(game)
    names = {**registry.defaults, role: player_name}
    players = [load_player(names[player_role], game_name, player_role) for player_role in game.roles]
    game_config = make_game_config(game, game.rules())
    single = MatchRunner(game_config, players, 7, [3])
    batched = MatchRunner(game_config, players, 7, range(40))
    list(single)
    list(batched)
    assert (single.tracked_batch.batch.state[0] == batched.tracked_batch.batch.state[3]).all()
    assert registry.players[role][player_name].summary


def compute_reference_pursuit_action(view):
    aircraft = view.me
    is_near_floor = aircraft.position[2] + 8 * aircraft.speed * min(aircraft.forward[2], 0) < 1200
    direction = np.array([0, 0, 1.0]) if is_near_floor else (view.foe.position - aircraft.position) / view.range
    aim_error = math.acos(np.clip(direction @ aircraft.forward, -1, 1))
    right = np.cross(aircraft.forward, aircraft.lift)
    roll_error_deg = math.degrees(math.atan2(direction @ right, direction @ aircraft.lift))
    if math.degrees(aim_error) > 8 and abs(roll_error_deg) > 35:
        return Action.ROLL_RIGHT if roll_error_deg > 0 else Action.ROLL_LEFT
    target_load = min(1 + 8 * aim_error, 7)
    if abs(aircraft.load - target_load) > 1.5:
        return Action.LOAD_UP if aircraft.load < target_load else Action.LOAD_DOWN
    return Action.THROTTLE_UP if aircraft.throttle < 1 else Action.STEADY


def test_pursuit_against_random_matches_reference_and_steer():
    env = arena.parallel_env("duel")
    distinct_actions = set()
    for seed in range(15):
        env.reset(seed=seed)
        pursuit = load_player("pursuit").pilot()
        random = load_player("random").pilot()
        while env.agents:
            view = env.view("red")
            action = pursuit(view)
            distinct_actions.add(action)
            assert action == compute_reference_pursuit_action(view)
            assert view.me.position[2] < 5000 or steer(view, view.foe.position) is Action(action)
            env.step({"red": action, "blue": random(env.view("blue"))})
    assert len(distinct_actions) == 6


@pytest.mark.parametrize(("opponent", "expected_win_rate"), [("straight", 0.98), ("random", 0.95)])
def test_pursuit_against_baselines_has_expected_win_rate(opponent, expected_win_rate):
    (pair,) = match("pursuit", opponent, rounds=1000, workers=1)["pairs"]
    assert pair["wins"] / 2000 == pytest.approx(expected_win_rate, abs=0.04)


def test_pursuit_against_itself_has_expected_win_and_draw_rates():
    (pair,) = match("pursuit", "pursuit", rounds=1000, workers=1)["pairs"]
    assert pair["wins"] / 2000 == pytest.approx(0.25, abs=0.04)
    assert pair["wins"] == pair["losses"]
    draw_rates = [pair["endings"][reason]["draws"] / 2000 for reason in ("capture", "clock")]
    assert draw_rates == pytest.approx([0.22, 0.28], abs=0.04)


@pytest.mark.parametrize(
    ("opponent", "min_score"), [("pursuit", 0.88), ("straight", 0.95), ("random", 0.95), ("circle", 0.95)]
)
def test_duel_expert_against_baselines_reaches_min_score(opponent, min_score):
    assert match("expert", opponent, rounds=1000, workers=1)["pairs"][0]["score"] >= min_score


@pytest.mark.parametrize(("game_name", "opponent"), [("duel", "pursuit"), ("evasion", "pn")])
def test_expert_over_many_games_enters_every_state(game_name, opponent):
    game = load_game(game_name)
    names = ["expert", opponent, "level"]
    players = [load_player(name, game_name, role) for name, role in zip(names, game.roles, strict=False)]
    entered_states = set()

    def record_states(binding, slots, response):
        if binding.player is players[0]:
            entered_states.update(response.states)

    runner = MatchRunner(make_game_config(game, game.rules()), players, 0, range(400), collect_states=True)
    runner.on_decision = record_states
    list(runner)
    state_enum = type(get_player_registry(game).players[game.roles[0]]["expert"].act.initial_state)
    assert len(entered_states) == len(state_enum)


def test_circle_without_contact_holds_level_4_g_turn():
    env = arena.parallel_env("duel", winning_lead=0)
    circle = load_player("circle").pilot()
    env.reset(seed=0, options={"start": {"red": {"position": [0, 0, 6000]}, "blue": {"position": [90_000, 0, 6000]}}})
    while env.agents:
        env.step({"red": circle(env.view("red")), "blue": 0})
        assert abs(env.view("red").me.position[2] - 6000) < 400
    assert (env.view("red").me.load, env.view("red").me.throttle) == (4, 1)


def test_random_in_both_roles_samples_uniformly_and_independently():
    duel = load_game("duel")
    random = load_player("random")
    game_config = make_game_config(duel, duel.rules(), max_moves=3)
    decisions = play_match(game_config, [random, random], 0, range(500, 5500), games_per_round=1).decisions
    red_actions, blue_actions = (
        np.concatenate([decision.flat_actions for decision in decisions if decision.role == role])
        for role in duel.roles
    )
    actions = np.concatenate([red_actions, blue_actions]).astype(int)
    assert np.bincount(actions) / actions.size == pytest.approx([1 / 7] * 7, abs=0.01)
    assert (red_actions == blue_actions).mean() == pytest.approx(1 / 7, abs=0.02)


@pytest.mark.parametrize(
    ("agent", "starts", "expected_win_rate"),
    [
        ("straight", "wide", 0),
        ("flee", "near", 1),
        ("flee", "wide", 0.49),
        ("expert", "near", 1),
        ("expert", "wide", 0.87),
    ],
)
def test_evasion_agent_against_pn_has_expected_win_rate(agent, starts, expected_win_rate):
    (pair,) = match(agent, "pn", game="evasion", set={"starts": starts}, rounds=2000, workers=1)["pairs"]
    assert pair["wins"] / 2000 == pytest.approx(expected_win_rate, abs=0.03)


@pytest.mark.slow
def test_write_player_template_for_wrapped_duel_writes_working_player(write_file):
    game_file = write_file(
        "wrapped.py",
        """
        import arena
        from pettingzoo.utils import BaseParallelWrapper

        def parallel_env():
            return BaseParallelWrapper(arena.parallel_env("duel", time_limit=5))
        """,
    )
    game = load_game(game_file)
    assert game.inner
    path = write_player_template("bot", game)
    report = match(load_player(path, game_file), "pursuit", game=game_file, rounds=1)
    assert report["games"] == 2
    assert [player["forfeits"] for player in report["players"]] == [0, 0]
