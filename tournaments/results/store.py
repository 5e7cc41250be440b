"""A ladder's directory: one SQLite file with every block that was played, and the entrants' files by digest."""

import contextlib
import dataclasses
import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, get_args

import numpy as np
from safetensors import SafetensorError

from arena.errors import ArenaError
from arena.file_io import lock_directory
from arena.json_encoding import OVERFLOWING_LITERAL, encode_json
from arena.opponents.sources.player_source import PlayerSource, deserialize_source, serialize_source
from arena.runtime.action_log import ActionLog, unpack_action_logs
from arena.runtime.move_log import MoveOutput, unpack_game_log
from arena.text_rendering import join_words
from arena.tournaments.blocks import Block, BlockResult, Entrant, Pairing
from arena.tournaments.results import format_1, sittings
from arena.tournaments.results.migrations import migrate_schema
from arena.tournaments.results.move_logs import MoveLogTable
from arena.tournaments.results.schema import EntrantStatus, Report
from arena.tournaments.results.serialization import BlockColumns, deserialize_block_result, serialize_block_result
from arena.tournaments.results.snapshot import ALL_BLOCKS, BlockSelection, take_snapshot
from arena.tournaments.settings import MAX_GAMES, ROUNDS_PER_BLOCK
from arena.tournaments.tournament_config import TournamentConfig

DATABASE_FILE = "results.sqlite"
BLOB_DIRECTORY = "files"
_COMMIT_INTERVAL_SECONDS = 0.5
_LOCK_TIMEOUT_SECONDS = 30
_CORRUPTION_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    IndexError,
    AttributeError,
    OverflowError,
    zlib.error,
    SafetensorError,
)


class StoredBlock(NamedTuple):
    """A row of the `blocks` table. `block.names` has only the sides, without the extra roles."""

    id: int
    block: Block
    result: BlockResult


class VersionActivity(NamedTuple):
    """When one version of an entrant was entered, and how many games it has, against active or retired versions."""

    entry_time: str | None
    game_count: int


