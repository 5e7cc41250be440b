"""A player that evaluates each candidate action by rollouts with scripted players."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena import View
from arena.evasion import manoeuvre
from arena.opponents import load_player


class SearchSpace(NamedTuple):
    game: str
    actions: Sequence[int]
    opponent_role: str
    opponent_models: Sequence[str]


TURNS = [manoeuvre(load, roll) for load in (-9, -5) for roll in range(-150, 181, 60)]
SEARCH_SPACES = {
    "red": SearchSpace("duel", range(7), "blue", ("pursuit", "expert")),
    "blue": SearchSpace("duel", range(7), "red", ("pursuit", "expert")),
    "agent": SearchSpace("evasion", TURNS, "interceptor", ("pn", "loft")),
}
HORIZON = 70
DISCOUNT = 0.99  # Prefers early wins and late losses.


class RolloutPlanner:
    batched = True

    def act(self, view: View) -> NDArray[np.int64]:
        game, actions, opponent_role, opponent_models = SEARCH_SPACES[view.role]
        # The expert's action is the first candidate, so that it wins a tie.
        expert_actions = load_player("expert", game, view.role).pilot()(view)
        candidates = np.column_stack([expert_actions, np.tile(actions, (len(expert_actions), 1))])
        values = np.zeros(candidates.size)
        for opponent in opponent_models:
            names = {view.role: "expert", opponent_role: opponent, "target": "level"}
            future = view.simulate(copies=candidates.shape[1])
            pilots = {role: load_player(names[role], game, role).pilot() for role in future.roles}
            first_actions = {role: pilot(future.view(role)) for role, pilot in pilots.items()}
            future.step(first_actions | {view.role: candidates.ravel()})
            future.play(pilots, moves=HORIZON)
            values += future.outcome(view.role) * DISCOUNT**future.moves
        best_indices = values.reshape(candidates.shape).argmax(axis=1)
        return candidates[np.arange(len(candidates)), best_indices]
