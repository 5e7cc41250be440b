"""Write a game of chess in Portable Game Notation."""

import re
import textwrap
from collections.abc import Iterator

from arena.runtime.match_result import FORFEIT, MOVE_LIMIT
from arena.runtime.match_runner import SUBSTITUTE_STATE
from arena.runtime.recording import Recording
from arena.user_code.tracebacks import make_printable

_STANDARD_FEN = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"
_RESULTS = {"win": "1-0", "loss": "0-1", "draw": "1/2-1/2"}
_TERMINATIONS = {FORFEIT: "rules infraction", MOVE_LIMIT: "adjudication", "": "unterminated"}
_LINE_WIDTH = 79
_NO_BREAK = "\0"


def format_pgn(recording: Recording) -> str:
    """Return a recording whose boards have a `fen`, and whose turns are named in standard algebraic notation."""
    board = recording.frames[0].board
    white_side = board.style.side_colors.index("white")
    white, black = (recording.game.entry_roles[side] for side in (white_side, 1 - white_side))
    result = _RESULTS[recording.get_outcome(recording.game.resolve_role(white))] if recording.reason else "*"
    round_match = re.match(r"round (\d+)", recording.caption, re.IGNORECASE)
    tags = {
        "Event": recording.game.name,
        "Site": "?",
        "Date": "????.??.??",
        "Round": round_match[1] if round_match else "?",
        "White": recording.get_name(white),
        "Black": recording.get_name(black),
        "Result": result,
        "Termination": _TERMINATIONS.get(recording.reason, "normal"),
    }
    if board.fen != _STANDARD_FEN:
        tags |= {"SetUp": "1", "FEN": board.fen}
        if _is_chess960(board.fen):
            tags["Variant"] = "Chess960"
    header = "".join(f'[{name} "{_escape_tag(value)}"]\n' for name, value in tags.items())
    tokens = [*_list_move_tokens(recording), result]
    movetext = textwrap.fill(" ".join(tokens), _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return f"{header}\n{movetext.replace(_NO_BREAK, ' ')}\n\n"


def _list_move_tokens(recording: Recording) -> Iterator[str]:
    """The moves that `random` made after a forfeit are omitted, since the game was decided without them."""
    needs_number = True
    moves = zip(recording.frames, recording.turns, strict=False)
    for frame, turn in ((frame, turn) for frame, turns in moves for turn in turns.values()):
        if turn.state == SUBSTITUTE_STATE:
            break
        _, color, *_, move_number = frame.board.fen.split()
        if color == "w" or needs_number:
            yield f"{move_number}{'.' if color == 'w' else '...'}{_NO_BREAK}{turn.name}"
        else:
            yield turn.name
        needs_number = turn.is_opening
        if turn.is_opening:
            yield "{book}"
    if recording.reason == FORFEIT:
        yield "{" + re.sub(r"[{}%]", " ", recording.explanation) + "}"


def _escape_tag(value: str) -> str:
    return re.sub(r'(["\\])', r"\\\1", make_printable(value).replace("\n", " "))


def _is_chess960(fen: str) -> bool:
    """Return whether a side may castle although its king or its rooks are not on their usual squares."""
    placement, _, castling = fen.split()[:3]
    rows = [re.sub(r"\d", lambda digit: "." * int(digit[0]), row).lower() for row in placement.split("/")]
    patterns = {"k": "....k..r", "q": "r...k..."}
    return any(
        not re.fullmatch(patterns.get(right.lower(), ""), rows[-1 if right.isupper() else 0])
        for right in castling.strip("-")
    )
