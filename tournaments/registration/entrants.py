"""The entrants that a command names, or implies by default."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from arena.errors import ArenaError, raise_if_errors
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.loader import list_builtin_players
from arena.opponents.sources.player_source import PlayerSource, rename_source
from arena.opponents.sources.resolver import (
    apply_label_and_parameters,
    deduplicate_names,
    name_checkpoint,
    resolve_player,
)
from arena.opponents.sources.spec_parser import split_ladder_spec, split_spec
from arena.runtime.game_config import GameConfig
from arena.settings import LabeledPlayer, SidePlayer
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.archives import strip_archive_suffix
from arena.tournaments.registration.identities import get_name_suffix
from arena.tournaments.registration.submissions import find_submission
from arena.tournaments.settings import MAX_PLAYERS, RunnerSettings


class EntrantRequest(NamedTuple):
    """A player as a command gives it: `spec` is a name, a path, an object, or a `LabeledPlayer`."""

    spec: object
    entry_role: str
    is_baseline: bool = False


def split_lineups(game: Game, lineups: Mapping[str, Sequence[object]]) -> dict[str, Sequence[object]]:
    """Return the settings `players` and `versus` that enter each side's lineup on that side.

    In a symmetric game, the players of any side but the first are baselines. Otherwise a side that has no lineup gets
    its default player.
    """
    first_side, *other_sides = game.sides
    if game.symmetric:
        return {
            "players": lineups[first_side],
            "versus": [spec for side in other_sides for spec in lineups.get(side, ())],
        }
    specs = {side: lineups.get(side) or [get_player_registry(game).defaults[side]] for side in game.sides}
    return {
        "players": specs[first_side],
        "versus": [SidePlayer(spec, side) for side in other_sides for spec in specs[side]],
    }


def list_table_requests(game: Game, players: Sequence[object], versus: Sequence[object]) -> list[EntrantRequest]:
    """Return the requests for one table. In a symmetric game, `fill_table` then repeats those of `versus`.

    Args:
        game: The game.
        players: The players of its first sides.
        versus: The players that fill the other sides in turn.

    Raises:
        ArenaError: If there are too many players, or too few and no `versus`.
    """
    player_count = len(players) + len(versus)
    if not players or player_count > game.side_count or (player_count < game.side_count and not versus):
        expected = "two players" if game.side_count == 2 else f"{game.side_count} players in {game.name}"
        hint = ": add more, or fill the other seats, as in --versus random" if players and not versus else ""
        raise ArenaError(
            f"a match takes {expected}, not {player_count}{hint if player_count < game.side_count else ''}"
        )
    if game.symmetric:
        return [EntrantRequest(spec, game.entry_roles[0]) for spec in (*players, *versus)]
    return list(map(EntrantRequest, itertools.chain(players, itertools.cycle(versus)), game.sides, strict=False))


def fill_table[Item](game: Game, items: Sequence[Item], player_count: int) -> list[Item]:
    """Return an item for each entry role, from one for each of `list_table_requests` and `list_extra_requests`.

    The items after the first `player_count` are repeated in turn until every side has one.
    """
    side_item_count = len(items) - len(game.extras)
    seated = itertools.chain(items[:player_count], itertools.cycle(items[player_count:side_item_count]))
    return [*itertools.islice(seated, game.side_count), *items[side_item_count:]]


def list_extra_requests(game: Game, target: str | None) -> list[EntrantRequest]:
    """Return a request for each extra role: for `target`, or else for the role's default player."""
    if target and not game.extras:
        raise ArenaError(f"{game.name} has no third role for --target")
    return [EntrantRequest(target or get_player_registry(game).defaults[role], role) for role in game.extras]


def list_entrant_requests(settings: RunnerSettings, game_config: GameConfig, *, is_new: bool) -> list[EntrantRequest]:
    """Return a command's requests. If no entrant is stored yet (`is_new`), built-in players fill each empty role."""
    game = game_config.game
    first_role, *other_sides = game.sides
    extras = list_extra_requests(game, settings.target) if settings.target or is_new else []
    if settings.is_match:
        return [*list_table_requests(game, settings.players, settings.versus), *extras]
    players = list(settings.players)
    has_players = bool(players or settings.field)
    if game.symmetric:
        versus = [EntrantRequest(spec, first_role, is_baseline=True) for spec in settings.versus]
    elif settings.versus or not is_new:  # They take the other sides in turn, and are repeated if there are too few.
        specs = itertools.islice(itertools.cycle(settings.versus), max(len(settings.versus), len(other_sides)))
        versus = [
            EntrantRequest(spec.player, spec.side) if isinstance(spec, SidePlayer) else EntrantRequest(spec, side)
            for spec, side in zip(specs, itertools.cycle(other_sides), strict=False)
        ]
    elif has_players:
        versus = [EntrantRequest(get_player_registry(game).defaults[side], side) for side in other_sides]
    else:
        versus = [
            EntrantRequest(name, side)
            for side in other_sides
            for name in list_builtin_players(game, game_config.rules, side)
        ]
    if is_new and not has_players:
        builtin_names = list_builtin_players(game, game_config.rules, first_role)
        players = [name for name in builtin_names if not game.symmetric or name not in settings.versus]
    return [*(EntrantRequest(spec, first_role) for spec in players), *versus, *extras]


def list_labels(requests: Sequence[EntrantRequest]) -> list[str | None]:
    """Return the label of each player, or None if it has none."""
    return [_get_label(request.spec) for request in requests]


def _get_label(spec: object) -> str | None:
    if isinstance(spec, LabeledPlayer):
        return spec.label
    return split_spec(spec, Path.cwd()).label if isinstance(spec, str) else None


