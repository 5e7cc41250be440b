"""The syntax of a positions file: on each line the actions from the start, and optionally `;` and acceptable ones."""

import re
from pathlib import Path
from typing import NamedTuple

from arena.errors import ArenaError

MAX_POSITIONS = 100_000
MAX_FILE_MEGABYTES = 64

_COMMENT_START = re.compile(r"(?:^|\s)#")
_TOKEN = re.compile(r'"[^"]*"|;|(?:\([^()]*\)|[^\s,;])+')
_NUMBERS_ONLY = re.compile(r"[0-9\s;]*")
_MOVE_NUMBER = re.compile(r"^\d+\.+(?!\d)")  # As in `1. e4 e5 2.Nf3`.


class PositionLine(NamedTuple):
    """One line of a positions file, as tokens. A quoted token keeps its quotation marks."""

    line_number: int
    action_tokens: list[str]
    answer_tokens: list[str]


def read_position_lines(path: Path) -> list[PositionLine]:
    """Return the lines of `path` that are neither blank nor comments.

    Raises:
        ArenaError: The file is unreadable, too large or empty, or a line has several semicolons.
    """
    try:
        if path.stat().st_size > MAX_FILE_MEGABYTES << 20:
            raise ArenaError(f"{path} is over the limit of {MAX_FILE_MEGABYTES} MB")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ArenaError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise ArenaError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise ArenaError(f"{path} is not UTF-8 text: save it as UTF-8")
    lines: list[PositionLine] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if not (tokens := _split_tokens(line)):
            continue
        if tokens.count(";") > 1:
            raise ArenaError(f"{path}, line {line_number}: it has more than one `;`. Separate actions with spaces")
        if len(lines) == MAX_POSITIONS:
            raise ArenaError(f"{path} is over the limit of {MAX_POSITIONS:,} positions")
        split_index = tokens.index(";") if ";" in tokens else len(tokens)
        lines.append(PositionLine(line_number, tokens[:split_index], tokens[split_index + 1 :]))
    if not lines:
        raise ArenaError(f"{path} holds no positions")
    return lines


def _split_tokens(line: str) -> list[str]:
    if "#" in line:
        line = _COMMENT_START.split(line, maxsplit=1)[0]
    if _NUMBERS_ONLY.fullmatch(line):
        tokens = line.replace(";", " ; ").split()
    else:
        tokens = [action for token in _TOKEN.findall(line) if (action := _MOVE_NUMBER.sub("", token))]
    while tokens and tokens[-1] == ";":  # A spreadsheet's empty cells.
        tokens.pop()
    return tokens
