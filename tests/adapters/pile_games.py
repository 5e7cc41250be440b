"""Small PettingZoo games. They import nothing from the arena, so that their version digest is cheap."""

import random
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

AGENTS = ("a", "b")


class Pile(ParallelEnv):
    """Each agent adds 0 or 1 to its pile at each move, and the higher pile wins."""

    possible_agents = AGENTS
    piles: ClassVar[dict[str, int]] = {}
    step_count = 0

    def __init__(self, length=10, shared=False, seeded=True, cooperative=False, metadata=None):
        self.length = length
        self.seeded = seeded
        self.cooperative = cooperative
        self.metadata = metadata or {}
        if not shared:
            self.piles = {}

    def observation_space(self, agent):
        return Discrete(1000)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(AGENTS)
        self.move_count = 0
        self.piles.update(a=0, b=0)
        hint = random.Random(seed if self.seeded else None).randrange(1000)
        return dict.fromkeys(AGENTS, hint), {agent: {} for agent in AGENTS}

    def step(self, actions):
        Pile.step_count += 1
        self.move_count += 1
        for agent, action in actions.items():
            self.piles[agent] += action
        is_over = self.move_count == self.length
        result = is_over * int(np.sign(self.piles["a"] - self.piles["b"]))
        rewards = dict.fromkeys(AGENTS, sum(actions.values())) if self.cooperative else {"a": result, "b": -result}
        self.agents = [] if is_over else self.agents
        infos = {agent: {} for agent in AGENTS}
        return dict.fromkeys(AGENTS, 0), rewards, dict.fromkeys(AGENTS, is_over), dict.fromkeys(AGENTS, False), infos

    def render(self):
        return "secret"


class Resignation(Pile):
    """Ends at the first move if both agents play 1."""

    def __init__(self):
        super().__init__()

    def step(self, actions):
        if self.move_count == 0 and all(actions.values()):
            self.move_count = self.length - 1
        return super().step(actions)
