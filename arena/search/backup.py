"""Propagating a leaf's value to the root.

A node's value is recomputed from its children at every backup, so several parents can share a node. A node is proven
if a move wins by force, or if all its moves are proven.
"""

import math

import numpy as np
from numpy.typing import NDArray

from arena.jit.decorators import cached_jit, f32, inline_jit
from arena.search.forest import EVALUATED, NO_INDEX, PENDING, PROVEN, Forest
from arena.search.tree import (
    get_path_end,
    is_proven_loss,
    set_estimate,
    set_proof,
)


@inline_jit
def back_up(forest: Forest, leaf_index: int) -> None:
    """End a simulation: update every node of its path, from the leaf to the root."""
    for depth in range(forest.leaves[leaf_index].depth - 1, -1, -1):
        node_index = forest.paths[leaf_index, depth]
        node = forest.nodes[node_index]
        node.pending_count -= 1
        if node.status != PROVEN:
            _update_node(forest, node_index)
    forest.leaves[leaf_index].depth = 0


@inline_jit
def _update_node(forest: Forest, node_index: int) -> None:
    """Prove the node, or set its value to the mean of its estimate and its children's values, weighted by visits."""
    node = forest.nodes[node_index]
    values = forest.values
    is_chance = node.source != node_index
    proven_child = NO_INDEX
    proven_count = 0
    total_weight = f32(node.has_estimate)
    for side in range(values.shape[1]):
        values[node_index, side] = forest.estimates[node_index, side] if node.has_estimate else 0.0
    for edge_index in range(node.first_edge, node.first_edge + node.tried_count):
        child = forest.edges[edge_index].child
        if child == NO_INDEX or forest.nodes[child].status == PENDING:
            continue
        if forest.nodes[child].status == PROVEN and not is_chance:
            proven_count += 1
            if proven_child == NO_INDEX or is_better_proof(forest, child, proven_child, node.side):
                proven_child = child
            if is_proven_loss(forest, child, node.side):
                continue
        weight = 1.0 if is_chance else f32(forest.edges[edge_index].visit_count)
        total_weight += weight
        for side in range(values.shape[1]):
            values[node_index, side] += weight * values[child, side]
    if total_weight > 0.0:  # Otherwise all that it depends on awaits an evaluation.
        node.status = EVALUATED
        for side in range(values.shape[1]):
            values[node_index, side] /= total_weight
    if proven_count == 0:
        return
    if proven_count == node.edge_count or values[proven_child, node.side] >= forest.constants[0].max_payoff:
        set_proof(forest, node_index, values[proven_child], forest.nodes[proven_child].proof_depth + 1)
    elif values[proven_child, node.side] > values[node_index, node.side]:  # The side can always settle for it.
        for side in range(values.shape[1]):
            values[node_index, side] = values[proven_child, side]


@inline_jit
def is_better_proof(forest: Forest, node_index: int, other_index: int, side: int) -> bool:
    """Compare two proven nodes for `side`. Of equal payoffs it prefers an early win and a late loss."""
    value = forest.values[node_index, side]
    if value != forest.values[other_index, side]:
        return bool(value > forest.values[other_index, side])
    extra_depth = forest.nodes[node_index].proof_depth - forest.nodes[other_index].proof_depth
    return bool(extra_depth < 0 if value > 0.0 else extra_depth > 0)


@cached_jit
def apply_evaluations(
    forest: Forest, leaf_indices: NDArray[np.int64], logits: NDArray[np.float32], values: NDArray[np.float32]
) -> None:
    """Store a network's outputs at the leaves, and back them up.

    Args:
        forest: The trees.
        leaf_indices: Shape `[B]`.
        logits: Of each action, shape `[B, action_count]`.
        values: What each side will still gain, shape `[B, S]`. Column 0 is the side to move, and the rest follow it.
    """
    side_count = values.shape[1]
    for row in range(len(leaf_indices)):
        if forest.leaves[leaf_indices[row]].depth == 0:  # Its tree was full.
            continue
        node_index = get_path_end(forest, leaf_indices[row])
        node = forest.nodes[node_index]
        edges = forest.edges[node.first_edge : node.first_edge + node.edge_count]
        max_logit = f32(-math.inf)
        for index in range(len(edges)):
            max_logit = max(max_logit, logits[row, edges[index].action])
        total = 0.0
        for index in range(len(edges)):
            edges[index].prior = math.exp(logits[row, edges[index].action] - max_logit)
            total += edges[index].prior
        for index in range(len(edges)):
            edges[index].prior /= total
        node.has_estimate = 1
        for column in range(side_count):
            side = node.side + column - (side_count if node.side + column >= side_count else 0)
            earned = forest.returns[node_index, side] * forest.constants[0].return_scale
            forest.estimates[node_index, side] = earned + values[row, column]
        back_up(forest, leaf_indices[row])


@cached_jit
def inherit_evaluations(forest: Forest, leaf_indices: NDArray[np.int64]) -> None:
    """Give leaves that the network cannot evaluate their parent's value and a uniform prior, and back them up."""
    for leaf_index in leaf_indices:
        if (depth := forest.leaves[leaf_index].depth) > 1:
            node_index = get_path_end(forest, leaf_index)
            node = forest.nodes[node_index]
            for edge_index in range(node.first_edge, node.first_edge + node.edge_count):
                forest.edges[edge_index].prior = 1.0 / f32(node.edge_count)
            while depth > 2 and not forest.nodes[forest.paths[leaf_index, depth - 2]].has_estimate:
                depth -= 1
            set_estimate(forest, node_index, forest.values[forest.paths[leaf_index, depth - 2]])
        back_up(forest, leaf_index)
