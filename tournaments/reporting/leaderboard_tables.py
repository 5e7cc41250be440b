"""Turn a tournament's report into tables: leaderboards, the cross-table, measures and forfeits."""

import itertools
from collections.abc import Callable, Sequence

from arena.tournaments.reporting.bracket import describe_winner, make_bracket_tables
from arena.tournaments.reporting.formatting import (
    COUNT_KEYS,
    SINGLE_INITIAL_STATE_NOTE,
    ReportedInterval,
    append_rules,
    describe_tournament,
    format_count,
    format_elo,
    format_percent,
    format_result_counts,
    format_return,
    format_return_interval,
    get_interval,
    orient_pair,
)
from arena.tournaments.reporting.student_tables import make_student_tables
from arena.tournaments.reporting.table import IntervalCell, LinkCell, ReportTable, ScoreCell, Unwrapped
from arena.tournaments.results.schema import HistoryRow, PairRow, PlayerRow, Report

type PlayerUrlGetter = Callable[[str], str]
"""Maps an entrant's name to the URL of its page."""

MAX_EXPORTED_COLUMNS = 512  # Of a cross-table in a file, whose size grows with their square.
_MAX_MEASURED_PAIRS = 2000
_MAX_LISTED_CYCLES = 5
_OPTIONAL_COLUMNS = (COUNT_KEYS, ("Nash", "games"), ("score",), ("",), ("first",))
_ROW_LABEL_WIDTH = 20
_SCORE_COLUMN_WIDTH = 5
_RETURN_COLUMN_WIDTH = 8


def count_cross_table_columns(terminal_width: int) -> int:
    """Return how many columns of scores fit in a terminal."""
    return (terminal_width - _ROW_LABEL_WIDTH) // _SCORE_COLUMN_WIDTH


def get_leaderboard_key(player: PlayerRow) -> tuple[str | None, bool, int]:
    """Return a key that is equal for the players who are ranked against each other."""
    return player["role"], player["baseline"], player["group"]


def make_tournament_tables(report: Report, max_columns: int, top: int | None = None) -> list[ReportTable]:
    """Return every table, leaderboards first; or with `top`, only that many leaders and the knockout's winner."""
    leaderboards = make_leaderboard_tables(report, top)
    if top:
        return [*leaderboards, ReportTable(describe_winner(report))] if "knockout" in report else leaderboards
    return [*leaderboards, *make_detail_tables(report, max_columns), *make_bracket_tables(report)]


def make_detail_tables(report: Report, max_columns: int) -> list[ReportTable]:
    """Return the cross-table, the measures, the forfeits and the ignored submissions."""
    tables = [
        make_cross_table(report, max_columns),
        *make_measure_tables(report, report["pairs"]),
        *make_fault_tables(report),
        *make_student_tables(report),
    ]
    reasons = [Unwrapped(reason) if " --" in reason else reason for reason in report.get("passed_over", {}).values()]
    return [*tables, ReportTable("Passed over", notes=reasons)] if reasons else tables


def make_leaderboard_tables(
    report: Report, top: int | None = None, get_player_url: PlayerUrlGetter | None = None
) -> list[ReportTable]:
    """Return a table for each side and group, with its first `top` rows."""
    tables = [ReportTable(f"Leaderboard: {describe_tournament(report)}")]
    has_groups = any(player["group"] for player in report["players"])
    listed_players: list[PlayerRow] = []
    for (role, is_baseline, group), members in itertools.groupby(report["players"], get_leaderboard_key):
        players = list(members)[:top]
        labels = [_format_side(role), "Baselines" if is_baseline else "", f"Group {group + 1}" if has_groups else ""]
        title = ", ".join(filter(None, labels))
        title = append_rules(title, report) if title else tables.pop().title
        tables.append(_make_leaderboard(report, players, title, get_player_url))
        listed_players += players
    notes = tables[-1].notes
    if any(player["tied_with_next"] for player in listed_players):
        notes.append("~ cannot be told apart from the next at 95%.")
    if any(player["unbounded"] for player in listed_players):
        notes.append("* has no finite rating, as when unbeaten or winless: this one rests on a prior.")
    if any(player["missing"] for player in listed_players):
        notes.append("! is incomplete: some of its games are unplayed.")
    if has_groups:
        notes.append("The groups never met, so ratings do not compare across them.")
    if report["anchor"]:
        notes.append(f"Elo is counted from {report['anchor']}.")
    if report["one_start"]:
        notes.append(SINGLE_INITIAL_STATE_NOTE)
    notes += report.get("notes", [])
    return tables


def format_player_name(player: PlayerRow, get_player_url: PlayerUrlGetter | None = None) -> str:
    """Return the name, marked with `!` if the player has unplayed games, as a link if `get_player_url` is given."""
    label = f"{player['name']} !" if player["missing"] else player["name"]
    return LinkCell.from_url(label, get_player_url(player["name"])) if get_player_url else label


