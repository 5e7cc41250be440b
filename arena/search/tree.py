"""Adding nodes to a `Forest`, and following paths in it. Nothing here knows a game: a model supplies each node."""

import numpy as np
from numpy.typing import NDArray

from arena.jit.decorators import f32, inline_jit
from arena.jit.rng import fold_in
from arena.search.forest import CHANCE_SAMPLES, NO_INDEX, PENDING, PROVEN, Forest


@inline_jit
def sample_index(forest: Forest, tree_index: int, count: int) -> int:
    """Return a uniform integer below `count`, from the tree's own random stream."""
    tree = forest.trees[tree_index]
    tree.rng_key = fold_in(tree.rng_key, 0)
    return int(((tree.rng_key >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))


@inline_jit
def sample_fraction(forest: Forest, tree_index: int) -> float:
    """Return a uniform sample from [0, 1)."""
    return f32(sample_index(forest, tree_index, 1 << 24)) / 16777216.0


@inline_jit
def is_proven_loss(forest: Forest, node_index: int, side: int) -> bool:
    if node_index == NO_INDEX or forest.nodes[node_index].status != PROVEN:
        return False
    return bool(forest.values[node_index, side] <= -forest.constants[0].max_payoff)


@inline_jit
def begin_simulation(forest: Forest, leaf_index: int, tree_index: int) -> None:
    """Start a path at the root."""
    leaf = forest.leaves[leaf_index]
    leaf.tree = tree_index
    leaf.depth = 0
    forest.trees[tree_index].simulation_count += 1
    extend_path(forest, leaf_index, tree_index * forest.constants[0].node_capacity)


@inline_jit
def get_path_end(forest: Forest, leaf_index: int) -> int:
    return int(forest.paths[leaf_index, forest.leaves[leaf_index].depth - 1])


@inline_jit
def extend_path(forest: Forest, leaf_index: int, node_index: int) -> None:
    leaf = forest.leaves[leaf_index]
    forest.paths[leaf_index, leaf.depth] = node_index
    forest.nodes[node_index].pending_count += 1
    leaf.depth += 1


@inline_jit
def find_free_node(forest: Forest, tree_index: int, action_count: int) -> int:
    """Return the index that the tree's next node will have, or `NO_INDEX` if the tree is full."""
    constants = forest.constants[0]
    tree = forest.trees[tree_index]
    if tree.node_count + 2 > constants.node_capacity:
        return NO_INDEX
    if tree.edge_count + action_count + CHANCE_SAMPLES > constants.edge_capacity:
        return NO_INDEX
    return int(tree_index * constants.node_capacity + tree.node_count)


@inline_jit
def can_skip_evaluation(forest: Forest, leaf_index: int, action_count: int) -> bool:
    """Return whether the leaf's new node has a single move, and the tree has spare room for the node after it."""
    leaf = forest.leaves[leaf_index]
    tree = forest.trees[leaf.tree]
    constants = forest.constants[0]
    return bool(
        forest.nodes[get_path_end(forest, leaf_index)].edge_count == 1
        and tree.node_count + constants.simulations - tree.simulation_count + 3 <= constants.node_capacity
        and leaf.depth + 2 <= forest.paths.shape[1]
        and find_free_node(forest, leaf.tree, action_count) != NO_INDEX
    )


@inline_jit
def _allocate_node(forest: Forest, tree_index: int) -> int:
    constants = forest.constants[0]
    tree = forest.trees[tree_index]
    node_index = tree_index * constants.node_capacity + tree.node_count
    tree.node_count += 1
    node = forest.nodes[node_index]
    node.first_edge = tree_index * constants.edge_capacity + tree.edge_count
    node.edge_count = 0
    node.tried_count = 0
    node.visit_count = 0
    node.source = node_index
    node.role = 0
    node.side = 0
    node.status = PENDING
    node.proof_depth = 0
    node.pending_count = 0
    node.has_estimate = 0
    for side in range(forest.values.shape[1]):
        forest.values[node_index, side] = 0.0
    return int(node_index)


@inline_jit
def add_root(forest: Forest, leaf_index: int, tree_index: int) -> int:
    """Empty the tree, and return its new root, which is the whole path of the leaf."""
    tree = forest.trees[tree_index]
    tree.node_count = 0
    tree.edge_count = 0
    root_index = _allocate_node(forest, tree_index)
    begin_simulation(forest, leaf_index, tree_index)
    tree.simulation_count = 0
    return root_index


@inline_jit
def add_child(forest: Forest, leaf_index: int, is_random: bool) -> int:
    """Add the node of `find_free_node` at the leaf's edge. If the move `is_random`, put a chance node before it."""
    leaf = forest.leaves[leaf_index]
    parent_index = get_path_end(forest, leaf_index)
    child_index = _allocate_node(forest, leaf.tree)
    if is_random and forest.nodes[parent_index].source == parent_index:
        chance_index = _allocate_node(forest, leaf.tree)
        forest.nodes[chance_index].source = parent_index
        for _ in range(CHANCE_SAMPLES):
            _add_edge(forest, leaf.tree, chance_index, forest.edges[leaf.edge].action)
        link_child(forest, leaf_index, chance_index)
        leaf.edge = forest.nodes[chance_index].first_edge
        forest.edges[leaf.edge].visit_count = 1
        forest.nodes[chance_index].visit_count = 1
        forest.nodes[chance_index].tried_count = 1
    link_child(forest, leaf_index, child_index)
    return child_index


@inline_jit
def link_child(forest: Forest, leaf_index: int, node_index: int) -> None:
    """Make a node the child of the leaf's edge, and the end of its path."""
    forest.edges[forest.leaves[leaf_index].edge].child = node_index
    extend_path(forest, leaf_index, node_index)


@inline_jit
def _add_edge(forest: Forest, tree_index: int, node_index: int, action: int) -> None:
    node = forest.nodes[node_index]
    edge = forest.edges[node.first_edge + node.edge_count]
    edge.action = action
    edge.child = NO_INDEX
    edge.visit_count = 0
    edge.prior = 1.0
    node.edge_count += 1
    forest.trees[tree_index].edge_count += 1


@inline_jit
def add_moves(forest: Forest, leaf_index: int, role: int, side: int, mask: NDArray[np.int8]) -> None:
    """Give the leaf's new node the role that is to move, and an edge for each action of `mask`."""
    tree_index = forest.leaves[leaf_index].tree
    node_index = get_path_end(forest, leaf_index)
    node = forest.nodes[node_index]
    node.role = role
    node.side = side
    node.first_edge = tree_index * forest.constants[0].edge_capacity + forest.trees[tree_index].edge_count
    for action in range(len(mask)):
        if mask[action]:
            _add_edge(forest, tree_index, node_index, action)


@inline_jit
def set_proof(forest: Forest, node_index: int, payoffs: NDArray[np.float32], proof_depth: int) -> None:
    """Record that best play from a node ends the game in `proof_depth` moves, with `payoffs`, shape `[S]`."""
    forest.nodes[node_index].status = PROVEN
    forest.nodes[node_index].proof_depth = proof_depth
    for side in range(len(payoffs)):
        forest.values[node_index, side] = payoffs[side]


@inline_jit
def set_estimate(forest: Forest, node_index: int, payoffs: NDArray[np.float32]) -> None:
    """Record a node's own evaluation, shape `[S]`."""
    forest.nodes[node_index].has_estimate = 1
    for side in range(len(payoffs)):
        forest.estimates[node_index, side] = payoffs[side]
