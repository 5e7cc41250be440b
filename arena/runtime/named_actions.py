"""Convert the names that a player returns into actions."""

from collections.abc import Callable, Mapping

import numpy as np

from arena.errors import ArenaError
from arena.runtime.action_codecs import ActionCodec, FlatActions
from arena.type_aliases import Action
from arena.view import View

_MAX_LISTED_NAMES = 256  # A chess position has at most 218 legal moves.
_MAX_QUOTED_LENGTH = 60


class ActionNameError(ArenaError):
    """A returned name does not identify exactly one legal action."""


def resolve_action(action: Action, view: View) -> Action:
    """Return the legal action of a single-game `view` that `action` names, or `action` itself if it is not a name.

    Surrounding whitespace is ignored. Case is significant: in chess, `bxc3` and `Bxc3` are different moves.

    Raises:
        ActionNameError: No legal action has that name, or several do.
    """
    if not isinstance(action, str) or not (action_names := view.action_names):
        return action
    return find_named_action(action, action_names, lambda: view.get_description().aliases)


def find_named_action(
    action: str, action_names: Mapping[int, str], get_aliases: Callable[[], Mapping[str, int]]
) -> int:
    """Return the key of `action_names` whose name or alias is `action`, or raise ActionNameError."""
    name = action.strip()
    matches = [legal_action for legal_action, legal_name in action_names.items() if legal_name.strip() == name]
    if len(matches) == 1:
        return matches[0]
    if not matches and (aliased_action := get_aliases().get(name)) is not None:
        return aliased_action
    legal_names = list(action_names.values())
    listing = ", ".join(map(repr, legal_names[:_MAX_LISTED_NAMES]))
    if len(legal_names) > _MAX_LISTED_NAMES:
        listing += f" and {len(legal_names) - _MAX_LISTED_NAMES:,} more"
    quoted = repr(str(action)[:_MAX_QUOTED_LENGTH])
    problem = f"illegal action {quoted}"
    if matches:
        problem = f"ambiguous action {quoted}, which names the actions {', '.join(map(str, matches))}"
    raise ActionNameError(f"{problem}: the legal names were {listing}")


def contains_names(actions: Action, game_count: int) -> bool:
    """Return whether `actions` is a sequence of `game_count` actions, of which at least one is a name."""
    if isinstance(actions, np.ndarray):
        if actions.dtype.kind not in "UOT" or actions.ndim != 1:
            return False
    elif not isinstance(actions, list | tuple):
        return False
    return len(actions) == game_count and any(issubclass(item_type, str) for item_type in set(map(type, actions)))


def resolve_actions(actions: Action, view: View) -> Action:
    """Apply `resolve_action` to each game of a batched `view`."""
    if not contains_names(actions, len(view.slot)):
        return actions
    return np.array(list(map(resolve_action, actions, view.split(), strict=True)))


def parse_named_actions(actions: Action, view: View, codec: ActionCodec) -> tuple[FlatActions, dict[int, Exception]]:
    """Return the flat actions of a batched `view`, and the error of each game whose action is invalid, by index."""
    flat_actions: FlatActions = np.zeros((len(actions), *codec.shape), codec.dtype)
    errors: dict[int, Exception] = {}
    for index, game_view in enumerate(view.split()):
        try:
            flat_actions[index] = codec.parse_action(resolve_action(actions[index], game_view))
        except ArenaError as error:
            errors[index] = error
    return flat_actions, errors
