"""Look up a game's built-in players by `Game.builtin_players`. Their modules are imported on first use."""

from collections.abc import Callable, Mapping

from arena.errors import make_unknown_name_error
from arena.game import Game
from arena.opponents.builtin.base import BuiltinPlayer, PlayerRegistry
from arena.opponents.builtin.mcts import Mcts
from arena.runtime.player import LocalPlayer
from arena.runtime.random_player import make_random_player
from arena.search.support import get_search_error
from arena.settings import Settings

_RANDOM_FINGERPRINT = "_Random"  # Stored in ladders.


class _RandomPlayer(BuiltinPlayer):
    summary = "Samples a legal action uniformly."
    is_batch_invariant = True

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        return make_random_player(game, rules, name)

    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        return _RANDOM_FINGERPRINT


def _load_duel_registry() -> PlayerRegistry:
    from arena.opponents.builtin.duel import PLAYER_REGISTRY

    return PLAYER_REGISTRY


def _load_evasion_registry() -> PlayerRegistry:
    from arena.opponents.builtin.evasion import PLAYER_REGISTRY

    return PLAYER_REGISTRY


def _load_tron_players() -> Mapping[str, BuiltinPlayer]:
    from arena.opponents.builtin.tron import SafePlayer

    return {"safe": SafePlayer()}


_LOADERS: Mapping[str, Callable[[], PlayerRegistry]] = {"duel": _load_duel_registry, "evasion": _load_evasion_registry}
_SCRIPT_LOADERS: Mapping[str, Callable[[], Mapping[str, BuiltinPlayer]]] = {"tron": _load_tron_players}
"""For a game that has the generic players, its own scripts. The last of them is its default opponent."""


def get_player_registry(game: Game) -> PlayerRegistry:
    """Return the built-in players of `game`, or of the game that it wraps.

    A game that declares no `builtin_players` has `random`, and `mcts` if it can be searched.

    Raises:
        ArenaError: If `Game.builtin_players` is not a known key.
    """
    base_game = game.inner[0] if game.inner else game
    key = base_game.builtin_players
    if key is None or key in _SCRIPT_LOADERS:
        return _make_generic_registry(game, _SCRIPT_LOADERS[key]() if key else {})
    if key not in _LOADERS:
        raise make_unknown_name_error("set of built-in players", key, [*_LOADERS, *_SCRIPT_LOADERS])
    return _LOADERS[key]()


def _make_generic_registry(game: Game, scripts: Mapping[str, BuiltinPlayer]) -> PlayerRegistry:
    players: dict[str, BuiltinPlayer] = {"random": _RandomPlayer(), **scripts}
    default = list(players)[-1]
    if game.uses_openspiel_mcts:
        from arena.opponents.builtin.openspiel_mcts import OpenSpielMcts

        players["mcts"] = OpenSpielMcts()
    elif not get_search_error(game, game.configure({})):
        players["mcts"] = Mcts(is_slow=not game.is_compiled)
    opponents = dict.fromkeys(game.entry_roles, (default,))
    return PlayerRegistry(
        players=dict.fromkeys(game.entry_roles, players),
        defaults=dict.fromkeys(game.entry_roles, default),
        training_opponents=opponents,
        evaluation_opponents=opponents,
    )