def check_entrant_count(game: Game, count: int) -> None:
    """Raise ArenaError if `count` entrants, including those of extra roles, are too many."""
    if count > MAX_PLAYERS + len(game.extras):
        raise ArenaError(f"{count:,} players are over the limit of {MAX_PLAYERS}")


def resolve_entrants(
    game: Game, requests: Sequence[EntrantRequest], temp_directory: Path
) -> tuple[list[Entrant], dict[str, str]]:
    """Find the source of each requested player, and give each a unique name.

    A repeated player gets a numeric suffix. A file or directory that has the name of a built-in player in `requests`
    gets the suffix `.py` or `/`. A ladder's entrant that has the name of another player gets its version, as in `@2`.
    Checkpoint files of one name get the names of their directories, as in `first-last` and `second-last`.

    Args:
        game: The game.
        requests: The players.
        temp_directory: An existing directory into which archives are extracted.

    Returns:
        The entrants in the order of `requests`; and, by spec, the error message of each player that was not found.

    Raises:
        ArenaError: If there are too many players, two different players have the same name, or the player of an extra
            role is not found.
    """
    check_entrant_count(game, len(requests))
    resolved: list[tuple[object, Entrant]] = []
    errors = {}
    for spec, entry_role, is_baseline in requests:
        try:
            resolved.append(
                (spec, Entrant(_find_source(spec, game, entry_role, temp_directory), entry_role, is_baseline))
            )
        except ArenaError as error:
            if entry_role in game.extras:  # No game can be played without it.
                raise
            errors[str(spec)] = str(error)
    builtin_names = {entrant.name for _, entrant in resolved if entrant.source.kind in ("script", "entry")}
    checkpoints_by_name: dict[str, set[Path]] = {}
    for _, entrant in resolved:
        if path := _get_checkpoint_file(entrant):
            checkpoints_by_name.setdefault(entrant.name, set()).add(path)
    entrants = []
    conflicts = []
    first_by_name: dict[str, tuple[object, PlayerSource]] = {}
    for spec, entrant in resolved:
        is_labeled = _get_label(spec) is not None
        origin = entrant.source.ladder_origin
        if origin and not is_labeled and _has_name_conflict(entrant, [other for _, other in resolved]):
            entrant = entrant.with_name(f"{entrant.name}@{origin.version}")
        elif not is_labeled and (name := _qualify_checkpoint_name(entrant, checkpoints_by_name)):
            entrant = entrant.with_name(name)
        elif entrant.name in builtin_names and not is_labeled:
            entrant = entrant.with_name(entrant.name + get_name_suffix(entrant.source))
        if entrant.name in first_by_name:
            first_spec, first_source = first_by_name[entrant.name]
            if is_labeled or (first_spec != spec and first_source != entrant.source):
                conflicts.append(_describe_conflict(first_spec, spec, entrant.name))
        else:
            first_by_name[entrant.name] = spec, entrant.source
        entrants.append(entrant)
    raise_if_errors(conflicts)
    unique_names = deduplicate_names([entrant.name for entrant in entrants])
    return [entrant.with_name(name) for entrant, name in zip(entrants, unique_names, strict=True)], errors


def _describe_conflict(first_spec: object, second_spec: object, name: str) -> str:
    if isinstance(first_spec, str) and isinstance(second_spec, str):
        return f"{first_spec} and {second_spec} are both named {name}: label one, as in NAME=PLAYER"
    examples = 'tournament({"a": a, "b": b}) or match(("a", a), ("b", b))'
    return f"two players are both named {name}: label them, as in {examples}"


def _get_checkpoint_file(entrant: Entrant) -> Path | None:
    """Return the path of the checkpoint after which `entrant` is named, if there is one."""
    source = entrant.source
    if source.ladder_origin or not (source.kind == "stored" or source.weights):
        return None
    path = Path(source.weights or source.target)
    name = name_checkpoint(path)
    return path if entrant.name == name or entrant.name.startswith(f"{name},") else None


def _qualify_checkpoint_name(entrant: Entrant, checkpoints_by_name: Mapping[str, set[Path]]) -> str | None:
    """Return the name with enough directories to differ from the other checkpoints', or None if it needs none."""
    path = _get_checkpoint_file(entrant)
    if path is None or len(paths := checkpoints_by_name[entrant.name]) == 1:
        return None
    for count in range(1, max(len(other.parts) for other in paths)):
        if len({name_checkpoint(other, count) for other in paths}) == len(paths):
            return entrant.name.replace(name_checkpoint(path), name_checkpoint(path, count), 1)
    return None


def _has_name_conflict(entrant: Entrant, entrants: Sequence[Entrant]) -> bool:
    return any(other.name == entrant.name and other.source != entrant.source for other in entrants)


def _find_source(spec: object, game: Game, entry_role: str, temp_directory: Path) -> PlayerSource:
    """Resolve `spec` as `resolve_player` does, but also accept an archive or a `LabeledPlayer`."""
    if isinstance(spec, LabeledPlayer):
        return rename_source(_find_source(spec.player, game, entry_role, temp_directory), spec.label)
    parts = split_spec(spec, Path.cwd()) if isinstance(spec, str) else None
    archive_stem = strip_archive_suffix(Path(parts.player)) if parts else None
    if not parts or archive_stem is None or split_ladder_spec(parts.player, Path.cwd()):
        return resolve_player(spec, game, entry_role)
    source = find_submission(Path(parts.player).absolute(), entry_role, temp_directory)
    return apply_label_and_parameters(replace(source, name=archive_stem), parts)
