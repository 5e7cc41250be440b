"""The `logs` table of a ladder: what each entrant printed in each block. It exists once an entrant has printed."""

import sqlite3
from collections.abc import Mapping, Sequence

from arena.opponents.isolation.subprocess_player import PlayerDiagnostics

MAX_VERSION_BYTES = 8 << 20
"""The compressed size after which a version's output is stored in a knockout only."""


class MoveLogTable:
    """Reads and writes the results of `MoveLog.pack`, by a block's row id and a seat in that block."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._byte_counts: dict[int, int] | None = None  # By player id. None until the table is known to exist.
        self._was_missing = False

    def replace_logs(
        self, block_id: int, player_ids: Sequence[int], diagnostics: Mapping[int, PlayerDiagnostics], stage: int
    ) -> None:
        """Store the logs of a block, in place of those of any block that it replaces."""
        logs = {seat: player.move_log for seat, player in diagnostics.items() if player.move_log}
        if self._byte_counts is None:
            if not logs and (self._was_missing or not self._has_table()):
                self._was_missing = True
                return
            self._database.execute(
                """CREATE TABLE IF NOT EXISTS logs (block INTEGER NOT NULL, seat INTEGER NOT NULL,
                player INTEGER NOT NULL, packed BLOB NOT NULL, PRIMARY KEY (block, seat))"""
            )
            query = "SELECT player, sum(length(packed)) FROM logs GROUP BY player"
            self._byte_counts = dict(self._database.execute(query))
        query = "DELETE FROM logs WHERE block = ? RETURNING player, length(packed)"
        for player_id, byte_count in self._database.execute(query, (block_id,)).fetchall():
            self._byte_counts[player_id] -= byte_count
        for seat, packed in logs.items():
            player_id = player_ids[seat]
            byte_count = self._byte_counts.get(player_id, 0)
            stored = packed if stage or byte_count < MAX_VERSION_BYTES else b""
            self._byte_counts[player_id] = byte_count + len(stored)
            self._database.execute("INSERT INTO logs VALUES (?, ?, ?, ?)", (block_id, seat, player_id, stored))

    def read_log(self, block_id: int, seat: int) -> bytes | None:
        """Return None if the entrant printed nothing, and empty bytes if it had reached `MAX_VERSION_BYTES`."""
        query = "SELECT packed FROM main.logs WHERE block = ? AND seat = ?"
        rows = self._database.execute(query, (block_id, seat)).fetchall() if self._has_table() else []
        return bytes(rows[0][0]) if rows else None

    def _has_table(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM main.sqlite_master WHERE name = 'logs'").fetchall())
