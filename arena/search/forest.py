"""The memory of a batch of search trees."""

from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from arena.errors import ArenaError

# The values of a node's `status`.
PENDING = 0
EVALUATED = 1
PROVEN = 2

NO_INDEX = -1
CHANCE_SAMPLES = 32
"""The maximum number of sampled outcomes of one move that has a chance event."""
MAX_DEPTH = 256
_NODES_PER_SIMULATION = 2  # Forced moves and chance events add nodes that need no evaluation.
_MAX_MEAN_EDGES = 512  # A tree stops growing if its nodes have more legal actions than this on average.

TREE = np.dtype(
    [("rng_key", np.uint64), ("node_count", np.int32), ("edge_count", np.int32), ("simulation_count", np.int32)],
    align=True,
)
NODE = np.dtype(
    [
        ("first_edge", np.int32),
        ("edge_count", np.int32),
        ("tried_count", np.int32),  # The edges that have been visited come first.
        ("visit_count", np.int32),  # The sum over its edges.
        ("source", np.int32),  # The node that has its game state: itself, or the parent of a chance node.
        ("role", np.int16),  # The index of the role that is to move.
        ("side", np.int16),
        ("status", np.int16),
        ("proof_depth", np.int16),  # If it is proven, the number of moves to the end of the game.
        ("pending_count", np.int16),  # Simulations that have passed through it and await an evaluation.
        ("has_estimate", np.int16),
        ("depth", np.int32),  # Its distance from the root, if the model looks for transpositions.
    ]
)
EDGE = np.dtype([("action", np.int32), ("child", np.int32), ("visit_count", np.int32), ("prior", np.float32)])
LEAF = np.dtype([("tree", np.int32), ("depth", np.int32), ("edge", np.int32)])
"""One simulation in progress: the length of its path, and the edge that it expands."""
CONSTANTS = np.dtype(
    [
        ("node_capacity", np.int32),
        ("edge_capacity", np.int32),
        ("simulations", np.int32),
        ("has_priors", np.int32),  # Whether a network evaluates the leaves.
        ("is_training", np.int32),  # If so, a search samples moves at the root, and goes on when its move is forced.
        ("exploration", np.float32),
        ("max_payoff", np.float32),  # A side cannot do better. Infinite if payoffs are returns.
        ("return_scale", np.float32),  # 0 if payoffs are results.
    ]
)


class Forest(NamedTuple):
    """`T` trees in flat arrays. Tree `t` has the nodes from `t * node_capacity`, and its root is the first.

    A value is the expected final payoff of each of the `S` sides. `L` simulations can be in progress at once.

    Attributes:
        constants: One `CONSTANTS` record.
        trees: `TREE` records, shape `[T]`.
        nodes: `NODE` records, shape `[T * node_capacity]`.
        edges: `EDGE` records, shape `[T * edge_capacity]`.
        values: Each node's value after the search so far, shape `[T * node_capacity, S]`.
        estimates: Each node's own evaluation, of the same shape.
        returns: The rewards from the start of the game to each node, of the same shape.
        leaves: `LEAF` records, shape `[L]`.
        paths: The nodes from the root to each leaf, shape `[L, max_depth]`.
    """

    constants: NDArray[Any]
    trees: NDArray[Any]
    nodes: NDArray[Any]
    edges: NDArray[Any]
    values: NDArray[np.float32]
    estimates: NDArray[np.float32]
    returns: NDArray[np.float32]
    leaves: NDArray[Any]
    paths: NDArray[np.int32]


class TreeSize(NamedTuple):
    """The dimensions of one tree. `state_bytes` is the size of what a model stores for each node."""

    simulations: int
    wave_size: int
    action_count: int
    side_count: int
    state_bytes: int

    @property
    def node_capacity(self) -> int:
        return _NODES_PER_SIMULATION * (self.simulations + 1)

    @property
    def edge_capacity(self) -> int:
        edges_per_simulation = _NODES_PER_SIMULATION * min(self.action_count, _MAX_MEAN_EDGES) + CHANCE_SAMPLES
        return self.simulations * edges_per_simulation + 2 * self.action_count

    @property
    def byte_count(self) -> int:
        node_bytes = NODE.itemsize + 3 * 4 * self.side_count + self.state_bytes
        return self.node_capacity * node_bytes + self.edge_capacity * EDGE.itemsize + 4 * self.wave_size * MAX_DEPTH

    def check_fits(self) -> None:
        """Raise ArenaError if one tree could need more than the free memory."""
        available_bytes = min(psutil.virtual_memory().available, EDGE.itemsize * np.iinfo(np.int32).max)
        if self.byte_count > available_bytes:
            raise ArenaError(
                f"a search of {self.simulations:,} simulations needs up to {self.byte_count / 1e9:,.1f} GB in this "
                f"game, and {available_bytes / 1e9:,.1f} GB is available: lower simulations"
            )


def allocate_forest(size: TreeSize, tree_count: int) -> Forest:
    """Return uninitialised memory, whose pages cost nothing until a tree grows into them."""
    value_shape = (tree_count * size.node_capacity, size.side_count)
    leaf_count = tree_count * size.wave_size
    constants = np.zeros(1, CONSTANTS)
    constants["node_capacity"] = size.node_capacity
    constants["edge_capacity"] = size.edge_capacity
    constants["simulations"] = size.simulations
    return Forest(
        constants=constants,
        trees=np.zeros(tree_count, TREE),
        nodes=np.empty(tree_count * size.node_capacity, NODE),
        edges=np.empty(tree_count * size.edge_capacity, EDGE),
        values=np.empty(value_shape, np.float32),
        estimates=np.empty(value_shape, np.float32),
        returns=np.empty(value_shape, np.float32),
        leaves=np.empty(leaf_count, LEAF),
        paths=np.empty((leaf_count, min(size.node_capacity, MAX_DEPTH)), np.int32),
    )
