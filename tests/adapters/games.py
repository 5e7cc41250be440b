"""Small PettingZoo games, each with some quirks of real ones. Tests name them as `games.py:NAME`."""

import random
import secrets

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Nim(AECEnv):
    """Take 300 to 302, which stand for 1 to 3. The mask is in the info, and the last to take wins."""

    metadata = {"render_modes": ["ansi"], "perfect_information": True}  # noqa: RUF012
    possible_agents = ("first", "second")

    def __init__(self, Heap=10, render_mode=None):
        self.size = Heap
        self.render_mode = render_mode

    def observation_space(self, agent):
        return spaces.Discrete(self.size + 1)

    def action_space(self, agent):
        return spaces.Discrete(3, start=300)

    def reset(self, seed=None, options=None):
        self.heap = self.size
        self.agents = list(self.possible_agents)
        self.agent_selection = "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    @property
    def infos(self):
        return {agent: {"action_mask": np.arange(3) < self.heap, "env": self} for agent in self.agents}

    def observe(self, agent):
        return self.heap

    def step(self, action):
        self.heap -= action - 299
        mover = self.agent_selection
        self.agent_selection = "second" if self.agent_selection == "first" else "first"
        if not self.heap:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)

    def render(self):
        return f"heap: {'|' * self.heap}"


class SharedNim(Nim):
    """Stores its heap on the class, so that instances share state."""

    heap = property(lambda self: SharedNim.shared, lambda self, value: setattr(SharedNim, "shared", value))


class Relay(AECEnv):
    """Two teams. `red_0` moves twice in a row and then leaves. The reward of a move is its action."""

    possible_agents = ("red_0", "red_1", "blue_0")
    order = ("red_0", "red_0", "blue_0", "red_1", "blue_0")

    def observation_space(self, agent):
        return spaces.Dict({"turn": spaces.Discrete(6), "name": spaces.Box(0, 9, (len(agent),))})

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "red_1" else 2)

    def reset(self, seed=None, options=None):
        self.turn = 0
        self.agents = list(self.possible_agents)
        self.agent_selection = "red_0"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"turn": self.turn, "name": np.ones(len(agent), np.float32)}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.turn = self.turn + 1
        self.rewards = dict.fromkeys(self.agents, 0) | {mover: action}
        self.terminations = {
            agent: agent not in self.order[self.turn :] and (agent == "red_0" or self.turn == 5)
            for agent in self.agents
        }
        self.agent_selection = self.order[self.turn % 5]
        return self._deads_step_first()


SPACES = {
    "box": spaces.Box(-2, 3, (2, 2)),
    "several": spaces.MultiDiscrete([3, 400], start=[-1, 0]),
    "dict": spaces.Dict({"pick": spaces.Discrete(3, start=1), "push": spaces.Box(0, 1, (1,))}),
    "tuple": spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(3)]),
}


class Bids(ParallelEnv):
    """For three steps, an agent's reward is its hidden card times the sum of its action's components."""

    def __init__(self, space="box", agents="a,b", chance="seed", shared=False):
        self.space = SPACES[space]
        self.possible_agents = agents.split(",")
        self.chance = chance
        self.shared = shared

    def observation_space(self, agent):
        return spaces.Box(0, 2, (1,))

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        generator = random.Random(seed if self.chance == "seed" else secrets.randbits(32))
        self.agents = self.possible_agents[:]
        self.steps_left = 3
        self.cards = {agent: np.array([1 + generator.random()], np.float32) for agent in self.agents}
        return self.cards, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert all(self.space.contains(action) for action in actions.values())
        rewards = {agent: self.cards[agent][0] * sum_action(action) for agent, action in actions.items()}
        rewards = dict.fromkeys(rewards, sum(rewards.values())) if self.shared else rewards
        self.steps_left -= 1
        self.agents = self.agents if self.steps_left else []
        return (
            self.cards,
            rewards,
            dict.fromkeys(rewards, False),
            dict.fromkeys(rewards, not self.steps_left),
            {agent: {} for agent in rewards},
        )


def sum_action(action):
    parts = action.values() if isinstance(action, dict) else action if isinstance(action, tuple) else None
    return float(np.sum(action)) if parts is None else sum(map(sum_action, parts))