class LadderStore:
    """An open ladder.

    Changes become durable together at `commit`, so a killed process never leaves part of a block. No game is ever
    deleted. Every method that reads raises ArenaError if what it reads is damaged.
    """

    def __init__(self, database: sqlite3.Connection, directory: Path) -> None:
        self.directory = directory
        self.blob_directory = directory.absolute() / BLOB_DIRECTORY
        self._database = database
        self._move_logs = MoveLogTable(database)
        self._version_order = "min(id) OVER (PARTITION BY name)"
        self._last_commit_time = time.monotonic()

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, directory: Path, *, write: bool = False, blocks: BlockSelection | None = ALL_BLOCKS
    ) -> Iterator[Self]:
        """Open a ladder. An older format is read as it is, and is migrated by the first `commit`.

        Args:
            directory: The ladder's directory.
            write: Hold the ladder's lock, and create it if needed. Otherwise read a private snapshot of it.
            blocks: The blocks that the snapshot needs, or None if it needs none.

        Raises:
            ArenaError: If the ladder is missing, has an unsupported format, is in use by another writer, or SQLite
                reports an error while it is open.
        """
        path = directory / DATABASE_FILE
        if not write:
            check_ladder_exists(directory)
        with lock_directory(directory) if write else contextlib.nullcontext():
            try:
                with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as database:
                    if write:
                        migrate_schema(database, path)
                    else:
                        take_snapshot(database, path, blocks)
                    yield cls(database, directory)
            except sqlite3.Error as error:
                raise ArenaError(f"cannot {'write' if write else 'read'} {path}: {error}") from None

    def read_config(self) -> TournamentConfig | None:
        """Return the stored configuration, or None if the ladder is empty."""
        with self._report_corruption("its terms"):
            stored = {key: json.loads(value) for key, value in self._database.execute("SELECT key, value FROM terms")}
            if not stored:
                return None
            return TournamentConfig.from_stored(stored if "sides" in stored else format_1.upgrade_config(stored))

    def write_config(self, config: TournamentConfig) -> None:
        rows = [(key, encode_json(value, infinity=OVERFLOWING_LITERAL)) for key, value in config.to_stored().items()]
        self._database.executemany("INSERT OR REPLACE INTO terms VALUES (?, ?)", rows)

    def list_versions(self) -> list[Entrant]:
        """Return every version of every entrant, with the entrants in order of entry."""
        query = f"""SELECT name, source, role, baseline, fingerprint, version, status FROM players
            ORDER BY {self._version_order}, version"""
        config = self.read_config()
        versions = []
        for name, source_json, entry_role, is_baseline, fingerprint, version, status in self._database.execute(query):
            with self._report_corruption(f"the player {name}"):
                source = dataclasses.replace(deserialize_source(source_json), name=name)
                if status not in get_args(EntrantStatus):
                    raise ValueError(f"unknown status {status!r}")
                if config and entry_role not in (*config.sides, *config.extras):
                    raise ValueError(f"unknown role {entry_role!r}")
            versions.append(Entrant(source, entry_role, bool(is_baseline), fingerprint, version, status))
        return versions

    def list_players(self) -> dict[str, Entrant]:
        """Return the active version of each entrant, by name."""
        return {entrant.name: entrant for entrant in self.list_versions() if entrant.status == "playing"}

    def read_activity(self) -> dict[tuple[str, int], VersionActivity]:
        """Return the activity of every version, by name and version."""
        # A game takes two bytes, or one in format 1, which has no checksum.
        query = """WITH
            sizes AS (SELECT a, b, others, length(games) / (2 - (checksum IS NULL)) AS size FROM blocks),
            counts AS (SELECT id, total(size) AS game_count
                FROM (SELECT a AS id, size FROM sizes UNION ALL SELECT b, size FROM sizes
                    UNION ALL SELECT value, size FROM sizes, json_each(others)) GROUP BY id)
            SELECT name, version, entered, coalesce(game_count, 0) FROM players LEFT JOIN counts USING (id)"""
        return {
            (name, version): VersionActivity(entry_time, int(game_count))
            for name, version, entry_time, game_count in self._database.execute(query)
        }

    def save_entrant(self, entrant: Entrant) -> Entrant:
        """Update a stored version; or, if `entrant.version` is 0, store it as the next version. Return it as stored."""
        if not entrant.version:
            query = "SELECT coalesce(max(version), 0) + 1 FROM players WHERE name = ?"
            entrant = dataclasses.replace(entrant, version=self._database.execute(query, (entrant.name,)).fetchone()[0])
        self._database.execute(
            """INSERT INTO players VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, datetime('now'), '') ON CONFLICT DO UPDATE SET
            status = excluded.status, baseline = excluded.baseline, source = excluded.source,
            fingerprint = excluded.fingerprint""",
            (
                entrant.name,
                entrant.version,
                entrant.status,
                entrant.entry_role,
                entrant.is_baseline,
                serialize_source(entrant.source),
                entrant.fingerprint,
            ),
        )
        return entrant

    def read_player_output(self, name: str) -> str:
        """Return the latest captured output of an active entrant, or "" if there is no such entrant."""
        query = "SELECT printed FROM players WHERE name = ? AND status = 'playing'"
        return "".join(str(output) for (output,) in self._database.execute(query, (name,)))

    def read_schedule(self) -> list[Pairing]:
        """Return every table that was scheduled for more than two sides, whether or not its entrants are active."""
        with self._report_corruption("its schedule"):
            rows = self._database.execute("SELECT names FROM schedule")
            return sorted(tuple(map(str, json.loads(names))) for (names,) in rows)

    def extend_schedule(self, tables: Iterable[Pairing]) -> None:
        """Record the tables that have more than two sides. Those of two are simply all the pairs."""
        rows = ((json.dumps(names),) for names in tables if len(names) > 2)
        self._database.executemany("INSERT OR IGNORE INTO schedule VALUES (?)", rows)

    def read_blocks(self, games_per_round: int, stage: int = 0, *, only: Sequence[str] = ()) -> Iterator[StoredBlock]:
        """Yield the blocks of one stage between active versions, ordered by block index.

        Args:
            games_per_round: From the ladder's configuration.
            stage: 0 for the round robin, or a stage of the knockout.
            only: Entrants that must all play in each block.
        """
        players = self._database.execute("SELECT id, name, status FROM players")
        active_names = {player_id: name if status == "playing" else None for player_id, name, status in players}
        query = """SELECT id, a, b, others, number, games, details, arrays, checksum FROM blocks WHERE stage = ?
            ORDER BY number, id"""
        for row_id, a, b, others, block_index, *values, checksum in self._database.execute(query, (stage,)):
            try:  # `_report_corruption` would add a context manager's overhead to each of many rows.
                ids = (a, b, *json.loads(others))
                names = tuple(filter(None, map(active_names.__getitem__, ids)))
                if len(names) < len(ids) or not set(only) <= set(names):
                    continue
                columns = BlockColumns(*values)
                if checksum is None:
                    result = format_1.deserialize_block_result(columns.games, columns.details, names)
                elif checksum == _compute_checksum((*ids, stage, block_index), columns):
                    result = deserialize_block_result(columns)
                else:
                    raise ValueError("its checksum is wrong")
                size, remainder = divmod(result.game_count, games_per_round)
                is_valid_index = 0 <= block_index <= MAX_GAMES // ROUNDS_PER_BLOCK
                if remainder or not 0 < size <= ROUNDS_PER_BLOCK or not is_valid_index:
                    raise ValueError("it has an impossible number of games")
            except _CORRUPTION_ERRORS as error:
                raise self._make_corruption_error(f"row {row_id} of its blocks", error) from None
            yield StoredBlock(row_id, Block(names, block_index, size, stage), result)

    def read_action_logs(self, stored: StoredBlock, roles: Sequence[str]) -> tuple[list[ActionLog], list[int]]:
        """Return the action log and the length of each game of a block.

        A snapshot has no actions, so one statement reads them from the database, together with their block. If a writer
        has since replaced the block with a longer one, the snapshot's games are taken from its first rounds.

        Args:
            stored: From `read_blocks`.
            roles: The roles of all sides, which format 1 did not store with the actions.

        Raises:
            ArenaError: If the replacement does not begin with the same games, as when a player is not deterministic.
        """
        query = "SELECT blocks.*, packed FROM main.blocks LEFT JOIN main.actions ON block = id WHERE id = ?"
        cursor = self._database.cursor()
        cursor.row_factory = sqlite3.Row
        (row,) = map(dict, cursor.execute(query, (stored.id,)))
        game_count = stored.result.game_count
        with self._report_corruption(f"the actions of row {stored.id} of its blocks"):
            if row.get("checksum") is None:
                return format_1.unpack_action_logs(row["packed"], game_count, roles)
            current = deserialize_block_result(BlockColumns(row["games"], row["details"], row["arrays"]))
            assert current.lengths is not None
            action_logs = unpack_action_logs(row["packed"], current.game_count)
        game_indices = _match_games(stored, current)
        if game_indices is None:
            raise ArenaError(
                f"the games of {join_words(stored.block.names)} in {self.directory} were replaced while this command "
                "was reading them: run it again"
            )
        return [action_logs[index] for index in game_indices], current.lengths[game_indices].tolist()

    def read_move_outputs(
        self, config: TournamentConfig, stored: StoredBlock, game_index: int, seat: int
    ) -> list[MoveOutput] | None:
        """Return the `PlayerLog.outputs` of one seat in one game. The extra roles' seats follow those of the sides."""
        rotation, round_offset = divmod(game_index, stored.block.size)
        entry_roles = [*config.sides, *config.extras]
        entry_role = entry_roles[(seat + rotation) % config.side_count if seat < config.side_count else seat]
        packed = self._move_logs.read_log(stored.id, seat)
        if not packed:
            return [] if packed is None else None
        with self._report_corruption(f"the logs of row {stored.id} of its blocks"):
            return unpack_game_log(packed, entry_role, stored.block.rounds[round_offset])

    def rename_snapshot(self, new_names: Mapping[str, str], config: TournamentConfig) -> None:
        """Rename entrants in a reader's snapshot, remove their sources' paths, and replace its configuration.

        Versions are then listed by name, since the order of entry may be that of the old names. A block's names keep
        their seats, so they are no longer sorted.
        """
        rows = [
            (new_names[name], serialize_source(PlayerSource(new_names[name], "file", "")), player_id)
            for player_id, name in self._database.execute("SELECT id, name FROM temp.players")
            if name in new_names
        ]
        tables = [tuple(new_names.get(name, name) for name in names) for names in self.read_schedule()]
        self._database.executemany("UPDATE temp.players SET name = ?, source = ? WHERE id = ?", rows)
        self._database.execute("DELETE FROM temp.schedule")
        self._database.execute("DELETE FROM temp.terms")
        self.extend_schedule(tables)
        self.write_config(config)
        self._database.commit()  # An open transaction would hold its lock on the ladder from the next read onwards.
        self._version_order = "name"

    def add_block(self, block: Block, entrants: Sequence[Entrant], result: BlockResult) -> None:
        """Store a block. It replaces any block of the same entrants, stage and index, which has other rounds."""
        query = "SELECT id FROM players WHERE (name, version) = (?, ?)"
        ids = [self._database.execute(query, (entrant.name, entrant.version)).fetchone()[0] for entrant in entrants]
        a, b, *others = ids[: len(result.ranks)]
        columns = serialize_block_result(result)
        checksum = _compute_checksum((a, b, *others, block.stage, block.block_index), columns)
        (row_id,) = self._database.execute(
            """INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            (games, details, arrays, checksum) = (excluded.games, excluded.details, excluded.arrays, excluded.checksum)
            RETURNING id""",
            (a, b, block.stage, block.block_index, *columns, checksum, json.dumps(others)),
        ).fetchone()
        self._database.execute("INSERT OR REPLACE INTO actions VALUES (?, ?)", (row_id, result.actions))
        self._move_logs.replace_logs(row_id, ids, result.diagnostics, block.stage)
        for player_index, diagnostics in result.diagnostics.items():
            if diagnostics.output:
                parameters = (diagnostics.output, ids[player_index])
                self._database.execute("UPDATE players SET printed = ? WHERE id = ?", parameters)

    def add_sitting(self, report: Report) -> None:
        """Store the standings of `report`, which rates every active entrant, if they have changed."""
        sittings.add_sitting(self._database, report)

    def read_sittings(self) -> dict[str, list[sittings.Sitting]]:
        """Return each entrant's standing after each of its sittings, by name."""
        with self._report_corruption("its sittings"):
            return sittings.read_sittings(self._database)

    def commit(self, *, only_if_due: bool = False) -> None:
        """Commit all changes. With `only_if_due`, do nothing within `_COMMIT_INTERVAL_SECONDS` of the last commit."""
        if not only_if_due or time.monotonic() > self._last_commit_time + _COMMIT_INTERVAL_SECONDS:
            self._database.commit()
            self._last_commit_time = time.monotonic()

    @contextlib.contextmanager
    def _report_corruption(self, location: str) -> Iterator[None]:
        try:
            yield
        except _CORRUPTION_ERRORS as error:
            raise self._make_corruption_error(location, error) from None

    def _make_corruption_error(self, location: str, error: Exception) -> ArenaError:
        cause = " ".join(str(error).split())[:150]
        return ArenaError(f"{self.directory / DATABASE_FILE} is damaged in {location}: {cause}")


def check_ladder_exists(directory: Path) -> None:
    """Raise ArenaError unless `directory` has a ladder's database."""
    if not (directory / DATABASE_FILE).is_file():
        raise ArenaError(f"{directory} holds no stored tournament: it has no {DATABASE_FILE}")


def _compute_checksum(key: tuple[int, ...], columns: BlockColumns) -> int:
    """`key` is the ids of the table's players, the stage and the block index."""
    header = " ".join([*map(str, key), columns.details]).encode()
    return zlib.crc32(b"".join([header, columns.games, columns.arrays]))


def _match_games(stored: StoredBlock, current: BlockResult) -> list[int] | None:
    """Return the index in `current` of each game of `stored`, or None if `current` does not begin with those games."""
    games_per_round = stored.result.game_count // stored.block.size
    indices = np.arange(current.game_count).reshape(games_per_round, -1)[:, : stored.block.size].ravel()
    for stored_array, current_array in (
        (stored.result.ranks, current.ranks),
        (stored.result.lengths, current.lengths),
        (stored.result.action_hashes, current.action_hashes),
    ):
        if stored_array is None or current_array is None:
            continue
        if not np.array_equal(stored_array, current_array[..., indices]):
            return None
    return list(indices.tolist())
