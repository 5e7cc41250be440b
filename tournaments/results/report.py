"""Building a `Report`, the JSON document from which every leaderboard is rendered, from a scoreboard."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Measure
from arena.ratings import intervals
from arena.ratings.graphs import find_cycles
from arena.ratings.nash import solve_nash
from arena.tournaments.blocks import Entrant, Pairing, rotate_to_first
from arena.tournaments.results.ranking import EloRanking, Ranking, ReturnRanking
from arena.tournaments.results.schema import ExtraRow, FaultRow, Feedback, GameCounts, PairRow, PlayerRow, Report
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.results.table_stats import PairStats

MAX_REPORTED_CAUSES = 10


def make_report(
    scoreboard: Scoreboard,
    entrants: Sequence[Entrant],
    pairings: Iterable[Pairing],
    anchor: str | None,
    *,
    with_nash: bool = True,
) -> Report:
    """Rate the entrants, and describe each pair's games.

    Args:
        scoreboard: The games.
        entrants: In order of entry, which orders the pairs.
        pairings: The schedule, from which each entrant's missing games are counted.
        anchor: The entrant whose Elo is 0. None selects the stored anchor, and an empty string selects the mean.
        with_nash: Whether to solve for a Nash equilibrium, which is slow with many entrants.

    Raises:
        ArenaError: If `anchor` is not a rated entrant, or the game is scored by return.
    """
    config = scoreboard.config
    rated = {entrant.name: entrant for entrant in entrants if entrant.entry_role in config.sides}
    anchor = config.resolve_anchor(anchor, rated)
    if anchor is not None and anchor not in rated:
        raise make_unknown_name_error("anchor", anchor, rated)
    if anchor and config.properties.scored_by == "return":
        raise ArenaError(f"{config.game_name} is scored by return, so it has no Elo for --anchor")
    ranking: Ranking
    if scoreboard.scored_by == "return":
        ranking = ReturnRanking(scoreboard, [rated[name] for name in sorted(rated)])
    else:
        ranking = EloRanking(scoreboard, sorted(rated), anchor)
    pairs = [_describe_pair(scoreboard, ranking, a, b) for a, b in _list_played_pairs(scoreboard, rated)]
    has_nash = with_nash and config.side_count == 2 and not scoreboard.is_cooperative and rated
    nash_weights = _compute_nash_weights(scoreboard, ranking, rated, pairs) if has_nash else {}
    missing_counts = _count_missing_games(scoreboard, pairings)
    players = _describe_players(scoreboard, ranking, rated, pairs, nash_weights, missing_counts)
    report = Report(
        game=config.game_name,
        seed=config.seed,
        rounds=max((table.round_count for table in scoreboard.tables.values()), default=0),
        games=scoreboard.game_count,
        settings=config.changed_rules,
        scored_by=scoreboard.scored_by,
        opening=config.opening,
        max_moves=config.max_moves,
        repeats=config.properties.is_reproducible,
        anchor=anchor if scoreboard.scored_by == "result" else None,
        one_start=config.has_single_initial_state,
        measures={
            name: {"label": measure.label, "is_rate": measure.is_rate} for name, measure in config.measures.items()
        },
        players=players,
        pairs=pairs,
        cycles=[] if scoreboard.is_cooperative else _find_cycles([row["name"] for row in players], pairs, ranking),
        extras=[_describe_extra(scoreboard, entrant) for entrant in entrants if entrant.name not in rated],
    )
    if config.adaptive:
        report["budget"] = config.adaptive.game_limit
    if config.openings:
        report["openings"] = len(config.openings)
    if config.side_count > 2:
        report["side_count"] = config.side_count
        report["tables"] = len(scoreboard.tables)
    if scoreboard.is_cooperative:
        report["cooperative"] = True
    if notes := _list_notes(scoreboard, ranking, anchor):
        report["notes"] = notes
    return report


def make_feedback(scoreboard: Scoreboard, name: str) -> Feedback:
    """Return an entrant's most frequent causes of forfeits, its captured output and its thinking time."""
    causes = sorted(scoreboard.causes.get(name, {}).items(), key=lambda item: (-item[1].game_count, item[1].first_game))
    seconds, decision_count = scoreboard.think_times[name].tolist()
    faults = [
        FaultRow(
            cause=message,
            games=cause.game_count,
            traceback=cause.traceback,
            round=cause.first_game.round_index,
            second_side=cause.first_game.side_index == 1,
            opponent=cause.first_game.opponent,
        )
        for message, cause in causes[:MAX_REPORTED_CAUSES]
    ]
    return Feedback(
        name=name,
        faults=faults,
        other_faults=sum(cause.game_count for _, cause in causes[MAX_REPORTED_CAUSES:]),
        printed=scoreboard.outputs.get(name, ""),
        seconds=seconds if decision_count else None,
        decisions=int(decision_count),
    )


