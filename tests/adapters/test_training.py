"""Training in PettingZoo, OpenSpiel and users' games."""

import copy
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch

from arena import ArenaError
from arena.agents import exploit, load_policy, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner
from arena.opponents import gym_env
from arena.tournaments import match, study

NIM = "games.py:Nim"
KUHN = "openspiel/kuhn_poker"
STOCK_PPO = """
    from tianshou.algorithm import PPO
    from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic

    def make(setup):
        def body(): return Net(state_shape=setup.observation_space.shape, hidden_sizes=[16])
        actor = DiscreteActor(preprocess_net=body(), action_shape=setup.action_space.n, softmax_output=False)
        policy = DiscreteActorPolicy(actor=actor, action_space=setup.action_space)
        return PPO(policy=policy, critic=DiscreteCritic(preprocess_net=body()), optim=AdamOptimizerFactory(lr=1e-3))
"""


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


def run_learner(tiny_train_settings, steps, **settings):
    context = TrainingContext(apply_defaults(tiny_train_settings | settings), Path.cwd())
    learner = Learner(context, context.learners[0])
    learner.update_schedules(0, 0)
    for _ in range(steps):
        learner.step()
    context.close()
    return learner


def test_collector_turn_based_transition_spans_opponent_move_and_its_rewards(tiny_train_settings):
    buffer = run_learner(tiny_train_settings, 60, game=NIM, opponent="self", self_share=1, epsilon=1).buffer
    batch = buffer[np.arange(len(buffer))]
    heap = batch.obs.obs.argmax(1)
    next_heap = batch.obs_next.obs.argmax(1)
    taken = batch.act + 1
    assert buffer.obs.dtype == np.int8 and (taken <= heap).all() and len(buffer) > 1500
    assert set((heap - taken - next_heap)[~batch.done]) == {1, 2, 3} and not batch.rew[~batch.done].any()
    assert (batch.rew[batch.done] == np.where(heap == taken, 1, -1)[batch.done]).all()
    assert (batch.obs_next.mask.sum(1) == np.minimum(next_heap, 3))[~batch.done].all()


@pytest.mark.parametrize("algo", ["dqn", "double"])
def test_dqn_target_ignores_illegal_actions(tiny_train_settings, algo):
    learner = run_learner(tiny_train_settings, 30, game=NIM, algo=algo)
    for model in (learner.algorithm.policy.model, learner.algorithm.model_old.module):
        model.head.bias.data[2] = 1000
    buffer = learner.buffer
    indices = np.flatnonzero(~buffer.done[: len(buffer)])
    assert {*buffer.mask_next[indices, 2]} == {True, False}
    assert ((learner.algorithm._target_q(buffer, indices) > 500).numpy() == buffer.mask_next[indices, 2]).all()


@pytest.mark.parametrize("algo", ["qrdqn", "rainbow", "stock.py:make"])
def test_train_masked_game_plays_only_legal_actions(write_file, tiny_train_settings, algo):
    write_file("stock.py", STOCK_PPO)
    run = train("classic/tictactoe-v3", **tiny_train_settings, algo=algo, rollout=500, opponent="self", out="run")
    assert run["curve"][-1]["loss"] is not None
    assert not any(
        player["forfeits"] for player in match(run["player"], "random", game=run["game"], rounds=20)["players"]
    )


@pytest.mark.parametrize(("game", "value"), [(KUHN, 11 / 24), ("openspiel/leduc_poker", 2.373611)])
def test_exploit_random_in_poker_gives_exact_value(game, value):
    result = exploit("random", game=game)
    assert result["exploitability"] == result["score"] == result["methods"]["exact"] == pytest.approx(value, abs=1e-6)


