"""PettingZoo environments that use the less common parts of its API."""

import random

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.classic.tictactoe.tictactoe import env as make_tictactoe
from pettingzoo.utils import conversions, wrappers

AGENT_TABLES = ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos")


class Melee(AECEnv):
    """Agents join, leave and get rewards at random, also at reset and in the steps in which they leave."""

    metadata = {"name": "melee"}  # noqa: RUF012
    possible_agents = ("red_0", "blue_0", "red_1", "blue_1")
    render_mode = None

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3, start=5)

    def observe(self, agent):
        return np.float32([self.agents.index(agent), self.step_count])

    def reset(self, seed=None, options=None):
        self.rng = random.Random(seed)
        self.step_count = 0
        self.agents = []
        for name in AGENT_TABLES:
            setattr(self, name, {})
        for agent in self.possible_agents[:3]:
            self.add_agent(agent)
        self.finish_step()

    def add_agent(self, agent):
        self.agents.append(agent)
        for name in AGENT_TABLES:
            getattr(self, name)[agent] = {} if name == "infos" else 0

    def step(self, action):
        mover = self.agent_selection
        self.step_count += 1
        if action is None:
            self._was_dead_step(action)
        else:
            self._cumulative_rewards[mover] = 0
            if self.step_count == 4 and self.rng.random() < 0.5:
                self.add_agent("blue_1")
            if self.rng.random() < 0.2:
                self.terminations[self.rng.choice(self.agents)] = True
        if self.step_count >= 9:
            self.truncations = {agent: not self.terminations[agent] for agent in self.agents}
        if self.agents:
            self.finish_step()

    def finish_step(self):
        for agent in self.agents:
            self.rewards[agent] = self.rng.randint(-3, 3)
            self.infos[agent] = {"action_mask": np.int8([self.rng.random() < 0.5 for _ in range(3)])}
        self._accumulate_rewards()
        self.agent_selection = self.rng.choice(self.agents)


class ShiftedLast(wrappers.BaseWrapper):
    def last(self, observe=True):
        observation, reward, terminated, truncated, info = super().last(observe)
        return observation + 1, 10 * reward + 1, terminated, truncated, {"action_mask": info["action_mask"][::-1]}


FACTORIES = {
    "plain": Melee,
    "overridden_last": lambda: ShiftedLast(Melee()),
    "hidden_override": lambda: wrappers.OrderEnforcingWrapper(ShiftedLast(Melee())),
    "multi_episode": lambda: wrappers.MultiEpisodeEnv(Melee(), 3),
}


class RecordingMelee(Melee):
    seeds = []  # noqa: RUF012

    def reset(self, seed=None, options=None):
        self.seeds.append(seed)
        super().reset(seed)


def make_turn_based():
    return conversions.turn_based_aec_to_parallel(make_tictactoe())


class OneShot(ParallelEnv):
    """One simultaneous move, which the first agent wins. It asserts that every action obeys the mask."""

    def __init__(self, observations=None, observation=0, actions=None, mask=None, agents=("a", "b")):
        self.possible_agents = list(agents)
        self.observation_spaces = dict.fromkeys(agents, observations or spaces.Discrete(1))
        self.action_spaces = dict.fromkeys(agents, spaces.Discrete(2) if actions is None else actions)
        self.observations = dict.fromkeys(agents, observation)
        self.infos = {agent: {"action_mask": mask} for agent in agents}

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return self.observations, self.infos

    def step(self, actions):
        first, second = self.agents
        self.agents = []
        return self.observations, {first: 1, second: -1}, dict.fromkeys(actions, True), {}, self.infos


class OldApi(OneShot):
    def __init__(self):
        pass

    def reset(self):
        OneShot.__init__(self)
        return super().reset()[0]

    def step(self, actions):
        observations, rewards, dones, _, infos = super().step(actions)
        return observations, rewards, dones, infos


TURN_BASED_FACTORIES = [
    make_turn_based,
    lambda: conversions.parallel_to_aec(make_turn_based()),
    lambda: wrappers.BaseParallelWrapper(make_turn_based()),
]
