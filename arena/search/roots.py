"""What finished searches say about their roots: the best move, and the targets from which a network learns."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.jit.decorators import cached_jit, f32, inline_jit
from arena.search.backup import is_better_proof
from arena.search.forest import NO_INDEX, PENDING, PROVEN, Forest
from arena.search.tree import is_proven_loss, sample_fraction


class SearchTargets(NamedTuple):
    """The result of `B` searches, for training. A value is the expected final payoff of each of the `S` sides.

    Attributes:
        policies: The prior, improved by the search, shape `[B, action_count]`. All 0 where every move loses.
        values: The value under that policy, shape `[B, S]`.
        actions: A sample of that policy, shape `[B]`.
        action_values: The value after that action, shape `[B, S]`.
        is_proven: Whether `values` is exact, shape `[B]`.
    """

    policies: NDArray[np.float32]
    values: NDArray[np.float32]
    actions: NDArray[np.int64]
    action_values: NDArray[np.float32]
    is_proven: NDArray[np.bool_]


@inline_jit
def _is_better_move(forest: Forest, root_index: int, edge_index: int, other_index: int) -> bool:
    root = forest.nodes[root_index]
    edge = forest.edges[edge_index]
    other = forest.edges[other_index]
    is_proven = edge.child != NO_INDEX and forest.nodes[edge.child].status == PROVEN
    is_other_proven = other.child != NO_INDEX and forest.nodes[other.child].status == PROVEN
    if is_proven and is_other_proven:
        return is_better_proof(forest, edge.child, other.child, root.side)
    if root.status == PROVEN:
        return bool(is_proven)
    if is_proven_loss(forest, edge.child, root.side) or is_proven_loss(forest, other.child, root.side):
        return not is_proven
    if edge.child == NO_INDEX or other.child == NO_INDEX:
        return bool(edge.child != NO_INDEX or (other.child == NO_INDEX and edge.prior > other.prior))
    advantage = forest.values[edge.child, root.side] - forest.values[other.child, root.side]
    log_ratio = math.log(f32(edge.visit_count) / f32(other.visit_count))
    return bool(log_ratio + advantage > 0.0)


@inline_jit
def _find_best_edge(forest: Forest, root_index: int) -> int:
    root = forest.nodes[root_index]
    best_index = root.first_edge
    for edge_index in range(root.first_edge + 1, root.first_edge + root.edge_count):
        if _is_better_move(forest, root_index, edge_index, best_index):
            best_index = edge_index
    return int(best_index)


@cached_jit
def write_best_actions(forest: Forest, actions: NDArray[np.int64]) -> None:
    """Write each tree's best move: a proven win, or else the best by visits and value that is not a proven loss."""
    for tree_index in range(len(actions)):
        root_index = tree_index * forest.constants[0].node_capacity
        if forest.nodes[root_index].edge_count:
            actions[tree_index] = forest.edges[_find_best_edge(forest, root_index)].action


@inline_jit
def _get_move_node(forest: Forest, root_index: int, edge_index: int) -> int:
    """Return the node that has the value of a move: its child, or the root if it has not been searched."""
    child = forest.edges[edge_index].child
    return int(root_index if child == NO_INDEX or forest.nodes[child].status == PENDING else child)


@inline_jit
def _write_policy(
    forest: Forest, root_index: int, prior_weight: float, value_weight: float, policy: NDArray[np.float32]
) -> None:
    root = forest.nodes[root_index]
    best_child = forest.edges[_find_best_edge(forest, root_index)].child
    max_value = f32(-math.inf)
    for edge_index in range(root.first_edge, root.first_edge + root.edge_count):
        max_value = max(max_value, forest.values[_get_move_node(forest, root_index, edge_index), root.side])
    total = 0.0
    for edge_index in range(root.first_edge, root.first_edge + root.edge_count):
        edge = forest.edges[edge_index]
        node_index = _get_move_node(forest, root_index, edge_index)
        is_proven = node_index != root_index and forest.nodes[node_index].status == PROVEN
        if is_proven_loss(forest, node_index, root.side):
            continue
        if root.status == PROVEN and best_child != NO_INDEX and not is_proven:
            continue
        advantage = forest.values[node_index, root.side] - max_value
        policy[edge.action] = math.exp(prior_weight * math.log(edge.prior + 1e-8) + value_weight * advantage)
        total += policy[edge.action]
    for edge_index in range(root.first_edge, root.first_edge + root.edge_count):
        policy[forest.edges[edge_index].action] /= max(total, 1e-37)


@cached_jit
def write_targets(forest: Forest, prior_weight: float, value_weight: float, targets: SearchTargets) -> None:
    """Fill zeroed `targets`. A policy is the softmax of `prior_weight * log(prior) + value_weight * value`."""
    for tree_index in range(len(targets.actions)):
        root_index = tree_index * forest.constants[0].node_capacity
        root = forest.nodes[root_index]
        policy = targets.policies[tree_index]
        _write_policy(forest, root_index, f32(prior_weight), f32(value_weight), policy)
        remaining_mass = sample_fraction(forest, tree_index)
        sampled_index = _find_best_edge(forest, root_index)
        searched_mass = 0.0
        for edge_index in range(root.first_edge, root.first_edge + root.edge_count):
            probability = policy[forest.edges[edge_index].action]
            if 0.0 <= remaining_mass < probability:
                sampled_index = edge_index
            remaining_mass -= probability
            node_index = _get_move_node(forest, root_index, edge_index)
            if node_index != root_index:
                searched_mass += probability
                for side in range(forest.values.shape[1]):
                    targets.values[tree_index, side] += probability * forest.values[node_index, side]
        targets.actions[tree_index] = forest.edges[sampled_index].action
        targets.is_proven[tree_index] = root.status == PROVEN
        sampled_node = _get_move_node(forest, root_index, sampled_index)
        for side in range(forest.values.shape[1]):
            targets.action_values[tree_index, side] = forest.values[sampled_node, side]
            if root.status == PROVEN or searched_mass == 0.0:
                targets.values[tree_index, side] = forest.values[root_index, side]
            else:
                targets.values[tree_index, side] /= searched_mass
