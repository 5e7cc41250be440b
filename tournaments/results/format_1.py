"""Reading what format 1 of a ladder stored. Its blocks keep their encoding when the ladder is migrated."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.builtin_games import load_builtin_game
from arena.opponents.isolation.subprocess_player import ResourceLimits
from arena.opponents.sources.player_files import list_installed_files
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.action_log import ActionLog
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_result import Forfeit
from arena.runtime.ranks import rank_results
from arena.tournaments.blocks import BlockResult
from arena.tournaments.tournament_config import TournamentConfig
from arena.user_code.static_dependencies import (
    digest_file,
    find_imported_files,
    find_module_files,
    is_python_file,
    list_string_literals,
)

# Queries that give its tables the current columns. A block of format 1 is recognized by having no checksum.
TABLE_QUERIES = {
    "players": """SELECT rowid AS id, name, 1 AS version, 'playing' AS status, role, 0 AS baseline, source, fingerprint,
        NULL AS entered, '' AS printed FROM {prefix}players""",
    "blocks": """SELECT id, (SELECT rowid FROM {prefix}players WHERE name = a) AS a,
        (SELECT rowid FROM {prefix}players WHERE name = b) AS b, 0 AS stage, number, games, details,
        NULL AS arrays, NULL AS checksum, '[]' AS others FROM {prefix}blocks""",
}

_REASONS = ("", "capture", "floor", "points", "hit", "envelope", "lock", "clock", "forfeit")
_CONTINUOUS_ACTION = 255
_EXTRA_PLAYER_INDEX = 2
_WEIGHTS_PATTERN = re.compile(
    r"[^/].*\.(bin|ckpt|h5|joblib|json|npy|npz|onnx|pkl|pt|pth|safetensors|zip)", re.IGNORECASE
)


def upgrade_config(stored: Mapping[str, Any]) -> dict[str, object]:
    """Return a `terms` table in the current format. Format 1 supported only the built-in games, and stored less."""
    game = load_builtin_game(stored["game"])
    game_config = make_game_config(game, game.configure(stored["rules"]))
    limits = ResourceLimits(stored["move_timeout"], stored["think_seconds"])
    config = TournamentConfig.from_game_config(game_config, stored["seed"], limits)
    return config.to_stored() | {"rounds": stored["rounds"], "versions": stored["versions"]}


def deserialize_block_result(games: bytes, details_json: str, names: Sequence[str]) -> BlockResult:
    """Decode a block of the entrants `names`.

    `games` has a byte for each game: 4 * its reason index + the first entrant's half points. The details give each
    entrant's number of forfeits and one cause, but not the games, which are inferred from the results.
    """
    reasons, half_points = np.divmod(np.frombuffer(games, np.uint8), 4)
    if half_points.max() > 2 or reasons.min() < 1 or reasons.max() >= len(_REASONS):
        raise ValueError("a game has an invalid result or termination reason")
    results = half_points.astype(np.int8) - 1
    details = json.loads(details_json)
    measures: dict[str, list[float]] = {
        name: [int(count), float(total), float(sum_of_squares)]
        for name, (count, total, sum_of_squares) in details.get("measures", {}).items()
    }
    is_forfeit = reasons == _REASONS.index("forfeit")
    forfeits = []
    for name, count in details.get("forfeits", {}).items():
        player_index = names.index(name) if name in names else _EXTRA_PLAYER_INDEX
        candidates = np.flatnonzero(is_forfeit & (results != (-1 if player_index else 1))).tolist()
        game_indices = candidates[-count:] if player_index == _EXTRA_PLAYER_INDEX else candidates[:count]
        forfeits.append(Forfeit(player_index, game_indices, str(details["causes"][name])))
    return BlockResult(rank_results(results), reasons, _REASONS, forfeits=forfeits, measures=measures)


def unpack_action_logs(
    packed: bytes | None, game_count: int, roles: Sequence[str]
) -> tuple[list[ActionLog], list[int]]:
    """Return the action log and the length of each game of a block.

    The decompressed data has a uint16 length for each game, a byte for each move, role and game, and then two float32
    values for each continuous action. `packed` is None if the block was forfeited before its first move.
    """
    if packed is None:
        return [{}] * game_count, [0] * game_count
    data = zlib.decompress(packed)
    lengths = np.frombuffer(data, "<u2", game_count)
    shape = (lengths.max(), len(roles), game_count)
    is_played = np.broadcast_to(np.arange(lengths.max())[:, None, None] < lengths, shape)
    discrete = np.zeros(shape, np.int64)
    continuous = np.zeros((*shape, 2))
    discrete[is_played] = np.frombuffer(data, np.uint8, is_played.sum(), lengths.nbytes)
    continuous_data = data[lengths.nbytes + is_played.sum() :]
    continuous[discrete == _CONTINUOUS_ACTION] = np.frombuffer(continuous_data, "<f4").reshape(-1, 2)

    def get_actions(role_index: int, game_index: int) -> NDArray[np.int64] | NDArray[np.float64]:
        index = (slice(lengths[game_index]), role_index, game_index)
        return continuous[index] if _CONTINUOUS_ACTION in discrete[index] else discrete[index]

    action_logs: list[ActionLog] = [
        {role: get_actions(role_index, game_index) for role_index, role in enumerate(roles)}
        for game_index in range(game_count)
    ]
    return action_logs, lengths.tolist()


def compute_fingerprint(source: PlayerSource) -> str:
    """Return the digest by which format 1 identified a player's files, or "" if they cannot be read."""
    try:
        digests = sorted(map(digest_file, _list_files(source) or list_installed_files(source)))
    except OSError, KeyError:
        return ""
    return hashlib.sha256(repr((source.attribute, digests)).encode()).hexdigest()[:32]


def _list_files(source: PlayerSource) -> set[Path]:
    if source.kind == "stored":
        return {Path(source.target)}
    root = Path(source.root)
    files = {Path(source.weights)} if source.weights else set()
    if source.kind == "folder":
        paths = (path for path in root.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return files | {path for path in paths if not any(part[0] == "." for part in path.relative_to(root).parts)}
    if source.kind == "file":
        pending = [Path(source.target)]
    else:
        pending = list(find_module_files(source.target, root)) if source.root else []
    while pending:
        if (path := pending.pop()) in files:
            continue
        files.add(path)
        if is_python_file(path):
            literals = (text for text in list_string_literals(path) if _WEIGHTS_PATTERN.fullmatch(text))
            weight_paths = (Path(os.path.normpath(path.parent / text)) for text in literals)
            pending += [*find_imported_files(path, [root]), *filter(Path.is_file, weight_paths)]
    return files
