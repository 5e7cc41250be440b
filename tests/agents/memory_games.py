"""Small games that need memory, vision or continuous actions."""

import numpy as np
from gymnasium import spaces

import arena
from arena.chance import fold_in, uniform


class CueRules(arena.Settings):
    delay: int = 8
    shape: tuple[int, ...] = (3,)
    is_continuous: bool = False


class Cue(arena.Game):
    """Each side sees its own cue at its first move, and earns 1 for repeating it `delay` moves later, or else -1.

    A flat observation has the cue one-hot, and a flag at the last move. An image has a bright square at a random place
    in its upper or its lower half. A continuous action in [10, 30] answers 1 if it exceeds 20.
    """

    name = "cue"
    rules = CueRules
    sides = {"a": ("a",), "b": ("b",)}  # noqa: RUF012
    independent = True
    is_egocentric = True

    def spaces(self, rules, role, kinds):
        actions = spaces.Box(10, 30, (1,), np.float32) if rules.is_continuous else spaces.Discrete(2)
        return spaces.Box(0, 1 if len(rules.shape) == 1 else 255, rules.shape, np.uint8), actions

    def open(self, rules, size):
        return CueBatch(rules, size)


class CueBatch(arena.Batch):
    def __init__(self, rules, size):
        self.rules = rules
        self.times = np.zeros(size, int)
        self.samples = {role: np.zeros(size) for role in "ab"}
        self.answers = {role: np.zeros(size, bool) for role in "ab"}

    def start(self, slots, episode_indices, rng_key):
        self.times[slots] = 0
        for index, samples in enumerate(self.samples.values()):
            samples[slots] = uniform(fold_in(rng_key, episode_indices), index)

    def view(self, role, kinds, slots):
        shape = self.rules.shape
        observations = np.zeros((len(slots), *shape), np.uint8)
        samples = self.samples[role][slots]
        first_rows = np.flatnonzero(self.times[slots] == 0)
        if len(shape) == 1:
            observations[first_rows, (samples[first_rows] > 0.5).astype(int)] = 1
            observations[:, 2] = self.times[slots] == self.rules.delay
            return arena.Seen(observations)
        for row in first_rows:
            top = int(samples[row] > 0.5) * shape[0] // 2 + int(samples[row] * 1e3) % (shape[0] // 2 - 4)
            left = int(samples[row] * 1e6) % (shape[1] - 4)
            observations[row, top : top + 4, left : left + 4] = 255
        return arena.Seen(observations)

    def command(self, role, actions, slots):
        self.answers[role][slots] = actions[:, 0] > 20 if self.rules.is_continuous else actions

    def advance(self, slots):
        is_last = self.times[slots] == self.rules.delay
        self.times[slots] += 1
        rewards = {
            role: is_last * np.where(answers[slots] == (self.samples[role][slots] > 0.5), 1.0, -1.0)
            for role, answers in self.answers.items()
        }
        return arena.Step(rewards, slots[is_last])
