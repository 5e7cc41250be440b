"""The ties of a knockout: their cards in the bracket, and a page for each that lists its games."""

from collections.abc import Sequence
from typing import NamedTuple

from arena.runtime.match_result import DEFAULT_REASON
from arena.tournaments.reporting.bracket import format_tie_points, get_stage_name
from arena.tournaments.reporting.formatting import format_count
from arena.tournaments.reporting.site import paths
from arena.tournaments.reporting.site.games import DRAW, WIN, StageTie
from arena.tournaments.reporting.site.page_set import PageSet
from arena.tournaments.reporting.site.replays import Replays
from arena.tournaments.reporting.table import LinkCell, ReportTable
from arena.tournaments.results.schema import Tie

_MAX_LISTED_GAMES = 1000


class TieCard(NamedTuple):
    """The variable of the macro `render_tie`."""

    stage_name: str
    tie: Tie
    points: tuple[str, str]
    note: str
    game_count: int
    path: str
    """Of the tie's page. Empty for a bye."""
    highlight_path: str
    """Of a replay with the winner's best result, or ""."""


def make_tie_cards(stages: Sequence[Sequence[StageTie]], replays: Replays) -> list[list[TieCard]]:
    """Return the cards of each stage."""
    return [
        [
            TieCard(
                get_stage_name(len(ties)),
                tie.tie,
                format_tie_points(tie.tie),
                _describe_tiebreak(tie.tie),
                len(tie.games),
                paths.get_tie_path(tie.stage, tie.tie["a"], tie.tie["b"]) if tie.tie["b"] else "",
                replays.find_path(tie.select_highlight()),
            )
            for tie in ties
        ]
        for ties in stages
    ]


def _describe_tiebreak(tie: Tie) -> str:
    if tie.get("by_seed"):
        return "Level: the higher seed won."
    return "After a play-off." if tie.get("play_offs") else ""


def add_tie_page(pages: PageSet, stage_tie: StageTie, card: TieCard, replays: Replays) -> None:
    """Add the page of a tie that is not a bye."""
    tie = card.tie
    a = tie["a"]
    b = tie["b"] or ""
    summary = f"{a} won {format_count(tie['wins'], 'game')}, drew {tie['draws']:,} and lost {tie['losses']:,}."
    criterion = (
        "The mean return decides the tie." if "return" in tie else "A win is a point, and a draw is half a point."
    )
    pages.add_page(
        card.path,
        "tie.html",
        title=f"{card.stage_name}: {a} against {b}",
        card=card,
        summary=f"{summary} {criterion}",
        table=_make_game_table(stage_tie, replays),
    )


def _make_game_table(stage_tie: StageTie, replays: Replays) -> ReportTable:
    tie = stage_tie.tie
    opponent = tie["b"] or ""
    games = stage_tie.games[:_MAX_LISTED_GAMES]
    has_reasons = any(game.reason != DEFAULT_REASON for game in games)
    rows = []
    for game in games:
        result = game.get_result(tie["a"], opponent)
        winner = "(draw)" if result == DRAW else tie["a"] if result == WIN else opponent
        path = replays.find_path(game)
        link = LinkCell.from_url("Watch", paths.link_from_subpage(path)) if path else ""
        reason = "" if game.reason == DEFAULT_REASON else game.reason
        rows.append([str(game.round_index), game.names[0], winner, *[reason] * has_reasons, link])
    columns = ["round", "first side", "winner", *["by"] * has_reasons, ""]
    notes = ["A round is two games from the same start, with the sides exchanged."]
    if len(games) < len(stage_tie.games):
        notes.append(f"These are the first {len(games):,} of {len(stage_tie.games):,} games.")
    return ReportTable("Its games", columns, rows, notes, text_columns=range(4), optional_columns=[("by",)])