def _format_side(side: str | None) -> str:
    if not side:
        return ""
    if not side.isalpha():
        return f"Playing {side}"
    plural = f"{side[:-1]}ies" if side.endswith("ry") else side.removesuffix("s") + "s"
    return plural.capitalize()


def _make_leaderboard(
    report: Report, players: Sequence[PlayerRow], title: str, get_player_url: PlayerUrlGetter | None
) -> ReportTable:
    by_return = report["scored_by"] == "return"
    is_competitive = not report.get("cooperative")
    has_forfeits = any(player["forfeits"] for player in players)
    has_missing = any(player["missing"] for player in players)
    ratings = [get_interval(player, "return" if by_return else "elo") for player in players]
    columns = ["#", "player", "return" if by_return else "Elo", "95% interval", ""]
    has_tables = "side_count" in report
    if is_competitive:
        columns += ["mean rank", "first", "games"] if has_tables else ["Nash", "score", *COUNT_KEYS]
    columns += ["forfeits"] if has_forfeits else []
    columns += ["missing"] if has_missing else []
    rows = []
    for player, rating, bar in zip(players, ratings, _make_interval_bars(ratings), strict=True):
        row = [f"{player['rank']}{'~' if player['tied_with_next'] else ''}", format_player_name(player, get_player_url)]
        if by_return:
            row += [format_return(rating.value), format_return_interval(rating)]
        else:
            row.append(format_elo(rating.value) + ("*" if player["unbounded"] else ""))
            row.append("-" if rating.low is None else f"{format_elo(rating.low)} to {format_elo(rating.high)}")
        row.append(bar)
        if is_competitive and has_tables:
            mean_rank = "-" if player["mean_rank"] is None else f"{player['mean_rank']:.2f}"
            first_rate = player["firsts"] / player["games"] if player["games"] else None
            row += [mean_rank, format_percent(first_rate), f"{player['games']:,}"]
        elif is_competitive:
            nash = "-" if player["nash"] is None else f"{player['nash']:.2f}"
            row += [nash, format_percent(player["score"]), *format_result_counts(player)]
        row += [f"{player['forfeits']:,}"] if has_forfeits else []
        row += [f"{player['missing']:,}"] if has_missing else []
        rows.append(row)
    return ReportTable(title, columns, rows, text_columns=(0, 1), optional_columns=_OPTIONAL_COLUMNS)


def _make_interval_bars(ratings: Sequence[ReportedInterval]) -> list[str]:
    """Return a cell for each rating, all on one scale."""
    bounds = [bound for rating in ratings for bound in rating if bound is not None]
    minimum = min(bounds, default=0)
    span = (max(bounds, default=0) - minimum) or 1
    bars = []
    for value, low, high in ratings:
        if value is None:
            bars.append("")
        else:
            fractions = (((value if bound is None else bound) - minimum) / span for bound in (low, value, high))
            bars.append(IntervalCell.from_interval(*fractions))
    return bars


def list_cross_table_players(report: Report) -> tuple[list[PlayerRow], list[PlayerRow]]:
    """Return the players of the rows and of the columns. They are one list unless there are baselines or roles."""
    players = report["players"]
    row_players = [
        player for player in players if get_leaderboard_key(player)[:2] == get_leaderboard_key(players[0])[:2]
    ]
    return row_players, players[len(row_players) :] or row_players


def make_cross_table(
    report: Report,
    max_columns: int,
    get_player_url: PlayerUrlGetter | None = None,
    get_pair_url: Callable[[str, str], str] | None = None,
) -> ReportTable:
    """Return each row player's score or return against each column player, or a note if `max_columns` is too few."""
    by_return = report["scored_by"] == "return"
    row_players, column_players = list_cross_table_players(report)
    is_square = column_players is row_players
    max_width = _SCORE_COLUMN_WIDTH * max_columns
    notes = _describe_cycles(report)
    if (_RETURN_COLUMN_WIDTH if by_return else _SCORE_COLUMN_WIDTH) * len(column_players) > max_width:
        return ReportTable("Cross-table", notes=["Too wide to show: --player NAME shows one entrant's row.", *notes])

    pairs: dict[tuple[str, str], PairRow] = {}
    for pair in report["pairs"]:
        pairs[pair["a"], pair["b"]] = pair
        pairs[pair["b"], pair["a"]] = orient_pair(pair["b"], pair)
    matrix = [[pairs.get((row["name"], column["name"])) for column in column_players] for row in row_players]
    returns = [pair["return"] for row in matrix for pair in row if pair and pair["return"] is not None]
    return_range = min(returns, default=0), max(returns, default=0)

    def make_cell(pair: PairRow | None) -> str:
        if pair is None:
            return "-"
        url = get_pair_url(pair["a"], pair["b"]) if get_pair_url else ""
        if by_return and pair["return"] is not None:
            return _make_return_cell(pair["return"], *return_range, url)
        return ScoreCell.from_score(pair["score"], f"{100 * pair['score']:3.0f}", url)

    rows = [
        [str(number), format_player_name(player, get_player_url), *map(make_cell, row_pairs)]
        for number, (player, row_pairs) in enumerate(zip(row_players, matrix, strict=True), 1)
    ]
    if get_player_url or (not is_square and sum(len(player["name"]) + 2 for player in column_players) <= max_width):
        headings = [format_player_name(player, get_player_url) for player in column_players]
    else:
        headings = [str(number) for number in range(1, len(column_players) + 1)]
        if not is_square:
            notes.insert(
                0, ", ".join(f"{number} is {player['name']}" for number, player in enumerate(column_players, 1))
            )
    if report.get("cooperative"):
        title = "Cross-play: the mean return of the row with the column"
    elif by_return:
        title = "Cross-table: the row's mean return against the column"
    elif "side_count" in report:
        title = "Cross-table: the row finishing ahead of the column, in percent"
    else:
        title = "Cross-table: the row's score against the column, in percent"
    return ReportTable(append_rules(title, report), ["#", "player", *headings], rows, notes, text_columns=(1,))


