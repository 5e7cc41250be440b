"""Loading entrants and playing blocks, in whichever process runs the task."""

import collections
import contextlib
import functools
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from arena.chance import derive_key
from arena.errors import ArenaError
from arena.opponents.isolation.host_client import MAX_OUTPUT_LENGTH, HostFailedError
from arena.opponents.isolation.launcher import Launcher, ProcessKilled
from arena.opponents.isolation.subprocess_player import (
    MAX_ATTEMPTS,
    KillPolicy,
    PlayerDiagnostics,
    SoftTimeoutExceeded,
    SubprocessPlayer,
    find_slow_imports,
)
from arena.opponents.isolation.timed_local_player import TimedLocalPlayer
from arena.opponents.loader import load_from_source
from arena.opponents.sources.player_files import relocate_source
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import retry_sequentially
from arena.runtime.match_runner import make_rounds_key, play_once
from arena.runtime.move_log import MoveLog
from arena.runtime.player import Player
from arena.text_rendering import join_words
from arena.tournaments.blocks import Block, BlockResult, Entrant, add_action_hashes
from arena.tournaments.execution.checkout_cache import Checkout, CheckoutCache
from arena.tournaments.tournament_config import TournamentConfig

_MAX_BATCH_SIZE = 4096  # Concurrent games, when several blocks are played as one batch.
_MAX_SCANNED_ERRORS = 9
_MAX_MENTIONED_PATHS = 10


class BlockTask(NamedTuple):
    """A block to play.

    Attributes:
        soft_timeout_seconds: By entrant name, the decision time after which the block is aborted and requeued.
    """

    block: Block
    entrants: tuple[Entrant, ...]
    soft_timeout_seconds: Mapping[str, float] = {}


class LoadResult(NamedTuple):
    """The result of loading an entrant. `failure` and `traceback` are empty on success."""

    failure: str
    traceback: str
    diagnostics: PlayerDiagnostics
    is_batch_invariant: bool


