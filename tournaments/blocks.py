"""A block, up to 256 consecutive rounds of one pairing: the unit of work, storage and resumption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from arena.game import Game
from arena.opponents.isolation.subprocess_player import PlayerDiagnostics
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.action_log import hash_action_logs, pack_action_logs
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.match_result import FORFEIT, MOVE_LIMIT, Forfeit, MatchResult, mask_forfeits
from arena.runtime.ranks import Ranks, compute_results
from arena.runtime.scoring import ReturnSummary, apply_forfeits
from arena.tournaments.settings import ROUNDS_PER_BLOCK

_MAX_TRACEBACKS = 3  # Per entrant per block.
MAX_REASON_LENGTH = 60

Pairing = tuple[str, ...]
"""The name of an entrant for each entry role: the sides, which make a table, then any extra roles.

In a symmetric game, an entrant may have several seats.
"""


@dataclass(frozen=True)
class Entrant:
    """One version of a player in a tournament."""

    source: PlayerSource
    entry_role: str
    is_baseline: bool = False
    """In a symmetric game, a baseline plays all the other entrants, which then do not play each other."""
    fingerprint: str = ""
    """A digest of a scripted player's behavior, or of the files of a player that format 1 stored without a copy."""
    version: int = 0
    """Counts a ladder's entrants of this name, from 1. It is 0 until the entrant is stored."""
    status: Literal["playing", "replaced", "dropped"] = "playing"

    @property
    def name(self) -> str:
        return self.source.name

    def with_name(self, name: str) -> Self:
        return replace(self, source=replace(self.source, name=name))


class Block(NamedTuple):
    """Consecutive rounds of one pairing, from round `block_index * ROUNDS_PER_BLOCK`."""

    names: Pairing
    """In a symmetric game they begin with the lowest, so that results do not depend on the order of entry."""
    block_index: int
    size: int
    """The number of rounds."""
    stage: int = 0
    """0 in the round robin. The stages of a knockout count from 1, and each has different initial states."""
    offset: int = 0
    """If it is only a later part of a block, the number of that block's rounds before it. A stored block is whole."""

    @classmethod
    def from_pairing(cls, game: Game, names: Sequence[str], block_index: int, round_count: int, stage: int = 0) -> Self:
        """Return block `block_index` of a match of `round_count` rounds."""
        size = min(ROUNDS_PER_BLOCK, round_count - block_index * ROUNDS_PER_BLOCK)
        return cls(order_pairing(game, names), block_index, size, stage)

    @property
    def seed_labels(self) -> tuple[int, ...]:
        """What distinguishes the seeds of its players' global generators from those in other blocks."""
        return (self.block_index, self.stage, self.offset) if self.offset else (self.block_index, self.stage)

    @property
    def rounds(self) -> range:
        """The indices of its rounds."""
        first_round = self.block_index * ROUNDS_PER_BLOCK + self.offset
        return range(first_round, first_round + self.size)


def order_pairing(game: Game, names: Sequence[str]) -> Pairing:
    """Return `names` in the order in which a block has them."""
    return rotate_to_first(names) if game.symmetric else tuple(names)


def rotate_to_first(names: Sequence[str]) -> Pairing:
    """Return the rotation of `names` that sorts first. All rotations of a table play the same games."""
    return min((*names[index:], *names[:index]) for index in range(len(names)))


