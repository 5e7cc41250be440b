"""Othello on bitboards. A side's discs are one signed 64-bit integer, in which bit `8 * row + column` is a cell."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from arena.board import Board, BoardStyle
from arena.game_compiler.game import CompiledGame
from arena.grid_games.shared import declare_win_or_loss, get_cell_name, write_planes
from arena.settings import Settings

SIZE = 8
PASS = SIZE * SIZE
CURRENT_SIDE = 2  # Indices in the state, after each side's discs.
LEGAL_MOVES = 3
INNER_COLUMNS = 0x7E7E7E7E7E7E7E7E
INNER_ROWS = 0x00FFFFFFFFFFFF00
INNER_CELLS = INNER_COLUMNS & INNER_ROWS
STYLE = BoardStyle("squares", ("black", "white"), background="green")


def shift_right(cells: int, shift: int) -> int:
    """Shift without copying the sign bit."""
    return cells >> shift & 0x7FFFFFFFFFFFFFFF >> shift - 1


def extend_left(origins: int, flippable: int, shift: int) -> int:
    """Return the runs of `flippable` cells that begin `shift` bits above `origins`. A run has at most six."""
    runs = origins << shift & flippable
    runs |= runs << shift & flippable
    pairs = flippable << shift & flippable
    runs |= runs << 2 * shift & pairs
    return runs | runs << 2 * shift & pairs


def extend_right(origins: int, flippable: int, shift: int) -> int:
    """`extend_left`, towards lower bits."""
    runs = shift_right(origins, shift) & flippable
    runs |= runs >> shift & flippable
    pairs = flippable >> shift & flippable
    runs |= runs >> 2 * shift & pairs
    return runs | runs >> 2 * shift & pairs


def find_axis_moves(own_discs: int, flippable: int, shift: int) -> int:
    return extend_left(own_discs, flippable, shift) << shift | extend_right(own_discs, flippable, shift) >> shift


def find_moves(own_discs: int, opponent_discs: int) -> int:
    """Return the empty cells that enclose a line of `opponent_discs`. A disc at the end of an axis is not enclosed."""
    moves = find_axis_moves(own_discs, opponent_discs & INNER_COLUMNS, 1)
    moves |= find_axis_moves(own_discs, opponent_discs & INNER_ROWS, SIZE)
    moves |= find_axis_moves(own_discs, opponent_discs & INNER_CELLS, SIZE - 1)
    moves |= find_axis_moves(own_discs, opponent_discs & INNER_CELLS, SIZE + 1)
    return moves & ~(own_discs | opponent_discs)


def find_axis_flips(move: int, own_discs: int, flippable: int, shift: int) -> int:
    left_run = extend_left(move, flippable, shift)
    right_run = extend_right(move, flippable, shift)
    return (left_run if left_run << shift & own_discs else 0) | (right_run if right_run >> shift & own_discs else 0)


def find_flips(move: int, own_discs: int, opponent_discs: int) -> int:
    """Return the discs that the cell `move` encloses."""
    flips = find_axis_flips(move, own_discs, opponent_discs & INNER_COLUMNS, 1)
    flips |= find_axis_flips(move, own_discs, opponent_discs & INNER_ROWS, SIZE)
    flips |= find_axis_flips(move, own_discs, opponent_discs & INNER_CELLS, SIZE - 1)
    return flips | find_axis_flips(move, own_discs, opponent_discs & INNER_CELLS, SIZE + 1)


def count_discs(discs: int) -> int:
    disc_count = 0
    while discs:
        discs &= discs - 1
        disc_count += 1
    return disc_count


class Othello(CompiledGame[Settings]):
    name = "othello"
    summary = "Enclose the opponent's discs to flip them. The most discs win."
    version = "1"
    perfect_information = True
    action_count = PASS + 1
    state_size = 4
    observation_space = Box(0, 1, (SIZE, SIZE, 2), np.int8)
    ending_reasons = ("disc count",)
    get_declared_properties = declare_win_or_loss
    description = """
        view.observation[row, column, plane] has the shape (8, 8, 2). Plane 0 is 1 at your discs, and plane 1 at the
        opponent's. Row 0 is at the top. player_0 is black, and moves first.

        The action 8 * row + column places a disc. Its name is the column's letter and the row's number, from "a1" at
        the top left to "h8". The action 64, "pass", is legal only if no other is.
    """

    @staticmethod
    def reset(state: NDArray[np.int64], rng: object) -> None:
        state[0] = 1 << 28 | 1 << 35
        state[1] = 1 << 27 | 1 << 36
        state[LEGAL_MOVES] = find_moves(state[0], state[1])

    @staticmethod
    def get_current_side(state: NDArray[np.int64]) -> Any:
        return state[CURRENT_SIDE] & 1

    @staticmethod
    def write_action_mask(state: NDArray[np.int64], side: int, mask: NDArray[np.int8]) -> None:
        moves = state[LEGAL_MOVES]
        for cell in range(PASS):
            mask[cell] = moves >> cell & 1
        mask[PASS] = moves == 0

    @staticmethod
    def write_observation(state: NDArray[np.int64], side: int, observation: NDArray[np.int8]) -> None:
        write_planes(observation, state[side], state[1 - side])

    @staticmethod
    def step(state: NDArray[np.int64], actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: object) -> bool:
        side = state[CURRENT_SIDE] & 1
        own_discs = state[side]
        opponent_discs = state[1 - side]
        if actions[side] != PASS:
            move = 1 << actions[side]
            flips = find_flips(move, own_discs, opponent_discs)
            own_discs |= move | flips
            opponent_discs ^= flips
        state[side] = own_discs
        state[1 - side] = opponent_discs
        state[CURRENT_SIDE] = 1 - side
        state[LEGAL_MOVES] = find_moves(opponent_discs, own_discs)
        if state[LEGAL_MOVES] or find_moves(own_discs, opponent_discs):
            return False
        rewards[side] = np.sign(count_discs(own_discs) - count_discs(opponent_discs))
        rewards[1 - side] -= rewards[side]
        return True

    @staticmethod
    def get_action_name(action: int) -> str:
        return "pass" if action == PASS else get_cell_name(action, SIZE)

    @staticmethod
    def list_symmetries(observation: NDArray[Any], policy: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        cells = policy[:PASS].reshape(SIZE, SIZE)
        return [
            (np.rot90(planes, turns), np.append(np.rot90(moves, turns), policy[PASS]))
            for planes, moves in ((observation, cells), (observation[::-1], cells[::-1]))
            for turns in range(4)
        ]

    @staticmethod
    def render(state: NDArray[np.int64]) -> Board:
        black, white = state[:CURRENT_SIDE, None, None] >> np.arange(PASS).reshape(SIZE, SIZE) & 1
        return Board.from_array(black + 2 * white, STYLE, status=f"Black {black.sum()}, white {white.sum()}")


GAME = Othello()
