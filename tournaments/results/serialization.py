"""The stored form of block results, forfeits and knockouts. Every key and position here is part of the format."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arena.opponents.isolation.subprocess_player import PlayerDiagnostics
from arena.runtime.action_log import pack_arrays, unpack_arrays
from arena.runtime.match_result import Forfeit
from arena.runtime.ranks import rank_results
from arena.tournaments.blocks import BlockResult, Entrant
from arena.tournaments.results.schema import Knockout

FORFEIT_MARKER = '"forfeits": [['
"""Occurs in `BlockColumns.details` if the block has a forfeit."""


class BlockColumns(NamedTuple):
    """The columns of the `blocks` table that hold a result."""

    games: bytes
    """A little-endian uint16 for each game: 3 * its reason index + 1 + `BlockResult.results`."""
    details: str
    """A JSON object."""
    arrays: bytes
    """From `pack_arrays`."""


def serialize_block_result(result: BlockResult) -> BlockColumns:
    """Return the stored form of `result`, except for its actions and captured output, which other tables hold."""
    codes = (3 * result.reasons + result.results + 1).astype("<u2")
    details = {
        "reasons": result.reason_names,
        "forfeits": [_serialize_forfeit(forfeit) for forfeit in result.forfeits],
        "measures": result.measures,
        "thinking": {
            player_index: [diagnostics.seconds, diagnostics.decision_count]
            for player_index, diagnostics in result.diagnostics.items()
        },
    }
    arrays = {
        "ranks": result.ranks if len(result.ranks) > 2 else None,  # Otherwise the codes determine them.
        "lengths": result.lengths,
        "returns": result.returns,
        "marks": result.action_hashes,
        "named": result.has_named_result,
    }
    packed_arrays = pack_arrays({key: array for key, array in arrays.items() if array is not None})
    return BlockColumns(codes.tobytes(), json.dumps(details), packed_arrays)


def deserialize_block_result(columns: BlockColumns) -> BlockResult:
    """Invert `serialize_block_result`."""
    reasons, half_points = np.divmod(np.frombuffer(columns.games, "<u2"), 3)
    details = json.loads(columns.details)
    arrays = unpack_arrays(columns.arrays)
    return BlockResult(
        ranks=arrays["ranks"] if "ranks" in arrays else rank_results(half_points.astype(np.int8) - 1),
        reasons=reasons,
        reason_names=details["reasons"],
        lengths=arrays.get("lengths"),
        returns=arrays.get("returns"),
        action_hashes=arrays.get("marks"),
        has_named_result=arrays.get("named"),
        forfeits=[_deserialize_forfeit(stored) for stored in details["forfeits"]],
        measures=details["measures"],
        diagnostics={
            int(player_index): PlayerDiagnostics(seconds=seconds, decision_count=decision_count)
            for player_index, (seconds, decision_count) in details["thinking"].items()
        },
    )


def serialize_knockout(knockout: Knockout, players: Mapping[str, Entrant]) -> dict[str, object]:
    """Return the value of `TournamentConfig.knockout`, which records the version of each of the seeds."""
    return {**knockout, "versions": {name: players[name].version for name in knockout["seeds"]}}


def deserialize_knockout(stored: Mapping[str, Any] | None, players: Mapping[str, Entrant]) -> Knockout | None:
    """Invert `serialize_knockout`. Return None if there was no knockout, or one of its versions is not in `players`."""
    if not stored:
        return None
    if any(name not in players or players[name].version != version for name, version in stored["versions"].items()):
        return None
    return Knockout(seeds=stored["seeds"], stages=stored["stages"], winner=stored["winner"])


def _serialize_forfeit(forfeit: Forfeit) -> list[object]:
    return [forfeit.player_index, forfeit.games, forfeit.cause, forfeit.traceback, forfeit.played_on]


def _deserialize_forfeit(stored: Sequence[Any]) -> Forfeit:
    player_index, game_indices, cause, traceback = stored[:4]
    played_on = stored[4] if len(stored) > 4 else False  # Formats 2 and 3 lack it.
    return Forfeit(player_index, game_indices, cause, traceback, played_on)
