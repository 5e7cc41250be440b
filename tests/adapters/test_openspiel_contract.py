"""OpenSpiel's games that sample their own chance, its Python games, and perfect recall."""

import numpy as np
import pytest

from arena.agents.exploitability.exact import build_game_tree
from arena.registry import load_game
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments import match
from arena.view import RoleEncoding


def list_deals(game, episode_indices, key):
    batch = TrackedBatch(game, game.configure({}), len(episode_indices))
    batch.start_games(batch.all_slots, np.array(episode_indices), key)
    return [info["text"] for info in batch.get_view("player_0", RoleEncoding(), batch.all_slots).info]


@pytest.mark.parametrize(
    "name", ["negotiation", "negotiation(rng_seed=3)", "misere(game=negotiation())", "bridge_uncontested_bidding"]
)
def test_sampled_chance_game_deal_depends_only_on_key_and_round(name):
    game = load_game(f"openspiel/{name}")
    deals = list_deals(game, range(8), key=1)
    assert len({*deals, *list_deals(game, range(8), key=2)}) == 16
    assert list_deals(game, [5, 2], key=1) == [deals[5], deals[2]]


def test_match_with_python_game_equals_native_game():
    python, native = (
        match("random", "random", game=f"openspiel/{name}", rounds=10, workers=1)["pairs"][0]
        for name in ("python_kuhn_poker", "kuhn_poker")
    )
    assert python["return"] == native["return"] and python["wins"] == native["wins"]


@pytest.mark.parametrize(
    ("name", "has_perfect_recall"),
    [
        ("liars_dice(dice_sides=3)", True),
        ("liars_dice_ir(dice_sides=3,recall_length=1)", False),
        ("dark_hex(board_size=2)", True),
        ("dark_hex_ir(board_size=2)", False),
    ],
)
def test_build_game_tree_without_perfect_recall_returns_none(name, has_perfect_recall):
    game = load_game(f"openspiel/{name}")
    assert (build_game_tree(game) is not None) == has_perfect_recall


def test_python_game_with_undeclared_observer_gives_text_observations():
    game = load_game("openspiel/python_iterated_prisoners_dilemma")
    assert list_deals(game, [0], key=1) == ["us: op:"]
