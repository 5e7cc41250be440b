"""The search's model of a compiled game. It runs in machine code, and returns to Python only to call a network."""

import math

import numpy as np

from arena.compiled_rules import CompiledRules
from arena.game import Game
from arena.search.compiled_loop import UNDECIDED, Workspace, make_growth_loop
from arena.search.forest import NO_INDEX, Forest
from arena.search.model import LeafGroup, Roots

_MIN_TABLE_SIMULATIONS = 50  # Smaller trees have too few transpositions to repay a hash table.


class CompiledModel:
    """A `GameModel` on `CompiledRules`."""

    def __init__(
        self, game: Game, rules: CompiledRules, has_network: bool, rollout_count: int, probe_depth: int
    ) -> None:
        """See `make_tactics_probe` for `probe_depth`."""
        self._roles = game.roles
        self._rules = rules
        self._rollout_count = rollout_count
        self._grow_trees = rules.compile_loop(make_growth_loop, has_network, probe_depth)
        self._forest: Forest | None = None
        self.state_bytes = rules.state_size * rules.state_dtype.itemsize + 8 * rules.side_count + 16

    def add_roots(self, forest: Forest, roots: Roots) -> list[LeafGroup]:
        if forest is not self._forest:
            self._forest = forest
            self._workspace = self._allocate_workspace(forest)
        workspace = self._workspace
        self._tree_count = len(roots.roles)
        root_indices = np.arange(self._tree_count) * forest.constants["node_capacity"][0]
        workspace.states[root_indices] = roots.states
        workspace.joint_actions[root_indices] = UNDECIDED
        workspace.table[: self._tree_count] = NO_INDEX
        workspace.root_sides[: self._tree_count] = roots.roles
        forest.returns[root_indices] = roots.returns
        return self._group_leaves(self._grow_trees(forest, workspace, self._tree_count, self._rollout_count, True))

    def grow_trees(self, forest: Forest) -> list[LeafGroup] | None:
        leaf_count = self._grow_trees(forest, self._workspace, self._tree_count, self._rollout_count, False)
        return self._group_leaves(leaf_count) or None

    def _allocate_workspace(self, forest: Forest) -> Workspace:
        rules = self._rules
        constants = forest.constants[0]
        has_table = constants["simulations"] >= _MIN_TABLE_SIMULATIONS
        table_size = 1 << int(constants["node_capacity"]).bit_length() if has_table else 0
        return Workspace(
            states=np.empty((len(forest.nodes), rules.state_size), rules.state_dtype),
            joint_actions=np.empty((len(forest.nodes), rules.side_count), np.int64),
            table=np.empty((len(forest.trees), table_size), np.int32),
            root_sides=np.empty(len(forest.trees), np.int64),
            observations=np.empty((len(forest.leaves), math.prod(rules.observation_shape)), rules.observation_dtype),
            leaf_sides=np.empty(len(forest.leaves), np.int64),
        )

    def _group_leaves(self, leaf_count: int) -> list[LeafGroup]:
        leaf_sides = self._workspace.leaf_sides[:leaf_count]
        observations = self._workspace.observations.reshape(-1, *self._rules.observation_shape)
        return [
            LeafGroup(role, leaf_indices, observations.take(leaf_indices, axis=0))
            for side, role in enumerate(self._roles)
            if len(leaf_indices := (leaf_sides == side).nonzero()[0])
        ]
