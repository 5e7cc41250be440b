"""Monte Carlo tree search with random rollouts, as a player of any game that has snapshots."""

import functools
from dataclasses import dataclass, field, replace
from typing import Self

from arena.game import Game
from arena.opponents.builtin.base import BuiltinPlayer, PlayerRegistry
from arena.opponents.parameters import Parameters, check_parameter_names, describe_keywords, parse_keyword_arguments
from arena.runtime.game_probe import make_game_config
from arena.runtime.player import LocalPlayer
from arena.search.support import MAX_SIMULATIONS
from arena.settings import Settings, define_setting
from arena.view import RoleEncoding


class MctsParameters(Settings):
    simulations: int = define_setting(200, "simulations per move", 2, MAX_SIMULATIONS)
    rollouts: int = define_setting(1, "random rollouts that evaluate a leaf", 1, 10_000)
    uct_c: float = define_setting(2.0, "exploration constant, for utilities in [-1, 1]", 0)


@dataclass(frozen=True)
class Mcts(BuiltinPlayer):
    is_slow: bool = False
    parameters: MctsParameters = field(default_factory=MctsParameters)
    _fingerprint = "mcts-1"  # Stored in ladders, followed by any parameters that are not the defaults.

    @property
    def summary(self) -> str:
        return f"Monte Carlo tree search, with {self.parameters.simulations} random rollouts per move."

    def with_parameters(self, name: str, parameters: Parameters) -> Self:
        keywords = parse_keyword_arguments(parameters)
        check_parameter_names(name, keywords, MctsParameters.model_fields)
        return replace(self, parameters=MctsParameters.from_mapping(keywords))

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        from arena.search.tree_search import SearchConfig, TreeSearch

        config = SearchConfig(
            simulations=self.parameters.simulations,
            exploration=self.parameters.uct_c,
            return_divisor=make_game_config(game, rules).properties.return_divisor,
            rollouts=self.parameters.rollouts,
        )
        create_search = functools.partial(TreeSearch, game, rules, config)
        create_search().warm_up()
        return LocalPlayer(name, game, rules, create_search, batched=True, kinds=RoleEncoding(), skip_validation=True)

    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        return self._fingerprint + describe_keywords(self.parameters.model_dump(exclude_defaults=True))
