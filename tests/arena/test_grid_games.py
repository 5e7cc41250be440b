"""The built-in grid games, against OpenSpiel, PettingZoo and their own declared properties."""

import io
from pathlib import Path

import numpy as np
import pettingzoo
import pyspiel
import pytest

import arena
from arena.registry import load_game
from arena.tournaments import match
from arena.view import RoleEncoding

slow = pytest.mark.slow


def read_stones(spiel_state, name, size):
    """Return OpenSpiel's board as an array with 0 for an empty cell, and `side + 1` for a stone."""
    if name == "hex":
        return np.array([".xo".index(cell) for cell in str(spiel_state).split()]).reshape(size, size)
    planes = np.reshape(spiel_state.observation_tensor(0), spiel_state.get_game().observation_tensor_shape())
    return (planes[0] + 2 * planes[1])[::-1] if name == "connect_four" else planes[1] + 2 * planes[2]


@pytest.mark.parametrize(
    ("name", "size", "game_count"),
    [
        ("connect_four", None, 400),
        pytest.param("othello", None, 100, marks=slow),
        pytest.param("hex", 11, 30, marks=slow),
        pytest.param("hex", 4, 300, marks=slow),
    ],
)
def test_random_games_in_openspiel_have_same_masks_boards_and_returns(name, size, game_count):
    spiel_game = pyspiel.load_game(name, {"board_size": size} if size else {})
    spiel_states = [spiel_game.new_initial_state() for _ in range(game_count)]
    batch = arena.batch_env(name, game_count, seed=1, set={"size": size} if size else {})
    batch.reset()
    generator = np.random.default_rng(0)
    returns = set()
    while running := [slot for slot, state in enumerate(spiel_states) if not state.is_terminal()]:
        actions = batch.sample_actions(generator)
        for slot in running:
            state = spiel_states[slot]
            role = batch.roles[state.current_player()]
            assert [other for other in batch.roles if batch.is_to_move(other)[slot]] == [role]
            assert np.flatnonzero(batch.get_action_mask(role)[slot]).tolist() == state.legal_actions()
            state.apply_action(actions[role][slot])
        _, rewards, terminated, _, info = batch.step(actions)
        for slot in running:
            state = spiel_states[slot]
            assert terminated[slot] == state.is_terminal()
            assert [rewards[role][slot] for role in batch.roles] == state.returns()
            stones = read_stones(state, name, size)
            for side, role in enumerate(batch.roles):
                observation = info["final_observation"][role][slot]
                assert np.array_equal(observation[..., 0] * (side + 1) + observation[..., 1] * (2 - side), stones)
            returns.add(state.returns()[0])
    assert returns == {-1, 0, 1}


def test_connect_four_full_board_is_draw():
    env = arena.aec_env("connect_four")
    env.reset()
    for column in "010101101010232323323232454545545454666666":
        env.step(int(column))
    assert env.infos["player_0"] == {"outcome": "draw", "reason": "full board", "rank": 1}
    assert env.rewards == {"player_0": 0, "player_1": 0}


def test_connect_four_observation_equals_pettingzoo():
    env = arena.aec_env("connect_four")
    reference = pettingzoo.make("aec", "classic/connect_four-v3")
    env.reset()
    reference.reset()
    assert env.observation_space("player_0") == reference.observation_space("player_0")
    for column in (3, 3, 3, 3, 3, 3, 0, 6, 1):
        env.step(column)
        reference.step(column)
        for agent in env.agents:
            np.testing.assert_equal(env.observe(agent), reference.observe(agent))


@slow
@pytest.mark.parametrize("name", ["othello", "hex"])
def test_action_names_equal_openspiel(name):
    env = arena.aec_env(name)
    env.reset()
    state = pyspiel.load_game(name).new_initial_state()
    assert env.view("player_0").action_names == {
        action: state.action_to_string(action) for action in state.legal_actions()
    }


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [("connect_four", 2), pytest.param("othello", 4, marks=slow), pytest.param("hex", 2, marks=slow)],
)
def test_symmetry_that_keeps_start_maps_game_to_mirrored_game(name, expected_count):
    game = load_game(name)
    symmetries = game.get_symmetries(game.configure({}))
    env = arena.aec_env(name)
    mirrored_env = arena.aec_env(name)
    env.reset()
    start = env.observe("player_0")["observation"].ravel()
    pairs = [pair for pair in zip(*symmetries, strict=True) if np.array_equal(start[pair[0]], start)]
    assert len(pairs) == expected_count
    for observation_indices, action_indices in pairs:
        env.reset()
        mirrored_env.reset()
        env.action_space("player_0").seed(0)
        while not env.terminations["player_0"]:
            seen, mirrored = env.last()[0], mirrored_env.last()[0]
            assert np.array_equal(seen["observation"].ravel()[observation_indices], mirrored["observation"].ravel())
            assert np.array_equal(seen["action_mask"][action_indices], mirrored["action_mask"])
            action = env.action_space("player_0").sample(seen["action_mask"])
            env.step(action)
            mirrored_env.step(action_indices.tolist().index(action))
        assert env.rewards == mirrored_env.rewards


def find_heads(observations):
    """Return the (row, column) of the observer's head in each game, shape `[B, 2]`."""
    return np.argwhere(observations[..., 1])[:, 1:]


