"""A UCI chess engine as a player, through python-chess."""

import concurrent.futures
import dataclasses
import math
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

import chess
import chess.engine

from arena.errors import ArenaError
from arena.opponents.external_program import describe_exit, retry_if_killed
from arena.opponents.parameters import Parameters, check_parameter_names, parse_parameter_values
from arena.view import Clock, View

DEFAULT_NODES = 10_000
_LIMIT_NAMES = ("depth", "nodes", "movetime")
_HANDSHAKE_TIMEOUT_SECONDS = 15
_EXIT_TIMEOUT_SECONDS = 5
_CLOCK_MARGIN_SECONDS = 0.03  # For the work outside the engine's search, which its own timer omits.
_MOVE_TIME_FRACTION = 0.8


class UciEngine:
    """One engine process, which plays any number of games. It is started again after a crash."""

    def __init__(self, command: list[str], working_directory: str, parameters: Parameters) -> None:
        """Start the engine, and set its options.

        Args:
            command: The executable's path, and its arguments.
            working_directory: Where relative paths in `command` and in options start from.
            parameters: Search limits and UCI options, in any letter case.

        Raises:
            ArenaError: If the engine does not start, or a parameter is unknown or invalid.
        """
        self._command = command
        self._working_directory = working_directory
        values = parse_parameter_values(parameters)
        if len({name.lower() for name in values}) < len(values):
            raise ArenaError(f"a parameter is given twice, in two spellings, among: {', '.join(values)}")
        self._limit = _make_limit({name: value for name, value in values.items() if name in _LIMIT_NAMES})
        self._options = {name: value for name, value in values.items() if name not in _LIMIT_NAMES}
        self._engine: chess.engine.SimpleEngine | None = self._start_engine()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def find_move(self, board: chess.Board, clock: Clock, game_key: object) -> chess.Move:
        """Return the engine's move in the game that `game_key` identifies.

        Raises:
            ArenaError: If the engine exits, or returns an illegal move or none.
        """
        engine = self._engine = self._engine or self._start_engine()
        limit = _add_clock(self._limit, clock)
        if limit.depth or limit.nodes:  # A new game for each search makes it independent of how games are interleaved.
            game_key = object()
        try:
            move = engine.play(board, limit, game=game_key).move
        except chess.engine.EngineError as error:
            self._engine = None
            raise _close_after_error(engine, error) from None
        if not move:
            raise ArenaError(f"its engine returned no move in the position {board.fen()}")
        return move

    def _start_engine(self) -> chess.engine.SimpleEngine:
        engine = _open_engine(self._command, self._working_directory)
        weakref.finalize(self, engine.close)
        try:
            engine.configure(_validate_options(self._options, engine.options))
            engine.ping()
        except ArenaError:
            engine.close()
            raise
        except (chess.engine.EngineError, TimeoutError) as error:
            cause = _close_after_error(engine, error)
            raise ArenaError(f"{cause} while its options were set; a Hash must fit in --memory-mb") from None
        engine.timeout = None  # The arena's own limits apply, which do not depend on machine load.
        return engine


class UciPlayer:
    """The player of one game. It keeps the moves since its first decision, so that the engine sees repetitions."""

    def __init__(self, engine: UciEngine) -> None:
        self._engine = engine
        self._board: chess.Board | None = None

    def act(self, view: View) -> str:
        position = chess.Board(view.text.rstrip().rpartition("\n")[2])
        position.chess960 = position.has_chess960_castling_rights()
        board = self._board = self._board if self._board and _push_reply(self._board, position) else position
        move = self._engine.find_move(board, view.clock, self)
        name = board.san(move) if board.chess960 and board.is_castling(move) else move.uci()
        board.push(move)
        return name


def _push_reply(board: chess.Board, position: chess.Board) -> bool:
    """Make the move on `board` that leads to `position`, and return whether there is one."""
    for move in list(board.legal_moves):
        board.push(move)
        if board.occupied == position.occupied and board.board_fen() == position.board_fen():
            return True
        board.pop()
    return False


