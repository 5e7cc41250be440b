"""Queries of a stored ladder: its configuration, the history of its entrants, and each of its games."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import OUTCOMES
from arena.runtime.ranks import compute_results
from arena.tournaments.blocks import Entrant
from arena.tournaments.results.schema import HistoryRow
from arena.tournaments.results.store import LadderStore, StoredBlock
from arena.tournaments.results.summaries import LadderSummaries
from arena.tournaments.tournament_config import TournamentConfig

_GAME_COLUMNS = ("a", "b", "round", "side", "result", "return", "b_return", "reason", "length", "stage")


def require_config(store: LadderStore) -> TournamentConfig:
    """Return the ladder's configuration. Raise ArenaError if it has none."""
    if not (config := store.read_config()):
        raise ArenaError(f"{store.directory} holds no games yet")
    return config


def list_extras(config: TournamentConfig, players: Mapping[str, Entrant]) -> list[str]:
    """Return the names of the entrants whose roles belong to no side."""
    return [name for name, entrant in players.items() if entrant.entry_role in config.extras]


def read_history(store: LadderStore) -> list[HistoryRow]:
    """Return a row for every version of every entrant, with the entrants in order of entry."""
    activity = store.read_activity()
    return [
        HistoryRow(
            name=entrant.name,
            version=entrant.version,
            status=entrant.status,
            entered=activity[entrant.name, entrant.version].entry_time,
            games=activity[entrant.name, entrant.version].game_count,
        )
        for entrant in store.list_versions()
    ]


def read_all_blocks(store: LadderStore, config: TournamentConfig, only: Sequence[str] = ()) -> Iterator[StoredBlock]:
    """Yield the blocks of the round robin, then of each knockout stage. Each includes all the entrants in `only`."""
    knockout_stage_count = len(config.knockout["stages"]) if config.knockout else 0
    for stage in range(knockout_stage_count + 1):
        yield from store.read_blocks(config.games_per_round, stage, only=only)


def list_games(store: LadderStore, player: str | None = None) -> Iterator[list[object]]:
    """Yield the column names, and then a row for each game, counted for `a`.

    With more than two sides, each later seat adds its entrant and its return, and every seat adds its rank.

    Args:
        store: The ladder.
        player: If given, only this entrant's games are listed, and it is `a` in each.

    Raises:
        ArenaError: If the ladder is empty or damaged, or `player` is not one of its entrants.
    """
    config = require_config(store)
    sides = list(config.sides)
    if player is not None and player not in (players := store.list_players()):
        raise make_unknown_name_error("player", player, players)
    summaries = LadderSummaries(store, config)
    later_seats = [f"seat_{number}" for number in range(3, len(sides) + 1)]
    later_columns = [*later_seats, *(f"{seat}_return" for seat in later_seats)]
    rank_columns = ["rank", "b_rank", *(f"{seat}_rank" for seat in later_seats)] if later_seats else []
    yield [*_GAME_COLUMNS, *later_columns, *rank_columns]
    for stored in read_all_blocks(store, config, () if player is None else (player,)):
        _, block, result = stored
        lengths = store.read_action_logs(stored, config.roles)[1] if result.lengths is None else result.lengths.tolist()
        results = compute_results(result.ranks)
        returns: NDArray[np.number]
        if result.returns is None:
            returns = results
        elif result.forfeits:
            returns = result.compute_final_returns(
                summaries.get_summary(block), config.properties, symmetric=config.symmetric
            )
        else:
            returns = result.returns
        seat = block.names.index(player) if player in block.names else 0
        seats = np.roll(np.arange(len(sides)), -seat)
        a, b, *later_names = (block.names[index] for index in seats)
        outcomes = [OUTCOMES[value] for value in results[seat].tolist()]
        ranks = result.ranks[seats[: len(rank_columns)]].T.tolist()
        games = zip(outcomes, returns[seats].T.tolist(), ranks, result.reasons.tolist(), lengths, strict=True)
        for game_index, (outcome, game_returns, game_ranks, reason_index, length) in enumerate(games):
            rotation, round_offset = divmod(game_index, block.size)
            game = [a, b, block.rounds[round_offset], sides[(seat + rotation) % len(sides)], outcome, *game_returns[:2]]
            ending = [result.reason_names[reason_index], length, block.stage]
            yield [*game, *ending, *later_names, *game_returns[2:], *game_ranks]