class BlockWorker:
    """The state that a process keeps between tasks: its host launcher and its checkouts."""

    blob_directory: Path
    """On a cluster, the directory into which files are uploaded."""

    def __init__(self, temp_directory: Path) -> None:
        """`temp_directory` is for this worker alone, and need not exist yet."""
        self._temp_directory = temp_directory
        self._launcher = Launcher(temp_directory)
        self._checkouts = CheckoutCache(temp_directory)
        self._preloaded_modules: dict[str, set[str]] = {}  # By entrant name.

    def close(self) -> None:
        self._launcher.close()
        shutil.rmtree(self._temp_directory, ignore_errors=True)

    def end_command(self) -> bool:
        """Remove the command's files and state. Return whether the only child processes left are the fork servers."""
        self._checkouts = CheckoutCache(self._temp_directory)
        self._preloaded_modules.clear()
        shutil.rmtree(self._temp_directory, ignore_errors=True)
        child_pids = {child.pid for child in psutil.Process().children()}
        return child_pids.issubset(self._launcher.list_server_pids()) and not self._temp_directory.exists()

    def begin_command(self) -> None:
        """Prepare for another command after `end_command`, in the current working directory."""
        self._launcher.reset_servers()

    def play_blocks(
        self, config: TournamentConfig, tasks: Sequence[BlockTask]
    ) -> list[BlockResult | SoftTimeoutExceeded]:
        """Return the result of each task, or the soft timeout that aborted it.

        If there are several tasks, all their entrants must be batch-invariant. The blocks of one pairing are then
        played as one batch.
        """
        game_config = config.make_game_config()
        tasks_by_pairing = collections.defaultdict(list)
        for task in tasks:
            tasks_by_pairing[task.block.names, task.block.stage].append(task)
        batched_results: dict[Block, BlockResult] = {}
        for pairing_tasks in tasks_by_pairing.values():
            # Unless independence is declared, it is verified block by block, so that no result depends on the grouping.
            if len(pairing_tasks) > 1 and game_config.game.independent and not config.limits.is_timed:
                batched_results |= self._play_as_batch(game_config, config, pairing_tasks)
        results = [
            batched_results.get(task.block)
            or retry_sequentially(game_config, functools.partial(self._play_block, config, task))
            for task in tasks
        ]
        game_config.game.input_files.check_consistency()
        for result in results:
            if isinstance(result, BlockResult):
                result.game_files = dict(game_config.game.input_files.digests)
        return results

    def try_loading(self, config: TournamentConfig, entrant: Entrant) -> LoadResult:
        """Load and instantiate an entrant, and return any failure instead of raising it."""
        game_config = config.make_game_config()
        failure = ""
        traceback = ""
        diagnostics = PlayerDiagnostics()
        is_batch_invariant = False
        try:
            with self.load_players(game_config, config, [entrant], ("trial",)) as (player,):
                if isinstance(player, SubprocessPlayer):
                    diagnostics = player.diagnostics
                    player.check_loading(entrant.entry_role)
                is_batch_invariant = player.is_batch_invariant
        except ArenaError as error:
            failure = str(error)
            if isinstance(error.__cause__, HostFailedError):
                traceback = error.__cause__.traceback
        _request_mentioned_paths(diagnostics, [failure])
        return LoadResult(failure, traceback, diagnostics, is_batch_invariant)

    @contextlib.contextmanager
    def load_players(
        self,
        game_config: GameConfig,
        config: TournamentConfig,
        entrants: Sequence[Entrant],
        seed_labels: tuple[object, ...],
    ) -> Iterator[list[Player]]:
        """Yield a fresh player for each entrant. On exit, kill their hosts and restore their checkouts."""
        seed_labels = (config.seed, *seed_labels)
        # Every host is killed first. Until then, a process that one has left behind could still change its checkout.
        with contextlib.ExitStack() as checkout_stack, contextlib.ExitStack() as host_stack:
            stacks = (checkout_stack, host_stack)
            names = [entrant.name for entrant in entrants]
            yield [
                self._load_player(*stacks, game_config, config, entrant, seed_labels, names[:index].count(entrant.name))
                for index, entrant in enumerate(entrants)
            ]
        self._checkouts.evict()

    def _play_as_batch(
        self, game_config: GameConfig, config: TournamentConfig, tasks: Sequence[BlockTask]
    ) -> dict[Block, BlockResult]:
        """Play the blocks of `tasks` as one batch, and return each block's result.

        Return an empty dict if any player fails, so that the caller plays the blocks separately. An error in a batched
        call forfeits every game in that call, so the forfeits would otherwise depend on how blocks were grouped.
        """
        blocks = [task.block for task in tasks]
        round_indices = [round_index for block in blocks for round_index in block.rounds]
        rng_key = make_stage_key(config.seed, blocks[0].stage)
        try:
            with self.load_players(game_config, config, tasks[0].entrants, ("together",)) as players:
                hosted_players = _configure_hosted_players(players, tasks[0], on_kill="raise")
                match_result = play_once(
                    game_config, players, rng_key, round_indices, at_once=_MAX_BATCH_SIZE, forfeit_on_error=False
                )
        except ArenaError, ProcessKilled, SoftTimeoutExceeded:
            return {}
        add_action_hashes(match_result, game_config)
        if not config.keep_actions:
            match_result.decisions = []
        parts = match_result.split_rounds([block.size for block in blocks])
        results = [BlockResult.from_match_result(part, game_config, config.keep_actions) for part in parts]
        for player_index, player in hosted_players.items():
            results[0].diagnostics[player_index] = player.diagnostics
            for result in results[1:]:  # The time is counted once, but every block reports the files.
                result.diagnostics[player_index] = PlayerDiagnostics(file_accesses=player.diagnostics.file_accesses)
        return dict(zip(blocks, results, strict=True))

    def _play_block(
        self, config: TournamentConfig, task: BlockTask, game_config: GameConfig
    ) -> BlockResult | SoftTimeoutExceeded:
        block = task.block
        rng_key = make_stage_key(config.seed, block.stage)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            on_kill: KillPolicy = "forfeit" if attempt == MAX_ATTEMPTS else "raise"
            try:
                with self.load_players(game_config, config, task.entrants, block.seed_labels) as players:
                    hosted_players = _configure_hosted_players(players, task, on_kill)
                    for player in hosted_players.values() if config.keep_actions else ():
                        player.move_log = MoveLog(block.size * config.games_per_round)
                    match_result = play_once(game_config, players, rng_key, block.rounds)
            except ProcessKilled:
                continue
            except SoftTimeoutExceeded as timeout:
                return timeout.with_traceback(None)
            result = BlockResult.from_match_result(match_result, game_config, config.keep_actions)
            for player_index, timed_player in enumerate(players):
                if isinstance(timed_player, TimedLocalPlayer):
                    result.diagnostics[player_index] = timed_player.diagnostics
            for player_index, player in hosted_players.items():
                diagnostics = result.diagnostics[player_index] = player.diagnostics
                if causes := [forfeit.cause for forfeit in result.forfeits if forfeit.player_index == player_index]:
                    _request_mentioned_paths(diagnostics, [*causes[:_MAX_SCANNED_ERRORS], diagnostics.output[-500:]])
            return result
        raise ArenaError(
            f"the games of {join_words(block.names)} were killed {MAX_ATTEMPTS} times: "
            "the machine may be short of memory"
        )

    def _load_player(
        self,
        checkout_stack: contextlib.ExitStack,
        host_stack: contextlib.ExitStack,
        game_config: GameConfig,
        config: TournamentConfig,
        entrant: Entrant,
        seed_labels: tuple[object, ...],
        copy_index: int,
    ) -> Player:
        """`copy_index` is the number of earlier seats that the entrant has at the table."""
        source = entrant.source
        checkout = None
        if source.manifest:
            checkout = self._checkouts.acquire(source.name, source.manifest, config.blob_directories, copy_index)
            source = relocate_source(source, checkout.root)
        if not source.runs_user_code:
            local_player = load_from_source(source, game_config.game, game_config.rules, entrant.entry_role)
            is_instant = source.kind == "script" and local_player.is_batch_invariant
            is_timed = config.limits.is_timed and not is_instant
            return TimedLocalPlayer(local_player, config.limits) if is_timed else local_player
        if source.name not in self._preloaded_modules:
            self._preloaded_modules[source.name] = find_slow_imports(source)
        modules = self._preloaded_modules[source.name]
        player = SubprocessPlayer(
            self._launcher, source, game_config.game, game_config.rules, config.limits, seed_labels, modules
        )
        if checkout:
            player.checkout_directory = str(checkout.directory)
            checkout_stack.callback(self._restore_checkout, checkout, player.diagnostics)
        host_stack.callback(player.close)
        return player

    def _restore_checkout(self, checkout: Checkout, diagnostics: PlayerDiagnostics) -> None:
        diagnostics.output = (diagnostics.output + self._checkouts.restore(checkout))[-MAX_OUTPUT_LENGTH:]