def _open_engine(command: list[str], working_directory: str) -> chess.engine.SimpleEngine:
    """Start the engine from a daemon thread. python-chess's thread inherits that, and cannot block Python's exit."""
    future: concurrent.futures.Future[chess.engine.SimpleEngine] = concurrent.futures.Future()

    def open_engine() -> None:
        try:
            future.set_result(
                chess.engine.SimpleEngine.popen_uci(command, timeout=_HANDSHAKE_TIMEOUT_SECONDS, cwd=working_directory)
            )
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=open_engine, daemon=True).start()
    try:
        return future.result()
    except TimeoutError:
        raise ArenaError(f"{command[0]} did not answer `uci` with `uciok` in {_HANDSHAKE_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise ArenaError(f"cannot run {command[0]}: {error.strerror}") from None
    except chess.engine.EngineError as error:
        raise ArenaError(f"{command[0]} did not start as a UCI engine: {error}") from None


def _close_after_error(engine: chess.engine.SimpleEngine, error: Exception) -> ArenaError:
    """Terminate `engine`, and return the error to report."""
    engine.close()
    if not isinstance(error, chess.engine.EngineTerminatedError):
        return ArenaError(f"its engine failed: {str(error) or 'it did not answer `isready`'}")
    exit_code = engine.returncode.result(_EXIT_TIMEOUT_SECONDS)
    retry_if_killed(exit_code)
    return ArenaError(f"its engine ended with {describe_exit(exit_code)}")


def _make_limit(values: Mapping[str, Any]) -> chess.engine.Limit:
    for name, value in values.items():
        if type(value) is not int or value < 1:
            raise ArenaError(f"{name} = {value!r}: should be a whole number, 1 or more")
    seconds = values["movetime"] / 1000 if "movetime" in values else None
    return chess.engine.Limit(time=seconds, depth=values.get("depth"), nodes=values.get("nodes"))


def _add_clock(limit: chess.engine.Limit, clock: Clock) -> chess.engine.Limit:
    """Return `limit` with the time limits of `clock`. If neither has any, the search is of `DEFAULT_NODES`."""
    if clock.game_seconds is not None:
        seconds = max(clock.game_seconds - _CLOCK_MARGIN_SECONDS, clock.game_seconds / 4)
        increment = clock.increment
        limit = dataclasses.replace(
            limit, white_clock=seconds, black_clock=seconds, white_inc=increment, black_inc=increment
        )
    if clock.move_seconds is not None:
        seconds = max(_MOVE_TIME_FRACTION * clock.time_left - _CLOCK_MARGIN_SECONDS, clock.time_left / 4)
        limit = dataclasses.replace(limit, time=min(seconds, limit.time or math.inf))
    return chess.engine.Limit(nodes=DEFAULT_NODES) if limit == chess.engine.Limit() else limit


def _validate_options(
    values: Mapping[str, Any], options: Mapping[str, chess.engine.Option]
) -> dict[str, chess.engine.ConfigValue]:
    """Return `values` by the engine's own names. Raise ArenaError if one is not among `options`, or is invalid."""
    settable = {
        name.lower(): option for name, option in options.items() if not option.is_managed() and option.type != "button"
    }
    valid_names = [*_LIMIT_NAMES, *(option.name for option in settable.values())]
    check_parameter_names("the engine", [name for name in values if name.lower() not in settable], valid_names)
    validated = {}
    for name, value in values.items():
        option = settable[name.lower()]
        if option.type == "check" and not isinstance(value, bool):  # python-chess would take any text as true.
            raise ArenaError(f"{option.name} = {value!r}: should be true or false")
        if option.type == "spin" and type(value) is not int:
            raise ArenaError(f"{option.name} = {value!r}: should be a whole number from {option.min} to {option.max}")
        try:
            validated[option.name] = option.parse(value if option.type in ("check", "spin") else _format_text(value))
        except chess.engine.EngineError as error:
            raise ArenaError(str(error)) from None
    return validated


def _format_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
