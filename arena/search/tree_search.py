"""Running searches: splitting them to fit in memory, and alternating between the game and the network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.game_probe import make_game_config
from arena.search.backup import apply_evaluations, inherit_evaluations
from arena.search.batch_model import BatchModel
from arena.search.compiled_model import CompiledModel
from arena.search.forest import Forest, TreeSize, allocate_forest
from arena.search.model import Evaluator, GameModel, LeafGroup, Roots
from arena.search.roots import SearchTargets, write_best_actions, write_targets
from arena.search.support import get_search_error
from arena.settings import Settings
from arena.view import RoleEncoding, View

_MAX_FOREST_BYTES = 1 << 27  # More games are searched in several passes.
_MAX_LEAVES = 1024
_MAX_WAVE_SIZE = 48
_SIMULATIONS_PER_WAVE_SLOT = 40
_MAX_PROBE_MOVES = 150  # A deeper look for tactics would cost more than the network.


@dataclass(frozen=True)
class SearchConfig:
    """The parameters of a search.

    Attributes:
        simulations: Descents from the root, each of which evaluates at most one position.
        exploration: The constant of UCT with rollouts, or of PUCT with a network, for payoffs in [-1, 1].
        return_divisor: What returns are divided by to give payoffs. With None a payoff is the result, from -1 for the
            last rank to 1 for the first.
        rollouts: Random rollouts that evaluate a leaf if there is no network.
        probes_tactics: Whether, with a network in a compiled game, each new node is checked for immediate wins and
            losses.
    """

    simulations: int
    exploration: float
    return_divisor: float | None = None
    rollouts: int = 1
    probes_tactics: bool = True


class TreeSearch:
    """Monte Carlo tree search in one game, from many positions at once.

    Attributes:
        simulation_count: The simulations of all its searches so far. A search ends early once its move is decided.
    """

    def __init__(self, game: Game, rules: Settings, config: SearchConfig, evaluator: Evaluator | None = None) -> None:
        """Without `evaluator`, leaves are evaluated by random rollouts.

        Raises:
            ArenaError: The game cannot be searched, or one tree might not fit in memory.
        """
        if reason := get_search_error(game, rules):
            raise ArenaError(reason)
        self._game = game
        self._rules = rules
        self._config = config
        self._evaluator = evaluator
        self._model = _make_model(game, rules, config, evaluator)
        self._spaces: list[Any] = [game.get_action_space(rules, role, RoleEncoding()) for role in game.roles]
        wave_size = int(np.clip(config.simulations // _SIMULATIONS_PER_WAVE_SLOT, 1, _MAX_WAVE_SIZE))
        if evaluator is None and isinstance(self._model, CompiledModel):  # Its rollouts gain nothing from a batch.
            wave_size = 1
        self._size = TreeSize(
            simulations=config.simulations,
            wave_size=wave_size,
            action_count=max(int(space.n) for space in self._spaces),
            side_count=len(game.sides),
            state_bytes=self._model.state_bytes,
        )
        self._size.check_fits()
        self._forest: Forest | None = None
        self.simulation_count = 0

    def warm_up(self) -> None:
        """Compile all that a search runs, so that compilation does not count against the clock of a move."""
        slots = np.arange(1)
        batch = self._game.open(self._rules, 1)
        batch.start(slots, slots, 0)
        is_to_move = [len(batch.to_move(role, slots)) for role in self._game.roles]
        returns = np.zeros((1, self._size.side_count), np.float32)
        roots = Roots(batch.get_state(slots), returns, np.array([np.argmax(is_to_move)]), np.zeros(1, np.uint64))
        short_search = TreeSearch(self._game, self._rules, replace(self._config, simulations=2), self._evaluator)
        short_search.find_best_actions(roots)

    def act(self, view: View) -> NDArray[np.int64]:
        """Return the best action in each game of a batched view, shape `[B]`."""
        snapshots = view.get_snapshots()
        role_index = self._game.roles.index(view.role)
        roots = Roots(
            states=snapshots.states,
            returns=np.ascontiguousarray(snapshots.returns.T, np.float32),
            roles=np.full(len(snapshots.states), role_index),
            rng_keys=(np.asarray(view.chance, float) * 2.0**53).astype(np.uint64),
        )
        return self.find_best_actions(roots) + int(self._spaces[role_index].start)

    def find_best_actions(self, roots: Roots) -> NDArray[np.int64]:
        """Return the best action at each of `roots`, counted from 0, shape `[B]`."""
        actions = np.zeros(len(roots.roles), np.int64)
        for rows, forest in self._grow_forests(roots, is_training=False):
            write_best_actions(forest, actions[rows])
        return actions

    def compute_targets(self, roots: Roots, prior_weight: float, value_weight: float) -> SearchTargets:
        """Search `roots` for training. See `write_targets`. Actions are counted from 0."""
        count = len(roots.roles)
        targets = SearchTargets(
            policies=np.zeros((count, self._size.action_count), np.float32),
            values=np.zeros((count, self._size.side_count), np.float32),
            actions=np.zeros(count, np.int64),
            action_values=np.zeros((count, self._size.side_count), np.float32),
            is_proven=np.zeros(count, np.bool_),
        )
        for rows, forest in self._grow_forests(roots, is_training=True):
            write_targets(forest, prior_weight, value_weight, SearchTargets._make(array[rows] for array in targets))
        return targets

    def _grow_forests(self, roots: Roots, is_training: bool) -> Iterator[tuple[slice, Forest]]:
        """Search `roots` in as many passes as memory requires, and yield the rows and the trees of each."""
        size = self._size
        tree_count = max(1, min(len(roots.roles), _MAX_FOREST_BYTES // size.byte_count, _MAX_LEAVES // size.wave_size))
        forest = self._get_forest(tree_count)
        forest.constants["is_training"] = is_training
        for start in range(0, len(roots.roles), tree_count):
            rows = slice(start, start + tree_count)
            chunk = Roots._make(array[rows] for array in roots)
            forest.trees["rng_key"][: len(chunk.roles)] = chunk.rng_keys
            groups: list[LeafGroup] | None = self._model.add_roots(forest, chunk)
            while groups is not None:
                self._evaluate_leaves(forest, groups)
                groups = self._model.grow_trees(forest)
            self.simulation_count += int(forest.trees["simulation_count"][: len(chunk.roles)].sum())
            yield rows, forest

    def _get_forest(self, tree_count: int) -> Forest:
        if self._forest is None or len(self._forest.trees) < tree_count:
            self._forest = allocate_forest(self._size, tree_count)
            divisor = self._config.return_divisor
            constants = self._forest.constants
            constants["has_priors"] = self._evaluator is not None
            constants["exploration"] = self._config.exploration
            constants["return_scale"] = 1 / divisor if divisor else 0
            constants["max_payoff"] = np.inf if divisor else 1
        return self._forest

    def _evaluate_leaves(self, forest: Forest, groups: Sequence[LeafGroup]) -> None:
        if self._evaluator is None:
            return
        for group in groups:
            if group.role not in self._evaluator.roles:
                inherit_evaluations(forest, group.leaf_indices)
        if groups := [group for group in groups if group.role in self._evaluator.roles]:
            logits, values = self._evaluator.evaluate_leaves(groups)
            apply_evaluations(forest, np.concatenate([group.leaf_indices for group in groups]), logits, values)


def _make_model(game: Game, rules: Settings, config: SearchConfig, evaluator: Evaluator | None) -> GameModel:
    if compiled_rules := game.get_compiled_rules(rules):
        probe_depth = 0
        if evaluator and config.probes_tactics and compiled_rules.is_turn_based and not config.return_divisor:
            probe_depth = sum(compiled_rules.action_count**depth <= _MAX_PROBE_MOVES for depth in (1, 2))
        return CompiledModel(game, compiled_rules, evaluator is not None, config.rollouts, probe_depth)
    is_random = make_game_config(game, rules).properties.depends_on_seed
    return BatchModel(game, rules, evaluator.encoding if evaluator else None, config.rollouts, is_random)