def format_return_cell(value: float, minimum: float, maximum: float) -> str:
    """Format a return in a cross-table whose returns range from `minimum` to `maximum`."""
    if 0 < max(-minimum, maximum) < 0.1 or abs(value) >= 1e7:
        return f"{value:+.2g}"
    return f"{value:+.2f}" if abs(value) < 100 else f"{value:+.0f}"


def _make_return_cell(value: float, minimum: float, maximum: float, url: str) -> ScoreCell:
    """The cell is coloured by the position of `value` between the table's `minimum` and `maximum`."""
    text = format_return_cell(value, minimum, maximum)
    return ScoreCell.from_score((value - minimum) / (maximum - minimum) if maximum > minimum else 0.5, text, url)


def _describe_cycles(report: Report) -> list[str]:
    notes = [f"Cycle: {' beats '.join([*cycle, cycle[0]])}." for cycle in report["cycles"][:_MAX_LISTED_CYCLES]]
    if (omitted_count := len(report["cycles"]) - _MAX_LISTED_CYCLES) > 0:
        notes.append(f"--json lists {omitted_count} more cycles.")
    return notes


def make_measure_tables(report: Report, pairs: Sequence[PairRow]) -> list[ReportTable]:
    """Return a table of the game's measures for each player that is `b` in `pairs`."""
    measures = report["measures"]
    if not measures:
        return []
    if len(pairs) > _MAX_MEASURED_PAIRS:
        return [ReportTable("Measures", notes=["Too many pairs to show: --player NAME shows one entrant's."])]
    players = {player["name"]: player for player in report["players"]}
    player_indices = {name: index for index, name in enumerate(players)}
    columns = ["player", *(measure["label"] + (" (%)" if measure["is_rate"] else "") for measure in measures.values())]
    sorted_pairs = sorted(pairs, key=lambda pair: (player_indices[pair["b"]], player_indices[pair["a"]]))
    tables = []
    for opponent, opponent_pairs in itertools.groupby(sorted_pairs, lambda pair: pair["b"]):
        rows = [
            [
                format_player_name(players[pair["a"]]),
                *(_format_measure(get_interval(pair, name), measure["is_rate"]) for name, measure in measures.items()),
            ]
            for pair in opponent_pairs
        ]
        tables.append(
            ReportTable(append_rules(f"Measures against {opponent}, with 95% intervals", report), columns, rows)
        )
    return tables


def _format_measure(interval: ReportedInterval, is_rate: bool) -> str:
    value, low, high = interval
    if value is None:
        return "-"
    digits = 1 if abs(value) < 100 else 0
    text = f"{100 * value:.1f}" if is_rate else f"{value:.{digits}f}"
    if low is None or high is None:
        return text
    return f"{text} ({100 * low:.0f}-{100 * high:.0f})" if is_rate else f"{text}±{high - value:.{digits}f}"


def make_fault_tables(report: Report) -> list[ReportTable]:
    """Return the tables of forfeits and of entrants that did not load, where there are any."""
    forfeits = [
        f"{player['name']} ({format_count(player['forfeits'], 'game')}): {player['fault']}"
        for player in (*report["players"], *report["extras"])
        if player["forfeits"]
    ]
    tables = [ReportTable("Forfeits, with each player's first cause", notes=forfeits)] if forfeits else []
    if "skipped" in report:
        tables.append(ReportTable("Left out", notes=list(report["skipped"].values())))
    return tables


def make_history_table(history: Sequence[HistoryRow]) -> ReportTable:
    rows = [
        [
            f"{version['name']}@{version['version']}",
            version["status"],
            version["entered"] or "",
            f"{version['games']:,}",
        ]
        for version in history
    ]
    columns = ("version", "status", "entered (UTC)", "games")
    note = "--restore NAME@N brings a version back, with its games."
    return ReportTable("Every version of every entrant", columns, rows, [note], text_columns=(0, 1, 2))
