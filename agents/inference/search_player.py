"""A checkpoint that searches when it plays."""

import numpy as np
from numpy.typing import NDArray

from arena.agents.networks.leaf_evaluator import PUCT_CONSTANT, NetworkEvaluator
from arena.game import Game, GameMetadata
from arena.search.tree_search import SearchConfig, TreeSearch
from arena.settings import Settings
from arena.view import View


class SearchPlayer:
    """A batched player that searches with a network."""

    batched = True
    is_batch_invariant = False

    def __init__(
        self, game: Game, rules: Settings, evaluator: NetworkEvaluator, simulations: int, return_divisor: float | None
    ) -> None:
        """See `SearchConfig`. Raises ArenaError if the game cannot be searched, or the search might not fit."""
        self.encoding = evaluator.encoding
        self.observation = evaluator.encoding.observation
        self.action = evaluator.encoding.action
        self._config = SearchConfig(simulations, PUCT_CONSTANT, return_divisor)
        self._evaluator = evaluator
        self._search: TreeSearch | None = None
        if not isinstance(game, GameMetadata):  # In a player's own process, the game comes with the first view.
            self._search = TreeSearch(game, rules, self._config, evaluator)
            self._search.warm_up()

    def act(self, view: View) -> NDArray[np.int64]:
        if self._search is None:
            snapshots = view.get_snapshots()
            self._search = TreeSearch(snapshots.game, snapshots.rules, self._config, self._evaluator)
        return self._search.act(view)
