"""The index of a site: the leaders, the bracket, the leaderboards, the cross-table, and what they mean."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from arena.tournaments.reporting.bracket import describe_winner
from arena.tournaments.reporting.formatting import describe_tournament, format_count, format_elo, format_return
from arena.tournaments.reporting.leaderboard_tables import (
    format_player_name,
    get_leaderboard_key,
    make_cross_table,
    make_leaderboard_tables,
    make_measure_tables,
)
from arena.tournaments.reporting.site.knockout_pages import TieCard
from arena.tournaments.reporting.site.page_set import Link, PageSet
from arena.tournaments.reporting.site.paths import get_entrant_path
from arena.tournaments.reporting.site.replays import Replays
from arena.tournaments.reporting.table import ReportTable
from arena.tournaments.results.schema import PlayerRow, Report

_PODIUM_RANKS = 3
_MAX_PODIUM_NAMES = 6  # On one step.
_MAX_CROSS_TABLE_PLAYERS = 50  # Of each leaderboard.
_MAX_MEASURE_TABLES = 8
_COLUMN_MEANINGS = {
    "#": "The rank. Equal ratings share a rank, and ~ means that the games cannot separate it from the next.",
    "Elo": "The rating that best explains all the results. A lead of 100 is an expected score of 64%, and 400 of 91%.",
    "return": "The mean of the rewards that it collects in a game.",
    "95% interval": "The ratings that are consistent with its games. More games narrow it. The bar draws it.",
    "Nash": "Its weight in a mix of entrants that no single entrant beats on average. Copies of a weak entrant can "
    "inflate Elo, but not this.",
    "score": "Its share of the points, where a draw is half a win. It depends on whom it played.",
    "wins": "The games that it won.",
    "draws": "The games that ended level.",
    "losses": "The games that it lost, including forfeits.",
    "mean rank": "Its mean finishing position in a game, where 1 is first.",
    "first": "The share of its games that it won alone.",
    "games": "The number of games that it played.",
    "forfeits": "The games that it lost by an error, an illegal move or a timeout.",
    "missing": "Its scheduled games that have not been played yet.",
}


class _PodiumStep(NamedTuple):
    rank: int
    links: list[Link]
    omitted_count: int
    rating: str


class _Podium(NamedTuple):
    side: str
    """Empty in a symmetric game."""
    steps: list[_PodiumStep]


def add_index_page(
    pages: PageSet,
    report: Report,
    stages: Sequence[Sequence[TieCard]],
    replays: Replays,
    *,
    description: str,
    current_time: str,
    notes: Sequence[str],
) -> None:
    """Add `index.html`.

    Args:
        pages: The site.
        report: The ladder's report.
        stages: The ties of each stage of the knockout.
        replays: The games that have a page.
        description: What the game is.
        current_time: UTC.
        notes: Sentences that explain any missing replays, or a missing bracket.
    """
    leaderboards = make_leaderboard_tables(report, get_player_url=get_entrant_path)
    if leaderboards[0].title.startswith("Leaderboard"):
        leaderboards[0] = dataclasses.replace(leaderboards[0], title="Leaderboard")
    if skipped := report.get("skipped"):
        leaderboards[-1].notes.append(f"Left out, since their latest files do not load: {', '.join(skipped)}.")
    for table in leaderboards:
        table.optional_columns = [*table.optional_columns, ("forfeits", "missing", "mean rank")]
    headings = dict.fromkeys(heading for table in leaderboards for heading in table.columns)
    leaders_report = _select_leaders(report)
    measures = make_measure_tables(leaders_report, leaders_report["pairs"])
    pages.add_page(
        "index.html",
        "index.html",
        title=pages.title,
        subtitle=describe_tournament(report),
        game_name=report["game"],
        description=description,
        rules=_describe_format(report),
        current_time=current_time,
        notes=notes,
        podiums=_list_podiums(report),
        leaderboards=leaderboards,
        entrant_count=len(report["players"]),
        glossary={heading: _COLUMN_MEANINGS[heading] for heading in headings if heading in _COLUMN_MEANINGS},
        stages=stages,
        knockout_title=describe_winner(report) if stages else "",
        cross_table=_make_cross_table(
            leaders_report, replays, is_partial=leaders_report["players"] != report["players"]
        ),
        measures=measures,
        folds_measures=len(measures) > _MAX_MEASURE_TABLES,
    )


def _describe_format(report: Report) -> str:
    sentences = [f"{format_count(len(report['players']), 'entrant')} took part"]
    sentences[0] += f", at tables of {report['side_count']}." if "side_count" in report else "."
    if "budget" in report:
        sentences.append("They were paired adaptively, mostly with others of a similar rating, so not all have met.")
    if report["opening"]:
        sentences.append(f"Each game begins with {format_count(report['opening'], 'random move')}.")
    if "openings" in report:
        sentences.append(f"Each game begins with one of {format_count(report['openings'], 'prepared opening')}.")
    return " ".join(sentences)


def _list_podiums(report: Report) -> list[_Podium]:
    """Return the leaders of each side. Entrants with equal ranks share a step."""
    podiums = []
    for (side, is_baseline, group), players in itertools.groupby(report["players"], get_leaderboard_key):
        if not is_baseline and not group:
            leaders = [player for player in players if player["rank"] <= _PODIUM_RANKS]
            steps = itertools.groupby(leaders, lambda player: player["rank"])
            podiums.append(_Podium(side or "", [_make_podium_step(report, list(tied)) for _, tied in steps]))
    return podiums


def _make_podium_step(report: Report, players: Sequence[PlayerRow]) -> _PodiumStep:
    if report["scored_by"] == "return":
        rating = f"{format_return(players[0]['return'])} a game"
    else:
        rating = f"{format_elo(players[0]['elo'])} Elo"
    links = [Link(format_player_name(player), get_entrant_path(player["name"])) for player in players]
    return _PodiumStep(players[0]["rank"], links[:_MAX_PODIUM_NAMES], max(len(links) - _MAX_PODIUM_NAMES, 0), rating)


def _select_leaders(report: Report) -> Report:
    """Return `report` with only the first players of each side, so that its cross-table has a bounded size."""
    groups = itertools.groupby(report["players"], lambda player: (player["role"], player["baseline"]))
    players = [player for _, group in groups for player in itertools.islice(group, _MAX_CROSS_TABLE_PLAYERS)]
    names = {player["name"] for player in players}
    return {
        **report,
        "players": players,
        "pairs": [pair for pair in report["pairs"] if {pair["a"], pair["b"]} <= names],
    }


def _make_cross_table(report: Report, replays: Replays, *, is_partial: bool) -> ReportTable:
    def find_replay_path(name: str, opponent: str) -> str:
        """Return a replay with the result that the cell leads one to expect, if there is one."""
        games = replays.by_pair[name].get(opponent, [])
        expected = expected_results.get((name, opponent), 0)
        return max(games, key=lambda game: game.get_result(name, opponent) == expected).page_path if games else ""

    expected_results: dict[tuple[str, str], int] = {}
    for pair in report["pairs"]:
        result = max((1, 0, -1), key={1: pair["wins"], 0: pair["draws"], -1: pair["losses"]}.__getitem__)
        expected_results |= {(pair["a"], pair["b"]): result, (pair["b"], pair["a"]): -result}
    table = make_cross_table(report, 4 * len(report["players"]), get_entrant_path, find_replay_path)
    has_replay = [bool(replays.by_pair[pair["a"]].get(pair["b"])) for pair in report["pairs"]]
    notes = []
    if is_partial:
        notes.append(f"It shows the first {_MAX_CROSS_TABLE_PLAYERS}. An entrant's page has all its opponents.")
    if any(has_replay):
        notes.append(f"{'Each' if all(has_replay) else 'An underlined'} cell leads to a game of that pair.")
    if any(
        cell == "-" and row[1] != heading
        for row in table.rows
        for heading, cell in zip(table.columns, row, strict=True)
    ):
        notes.append("A dash is a pair that has not met.")
    return dataclasses.replace(table, notes=[*notes, *table.notes])