def serialize_interval(
    key: str, interval: Sequence[float] | None, has_interval: bool = True
) -> dict[str, float | None]:
    """Return the items `KEY`, `KEY_low` and `KEY_high` of a report, with None for each value that is not finite.

    Args:
        key: The name of the estimate.
        interval: The estimate, its lower bound and its upper bound; or None if there is no estimate.
        has_interval: If false, both bounds are None.
    """
    value, low, high = (float(number) if math.isfinite(number) else None for number in interval or [math.nan] * 3)
    return {key: value, f"{key}_low": low if has_interval else None, f"{key}_high": high if has_interval else None}


def _list_played_pairs(scoreboard: Scoreboard, names: Collection[str]) -> list[tuple[str, str]]:
    """Return the pairs that have games. In a symmetric game, the earlier of `names` comes first in each."""
    indices = {name: index for index, name in enumerate(names)}
    is_symmetric = scoreboard.config.symmetric
    pairs = ((b, a) if is_symmetric and indices[b] < indices[a] else (a, b) for a, b in scoreboard.pairs)
    return sorted(pairs, key=lambda pair: (indices[pair[0]], indices[pair[1]]))


def _count_missing_games(scoreboard: Scoreboard, pairings: Iterable[Pairing]) -> Counter[str]:
    config = scoreboard.config
    counts: Counter[str] = Counter()
    get_key = rotate_to_first if config.symmetric else tuple  # Under aliases, a stored table may be in any rotation.
    tables = {get_key(names): table for names, table in scoreboard.tables.items()}
    for pairing in pairings:
        table = tables.get(names := get_key(pairing[: config.side_count]))
        missing_rounds = max(config.rounds - (table.round_count if table else 0), 0)
        for name in names:
            counts[name] += config.games_per_round * missing_rounds
    return counts


def _list_notes(scoreboard: Scoreboard, ranking: Ranking, anchor: str | None) -> list[str]:
    """Return the sentences that explain why the players are ranked as they are, where that is not the usual way."""
    notes = []
    if scoreboard.is_cooperative:
        sides = "both sides" if scoreboard.config.side_count == 2 else "all sides"
        notes.append(
            f"Cooperative: {sides} had the same return in every game, so players are ranked by their mean return "
            "with their partners."
        )
    if adaptive := scoreboard.config.adaptive:
        notes.append(
            f"Adaptive schedule: {scoreboard.game_count:,} games of a budget of {adaptive.game_limit:,}. "
            "Players met different opponents, so compare their ratings, not their scores."
        )
    if scoreboard.scored_by != scoreboard.config.properties.scored_by:
        notes.append(
            "Ranked by mean return, not by result: the returns of these games say more than who won. "
            "--score result ranks by Elo."
        )
        if anchor:
            notes.append(f"The anchor {anchor} is not used, because there is no Elo.")
    if isinstance(ranking, ReturnRanking):
        if ranking.is_fitted:
            notes.append("Players faced different opponents, so returns are adjusted for them by least squares.")
        if forfeiters := sorted(ranking.excluded_opponents):
            notes.append(
                f"Returns against {', '.join(forfeiters)} do not count in the ranking: an earlier release stored "
                "the game's maximum for the opponent of a forfeit."
            )
    return notes


def _describe_extra(scoreboard: Scoreboard, entrant: Entrant) -> ExtraRow:
    name = entrant.name
    fault = scoreboard.find_first_cause(name)
    return ExtraRow(name=name, role=entrant.entry_role, forfeits=scoreboard.forfeits[name], fault=fault)


def _describe_pair(scoreboard: Scoreboard, ranking: Ranking, a: str, b: str) -> PairRow:
    pair, is_swapped = scoreboard.find_pair(a, b)
    assert pair
    step = -1 if is_swapped else 1
    endings = {reason: counts[::step].tolist() for reason, counts in sorted(pair.endings.items())}
    losses, draws, wins = np.sum(list(endings.values()), axis=0).tolist()
    has_interval = pair.has_interval
    effective_counts = pair.compute_effective_counts(is_swapped)
    _, score_low, score_high = intervals.compute_score_interval(effective_counts)
    score = [(wins + draws / 2) / (wins + draws + losses), score_low, score_high]
    has_elo = isinstance(ranking, EloRanking)
    row: dict[str, object] = {"a": a, "b": b, "wins": wins, "draws": draws, "losses": losses}
    row |= serialize_interval("score", score, has_interval)
    row |= serialize_interval("elo", list(map(intervals.score_to_elo, score)) if has_elo else None, has_interval)
    row["los"] = intervals.compute_los(effective_counts) if has_interval and has_elo else None
    for key, names in (("return", (a, b)), ("b_return", (b, a))):
        estimate = ranking.estimates.get(names)
        row |= serialize_interval(key, estimate.compute_interval() if estimate else None)
    row["points"] = pair.points[::step]
    row["distinct_games"] = pair.count_distinct_games()
    row["reasons"] = {reason: sum(counts) for reason, counts in endings.items()}
    row["endings"] = {
        reason: GameCounts(losses=counts[0], draws=counts[1], wins=counts[2]) for reason, counts in endings.items()
    }
    for name, measure in scoreboard.config.measures.items():
        row |= serialize_interval(name, _estimate_measure(pair, name, measure), has_interval)
    return cast(PairRow, row)


