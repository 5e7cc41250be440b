"""The default renderer, for games whose `Batch.draw` returns a `Frame`."""

import io
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rich.console import Console, Group
from rich.text import Text

from arena.board import Cell
from arena.drawing.frame_images import draw_images
from arena.drawing.frame_scenes import draw_scene, get_status, list_swatches
from arena.drawing.gif import encode_gif, subsample_frames
from arena.drawing.moves import describe_move, find_last_move, is_opening_move, list_actions
from arena.drawing.pgn import format_pgn
from arena.drawing.picture_patches import encode_pictures
from arena.drawing.renderer import FileEncoder, Renderer, Swatch
from arena.drawing.scenes.shapes import Scene
from arena.drawing.scenes.svg import encode_scenes
from arena.drawing.terminal_positions import draw_board_text, draw_cards_text
from arena.file_io import format_csv
from arena.game import Frame
from arena.runtime.recording import Turn, compress_picture
from arena.user_code.tracebacks import make_printable

_MAX_GIF_FRAMES = 300


class FrameRenderer(Renderer):
    """Renders a game's boards, cards, pictures or text, each with the move that led to it."""

    @property
    def has_pictures(self) -> bool:
        return bool(self.recording.frames[0].picture)

    def with_pictures(self) -> Self:
        return type(self)(self.recording.with_pictures()) if self.recording.with_pictures else self

    def draw_terminal(self, index: int, console: Console) -> Group:
        recording = self.recording
        frame = recording.frames[index]
        return Group(
            Text.assemble((recording.title, "bold"), "   ", (recording.caption, "dim")),
            self._draw_position(frame, index, console),
            Text(make_printable(describe_move(recording, index))),
            *self._draw_status(frame, index),
        )

    def draw_prompt(self, frame: object, role: str, console: Console, legal_cells: Collection[Cell] = ()) -> Group:
        recording = self.recording
        index = self.last_index
        own_frame: Frame = compress_picture(frame)
        lines = [Text(f"\nAfter {index} move{'' if index == 1 else 's'}, {role} sees:", "bold")]
        lines.append(self._draw_position(own_frame, index, console, legal_cells))
        if recording.game.perfect_information:  # Otherwise another role's action may be hidden information.
            own_moves = (move for move in range(index, 0, -1) if role in recording.turns[move - 1])
            first_move = min(next(own_moves, 0) + 1, index)
            moves = range(first_move, index + 1) if index else ()
            lines += [Text(make_printable(describe_move(recording, move, with_states=False))) for move in moves]
        return Group(*lines, *self._draw_status(own_frame, index))

    def draw_rgb_array(self, index: int) -> NDArray[np.uint8]:
        return np.array(self._draw_images([index])[0])

    def get_file_encoders(self) -> Mapping[str, FileEncoder]:
        encoders: dict[str, FileEncoder] = {
            ".png": self._encode_png,
            ".gif": self._encode_gif,
            ".csv": self._format_csv,
        }
        has_names = all(turn.name for turns in self.recording.turns for turn in turns.values())
        if (board := self.recording.frames[0].board) and board.fen and has_names:
            encoders[".pgn"] = lambda: format_pgn(self.recording)
        return encoders

    def get_page_data(self) -> dict[str, object]:
        recording = self.recording
        game = recording.game
        frames: Sequence[Frame] = recording.frames
        move_indices = range(1, len(frames))
        role_indices = {role: (game.get_side_index(role), index) for index, role in enumerate(game.roles)}
        opening_moves = itertools.takewhile(lambda index: is_opening_move(recording, index), move_indices)
        data: dict[str, object] = {
            "statuses": list(map(get_status, frames)),
            "labels": list(map(recording.get_label, game.roles)),
            "moves": [
                [
                    [*role_indices[role], name, *filter(None, [state])]
                    for role, name, state in list_actions(recording, index)
                ]
                for index in move_indices
            ],
            "openingLength": len(list(opening_moves)),
        }
        if any(frame.picture for frame in frames):
            data["pictures"] = encode_pictures([frame.picture for frame in frames])
        if any((frame.board or frame.cards) and not frame.picture for frame in frames):
            scenes = (None if frame.picture else draw_scene(recording, index) for index, frame in enumerate(frames))
            data["scenes"] = encode_scenes(scene or Scene(0, 0, ()) for scene in scenes)
        texts = ["" if frame.picture or frame.board or frame.cards else frame.text or "" for frame in frames]
        if any(texts):
            data["texts"] = [Text.from_ansi(text).plain for text in texts]
        return data

    def list_swatches(self) -> list[Swatch]:
        return list_swatches(self.recording)

    def explain_ending(self) -> str:
        status = get_status(self.recording.frames[-1]) if self.recording.reason else ""
        return super().explain_ending() or (status and f"{status.removesuffix('.')}.")

    def _draw_position(self, frame: Frame, index: int, console: Console, legal_cells: Collection[Cell] = ()) -> Text:
        """Draw `frame`, which is frame `index` as the spectator or one role may see it."""
        recording = self.recording
        game = recording.game
        if frame.board:
            # The recorded frames are the spectator's, so a difference from one could reveal a hidden piece.
            is_comparable = index and (game.perfect_information or frame is recording.frames[index])
            last_move = find_last_move(frame.board, recording.frames[index - 1] if is_comparable else None)
            labels = list(map(recording.get_label, game.sides))
            return draw_board_text(frame.board, labels, last_move, legal_cells, console)
        if frame.cards:
            return draw_cards_text(frame.cards, list(map(recording.get_label, game.roles)), console)
        return _draw_own_rendering(frame, console)

    def _draw_status(self, frame: Frame, index: int) -> list[Text]:
        has_ended = index == self.last_index and self.recording.reason
        lines = [Text(make_printable(get_status(frame)))]
        if has_ended:
            lines += [Text(make_printable(self.recording.explanation)), Text(self.recording.verdict, "bold")]
        return [line for line in lines if line]

    def _encode_png(self) -> bytes:
        output = io.BytesIO()
        self._draw_images([self.last_index])[0].save(output, "PNG")
        return output.getvalue()

    def _encode_gif(self) -> bytes:
        indices = subsample_frames(len(self.recording.frames), _MAX_GIF_FRAMES)
        return encode_gif(self._draw_images(indices), frame_milliseconds=600 if len(indices) < 50 else 200)

    def _format_csv(self) -> str:
        """Return one row per move and role. The rows of the last move include the outcome and the reason."""
        recording = self.recording
        rows: list[list[object]] = [
            ["move", "role", "player", "action", "name", "state", "reward", "outcome", "reason"]
        ]
        moves = list(zip(recording.turns, recording.rewards, strict=False)) or [({}, {})]
        for move_number, (turns, rewards) in enumerate(moves, 1):
            for role, player_name in zip(recording.game.roles, recording.names, strict=True):
                turn = turns.get(role, Turn(""))
                action = int(turn.action) if turn.action.lstrip("-").isdigit() else turn.action
                outcome = recording.get_outcome(role)
                ending = [outcome, recording.reason] if move_number == len(moves) and recording.reason else ["", ""]
                reward = rewards.get(role, 0.0)
                rows.append([move_number, role, player_name, action, turn.name, turn.state, reward, *ending])
        return format_csv(rows)

    def _draw_images(self, indices: Sequence[int]) -> list[Image.Image]:
        return draw_images(self.with_pictures().recording, indices, self.explain_ending())


def _draw_own_rendering(frame: Frame, console: Console) -> Text:
    """Return the frame's picture as coloured half blocks, or its text if it has none or `console` has no colour."""
    if not frame.picture or not console.color_system or console.no_color:
        return Text.from_ansi(frame.text or "")
    image = Image.open(io.BytesIO(frame.picture))
    image.thumbnail((console.width, 2 * max(console.height - 5, 8)), Image.Resampling.BOX)
    pixels = np.array(image)
    text = Text(no_wrap=True)
    for upper_row, lower_row in zip(pixels[::2], pixels[1::2], strict=False):
        text.append("\n" if text else "")
        for upper, lower in zip(upper_row, lower_row, strict=True):
            text.append("▀", f"#{upper.tobytes().hex()} on #{lower.tobytes().hex()}")
    return text
