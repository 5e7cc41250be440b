"""Each side bids once. The higher bid wins the stake that `stake.json` holds."""

import json
from pathlib import Path

import numpy as np
from gymnasium import spaces

import arena
from arena.chance import uniform

STAKE = json.loads(Path(__file__).with_name("stake.json").read_text())


class Dice(arena.Game):
    sides = {"north": ("north",), "south": ("south",)}  # noqa: RUF012

    def spaces(self, rules, role, kinds):
        return spaces.Box(0, 1, (1,), np.float32), spaces.Discrete(3)

    def open(self, rules, size):
        return DiceBatch(size)


class DiceBatch(arena.Batch):
    def __init__(self, size):
        self.rolls = np.zeros((size, 1), np.float32)
        self.bids = {role: np.zeros(size, int) for role in ("north", "south")}

    def start(self, slots, numbers, key):
        self.rolls[slots, 0] = uniform(key, numbers)

    def view(self, role, kinds, slots):
        return arena.Seen(self.rolls[slots])

    def command(self, role, actions, slots):
        self.bids[role][slots] = actions

    def advance(self, slots):
        rewards = STAKE * (self.bids["north"][slots] - self.bids["south"][slots])
        return arena.Step({"north": rewards, "south": -rewards}, slots)
