"""The state that registration builds and the runner uses: configuration, entrants, schedule, store and executor."""

import dataclasses
import filecmp
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from arena.file_io import write_atomically
from arena.opponents.isolation.protocol import FileAccesses
from arena.runtime.game_config import GameConfig
from arena.tournaments.blocks import Block, BlockResult, Entrant, Pairing
from arena.tournaments.execution.executors import BlockExecutor
from arena.tournaments.matchmaking.round_robin import StoredRoundCounts, list_missing_blocks
from arena.tournaments.registration.source_tracker import SourceTracker
from arena.tournaments.results.store import LadderStore
from arena.tournaments.settings import RunnerSettings
from arena.tournaments.tournament_config import TournamentConfig


@dataclass
class PreparedTournament:
    """A tournament or a match that is ready to be played."""

    settings: RunnerSettings
    game_config: GameConfig
    config: TournamentConfig
    round_count: int
    """The number of rounds that this command schedules for each pairing. The ladder may have more."""
    source_tracker: SourceTracker
    store: LadderStore | None
    players: dict[str, Entrant] = field(default_factory=dict)
    """Every active entrant by name, including the ladder's."""
    requested_names: list[str] = field(default_factory=list)
    """The entrants that this command names, in the order of their entry roles."""
    pairings: list[Pairing] = field(default_factory=list)
    """The pairings that this command plays."""
    all_pairings: list[Pairing] = field(default_factory=list)
    """Those of the whole tournament, or the one of the match, even if an entrant cannot play now."""
    scheduled_names: set[str] = field(default_factory=set)
    """The entrants that are in `pairings`, or that an adaptive schedule may choose in this command."""
    stored_round_counts: StoredRoundCounts = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """By name, why an entrant was not found or does not load."""
    ignored: dict[str, str] = field(default_factory=dict)
    """By name, why a submission or a requested version was not entered."""
    replaced_names: list[str] = field(default_factory=list)
    """The stored entrants that get a new version in this command."""
    batchable_entrants: set[str] = field(default_factory=set)
    """The batch-invariant entrants, whose blocks may be played together."""
    executor: BlockExecutor = field(init=False)

    @property
    def is_adaptive(self) -> bool:
        """Whether this command chooses its pairings in waves. Then `pairings` is empty."""
        schedule = self.settings.schedule or ("adaptive" if self.config.adaptive else None)
        return schedule == "adaptive" and not self.settings.is_match

    def count_stored_games(self) -> int:
        """Return the number of games among the active entrants when the tournament was prepared."""
        return sum(self.stored_round_counts.values()) * self.config.games_per_round

    def list_missing_blocks(self) -> list[Block]:
        """Return the scheduled blocks that the ladder lacked when the tournament was prepared."""
        return list_missing_blocks(self.game_config.game, self.pairings, self.round_count, self.stored_round_counts)

    def read_stored_blocks(self, stage: int = 0) -> Iterator[tuple[Block, BlockResult]]:
        """Yield the ladder's blocks of one stage, or nothing if there is no ladder."""
        if self.store:
            for stored in self.store.read_blocks(self.config.games_per_round, stage):
                yield stored.block, stored.result

    def save_config(self, config: TournamentConfig) -> None:
        """Replace the configuration, in the ladder too if there is one."""
        self.config = config
        if self.store:
            self.store.write_config(config)

    def commit(self, *, only_if_due: bool = False) -> None:
        """Commit the ladder's transaction, if there is a ladder."""
        if self.store:
            self.store.commit(only_if_due=only_if_due)

    def record_file_accesses(self, name: str, file_accesses: FileAccesses) -> None:
        """Record the files that an entrant accessed, and add to its copy any that were missing."""
        entrant = self.players[name]
        source = self.source_tracker.record_file_accesses(entrant.source, file_accesses)
        if source == entrant.source:
            return
        self.players[name] = entrant = dataclasses.replace(entrant, source=source)
        self.upload_files([entrant])
        if self.store and entrant.version:
            self.save_files(entrant)
            self.store.save_entrant(entrant)

    def record_game_files(self, digests: Mapping[str, str]) -> None:
        """Add the files that the game read in a block. Call it before the block is counted or stored.

        Raises:
            ArenaError: If an earlier block read another version of one of them.
        """
        input_files = self.game_config.game.input_files
        input_files.merge(digests)
        if self.store and input_files.digests != self.config.game_files:
            self.save_config(dataclasses.replace(self.config, game_files=dict(input_files.digests)))

    def upload_files(self, entrants: Sequence[Entrant]) -> None:
        """Make the copies of `entrants` readable by every worker."""
        self.executor.upload_files([digest for entrant in entrants for digest in _list_digests(entrant)], self.config)

    def save_files(self, entrant: Entrant) -> None:
        """Write an entrant's new files to the ladder, and repair any stored file that differs from its new copy."""
        assert self.store
        for digest in _list_digests(entrant):
            new_blob = self.source_tracker.blob_directory / digest
            stored_blob = self.store.blob_directory / digest
            if new_blob.is_file() and not (stored_blob.exists() and filecmp.cmp(new_blob, stored_blob, shallow=False)):
                with new_blob.open("rb") as content:
                    write_atomically(stored_blob, content)


def _list_digests(entrant: Entrant) -> list[str]:
    manifest = entrant.source.manifest
    return [file.digest for file in manifest.files if file.digest] if manifest else []
