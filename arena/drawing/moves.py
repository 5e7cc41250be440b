"""The names and the cells of the moves in a recording of `Frame` objects."""

from typing import NamedTuple

from arena.board import Board, Cell
from arena.game import Frame
from arena.runtime.recording import Recording

_MAX_NAME_LENGTH = 60


class NamedAction(NamedTuple):
    """One role's part of a move."""

    role: str
    name: str
    state: str
    """The player's `state` attribute."""


def find_last_move(board: Board, previous_frame: Frame | None) -> list[Cell]:
    """Return `board.last_move`, or by default the cells that were empty in `previous_frame`."""
    if board.last_move is not None:
        return [(row, column) for row, column in board.last_move]
    if not previous_frame or not previous_frame.board:
        return []
    return [cell for cell in board.pieces if cell not in previous_frame.board.pieces]


def list_actions(recording: Recording, index: int) -> list[NamedAction]:
    """Return the actions that led to frame `index`, which is at least 1. One with no name is named by its cell."""
    frame: Frame = recording.frames[index]
    turns = recording.turns[index - 1]
    actions = []
    for role in filter(turns.__contains__, recording.game.roles):
        turn = turns[role]
        name = turn.name
        if len(turns) == 1:
            name = frame.move_name or name or _name_by_cells(frame.board, recording.frames[index - 1])
        name = name or turn.action
        actions.append(
            NamedAction(role, name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…", turn.state)
        )
    return actions


def _name_by_cells(board: Board | None, previous_frame: Frame) -> str:
    cells = find_last_move(board, previous_frame) if board else []
    if not board or not board.column_labels or len(cells) != 1:
        return ""
    return board.name_cell(*cells[0]) if board.row_labels else f"column {board.name_cell(*cells[0])}"


def is_opening_move(recording: Recording, index: int) -> bool:
    """Return whether the move that led to frame `index` was part of the opening, which no player chose."""
    return any(turn.is_opening for turn in recording.turns[index - 1].values())


def describe_move(recording: Recording, index: int, *, with_states: bool = True) -> str:
    """Return a description of the move that led to frame `index`."""
    if not index:
        return "The start"
    is_opening = is_opening_move(recording, index)
    descriptions = [
        f"{role if is_opening else recording.get_label(role)}: {name}"
        + (f" [{state}]" if state and with_states else "")
        for role, name, state in list_actions(recording, index)
    ]
    return f"Move {index}{', from the opening' if is_opening else ''}. {'; '.join(descriptions)}"
