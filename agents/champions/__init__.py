"""The shipped champions. The loader finds them through the entry-point group `arena.players`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from arena.errors import ArenaError
from arena.game import Game
from arena.game_names import is_builtin_game
from arena.settings import Settings

if TYPE_CHECKING:
    from arena.agents.inference.checkpoint_player import LoadedCheckpoint

_SEARCHED_GAMES = ("connect_four",)


class Champion:
    """A checkpoint that comes with the package."""

    def __init__(self, summary: str, files: Mapping[str, str], *, predecessor: "Champion | None" = None) -> None:
        """`files` maps each game to a file stem. `predecessor` had this player's name in an earlier release."""
        self.summary = summary
        self._files = files
        self.predecessor = predecessor
        self._keywords: Mapping[str, Any] = {}

    def get_path(self, game: Game) -> Path:
        return Path(__file__).parent / f"{self._files.get(game.name, 'none')}.safetensors"

    def supports_role(self, game: Game, rules: Settings, entry_role: str) -> bool:
        """Return whether it can play `entry_role`, without reading its checkpoint."""
        if not self._supports_game(game):
            return False
        default_rules = game.configure({})
        if any(getattr(rules, key) != getattr(default_rules, key) for key in game.policy_settings):
            return False
        return game.symmetric or entry_role == game.entry_roles[0]

    def uses_search(self, game: Game) -> bool:
        """Return whether it searches in `game`. It is then slow, and plays only where it is named."""
        return game.name in _SEARCHED_GAMES

    def with_parameters(self, keywords: Mapping[str, Any]) -> Self:
        """Return a copy whose checkpoints play with `keywords`, which `create_player` validates."""
        copied = copy.copy(self)
        copied._keywords = keywords
        return copied

    def choose_game(self, game: Game, rules: Settings) -> tuple[Game, Settings]:
        return game.get_base_game(rules)

    def create_player(self, game: Game, rules: Settings, entry_role: str) -> object:
        return self._load_checkpoint(game).create_player(game, rules, entry_role)

    def create_lookahead_player(
        self, game: Game, rules: Settings, entry_role: str, models_opponent: bool = True
    ) -> object:
        return self._load_checkpoint(game).create_lookahead_player(game, rules, entry_role, models_opponent)

    def _supports_game(self, game: Game) -> bool:
        return game.name in self._files and is_builtin_game(game.source.spec)

    def _load_checkpoint(self, game: Game) -> "LoadedCheckpoint":
        from arena.agents.inference.checkpoint_player import LoadedCheckpoint

        if not self._supports_game(game):
            raise ArenaError(f"there is no such champion for {game.name}")
        loaded = LoadedCheckpoint(self.get_path(game))
        return loaded.with_parameters(self._keywords) if self._keywords else loaded


veteran = Champion("The champion before it learned to mix its actions.", {"duel": "duel-greedy"})
champion = Champion(
    "Learned by self-play; its weights come with the package.",
    {"duel": "duel", "evasion": "evasion", "connect_four": "connect_four"},
    predecessor=veteran,
)
