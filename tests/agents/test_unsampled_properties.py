"""Training is right whatever the scale of the rewards, and whatever the sample of random play missed."""

from pathlib import Path

import numpy as np
import pytest
import torch

from arena.agents import exploit, load_policy, train
from arena.agents.rollout.rewards import RewardScale
from arena.agents.training import context
from arena.tournaments import match

QUICK = {"steps": 3200, "games": 32, "batch_size": 32, "hidden": 16, "lr": 0.02, "rollout": 256, "evaluate_rounds": 8}
# In one simultaneous move, each side earns `scale` for action 2. With `masked`, that is illegal in some later games.
GAME = """
    import numpy as np
    from gymnasium import spaces
    from arena.game import Batch, Game, Seen, Step
    from arena.settings import Settings

    class Rules(Settings):
        scale: float = 1.0
        shared: bool = False
        masked: bool = False

    class Games(Batch):
        def __init__(self, rules, size):
            self.rules = rules
            self.numbers = np.zeros(size, np.int64)
            self.earned = {role: np.zeros(size) for role in "ab"}
        def start(self, slots, numbers, key): self.numbers[slots] = numbers
        def is_masked(self, slots):
            return self.rules.masked & (self.numbers[slots] >> 32 > 9) & (self.numbers[slots] % 32 < 8)
        def view(self, role, kinds, slots):
            masks = np.ones((len(slots), 3), np.int8)
            masks[self.is_masked(slots), 2] = 0
            return Seen(np.ones((len(slots), 1), np.float32), None if masks.all() else masks)
        def command(self, role, actions, slots):
            assert not (actions[self.is_masked(slots)] == 2).any()
            self.earned[role][slots] = (actions == 2) * self.rules.scale
        def advance(self, slots):
            rewards = {role: earned[slots] for role, earned in self.earned.items()}
            return Step(dict.fromkeys("ab", sum(rewards.values())) if self.rules.shared else rewards, slots)

    class Pick(Game):
        sides, rules = {"a": ("a",), "b": ("b",)}, Rules
        def spaces(self, rules, role, kinds): return spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(3)
        def open(self, rules, size): return Games(rules, size)
"""


@pytest.fixture(autouse=True)
def write_game_file(write_file, monkeypatch):
    monkeypatch.setattr("arena.agents.training.metrics_logger.MetricsLogger.plot_curve", lambda self: None)
    write_file("pick.py", GAME)


def override_properties(monkeypatch, **fields):
    """Make training start from a sample that measured `fields`."""
    make_game_config = context.make_game_config

    def make_altered_config(game, rules, **options):
        properties = make_game_config(game, rules, **options).properties.model_copy(update=fields)
        return make_game_config(game, rules, **options | {"profile": properties})

    monkeypatch.setattr(context, "make_game_config", make_altered_config)


@pytest.mark.parametrize("scale", [1e-12, 1e200])
@pytest.mark.parametrize(("algo", "reward_scale"), [("d3qn", None), ("ppo", None), ("d3qn", 0.0), ("d3qn", 1.0)])
def test_train_extreme_rewards_learns_best_action(monkeypatch, scale, algo, reward_scale):
    if reward_scale is not None:
        override_properties(monkeypatch, reward_scale=reward_scale)
    run = train("pick.py", **QUICK, algo=algo, set={"scale": scale}, out="run")
    assert run["best"]["score"] / scale > 0.9 and not run["untrained"]


def test_train_cooperative_self_play_learns_shared_optimum():
    game_options = {"game": "pick.py", "set": {"shared": True}}
    assert train(**game_options, **QUICK, opponent="self", out="run")["scored_by"] == "return"
    assert match("run", "copy=run", **game_options, rounds=2)["pairs"][0]["return"] == 2
    assert exploit("run", **game_options, **QUICK, rounds=2)["score"] == 2


@pytest.mark.parametrize(
    ("algo", "workers"),
    [
        ("d3qn", 1),
        ("ppo", 1),
        pytest.param("d3qn", 3, marks=pytest.mark.slow),
        pytest.param("ppo", 2, marks=pytest.mark.slow),
    ],
)
def test_train_first_mask_after_sample_is_obeyed(algo, workers):
    run = train("pick.py", **QUICK, algo=algo, workers=workers, set={"masked": True}, opponent="self", out="run")
    assert run["updated"] and load_policy("run")(torch.ones(1, 1)).argmax() == 2


def test_train_returns_contradicting_sample_scores_by_return(monkeypatch):
    override_properties(monkeypatch, scored_by="result", scored_by_source="sample")
    run = train("pick.py", **QUICK, set={"scale": 5}, opponent="self", out="run")
    assert (run["scored_by"], run["best"]["score"], run["best"]["elo"]) == ("return", 5, None)
    assert Path(run["checkpoint"]).exists()


def test_reward_scale_update_far_larger_reward_converts_earlier_rewards():
    scale = RewardScale(estimate=0.5)
    assert (scale.update(3.0), scale.divisor) == (1, 0.5)
    assert (scale.update(3 * 2.0**100), scale.divisor) == (np.ldexp(1, -102), 2.0**101)
