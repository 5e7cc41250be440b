"""A command's settings from a TOML file, whose keys are the names of its flags."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from arena.errors import ArenaError, raise_if_errors
from arena.game import Game
from arena.opponents.sources.resolver import rebase_spec, resolve_player
from arena.registry import load_game
from arena.settings import Settings, normalise_keys, parse_assignments, read_toml
from arena.tournaments.registration.archives import ARCHIVE_SUFFIXES

_PATH_KEYS = ("openings", "out", "field", "roster", "feedback_to", "allow_read")
_PLAYER_OR_CODE_KEYS = (
    "players",
    "versus",
    "target",
    "opponent",
    "league",
    "yardstick",
    "from",
    "algo",
    "network",
    "reward",
)


def read_config(model: type[Settings], path: Path, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a TOML file, with relative paths resolved from its directory.

    Args:
        model: The command's settings class, which validates the result.
        path: The file.
        flags: The command-line settings, which override the file's. The game's settings are merged key by key.

    Raises:
        ArenaError: With a line for each invalid setting. Those that come from the file begin with `path`.
    """
    table = resolve_paths(normalise_keys(read_toml(path)), path.absolute().parent)
    if not table:
        raise ArenaError(f"{path} holds no settings")
    values = {**table, **flags}
    game = values.get("game", "duel")
    with contextlib.suppress(ArenaError):  # An invalid table is reported below, with the other errors.
        values["set"] = parse_assignments(table.get("set", {}), game) | parse_assignments(flags.get("set", {}), game)
    if errors := list(_list_errors(model, values)):
        file_errors = set(_list_errors(model, table | {"game": game}))
        raise_if_errors(f"{path}: {error}" if error in file_errors else error for error in errors)
    return values


def resolve_paths(table: Mapping[str, Any], base_directory: Path, path_prefix: str = "") -> dict[str, Any]:
    """Return the settings in `table` with their relative paths resolved from `base_directory`.

    `path_prefix` is put before the resolved path of each game, player and code file.
    """

    def resolve_value(key: str, value: object) -> object:
        if isinstance(value, list):
            return [resolve_value(key, item) for item in value]
        if key == "opponent" and isinstance(value, Mapping):
            return {resolve_value(key, spec): weight for spec, weight in value.items()}
        if not isinstance(value, str):
            return value
        if key in _PATH_KEYS and value:
            return str(base_directory / Path(value).expanduser())
        is_game_file = key == "game" and re.search(r"\.py(:\w+)?$", value, re.IGNORECASE)
        is_spec = is_game_file or key in _PLAYER_OR_CODE_KEYS
        return rebase_spec(value, base_directory, path_prefix) if is_spec else value

    return {key: resolve_value(key, value) for key, value in table.items()}


def _list_errors(model: type[Settings], values: Mapping[str, Any]) -> Iterator[str]:
    """Yield a line for each invalid setting, game setting and player."""
    try:
        model.from_mapping(values)
    except ArenaError as error:
        yield from str(error).splitlines()
    if "game" not in values and Path(str(values.get("out")), "results.sqlite").exists():  # The ladder names the game.
        return
    game_settings = values["set"] if isinstance(values.get("set"), dict) else {}
    try:
        game = load_game(values.get("game", "duel"), game_settings, values.get("sides"))
    except ArenaError as error:
        yield f"game: {error}"
        return
    try:
        game.configure(game_settings)
    except ArenaError as error:
        yield from (f"set: {line}" for line in str(error).splitlines())
    if values.get("skip_broken"):
        return
    for key in ("players", "versus"):
        if isinstance(specs := values.get(key), list):
            yield from (f"{key}: {message}" for spec in specs if (message := _explain_not_found(str(spec), game)))


def _explain_not_found(spec: str, game: Game) -> str | None:
    """Return why `spec` names no player of any role, or None. Registration checks that it suits its own role."""
    if spec.lower().endswith(ARCHIVE_SUFFIXES):
        return None
    messages = []
    for entry_role in game.entry_roles:
        try:
            resolve_player(spec, game, entry_role)
        except ArenaError as error:
            messages.append(str(error))
    return messages[0] if len(messages) == len(game.entry_roles) else None
