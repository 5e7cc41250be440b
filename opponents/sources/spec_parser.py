"""Splitting a player's spec, `[LABEL=]PLAYER[,KEY=VALUE]...`, whose label and paths may contain `=` and `,`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from arena.game_names import FLIGHT_GAMES
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.sources.player_source import get_entry_points
from arena.registry import load_game

LOOKAHEAD = "lookahead"
PROGRAM_PREFIX = "exec:"
ENGINE_PREFIX = "uci:"
LADDER_DATABASE_FILE = "results.sqlite"
ATTRIBUTE_SPEC = re.compile(r"(.+?):(\w+)(?:@(.+))?")  # PATH:ATTRIBUTE[@WEIGHTS]
_PREFIX = re.compile(rf"{PROGRAM_PREFIX}|{LOOKAHEAD}:|{ENGINE_PREFIX}", re.IGNORECASE)
_FILE_OR_MODULE = re.compile(r"[^=]*\.[a-z]\w+(:\w+)?|[\w.]+:\w+", re.IGNORECASE)


class SpecParts(NamedTuple):
    """The parts of a spec, as they were typed. `label` and `parameter_text` are None if it lacks them."""

    label: str | None
    player: str
    parameter_text: str | None = None


def split_spec(spec: str, base_directory: Path) -> SpecParts:
    """Return the parts of `spec`.

    The player begins at the first offset at which one is recognized, and is the longest text there that exists on
    disk. If none is recognized, it is the text between the first comma and the last `=` before that comma.
    """
    offsets = [0, *(separator.end() for separator in re.finditer("=", spec))]
    for offset in offsets:
        if player := _match_player(spec[offset:], base_directory):
            break
    else:
        offset = spec.partition(",")[0].rfind("=") + 1
        if "," in spec and is_reserved_name(spec[offsets[-1] :].strip()):  # The comma is in the label.
            offset = offsets[-1]
        player = spec[offset:].partition(",")[0]
    suffix = spec[offset + len(player) :]
    return SpecParts(spec[: offset - 1] if offset else None, player.strip(), suffix[1:] if suffix else None)


def _match_player(text: str, base_directory: Path) -> str | None:
    """Return the player with which `text` begins, without its parameters, or None if none is recognized."""
    prefix = match[0] if (match := _PREFIX.match(text.lstrip())) else ""
    if prefix.lower() == PROGRAM_PREFIX or split_ladder_spec(text.strip().removeprefix(prefix), base_directory):
        return text
    ends = [len(text), *reversed([separator.start() for separator in re.finditer(",", text)])]
    for end in ends:
        if _names_existing_path(text[:end].strip().removeprefix(prefix), base_directory):
            return text[:end]
    head, comma, _ = text.partition(",")
    is_player = prefix or (comma and (_FILE_OR_MODULE.fullmatch(head.strip()) or is_reserved_name(head.strip())))
    return head if is_player else None


def split_ladder_spec(text: str, base_directory: Path) -> tuple[str, str] | None:
    """Return the directory and the entrant of `LADDER:NAME`, or None. The name may contain any character."""
    for separator in re.finditer(":", text):
        directory = text[: separator.start()]
        if directory and path_exists(f"{directory}/{LADDER_DATABASE_FILE}", base_directory):
            return None if path_exists(text, base_directory) else (directory, text[separator.end() :])
    return None


def _names_existing_path(text: str, base_directory: Path) -> bool:
    if path_exists(text, base_directory):
        return True
    match = ATTRIBUTE_SPEC.fullmatch(text)
    return match is not None and all(path_exists(path, base_directory) for path in (match[1], match[3]) if path)


def is_reserved_name(name: str) -> bool:
    """Return whether `name` refers to a player even if a file has the same name."""
    if {name, name.lower()} & {"self", "human", "random", "mcts", LOOKAHEAD, *get_entry_points("players")}:
        return True
    if not name.isidentifier():  # Loading the built-in games takes a second.
        return False
    registries = (get_player_registry(load_game(game_name)) for game_name in FLIGHT_GAMES)
    return any(name.lower() in players for registry in registries for players in registry.players.values())


def make_absolute(text: str, base_directory: Path) -> Path:
    return Path(os.path.normpath(base_directory / os.path.expanduser(text)))  # noqa: PTH111 - Path's raises on "~name"


def path_exists(text: str, base_directory: Path) -> bool:
    return bool(text) and make_absolute(text, base_directory).exists()
