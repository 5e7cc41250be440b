"""The interface between the search and a game's rules, and between the search and a network."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from arena.search.forest import Forest
from arena.type_aliases import Observation
from arena.view import RoleEncoding

MAX_ROLLOUT_MOVES = 1000
"""A longer rollout is scored as it stands."""


class Roots(NamedTuple):
    """The positions of `B` searches.

    Attributes:
        states: Snapshots from `Batch.get_state`, shape `[B, ...]`.
        returns: Each side's rewards so far, shape `[B, side_count]`.
        roles: The index of the role that searches, which must be to move, shape `[B]`.
        rng_keys: Shape `[B]`.
    """

    states: NDArray[Any]
    returns: NDArray[np.float32]
    roles: NDArray[np.int64]
    rng_keys: NDArray[np.uint64]


class LeafGroup(NamedTuple):
    """Leaves in which one role is to move, and that role's observation of each."""

    role: str
    leaf_indices: NDArray[np.int64]
    observation: Observation


class Evaluator(Protocol):
    """A network at the leaves. It observes in `encoding`, and evaluates the positions in which one of `roles` moves."""

    @property
    def encoding(self) -> RoleEncoding: ...

    @property
    def roles(self) -> Collection[str]: ...

    def evaluate_leaves(self, groups: Sequence[LeafGroup]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the logits and the values of the groups' leaves, in order, as `apply_evaluations` takes them."""


class GameModel(Protocol):
    """Expands leaves by a game's rules. In a simultaneous move the roles choose in turn, the searching one first."""

    @property
    def state_bytes(self) -> int:
        """An estimate of the memory that it needs for each node."""

    def add_roots(self, forest: Forest, roots: Roots) -> list[LeafGroup]:
        """Start a tree at each of `roots`. Return the leaves that await a network."""

    def grow_trees(self, forest: Forest) -> list[LeafGroup] | None:
        """Start the next simulations. Return the leaves that await a network, or None if every search is over."""
