"""Ask a human for a move in the terminal."""

from collections.abc import Mapping

from rich.columns import Columns
from rich.console import RenderableType
from rich.text import Text

from arena.board import Board, Cell
from arena.drawing.registry import create_renderer
from arena.errors import ArenaError, GameAborted, match_name
from arena.game import Frame
from arena.opponents.human import MovePrompt
from arena.runtime.recording import Recording
from arena.tournaments.cli import output
from arena.user_code.tracebacks import make_printable

QUIT_KEY = "q"


def prompt_for_move(prompt: MovePrompt, recording: Recording) -> int:
    """Print the position and the legal actions, and read input until it is the name or the number of one.

    Raises:
        GameAborted: The human quit.
        ArenaError: The input ended.
    """
    console = output.make_console()
    frame = prompt.frame if isinstance(prompt.frame, Frame) else Frame()
    cells = _map_cell_names(frame.board) if frame.board else {}
    names = {action: make_printable(name).strip() for action, name in prompt.legal.items()}
    actions_by_name = {name: action for action, name in names.items() if name} | dict(prompt.aliases)
    names |= {action: alias for alias, action in prompt.aliases.items() if alias in cells or alias == "pass"}
    actions_by_number = {str(action): action for action in names}
    legal_cells = {cells[name] for name in names.values() if name in cells}
    listing: RenderableType
    # A board's column may be called "1" although it is action 0, so only the names are listed, and they come first.
    if (frame.board or frame.cards) and all(names.values()) and len(set(names.values())) == len(names):
        actions_by_input = actions_by_number | actions_by_name
        listed_names = list(names.values())
        if frame.board and legal_cells and 2 * len(legal_cells) > len(cells) - len(frame.board.pieces):
            listed_names = _summarize_cells(frame.board, cells, listed_names)
            legal_cells = set()
        listing = Text(f"Legal moves: {', '.join(listed_names)}")
    else:
        actions_by_input = actions_by_name | actions_by_number
        labels = [Text(f"{action} {name}".strip()) for action, name in names.items()]
        listing = Columns([Text("Legal moves:"), *labels], padding=(0, 2))
    # In chess, only the names of pawn moves are cells.
    has_hints = frame.board and frame.board.row_labels and frame.board.style.grid != "checkered"
    hinted_cells = legal_cells if has_hints else ()
    console.print(create_renderer(recording).draw_prompt(prompt.frame, prompt.role, console, hinted_cells), listing)
    while True:
        try:
            text = input(f"Your move, or {QUIT_KEY} to stop: ").strip()
        except EOFError:
            raise ArenaError("the input ended before the game did") from None
        if (name := match_name(text, actions_by_input)) is not None:
            return actions_by_input[name]
        if text.lower() == QUIT_KEY:
            raise GameAborted
        console.print(Text(f"{text!r} is not a legal move: give one of those above."))


def _map_cell_names(board: Board) -> dict[str, Cell]:
    rows = range(board.row_count)
    return {board.name_cell(row, column): (row, column) for row in rows for column in range(board.column_count)}


def _summarize_cells(board: Board, cells: Mapping[str, Cell], names: list[str]) -> list[str]:
    """Return `names` with one phrase in place of the cells, most of which are legal, if that is shorter."""
    legal_names = [name for name in names if name in cells]
    if not board.row_labels or len(legal_names) < 10:
        return names
    illegal_names = [name for name, cell in cells.items() if cell not in board.pieces and name not in legal_names]
    exceptions = f" except {' '.join(illegal_names)}" if illegal_names else ""
    return [f"any empty cell{exceptions} (such as {legal_names[0]})", *(name for name in names if name not in cells)]
