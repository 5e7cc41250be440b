"""The built-in algorithms, the replay buffer, the collector and the league."""

from pathlib import Path

import numpy as np
import pytest
import torch
from tianshou.algorithm import DQN
from tianshou.data import Batch, VectorReplayBuffer

from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.rollout.replay_buffer import TransitionBuffer
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner
from arena.chance import seed_global_rng
from arena.opponents import load_player


@pytest.fixture
def make_learner(tiny_train_settings):
    def create_learner(steps=20, **settings):
        seed_global_rng(0)
        context = TrainingContext(apply_defaults(tiny_train_settings | settings), Path.cwd())
        learner = Learner(context, context.learners[0])
        learner.update_schedules(0, 0)
        for _ in range(steps):
            learner.step()
        return learner

    return create_learner


@pytest.mark.parametrize("steps", [7, 10, 25])
def test_transition_buffer_n_step_returns_match_tianshou_buffer(steps):
    generator = np.random.default_rng(steps)
    trajectory_count = 4
    transition_buffer = TransitionBuffer(40, trajectory_count, 0)
    tianshou_buffer = VectorReplayBuffer(40, trajectory_count)
    for step in range(steps):
        obs = np.arange(trajectory_count)[:, None] + 10.0 * step
        rew, obs_next = generator.random((2, trajectory_count))
        terminated = (ending := generator.random(trajectory_count)) < 0.15
        truncated = ending > 0.85
        act = np.zeros(trajectory_count, int)
        obs_next = obs_next[:, None].astype(np.float32)
        transition_buffer.add_transitions(
            np.arange(trajectory_count),
            obs=obs,
            act=act,
            rew=rew,
            terminated=terminated,
            truncated=truncated,
            obs_next=obs_next,
        )
        tianshou_buffer.add(
            Batch(obs=obs, act=act, rew=rew, terminated=terminated, truncated=truncated, obs_next=obs_next)
        )
    result = []
    for buffer in (transition_buffer, tianshou_buffer):
        batch, indices = buffer.sample(0)
        DQN.compute_nstep_return(
            batch, buffer, indices, lambda source, ends: torch.tensor(source.obs_next[ends]), 0.9, 3
        )
        result.append(dict(zip(batch.obs[:, 0].tolist(), batch.returns[:, 0].tolist(), strict=True)))
    assert result[0] == pytest.approx(result[1])


@pytest.mark.parametrize(("algo", "double"), [("dqn", False), ("dueling", False), ("double", True), ("d3qn", True)])
def test_dqn_target_matches_tianshou_with_and_without_double_q(make_learner, algo, double):
    learner = make_learner(algo=algo, tau=1e-3, lr=0.01)
    algorithm = learner.algorithm
    buffer = learner.buffer
    indices = np.arange(300)
    with torch.no_grad():
        targets = algorithm._target_q(buffer, indices)
        assert torch.allclose(targets, algorithm._greedy_target_q(buffer, indices, is_double=double), atol=1e-6)
        assert not torch.allclose(targets, algorithm._greedy_target_q(buffer, indices, is_double=not double), atol=1e-6)


@pytest.mark.parametrize("baseline", ["mean", "max"])
def test_dueling_head_separates_value_from_advantages(make_learner, baseline):
    model = make_learner(0, algo="dueling", dueling_baseline=baseline).algorithm.policy.model
    x = torch.randn(5, 32)
    q = model(x)[0]
    assert torch.allclose(q.mean(1) if baseline == "mean" else q.amax(1), model.compute_outputs(x)[:, 0], atol=1e-6)
    assert (model.select_actions(x) == q.argmax(1)).all()
    assert make_learner(0, algo="double").algorithm.policy.model.compute_outputs(x).shape == (5, 7)


@pytest.mark.parametrize("algo", ["qrdqn", "rainbow"])
def test_distributional_network_selects_same_actions_as_tianshou_policy(make_learner, algo):
    policy = make_learner(algo=algo).algorithm.policy
    x = torch.randn(50, 32)
    assert (policy.model.select_actions(x).numpy() == policy(Batch(obs=x, info=None)).act).all()


def test_rainbow_zero_epsilon_explores_only_while_collecting(make_learner):
    learner = make_learner(algo="rainbow")
    policy = learner.algorithm.policy
    policy_adapter = learner.policy_adapter
    x = np.zeros((1, 32), np.float32)
    assert policy.eps_training == 0
    assert len({policy_adapter.select_exploratory_actions(x)[0][0] for _ in range(50)}) > 1
    assert len({policy_adapter.select_actions(x)[0] for _ in range(50)}) == 1


