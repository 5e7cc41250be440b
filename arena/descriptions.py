"""The text and the action names of a view, which are computed only when a player reads them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from arena.type_aliases import ActionMask

DESCRIBING_LOCK = threading.RLock()
"""Held during each call to a `DescribeFn`, which in a player's host is an exchange with the arena."""


class Description(NamedTuple):
    """One game as one role may observe it, in words.

    Attributes:
        text: The position. If None, `View.text` is formatted from the observation.
        action_names: The names of legal actions. An action with no name, or an empty one, is named by its number.
        aliases: Other names that a player may return, with their actions.
        error: Why the game could not be described, if it raised an exception.
    """

    text: str | None = None
    action_names: Mapping[int, str] = {}
    aliases: Mapping[str, int] = {}
    error: str = ""


type DescribeFn = Callable[[Sequence[int]], Sequence[Description]]
"""Returns the description of each game at the given indices of a batched view."""


class LazyDescriptions:
    """The descriptions of a batched view's games, each computed when it is first read.

    `describe_fn` reads the running games. So its owner keeps a weak reference to this object, and calls `detach` before
    the games change if a player still holds the view.
    """

    __slots__ = ("__weakref__", "_describe_fn", "_descriptions", "_game_count")

    def __init__(self, describe_fn: DescribeFn, game_count: int) -> None:
        self._describe_fn: DescribeFn | None = describe_fn
        self._game_count = game_count
        self._descriptions: dict[int, Description] = {}

    def __getitem__(self, index: int) -> Description:
        self._compute_missing([index])
        return self._descriptions[index]

    def __getstate__(self) -> object:
        self.detach()
        return super().__getstate__()

    def detach(self) -> None:
        """Compute every remaining description, and never call `describe_fn` again."""
        self._compute_missing(range(self._game_count))
        self._describe_fn = None

    def _compute_missing(self, indices: Sequence[int]) -> None:
        with DESCRIBING_LOCK:
            if self._describe_fn and (missing := [index for index in indices if index not in self._descriptions]):
                self._descriptions.update(zip(missing, self._describe_fn(missing), strict=True))


def list_legal_actions(action_space: Space[Any], action_mask: ActionMask) -> list[int]:
    """Return the actions that one game's `action_mask` allows, or an empty list unless `action_space` is Discrete."""
    if not isinstance(action_space, Discrete):
        return []
    indices = np.arange(action_space.n) if action_mask is None else np.flatnonzero(action_mask)
    legal_actions: list[int] = (indices + action_space.start).tolist()
    return legal_actions