def _estimate_measure(pair: PairStats, name: str, measure: Measure) -> intervals.Interval | None:
    count, total, sum_of_squares = pair.sum_measure(name)
    if not count:
        return None
    if measure.is_rate:
        return intervals.compute_wilson_interval(total, count)
    return intervals.compute_mean_interval(count, total, sum_of_squares)


def _describe_players(
    scoreboard: Scoreboard,
    ranking: Ranking,
    entrants: Mapping[str, Entrant],
    pairs: list[PairRow],
    nash_weights: Mapping[str, float],
    missing_counts: Counter[str],
) -> list[PlayerRow]:
    """Return the leaderboard: one ranked table for each side, baseline status and group."""
    counts = {name: np.zeros(3, int) for name in entrants}
    for pair in pairs:
        counts[pair["a"]] += pair["wins"], pair["draws"], pair["losses"]
        counts[pair["b"]] += pair["losses"], pair["draws"], pair["wins"]
    ratings = {name: ranking.get_rating(name) for name in entrants}
    rounded_ratings = {
        name: ranking.round_rating(float(rating.value)) if rating and math.isfinite(rating.value) else -math.inf
        for name, rating in ratings.items()
    }
    sides = list(scoreboard.config.sides)

    def get_table_key(name: str) -> tuple[int, bool, int]:
        return sides.index(entrants[name].entry_role), entrants[name].is_baseline, ranking.get_group(name)

    rows = []
    ordered_names = sorted(entrants, key=lambda name: (get_table_key(name), -rounded_ratings[name], name))
    for _, table in itertools.groupby(ordered_names, get_table_key):
        names = list(table)
        ranks = {rounded_ratings[name]: rank for rank, name in reversed(list(enumerate(names, 1)))}
        for name, next_name in itertools.zip_longest(names, names[1:]):
            wins, draws, losses = counts[name].tolist()
            game_count = wins + draws + losses
            totals = scoreboard.rank_totals[name]
            row = {
                "name": name,
                "role": None if scoreboard.config.symmetric else entrants[name].entry_role,
                **serialize_interval("elo", ratings[name] if isinstance(ranking, EloRanking) else None),
                **serialize_interval("return", ratings[name] if isinstance(ranking, ReturnRanking) else None),
                "nash": nash_weights.get(name),
                "score": (wins + draws / 2) / game_count if game_count and not scoreboard.is_cooperative else None,
                "mean_rank": totals.rank_sum / totals.game_count if totals.game_count else None,
                **({"games": totals.game_count, "firsts": totals.first_count} if len(sides) > 2 else {}),
                "wins": wins,
                "draws": draws,
                "losses": losses,
                "baseline": entrants[name].is_baseline,
                "group": ranking.get_group(name),
                "unbounded": ranking.is_unbounded(name),
                "rank": ranks[rounded_ratings[name]],
                "tied_with_next": next_name is not None and ranking.are_tied(name, next_name),
                "forfeits": scoreboard.forfeits[name],
                "fault": scoreboard.find_first_cause(name),
                "missing": missing_counts[name],
            }
            rows.append(cast(PlayerRow, row))
    return rows


def _compute_nash_weights(
    scoreboard: Scoreboard, ranking: Ranking, entrants: Mapping[str, Entrant], pairs: list[PairRow]
) -> dict[str, float]:
    """Return each entrant's probability in a Nash equilibrium, or an empty dict if a pair has not played."""
    indices = ranking.indices
    payoffs = np.full((len(indices), len(indices)), np.nan)
    np.fill_diagonal(payoffs, 0)
    for pair in pairs:
        payoff = ranking.get_payoff(pair)
        payoffs[indices[pair["a"]], indices[pair["b"]]] = payoff
        payoffs[indices[pair["b"]], indices[pair["a"]]] = -payoff
    first_side = next(iter(scoreboard.config.sides))
    is_row_player: NDArray[np.bool_] = np.array([entrants[name].entry_role == first_side for name in indices])
    is_column_player = is_row_player if scoreboard.config.symmetric else ~is_row_player
    matrix = payoffs[np.ix_(is_row_player, is_column_player)]
    if not matrix.size or np.isnan(matrix).any():
        return {}
    row_strategy, column_strategy = solve_nash(matrix)
    weights = np.zeros(len(indices))
    weights[is_column_player] = column_strategy
    weights[is_row_player] = row_strategy
    return {name: round(weight, 12) for name, weight in zip(indices, weights.tolist(), strict=True)}


def _find_cycles(names: list[str], pairs: list[PairRow], ranking: Ranking) -> list[list[str]]:
    """Return non-transitive cycles. Only significant wins count, so that noise makes none."""
    indices = {name: index for index, name in enumerate(names)}
    beats = np.zeros((len(names), len(names)), bool)
    for pair in pairs:
        a = indices[pair["a"]]
        b = indices[pair["b"]]
        beats[a, b], beats[b, a] = ranking.find_clear_winner(pair)
    return [[names[index] for index in cycle] for cycle in find_cycles(beats)] if names else []
