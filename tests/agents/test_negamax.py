"""Negamax targets, and the symmetric counterparts of transitions."""

import numpy as np
import pytest

from arena import ArenaError
from arena.agents import train
from arena.agents.default_hyperparameters import apply_defaults

SHORT_RUN = {"games": 16, "batch_size": 32, "steps": 960, "evaluate_rounds": 1, "hidden": (16,), "patches": 0}


def collect_transitions(game, **settings):
    """Return a short run's algorithm, its replay buffer, and the transitions in that."""
    trainers = []
    train(game, callback=trainers.append, out="run", **SHORT_RUN, **settings)
    buffer = trainers[-1].learners[0].buffer
    return trainers[-1].algorithm, buffer, buffer[np.arange(len(buffer))]


def test_train_with_negamax_bootstraps_from_negated_value_of_next_mover():
    algorithm, buffer, batch = collect_transitions("connect_four", opponent="self", self_share=0.5, algo="dqn")
    stone_counts = batch.obs.obs[:, :84].sum(1)
    added_counts = batch.obs_next.obs[:, :84].sum(1) - stone_counts
    is_running = ~batch.terminated
    assert set(zip(added_counts[is_running], batch.sign_next[is_running], strict=True)) == {(1, -1), (2, 1)}
    assert set(batch.rew[batch.terminated & (added_counts == 1) & (stone_counts < 41)].round(1)) == {1}
    values = algorithm.model_old.module(batch.obs_next.obs)[0].detach().numpy()
    expected = np.where(batch.obs_next.mask, values, -np.inf).max(1) * batch.sign_next
    assert algorithm._target_q(buffer, np.arange(len(buffer))).detach().numpy() == pytest.approx(expected)


@pytest.mark.parametrize("game", ["connect_four", pytest.param("othello", marks=pytest.mark.slow)])
def test_train_with_symmetries_stores_consistent_stacks(game):
    _, _, batch = collect_transitions(game, frame_stack=2, identify_roles=False)
    rows, columns = (6, 7) if game == "connect_four" else (8, 8)
    action_count = batch.obs.mask.shape[1]
    frames, actions = np.split(batch.obs_next.obs, [-2 * action_count], axis=1)
    boards = frames.reshape(len(frames), 2, rows, columns, -1)[..., :2].sum(-1)
    new_stones = boards[:, 0] - boards[:, 1]
    new_stones = (
        new_stones.sum(1) if game == "connect_four" else np.c_[new_stones.reshape(-1, 64), np.ones(len(boards))]
    )
    indices = np.arange(len(boards))
    assert len(indices) > 800  # Each side makes half of the 960 moves.
    assert (new_stones[indices, batch.act] > 0).all()
    assert batch.obs.mask[indices, batch.act].all()
    assert np.array_equal(actions[:, :action_count].argmax(1), batch.act)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"n_step": 3}, False),
        ({"opponent": "random"}, False),
        ({"algo": "qrdqn"}, False),
        pytest.param({"game": "othello"}, False, marks=pytest.mark.slow),
    ],
)
def test_apply_defaults_selects_negamax_only_where_it_applies(settings, expected):
    assert apply_defaults({"game": "connect_four", "opponent": "self", **settings}).negamax is expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algo": "ppo"}, "is for dqn, double, dueling and d3qn, not ppo"),
        ({"n_step": 2}, "needs --n-step 1, not 2"),
        ({"game": "openspiel/kuhn_poker", "algo": "dqn"}, "needs a game that declares perfect information"),
        pytest.param({"game": "tron"}, "needs sides that take turns", marks=pytest.mark.slow),
    ],
)
def test_train_with_negamax_in_unsuitable_run_raises(settings, message):
    with pytest.raises(ArenaError, match=message):
        train(**{"game": "connect_four", "opponent": "self", "negamax": True, **SHORT_RUN, **settings})
