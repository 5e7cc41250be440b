"""The tables of a ladder's database, and how those of older formats are read and migrated."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path

from arena.file_io import check_format_version
from arena.tournaments.results import format_1

LADDER_FORMAT = 4

# Actions have their own table, so that reading the results does not read them. In `blocks`, `others` is a JSON array
# of the players after `a` and `b`. `schedule` has a JSON array of names for each table of more than two sides.
_TABLE_COLUMNS = {
    "players": """id INTEGER PRIMARY KEY, name TEXT NOT NULL, version INTEGER NOT NULL, status TEXT NOT NULL,
        role TEXT NOT NULL, baseline INTEGER NOT NULL, source TEXT NOT NULL, fingerprint TEXT NOT NULL,
        entered TEXT, printed TEXT NOT NULL, UNIQUE (name, version)""",
    "blocks": """id INTEGER PRIMARY KEY, a INTEGER NOT NULL, b INTEGER NOT NULL, stage INTEGER NOT NULL,
        number INTEGER NOT NULL, games BLOB NOT NULL, details TEXT NOT NULL, arrays BLOB, checksum INTEGER,
        others TEXT NOT NULL, UNIQUE (a, b, stage, number, others)""",
    "actions": "block INTEGER PRIMARY KEY, packed BLOB NOT NULL",
    "terms": "key TEXT PRIMARY KEY, value TEXT NOT NULL",
    "schedule": "names TEXT PRIMARY KEY",
}
_TWO_SIDED_QUERIES = {"blocks": "SELECT *, '[]' AS others FROM {prefix}blocks"}
_OLD_TABLE_QUERIES = {1: format_1.TABLE_QUERIES, 2: _TWO_SIDED_QUERIES, 3: _TWO_SIDED_QUERIES}
"""By format, queries that give the tables that have changed since then their current columns."""


def make_table_queries(database: sqlite3.Connection, path: Path) -> dict[str, str]:
    """Return, by table name, a query that reads the table with the current columns, without migrating it.

    Raises:
        ArenaError: If the database at `path` has an unsupported format.
    """
    version = _read_format_version(database)
    check_format_version(path, version, LADDER_FORMAT)
    queries = {name: f"SELECT * FROM main.{name}" for name in _TABLE_COLUMNS}
    if version < LADDER_FORMAT:
        queries |= {name: query.format(prefix="main.") for name, query in _OLD_TABLE_QUERIES[version].items()}
        queries["schedule"] = "SELECT '' AS names WHERE FALSE"
    return queries


def migrate_schema(database: sqlite3.Connection, path: Path) -> None:
    """Create the tables of a new ladder, or migrate an older format in a transaction that is left uncommitted.

    Raises:
        ArenaError: If the database at `path` has an unsupported format.
    """
    version = _read_format_version(database)
    is_new = not database.execute("SELECT 1 FROM sqlite_master").fetchone()
    if not is_new:
        check_format_version(path, version, LADDER_FORMAT)
    if version == LADDER_FORMAT:
        return
    database.execute("BEGIN")
    database.execute(f"PRAGMA user_version = {LADDER_FORMAT}")
    if is_new:
        _create_tables(database)
        database.commit()
    else:  # The JSON keys that an older format lacks take their defaults.
        _rebuild_tables(database, _OLD_TABLE_QUERIES[version])


def _read_format_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _create_tables(database: sqlite3.Connection) -> None:
    for name, columns in _TABLE_COLUMNS.items():
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")


def _rebuild_tables(database: sqlite3.Connection, queries: Mapping[str, str]) -> None:
    database.execute("PRAGMA legacy_alter_table = ON")  # Renaming a table must not rewrite the references to it.
    for name in queries:
        database.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
    _create_tables(database)
    for name, query in queries.items():
        database.execute(f"INSERT INTO {name} {query.format(prefix='old_')}")
    for name in queries:
        database.execute(f"DROP TABLE old_{name}")
