"""Connect Four on bitboards. A side's discs are one integer, in which bit `7 * row + column` is a cell."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from arena.board import Board, BoardStyle
from arena.game_compiler.game import CompiledGame
from arena.grid_games.shared import declare_win_or_loss, write_planes
from arena.settings import Settings

ROWS = 6
COLUMNS = 7
MOVE_COUNT = 2  # The index in the state, after each side's discs.
FIRST_COLUMN = sum(1 << COLUMNS * row for row in range(ROWS))
BOTTOM_ROW = (1 << COLUMNS) - 1 << COLUMNS * (ROWS - 1)
LEFT_COLUMNS = 0b1111 * FIRST_COLUMN
# For each direction, the distance between a line's bits, and the cells at which a line that does not wrap can start.
DIRECTIONS = ((1, LEFT_COLUMNS), (COLUMNS - 1, LEFT_COLUMNS << 3), (COLUMNS, -1), (COLUMNS + 1, LEFT_COLUMNS))
FOUR_IN_A_ROW = 1
FULL_BOARD = 2
STYLE = BoardStyle("holes", ("red", "yellow"), column_labels=[str(column) for column in range(COLUMNS)], row_labels=())


def find_line_starts(discs: int, shift: int) -> int:
    """Return the lowest bit of each line of four `discs` whose bits are `shift` apart."""
    pairs = discs & (discs >> shift)
    return pairs & (pairs >> 2 * shift)


class ConnectFour(CompiledGame[Settings]):
    name = "connect_four"
    summary = "Drop discs into seven columns. The first line of four wins."
    version = "1"
    perfect_information = True
    action_count = COLUMNS
    state_size = 3
    observation_space = Box(0, 1, (ROWS, COLUMNS, 2), np.int8)
    ending_reasons = ("four in a row", "full board")
    get_declared_properties = declare_win_or_loss
    description = """
        view.observation[row, column, plane] has the shape (6, 7, 2). Plane 0 is 1 at your discs, and plane 1 at the
        opponent's. Row 0 is at the top, so a disc falls towards row 5. player_0 moves first.

        The action is a column, from 0 at the left to 6. It is legal unless that column is full.
    """

    @staticmethod
    def reset(state: NDArray[np.int64], rng: object) -> None:
        """The empty board is all zeros."""

    @staticmethod
    def get_current_side(state: NDArray[np.int64]) -> Any:
        return state[MOVE_COUNT] & 1

    @staticmethod
    def write_action_mask(state: NDArray[np.int64], side: int, mask: NDArray[np.int8]) -> None:
        empty_cells = ~(state[0] | state[1])
        for column in range(COLUMNS):
            mask[column] = empty_cells >> column & 1

    @staticmethod
    def write_observation(state: NDArray[np.int64], side: int, observation: NDArray[np.int8]) -> None:
        write_planes(observation, state[side], state[1 - side])

    @staticmethod
    def step(state: NDArray[np.int64], actions: NDArray[np.int64], rewards: NDArray[np.float32], rng: object) -> int:
        side = state[MOVE_COUNT] & 1
        occupied = state[0] | state[1]
        landing_cells = (occupied >> COLUMNS | BOTTOM_ROW) & ~occupied
        discs = state[side] | landing_cells & FIRST_COLUMN << actions[side]
        state[side] = discs
        state[MOVE_COUNT] += 1
        line_starts = 0
        for shift, origins in DIRECTIONS:
            line_starts |= find_line_starts(discs, shift) & origins
        if line_starts:
            rewards[side] = 1
            rewards[1 - side] = -1
            return FOUR_IN_A_ROW
        return FULL_BOARD if state[MOVE_COUNT] == ROWS * COLUMNS else 0

    @staticmethod
    def list_symmetries(observation: NDArray[Any], policy: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        return [(observation[:, ::-1], policy[::-1])]

    @staticmethod
    def render(state: NDArray[np.int64]) -> Board:
        bits = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
        winning_discs = 0
        for discs in state[:MOVE_COUNT].tolist():
            for shift, origins in DIRECTIONS:
                for distance in range(4):
                    winning_discs |= (find_line_starts(discs, shift) & origins) << distance * shift
        marked = [(row, column) for row, column in np.argwhere(winning_discs >> bits & 1).tolist()]
        return Board.from_array((state[0] >> bits & 1) + 2 * (state[1] >> bits & 1), STYLE, marked=marked)


GAME = ConnectFour()
