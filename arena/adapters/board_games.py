"""What chess and Go need beyond PettingZoo's API: descriptions, and chess's table of moves."""

from collections.abc import Mapping, Sequence
from typing import Any

from arena.descriptions import Description

_GO_SYMBOLS = {1: "X", -1: "O", 0: "."}  # Black, white and empty, as PettingZoo's board stores them.


def list_chess_aliases(san_names: Mapping[int, str], uci_names: Mapping[int, str]) -> dict[str, int]:
    """Return the action of each move in UCI notation, and in SAN without its check or checkmate suffix."""
    aliases = {name.rstrip("+#"): action for action, name in san_names.items()}
    return aliases | {name: action for action, name in uci_names.items()}


def describe_classic_env(env: Any, legal_actions: Sequence[int]) -> Description | None:
    """Describe an unwrapped env if it is PettingZoo's chess or Go, or a subclass of one. Otherwise return None."""
    if _is_classic_env(env, "chess"):
        return _describe_chess(env, legal_actions)
    if _is_classic_env(env, "go"):
        rows = [" ".join(_GO_SYMBOLS[stone] for stone in row) for row in env._go.board.tolist()]
        return Description("\n".join([*rows, f"{_GO_SYMBOLS[env._go.to_play]} to play"]))
    return None


def name_chess_move(env: Any, action: Any) -> str:
    """Return a legal action in standard algebraic notation if an unwrapped env is PettingZoo's chess, or else ""."""
    if not _is_classic_env(env, "chess"):
        return ""
    return _describe_chess(env, [int(action)]).action_names.get(int(action), "")


def register_chess_moves(env: Any) -> None:
    """If an unwrapped env is PettingZoo's chess, let it step in this process although it was observed in another.

    `step` looks its action up in a module-level table, which only listing the legal moves fills.
    """
    if _is_classic_env(env, "chess"):
        from pettingzoo.classic.chess import chess_utils

        chess_utils.legal_moves(env.board)


def _is_classic_env(env: Any, name: str) -> bool:
    return any(env_type.__module__ == f"pettingzoo.classic.{name}.{name}" for env_type in type(env).__mro__)


def _describe_chess(env: Any, legal_actions: Sequence[int]) -> Description:
    from pettingzoo.classic.chess import chess_utils

    board = env.board.copy(stack=False)
    player_index = 0 if board.turn else 1
    moves = {
        action: move
        for action in legal_actions
        if action in chess_utils.actions_to_moves
        and board.is_legal(move := chess_utils.action_to_move(board, action, player_index))
    }
    san_names = {action: board.san(move) for action, move in moves.items()}
    aliases = list_chess_aliases(san_names, {action: move.uci() for action, move in moves.items()})
    return Description(f"{board}\n{board.fen()}", san_names, aliases)
