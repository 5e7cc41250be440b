"""`arena list`: the available games, players, learners and game settings."""

import json
from collections.abc import Iterable
from importlib.util import find_spec
from typing import TypedDict

import pettingzoo

from arena.agents.algorithms.registry import list_algorithm_specs
from arena.game import Game
from arena.opponents.loader import describe_builtin_players
from arena.opponents.sources.player_source import get_entry_points, is_arena_entry_point
from arena.settings import format_default, list_choices
from arena.tournaments.reporting.table import ReportTable

# By optional module, a description of the games that it provides.
_OPTIONAL_GAME_FAMILIES = {"mpe2": "mpe/simple_tag-v4 and the rest of mpe2", "pyspiel": "openspiel/NAME"}


class SettingEntry(TypedDict):
    """One key of `--set`. `choices` is empty unless the setting is an enumeration."""

    default: object
    choices: list[str]
    help: str


class GameEntry(TypedDict):
    """One game. `players` gives each built-in player's summary, by entry role and name."""

    summary: str
    players: dict[str, dict[str, str]]
    settings: dict[str, SettingEntry]


class Catalog(TypedDict):
    """The JSON document of `arena list`. `learners` gives the summary of each value of `--algo`."""

    games: dict[str, GameEntry]
    other_games: list[str]
    installed_players: list[str]
    learners: dict[str, str]


def make_catalog(games: Iterable[Game], *, with_others: bool = False) -> Catalog:
    """Describe `games`, the installed players and the learners. If `with_others`, also name the external games."""
    return {
        "games": {game.name: _describe_game(game) for game in games},
        "other_games": _list_external_games() if with_others else [],
        "installed_players": [name for name in get_entry_points("players") if not is_arena_entry_point(name)],
        "learners": {spec.name: spec.summary for spec in list_algorithm_specs()},
    }


def _list_external_games() -> list[str]:
    """Return values of `--game`. Some may need another package, or may have only one side."""
    classic_games = [name for name in pettingzoo.aec_registry if name.startswith("classic/")]
    families = [description for module, description in _OPTIONAL_GAME_FAMILIES.items() if find_spec(module)]
    return [*classic_games, *families, *get_entry_points("games")]


def _describe_game(game: Game) -> GameEntry:
    rules = game.configure(game.source.settings)
    return {
        "summary": game.summary,
        "players": {entry_role: describe_builtin_players(game, rules, entry_role) for entry_role in game.entry_roles},
        "settings": {name: _describe_setting(game, name, default) for name, default in game.list_settings().items()},
    }


def _describe_setting(game: Game, name: str, default: object) -> SettingEntry:
    field = game.rules.model_fields.get(name)  # None for a keyword argument of an external game's factory.
    return {
        "default": json.loads(json.dumps(default, default=repr)),
        "choices": list_choices(field.annotation) if field else [],
        "help": (field.description or "") if field else "",
    }


def make_catalog_tables(catalog: Catalog) -> list[ReportTable]:
    """Return the tables of settings, games, players and learners."""
    games = catalog["games"]
    tables = [_make_settings_table(name, game) for name, game in games.items() if game["settings"]]
    game_rows = [[name, game["summary"]] for name, game in games.items()]
    notes = [f"--game also takes FILE.py, {', '.join(catalog['other_games'])}."] if catalog["other_games"] else []
    tables.append(ReportTable("Games", ("game", ""), game_rows, notes, text_columns=(0, 1)))
    tables += [_make_players_table(name, game) for name, game in games.items()]
    if catalog["installed_players"]:
        tables.append(ReportTable("Players from other packages", notes=[", ".join(catalog["installed_players"])]))
    tables.append(ReportTable("Learners", ("--algo", ""), [*catalog["learners"].items()], text_columns=(0, 1)))
    return tables


def _make_settings_table(game_name: str, game: GameEntry) -> ReportTable:
    rows = []
    for name, setting in game["settings"].items():
        choices = f" ({', '.join(setting['choices'])})" if setting["choices"] else ""
        rows.append([name, format_default(setting["default"]), setting["help"] + choices])
    title = f"Settings of {game_name}, for --set KEY=VALUE"
    return ReportTable(title, ("key", "default", "meaning"), rows, text_columns=(0, 1, 2))


def _make_players_table(game_name: str, game: GameEntry) -> ReportTable:
    """Return one row per distinct name and summary, with all the entry roles that have that player."""
    roles_by_player: dict[tuple[str, str], list[str]] = {}
    for entry_role, summaries in game["players"].items():
        for name, summary in summaries.items():
            roles_by_player.setdefault((name, summary), []).append(entry_role)
    rows = [[name, ", ".join(roles), summary] for (name, summary), roles in roles_by_player.items()]
    return ReportTable(f"Players of {game_name}", ("player", "role", ""), rows, text_columns=(0, 1, 2))
