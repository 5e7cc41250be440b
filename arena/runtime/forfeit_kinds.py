"""Public descriptions of forfeits. A cause itself is private, since it may quote a player's code, files or output."""

import re

# A stored forfeit has only the text of its cause. The first pattern that matches the start of that text applies.
_PHRASES = (
    (r"it (ran out of time|used more than|hung for)", "took too long"),
    (r"(illegal|ambiguous) (action|move)", "gave an illegal move"),
    (r"it needed more than its|MemoryError", "used too much memory"),
    (r"it wrote too much", "wrote too much to disk"),
    (r"it ended its process", "exited or crashed"),
    (r"[\w.<>]+(:| \(|$)", "raised an exception"),
)


def classify_cause(cause: str) -> str:
    """Return a fixed phrase, such as "took too long", for the `cause` of a `Forfeit`."""
    return next((phrase for pattern, phrase in _PHRASES if re.match(pattern, cause)), "failed to give a move")
