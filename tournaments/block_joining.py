"""Join the results of consecutive parts of one block, which a sequential test plays one by one."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from arena.opponents.isolation.subprocess_player import PlayerDiagnostics
from arena.runtime.action_log import pack_action_logs, unpack_action_logs
from arena.runtime.match_result import Decision
from arena.runtime.move_log import join_move_logs
from arena.tournaments.blocks import BlockResult, merge_forfeits


def join_block_results(first: BlockResult, second: BlockResult, games_per_round: int) -> BlockResult:
    """Return the result of the rounds of `first` followed by those of `second`. Both must be newly played."""
    parts = (first, second)
    game_count = first.game_count + second.game_count
    indices_by_rotation = np.arange(game_count).reshape(games_per_round, -1)
    game_indices = [part.ravel() for part in np.hsplit(indices_by_rotation, [first.game_count // games_per_round])]
    join_arrays = functools.partial(_join_arrays, np.concatenate(game_indices).argsort())
    reason_names = list(dict.fromkeys([*first.reason_names, *second.reason_names]))
    reasons = [np.array(list(map(reason_names.index, part.reason_names)), np.uint16)[part.reasons] for part in parts]
    forfeits = [
        forfeit._replace(games=indices[forfeit.games].tolist())
        for part, indices in zip(parts, game_indices, strict=True)
        for forfeit in part.forfeits
    ]
    joined = replace(
        second,
        ranks=join_arrays(first.ranks, second.ranks),
        reasons=join_arrays(*reasons),
        reason_names=reason_names,
        forfeits=merge_forfeits(forfeits),
        measures={name: np.add(sums, second.measures[name]).tolist() for name, sums in first.measures.items()},
        diagnostics={
            index: _join_diagnostics(first.diagnostics[index], diagnostics)
            for index, diagnostics in second.diagnostics.items()
        },
    )
    for name in ("lengths", "returns", "action_hashes"):
        if getattr(first, name) is not None:
            setattr(joined, name, join_arrays(getattr(first, name), getattr(second, name)))
    named = [
        np.zeros(part.game_count, np.bool_) if part.has_named_result is None else part.has_named_result
        for part in parts
    ]
    joined.has_named_result = join_arrays(*named) if any(map(np.any, named)) else None
    if first.actions and second.actions:
        joined.actions = _join_actions([first.actions, second.actions], game_indices)
    return joined


def _join_arrays[T: np.generic](order: NDArray[np.intp], first: NDArray[T], second: NDArray[T]) -> NDArray[T]:
    return np.concatenate([first, second], axis=-1).take(order, axis=-1)


def _join_actions(packed_parts: Sequence[bytes], game_indices: Sequence[NDArray[np.int64]]) -> bytes:
    decisions = [
        Decision(role, np.full(len(flat_actions), game_index), flat_actions, in_opening=False)
        for packed, indices in zip(packed_parts, game_indices, strict=True)
        for game_index, action_log in zip(indices, unpack_action_logs(packed, len(indices)), strict=True)
        for role, flat_actions in action_log.items()
    ]
    return pack_action_logs(decisions, sum(map(len, game_indices)))


def _join_diagnostics(first: PlayerDiagnostics, second: PlayerDiagnostics) -> PlayerDiagnostics:
    return replace(
        second,
        seconds=first.seconds + second.seconds,
        decision_count=first.decision_count + second.decision_count,
        output=second.output or first.output,
        move_log=join_move_logs(first.move_log, second.move_log),
    )
