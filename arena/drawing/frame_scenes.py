"""What a `Frame` gives through either its board or its cards: a scene, a status and the colors of the sides."""

from arena.drawing import colors
from arena.drawing.moves import find_last_move
from arena.drawing.renderer import Swatch
from arena.drawing.scenes.boards import draw_board
from arena.drawing.scenes.cards import Seat, draw_cards
from arena.drawing.scenes.shapes import Scene
from arena.game import Frame
from arena.runtime.recording import Recording


def draw_scene(recording: Recording, index: int) -> Scene | None:
    """Return the scene of frame `index`, or None if it has neither a board nor cards."""
    frame: Frame = recording.frames[index]
    if frame.board:
        return draw_board(frame.board, find_last_move(frame.board, recording.frames[index - 1] if index else None))
    if frame.cards:
        game = recording.game
        return draw_cards(
            frame.cards, [Seat(recording.get_name(role), game.get_side_index(role)) for role in game.roles]
        )
    return None


def get_status(frame: Frame) -> str:
    """Return the status line of the frame's board or cards, or ""."""
    position = frame.board or frame.cards
    return position.status if position else ""


def list_swatches(recording: Recording) -> list[Swatch]:
    """Return each side's color, and the letter on all its pieces if any. Without a board or cards, its number."""
    frame: Frame = recording.frames[-1]
    sides = range(recording.game.side_count)
    if not frame.board and not frame.cards:
        return [Swatch("", str(side + 1)) for side in sides]
    swatches = []
    for side in sides:
        color = colors.resolve_color(colors.get_side_color(side, frame.board.style if frame.board else None))
        kinds = {piece.kind for piece in frame.board.pieces.values() if piece.side == side} if frame.board else set()
        has_letter = len(kinds) == 1 and len(min(kinds)) == 1
        swatches.append(Swatch(color, min(kinds) if has_letter else ""))
    return swatches
