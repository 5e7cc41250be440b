"""The page of each entrant: its knockout, its rating over time, and its games against each opponent."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from arena.game import OUTCOMES
from arena.tournaments.reporting.entrant_tables import describe_standing, list_entrant_pairs, make_result_tables
from arena.tournaments.reporting.formatting import COUNT_KEYS
from arena.tournaments.reporting.leaderboard_tables import make_history_table
from arena.tournaments.reporting.site import paths
from arena.tournaments.reporting.site.games import LOSS, WIN, StoredGame
from arena.tournaments.reporting.site.knockout_pages import TieCard
from arena.tournaments.reporting.site.page_set import PageSet
from arena.tournaments.reporting.site.rating_chart import make_rating_chart, make_sitting_table
from arena.tournaments.reporting.site.replays import Replays
from arena.tournaments.reporting.table import ReportTable
from arena.tournaments.results.schema import HistoryRow, PairRow, Report
from arena.tournaments.results.sittings import Sitting, list_standings

_MAX_LINKS_PER_OPPONENT = 4
_MAX_OPEN_MEASURE_TABLES = 2


class _GameLink(NamedTuple):
    url: str
    outcome: str
    round_index: int


class _GameLinksCell(str):
    """A cell of a `ReportTable` that links to replays."""

    kind: ClassVar[str] = "games"
    links: Sequence[_GameLink]

    @classmethod
    def from_links(cls, links: Sequence[_GameLink]) -> Self:
        cell = cls()
        cell.links = links
        return cell


class _Example(NamedTuple):
    path: str
    opponent: str
    round_index: int
    verdict: str


class EntrantPages:
    """Adds each entrant's page, in time that is proportional to the number of pairs that have met."""

    def __init__(self, pages: PageSet, report: Report, replays: Replays, example_count: int) -> None:
        self._pages = pages
        self._report = report
        self._replays = replays
        self._example_count = example_count

    def add_pages(
        self,
        history: Sequence[HistoryRow],
        sittings: Mapping[str, Sequence[Sitting]],
        tie_cards: Sequence[TieCard],
        current_time: str,
    ) -> None:
        """Add the pages. The current standings count as a sitting at `current_time` if no sitting has them."""
        pairs: dict[str, list[PairRow]] = defaultdict(list)
        for pair in self._report["pairs"]:
            for name in {pair["a"], pair["b"]}:
                pairs[name].append(pair)
        versions: dict[str, list[HistoryRow]] = defaultdict(list)
        for version in history:
            versions[version["name"]].append(version)
        next_number = max((own[-1].number for own in sittings.values()), default=0) + 1
        for name, standing in list_standings(self._report).items():
            own_sittings = list(sittings.get(name, ()))
            if not own_sittings or own_sittings[-1].standing != standing:
                version_number = next(
                    version["version"] for version in versions[name] if version["status"] == "playing"
                )
                own_sittings.append(Sitting(next_number, current_time, version_number, standing))
            cards = [card for card in tie_cards if name in (card.tie["a"], card.tie["b"])]
            self._add_page(name, {**self._report, "pairs": pairs[name]}, versions[name], own_sittings, cards)

    def _add_page(
        self,
        name: str,
        report: Report,
        versions: Sequence[HistoryRow],
        sittings: Sequence[Sitting],
        cards: Sequence[TieCard],
    ) -> None:
        """`report` has only the entrant's own pairs."""
        results, endings, *measures = make_result_tables(report, name, paths.get_entrant_url)
        results.optional_columns = [COUNT_KEYS, ("95% interval",)]
        games = {pair["b"]: self._replays.by_pair[name].get(pair["b"], []) for pair in list_entrant_pairs(report, name)}
        if any(games.values()):
            results = _add_game_links(results, name, games)
        if "side_count" in report and COUNT_KEYS[0] in results.columns:
            results.notes.append("A win is a game in which it finished ahead of that opponent.")
        is_cooperative = report.get("cooperative")
        self._pages.add_page(
            paths.get_entrant_path(name),
            "entrant.html",
            title=name,
            standing=describe_standing(report, name),
            knockout_title=_describe_knockout(name, cards),
            tie_cards=cards[::-1],
            chart=make_rating_chart(sittings),
            sittings=make_sitting_table(sittings),
            wins=[] if is_cooperative else self._list_examples(name, games, WIN),
            losses=[] if is_cooperative else self._list_examples(name, games, LOSS),
            tables=[results, endings],
            measures=measures,
            folds_measures=len(measures) > _MAX_OPEN_MEASURE_TABLES,
            versions=dataclasses.replace(
                make_history_table(versions), title="Its versions", notes=[], optional_columns=[("entered (UTC)",)]
            ),
        )

    def _list_examples(self, name: str, games: Mapping[str, Sequence[StoredGame]], result: int) -> list[_Example]:
        """Return replays of wins over the strongest opponents, or of losses to the weakest, taking each in turn."""
        candidates = [
            (turn, opponent, game)
            for opponent in list(games)[::result]
            for turn, game in enumerate(game for game in games[opponent] if game.get_result(name, opponent) == result)
        ]
        examples: dict[str, _Example] = {}
        for _, opponent, game in sorted(candidates, key=lambda candidate: candidate[0]):
            path = game.page_path
            examples.setdefault(path, _Example(path, opponent, game.round_index, self._replays.verdicts[path]))
        return list(examples.values())[: self._example_count]


def _add_game_links(results: ReportTable, name: str, games: Mapping[str, Sequence[StoredGame]]) -> ReportTable:
    """Return `results`, which has a row for each key of `games`, with a column of links to their replays."""
    rows = []
    for row, (opponent, opponent_games) in zip(results.rows, games.items(), strict=True):
        links = [
            _GameLink(
                paths.link_from_subpage(game.page_path), OUTCOMES[game.get_result(name, opponent)], game.round_index
            )
            for game in opponent_games[:_MAX_LINKS_PER_OPPONENT]
        ]
        rows.append([*row, _GameLinksCell.from_links(sorted(links, key=lambda link: link.round_index))])
    notes = [*results.notes, "Each letter is a replay of a win, a draw or a loss. They are examples, not every game."]
    return dataclasses.replace(results, columns=[*results.columns, "watch"], rows=rows, notes=notes)


def _describe_knockout(name: str, cards: Sequence[TieCard]) -> str:
    if not cards:
        return ""
    if cards[-1].tie["winner"] == name:
        return "Knockout: the champion"
    return f"Knockout: lost in the {cards[-1].stage_name.lower()}"
