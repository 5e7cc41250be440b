"""The boards of PettingZoo's classic games, which give a terminal its position and a picture its key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arena.adapters import known_boards
from arena.board import Board

_CHESS_ENDINGS = {
    "CHECKMATE": known_boards.CHECKMATE,
    "STALEMATE": "Stalemate.",
    "INSUFFICIENT_MATERIAL": "Neither side has enough material to checkmate.",
    "FIFTY_MOVES": "A draw is claimed under the fifty-move rule.",
    "THREEFOLD_REPETITION": "A draw is claimed by threefold repetition.",
}


def has_library_rendering(env: Any) -> bool:
    """Return whether the `render` method of an env or a wrapper is PettingZoo's."""
    return _get_render_module(env).startswith("pettingzoo.")


def _get_render_module(env: Any) -> str:
    return getattr(getattr(env, "render", None), "__module__", None) or ""


def draw_classic_board(env: Any) -> Board | None:
    """Return the board of an unwrapped env, or None if it is another game, or a subclass with its own `render`."""
    match _get_render_module(env).removeprefix("pettingzoo.classic."):
        case "connect_four.connect_four":
            return known_boards.make_connect_four_board(np.reshape(env.board, (6, 7)), ("red", "black"))
        case "tictactoe.tictactoe":
            return known_boards.make_tic_tac_toe_board(np.reshape(env.board.squares, (3, 3)).T)
        case "go.go":
            codes = env._go.board % 3  # Black is 1, and White is -1.
            has_ended = env._go.is_game_over()
            status = f"Both sides passed. {known_boards.describe_go_score(codes, env._go.komi)}" if has_ended else ""
            return known_boards.make_go_board(codes, status)
        case "chess.chess":
            squares = [square for move in env.board.move_stack[-1:] for square in (move.from_square, move.to_square)]
            last_move = [(7 - square // 8, square % 8) for square in squares]
            outcome = env.board.outcome(claim_draw=True) if any(env.terminations.values()) or not env.agents else None
            status = _CHESS_ENDINGS.get(outcome.termination.name, "") if outcome else ""
            return known_boards.make_chess_board(env.board.fen(), 0, last_move, status)
    return None


def list_cell_aliases(env: Any, legal_actions: Sequence[int]) -> dict[str, int]:
    """Return the action of each legal cell's coordinates, if an unwrapped env's actions are the cells of its board."""
    board = draw_classic_board(env)
    if board is None or board.style.grid not in ("squares", "intersections"):
        return {}
    size = board.row_count
    step = -1 if board.style.grid == "squares" else 1  # Tic-tac-toe numbers its cells down the columns.
    cells = {action: divmod(action, size)[::step] for action in legal_actions}
    return {board.name_cell(*cell) if action < size**2 else "pass": action for action, cell in cells.items()}
