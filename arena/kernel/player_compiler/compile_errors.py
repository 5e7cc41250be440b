"""Summarizes a Numba error in a user's function as one sentence, with the user's line."""

import dis
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType

from arena.errors import ArenaError, suggest_name
from arena.user_code.tracebacks import is_arena_path, is_installed_path

_MAX_REASON_LENGTH = 120


def make_compile_error(error: Exception, function: FunctionType, view_field_names: Sequence[str]) -> ArenaError:
    """Return the error to show for Numba's `error`, which it raised while compiling `function`."""
    message = re.sub(r"\x1b\[\d*m", "", str(error))  # Remove terminal colours.
    filename, line = _find_source_location(message, function)
    reason = _summarize_message(message, view_field_names) or type(error).__name__
    return ArenaError(f"{function.__name__} cannot be compiled: {reason} ({Path(filename).name}, line {line})")


def _find_source_location(message: str, function: FunctionType) -> tuple[str, int]:
    """Return the first location in `message` that is in the user's code, or else the first line of `function`."""
    locations = re.findall(r'File "(.+?)", line (\d+):', message) + re.findall(r"from (.+) \((\d+)\)", message)
    user_locations = (
        (filename, int(line))
        for filename, line in locations
        if not is_arena_path(str(Path(filename).resolve())) and not is_installed_path(filename)
    )
    filename, line = next(user_locations, (function.__code__.co_filename, function.__code__.co_firstlineno))
    if undefined := re.search(r"name '(\w+)' is not defined", message):  # Numba gives no line for this error.
        for instruction in dis.get_instructions(function):
            if instruction.argval == undefined[1] and instruction.positions:
                return filename, instruction.positions.lineno or line
    return filename, line


def _summarize_message(message: str, view_field_names: Sequence[str]) -> str:
    for pattern, format_reason in _list_error_patterns(view_field_names):
        if match := re.search(pattern, message):
            return format_reason(match)
    lines = (line for line in message.splitlines() if line.strip() and not line.startswith("Failed in"))
    return next(lines, "").partition(". Raised")[0][:_MAX_REASON_LENGTH]


def _list_error_patterns(view_field_names: Sequence[str]) -> list[tuple[str, Callable[[re.Match[str]], str]]]:
    """Return regular expressions for Numba's messages, in order of priority, each with its replacement."""
    return [
        (
            r"Unknown attribute '(\w+)' of type View",
            lambda match: f"a compiled view has no {match[1]!r}{suggest_name(match[1], view_field_names)}",
        ),
        (r"[\w. ]+ is not supported in compiled code", lambda match: match[0].strip()),
        (r"Unknown attribute '(\w+)'", lambda match: f"{match[1]!r} is unknown here"),
        (r"name '(\w+)' is not defined", lambda match: f"{match[1]} is not defined"),
        (
            r"Untyped global name '(\w+)'",
            lambda match: f"{match[1]} is not a number, IntEnum, tuple, contiguous array or supported function",
        ),
        (r">>> set_item\(", lambda _: "a vector or a global cannot be changed: make a new one"),
        (r">>> update_in_place\(", lambda _: "a vector cannot be changed in place: write `a = a + b`, not `a += b`"),
        (r"[Cc]an't unify return type", lambda _: "it should return the same types on every path"),
        (r"Cannot unify .* for '(\w+)", lambda match: f"{match[1]} should hold values of one type"),
        (r">>> |Invalid use of", lambda _: "an operator or a function does not take these arguments in compiled code"),
    ]
