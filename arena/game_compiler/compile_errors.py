"""Summarizes a Numba error in a game's rules as one sentence, with the user's line."""

import dis
import re
from collections.abc import Sequence
from pathlib import Path
from types import CodeType

from arena.errors import ArenaError
from arena.game_compiler.definition import RULE_PARAMETERS
from arena.game_compiler.translation import make_compile_error

_MAX_REASON_LENGTH = 160
_SUPPORTED_VALUES = "a number, a string, a tuple, a list, an array or a function of the game"
# Regular expressions for Numba's messages, in order of priority, each with the template of its replacement.
_ERROR_PATTERNS = (
    (rf"name '({'|'.join(RULE_PARAMETERS)})' is not defined", r"\1 is not defined: call it as CLASS_NAME.\1"),
    (r"name '(\w+)' is not defined", r"\1 is not defined"),
    (r">>> (\w+)\(Rng", r"rng.\1 does not take these arguments: it draws one value at a time"),
    (r">>> exception_match", "only a bare `except` or `except Exception` is supported"),
    (r"Untyped global name '(\w+)'", rf"\1 is not {_SUPPORTED_VALUES}"),
    (
        r"Unknown attribute '(\w+)' of type Module\(<module 'rules'",
        r"`rules` has no setting \1 that is a number, a string or a list",
    ),
    (r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'", r"\2.\1 does not exist, or is not supported"),
    (
        r"Unknown attribute '(\w+)' of type Rng",
        r"`rng` has no \1: it has random, integers, uniform, normal, choice and shuffle",
    ),
    (r"Unknown attribute '(\w+)' of type (\w+)", r"\2 has no attribute \1 in compiled code"),
    (
        r">>> setitem\(readonly ",
        "this array is read-only: only `reset` and `step` change `state`, and a global is constant",
    ),
    (r">>> [gs]etitem\([^\n]*\), [^\n,]*float\d+", "an index must be an integer, not a float"),
    (
        r">>> getitem\((Tuple|LiteralList)",
        "the items of a sequence with a variable index must have one type and length",
    ),
    (r"[Cc]an't unify return type", "the function should return the same type on every path"),
    (r"Cannot unify .* for '(\w+)", r"\1 should hold values of one type"),
    (r">>> (\w+)\(([^\n]*)\)", r"\1 does not take (\2) in compiled code"),
    (r"(missing a required argument: '\w+'|too many positional arguments)", r"a call is invalid: \1"),
    (r"[Ii]nt value is too large", "an integer does not fit in 64 bits"),
)


def summarize_compile_error(error: Exception, game_name: str, code_objects: Sequence[CodeType]) -> ArenaError | None:
    """Return the error to show for Numba's `error`, or None if it points at none of the game's `code_objects`."""
    message = re.sub(r"\x1b\[\d*m", "", str(error))  # Remove terminal colours.
    if not (location := _find_source_location(message, code_objects)):
        return None
    return make_compile_error(game_name, _summarize_message(message)[:_MAX_REASON_LENGTH], *location)


def _find_source_location(message: str, code_objects: Sequence[CodeType]) -> tuple[str, int] | None:
    for pattern, opname in ((r"name '(\w+)' is not defined", "LOAD_GLOBAL"), (r"no attribute '(\w+)'", "LOAD_ATTR")):
        if undefined := re.search(pattern, message):  # Numba gives no line for these errors.
            for code in code_objects:
                for instruction in dis.get_instructions(code):
                    if (instruction.opname, instruction.argval) == (opname, undefined[1]):
                        return code.co_filename, instruction.line_number or code.co_firstlineno
    game_files = {
        Path(code.co_filename).resolve()
        for code in code_objects
        if Path(code.co_filename).parent != Path(__file__).parent
    }
    locations = re.findall(r'File "(.+?)", line (\d+):', message) + re.findall(r"(?:from|at) (.+) \((\d+)\)", message)
    return next(((file, int(line)) for file, line in locations if Path(file).resolve() in game_files), None)


def _summarize_message(message: str) -> str:
    for pattern, template in _ERROR_PATTERNS:
        if match := re.search(pattern, message):
            return match.expand(template)
    lines = (line for line in message.splitlines() if line.strip() and not line.startswith("Failed in"))
    return next(lines, "").partition(". Raised")[0]
