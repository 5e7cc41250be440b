"""The fixed schedules: a round robin, play against baselines, a gauntlet and a single match."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

from arena.game import Game
from arena.tournaments.blocks import Block, Entrant, Pairing, list_block_indices, rotate_to_first
from arena.tournaments.matchmaking.table_design import plan_tables
from arena.tournaments.tournament_config import TournamentConfig

StoredRoundCounts = Mapping[tuple[Pairing, int], int]
"""The number of stored rounds of each block, by the names of its table and its index."""


def list_pairings(config: TournamentConfig, entrants: Iterable[Entrant], scheduled: Iterable[Pairing]) -> list[Pairing]:
    """Return every pairing of a whole tournament, in an order that does not depend on the order of entry.

    If a symmetric game has baselines, each table is of another entrant and one baseline, which has all the other seats.

    Args:
        config: The tournament's configuration.
        entrants: The active entrants.
        scheduled: From `LadderStore.read_schedule`. These tables stay, so that a new entrant only adds tables.
    """
    ordered = sorted(entrants, key=lambda entrant: entrant.name)
    names_by_role = {
        entry_role: tuple(entrant.name for entrant in ordered if entrant.entry_role == entry_role)
        for entry_role in (*config.sides, *config.extras)
    }
    candidates = tuple(names_by_role[side] for side in config.sides)
    if config.symmetric:
        candidates = candidates[:1] * config.side_count
    baselines = {entrant.name for entrant in ordered if entrant.is_baseline and config.symmetric}
    tables: Iterable[Pairing]
    if baselines:
        others = (name for name in candidates[0] if name not in baselines)
        fillers = [(baseline,) * (config.side_count - 1) for baseline in baselines]
        tables = sorted(rotate_to_first((name, *filler)) for name in others for filler in fillers)
    elif config.side_count == 2:  # Each pair is a table, so there is nothing to plan.
        tables = itertools.combinations(candidates[0], 2) if config.symmetric else itertools.product(*candidates)
    else:
        candidate_sets = list(map(set, candidates))
        kept = tuple(
            table
            for table in scheduled
            if len(table) == config.side_count and all(map(set.__contains__, candidate_sets, table, strict=True))
        )
        tables = sorted([*kept, *plan_tables(candidates, kept)])
    extras = list(itertools.product(*(names_by_role[entry_role] for entry_role in config.extras)))
    return [(*table, *extra_names) for table in tables for extra_names in extras]


def select_rematches(
    pairings: Iterable[Pairing], side_count: int, played_tables: Collection[Pairing], replaced_names: Collection[str]
) -> list[Pairing]:
    """Return the pairings in which a replaced entrant sits at a table that its previous version played."""
    return [
        pairing
        for pairing in pairings
        if pairing[:side_count] in played_tables and any(name in replaced_names for name in pairing)
    ]


def select_gauntlet(pairings: Iterable[Pairing], challenger: str | None, rematches: Iterable[Pairing]) -> list[Pairing]:
    """Return the pairings that include `challenger` or are among `rematches`."""
    required = set(rematches)
    return [pairing for pairing in pairings if challenger in pairing or pairing in required]


def list_missing_blocks(
    game: Game, pairings: Sequence[Pairing], round_count: int, stored_round_counts: StoredRoundCounts
) -> list[Block]:
    """Return the blocks that are not stored in full, early rounds first, so that an interrupted run stays balanced."""
    blocks = (
        Block.from_pairing(game, pairing, block_index, round_count)
        for block_index in list_block_indices(round_count)
        for pairing in pairings
    )
    return [
        block
        for block in blocks
        if stored_round_counts.get((block.names[: game.side_count], block.block_index), 0) < block.size
    ]
