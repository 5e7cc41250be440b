"""One role of a game as a Gymnasium environment, with players in all the other roles."""

from collections.abc import Mapping
from typing import Any

from arena.envs.support import create_env_support
from arena.errors import ArenaError
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.gymnasium_env.envs import GymEnv, VectorGymEnv
from arena.opponents.gymnasium_env.role_runner import LockstepRoleRunner, RoleRunner
from arena.opponents.player_factory import create_player, pop_sandbox_policy
from arena.registry import load_game
from arena.settings import parse_assignments


def gym_env(
    game: object = "duel",
    opponent: object = None,
    *,
    role: str | None = None,
    num_envs: int | None = None,
    render_mode: str | None = None,
    sides: str | None = None,
    **settings: object,
) -> Any:
    """Create a Gymnasium environment in which the caller plays one role.

    Every player runs in this process, unless it is a ladder's submission or `sandbox` is True.

    Args:
        game: A game's name, an env factory or a `Game`.
        opponent: The player of every other side: a name, a function, a class, or a list of them from which each game
            draws one for each side.
        role: The caller's role. By default the game's first; in a symmetric external game each game draws a side.
        num_envs: If given, the result is a native vector environment of this many games.
        render_mode: "ansi" or "rgb_array"; in a built-in game also "human".
        sides: Groups an external game's agents into sides, as in "a,b:c".
        **settings: The game's settings, and any other role's player under that role's name, as in `target="runner"`.
            Also `sandbox`, `allow_read`, `allow_network` and `disk_mb`.

    Returns:
        A `gymnasium.Env`, or with `num_envs` a `gymnasium.vector.VectorEnv` in same-step autoreset mode.

    Raises:
        ArenaError: The game or a player does not load, or an argument is invalid.
    """
    policy = pop_sandbox_policy(settings)
    specs_by_role = {key: settings.pop(key) for key in _find_role_keywords(game, settings, sides)}
    loaded_game = load_game(game, parse_assignments(settings, game), sides)
    rules = loaded_game.configure(settings)
    caller_role = loaded_game.resolve_role(role)
    opposing_sides = loaded_game.list_opposing_sides(loaded_game.get_entry_role(caller_role))
    draws_side = role is None and loaded_game.symmetric and not loaded_game.is_egocentric
    players_by_role = {}
    for player_role in loaded_game.roles:
        if player_role == caller_role and not draws_side:
            continue
        entry_role = loaded_game.get_entry_role(player_role)
        spec = (
            specs_by_role.get(player_role)
            or specs_by_role.get(entry_role)
            or (opponent if draws_side or entry_role in opposing_sides else None)
        )
        if isinstance(spec, list | tuple):
            if not spec:
                raise ArenaError(f"the list of opponents is empty for the role {player_role}")
            specs = list(spec)
        else:
            specs = [spec or get_player_registry(loaded_game).defaults[entry_role]]
        players_by_role[player_role] = [create_player(spec, loaded_game, rules, entry_role, policy) for spec in specs]
    size = 1 if num_envs is None else num_envs
    support = create_env_support(loaded_game, rules)
    runner_type = LockstepRoleRunner if support.is_lockstep else RoleRunner
    runner = runner_type(support, caller_role, players_by_role, size, render_mode)
    return GymEnv(runner) if num_envs is None else VectorGymEnv(runner)


gym_env.metadata = {"render_modes": ["ansi", "rgb_array", "human"]}  # type: ignore[attr-defined]  # For gymnasium.make.


def _find_role_keywords(game: object, settings: Mapping[str, object], sides: str | None) -> list[str]:
    """Return the keywords that name a role. The roles are those under the numeric settings, such as `players`."""
    numeric_settings = {key: value for key, value in settings.items() if isinstance(value, int | float)}
    if len(numeric_settings) == len(settings):
        return []
    try:
        default_game = load_game(game, numeric_settings, sides)
    except ValueError:
        return []
    return [key for key in settings if key in (*default_game.roles, *default_game.entry_roles)]
