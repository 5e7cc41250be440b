"""What one player printed at each move of the games of a block, within fixed limits of size."""

import json
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from arena.game import Slots

MAX_MOVE_LENGTH = 2000
MAX_GAME_LENGTH = 32_000
MAX_BLOCK_LENGTH = 1_000_000
_ENTRY_LENGTH = 20  # Charged for each entry, in addition to its text.
_ELLIPSIS = "\n[...]\n"


class MoveOutput(NamedTuple):
    """The text that a player wrote to stdout and stderr while it chose one action.

    Attributes:
        move: The number of moves before it in the game, including those of the opening and of the other sides.
        role: The role that was to move.
        text: The output. Its middle is omitted if it is too long.
        game_count: The number of games that share `text`, since it was printed in one call for all of them.
        slot: The game's `View.slot`.
        omitted_count: The number of earlier entries, since the previous one, that did not fit in the log.
    """

    move: int
    role: str
    text: str
    game_count: int
    slot: int
    omitted_count: int = 0


class PlayerLog(NamedTuple):
    """One player's output in one game. `outputs` is None if the ladder's limit on its output had been reached."""

    name: str
    outputs: list[MoveOutput] | None


class LoggingController:
    """A `RoleController` that fills a `MoveLog`, and so must know which games a view holds."""

    locate_games: Callable[[Slots], tuple[list[int], int]]
    """`TrackedBatch.locate_games` of its batch."""


class _GameLog:
    """The first and the last entries of one game. Each half has at most `max_length` characters."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._head: list[MoveOutput] = []
        self._tail: deque[MoveOutput] = deque()
        self._total_length = 0
        self._tail_length = 0
        self._omitted_count = 0

    def add_output(self, output: MoveOutput) -> None:
        length = len(output.text) + _ENTRY_LENGTH
        self._total_length += length
        if self._total_length <= self._max_length:
            self._head.append(output)
            return
        self._tail.append(output)
        self._tail_length += length
        while self._tail_length > self._max_length and len(self._tail) > 1:
            self._tail_length -= len(self._tail.popleft().text) + _ENTRY_LENGTH
            self._omitted_count += 1

    def list_outputs(self) -> list[MoveOutput]:
        outputs = [*self._head, *self._tail]
        if self._omitted_count:
            outputs[len(self._head)] = self._tail[0]._replace(omitted_count=self._omitted_count)
        return outputs


class MoveLog:
    """Collects a player's output. The games of the block share `MAX_BLOCK_LENGTH` equally."""

    def __init__(self, game_count: int) -> None:
        half_length = min(MAX_GAME_LENGTH, MAX_BLOCK_LENGTH // game_count) // 2
        self._max_move_length = min(MAX_MOVE_LENGTH, half_length)
        self._games: dict[tuple[str, int], _GameLog] = defaultdict(lambda: _GameLog(half_length))

    def add_output(self, entry_role: str, round_index: int, output: MoveOutput) -> None:
        """Append to the log of the game of `round_index` in which the player has `entry_role`."""
        if len(output.text) > self._max_move_length:
            kept_length = (self._max_move_length - len(_ELLIPSIS)) // 2
            output = output._replace(text=output.text[:kept_length] + _ELLIPSIS + output.text[-kept_length:])
        self._games[entry_role, round_index].add_output(output)

    def pack(self) -> bytes:
        """Return the stored form, which is empty if nothing was printed."""
        games = [
            [entry_role, round_index, [_serialize_output(output) for output in game_log.list_outputs()]]
            for (entry_role, round_index), game_log in self._games.items()
        ]
        return _pack_games(games)


def join_move_logs(first: bytes, second: bytes) -> bytes:
    """Join two results of `MoveLog.pack` for different rounds."""
    games = [game for packed in (first, second) if packed for game in json.loads(zlib.decompress(packed))]
    return _pack_games(games)


def _pack_games(games: Sequence[object]) -> bytes:
    return zlib.compress(json.dumps(games, ensure_ascii=False).encode()) if games else b""


def unpack_game_log(packed: bytes, entry_role: str, round_index: int) -> list[MoveOutput]:
    """Return one game's entries from the result of `MoveLog.pack`."""
    return [
        MoveOutput(int(move), str(role), str(text), int(game_count), int(slot), int(omitted_count))
        for *key, entries in json.loads(zlib.decompress(packed))
        if key == [entry_role, round_index]
        for move, role, text, game_count, slot, omitted_count in entries
    ]


def _serialize_output(output: MoveOutput) -> list[object]:
    return [output.move, output.role, output.text, output.game_count, output.slot, output.omitted_count]
