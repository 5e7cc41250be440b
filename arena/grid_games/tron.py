"""Tron: light cycles on a grid, with simultaneous moves.

The state is the grid, row by row, with 0 for an empty cell and `side + 1` for a trail. After it come each side's head,
as the index of a cell, and then each side's status.
"""

import functools
import itertools
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from arena.board import Board, BoardStyle, Piece
from arena.game import DeclaredProperties
from arena.game_compiler.game import CompiledGame
from arena.game_compiler.rng import Rng
from arena.settings import Settings, define_setting

ACTION_NAMES = ("up", "right", "down", "left")
ROW_STEPS = (-1, 0, 1, 0)
COLUMN_STEPS = (0, 1, 0, -1)
OCCUPIED_PLANE = 0
OWN_HEAD_PLANE = 1
OPPONENT_HEADS_PLANE = 2
ALIVE = 0  # The statuses.
CRASHING = 1
ELIMINATED = 2
OUTSIDE = -1
STYLE = BoardStyle("squares", ("blue", "orange", "green", "purple"), "black", column_labels=(), row_labels=())

# Random play ends within a few moves, which misleads the heuristics. A random move is often fatal, so epsilon ends low.
TRAINING_DEFAULTS = {
    "default": {
        "window": 4,
        "window_plane": OWN_HEAD_PLANE,
        "patches": 0,
        "hidden": (128, 128),
        "games": 256,
        "gamma": 0.98,
        "n_step": 3,
        "epsilon": 0.2,
        "epsilon_end": 0.005,
        "evaluate_rounds": 256,
    }
}


class TronRules(Settings):
    size: int = define_setting(11, "cells along each edge", 4, 64)
    players: int = define_setting(2, "the number of sides", 2, 4)

    @functools.cached_property
    def heads(self) -> int:
        """The index in the state of the first side's head."""
        return self.size**2

    @functools.cached_property
    def statuses(self) -> int:
        """The index in the state of the first side's status."""
        return self.heads + self.players


def find_next_cell(cell: int, action: int, size: int) -> int:
    """Return the neighbor of `cell` in the direction of `action`, or `OUTSIDE`."""
    row = cell // size + ROW_STEPS[action]
    column = cell % size + COLUMN_STEPS[action]
    return size * row + column if 0 <= row < size and 0 <= column < size else OUTSIDE


