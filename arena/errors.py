"""The exception for invalid input, and helpers that format its messages."""

import difflib
from collections.abc import Iterable


class ArenaError(ValueError):
    """Invalid usage or input. The message names the cause. The command line prints it and exits with status 2."""


class GameAborted(Exception):
    """A human player quit before the game ended."""


def match_name(name: object, known_names: Iterable[str]) -> str | None:
    """Return the known name that equals `name`, or else the only one that differs from it just in case, or None."""
    matches = [candidate for candidate in known_names if candidate.lower() == str(name).lower()]
    if str(name) in matches:
        return str(name)
    return matches[0] if len(set(matches)) == 1 else None


def suggest_name(name: object, known_names: Iterable[str]) -> str:
    """Return a "did you mean" suffix for an error message, or "" if no known name is similar."""
    name_by_lowercase = {candidate.lower(): candidate for candidate in known_names}
    matches = difflib.get_close_matches(str(name).lower(), name_by_lowercase, n=1, cutoff=0.5)
    return f": did you mean {name_by_lowercase[matches[0]]!r}?" if matches else ""


def make_unknown_name_error(kind: str, name: object, known_names: Iterable[str]) -> ArenaError:
    """Return the error for a `name` that is not in `known_names`, with the closest match or else all choices."""
    choices = list(known_names)
    hint = suggest_name(name, choices) or f": choose from {', '.join(choices) or 'nothing'}"
    return ArenaError(f"unknown {kind} {name!r}{hint}")


def raise_if_errors(errors: Iterable[object]) -> None:
    """Raise one ArenaError with a line for each of `errors`, unless there are none."""
    if lines := [str(error) for error in errors]:
        raise ArenaError("\n".join(lines))
