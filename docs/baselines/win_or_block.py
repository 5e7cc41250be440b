"""Connect Four: take a win, else block the opponent's, else move at random."""

import itertools
import random

from arena import View

DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def makes_four(stones: list[list[int]], row: int, column: int) -> bool:
    def count_stones(down: int, right: int) -> int:
        """Return the length of the unbroken line that leads away from the cell in one direction."""
        for distance in itertools.count(1):
            next_row = row + distance * down
            next_column = column + distance * right
            if not (0 <= next_row < 6 and 0 <= next_column < 7 and stones[next_row][next_column]):
                break
        return distance - 1

    return any(count_stones(down, right) + count_stones(-down, -right) >= 3 for down, right in DIRECTIONS)


def act(view: View) -> int:
    legal: list[int] = view.action_mask.nonzero()[0].tolist()
    rows = (5 - view.observation.sum(axis=(0, 2))).tolist()
    for stones in view.observation.transpose(2, 0, 1).tolist():
        for column in legal:
            if makes_four(stones, rows[column], column):
                return column
    return random.choice(legal)
