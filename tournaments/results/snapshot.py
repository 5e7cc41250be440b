"""A reader's private copy of the rows of a ladder that it needs.

Queries of the copy see one consistent state and hold no lock on the ladder, so a slow reader cannot block a commit.
Unlike write-ahead logging, this needs no write access to the ladder, and leaves it a single database file. Actions,
which are most of a ladder's size, are never copied.
"""

import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from arena.tournaments.results.migrations import make_table_queries
from arena.tournaments.results.serialization import FORFEIT_MARKER

_CACHE_KIB = 32 << 10  # A larger snapshot spills to a temporary file.


class BlockSelection(NamedTuple):
    """The blocks that a reader needs. The defaults select all."""

    names: Collection[str] = ()
    """Entrants that must all play in a block. The entrant of an extra role plays in every block."""
    stage: int | None = None
    block_index: int | None = None


ALL_BLOCKS = BlockSelection()


def take_snapshot(database: sqlite3.Connection, path: Path, selection: BlockSelection | None) -> None:
    """Copy `terms`, `players`, `schedule` and some `blocks`, in one transaction, to temporary tables that shadow them.

    Args:
        database: The connection to the ladder's database.
        path: The path of that database, for error messages.
        selection: The blocks to copy, or None for no blocks. If one of them has a forfeit then all blocks are copied,
            because the cost of a forfeit depends on the returns of the whole ladder.

    Raises:
        ArenaError: If the database has an unsupported format.
    """
    database.execute(f"PRAGMA temp.cache_size = -{_CACHE_KIB}")
    database.execute("BEGIN")
    queries = make_table_queries(database, path)
    for name in ("terms", "players", "schedule"):
        database.execute(f"CREATE TEMP TABLE {name} AS {queries[name]}")
    blocks_query = f"SELECT * FROM ({queries['blocks']})"
    database.execute(f"CREATE TEMP TABLE blocks AS {blocks_query} LIMIT 0")
    if selection == ALL_BLOCKS:
        database.execute(f"INSERT INTO temp.blocks {blocks_query}")
    elif selection is not None:
        # The subquery reads only the table's unique index, so no unselected row is read.
        id_query = f"SELECT id FROM ({queries['blocks']}) WHERE {_make_condition(database, selection)}"
        database.execute(f"INSERT INTO temp.blocks {blocks_query} WHERE id IN ({id_query})")
        if database.execute("SELECT 1 FROM temp.blocks WHERE instr(details, ?) LIMIT 1", (FORFEIT_MARKER,)).fetchall():
            database.execute(f"INSERT INTO temp.blocks {blocks_query} WHERE id NOT IN ({id_query})")
    database.commit()


def _make_condition(database: sqlite3.Connection, selection: BlockSelection) -> str:
    """Return an SQL condition on the `blocks` table. Its only literals are integers."""
    query = """SELECT id FROM temp.players WHERE name = ? AND status = 'playing' AND role NOT IN
        (SELECT extra.value FROM temp.terms, json_each(terms.value) AS extra WHERE terms.key = 'extras')"""
    ids = [int(row[0]) for name in set(selection.names) for row in database.execute(query, (name,))]
    side_query = "SELECT count(*) FROM temp.terms, json_each(terms.value) WHERE terms.key = 'sides'"
    has_others = database.execute(side_query).fetchone()[0] > 2
    seats = "SELECT a UNION SELECT b UNION SELECT value FROM json_each(others)" if has_others else "a, b"
    conditions = [f"{player_id} IN ({seats})" for player_id in ids]
    if len(ids) == 2 and not has_others:  # This is redundant, but lets SQLite search the index instead of scanning it.
        conditions += [f"{column} IN ({ids[0]}, {ids[1]})" for column in ("a", "b")]
    if selection.stage is not None:
        conditions.append(f"stage = {int(selection.stage)}")
    if selection.block_index is not None:
        conditions.append(f"number = {int(selection.block_index)}")
    return " AND ".join(conditions) or "TRUE"
