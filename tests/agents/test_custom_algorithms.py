"""Users' own algorithms, and how training treats their files and their process."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from arena import ArenaError
from arena.agents import exploit, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner
from arena.opponents import gym_env
from arena.tournaments import match

MANUAL = (Path(__file__).parents[2] / "docs/custom-training.md").read_text(encoding="utf-8")
HUBER = re.search(r"# huber\.py\n(.*?)```", MANUAL, re.DOTALL)[1]
FACTORIES = """
    import torch
    from gymnasium import spaces
    from tianshou.algorithm import DDPG, DQN, BDQN
    from tianshou.algorithm.modelbased.icm import ICMOffPolicyWrapper
    from tianshou.algorithm.modelfree.bdqn import BDQNPolicy
    from tianshou.algorithm.modelfree.ddpg import ContinuousDeterministicPolicy
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory as Adam
    from tianshou.utils.net.common import MLP, BranchingNet, Net, Recurrent
    from tianshou.utils.net.continuous import ContinuousActorDeterministic, ContinuousCritic
    from tianshou.utils.net.discrete import IntrinsicCuriosityModule

    def dqn(setup, net):
        return DQN(policy=DiscreteQLearningPolicy(model=net, action_space=setup.action_space), optim=Adam())

    def recurrent(setup): return dqn(setup, Recurrent(layer_num=1, state_shape=32, action_shape=7))

    def curious(setup):
        model = IntrinsicCuriosityModule(feature_net=MLP(input_dim=32, output_dim=8), feature_dim=8, action_dim=7)
        inner = dqn(setup, Net(state_shape=32, action_shape=7))
        return ICMOffPolicyWrapper(
            wrapped_algorithm=inner, model=model, optim=Adam(), lr_scale=1, reward_scale=0.1, forward_loss_weight=0.2
        )

    def branching(setup):
        net = BranchingNet(
            state_shape=32, num_branches=1, action_per_branch=7, common_hidden_sizes=[8], value_hidden_sizes=[8],
            action_hidden_sizes=[8],
        )
        return BDQN(policy=BDQNPolicy(model=net, action_space=setup.action_space), optim=Adam())

    def unscaled(setup):
        shape = setup.observation_space.shape
        actor = ContinuousActorDeterministic(preprocess_net=Net(state_shape=shape), action_shape=2, max_action=3)
        torch.nn.init.constant_(actor.last.model[0].bias, 50)
        critic = ContinuousCritic(preprocess_net=Net(state_shape=shape, action_shape=2, concat=True))
        policy = ContinuousDeterministicPolicy(actor=actor, action_space=setup.action_space, action_scaling=False)
        return DDPG(policy=policy, policy_optim=Adam(), critic=critic, critic_optim=Adam())

    unscaled.action = "continuous"
"""


@pytest.fixture(autouse=True)
def write_factories(write_file, monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)
    write_file("mine.py", FACTORIES)


@pytest.mark.slow
def test_train_manual_example_algorithm_learns(write_file):
    run = train(algo=write_file("huber.py", HUBER) + ":make", opponent="circle", steps=1_000_000, games=512, out="run")
    assert run["settings"]["optimiser"] == "soap" and run["best"]["score"] > 0.8


def test_train_recurrent_algorithm_raises(tiny_train_settings):
    with pytest.raises(ArenaError, match="recurrent"):
        train(**tiny_train_settings, algo="mine.py:recurrent", out="run")


@pytest.mark.parametrize("name", ["curious", "branching"])
def test_train_wrapped_or_branching_algorithm_resumes_and_records_optimiser(tiny_train_settings, name):
    train(**tiny_train_settings, algo=f"mine.py:{name}", out="run")
    assert train(out="run", algo=f"mine.py:{name}", resume=True, steps=3520)["steps"] == 3520
    assert json.loads(Path("run/run.json").read_text())["settings"]["optimiser"] == "adam"


def test_policy_adapter_unscaled_actions_are_not_clipped(tiny_train_settings):
    context = TrainingContext(
        apply_defaults(tiny_train_settings | {"game": "evasion", "algo": "mine.py:unscaled"}), Path.cwd()
    )
    observations = np.zeros((1, *gym_env("evasion").observation_space.shape), np.float32)
    assert Learner(context, "agent").policy_adapter.select_actions(observations).tolist() == [[3, 3]]


@pytest.mark.parametrize(("reward", "mirrored"), [(None, True), ("paper", False), ("mine.py:dqn", False)])
def test_apply_defaults_mirrors_only_reward_known_to_be_symmetric(reward, mirrored):
    assert apply_defaults({"game": "evasion", "reward": reward}).mirror is mirrored


def test_resume_without_state_file_raises_and_changes_nothing(tiny_train_settings):
    train(**tiny_train_settings, out="run")
    Path("run/state.safetensors").unlink()
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    with pytest.raises(ArenaError, match="--from"):
        train(out="run", resume=True, steps=6400)
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*.*")}


def test_resume_with_unwritable_curve_file_continues(tiny_train_settings):
    train(**tiny_train_settings, out="run")
    Path("run/curve.csv").unlink()
    Path("run/curve.csv/open").mkdir(parents=True)
    assert train(out="run", resume=True, steps=3520)["steps"] == 3520


@pytest.mark.slow
def test_exploit_target_plays_it_in_target_role(tiny_train_settings, write_file):
    write_file("target.py", "role = 'target'\ndef act(view):\n    assert view.role == 'target'\n    return 0")
    result = exploit(
        "target.py", game="evasion", role="target", **tiny_train_settings, rounds=2
    )  # in another role it would fail
    assert (result["player"], result["role"], list(result["methods"])) == (
        "target",
        "target",
        ["learned", "search", "lookahead", "champion"],
    )


def test_checkpoint_player_with_float64_default_dtype_plays_same_games(tiny_train_settings):
    train(**tiny_train_settings | {"steps": 32}, algo="ppo", out="run")
    expected = match("run", "pursuit", rounds=2, workers=1)
    torch.set_default_dtype(torch.float64)
    try:
        assert match("run", "pursuit", rounds=2, workers=1) == expected
    finally:
        torch.set_default_dtype(torch.float32)
