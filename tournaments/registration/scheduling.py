"""Deciding which tables a command plays, and checking that its entrants suit its schedule."""

import itertools
import math
from collections.abc import Collection
from dataclasses import replace

from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.tournaments.adaptive_state import AdaptiveState
from arena.tournaments.blocks import Pairing, order_pairing
from arena.tournaments.matchmaking.adaptive import LadderCounts, list_seat_candidates, update_budget
from arena.tournaments.matchmaking.round_robin import list_pairings, select_gauntlet, select_rematches
from arena.tournaments.registration.entrants import fill_table
from arena.tournaments.registration.prepared_tournament import PreparedTournament
from arena.tournaments.registration.versions import EntrantChangeSet
from arena.tournaments.settings import MAX_GAMES, MAX_ROUND_ROBIN_PAIRS


def schedule_pairings(tournament: PreparedTournament, *, strict: bool, unavailable_names: Collection[str] = ()) -> None:
    """Set the pairings that this command plays, and the round counts that the ladder stores of them.

    Args:
        tournament: Has its entrants.
        strict: Whether to raise if the entrants are too few, or lack the anchor or the gauntlet's first player.
        unavailable_names: Stored entrants that cannot play in this command.
    """
    settings = tournament.settings
    players = tournament.players
    tournament.requested_names = [name for name in tournament.requested_names if name in players]
    current_names = {name for name, entrant in players.items() if entrant.version}
    stored_blocks = [block for block, _ in tournament.read_stored_blocks()]
    tournament.stored_round_counts = {
        (block.names, block.block_index): block.size for block in stored_blocks if current_names.issuperset(block.names)
    }
    if tournament.is_adaptive:
        if settings.gauntlet:
            raise ArenaError("--gauntlet needs --schedule round-robin: an adaptive schedule chooses the pairs itself")
        has_tables = bool(list_seat_candidates(tournament.config, players.values()))
        tournament.scheduled_names = players.keys() - unavailable_names if has_tables else set()
    else:
        if settings.budget:
            raise ArenaError("--budget needs --schedule adaptive: the size of a round robin is set by --rounds")
        pairings = _list_fixed_pairings(tournament, {block.names for block in stored_blocks}, strict=strict)
        has_tables = bool(pairings)
        tournament.pairings = [
            pairing for pairing in pairings if not any(name in unavailable_names for name in pairing)
        ]
        tournament.scheduled_names = {name for pairing in tournament.pairings for name in pairing}
    if strict:
        _check_schedule(tournament, has_tables)


def resolve_adaptive_state(tournament: PreparedTournament, changes: EntrantChangeSet) -> AdaptiveState:
    """Return the state with which an adaptive command begins. A new entrant or version discards the unplayed wave."""
    players = tournament.players
    names = {name for name, entrant in players.items() if entrant.entry_role in tournament.config.sides}
    counts = LadderCounts(
        entrant_count=len(names),
        newcomer_count=sum(not players[name].version for name in names - changes.stored.keys()),
        unplaced_count=len(names - {name for table, _ in tournament.stored_round_counts for name in table}),
        game_count=tournament.count_stored_games(),
    )
    state = update_budget(tournament.config, tournament.settings.budget, counts)
    return state if all(entrant.version for entrant in players.values()) else replace(state, wave=())


def _list_fixed_pairings(
    tournament: PreparedTournament, played_tables: Collection[Pairing], *, strict: bool
) -> list[Pairing]:
    """Set `all_pairings`, and return those that this command plays if every entrant is available."""
    settings = tournament.settings
    game = tournament.game_config.game
    names = tournament.requested_names
    pairings = []
    if not settings.is_match or (settings.replace and not tournament.config.adaptive):
        _check_pair_count(tournament)
        scheduled = tournament.store.read_schedule() if tournament.store else []
        tournament.all_pairings = pairings = list_pairings(tournament.config, tournament.players.values(), scheduled)
    rematches = select_rematches(pairings, game.side_count, played_tables, settings.replace)
    if settings.is_match:
        tournament.all_pairings = []
        if not tournament.skipped:
            tournament.all_pairings = [order_pairing(game, fill_table(game, names, len(settings.players)))]
        pairings = list(dict.fromkeys([*tournament.all_pairings, *rematches]))
    elif settings.gauntlet:
        if strict and (not names or not settings.players or settings.players[0] in tournament.skipped):
            raise ArenaError("--gauntlet needs a first player that loads")
        pairings = select_gauntlet(pairings, names[0] if names else None, rematches)
    game_count = len(pairings) * tournament.round_count * tournament.config.games_per_round
    if game_count > MAX_GAMES:
        raise ArenaError(
            f"{game_count:,} games are over the limit of {MAX_GAMES:,}: ask for fewer rounds, or --schedule adaptive"
        )
    return pairings


def _check_pair_count(tournament: PreparedTournament) -> None:
    """Raise ArenaError if a round robin would have too many pairs to plan and report."""
    candidates = list_seat_candidates(tournament.config, tournament.players.values())
    if candidates and candidates[0] == candidates[1]:
        pair_count = math.comb(len(candidates[0]), 2)
    else:
        pair_count = sum(len(first) * len(second) for first, second in itertools.combinations(candidates, 2))
    if pair_count > MAX_ROUND_ROBIN_PAIRS:
        raise ArenaError(
            f"{pair_count:,} pairs are over a round robin's limit of {MAX_ROUND_ROBIN_PAIRS:,}: "
            "pass --schedule adaptive --budget GAMES"
        )


def _check_schedule(tournament: PreparedTournament, has_tables: bool) -> None:
    """Raise ArenaError if the entrants do not suit the settings. `has_tables` counts unavailable entrants too."""
    settings = tournament.settings
    players = tournament.players
    if not has_tables and not settings.drop:
        raise_if_errors([*tournament.skipped.values(), _describe_shortage(tournament)])
    contenders = {name for name in tournament.scheduled_names if not players[name].is_baseline}
    if settings.knockout and len(contenders) < 2:
        raise ArenaError("--knockout needs at least two entrants")
    reported_names = tournament.requested_names if settings.is_match else players
    rated_names = [name for name in reported_names if players[name].entry_role not in tournament.config.extras]
    if settings.anchor and settings.anchor not in rated_names:
        raise make_unknown_name_error("anchor", settings.anchor, rated_names)


def _describe_shortage(tournament: PreparedTournament) -> str:
    game = tournament.game_config.game
    if game.side_count == 2:
        return "a tournament needs at least two players, on opposite sides"
    return (
        f"a table of {game.name} needs a player for each of its {game.side_count} sides, and there are too few: "
        "add more, or let a baseline fill the other seats, as in --versus random"
    )
