"""The shortcut that the adapter takes at the end of an episode of a classic PettingZoo environment."""

import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import BaseWrapper

from arena.opponents import gym_env


@pytest.mark.parametrize("name", ["tictactoe-v3", "connect_four-v3", "leduc_holdem-v4"])
def test_classic_env_without_final_steps_equals_wrapped_env(name):
    def make_wrapped_env():
        return BaseWrapper(pettingzoo.make("aec", f"classic/{name}").unwrapped)

    def play_episodes(game):
        env = gym_env(game, "random")
        steps = []
        for seed in range(6):
            _, info = env.reset(seed=seed)
            while not info["outcome"]:
                steps.append(env.step(info["action_mask"].argmax()))
                info = steps[-1][4]
        return steps

    np.testing.assert_equal(play_episodes(f"classic/{name}"), play_episodes(make_wrapped_env))