@pytest.mark.parametrize("has_cpu_support", [True, False])
def test_bfloat16_changes_weights_only_with_cpu_support(make_learner, monkeypatch, has_cpu_support):
    monkeypatch.setattr("arena.agents.networks.mlp._CPU_HAS_BFLOAT16", has_cpu_support)
    plain, requested = (
        make_learner(hidden=(16, 16), bfloat16=use_bfloat16).get_weights()["head.weight"]
        for use_bfloat16 in (False, True)
    )
    assert torch.equal(plain, requested) != has_cpu_support


def test_exploratory_actions_differ_from_greedy_at_rate_epsilon(make_learner):
    policy_adapter = make_learner(0, epsilon=0.7).policy_adapter
    x = np.zeros((4000, 32), np.float32)
    assert (
        policy_adapter.select_exploratory_actions(x)[0] != policy_adapter.select_actions(x)
    ).mean() == pytest.approx(0.7 * 6 / 7, abs=0.03)


@pytest.mark.parametrize(("tau", "interval", "expected_rate"), [(0.25, 1, 0.25), (1, 1, 1), (1, 1000, 0)])
def test_target_network_update_follows_tau_and_interval(make_learner, tau, interval, expected_rate):
    learner = make_learner(tau=tau, target_every=interval)
    online = learner.algorithm.policy.model.head.weight
    target = learner.algorithm.model_old.module.head.weight
    expected = torch.lerp(target, online, expected_rate).detach()
    learner.step()
    assert torch.allclose(target, expected)


def test_prioritised_buffer_large_error_is_sampled_often_with_low_weight(make_learner):
    buffer = make_learner(prioritised=True).buffer
    buffer.update_weight(np.array([5]), np.array([1e6]))
    batch, indices = buffer.sample(400)
    assert (indices == 5).mean() > 0.5 and batch.weight[indices == 5].max() < batch.weight[indices != 5].min()


@pytest.mark.parametrize("settings", [{}, {"mirror": True}, {"opponent": ["self", "pursuit"], "self_share": 0.5}])
def test_collector_transitions_stay_within_one_role_and_episode(make_learner, settings):
    buffer = make_learner(150, buffer_size=20_000, **settings).buffer
    indices = np.arange(len(buffer))
    next_indices = buffer.next(indices)
    has_successor = next_indices != indices
    assert (buffer.obs_next[indices][has_successor] == buffer.obs[next_indices][has_successor]).all()
    assert (
        buffer.done[indices].any() and (buffer.obs_next[indices][:, -1] > buffer.obs[indices][:, -1]).all()
    )  # Time increases.
    trajectory_count = 64 if "mirror" in settings else 48 if settings else 32
    assert (
        149 * trajectory_count <= len(buffer) <= 150 * trajectory_count
    )  # A transition is complete only at its role's next move


def test_collector_self_play_stores_both_sides(make_learner):
    buffer = make_learner(60, opponent="self", self_share=1, epsilon=1).buffer
    red, blue = buffer.rew[buffer.sample_indices(0)].reshape(2, -1)
    assert red.any() and (red == -blue).all()


@pytest.mark.slow
def test_league_keeps_opponent_within_game_and_samples_hardest_most(make_learner, monkeypatch):
    monkeypatch.setattr("arena.agents.rollout.league._RESAMPLE_STEPS", 7)
    learner = make_learner(0, opponent="self", self_share=0, games=128, batch_size=4000)
    league = learner.actor.league
    opponent_names = []
    league.set_snapshots({name: load_player(name) for name in ("straight", "random", "expert")})
    learner.step()

    for _ in range(700):
        before = np.array(league.get_opponent_names())
        learner.actor.start_step()
        learner.actor.finish_step()
        new_game = learner.actor.envs.get_view("red", learner.context.get_encoding("red"), np.arange(128)).time == 0
        assert (before == league.get_opponent_names())[~new_game].all()
        opponent_names += np.array(league.get_opponent_names())[new_game].tolist()
    assert league.scores["expert"] < league.scores["random"] and opponent_names.count(
        "expert"
    ) > 1.2 * opponent_names.count("random")
