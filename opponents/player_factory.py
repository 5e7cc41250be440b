"""Loading a player for Python callers: into their process, unless it is to be confined."""

import os
from typing import Any

from arena.game import Game
from arena.opponents.loader import load_from_source, load_in_process
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game
from arena.runtime.player import LocalPlayer
from arena.runtime.sandbox_policy import SandboxPolicy, SandboxSettings
from arena.settings import Settings, parse_assignments


def load_player(spec: object, game: Any = "duel", role: str | None = None, **settings: Any) -> LocalPlayer:
    """Load any player. Its code runs in this process, unless it is a ladder's submission or `sandbox` is True.

    Args:
        spec: A player's name or path, as the command line takes it, or a function, a class or a partial of one.
        game: The game's name, or the game itself.
        role: The side or role that it is to play. Defaults to the first.
        **settings: The game's settings, `sides`, and `sandbox`, `allow_read`, `allow_network` and `disk_mb`.

    Returns:
        The player. Its `pilot()` returns a function from a view to an action.

    Raises:
        ArenaError: If the game, the role or a setting is invalid, or the player is not found or does not load.
    """
    sides = settings.pop("sides", None)
    policy = pop_sandbox_policy(settings)
    loaded_game = load_game(game, parse_assignments(settings, game), sides)
    rules = loaded_game.configure(settings)
    return create_player(spec, loaded_game, rules, loaded_game.resolve_entry_role(role), policy)


def pop_sandbox_policy(settings: dict[str, Any]) -> SandboxPolicy:
    """Remove the sandbox's keys from `settings`, and return their policy."""
    values = {key: settings.pop(key) for key in SandboxSettings.model_fields if key in settings}
    return SandboxSettings.from_mapping(values).make_sandbox_policy() if values else SandboxPolicy()


def create_player(spec: object, game: Game, rules: Settings, entry_role: str, policy: SandboxPolicy) -> LocalPlayer:
    """Like `load_player`, for a game that is already loaded and configured."""
    if not isinstance(spec, str | os.PathLike) and policy.scope != "all":
        return load_in_process(spec, game, rules, entry_role)
    source = resolve_player(spec, game, entry_role)
    if not source.is_confined_by(policy):
        return load_from_source(source, game, rules, entry_role)
    from arena.opponents.confined_player import load_confined_player

    return load_confined_player(source, game, rules, entry_role, policy)
