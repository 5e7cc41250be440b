"""Running a tournament or a match, from its settings to its report."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

from arena.errors import ArenaError, raise_if_errors
from arena.tournaments.adaptive_state import AdaptiveState
from arena.tournaments.blocks import Block, BlockResult, Entrant
from arena.tournaments.execution.dispatcher import BlockDispatcher
from arena.tournaments.matchmaking.adaptive import AdaptiveSchedule
from arena.tournaments.matchmaking.knockout import run_knockout
from arena.tournaments.matchmaking.matchmaker import FixedSchedule, Matchmaker
from arena.tournaments.matchmaking.sprt import SequentialTest
from arena.tournaments.progress import TournamentProgress, UpdateCallback
from arena.tournaments.registration.prepare import prepare_tournament
from arena.tournaments.registration.prepared_tournament import PreparedTournament
from arena.tournaments.registration.source_tracker import has_gained_files
from arena.tournaments.results.queries import list_extras
from arena.tournaments.results.report import make_feedback, make_report
from arena.tournaments.results.schema import Report
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.results.serialization import deserialize_knockout, serialize_knockout
from arena.tournaments.settings import MatchSettings, TournamentSettings
from arena.tournaments.students import list_students


def run_tournament(
    settings: TournamentSettings | MatchSettings, on_update: UpdateCallback, player: str | None = None
) -> Report:
    """Play the missing games of a tournament or a match, and return its report.

    Args:
        settings: The command's settings.
        on_update: Called a few times a second while games are played.
        player: The entrant for which the report has `feedback`. Ignored if there is no such entrant.

    Raises:
        ArenaError: If a setting is invalid, an entrant does not load or has changed, or the game fails.
    """
    try:
        with contextlib.ExitStack() as stack:
            runner = TournamentRunner(prepare_tournament(settings, stack), on_update)
            runner.play_games()
            report = runner.make_report()
            if (store := runner.tournament.store) and not runner.tournament.settings.is_match:
                store.add_sitting(report)
                store.commit()
            _add_students(report, runner.tournament)
    except KeyboardInterrupt as interrupt:
        if settings.out:
            interrupt.add_note(f"Finished blocks are in {settings.out}. Run the same command again to resume.")
        else:
            interrupt.add_note("Nothing was stored. With --out DIR, the same command resumes.")
        raise
    if player in runner.tournament.players:
        report["feedback"] = make_feedback(runner.scoreboard, player)
    return report


def _add_students(report: Report, tournament: PreparedTournament) -> None:
    if tournament.replaced_names:
        report["replaced"] = tournament.replaced_names
    versions = tournament.store.list_versions() if tournament.store else list(tournament.players.values())
    students = list_students(tournament.config, versions, report.get("skipped", {}))
    if students and not tournament.settings.is_match:
        report["students"] = students


class TournamentRunner:
    """Plays a prepared tournament or match, stores each block, and keeps the score."""

    def __init__(self, tournament: PreparedTournament, on_update: UpdateCallback) -> None:
        self.tournament = tournament
        self._settings = settings = tournament.settings
        self._on_update = on_update
        # A match's report has no missing games, however many rounds its ladder schedules.
        config = tournament.config
        if settings.is_match:
            config = dataclasses.replace(config, rounds=0, adaptive=None)
        self.scoreboard = Scoreboard(config, list_extras(config, tournament.players))
        names = tournament.requested_names
        self._side_count = config.side_count
        self._match_table = tournament.all_pairings[0][: self._side_count] if settings.is_match else None
        self._sprt = (
            SequentialTest(settings.sprt, names, tournament.round_count, self.scoreboard) if settings.sprt else None
        )
        self._played_game_count = 0
        self._total_game_count = 0

    def play_games(self) -> None:
        """Count the stored blocks, play the missing ones, and then play any knockout."""
        tournament = self.tournament
        missing = tournament.list_missing_blocks()
        self._total_game_count = len(tournament.pairings) * tournament.round_count * tournament.config.games_per_round
        self._played_game_count = self._total_game_count - self._count_games(missing)
        # A sequential test depends on the returns that the ladder has seen, so the other pairs' blocks come first.
        stored_sprt_blocks = []
        superseded = {(block.names[: self._side_count], block.block_index) for block in missing}
        for block, result in tournament.read_stored_blocks():
            if self._is_sprt_block(block):
                stored_sprt_blocks.append((block, result))
            elif (block.names, block.block_index) not in superseded:
                self._count_block(block, result)
        if tournament.is_adaptive:
            self._play_adaptively()
        else:
            self._play_waves(FixedSchedule([block for block in missing if not self._is_sprt_block(block)]))
        if self._sprt:
            self._sprt.add_stored_blocks(stored_sprt_blocks)
            self._finish_sprt(self._sprt, [block for block in missing if self._is_sprt_block(block)])
        tournament.commit()
        if self._settings.knockout and not self.scoreboard.is_cooperative:
            self._play_knockout(self._settings.knockout)

    def make_report(self, *, with_nash: bool = True) -> Report:
        """Return the report of the games that have been counted so far."""
        tournament = self.tournament
        settings = self._settings
        if settings.is_match:
            entrants = [tournament.players[name] for name in tournament.requested_names]
            pairings = tournament.pairings[:1]
            skipped = tournament.skipped
            knockout = None
        else:
            entrants = list(tournament.players.values())
            pairings = tournament.all_pairings if tournament.store else tournament.pairings
            skipped = tournament.config.skipped | tournament.skipped
            knockout = deserialize_knockout(tournament.config.knockout, tournament.players)
        report = make_report(self.scoreboard, entrants, pairings, settings.anchor, with_nash=with_nash)
        if self._sprt and self.scoreboard.scored_by != tournament.config.properties.scored_by:
            report.setdefault("notes", []).append(
                "The two numbers of --sprt are taken as mean returns, not as Elo differences."
            )
        if settings.knockout and self.scoreboard.is_cooperative:
            report.setdefault("notes", []).append(
                "No knockout was played, because neither of two partners can beat the other."
            )
        if self._sprt and (sprt_result := self._sprt.compute_result()):
            report["sprt"] = sprt_result
        if skipped:
            report["skipped"] = skipped
        if tournament.ignored:
            report["passed_over"] = tournament.ignored
        if knockout:
            report["knockout"] = knockout
        return report

    def _count_games(self, blocks: list[Block]) -> int:
        return sum(block.size for block in blocks) * self.tournament.config.games_per_round

    def _is_sprt_block(self, block: Block) -> bool:
        return self._sprt is not None and block.names[: self._side_count] == self._match_table

    def _count_block(self, block: Block, result: BlockResult) -> None:
        if self._match_table and block.names[: self._side_count] != self._match_table:
            self.scoreboard.observe_returns(result)
        else:
            self.scoreboard.add_block(block, result)

    def _play_waves(self, matchmaker: Matchmaker) -> None:
        while blocks := matchmaker.next_blocks(self.scoreboard):
            for block, result in self._play_blocks(blocks):
                self._count_block(block, result)

    def _play_adaptively(self) -> None:
        tournament = self.tournament
        assert tournament.config.adaptive
        self._played_game_count = self.scoreboard.game_count
        self._total_game_count = max(tournament.config.adaptive.game_limit, self._played_game_count)

        def save_state(state: AdaptiveState) -> None:
            tournament.save_config(dataclasses.replace(tournament.config, adaptive=state))

        entrants = [entrant for name, entrant in tournament.players.items() if name in tournament.scheduled_names]
        self._play_waves(AdaptiveSchedule(tournament.config, entrants, tournament.round_count, save_state))
        self._total_game_count = self._played_game_count
        self._publish_progress([])

    def _finish_sprt(self, sprt: SequentialTest, missing: list[Block]) -> None:
        if sprt.is_finished:
            return
        for part, part_result in self._play_blocks(sprt.split_blocks(missing), stores_blocks=False):
            for block, result in sprt.add_part(part, part_result):
                self._store_block(block, result)
            if sprt.is_finished:
                break

    def _play_knockout(self, seed_count: int) -> None:
        tournament = self.tournament

        @functools.cache
        def read_stage(stage: int) -> dict[Block, BlockResult]:
            return dict(tournament.read_stored_blocks(stage))

        def read_or_play_blocks(blocks: list[Block]) -> Iterator[tuple[Block, BlockResult]]:
            stored = {block: read_stage(block.stage)[block] for block in blocks if block in read_stage(block.stage)}
            missing = [block for block in blocks if block not in stored]
            self._total_game_count += self._count_games(missing)
            yield from stored.items()
            yield from self._play_blocks(missing)

        scheduled = tournament.scheduled_names
        rows = self.make_report(with_nash=False)["players"]
        seeds = [row["name"] for row in rows if not row["baseline"] and row["name"] in scheduled][:seed_count]
        knockout = run_knockout(
            tournament.game_config, seeds, tournament.config.rounds, self.scoreboard.summary, read_or_play_blocks
        )
        stored_knockout = serialize_knockout(knockout, tournament.players)
        tournament.save_config(dataclasses.replace(tournament.config, knockout=stored_knockout))
        tournament.commit()

    def _store_block(self, block: Block, result: BlockResult) -> None:
        if store := self.tournament.store:
            store.add_block(block, [self.tournament.players[name] for name in block.names], result)

    def _play_blocks(self, blocks: list[Block], *, stores_blocks: bool = True) -> Iterator[tuple[Block, BlockResult]]:
        """Play `blocks`, and yield each valid result, after storing it if `stores_blocks`.

        Raises:
            ArenaError: After the other entrants' blocks, if an entrant's files changed, which cancels its blocks.
        """
        tournament = self.tournament
        batchable = tournament.batchable_entrants if tournament.game_config.game.is_compiled else set()
        dispatcher = BlockDispatcher(
            tournament.executor, tournament.config.without_submissions(), tournament.players, blocks, batchable
        )

        def on_poll() -> None:
            self._publish_progress(dispatcher.list_slow_entrants())
            tournament.commit(only_if_due=True)

        errors: dict[str, str] = {}
        self._publish_progress([])
        try:
            for block, entrants, result in dispatcher.dispatch_blocks(on_poll):
                tournament.record_game_files(result.game_files)
                lacked_files = False
                for player_index, entrant in enumerate(entrants):
                    try:
                        lacked_files |= self._update_source(entrant, player_index, result)
                    except ArenaError as error:
                        errors[entrant.name] = str(error)
                        dispatcher.cancel_entrant(entrant.name)
                if not errors.keys().isdisjoint(block.names):
                    continue
                if lacked_files:
                    dispatcher.requeue_block(block)
                    continue
                if stores_blocks:
                    self._store_block(block, result)
                self._played_game_count += result.game_count
                yield block, result
        except ArenaError:  # An error in the game, for example, does not invalidate the earlier blocks.
            tournament.commit()
            raise
        tournament.commit()
        self._publish_progress([])
        raise_if_errors(errors.values())

    def _update_source(self, entrant: Entrant, player_index: int, result: BlockResult) -> bool:
        """Record an entrant's file accesses in a block. Return whether it played without some of its files.

        Raises:
            ArenaError: If one of its files has changed.
        """
        tournament = self.tournament
        tournament.source_tracker.check_unchanged(tournament.players[entrant.name].source)
        if player_index not in result.diagnostics:
            return False
        tournament.record_file_accesses(entrant.name, result.diagnostics[player_index].file_accesses)
        return has_gained_files(entrant.source, tournament.players[entrant.name].source)

    def _publish_progress(self, slow_names: list[str]) -> None:
        make_standings = functools.partial(self.make_report, with_nash=False)
        self._on_update(TournamentProgress(self._played_game_count, self._total_game_count, slow_names, make_standings))
