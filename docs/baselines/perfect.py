"""Tic-tac-toe by minimax, choosing at random among the best moves."""

import functools
import random

from arena import View

LINES = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}]


@functools.cache
def compute_move_values(player_cells: frozenset[int], opponent_cells: frozenset[int]) -> dict[int, int]:
    return {
        cell: 1
        if any(line <= player_cells | {cell} for line in LINES)
        else -max(compute_move_values(opponent_cells, player_cells | {cell}).values(), default=0)
        for cell in range(9)
        if cell not in player_cells | opponent_cells
    }


def act(view: View) -> int:
    values = compute_move_values(
        *(frozenset(plane.nonzero()[0].tolist()) for plane in view.observation.reshape(9, 2).T)
    )
    return random.choice([cell for cell, value in values.items() if value == max(values.values())])