def list_block_indices(round_count: int) -> range:
    """Return the indices of the blocks of a match of `round_count` rounds."""
    return range(-(-round_count // ROUNDS_PER_BLOCK))


@dataclass
class BlockResult:
    """The results of one block. Games are ordered by rotation, then by round."""

    ranks: Ranks
    """Shape `[side_count, game_count]`, with a row for each of the table's `Block.names`."""
    reasons: NDArray[np.integer]
    """Indices into `reason_names`, shape `[game_count]`."""
    reason_names: Sequence[str]
    lengths: NDArray[np.integer] | None = None
    """The number of moves, shape `[game_count]`. Format 1 did not store it."""
    returns: NDArray[np.floating] | None = None
    """The same shape as `ranks`, before forfeits are applied. None if the game has only shaped rewards."""
    action_hashes: NDArray[np.uint64] | None = None
    """From `hash_action_logs`, shape `[2, game_count]`. None if the game declares that every round differs."""
    forfeits: Sequence[Forfeit] = ()
    measures: dict[str, list[float]] = field(default_factory=dict)
    """The count, the sum and the sum of squares of each measure."""
    actions: bytes | None = None
    """From `pack_action_logs`, if the actions are kept."""
    diagnostics: dict[int, PlayerDiagnostics] = field(default_factory=dict)
    """By index in `Block.names`, for each entrant that ran in a subprocess."""
    has_named_result: NDArray[np.bool_] | None = None
    """Whether the game itself named each result, shape `[game_count]`. None if it named none, or has no `returns`."""
    game_files: dict[str, str] = field(default_factory=dict)
    """The digests of `Game.input_files` in the worker process. A ladder stores them in its configuration."""

    @classmethod
    def from_match_result(cls, match_result: MatchResult, game_config: GameConfig, keep_actions: bool) -> Self:
        """Reduce the games of one block to what is reported and stored."""
        game_count = match_result.game_count
        reasons = match_result.reasons.tolist()
        reason_indices = {reason: index for index, reason in enumerate(dict.fromkeys(reasons))}
        result = cls(
            ranks=match_result.ranks,
            reasons=np.array([reason_indices[reason] for reason in reasons], np.uint16),
            reason_names=[str(reason)[:MAX_REASON_LENGTH] for reason in reason_indices],
            lengths=match_result.lengths,
            forfeits=merge_forfeits(match_result.forfeits),
            actions=pack_action_logs(match_result.decisions, game_count) if keep_actions else None,
        )
        if not game_config.game.has_shaped_rewards:
            result.returns = match_result.returns
            result.has_named_result = match_result.named if match_result.named.any() else None
        add_action_hashes(match_result, game_config)
        result.action_hashes = match_result.action_hashes
        for name, values in match_result.measures.items():
            defined = values[~np.isnan(values)]
            result.measures[name] = [len(defined), float(defined.sum()), float(defined @ defined)]
        return result

    @property
    def game_count(self) -> int:
        return len(self.reasons)

    @property
    def results(self) -> NDArray[np.int8]:
        """For the first entrant, +1 if it won alone, 0 if it shared the first rank, else -1. Shape `[game_count]`."""
        results: NDArray[np.int8] = compute_results(self.ranks)[0]
        return results

    def mask_forfeits(self) -> NDArray[np.bool_]:
        """Return whether each entrant forfeited each game, in the shape of `ranks`."""
        return mask_forfeits(self.forfeits, *self.ranks.shape)

    def mask_abandoned(self) -> NDArray[np.bool_]:
        """Return whether a forfeit ended each game at once, so that its returns are not those of a whole game."""
        abandoning = [forfeit for forfeit in self.forfeits if not forfeit.played_on]
        return np.asarray(mask_forfeits(abandoning, *self.ranks.shape).any(axis=0))

    def summarize_returns(self) -> ReturnSummary:
        """Summarize the returns of the games that were not abandoned."""
        if self.returns is None:
            return ReturnSummary()
        is_counted = ~self.mask_abandoned()
        is_finished = np.array([name not in (MOVE_LIMIT, FORFEIT) for name in self.reason_names])[self.reasons]
        has_named_result = False if self.has_named_result is None else self.has_named_result[is_counted]
        return ReturnSummary.from_returns(self.returns[:, is_counted], has_named_result, is_finished[is_counted])

    def compute_final_returns(
        self, summary: ReturnSummary, properties: GameProperties, *, symmetric: bool
    ) -> NDArray[np.float64]:
        """Return `returns` with the cost of each forfeit, which `summary` sets."""
        assert self.returns is not None
        forfeit_returns = summary.get_forfeit_returns(properties, symmetric=symmetric)
        return apply_forfeits(self.returns, self.mask_forfeits(), forfeit_returns)


def add_action_hashes(match_result: MatchResult, game_config: GameConfig) -> None:
    """Compute `match_result.action_hashes`, unless it has them or the game declares that every round differs."""
    rounds_differ = game_config.game.declares_all_properties and game_config.properties.depends_on_seed
    if match_result.action_hashes is None and not rounds_differ:
        match_result.action_hashes = hash_action_logs(match_result.decisions, match_result.game_count)


def merge_forfeits(forfeits: Sequence[Forfeit]) -> list[Forfeit]:
    """Return one forfeit per entrant and cause, keeping at most `_MAX_TRACEBACKS` distinct tracebacks per entrant."""
    merged: dict[tuple[int, str], Forfeit] = {}
    tracebacks: dict[int, set[str]] = defaultdict(set)
    for forfeit in forfeits:
        key = (forfeit.player_index, forfeit.cause)
        if key not in merged:
            kept = tracebacks[forfeit.player_index]
            if forfeit.traceback and len(kept) < _MAX_TRACEBACKS:
                kept.add(forfeit.traceback)
            traceback = forfeit.traceback if forfeit.traceback in kept else ""
            merged[key] = Forfeit(forfeit.player_index, [], forfeit.cause, traceback, forfeit.played_on)
        merged[key].games.extend(forfeit.games)
    return list(merged.values())
