"""Game properties that are declared, or verified on the games that are played."""

import numpy as np
import pytest
from pettingzoo.utils import BaseParallelWrapper

import arena
from arena.opponents.loader import load_in_process
from arena.registry import load_game
from arena.runtime.action_log import hash_action_logs
from arena.runtime.autoreset_batch import AutoResetBatch
from arena.runtime.game_config import GameProperties
from arena.runtime.game_probe import make_game_config
from arena.runtime.independence import SharedStateError
from arena.runtime.match_runner import play_match, play_once
from arena.runtime.random_player import make_random_player
from arena.runtime.role_binding import RoleBinding

from .pile_games import AGENTS, Pile, Resignation


class ObservationBlanker(BaseParallelWrapper):
    """Blanks the observations from move 2, 3 or 4, depending on the seed."""

    def reset(self, seed=None, options=None):
        self.moves_left = 2 + seed % 3
        return self.env.reset(seed=seed, options=options)

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        self.moves_left -= 1
        if self.moves_left == 0:  # Later observations are unchanged again.
            observations = {role: observation * 0 for role, observation in observations.items()}
        return observations, *rest


class BlankingProbe:
    """Raises unless the built-in view ends exactly at the first blank observation."""

    is_hidden = False
    move_count = 0

    def act(self, view):
        self.is_hidden |= not view.observation.any()
        assert hasattr(view, "foe") != self.is_hidden
        assert (view.time == 0) == (self.move_count == 0)
        assert self.is_hidden or self.move_count < 4
        self.move_count += 1
        return 0


def make_blanked_duel():
    return ObservationBlanker(arena.parallel_env("duel"))


def play_one(view):
    return 1


def play_zero(view):
    return 0


def make_pile_config(opening=None, **settings):
    game = load_game(Pile, settings)
    return make_game_config(game, game.configure(settings), opening=opening)


def load_players(game_config):
    return [load_in_process(act, game_config.game, game_config.rules, "a") for act in (play_one, play_zero)]


def run_autoreset_batch(game_config, size, move_count):
    batch = AutoResetBatch(game_config, size, 0, {})
    batch.reset_slots(batch.all_slots)
    bindings = [RoleBinding(batch, role, make_random_player(game_config.game, game_config.rules)) for role in AGENTS]
    ended_count = 0
    for _ in range(move_count):
        for binding in bindings:
            binding.select_and_set_actions(batch.all_slots)
        ended_count += len(batch.step_games(batch.all_slots).ended)
    return ended_count


@pytest.mark.parametrize("settings", [{}, {"length": 200}, {"seeded": False}])
def test_play_with_shared_state_gives_true_results(settings):
    game_config = make_pile_config(shared=True, **settings)
    assert play_match(game_config, load_players(game_config), 0, range(3)).results.tolist() == [1] * 6


@pytest.mark.parametrize("shared", [False, True])
def test_play_once_raises_only_with_shared_state(shared):
    game_config = make_pile_config(shared=shared)
    if shared:
        with pytest.raises(SharedStateError):
            play_once(game_config, load_players(game_config), 0, range(3))
    else:
        assert play_once(game_config, load_players(game_config), 0, range(3)).results.tolist() == [1] * 6


def test_play_with_declared_independence_replays_nothing():
    game_config = make_pile_config(metadata={"independent": True})
    before = Pile.step_count
    play_match(game_config, load_players(game_config), 0, range(3))
    assert Pile.step_count - before == 60


@pytest.mark.parametrize("seeded", [True, False])
def test_autoreset_batch_with_shared_state_raises(seeded):
    with pytest.raises(SharedStateError, match="share mutable state"):
        run_autoreset_batch(make_pile_config(shared=True, seeded=seeded), 8, 10)


@pytest.mark.parametrize("seeded", [True, False])
def test_autoreset_batch_with_independent_games_runs(seeded):
    assert run_autoreset_batch(make_pile_config(seeded=seeded), 8, 30) == 24


