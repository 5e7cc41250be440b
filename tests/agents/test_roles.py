"""A learner is told its role wherever the observation may not show it."""

import pyspiel
import pytest
import torch

from arena import ArenaError
from arena.agents import exploit, load_policy, train
from arena.agents.default_hyperparameters import apply_defaults
from arena.tournaments import match

PENNIES = "openspiel/matrix_mp"
QUICK = {"steps": 6400, "games": 32, "batch_size": 32, "hidden": 16, "lr": 0.02, "rollout": 256, "evaluate_rounds": 4}
ALGORITHM = """
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy

    def make(setup):
        assert setup.observation_space.shape == (3,)
        policy = DiscreteQLearningPolicy(model=setup.network(), action_space=setup.action_space)
        return DQN(policy=policy, optim=setup.optimiser())
"""
# Every agent sees 0, and is rewarded for the action that is its own index.
BLIND_TEAMS = """
    import numpy as np
    from gymnasium import spaces
    from arena.game import Batch, Game, Seen, Step

    ROLES = ("a_0", "a_1", "b_0", "b_1")

    class Games(Batch):
        def __init__(self): self.rewards = {}
        def start(self, slots, numbers, key): pass
        def view(self, role, kinds, slots): return Seen(np.zeros((len(slots), 1), np.float32))
        def command(self, role, actions, slots):
            rewards = self.rewards.setdefault(role, np.zeros(4096))
            rewards[slots] = 1 - np.abs(np.ravel(actions) - ROLES.index(role))
        def advance(self, slots): return Step({role: self.rewards[role][slots] for role in ROLES}, slots)

    class Teams(Game):
        sides, bins = {"a": ROLES[:2], "b": ROLES[2:]}, [[0.5]]
        actions = spaces.Discrete(4)
        def spaces(self, rules, role, kinds): return spaces.Box(0, 255, (1,), np.float32), self.actions
        def open(self, rules, size): return Games()

    class ContinuousTeams(Teams):
        actions = spaces.Box(-1, 4, (1,), np.float32)
"""


@pytest.fixture(autouse=True)
def skip_pictures(monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)


@pytest.fixture
def heads(write_file):
    return write_file("heads.py", "def act(view): return 0")


def make_linear(observations, actions):
    return torch.nn.Linear(1, 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"algo": "d3qn"},
        {"algo": "rainbow"},
        {"algo": "ppo"},
        {"algo": "algorithm.py:make"},
        {"algo": "dqn", "network": make_linear},
        {"algo": "ppo", "network": make_linear},
    ],
)
@pytest.mark.slow
def test_exploit_constant_player_in_matching_pennies_wins_on_both_sides(write_file, heads, settings):
    write_file("algorithm.py", ALGORITHM)
    assert exploit(heads, game=PENNIES, method="learned", rounds=50, **QUICK, **settings)["score"] > 0.9


@pytest.mark.parametrize(("game", "algo"), [("Teams", "dqn"), ("Teams", "q-table"), ("ContinuousTeams", "ddpg")])
@pytest.mark.slow
def test_train_teams_with_equal_observations_learns_each_roles_action(write_file, game, algo):
    spec = f"{write_file('teams.py', BLIND_TEAMS)}:{game}"
    train(spec, **QUICK | {"lr": 0.01, "steps": 12_800}, algo=algo, opponent="self", out="run")
    assert match("run", "random", game=spec, rounds=2)["pairs"][0]["return"] > 1.4  # Of at most 2.


@pytest.mark.parametrize("network", [None, make_linear])
def test_load_policy_with_roles_keeps_input_width_and_selects_role(heads, network):
    train(PENNIES, **QUICK, opponent=heads, network=network, out="run")
    policies = [load_policy("run", network, role=role) for role in (None, "player_0", "player_1")]
    assert [policy(torch.zeros(1, 1)).argmax().item() for policy in policies] == [0, 0, 1]
    with pytest.raises(ArenaError, match="unknown role 'third'"):
        load_policy("run", network, role="third")


@pytest.mark.parametrize("network", [None, make_linear])
@pytest.mark.slow
def test_train_from_checkpoint_without_roles_starts_with_its_policy_in_each_role(network):
    settings = QUICK | {"steps": 320, "network": network, "opponent": "self"}
    train(PENNIES, **settings, identify_roles=False, out="blind")
    train(PENNIES, **settings, identify_roles=True, start_from="blind", out="run")
    expected = load_policy("blind", network)(torch.ones(1, 1))
    for role in ("player_0", "player_1"):
        policy = load_policy("run/snapshots/000000000000.safetensors", network, role=role)
        assert torch.allclose(policy(torch.ones(1, 1)), expected)


@pytest.mark.parametrize(("game", "expected"), [("duel", False), ("classic/tictactoe-v3", False), (PENNIES, True)])
def test_identify_roles_default_is_off_only_where_observation_shows_role(game, expected):
    assert apply_defaults({"game": game}).identify_roles is expected


def test_exploit_exact_checkpoint_with_roles_matches_openspiel_on_each_roles_policy():
    game = pyspiel.load_game("kuhn_poker")
    train("openspiel/kuhn_poker", **QUICK, algo="ppo", opponent="self", identify_roles=True, out="run")
    policies = [load_policy("run", role=role) for role in ("player_0", "player_1")]
    table = {}
    states = [game.new_initial_state()]
    while states:
        state = states.pop()
        states += map(state.child, state.legal_actions())
        if state.current_player() >= 0:
            logits = policies[state.current_player()](torch.tensor([state.information_state_tensor()]))
            table[state.information_state_string()] = list(enumerate(logits[0].double().softmax(0).tolist()))
    expected = pyspiel.exploitability(game, table)
    assert exploit("run", game="openspiel/kuhn_poker")["exploitability"] == pytest.approx(expected, abs=1e-5)


def test_train_no_identify_roles_flag_gives_one_policy_for_both_sides(run_cli):
    run_cli("train", "--game", PENNIES, "--steps", 32, "--games", 32, "--no-identify-roles", "--out", "run")
    first, second = (load_policy("run", role=role)(torch.ones(1, 1)) for role in ("player_0", "player_1"))
    assert torch.equal(first, second)
