"""The search's model of any game that has snapshots: it restores each leaf's parent into a `Batch`, and moves."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.game import Game, Slots
from arena.jit.decorators import cached_jit
from arena.runtime.ranks import compute_ranks, compute_scores
from arena.search import backup, selection, tree
from arena.search.forest import NO_INDEX, Forest
from arena.search.model import MAX_ROLLOUT_MOVES, LeafGroup, Roots
from arena.settings import Settings
from arena.view import RoleEncoding

_MIN_OBJECT_BYTES = 4096  # An object such as a `pyspiel.State` does not report its size.
# The entries of a joint action that are not actions.
_IDLE = -1
_UNDECIDED = -2


class BatchModel:
    """A `GameModel` on `Batch.get_state` and `Batch.set_state`. A leaf is expanded in the slot of its row."""

    def __init__(
        self, game: Game, rules: Settings, encoding: RoleEncoding | None, rollout_count: int, is_random: bool
    ) -> None:
        """Leaves are observed in `encoding`, or with None, evaluated by `rollout_count` random rollouts."""
        self._game = game
        self._rules = rules
        self._encoding = encoding
        self._rollout_count = rollout_count
        self._is_random = is_random
        self._spaces: list[Any] = [game.get_action_space(rules, role, RoleEncoding()) for role in game.roles]
        self._action_count = max(int(space.n) for space in self._spaces)
        self._role_sides = np.array([game.get_side_index(role) for role in game.roles])
        self._slot_count = 0
        self._open_slots(1, np.random.default_rng(0))
        state = self._batch.get_state(np.arange(1))
        snapshot_bytes = max(_MIN_OBJECT_BYTES, sys.getsizeof(state.flat[0])) if state.dtype == object else state.nbytes
        self.state_bytes = snapshot_bytes + 4 * len(game.roles)

    def add_roots(self, forest: Forest, roots: Roots) -> list[LeafGroup]:
        self._generator = np.random.default_rng(roots.rng_keys)
        self._open_slots(len(roots.roles) * (len(forest.leaves) // len(forest.trees)), self._generator)
        self._states = np.empty((len(forest.nodes), *roots.states.shape[1:]), roots.states.dtype)
        self._joint_actions = np.empty((len(forest.nodes), len(self._spaces)), np.int32)
        self._root_roles = roots.roles
        slots = np.arange(len(roots.roles))
        self._batch.set_state(slots, roots.states)
        joint_actions = self._list_acting_roles(slots, len(slots))
        return self._add_nodes(forest, roots.states, roots.returns, joint_actions, slots, slots[:0], slots[:0], True)

    def grow_trees(self, forest: Forest) -> list[LeafGroup] | None:
        sources = np.empty(len(forest.leaves), np.int64)
        actions = np.empty_like(sources)
        leaf_count = _select_leaves(forest, len(self._root_roles), sources, actions)
        if leaf_count <= 0:
            return None if leaf_count == NO_INDEX else []
        sources = sources[:leaf_count]
        slots = np.arange(leaf_count)
        states = self._states[sources]
        returns = forest.returns[sources]
        joint_actions = self._joint_actions[sources]
        joint_actions[slots, forest.nodes["role"][sources]] = actions[:leaf_count]
        self._batch.set_state(slots, states)
        moved_slots = np.flatnonzero((joint_actions != _UNDECIDED).all(axis=1))
        ended_slots = self._advance_games(moved_slots, joint_actions, returns)
        if len(continued_slots := np.setdiff1d(moved_slots, ended_slots, assume_unique=True)):
            states[continued_slots] = self._batch.get_state(continued_slots)
            joint_actions[continued_slots] = self._list_acting_roles(continued_slots, leaf_count)[continued_slots]
        tree_indices = forest.leaves["tree"][:leaf_count]
        random_slots = moved_slots if self._is_random else slots[:0]
        return self._add_nodes(forest, states, returns, joint_actions, tree_indices, ended_slots, random_slots, False)

    def _open_slots(self, slot_count: int, generator: np.random.Generator) -> None:
        """Start enough games. In a game of chance, also give them random streams that depend only on `generator`."""
        is_too_small = slot_count > self._slot_count
        if is_too_small:
            self._slot_count = slot_count
            self._batch = self._game.open(self._rules, slot_count)
        if is_too_small or self._is_random:
            self._batch.start(
                np.arange(slot_count), np.arange(slot_count), int(generator.spawn(1)[0].integers(1 << 62))
            )

    def _list_acting_roles(self, slots: Slots, slot_count: int) -> NDArray[np.int32]:
        """Return joint actions, shape `[slot_count, role_count]`, in which each role to move is `_UNDECIDED`."""
        joint_actions = np.full((slot_count, len(self._spaces)), _IDLE, np.int32)
        for role_index, role in enumerate(self._game.roles):
            joint_actions[self._batch.to_move(role, slots), role_index] = _UNDECIDED
        return joint_actions

    def _advance_games(self, slots: Slots, joint_actions: NDArray[np.int32], returns: NDArray[np.float32]) -> Slots:
        """Play the joint actions in `slots`, add the rewards to `returns`, and return the slots that ended."""
        if not len(slots):
            return slots
        for role_index, role in enumerate(self._game.roles):
            if len(acting_slots := slots[joint_actions[slots, role_index] >= 0]):
                actions = joint_actions[acting_slots, role_index] + np.int64(self._spaces[role_index].start)
                self._batch.command(role, actions, acting_slots)
        step = self._batch.advance(slots)
        for role, rewards in step.rewards.items():
            returns[slots, self._game.get_side_index(role)] += rewards
        return np.asarray(step.ended, np.int64)

    def _compute_payoffs(self, forest: Forest, slots: Slots, returns: NDArray[np.float32]) -> NDArray[np.floating]:
        """Return the payoffs, shape `[len(slots), side_count]`, of the games in `slots` as they stand."""
        if (return_scale := forest.constants["return_scale"][0]) or not len(slots):
            return np.asarray(returns[slots] * return_scale)
        return 2 * compute_scores(compute_ranks(self._batch.ending(slots), returns[slots].T.astype(float))).T - 1

    def _write_masks(self, role_index: int, role_masks: Any, masks: NDArray[np.int8], slots: Slots) -> None:
        masks[slots, : self._spaces[role_index].n] = 1 if role_masks is None else role_masks

    def _add_nodes(
        self,
        forest: Forest,
        states: NDArray[Any],
        returns: NDArray[np.float32],
        joint_actions: NDArray[np.int32],
        tree_indices: NDArray[np.integer],
        ended_slots: Slots,
        random_slots: Slots,
        are_roots: bool,
    ) -> list[LeafGroup]:
        """Add the game in each slot as the new node of the leaf with that index, and evaluate it or observe it."""
        leaf_count = len(states)
        role_count = len(self._spaces)
        turn_order = (np.arange(role_count) - self._root_roles[tree_indices, None]) % role_count
        roles = np.where(joint_actions == _UNDECIDED, turn_order, role_count).argmin(axis=1)
        roles[ended_slots] = NO_INDEX
        masks = np.zeros((leaf_count, self._action_count), np.int8)
        groups = []
        for role_index, role in enumerate(self._game.roles):
            if not len(slots := np.flatnonzero(roles == role_index)):
                continue
            if self._encoding is None:
                self._write_masks(role_index, self._batch.get_action_masks(role, slots), masks, slots)
            else:
                seen = self._batch.view(role, self._encoding, slots)
                self._write_masks(role_index, seen.action_mask, masks, slots)
                groups.append(LeafGroup(role, slots, seen.observation))
        payoffs = np.zeros_like(returns)
        payoffs[ended_slots] = self._compute_payoffs(forest, ended_slots, returns)
        if self._encoding is None and len(slots := np.flatnonzero(roles != NO_INDEX)):
            for rollout_index in range(self._rollout_count):
                if rollout_index:
                    self._batch.set_state(slots, states[slots])
                payoffs[slots] += self._roll_out(forest, slots, joint_actions.copy(), returns.copy())
            payoffs[slots] /= self._rollout_count
        is_random = np.zeros(leaf_count, np.bool_)
        is_random[random_slots] = True
        nodes = np.empty(leaf_count, np.int64)
        _add_leaf_nodes(forest, are_roots, is_random, roles, self._role_sides, masks, payoffs, nodes)
        is_added = nodes != NO_INDEX
        self._states[nodes[is_added]] = states[is_added]
        self._joint_actions[nodes[is_added]] = joint_actions[is_added]
        forest.returns[nodes[is_added]] = returns[is_added]
        return groups

    def _roll_out(
        self, forest: Forest, slots: Slots, joint_actions: NDArray[np.int32], returns: NDArray[np.float32]
    ) -> NDArray[np.floating]:
        """Play the games in `slots` to their end with uniformly random legal actions, and return their payoffs."""
        active_slots = slots
        for _ in range(MAX_ROLLOUT_MOVES):
            for role_index, role in enumerate(self._game.roles):
                if len(acting_slots := active_slots[joint_actions[active_slots, role_index] == _UNDECIDED]):
                    scores = 1 + self._generator.random((len(acting_slots), self._spaces[role_index].n), np.float32)
                    masks = self._batch.get_action_masks(role, acting_slots)
                    joint_actions[acting_slots, role_index] = (scores if masks is None else scores * masks).argmax(1)
            if len(ended_slots := self._advance_games(active_slots, joint_actions, returns)):
                active_slots = np.setdiff1d(active_slots, ended_slots, assume_unique=True)
            if not len(active_slots):
                break
            joint_actions = self._list_acting_roles(active_slots, len(joint_actions))
        return self._compute_payoffs(forest, slots, returns)


@cached_jit
def _select_leaves(forest: Forest, tree_count: int, sources: NDArray[np.int64], actions: NDArray[np.int64]) -> int:
    """Write the node and the action that each new leaf expands. Return their count, or `NO_INDEX` at the end."""
    leaf_count = 0
    is_over = True
    for tree_index in range(tree_count):
        for _ in range(selection.count_wave_simulations(forest, tree_index)):
            is_over = False
            tree.begin_simulation(forest, leaf_count, tree_index)
            if selection.descend(forest, leaf_count):
                sources[leaf_count] = forest.nodes[tree.get_path_end(forest, leaf_count)].source
                actions[leaf_count] = forest.edges[forest.leaves[leaf_count].edge].action
                leaf_count += 1
            else:
                backup.back_up(forest, leaf_count)
    return NO_INDEX if is_over else leaf_count


@cached_jit
def _add_leaf_nodes(
    forest: Forest,
    are_roots: bool,
    is_random: NDArray[np.bool_],
    roles: NDArray[np.int64],
    role_sides: NDArray[np.int64],
    masks: NDArray[np.int8],
    payoffs: NDArray[np.float32],
    nodes: NDArray[np.int64],
) -> None:
    """Add each leaf's node, and write its index to `nodes`. Where `roles` is `NO_INDEX`, the game has ended."""
    for leaf_index in range(len(nodes)):
        if are_roots:
            nodes[leaf_index] = tree.add_root(forest, leaf_index, leaf_index)
        elif tree.find_free_node(forest, forest.leaves[leaf_index].tree, masks.shape[1]) == NO_INDEX:
            nodes[leaf_index] = NO_INDEX
            backup.back_up(forest, leaf_index)
            continue
        else:
            nodes[leaf_index] = tree.add_child(forest, leaf_index, is_random[leaf_index])
        if roles[leaf_index] == NO_INDEX:
            tree.set_proof(forest, nodes[leaf_index], payoffs[leaf_index], 0)
        else:
            tree.add_moves(forest, leaf_index, roles[leaf_index], role_sides[roles[leaf_index]], masks[leaf_index])
            if forest.constants[0].has_priors:
                continue
            tree.set_estimate(forest, nodes[leaf_index], payoffs[leaf_index])
        backup.back_up(forest, leaf_index)