@slow
def test_tron_symmetry_maps_direction_to_mirrored_direction():
    game = load_game("tron")
    symmetries = game.get_symmetries(game.configure({}))
    assert len(symmetries.actions) == 8
    steps = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
    for observation_indices, action_indices in zip(*symmetries, strict=True):
        for new_action, action in enumerate(action_indices):
            before_and_after = np.zeros((2, 11, 11, 3))
            before_and_after[0, 3, 4, 1] = 1
            before_and_after[1, *((3, 4) + steps[action]), 1] = 1
            heads = find_heads(before_and_after.reshape(2, -1)[:, observation_indices].reshape(2, 11, 11, 3))
            assert np.array_equal(heads[1] - heads[0], steps[new_action])


@slow
def test_tron_random_games_match_reference_rules():
    size, player_count, game_count = 5, 4, 300
    batch = arena.batch_env("tron", game_count, seed=3, players=player_count, set={"size": size})
    observations = batch.reset()
    starts = np.stack([find_heads(observations[role]) for role in batch.roles], axis=1)
    assert np.array_equal(starts[:, 1:], np.stack([starts[:, :-1, 1], size - 1 - starts[:, :-1, 0]], axis=2))
    assert len(np.unique(starts[:, 0], axis=0)) == size * size - 1
    heads = [dict(enumerate(map(tuple, game_starts.tolist()))) for game_starts in starts]
    trails = [set(game_heads.values()) for game_heads in heads]
    generator = np.random.default_rng(0)
    collision_count = 0
    while running := [slot for slot in range(game_count) if len(heads[slot]) > 1]:
        actions = batch.sample_actions(generator)
        for slot in running:
            assert [side for side, role in enumerate(batch.roles) if batch.is_to_move(role)[slot]] == list(heads[slot])
        _, rewards, terminated, _, info = batch.step(actions)
        for slot in running:
            targets = {}
            for side, (row, column) in heads[slot].items():
                row_step, column_step = [(-1, 0), (0, 1), (1, 0), (0, -1)][actions[f"player_{side}"][slot]]
                targets[side] = (row + row_step, column + column_step)
            free = {
                side: cell for side, cell in targets.items() if set(cell) <= {*range(size)} and cell not in trails[slot]
            }
            heads[slot] = {side: cell for side, cell in free.items() if list(free.values()).count(cell) == 1}
            collision_count += len(free) - len(heads[slot])
            trails[slot] |= set(free.values())
            alive_count = len(heads[slot])
            expected = [
                (len(targets) * (side in heads[slot]) - alive_count) * (side in targets) / 3 for side in range(4)
            ]
            assert [rewards[role][slot] for role in batch.roles] == pytest.approx(expected)
            assert terminated[slot] == (alive_count < 2)
            occupied = np.argwhere(info["final_observation"]["player_0"][slot, :, :, 0])
            assert set(map(tuple, occupied.tolist())) == trails[slot]
    assert collision_count > 20


@slow
def test_tron_safe_beats_random():
    pair = match("safe", "random", game="tron", rounds=100, workers=1)["pairs"][0]
    assert pair["wins"] > 170


@pytest.mark.parametrize(("settings", "side_count"), [({}, 2), ({"players": 3}, 3), ({"players": 4, "size": 7}, 4)])
def test_load_game_with_tron_players_has_that_many_sides(settings, side_count):
    game = load_game("tron", settings)
    assert game.roles == tuple(f"player_{side}" for side in range(side_count))
    assert game.source.load_game().side_count == side_count
    size = settings.get("size", 11)
    assert game.spaces(game.configure(settings), "player_0", RoleEncoding())[0].shape == (size, size, 3)


def test_load_game_with_installed_game_of_same_name_prefers_it(tmp_path, monkeypatch):
    (tmp_path / "their_hex.py").write_text("from pettingzoo.classic.tictactoe.tictactoe import env\n")
    (metadata_directory := tmp_path / "their_hex-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text("Name: their-hex\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[arena.games]\nhex = their_hex:env\n")
    monkeypatch.syspath_prepend(tmp_path)
    game = load_game("hex")
    assert game.roles == ("player_1", "player_2")
    assert game.source.is_user_code


@pytest.mark.parametrize(("name", "shape"), [("connect_four", "(6, 7, 2)"), ("tron", "(size, size, 3)")])
def test_new_command_writes_starter_that_explains_observation(run_cli, name, shape):
    run_cli("new", "mine", "--game", name)
    assert f"has the shape {shape}. Plane 0 is" in Path("mine.py").read_text()


def test_watch_with_human_starts_from_empty_board(run_cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("q\n"))
    assert "After 0 moves" in run_cli("watch", "human", "random", "--game=connect_four").out


@slow
def test_tournament_continues_ladder_of_users_game_with_builtin_name(run_cli, write_file):
    source = "from arena.grid_games.connect_four import ConnectFour\nclass Mine(ConnectFour): pass"
    options = ("--game", write_file("mine.py", source), "--out=ladder", "--rounds=2", "--workers=1")
    run_cli("tournament", "a=random", "b=random", *options)
    report = run_cli("tournament", "c=random", *options, "--json").json
    assert (report["game"], len(report["players"])) == ("connect_four", 3)


@slow
def test_match_with_merged_blocks_equals_match_block_by_block(monkeypatch):
    options = {"game": "connect_four", "rounds": 1500, "workers": 1}
    merged = match("a=random", "b=random", **options)
    monkeypatch.setattr("arena.tournaments.execution.dispatcher._MAX_GROUP_SIZE", 1)
    assert match("a=random", "b=random", **options)["pairs"] == merged["pairs"]
