"""The ratings at the end of each sitting of a ladder. A sitting is a `tournament` command that changed its ratings.

They are stored, since they cannot be recomputed: later sittings extend blocks, and replace and drop entrants.
"""

import sqlite3
from collections import Counter, defaultdict
from typing import NamedTuple

from arena.tournaments.results.schema import Report

_CREATE_TABLE = """CREATE TABLE IF NOT EXISTS sittings (number INTEGER NOT NULL, time TEXT NOT NULL,
    player INTEGER NOT NULL, scored_by TEXT NOT NULL, rank INTEGER NOT NULL, ranked_count INTEGER NOT NULL,
    games INTEGER NOT NULL, rating REAL, low REAL, high REAL, PRIMARY KEY (number, player))"""
_SIGNIFICANT_DIGITS = 6


class Standing(NamedTuple):
    """One entrant's row of a leaderboard."""

    scored_by: str
    rank: int
    ranked_count: int
    """The number of entrants that are ranked against each other."""
    game_count: int
    rating: float | None
    """Its Elo or its mean return, according to `scored_by`."""
    low: float | None
    high: float | None


class Sitting(NamedTuple):
    """One entrant's standing at the end of a sitting."""

    number: int
    """From 1."""
    time: str
    """UTC, as `YYYY-MM-DD HH:MM:SS`."""
    version: int
    standing: Standing


def list_standings(report: Report) -> dict[str, Standing]:
    """Return the standing of each rated entrant, by name."""
    by_return = report["scored_by"] == "return"
    ranked_counts = Counter((row["role"], row["baseline"], row["group"]) for row in report["players"])
    standings = {}
    for row in report["players"]:
        elo_interval = (row["elo"], row["elo_low"], row["elo_high"])
        interval = (row["return"], row["return_low"], row["return_high"]) if by_return else elo_interval
        rating, low, high = (None if value is None else float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in interval)
        game_count = row.get("games", row["wins"] + row["draws"] + row["losses"])
        ranked_count = ranked_counts[row["role"], row["baseline"], row["group"]]
        standings[row["name"]] = Standing(report["scored_by"], row["rank"], ranked_count, game_count, rating, low, high)
    return standings


def add_sitting(database: sqlite3.Connection, report: Report) -> None:
    """Store the report's standings as the next sitting, unless they equal those of the latest one."""
    database.execute(_CREATE_TABLE)
    ids = dict(database.execute("SELECT name, id FROM players WHERE status = 'playing'").fetchall())
    rows = {(ids[name], *standing) for name, standing in list_standings(report).items()}
    (latest_number,) = database.execute("SELECT coalesce(max(number), 0) FROM sittings").fetchone()
    query = "SELECT player, scored_by, rank, ranked_count, games, rating, low, high FROM sittings WHERE number = ?"
    if rows != set(database.execute(query, (latest_number,))):
        (time,) = database.execute("SELECT datetime('now')").fetchone()
        values = [(latest_number + 1, time, *row) for row in sorted(rows)]
        database.executemany("INSERT INTO sittings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)


def read_sittings(database: sqlite3.Connection) -> dict[str, list[Sitting]]:
    """Return each entrant's sittings in order, by name. The table is absent until a ladder has its first sitting."""
    sittings: dict[str, list[Sitting]] = defaultdict(list)
    if database.execute("SELECT 1 FROM main.sqlite_master WHERE name = 'sittings'").fetchone():
        names = {row[0]: row[1:] for row in database.execute("SELECT id, name, version FROM players")}
        for number, time, player_id, *values in database.execute("SELECT * FROM sittings ORDER BY number").fetchall():
            if player_id in names:  # A writer may have added it since `players` was copied.
                name, version = names[player_id]
                sittings[name].append(Sitting(number, time, version, Standing(*values)))
    return dict(sittings)
