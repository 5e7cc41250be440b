"""Format the commands and options that messages suggest, so that they can be pasted into a POSIX shell."""

import shlex
from collections.abc import Sequence


def format_option(flag: str, value: object) -> str:
    """Return `flag` with `value` quoted, as in `--replace 'Ada Lovelace'`."""
    text = str(value)
    return f"{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def format_command(
    subcommand: str, arguments: Sequence[object] = (), options: Sequence[str] = (), trailing: Sequence[str] = ()
) -> str:
    """Return an `arena` command line.

    Args:
        subcommand: Such as `replay`.
        arguments: Positional arguments. If any positional begins with `-`, they all follow the options and `--`.
        options: Unquoted words, such as `--game=my game.py`.
        trailing: Positional arguments that follow the options.
    """
    leading = [str(argument) for argument in arguments]
    if any(word.startswith("-") for word in (*leading, *trailing)):
        return shlex.join(["arena", subcommand, *options, "--", *leading, *trailing])
    return shlex.join(["arena", subcommand, *leading, *options, *trailing])