class Tron(CompiledGame[TronRules]):
    name = "tron"
    summary = "Light cycles move at once and leave walls. The last one moving wins."
    version = "1"
    rules = TronRules
    policy_settings = ("size",)
    perfect_information = True
    is_egocentric = True
    learning = TRAINING_DEFAULTS
    builtin_players = "tron"
    action_count = len(ACTION_NAMES)
    state_dtype = np.int16
    ending_reasons = ("survival", "simultaneous crash")
    description = """
        view.observation[row, column, plane] has the shape (size, size, 3). Plane 0 is 1 at every occupied cell, heads
        included. Plane 1 is 1 at your head, and plane 2 at the head of each opponent that is still moving. Row 0 is at
        the top.

        The actions 0 to 3 are "up", "right", "down" and "left". All are always legal, and all players move at once. You
        crash if you leave the grid, enter an occupied cell, or enter the same cell as another player. Trails stay.
    """

    @staticmethod
    def side_count(rules: TronRules) -> int:  # type: ignore[override]
        return rules.players

    @staticmethod
    def state_size(rules: TronRules) -> int:
        return rules.statuses + rules.players

    @staticmethod
    def observation_space(rules: TronRules) -> Box:
        return Box(0, 1, (rules.size, rules.size, 3), np.int8)

    @staticmethod
    def reset(state: NDArray[np.int16], rng: Rng, rules: TronRules) -> None:
        """Start on the rotations of one random cell about the center. Three sides leave a random one of four empty."""
        size = rules.size
        row = rng.integers(size // 2)
        column = rng.integers((size + 1) // 2)
        turn_count = rng.integers(4)
        for side in range(rules.players):
            for _ in range(turn_count):
                row, column = column, size - 1 - row
            state[size * row + column] = side + 1
            state[rules.heads + side] = size * row + column
            turn_count = 2 if rules.players == 2 else 1

    @staticmethod
    def is_eliminated(state: NDArray[np.int16], side: int, rules: TronRules) -> Any:
        return state[rules.statuses + side] != ALIVE

    @staticmethod
    def write_observation(state: NDArray[np.int16], side: int, observation: NDArray[np.int8], rules: TronRules) -> None:
        for row in range(rules.size):
            for column in range(rules.size):
                observation[row, column, OCCUPIED_PLANE] = state[rules.size * row + column] != 0
        for other_side in range(rules.players):
            row, column = divmod(state[rules.heads + other_side], rules.size)
            if other_side == side:
                observation[row, column, OWN_HEAD_PLANE] = 1
            elif state[rules.statuses + other_side] == ALIVE:
                observation[row, column, OPPONENT_HEADS_PLANE] = 1

    @staticmethod
    def step(
        state: NDArray[np.int16], actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: Rng, rules: TronRules
    ) -> int:
        """A side that crashes pays each survivor `1 / (players - 1)`, so returns are ordered as the sides' ranks."""
        heads = state[rules.heads : rules.statuses]
        statuses = state[rules.statuses :]
        for side in range(rules.players):
            if statuses[side] == ALIVE:
                cell = find_next_cell(heads[side], actions[side], rules.size)
                if cell == OUTSIDE or state[cell]:
                    statuses[side] = CRASHING
                else:
                    heads[side] = cell
        for side in range(rules.players):
            for other_side in range(side):
                if heads[side] == heads[other_side] and state[heads[side]] == 0:
                    statuses[side] = CRASHING
                    statuses[other_side] = CRASHING
        alive_count = 0
        crash_count = 0
        for side in range(rules.players):
            alive_count += statuses[side] == ALIVE
            crash_count += statuses[side] == CRASHING
        for side in range(rules.players):
            if statuses[side] == ELIMINATED:
                continue
            state[heads[side]] = side + 1
            if statuses[side] == ALIVE:
                rewards[side] = crash_count / (rules.players - 1)
            else:
                rewards[side] = -alive_count / (rules.players - 1)
                statuses[side] = ELIMINATED
        return 0 if alive_count > 1 else 2 - alive_count

    @staticmethod
    def get_action_name(action: int) -> str:
        return ACTION_NAMES[action]

    @staticmethod
    def list_symmetries(observation: NDArray[Any], policy: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        reflections = ((observation, policy), (observation[::-1], policy[[2, 1, 0, 3]]))
        return [
            (np.rot90(planes, turns), np.roll(directions, -turns))
            for (planes, directions), turns in itertools.product(reflections, range(4))
        ]

    @staticmethod
    def render(state: NDArray[np.int16], rules: TronRules) -> Board:
        heads = [divmod(head, rules.size) for head in state[rules.heads : rules.statuses].tolist()]
        trails = state[: rules.heads].reshape(rules.size, rules.size)
        pieces = {
            (row, column): Piece(int(trails[row, column]) - 1, "block") for row, column in np.argwhere(trails).tolist()
        }
        pieces |= {head: Piece(side) for side, head in enumerate(heads)}
        crashes = [head for head, status in zip(heads, state[rules.statuses :], strict=True) if status != ALIVE]
        return Board(rules.size, rules.size, pieces, STYLE, marked=crashes, last_move=())

    def get_declared_properties(self, rules: TronRules) -> DeclaredProperties:
        return DeclaredProperties(
            scored_by="result",
            depends_on_seed=True,
            is_reproducible=True,
            min_returns=(-1,) * rules.players,
            max_returns=(1,) * rules.players,
        )


GAME = Tron()
