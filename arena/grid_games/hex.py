"""Hex, with no swap rule.

The state is the board with a border of one cell, row by row, and then the side to move. A cell is a set of flags: its
stone, and the edges to which the stone is connected. The border's cells are stones that are connected to their own
edge. A move spreads its edges through its group, so each stone is updated at most once in a game.
"""

import functools
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from arena.board import Board, BoardStyle
from arena.game_compiler.game import CompiledGame
from arena.grid_games.shared import declare_win_or_loss, get_cell_name
from arena.settings import Settings, define_setting

STONES = 3  # The flags of a cell. A stone is `side + 1`.
FIRST_EDGE = 4
SECOND_EDGE = 8
BOTH_EDGES = FIRST_EDGE | SECOND_EDGE
CURRENT_SIDE = -1  # The index in the state.
STYLE = BoardStyle("hexagons", ("black", "white"), edge_sides=(0, 1))


class HexRules(Settings):
    size: int = define_setting(11, "cells along each edge", 2, 26)

    @functools.cached_property
    def width(self) -> int:
        """The length of a row of the state, with its border."""
        return self.size + 2

    @functools.cached_property
    def neighbor_offsets(self) -> tuple[int, ...]:
        return (-self.width, 1 - self.width, -1, 1, self.width - 1, self.width)


def spread_edges(state: NDArray[np.int8], origin: int, rules: HexRules) -> None:
    """Copy the flags of the stone at `origin` to the stones of its group that are connected to no edge."""
    flags = state[origin]
    stone = flags & STONES
    pending = np.empty(rules.size * rules.size, np.int16)
    pending[0] = origin
    pending_count = 1
    while pending_count:
        pending_count -= 1
        cell = pending[pending_count]
        for offset in rules.neighbor_offsets:
            if state[cell + offset] == stone:
                state[cell + offset] = flags
                pending[pending_count] = cell + offset
                pending_count += 1


class Hex(CompiledGame[HexRules]):
    name = "hex"
    summary = "Place stones on hexagons. The first to connect its two edges wins."
    version = "1"
    rules = HexRules
    policy_settings = ("size",)
    perfect_information = True
    state_dtype = np.int8
    ending_reasons = ("connection",)
    get_declared_properties = declare_win_or_loss
    description = """
        view.observation[row, column, plane] has the shape (size, size, 3). Plane 0 is 1 at your stones, and plane 1 at
        the opponent's. Plane 2 is all 0 for player_0, which moves first and connects the top row to the bottom row. It
        is all 1 for player_1, which connects the left column to the right column.

        A cell's neighbors are at the (row, column) offsets (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1) and (1, 0).

        The action size * row + column places a stone. Its name is the column's letter and the row's number, from "a1"
        at the top left. There is no swap rule.
    """

    @staticmethod
    def action_count(rules: HexRules) -> int:
        return rules.size**2

    @staticmethod
    def state_size(rules: HexRules) -> int:
        return rules.width**2 + 1

    @staticmethod
    def observation_space(rules: HexRules) -> Box:
        return Box(0, 1, (rules.size, rules.size, 3), np.int8)

    @staticmethod
    def reset(state: NDArray[np.int8], rng: object, rules: HexRules) -> None:
        width = rules.width
        for index in range(1, width - 1):
            state[index] = FIRST_EDGE | 1
            state[width * (width - 1) + index] = SECOND_EDGE | 1
            state[width * index] = FIRST_EDGE | 2
            state[width * index + width - 1] = SECOND_EDGE | 2

    @staticmethod
    def get_current_side(state: NDArray[np.int8]) -> Any:
        return state[CURRENT_SIDE] & 1

    @staticmethod
    def write_action_mask(state: NDArray[np.int8], side: int, mask: NDArray[np.int8], rules: HexRules) -> None:
        for row in range(rules.size):
            for column in range(rules.size):
                mask[rules.size * row + column] = state[rules.width * (row + 1) + column + 1] == 0

    @staticmethod
    def write_observation(state: NDArray[np.int8], side: int, observation: NDArray[np.int8], rules: HexRules) -> None:
        for row in range(rules.size):
            for column in range(rules.size):
                stone = state[rules.width * (row + 1) + column + 1]
                observation[row, column, 0] = stone >> side & 1
                observation[row, column, 1] = stone >> (1 - side) & 1
                observation[row, column, 2] = side

    @staticmethod
    def step(
        state: NDArray[np.int8], actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: object, rules: HexRules
    ) -> bool:
        side = state[CURRENT_SIDE] & 1
        state[CURRENT_SIDE] = 1 - side
        cell = rules.width * (actions[side] // rules.size + 1) + actions[side] % rules.size + 1
        edges = 0
        has_isolated_neighbor = False
        for offset in rules.neighbor_offsets:
            neighbor = state[cell + offset]
            edges |= (neighbor & BOTH_EDGES) * (neighbor >> side & 1)
            has_isolated_neighbor |= neighbor == side + 1
        state[cell] = edges | side + 1
        if edges == BOTH_EDGES:
            rewards[side] = 1
            rewards[1 - side] = -1
            return True
        if edges and has_isolated_neighbor:
            spread_edges(state, cell, rules)
        return False

    @staticmethod
    def get_action_name(action: int, rules: HexRules) -> str:
        return get_cell_name(action, rules.size)

    @staticmethod
    def list_symmetries(observation: NDArray[Any], policy: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        return [(observation[::-1, ::-1], policy[::-1])]

    @staticmethod
    def render(state: NDArray[np.int8], rules: HexRules) -> Board:
        stones = state[:CURRENT_SIDE].reshape(rules.width, rules.width)[1:-1, 1:-1]
        group = np.argwhere(stones & BOTH_EDGES == BOTH_EDGES).tolist()  # The winning move, if there is one.
        for row, column in group:
            for row_offset, column_offset in ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0)):
                cell = [row + row_offset, column + column_offset]
                is_inside = min(cell) >= 0 and max(cell) < rules.size
                if is_inside and cell not in group and stones[*cell] & STONES == stones[row, column] & STONES:
                    group.append(cell)
        return Board.from_array(stones & STONES, STYLE, marked=[(row, column) for row, column in group])


GAME = Hex()
