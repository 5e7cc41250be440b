"""Tables about one entrant or one pair: an entrant's results and feedback, and a match."""

from collections import Counter
from collections.abc import Sequence

from arena.errors import make_unknown_name_error
from arena.shell_commands import format_command
from arena.tournaments.reporting.formatting import (
    COUNT_KEYS,
    SINGLE_INITIAL_STATE_NOTE,
    append_rules,
    describe_tournament,
    format_count,
    format_elo,
    format_percent,
    format_result_counts,
    format_return,
    format_return_interval,
    format_score_interval,
    get_interval,
    orient_pair,
)
from arena.tournaments.reporting.leaderboard_tables import (
    PlayerUrlGetter,
    count_cross_table_columns,
    format_player_name,
    get_leaderboard_key,
    make_detail_tables,
    make_fault_tables,
    make_leaderboard_tables,
    make_measure_tables,
)
from arena.tournaments.reporting.table import ReportTable, ScoreCell, Verbatim
from arena.tournaments.results.schema import Feedback, PairRow, Report, SprtResult

_MAX_REPLAY_COMMANDS = 5
_MAX_OUTPUT_LINES = 20
_MAX_MATCH_COLUMNS = count_cross_table_columns(80)


def list_entrant_pairs(report: Report, name: str) -> list[PairRow]:
    """Return the entrant's pairs, with it as `a`, in the leaderboard's order of opponents."""
    player_indices = {player["name"]: index for index, player in enumerate(report["players"])}
    pairs = (orient_pair(name, pair) for pair in report["pairs"] if name in (pair["a"], pair["b"]))
    return sorted(pairs, key=lambda pair: player_indices[pair["b"]])


def describe_endings(pair: PairRow) -> str:
    return "; ".join(
        f"{reason}: {'-'.join(format_result_counts(counts))}" for reason, counts in pair["endings"].items()
    )


def format_replay_command(replay_arguments: Sequence[str], name: str, opponent: str) -> str:
    """Return the command that shows a loss of `name` against `opponent`.

    `replay_arguments` is the ladder's directory, then any options. If it is empty, so is the command.
    """
    if not replay_arguments:
        return ""
    return format_command("replay", replay_arguments[:1], [*replay_arguments[1:], f"--loss={name}"], [name, opponent])


def describe_standing(report: Report, name: str) -> str:
    """Return a sentence with the entrant's rank and rating."""
    entrant = next(player for player in report["players"] if player["name"] == name)
    ranked_count = sum(get_leaderboard_key(player) == get_leaderboard_key(entrant) for player in report["players"])
    if report["scored_by"] == "return":
        rating = f"a mean return of {format_return(entrant['return'])}"
    else:
        rating = f"{format_elo(entrant['elo'])} Elo"
    missing = f" It is incomplete: {format_count(entrant['missing'], 'game')} unplayed." if entrant["missing"] else ""
    return f"Rank {entrant['rank']} of {ranked_count}, with {rating}.{missing}"


def make_result_tables(report: Report, name: str, get_player_url: PlayerUrlGetter | None = None) -> list[ReportTable]:
    """Return the entrant's results against each opponent, how its games ended, and the game's measures.

    Raises:
        ArenaError: If no rated player is called `name`.
    """
    players = {player["name"]: player for player in report["players"]}
    if name not in players:
        raise make_unknown_name_error("player", name, players)
    pairs = list_entrant_pairs(report, name)
    by_return = report["scored_by"] == "return"
    is_cooperative = report.get("cooperative")
    rows = [
        [
            format_player_name(players[pair["b"]], get_player_url),
            *(_make_return_cells(pair, "return") if by_return else _make_score_cells(pair)),
            *([] if is_cooperative else format_result_counts(pair)),
        ]
        for pair in pairs
    ]
    if is_cooperative:
        title = f"{name} with each partner"
        columns = ["partner", "return", "95% interval"]
    else:
        title = f"{name} against each opponent"
        columns = ["opponent", "return" if by_return else "score", "95% interval", *COUNT_KEYS]
    results = ReportTable(append_rules(title, report), columns, rows, [*report.get("notes", [])])
    unoriented_pairs = [pair for pair in report["pairs"] if name in (pair["a"], pair["b"])]
    return [results, _make_ending_table(report, pairs), *make_measure_tables(report, unoriented_pairs)]


def make_feedback_tables(report: Report, replay_arguments: Sequence[str] = ()) -> list[ReportTable]:
    """Return the tables of `report["feedback"]`. `replay_arguments` is as in `format_replay_command`."""
    feedback = report["feedback"]
    name = feedback["name"]
    if any(player["name"] == name for player in report["players"]):
        tables = make_result_tables(report, name)
        tables[0].notes.append(describe_standing(report, name))
    else:
        tables = [ReportTable(f"{name}, which is not rated")]
    if skip_reason := report.get("skipped", {}).get(name):
        tables[0].notes.append(skip_reason)
    if feedback["seconds"] is not None:
        milliseconds = 1000 * feedback["seconds"] / feedback["decisions"]
        note = f"{milliseconds:.3g} ms a decision, over {format_count(feedback['decisions'], 'decision')}."
        tables.append(ReportTable("Thinking time", notes=[note]))
    tables += make_diagnostic_tables(feedback)
    if replay_arguments and (commands := _list_replay_commands(report, replay_arguments)):
        tables.append(ReportTable("To see games that it lost", notes=[Verbatim("\n".join(commands))]))
    return tables


