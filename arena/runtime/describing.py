"""Obtain a `Description` from any game, without revealing what the role may not observe."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from arena.descriptions import Description, list_legal_actions
from arena.game import Batch, Frame, Game, Slots
from arena.runtime.pytree import index_tree
from arena.runtime.snapshots import restore_batch
from arena.type_aliases import ActionMask
from arena.user_code.tracebacks import describe_game_error
from arena.view import Snapshots

DESCRIPTION_FAILURE = "the game failed to describe a position"


def describe_games(
    game: Game,
    batch: Batch,
    role: str,
    slots: Slots,
    action_space: Space[Any],
    masks: ActionMask,
    indices: Sequence[int],
) -> list[Description]:
    """Describe the games in `slots[indices]` to `role`. `masks` has a row for each of `slots`."""
    return [
        describe_game(game, batch, role, int(slots[index]), list_legal_actions(action_space, index_tree(masks, index)))
        for index in indices
    ]


def describe_snapshot(snapshots: Snapshots, role: str, legal_actions: Sequence[int]) -> Description:
    """Describe the only game of `snapshots` to `role`."""
    batch = restore_batch(snapshots.game, snapshots.rules, snapshots.states, np.zeros(1, np.uint64))
    return describe_game(snapshots.game, batch, role, 0, legal_actions)


def describe_game(game: Game, batch: Batch, role: str, slot: int, legal_actions: Sequence[int]) -> Description:
    """Describe the game in `slot` to `role`."""
    try:
        if description := batch.describe(role, slot, legal_actions):
            return description
        action_names = {action: str(batch.name_action(role, action, slot) or "") for action in legal_actions}
        return Description(_draw_text(game, batch, role, slot), action_names)
    except Exception as error:
        return Description(error=f"{DESCRIPTION_FAILURE}: {describe_game_error(error)}")


def _draw_text(game: Game, batch: Batch, role: str, slot: int) -> str | None:
    """Return the text of `Batch.draw`, or None if it has none or may show hidden information."""
    if type(game).open_for_rendering is not Game.open_for_rendering:  # Only the batch from that method can draw.
        return None
    frame = batch.draw(slot, picture=False, role=role)
    if not isinstance(frame, Frame) or not frame.text:
        return None
    # A `draw` that ignores `role` gives the spectator's text.
    if not game.perfect_information and frame.text == batch.draw(slot, picture=False).text:
        return None
    return str(frame.text)
