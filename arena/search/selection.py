"""Choosing the leaf that a simulation expands."""

import math

from arena.jit.decorators import f32, inline_jit
from arena.search.forest import NO_INDEX, PENDING, PROVEN, Forest
from arena.search.tree import (
    extend_path,
    get_path_end,
    is_proven_loss,
    sample_fraction,
    sample_index,
)

_SIMULATIONS_PER_PARALLEL_LEAF = 16  # A young tree has too few good lines to search many at once.
_UNTRIED_PENALTY = f32(0.2)
_VIRTUAL_LOSS = f32(0.7)


@inline_jit
def count_wave_simulations(forest: Forest, tree_index: int) -> int:
    """Return how many simulations the tree may start before their leaves are evaluated. 0 if its search is over."""
    constants = forest.constants[0]
    tree = forest.trees[tree_index]
    root = forest.nodes[tree_index * constants.node_capacity]
    remaining_count = constants.simulations - tree.simulation_count
    if root.status == PROVEN or (not constants.is_training and _is_decided(forest, tree_index)):
        return 0
    wave_size = len(forest.leaves) // len(forest.trees)
    return int(min(remaining_count, wave_size, 1 + tree.simulation_count // _SIMULATIONS_PER_PARALLEL_LEAF))


@inline_jit
def _is_decided(forest: Forest, tree_index: int) -> bool:
    """Return whether at most one move at the root is not proven to lose."""
    root = forest.nodes[tree_index * forest.constants[0].node_capacity]
    candidate_count = root.edge_count - root.tried_count
    for edge_index in range(root.first_edge, root.first_edge + (root.tried_count if candidate_count < 2 else 0)):
        candidate_count += not is_proven_loss(forest, forest.edges[edge_index].child, root.side)
    return bool(candidate_count <= 1)


@inline_jit
def descend(forest: Forest, leaf_index: int) -> bool:
    """Extend the path to an edge that has no child yet, and return whether there is one."""
    leaf = forest.leaves[leaf_index]
    while leaf.depth + 2 <= forest.paths.shape[1]:
        node_index = get_path_end(forest, leaf_index)
        node = forest.nodes[node_index]
        if node.status == PROVEN or node.edge_count == 0:
            return False
        if node.source != node_index:
            edge_index = _select_chance_edge(forest, node_index)
        elif leaf.depth == 1 and _needs_root_sample(forest, node_index):
            edge_index = _sample_untried_edge(forest, leaf.tree, node_index)
        elif forest.constants[0].has_priors:
            edge_index = _select_puct_edge(forest, node_index)
        else:
            edge_index = _select_uct_edge(forest, leaf.tree, node_index)
        if edge_index == NO_INDEX:
            return False
        edge = forest.edges[edge_index]
        edge.visit_count += 1
        node.visit_count += 1
        if edge.child == NO_INDEX:
            leaf.edge = edge_index
            return True
        extend_path(forest, leaf_index, edge.child)
    return False


@inline_jit
def _is_selectable(forest: Forest, child_index: int, side: int) -> bool:
    """Return whether the child of a tried edge neither awaits an evaluation nor is proven to lose."""
    if child_index == NO_INDEX:
        return False
    return forest.nodes[child_index].status != PENDING and not is_proven_loss(forest, child_index, side)


@inline_jit
def _try_edge(forest: Forest, node_index: int, edge_index: int) -> int:
    """Move an untried edge to the end of the tried ones, and return its new index."""
    node = forest.nodes[node_index]
    new_index = node.first_edge + node.tried_count
    node.tried_count += 1
    edge = forest.edges[edge_index]
    other = forest.edges[new_index]
    edge.action, other.action = other.action, edge.action
    edge.prior, other.prior = other.prior, edge.prior
    return int(new_index)


@inline_jit
def _needs_root_sample(forest: Forest, root_index: int) -> bool:
    """In training, a short search must compare several moves, or it cannot improve a flat prior over many."""
    constants = forest.constants[0]
    root = forest.nodes[root_index]
    return bool(constants.is_training and root.tried_count < min(constants.simulations // 2, root.edge_count // 3))


@inline_jit
def _sample_untried_edge(forest: Forest, tree_index: int, node_index: int) -> int:
    """Sample an untried edge in proportion to its prior."""
    node = forest.nodes[node_index]
    edge_index = node.first_edge + node.tried_count
    last_index = node.first_edge + node.edge_count - 1
    remaining_mass = 0.0
    for index in range(edge_index, last_index + 1):
        remaining_mass += forest.edges[index].prior
    remaining_mass *= sample_fraction(forest, tree_index)
    while edge_index < last_index and remaining_mass >= forest.edges[edge_index].prior:
        remaining_mass -= forest.edges[edge_index].prior
        edge_index += 1
    return _try_edge(forest, node_index, edge_index)


@inline_jit
def _select_chance_edge(forest: Forest, node_index: int) -> int:
    """Visit the sampled outcomes in turn. Their number grows with the square root of the visits."""
    node = forest.nodes[node_index]
    if node.tried_count < node.edge_count and node.tried_count**2 <= 4 * node.visit_count:
        return _try_edge(forest, node_index, node.first_edge + node.tried_count)
    best_index = NO_INDEX
    for edge_index in range(node.first_edge, node.first_edge + node.tried_count):
        edge = forest.edges[edge_index]
        is_available = edge.child != NO_INDEX and forest.nodes[edge.child].status != PENDING
        if is_available and (best_index == NO_INDEX or edge.visit_count < forest.edges[best_index].visit_count):
            best_index = edge_index
    return best_index


@inline_jit
def _select_uct_edge(forest: Forest, tree_index: int, node_index: int) -> int:
    """Try every move once, in random order, and then maximise the upper confidence bound."""
    node = forest.nodes[node_index]
    if node.tried_count < node.edge_count:
        offset = node.tried_count + sample_index(forest, tree_index, node.edge_count - node.tried_count)
        return _try_edge(forest, node_index, node.first_edge + offset)
    log_visits = math.log(f32(node.visit_count))
    best_index = NO_INDEX
    best_score = f32(-math.inf)
    for edge_index in range(node.first_edge, node.first_edge + node.edge_count):
        edge = forest.edges[edge_index]
        if _is_selectable(forest, edge.child, node.side):
            bonus = forest.constants[0].exploration * math.sqrt(log_visits / f32(edge.visit_count))
            score = f32(forest.values[edge.child, node.side] + bonus)
            if score > best_score:
                best_index = edge_index
                best_score = score
    return best_index


@inline_jit
def _select_puct_edge(forest: Forest, node_index: int) -> int:
    """Maximise AlphaZero's upper confidence bound.

    An untried move is valued below its node, the more so as the tried moves have more of the prior. Each simulation
    that is in progress below a move counts as a virtual loss.
    """
    node = forest.nodes[node_index]
    bonus_scale = forest.constants[0].exploration * math.sqrt(f32(node.visit_count + 1))
    untried_index = node.first_edge + node.tried_count
    best_index = NO_INDEX
    max_prior = -1.0
    tried_mass = 1.0
    for edge_index in range(untried_index, node.first_edge + node.edge_count):
        tried_mass -= forest.edges[edge_index].prior
        if forest.edges[edge_index].prior > max_prior:
            best_index = edge_index
            max_prior = forest.edges[edge_index].prior
    penalty = _UNTRIED_PENALTY * math.sqrt(max(tried_mass, 0.0))
    untried_score = forest.values[node_index, node.side] - penalty + bonus_scale * max_prior
    best_score = f32(-math.inf if best_index == NO_INDEX else untried_score)
    for edge_index in range(node.first_edge, untried_index):
        edge = forest.edges[edge_index]
        if _is_selectable(forest, edge.child, node.side):
            virtual_loss = _VIRTUAL_LOSS * f32(forest.nodes[edge.child].pending_count) / f32(edge.visit_count)
            bonus = bonus_scale * edge.prior / f32(1 + edge.visit_count)
            score = f32(forest.values[edge.child, node.side] - virtual_loss + bonus)
            if score > best_score:
                best_index = edge_index
                best_score = score
    return _try_edge(forest, node_index, best_index) if best_index >= untried_index else best_index
