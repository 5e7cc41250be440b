"""A host's stdout and stderr: the file that receives them, and the attribution of their text to games.

A host that calls its player once for each game writes a marker into the file whenever the game changes, but only
after the player has printed. The attribution therefore survives a crash, and costs a silent player nothing per game.
"""

import contextvars
import os
import re
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import IO, NamedTuple

from arena.runtime.action_codecs import FlatActions
from arena.runtime.player import LocalController, PlayerFault
from arena.type_aliases import Action
from arena.view import View

_MAX_FILE_BYTES = 1 << 20
_MAX_PENDING_BYTES = 4 << 20
_MARKER = b"\0\x1e%d\0"
_MARKER_PATTERN = re.compile(rb"\0\x1e(\d{1,9})\0")
_SLOT_PREFIX = re.compile(r"\W*slot[ =:]+(\d{1,9})\b", re.IGNORECASE)
_awaited_game_index: contextvars.ContextVar[int | None] = contextvars.ContextVar("awaited_game_index", default=None)


class OutputMarker:
    """Runs in a host. It makes Python's streams unbuffered, and marks the output of each game.

    Attributes:
        is_per_game: Whether to write markers. Set it once the player has loaded, unless it is batched.
    """

    is_per_game = False

    def __init__(self) -> None:
        self._descriptor = os.dup(2)  # The player may close its stderr.
        self._initial_size: int | None = None
        self._has_printed = False
        self._game_index = 0
        self._marked_index: int | None = None
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            stream.write = self._wrap_write(stream)  # type: ignore[method-assign]
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._stop_marking)

    def start_decision(self) -> None:
        self._game_index = 0
        self._marked_index = None
        if self.is_per_game and not self._has_printed:  # Native code and child processes bypass Python's streams.
            size = os.lseek(self._descriptor, 0, os.SEEK_END)
            self._has_printed = self._initial_size not in (None, size)
            self._initial_size = size
        if self._has_printed:
            self._write_marker(0)

    def finish_call(self) -> None:
        self._game_index += 1
        if self._has_printed:
            self._write_marker(self._game_index)

    async def await_call(self, game_index: int, awaitable: Awaitable[Action]) -> Action:
        """Await one game's call, and attribute to that game whatever its task prints."""
        _awaited_game_index.set(game_index)
        return await awaitable

    def _wrap_write(self, stream: IO[str]) -> Callable[[str], int]:
        write = stream.write

        def write_marked(text: str, /) -> int:
            if self.is_per_game:
                self._has_printed = True
                awaited_index = _awaited_game_index.get()
                self._write_marker(self._game_index if awaited_index is None else awaited_index)
            length = write(text)
            stream.flush()
            return length

        return write_marked

    def _write_marker(self, game_index: int) -> None:
        if game_index != self._marked_index:
            self._marked_index = game_index
            os.write(self._descriptor, _MARKER % game_index)

    def _stop_marking(self) -> None:
        self.is_per_game = False


class MarkingController(LocalController):
    """A controller that also marks the output of the games that it awaits concurrently."""

    output_marker: OutputMarker | None = None

    def _await_games(
        self, view: View, awaitables: Mapping[int, Awaitable[Action]], flat_actions: FlatActions
    ) -> list[PlayerFault]:
        if marker := self.output_marker:
            awaitables = {index: marker.await_call(index, awaitable) for index, awaitable in awaitables.items()}
        return super()._await_games(view, awaitables, flat_actions)


class OutputFile:
    """The arena's end of a host's output. Call `poll` regularly, which keeps the file small.

    Attributes:
        file: The file to which the host appends.
    """

    def __init__(self, tail_length: int, *, keeps_pending: bool) -> None:
        """It keeps the last `tail_length` bytes and, if `keeps_pending`, those since the last `take_pending`."""
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 - closed by its owner
        self._tail_length = tail_length
        self._keeps_pending = keeps_pending
        self._offset = 0
        self._tail = b""
        self._pending = b""

    def poll(self) -> None:
        size = self.file.seek(0, os.SEEK_END)
        if size == self._offset:
            return
        start = max(self._offset, size - (_MAX_PENDING_BYTES if self._keeps_pending else self._tail_length))
        content = self._read_range(start, size)
        if self._keeps_pending:  # After a gap, the last marker may no longer apply.
            self._pending = ((self._pending if start == self._offset else b"") + content)[-_MAX_PENDING_BYTES:]
        self._tail = _MARKER_PATTERN.sub(b"", self._tail + content)[-self._tail_length :]
        self._offset = size
        if size > _MAX_FILE_BYTES:
            self._offset = self.file.truncate(0)

    def read_tail(self) -> bytes:
        """Return the end of the output, without markers."""
        self.poll()
        return self._tail

    def take_pending(self) -> bytes:
        """Return the output since the last call, with its markers."""
        self.poll()
        pending = self._pending
        self._pending = b""
        return pending

    def _read_range(self, start: int, stop: int) -> bytes:
        if sys.platform != "win32":  # The host shares the file's offset, and moves it whenever it writes.
            return os.pread(self.file.fileno(), max(stop - start, 0), start)
        self.file.seek(start)
        return self.file.read(max(stop - start, 0))


class GameText(NamedTuple):
    """The output of one decision that belongs to one of its games, and the number of games that share it."""

    game_index: int
    text: str
    game_count: int


class OutputSplitter:
    """Attributes the output of one controller's decisions to their games."""

    def __init__(self) -> None:
        self._is_first_output = True
        self._prints_line_per_game = True

    def split_output(self, output: bytes, slots: Sequence[int]) -> list[GameText]:
        """Return the parts of the output of a decision for the games in `slots`. Shared text comes first."""
        unmarked, *marked = (part.decode(errors="replace") for part in _MARKER_PATTERN.split(output))
        texts = [""] * len(slots)
        for index_text, text in zip(marked[::2], marked[1::2], strict=True):
            if int(index_text) < len(slots):
                texts[int(index_text)] += text
            else:
                unmarked += text
        shared = self._distribute_lines(unmarked, slots, texts) if unmarked else ""
        parts = [GameText(index, shared, len(slots)) for index in range(len(slots))] if shared.strip() else []
        return parts + [GameText(index, text, 1) for index, text in enumerate(texts) if text.strip()]

    def _distribute_lines(self, text: str, slots: Sequence[int], texts: list[str]) -> str:
        """Add to `texts` each line of a batched call that belongs to one game, and return the other lines.

        A line belongs to the slot that it begins with. If none names a slot, and every call after the first has
        printed one line for each game, the lines are taken in the order of the games.
        """
        lines = text.splitlines(keepends=True)
        is_line_per_game = len(lines) == len(slots)
        self._prints_line_per_game &= is_line_per_game or self._is_first_output  # It may begin with a banner.
        self._is_first_output = False
        index_by_slot = {slot: index for index, slot in enumerate(slots)}
        matches = (_SLOT_PREFIX.match(line) for line in lines)
        indices = [index_by_slot.get(int(match[1])) if match else None for match in matches]
        if len(slots) == 1:
            indices = [0] * len(lines)
        elif is_line_per_game and self._prints_line_per_game and set(indices) == {None}:
            indices = list(range(len(lines)))
        for index, line in zip(indices, lines, strict=True):
            if index is not None:
                texts[index] += line
        return "".join(line for index, line in zip(indices, lines, strict=True) if index is None)