@pytest.mark.parametrize("length", [1, 24, 5000])
def test_make_game_config_with_any_length_samples_bounded_moves(length):
    before = Pile.step_count
    make_pile_config(length=length)
    assert 0 < Pile.step_count - before <= 400


def test_make_game_config_with_long_opening_raises_only_if_no_game_is_longer():
    assert make_pile_config(opening=150, length=151).opening == 150
    with pytest.raises(arena.ArenaError, match="games last 3"):
        make_pile_config(opening=3, length=3)


def test_play_match_with_opening_that_ends_game_redraws_it():
    game = load_game(Resignation, {})
    game_config = make_game_config(game, game.configure({}), opening=2)
    players = load_players(game_config)
    batched = play_match(game_config, players, 0, range(20))
    assert batched.lengths.tolist() == [10] * 40
    sequential = play_match(game_config.make_sequential(), players, 0, range(20))
    assert (hash_action_logs(batched.decisions, 40) == hash_action_logs(sequential.decisions, 40)).all()


def test_autoreset_batch_with_shared_state_restores_it_after_evaluation():
    game_config = make_pile_config(shared=True, metadata={"independent": False})
    batch = AutoResetBatch(game_config, 1, 0, {})
    batch.reset_slots(batch.all_slots)
    players = load_players(game_config)
    bindings = [RoleBinding(batch, role, player) for role, player in zip(AGENTS, players, strict=True)]
    for move in range(10):
        if move == 9:
            play_match(game_config, players, 0, [0])
            assert Pile.piles == {"a": 0, "b": 10}
        for binding in bindings:
            binding.select_and_set_actions(batch.all_slots)
        step_result = batch.step_games(batch.all_slots)
    assert step_result.results.tolist() == [1]


def test_make_game_config_with_cooperative_game_scores_by_return():
    game_config = make_pile_config(cooperative=True)
    assert game_config.properties.scored_by == "return"
    assert play_match(game_config, load_players(game_config), 0, [0]).returns.tolist() == [[10, 10], [10, 10]]


def test_properties_from_stored_with_cooperative_key_ignores_it():
    assert GameProperties.from_stored({"cooperative": False, "longest": 9}) == GameProperties(max_length=9)


@pytest.mark.slow
def test_wrapper_with_changed_observation_hides_view_from_first_difference():
    game = load_game(make_blanked_duel, {})
    game_config = make_game_config(game, game.configure({}), max_moves=6)
    result = play_match(
        game_config,
        [load_in_process(spec, game, game_config.rules, "red") for spec in (BlankingProbe, "pursuit")],
        0,
        range(6),
    )
    assert result.forfeits == []
    assert result.lengths.tolist() == [6] * 12


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("classic/tictactoe-v3", True),
        ("classic/rps-v2", False),
        ("openspiel/tic_tac_toe", True),
        ("openspiel/kuhn_poker", False),
    ],
)
def test_load_game_with_library_game_declares_perfect_information(name, expected):
    assert load_game(name, {}).perfect_information is expected


@pytest.mark.parametrize("declared", [False, True])
def test_draw_for_a_role_renders_only_with_perfect_information(declared):
    game = load_game(Pile, {"metadata": {"render_modes": ["ansi"], "perfect_information": declared}})
    batch = game.open_for_rendering(game.configure({}))
    batch.start(np.array([0]), np.array([0]), 0)
    assert (batch.draw(0, picture=False, role="a").text == "secret") is declared


def test_properties_to_stored_uses_ladder_keys():
    stored = {
        "scored_by": "return",
        "scored_by_source": "sample",
        "varied": False,
        "repeats": True,
        "shares_state": False,
        "masked": True,
        "spread": 2.5,
        "shortest": 3,
        "longest": 9,
        "lowest": [-1.0, -2.0],
        "highest": [2.0, 1.0],
    }
    properties = GameProperties.from_stored(stored)
    assert (properties.depends_on_seed, properties.reward_scale, properties.min_returns) == (False, 2.5, (-1, -2))
    assert properties.to_stored() == stored
