"""OpenSpiel's Monte Carlo tree search, as a player of its perfect-information games."""

import functools
from dataclasses import dataclass

import numpy as np
import pyspiel
from numpy.typing import NDArray

from arena.adapters.openspiel import STATE_ENCODING
from arena.game import Game
from arena.opponents.builtin.mcts import Mcts, MctsParameters
from arena.runtime.player import LocalPlayer
from arena.settings import Settings
from arena.view import View

_MAX_MEMORY_MB = 256


class OpenSpielMcts(Mcts):
    _fingerprint = "Mcts"

    @property
    def summary(self) -> str:
        return f"OpenSpiel's MCTS, with {self.parameters.simulations} random rollouts per move."

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        create_policy = functools.partial(_MctsPolicy, self.parameters)
        return LocalPlayer(name, game, rules, create_policy, batched=True, kinds=STATE_ENCODING, skip_validation=True)


@dataclass(frozen=True)
class _MctsPolicy:
    parameters: MctsParameters

    def act(self, view: View) -> NDArray[np.int64]:
        seeds = (view.chance * 2**30).astype(int).tolist()
        games = zip(view.observation, seeds, strict=True)
        return np.array([_search_action(state, seed, self.parameters) for state, seed in games])


def _search_action(state: pyspiel.State, seed: int, parameters: MctsParameters) -> int:
    game = state.get_game()
    bot = pyspiel.MCTSBot(
        game,
        evaluator=pyspiel.RandomRolloutEvaluator(parameters.rollouts, seed),
        uct_c=parameters.uct_c * (game.max_utility() - game.min_utility()) / 2,
        max_simulations=parameters.simulations,
        max_memory_mb=_MAX_MEMORY_MB,
        solve=True,
        seed=seed,
        verbose=False,
    )
    return int(bot.step(state))