def make_diagnostic_tables(feedback: Feedback) -> list[ReportTable]:
    """Return an entrant's forfeits with their tracebacks, and the end of its output, where there are any."""
    notes: list[str] = []
    for fault in feedback["faults"]:
        first_game = f"first in round {fault['round']} against {fault['opponent']}"
        notes.append(f"{format_count(fault['games'], 'game')}, {first_game}: {fault['cause']}")
        if fault["traceback"] and fault["traceback"] not in notes:
            notes.append(Verbatim(fault["traceback"]))
    if feedback["other_faults"]:
        notes.append(f"{format_count(feedback['other_faults'], 'game')} more, from other causes.")
    tables = [ReportTable("Its forfeits", notes=notes)] if notes else []
    if output := "\n".join(feedback["printed"].strip().splitlines()[-_MAX_OUTPUT_LINES:]):
        tables.append(ReportTable("The end of what it printed", notes=[Verbatim(output)]))
    return tables


def make_match_tables(report: Report) -> list[ReportTable]:
    """Return the statistics of a match's pair, or with more than two sides its leaderboard and cross-table."""
    if "side_count" in report:
        return [*make_leaderboard_tables(report), *make_detail_tables(report, _MAX_MATCH_COLUMNS)]
    (pair,) = report["pairs"]
    by_return = report["scored_by"] == "return"
    if by_return:
        rows = [
            ["mean return", *_make_return_cells(pair, "return")],
            [f"that of {pair['b']}", *_make_return_cells(pair, "b_return")],
        ]
    else:
        elo = format_elo(pair["elo"], "+inf" if pair["wins"] else "-inf")
        elo_interval = f"{format_elo(pair['elo_low'], '-inf')} to {format_elo(pair['elo_high'], '+inf')}"
        rows = [
            ["score", *_make_score_cells(pair)],
            ["Elo difference", elo, "-" if pair["score_low"] is None else elo_interval],
            ["likelihood of superiority", format_percent(pair["los"]), ""],
        ]
    notes = [*report.get("notes", [])]
    if report["one_start"]:
        notes.append(SINGLE_INITIAL_STATE_NOTE)
    if pair["distinct_games"] < report["games"]:
        notes.append(f"Distinct games: {pair['distinct_games']:,}.")
    if truncated_count := pair["reasons"].get("move limit"):
        games = format_count(truncated_count, "game")
        notes.append(f"{games} reached --max-moves {report['max_moves']}, and ended as they stood.")
    if "sprt" in report:
        notes.append(_describe_sprt(report["sprt"], "mean return" if by_return else "Elo difference"))
    title = (
        f"{pair['a']} {'with' if report.get('cooperative') else 'against'} {pair['b']}: {describe_tournament(report)}"
    )
    return [
        ReportTable(title, (pair["a"], "", "95% interval"), rows, notes),
        _make_ending_table(report, [pair]),
        *make_measure_tables(report, [pair]),
        *make_fault_tables(report),
    ]


def _make_score_cells(pair: PairRow) -> list[str]:
    score = ScoreCell.from_score(pair["score"], format_percent(pair["score"]))
    return [score, format_score_interval(get_interval(pair, "score"))]


def _make_return_cells(pair: PairRow, key: str) -> list[str]:
    interval = get_interval(pair, key)
    return [format_return(interval.value), format_return_interval(interval)]


def _describe_sprt(sprt: SprtResult, quantity: str) -> str:
    hypothesis = {"H0": sprt["elo0"], "H1": sprt["elo1"]}.get(sprt["verdict"])
    conclusion = "the rounds ran out" if hypothesis is None else f"the {quantity} is nearer {hypothesis:g}"
    advice = ""
    if "repeats_only" in sprt:
        conclusion = "the rounds only repeat earlier games"
        advice = " For more distinct games, pass a larger --opening N, or --openings FILE with more lines."
    return f"SPRT: {sprt['verdict']}, {conclusion} (LLR {sprt['llr']:.2f}, bounds ±{sprt['bound']:.2f}).{advice}"


def _list_replay_commands(report: Report, replay_arguments: Sequence[str]) -> list[str]:
    """Return commands that show the entrant's losses, worst pair first, and one of its forfeits."""
    name = report["feedback"]["name"]
    pairs = sorted(
        (pair for pair in list_entrant_pairs(report, name) if pair["losses"]), key=lambda pair: pair["score"]
    )
    commands = [format_replay_command(replay_arguments, name, pair["b"]) for pair in pairs[:_MAX_REPLAY_COMMANDS]]
    if report["feedback"]["faults"]:
        commands.append(format_command("replay", replay_arguments[:1], [*replay_arguments[1:], f"--forfeit={name}"]))
    return commands


def _make_ending_table(report: Report, pairs: Sequence[PairRow]) -> ReportTable:
    counts_by_reason: dict[str, Counter[str]] = {}
    for pair in pairs:
        for reason, counts in pair["endings"].items():
            result_counts = Counter(wins=counts["wins"], draws=counts["draws"], losses=counts["losses"])
            counts_by_reason.setdefault(reason, Counter()).update(result_counts)
    labelled_counts = sorted(counts_by_reason.items())
    if pairs:
        labelled_counts.append(("all", sum(counts_by_reason.values(), Counter())))
    title = append_rules("How the games ended", report)
    if "side_count" in report:
        title = append_rules("How the games ended, counted for each other seat", report)
    if report.get("cooperative"):
        return ReportTable(title, ["by", "games"], [[label, f"{total.total():,}"] for label, total in labelled_counts])
    rows = [[label, *format_result_counts(total)] for label, total in labelled_counts]
    return ReportTable(title, ["by", *COUNT_KEYS], rows)
