"""The report of a stored ladder, which needs both its results and its schedule."""

from arena.errors import make_unknown_name_error
from arena.tournaments.matchmaking.round_robin import list_pairings
from arena.tournaments.results.queries import list_extras, require_config
from arena.tournaments.results.report import make_feedback, make_report
from arena.tournaments.results.schema import Feedback, Report
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.results.serialization import deserialize_knockout
from arena.tournaments.results.store import LadderStore
from arena.tournaments.students import list_students


def read_report(store: LadderStore, anchor: str | None = None, player: str | None = None) -> Report:
    """Return the report of a ladder's active entrants.

    Args:
        store: The ladder.
        anchor: The entrant whose Elo is 0. None selects the stored anchor, and an empty string selects the mean.
        player: The entrant for which the report has `feedback`.

    Raises:
        ArenaError: If the ladder is empty or damaged, or `anchor` or `player` is not one of its entrants.
    """
    names = [*store.list_players(), *require_config(store).skipped]
    if player is not None and player not in names:
        raise make_unknown_name_error("player", player, dict.fromkeys(names))
    scoreboard = read_scoreboard(store)
    report = make_ladder_report(store, scoreboard, anchor)
    if player is not None:
        report["feedback"] = read_feedback(store, scoreboard, player)
    return report


def read_scoreboard(store: LadderStore) -> Scoreboard:
    """Count the games of the ladder's active entrants, except those of a knockout."""
    config = require_config(store)
    scoreboard = Scoreboard(config, list_extras(config, store.list_players()))
    for stored in store.read_blocks(config.games_per_round):
        scoreboard.add_block(stored.block, stored.result)
    return scoreboard


def make_ladder_report(store: LadderStore, scoreboard: Scoreboard, anchor: str | None) -> Report:
    """Return the report of `scoreboard`, which is from `read_scoreboard`. `anchor` is as in `read_report`."""
    config = scoreboard.config
    players = store.list_players()
    entrants = list(players.values())
    pairings = [] if config.adaptive else list_pairings(config, entrants, store.read_schedule())
    report = make_report(scoreboard, entrants, pairings, anchor)
    if config.skipped:
        report["skipped"] = config.skipped
    if students := list_students(config, store.list_versions(), config.skipped):
        report["students"] = students
    if knockout := deserialize_knockout(config.knockout, players):
        report["knockout"] = knockout
    return report


def read_feedback(store: LadderStore, scoreboard: Scoreboard, name: str) -> Feedback:
    """Return an entrant's feedback, with its stored output."""
    return {**make_feedback(scoreboard, name), "printed": store.read_player_output(name)}
