"""Tables for `arena check`: the findings about a player, or about a game."""

from arena.text_rendering import join_words
from arena.tournaments.check_schema import GameDescription, PlayerCheck, PositionCheck, PositionError
from arena.tournaments.reporting.entrant_tables import make_diagnostic_tables, make_result_tables
from arena.tournaments.reporting.formatting import describe_tournament, format_count, format_percent, format_return
from arena.tournaments.reporting.table import ReportTable

_MAX_SPACE_LENGTH = 200
_MAX_LISTED_ERRORS = 10
_COLUMNS = ("check", "finding")
_REPEATABILITY_FINDINGS = {
    True: "yes",
    False: "NO: the same seed gave other moves; draw from random or numpy.random, which are seeded",
    None: "not tried",
}
_LEAK_FINDINGS = {
    False: "no leak from one game into another",
    True: "LEAKS: its moves in one game depend on other games; keep memory on self, in a class",
    None: "not tried",
}


def make_check_tables(check: PlayerCheck) -> list[ReportTable]:
    speed = check["decisions_per_second"]
    rows = [
        ("faults", f"{check['forfeits']:,} games forfeited; first: {check['fault']}" if check["forfeits"] else "none"),
        ("speed", "not measured" if speed is None else f"{speed:,.0f} decisions a second"),
        ("repeatable", _REPEATABILITY_FINDINGS[check["repeatable"]]),
        ("memory", _LEAK_FINDINGS[check["leaks"]]),
    ]
    findings = ReportTable(
        f"Check of {check['player']}: {describe_tournament(check)}", _COLUMNS, rows, text_columns=(0, 1)
    )
    return [findings, *make_result_tables(check, check["player"]), *make_diagnostic_tables(check["feedback"])]


def make_position_tables(check: PositionCheck) -> list[ReportTable]:
    rate, low, high = (format_percent(check[key]) for key in ("error_rate", "error_rate_low", "error_rate_high"))
    rows = [
        ("error rate", f"{rate}, with a 95% interval of {low} to {high}"),
        ("errors", f"{check['errors']:,} in {format_count(check['positions'], 'position')}"),
        (
            "faults",
            f"{check['forfeits']:,}, counted as errors; first at {check['fault']}" if check["fault"] else "none",
        ),
        ("speed", f"{check['decisions_per_second']:,.0f} decisions a second"),
    ]
    notes = []
    if repeat_count := check["positions"] - check["distinct_positions"]:
        notes.append(f"The interval excludes {format_count(repeat_count, 'repeated line')}.")
    if check["skipped_positions"]:
        notes.append(f"Skipped {format_count(check['skipped_positions'], 'position')} with another side to move.")
    if check["has_chance"]:
        notes.append(f"The game has chance events: position k has those of round k under --seed {check['seed']}.")
    title = f"Check of {check['player']}: {check['game']}, {check['file']}"
    tables = [ReportTable(title, _COLUMNS, rows, notes, text_columns=(0, 1))]
    if error_rows := [_format_position_error(error) for error in check["error_lines"][:_MAX_LISTED_ERRORS]]:
        title = "Errors" if len(error_rows) == check["errors"] else "First errors (--json lists all)"
        tables.append(ReportTable(title, ("line", "action", "acceptable"), error_rows, text_columns=(1, 2)))
    return tables


def _format_position_error(error: PositionError) -> list[str]:
    action = "a fault" if error["fault"] else str(error["action"])
    name = "" if error["name"] in ("", action) else f" ({error['name']})"
    return [str(error["line"]), action + name, " ".join(map(str, error["acceptable"]))]


def make_game_tables(description: GameDescription) -> list[ReportTable]:
    sample = description["random_play"]
    if description["scored_by"] == "return":
        forfeit_returns = ", ".join(dict.fromkeys(map(format_return, description["forfeit_returns"].values())))
        scoring = f"by mean return; a forfeit returns {forfeit_returns} or less"
        results = "returns of " + join_words(list(map(format_return, sample["returns"])))
    else:
        scoring = "by result: wins, draws and losses, with Elo"
        results = f"{next(iter(description['sides']))} wins {sample['wins']:.0%} and draws {sample['draws']:.0%}"
    sides = [
        side if [side] == roles else f"{side} ({', '.join(roles)})" for side, roles in description["sides"].items()
    ]
    if description["symmetric"]:
        round_description = f"one start, played from {'both' if len(sides) == 2 else f'all {len(sides)}'} sides"
    else:
        round_description = (
            f"one game; --versus names the {'second side' if len(sides) == 2 else 'other sides, in turn'}"
        )
    opening = description["opening"]
    openings = f"{format_count(opening, 'random move')} begin each game" if opening else "none"
    if description["openings"]:
        openings = f"{format_count(description['openings'], 'line')} from --openings"
    rows = [
        ("sides", " against ".join(sides)),
        ("a round", round_description),
        ("scored", scoring),
        ("openings", openings),
        ("repeats", "yes, from its seed" if description["repeats"] else "NO"),
        ("speed", f"{description['moves_per_second']:,.0f} moves a second"),
        (
            "random play",
            f"{format_count(sample['games'], 'game')} of {sample['moves']:,.1f} moves on average; {results}",
        ),
        ("built in", ", ".join(description["players"])),
    ]
    space_rows = [
        [role, _abbreviate_space(spaces["observation"]), _abbreviate_space(spaces["action"])]
        for role, spaces in description["spaces"].items()
    ]
    return [
        ReportTable(f"{description['game']}. {description['summary']}".strip(), _COLUMNS, rows, text_columns=(0, 1)),
        ReportTable("Spaces", ("role", "observation", "action"), space_rows, text_columns=(0, 1, 2)),
        ReportTable("Faults", notes=description["faults"] or ["None found."]),
    ]


def _abbreviate_space(text: str) -> str:
    return " ".join(text.split())[:_MAX_SPACE_LENGTH]