def test_train_buffer_larger_than_memory_raises_before_writing(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 2e9}))
    with pytest.raises(ArenaError, match=r"needs \d+\.\d GB.*--buffer-size"):
        train("classic/connect_four-v3", buffer_size=50_000_000, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize("algo", ["d3qn", "qrdqn", "ppo"])
@pytest.mark.slow
def test_train_network_file_serves_each_algorithm_and_is_required_to_play(write_file, tiny_train_settings, algo):
    write_file(
        "net.py",
        "from torch import nn\n"
        "def make(seen, done): return nn.Sequential(nn.Conv2d(3, 4, 2), nn.Flatten(), nn.Linear(8, done.n))",
    )
    run = train("classic/tictactoe-v3", **tiny_train_settings, algo=algo, network="net.py:make", rollout=500, out="run")
    assert match(run["player"], "random", game=run["game"], rounds=2)["games"] == 4
    assert load_policy("net.py:make@run")(torch.zeros(5, 18)).shape == (5, 9)
    with pytest.raises(ArenaError, match=r"net\.py:make@"):
        load_policy("run")


@pytest.mark.slow
def test_train_python_objects_resumes_and_preserves_global_generators(tiny_train_settings):
    from pettingzoo.classic.tictactoe.tictactoe import raw_env

    def select_first_legal(view):
        return int(view.action_mask.argmax())

    def network(observation_space, action_space):
        return torch.nn.Linear(18, action_space.n)

    objects = {
        "game": raw_env,
        "opponent": select_first_legal,
        "network": network,
        "reward": lambda before, after, outcome: outcome,
    }
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    run = train(**tiny_train_settings, **objects, out="run")
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert match(run["player"], select_first_legal, game=raw_env, rounds=2)["games"] == 4
    assert train(**objects, out="run", resume=True, steps=3232)["steps"] == 3232
    with pytest.raises(ArenaError, match="give it again"):
        train(raw_env, out="run", resume=True)


def test_resume_and_checkpoint_after_game_change_raise(tiny_train_settings):
    train(NIM, **tiny_train_settings, out="run")
    with pytest.raises(ArenaError, match="name it again with --game"):
        train(out="run", resume=True)
    with pytest.raises(ArenaError, match="other observations"):
        match("run", "random", game=NIM, set={"Heap": 12})
    Path("games.py").write_text(Path("games.py").read_text() + "\nCHANGE = 1")
    for attempt in (lambda: train(NIM, out="run", resume=True), lambda: match("run", "random", game=NIM)):
        with pytest.raises(ArenaError, match="has changed"):
            attempt()
    assert train(NIM, **tiny_train_settings, start_from="run", out="next")["steps"] == 3200


@pytest.mark.slow
def test_study_external_game_is_scored_by_return(write_file):
    write_file(
        "s/s.toml",
        f"game = '{KUHN}'\nsteps = 2048\nseeds = 2\nrounds = 20\n[arms.a]\nhidden = 8\n[arms.b]\nalgo = 'ppo'",
    )
    result = study("s/s.toml", out="study", workers=1)
    assert (
        result["scored_by"] == "return"
        and json.loads(Path("study/study.json").read_text())["arms"][0]["tests"]["fresh starts"]["return"]
    )


@pytest.mark.parametrize("game", [NIM, "classic/leduc_holdem-v4", "games.py:Bids"])
def test_gym_env_any_game_steps_between_learner_moves(game):
    env = gym_env(game, "random")
    roles = set()
    outcomes = set()
    _, info = env.reset(seed=0)
    for _ in range(150):
        observation, reward, terminated, truncated, info = env.step(
            env.action_space.sample(info["action_mask"].astype(np.int8))
            if "action_mask" in info
            else env.action_space.sample()
        )
        assert env.observation_space.contains(observation)
        if terminated or truncated:
            assert game != NIM or reward == {"win": 1, "loss": -1}[info["outcome"]]
            outcomes.add(info["outcome"])
            _, info = env.reset()
            roles.add(env.role)
    assert len(roles) == 2 and {"win", "loss"} <= outcomes
    assert (
        pickle.loads(pickle.dumps(gym_env(game))).reset(seed=1)[0] == copy.deepcopy(gym_env(game)).reset(seed=1)[0]
    ).all()


def test_vector_gym_env_opponent_list_assigns_one_per_game():
    envs = gym_env(NIM, [lambda view: 300, lambda view: 301 if view.action_mask[1] else 300], role="first", num_envs=40)
    envs.reset(seed=0)
    heaps = [envs.step(np.full(40, 300))[0] for _ in range(2)]
    assert {*zip(*heaps, strict=True)} == {(8, 6), (7, 4)}
    with pytest.raises(ArenaError, match="illegal action 5"):
        envs.step(np.full(40, 5))
