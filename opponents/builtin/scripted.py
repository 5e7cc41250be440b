"""The two types of built-in player in the flight games: compiled scripts, and the rollout planner."""

import functools
import hashlib
import pkgutil
from dataclasses import dataclass
from typing import cast

from arena.errors import ArenaError
from arena.game import Game
from arena.kernel.compiled_player import CompiledFunction, CompiledPlayer
from arena.kernel.flight_batch import FlightBatch
from arena.opponents.builtin.base import BuiltinPlayer, PlayerRegistry
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.match_runner import MatchRunner
from arena.runtime.player import LocalPlayer
from arena.settings import Settings

# The planner is the manual's example: a client of the public `arena.opponents`. So it is loaded as a plugin, by name.
_PLANNER_CLASS = "arena.opponents.builtin.rollout_planner:RolloutPlanner"


@dataclass(frozen=True)
class ScriptedPlayer(BuiltinPlayer):
    """A function decorated with `arena.compiled`. The first line of its docstring is its summary."""

    act: CompiledFunction
    is_batch_invariant = True

    @property
    def summary(self) -> str:
        return (self.act.__doc__ or "").partition("\n")[0]

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        game, rules = game.get_base_game(rules)
        return LocalPlayer(
            name,
            game,
            rules,
            functools.partial(CompiledPlayer, self.act),
            batched=True,
            kinds=game.resolve_encoding(rules, entry_role, action="discrete"),
            skip_validation=True,
            is_batch_invariant=True,
        )

    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        return _hash_actions(self, game, entry_role, registry, round_count=64)


class PlannerPlayer(BuiltinPlayer):
    summary = "Evaluates actions by simulated rollouts. It has no weights."
    is_slow = True

    def create_player(self, name: str, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
        if simulation_error := game.get_simulation_error():
            raise ArenaError(f"{name} cannot play: {simulation_error}")
        return LocalPlayer(
            name,
            game,
            rules,
            pkgutil.resolve_name(_PLANNER_CLASS),
            batched=True,
            kinds=game.resolve_encoding(rules, entry_role, action="discrete"),
            skip_validation=True,
        )

    def compute_fingerprint(self, game: Game, entry_role: str, registry: PlayerRegistry) -> str:
        return _hash_actions(self, game, entry_role, registry, round_count=1)


def _hash_actions(
    builtin_player: BuiltinPlayer, game: Game, entry_role: str, registry: PlayerRegistry, round_count: int
) -> str:
    """Hash all actions in a fixed set of games, so that a release invalidates a ladder only if the play differs."""
    game = game.inner[0] if game.inner else game
    rules = game.rules()
    players = []
    for role in game.entry_roles:
        simplest_player = next(iter(registry.players[role].values()))
        selected = builtin_player if game.symmetric or role == entry_role else simplest_player
        players.append(selected.create_player("", game, rules, role))
    runner = MatchRunner(GameConfig(game, rules, GameProperties()), players, 0, range(round_count))
    batch = cast(FlightBatch, runner.tracked_batch.batch)
    digest = hashlib.sha256()
    for _ in filter(None, runner):
        digest.update(batch.commands.tobytes())
    return hashlib.sha256(repr(("", [digest.hexdigest()])).encode()).hexdigest()[:32]  # The format that ladders store.
