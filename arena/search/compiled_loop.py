"""The search's inner loop for a compiled game, with the game's rules inlined."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.compiled_rules import CompiledRules
from arena.game_compiler.arrays import make_stack_allocator
from arena.jit.decorators import inline_jit
from arena.jit.rng import fold_in
from arena.search import backup, selection, tree
from arena.search.forest import NO_INDEX, PENDING, Forest
from arena.search.model import MAX_ROLLOUT_MOVES
from arena.search.tactics import add_rewards, copy_row, make_tactics_probe, write_payoffs

UNDECIDED = -1
"""In a joint action, the entry of a side that has not chosen."""


class Workspace(NamedTuple):
    """What a compiled game adds to a `Forest` of `T` trees, `N` nodes and `L` leaves.

    Attributes:
        states: The state row of each node, shape `[N, state_size]`.
        joint_actions: In a simultaneous move, the actions chosen so far, shape `[N, side_count]`.
        table: For each tree, a hash table of its nodes, shape `[T, table_size]`. The size is 0 or a power of 2.
        root_sides: The side that searches, shape `[T]`.
        observations: Of each leaf that awaits a network, shape `[L, observation_size]`.
        leaf_sides: The side to move in each of them, shape `[L]`.
    """

    states: NDArray[Any]
    joint_actions: NDArray[np.int64]
    table: NDArray[np.int32]
    root_sides: NDArray[np.int64]
    observations: NDArray[Any]
    leaf_sides: NDArray[np.int64]


@inline_jit
def _find_table_index(forest: Forest, workspace: Workspace, leaf_index: int, node_index: int) -> int:
    """Return the table entry of the node that equals a new one, or else the empty entry that the new one would take.

    Only nodes at the same depth are equal, so that no path has a cycle.
    """
    leaf = forest.leaves[leaf_index]
    table = workspace.table[leaf.tree]
    state = workspace.states[node_index]
    key = np.uint64(leaf.depth)
    for index in range(len(state)):
        key = (key ^ np.uint64(np.int64(state[index]))) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    table_index = np.int64(key >> np.uint64(32)) & (len(table) - 1)
    while table[table_index] != NO_INDEX:
        other_index = table[table_index]
        is_equal = forest.nodes[other_index].depth == leaf.depth
        for index in range(len(state) if is_equal else 0):
            is_equal &= workspace.states[other_index, index] == state[index]
        for side in range(forest.returns.shape[1]):
            is_equal &= forest.returns[other_index, side] == forest.returns[node_index, side]
        if is_equal:
            break
        table_index = (table_index + 1) & (len(table) - 1)
    return int(table_index)


@inline_jit
def _seed_rng(forest: Forest, tree_index: int, rng: NDArray[np.uint64]) -> None:
    record = forest.trees[tree_index]
    record.rng_key = fold_in(record.rng_key, 0)
    rng[0] = fold_in(record.rng_key, 1)


def make_growth_loop(rules: CompiledRules, has_network: bool, probe_depth: int) -> Callable[..., int]:
    """Return the loop, as a factory for `CompiledRules.compile_loop`. See `make_tactics_probe` for `probe_depth`."""
    side_count = rules.side_count
    action_count = rules.action_count
    is_turn_based = rules.is_turn_based
    get_current_side = rules.get_current_side
    is_terminal = rules.is_terminal
    is_to_move = rules.is_to_move
    write_action_mask = rules.write_action_mask
    write_observation = rules.write_observation
    sample_action = rules.sample_action
    step = rules.step
    probe_tactics = make_tactics_probe(rules, probe_depth)
    allocate_state = make_stack_allocator(rules.state_size, rules.state_dtype)
    allocate_mask = make_stack_allocator(action_count, np.int8)
    allocate_values = make_stack_allocator(side_count, np.float32)
    allocate_actions = make_stack_allocator(side_count, np.int64)
    allocate_rng = make_stack_allocator(1, np.uint64)

    @rules.inline
    def find_next_side(state: NDArray[Any], joint_action: NDArray[np.int64], first_side: int) -> int:
        """Return the next side that must choose, or `NO_INDEX` if the joint action is complete."""
        for offset in range(side_count):
            side = (first_side + offset) % side_count
            if joint_action[side] == UNDECIDED and is_to_move(state, side):
                return side
        return NO_INDEX

    @rules.inline
    def make_move(forest: Forest, workspace: Workspace, leaf_index: int, node_index: int) -> bool:
        """Write the state after the leaf's edge into a free node. Return whether the move had a chance event."""
        leaf = forest.leaves[leaf_index]
        parent_index = forest.nodes[tree.get_path_end(forest, leaf_index)].source
        state = workspace.states[node_index]
        joint_action = workspace.joint_actions[node_index]
        copy_row(state, workspace.states[parent_index])
        copy_row(joint_action, workspace.joint_actions[parent_index])
        copy_row(forest.returns[node_index], forest.returns[parent_index])
        joint_action[forest.nodes[parent_index].side] = forest.edges[leaf.edge].action
        if not is_turn_based and find_next_side(state, joint_action, 0) != NO_INDEX:
            return False
        rewards = allocate_values()
        rng = allocate_rng()
        _seed_rng(forest, leaf.tree, rng)
        seed = rng[0]
        step(state, joint_action, rewards, rng)
        add_rewards(forest.returns[node_index], forest.returns[node_index], rewards)
        for side in range(side_count):
            joint_action[side] = UNDECIDED
        return bool(rng[0] != seed)

    @rules.inline
    def open_node(forest: Forest, workspace: Workspace, leaf_index: int) -> bool:
        """Give the leaf's new node its moves. Return False if it is proven."""
        node_index = tree.get_path_end(forest, leaf_index)
        state = workspace.states[node_index]
        payoffs = allocate_values()
        if is_terminal(state):
            write_payoffs(forest, forest.returns[node_index], payoffs)
            tree.set_proof(forest, node_index, payoffs, 0)
            return False
        if is_turn_based:
            side = get_current_side(state)
        else:
            root_side = workspace.root_sides[forest.leaves[leaf_index].tree]
            side = find_next_side(state, workspace.joint_actions[node_index], root_side)
        mask = allocate_mask()
        write_action_mask(state, side, mask)
        proof_depth = probe_tactics(forest, state, forest.returns[node_index], mask, payoffs)
        tree.add_moves(forest, leaf_index, side, side, mask)
        if proof_depth:
            tree.set_proof(forest, node_index, payoffs, proof_depth)
        return proof_depth == 0

    @rules.inline
    def expand_leaf(forest: Forest, workspace: Workspace, leaf_index: int) -> bool:
        """Descend, through transpositions and forced moves, to a new node. Return whether it needs an evaluation."""
        leaf = forest.leaves[leaf_index]
        while selection.descend(forest, leaf_index):
            node_index = tree.find_free_node(forest, leaf.tree, action_count)
            if node_index == NO_INDEX:
                return False
            is_random = make_move(forest, workspace, leaf_index, node_index)
            if is_turn_based and workspace.table.shape[1] and not is_random:
                table_index = _find_table_index(forest, workspace, leaf_index, node_index)
                equal_index = workspace.table[leaf.tree, table_index]
                if equal_index != NO_INDEX and forest.nodes[equal_index].status != PENDING:
                    tree.link_child(forest, leaf_index, equal_index)
                    continue
                workspace.table[leaf.tree, table_index] = node_index
            tree.add_child(forest, leaf_index, is_random)
            forest.nodes[node_index].depth = leaf.depth - 1
            if not open_node(forest, workspace, leaf_index):
                return False
            if not tree.can_skip_evaluation(forest, leaf_index, action_count):
                return True
        return False

    @rules.inline
    def roll_out(forest: Forest, workspace: Workspace, leaf_index: int, rollout_count: int) -> None:
        """Estimate the leaf's node by uniformly random play."""
        node_index = tree.get_path_end(forest, leaf_index)
        state = allocate_state()
        joint_action = allocate_actions()
        rewards = allocate_values()
        returns = allocate_values()
        totals = allocate_values()
        rng = allocate_rng()
        _seed_rng(forest, forest.leaves[leaf_index].tree, rng)
        for side in range(side_count):
            totals[side] = 0
        for _ in range(rollout_count):
            copy_row(state, workspace.states[node_index])
            copy_row(joint_action, workspace.joint_actions[node_index])
            copy_row(returns, forest.returns[node_index])
            for move_index in range(MAX_ROLLOUT_MOVES):
                if is_turn_based:
                    joint_action[get_current_side(state)] = sample_action(state, get_current_side(state), rng)
                else:
                    for side in range(side_count):
                        if (move_index or joint_action[side] == UNDECIDED) and is_to_move(state, side):
                            joint_action[side] = sample_action(state, side, rng)
                has_ended = step(state, joint_action, rewards, rng)
                add_rewards(returns, returns, rewards)
                if has_ended:
                    break
            write_payoffs(forest, returns, rewards)
            for side in range(side_count):
                totals[side] += rewards[side] / rollout_count
        tree.set_estimate(forest, node_index, totals)

    def grow_trees(forest: Forest, workspace: Workspace, tree_count: int, rollout_count: int, are_roots: bool) -> int:
        """Search until each tree is finished or awaits a network. Return the number of leaves that await one."""
        leaf_count = 0
        for tree_index in range(tree_count):
            first_leaf_index = leaf_count
            wave_size = 1 if are_roots else selection.count_wave_simulations(forest, tree_index)
            while wave_size:
                if are_roots:
                    tree.add_root(forest, leaf_count, tree_index)
                    needs_evaluation = open_node(forest, workspace, leaf_count)
                else:
                    tree.begin_simulation(forest, leaf_count, tree_index)
                    needs_evaluation = expand_leaf(forest, workspace, leaf_count)
                if needs_evaluation and has_network:
                    node_index = tree.get_path_end(forest, leaf_count)
                    side = forest.nodes[node_index].side
                    write_observation(workspace.states[node_index], side, workspace.observations[leaf_count])
                    workspace.leaf_sides[leaf_count] = side
                    leaf_count += 1
                else:
                    if needs_evaluation:
                        roll_out(forest, workspace, leaf_count, rollout_count)
                    backup.back_up(forest, leaf_count)
                wave_size -= 1
                if wave_size == 0 and leaf_count == first_leaf_index and not are_roots:
                    wave_size = selection.count_wave_simulations(forest, tree_index)
        return leaf_count

    return grow_trees
