"""`lookahead` with the duel's opponent model."""

import json
from pathlib import Path

import numpy as np
import pytest

import arena
from arena.agents.search.adaptive_lookahead import AdaptiveLookahead
from arena.agents.search.lookahead import Lookahead
from arena.duel import Action
from arena.opponents import load_player
from arena.opponents.builtin.duel.steering_model import SteeringModel
from arena.opponents.loader import load_from_source
from arena.opponents.sources.player_source import deserialize_source, serialize_source
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game
from arena.tournaments import match

STYLES = Path(__file__).parents[2] / "docs/baselines/duel_styles.py"


def start_games(game_count):
    env = arena.batch_env("duel", game_count, seed=0)
    env.reset()
    return env.view("red").simulate()


def test_steering_model_after_observing_pursuit_predicts_it_better_than_prior():
    future = start_games(200)
    slots = np.arange(future.size)
    pursuit = load_player("pursuit").pilot()
    fitted = SteeringModel(future.size)
    hit_counts = {fitted: 0, SteeringModel(future.size): 0}
    for move in range(12):
        view = future.view("blue")
        actions = pursuit(view)
        is_equivalent = np.eye(7, dtype=bool)[actions]
        is_equivalent[:, Action.THROTTLE_UP] |= actions == Action.STEADY  # It is steady only at full throttle.
        for model in hit_counts:
            model.record_view(slots, view)
            hypotheses = model.sample_hypotheses(slots, (slots + 1000 * move).astype(np.uint64), 1)[:, 0]
            hit_counts[model] += is_equivalent[slots, model.select_actions(view, hypotheses)].sum() * (move >= 6)
        fitted.update_posterior(slots, 0.75 * is_equivalent + 0.25 / 7)
        future.step({"red": 0, "blue": actions})
    fitted_accuracy, prior_accuracy = (count / (6 * future.size) for count in hit_counts.values())
    assert fitted_accuracy > max(0.7, prior_accuracy + 0.08)


def test_lookahead_in_reused_slots_plays_as_new_player():
    def play_games(pilot, opponent):
        future = start_games(4)
        future.play({"red": pilot, "blue": load_player(opponent).pilot()}, 12)
        return future.view("red").observation

    player = load_player("lookahead")
    used_pilot = player.pilot()
    play_games(used_pilot, "circle")
    assert (play_games(used_pilot, "pursuit") == play_games(player.pilot(), "pursuit")).all()


def test_stored_lookahead_without_opponent_model_keeps_its_search():
    game = load_game("duel")
    source = resolve_player("lookahead", game, "red")
    stored = json.loads(serialize_source(source))
    del stored["models_opponent"]
    for loaded, expected_type in ((source, AdaptiveLookahead), (deserialize_source(json.dumps(stored)), Lookahead)):
        assert type(load_from_source(loaded, game, game.rules(), "red").create_instance()) is expected_type


@pytest.mark.slow
def test_lookahead_against_scripted_style_scores_higher_than_champion():
    champion, lookahead = (
        match(name, f"{STYLES}:Scissors", rounds=100, workers=1)["pairs"][0] for name in ("champion", "lookahead")
    )
    assert (champion["a"], lookahead["a"]) == ("champion", "lookahead")
    assert lookahead["score"] > champion["score"] + 0.05