def make_stage_key(seed: int, stage: int) -> int:
    """Return the RNG key of the initial states of a tournament (stage 0), or of one stage of its knockout."""
    return derive_key("knockout", seed, stage) if stage else make_rounds_key(seed)


def _configure_hosted_players(
    players: Sequence[Player], task: BlockTask, on_kill: KillPolicy
) -> dict[int, SubprocessPlayer]:
    """Set the kill policy and the soft timeout of the players that run in hosts, and return them by player index."""
    hosted_players = {index: player for index, player in enumerate(players) if isinstance(player, SubprocessPlayer)}
    for player in hosted_players.values():
        player.on_kill = on_kill
        player.soft_timeout_seconds = task.soft_timeout_seconds.get(player.name, player.soft_timeout_seconds)
    return hosted_players


def _request_mentioned_paths(diagnostics: PlayerDiagnostics, error_messages: Sequence[str]) -> None:
    """Record the relative paths in `error_messages` as requested. The tracer cannot see what native code opens."""
    accesses = diagnostics.file_accesses
    if "requested_patterns" in accesses:
        text = " ".join(re.sub(r" \([^()]*, line \d+\)$", "", message) for message in error_messages)
        paths = re.findall(r"(?<![\w./])(?:\.\./)*[\w-][\w./-]*\.[A-Za-z]\w*", text)
        accesses["requested_patterns"] = sorted({*accesses["requested_patterns"], *paths[:_MAX_MENTIONED_PATHS]})
