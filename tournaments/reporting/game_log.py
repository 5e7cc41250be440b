"""Format what the players of one stored game printed at each move."""

from collections.abc import Sequence

from arena.runtime.move_log import MoveOutput, PlayerLog
from arena.runtime.recording import Recording
from arena.tournaments.reporting.formatting import format_count
from arena.user_code.tracebacks import make_printable


def format_game_log(logs: Sequence[PlayerLog], recording: Recording | None = None) -> str:
    """Return a heading for each move, with the indented output below it.

    Args:
        logs: The players whose output is included.
        recording: Adds each move's action, and the moves at which nothing was printed.
    """
    texts: dict[tuple[int, str], list[str]] = {}
    labels = {}
    for name, outputs in logs:
        for output in outputs or ():
            labels[output.role] = f"{name} ({output.role})"
            texts.setdefault((output.move, output.role), []).extend(_format_output(output))
    actions = {}
    if recording:
        labels |= {role: recording.get_label(role) for role in recording.game.roles}
        for move, turns in enumerate(recording.turns):
            for role, turn in turns.items():
                remark = " (opening)" if turn.is_opening else f" ({turn.state})" if turn.state else ""
                actions[move, role] = f": {turn.name or turn.action}{remark}"
    lines = []
    for move, role in sorted({**actions, **texts}, key=lambda key: key[0]):
        action = actions.get((move, role), ": no action" if recording else "")
        lines += [f"Move {move + 1}. {labels[role]}{action}", *texts.get((move, role), ())]
    for name, outputs in logs:
        if outputs is None:
            lines.append(f"The output of {name} was not stored: it had reached the ladder's limit in earlier games.")
        elif not outputs:
            lines.append(f"{name} has no stored output in this game.")
    return make_printable("\n".join(lines))


def _format_output(output: MoveOutput) -> list[str]:
    lines = []
    if output.omitted_count:
        lines.append(f"  [the output of {format_count(output.omitted_count, 'earlier decision')} is omitted]")
    if output.game_count > 1:
        lines.append(f"  [printed in one call for {output.game_count:,} games, of which this is slot {output.slot}]")
    return lines + [f"    {line}".rstrip() for line in output.text.expandtabs().strip("\n").splitlines()]
