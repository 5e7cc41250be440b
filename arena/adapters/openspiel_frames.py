"""The boards and cards of OpenSpiel's games. They are read from a state's text and history, which every game has."""

import re
from collections.abc import Callable, Mapping

import pyspiel

from arena.adapters import known_boards
from arena.adapters.board_games import list_chess_aliases
from arena.adapters.openspiel_poker import draw_kuhn_poker, draw_leduc_poker
from arena.board import MAX_BOARD_SIZE, Board, BoardStyle
from arena.game import Frame

_OTHELLO_STYLE = BoardStyle("squares", ("black", "white"), "green")
_HEX_STYLE = BoardStyle("hexagons", ("black", "white"), edge_sides=(0, 1))
_SYMBOL_CODES = dict.fromkeys("xXyz", 1) | dict.fromkeys("oOpq", 2)  # Hex may mark the edges that a stone reaches.


def draw_state(state: pyspiel.State, text: str, viewer: int | None) -> Frame:
    """Return a frame with `text`, and with a board or cards if the game is known.

    Args:
        state: Not a chance node.
        text: The state as `viewer` may observe it.
        viewer: The player for whom the other players' cards are face down, or None for a spectator.
    """
    game = state.get_game()
    name = game.get_type().short_name
    if draw_poker := {"kuhn_poker": draw_kuhn_poker, "leduc_poker": draw_leduc_poker}.get(name):
        return draw_poker(state, viewer)._replace(text=text)
    sizes = (game.get_parameters().get(key, 0) for key in ("rows", "columns", "num_rows", "num_cols"))
    if name not in _BOARD_DRAWERS or max(sizes) > MAX_BOARD_SIZE:
        return Frame(text)
    return _BOARD_DRAWERS[name](state)._replace(text=text)


def list_move_aliases(state: pyspiel.State, names: Mapping[int, str]) -> dict[str, int]:
    """Return the action of each other notation for the legal moves in `names`."""
    game = state.get_game()
    match game.get_type().short_name:
        case "connect_four":
            return {str(action): action for action in names}
        case "go":
            return {_remove_go_color(name): action for action, name in names.items()}
        case "chess":
            board = state.board()
            is_chess960 = game.get_parameters().get("chess960", False)
            moves = {action: pyspiel.chess.action_to_move(action, board) for action in names}
            uci_names = {action: move.to_lan(is_chess960, board) for action, move in moves.items()}
            return list_chess_aliases(names, uci_names)
    return {}


def _parse_rows(lines: list[str]) -> list[list[int]]:
    return [[_SYMBOL_CODES.get(symbol, 0) for symbol in line if symbol != " "] for line in lines if line.strip()]


def _draw_connect_four(state: pyspiel.State) -> Frame:
    line_length = state.get_game().get_parameters().get("x_in_row", 4)
    board = known_boards.make_connect_four_board(_parse_rows(str(state).splitlines()), ("red", "yellow"), line_length)
    return Frame(board=board, move_name=f"column {state.history()[-1]}" if state.history() else "")


def _draw_tic_tac_toe(state: pyspiel.State) -> Frame:
    coordinates = ("0", "1", "2")  # An action is named "x(row,column)".
    return Frame(board=known_boards.make_tic_tac_toe_board(_parse_rows(str(state).splitlines()), coordinates))


def _draw_othello(state: pyspiel.State) -> Frame:
    codes = _parse_rows(re.findall(r"^\d (.*) \d$", str(state), re.MULTILINE))
    black_count, white_count = (sum(row.count(code) for row in codes) for code in (1, 2))
    score = f"{black_count} black discs, {white_count} white"
    status = f"Neither side can move: {score}." if state.is_terminal() else score
    return Frame(board=Board.from_array(codes, _OTHELLO_STYLE, status=status))


def _draw_hex(state: pyspiel.State) -> Frame:
    codes = _parse_rows(str(state).splitlines())
    if not state.is_terminal():
        return Frame(board=Board.from_array(codes, _HEX_STYLE))
    winner = int(state.returns()[1] > 0)
    status = ("Black has joined the top and the bottom.", "White has joined the left and the right.")[winner]
    chain = known_boards.find_hex_chain(codes, winner + 1, is_vertical=not winner)
    return Frame(board=Board.from_array(codes, _HEX_STYLE, marked=chain, status=status))


def _remove_go_color(name: str) -> str:
    return name.split()[-1].lower()


def _draw_go(state: pyspiel.State) -> Frame:
    codes = _parse_rows(re.findall(r"^ ?\d+ ([+XO]+)$", str(state), re.MULTILINE))
    game = state.get_game()
    moves = [_remove_go_color(state.action_to_string(0, action)) for action in state.history()[-2:]]
    status = ""
    if state.is_terminal():
        parameters = game.get_parameters()
        handicap = parameters["handicap"] if parameters["handicap"] > 1 else 0
        score = known_boards.describe_go_score(codes, parameters["komi"] + handicap)
        if moves == ["pass", "pass"]:
            status = f"Both sides passed. {score}"
        elif state.move_number() >= game.max_game_length():
            status = f"The game reached its limit of {game.max_game_length():,} moves. {score}"
        else:
            status = "A position was repeated, which is a draw."
    return Frame(board=known_boards.make_go_board(codes, status), move_name=moves[-1] if moves else "")


def _draw_chess(state: pyspiel.State) -> Frame:
    board = state.board()
    moves = state.moves_history()
    last_move = [(7 - square.y, square.x) for move in moves[-1:] for square in (move.from_square, move.to_square)]
    fen = board.to_fen(False)
    status = ""
    if state.is_terminal():
        if any(state.returns()):
            status = known_boards.CHECKMATE
        elif state.is_repetition_draw():
            status = "The same position occurred three times."
        elif not board.has_legal_moves():
            status = "Stalemate."
        elif int(fen.split()[4]) >= 100:
            status = "Fifty moves passed with no capture and no move of a pawn."
        else:
            status = "Neither side has enough material to checkmate."
    # Player 0 is Black, although White moves first.
    return Frame(board=known_boards.make_chess_board(fen, 1, last_move, status))


_BOARD_DRAWERS: Mapping[str, Callable[[pyspiel.State], Frame]] = {
    "chess": _draw_chess,
    "connect_four": _draw_connect_four,
    "go": _draw_go,
    "hex": _draw_hex,
    "othello": _draw_othello,
    "tic_tac_toe": _draw_tic_tac_toe,
}
