"""`arena check PLAYER --positions FILE`: the rate at which a player chooses an action that is not acceptable."""

import collections
import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arena import processes
from arena.errors import ArenaError, raise_if_errors
from arena.ratings.intervals import compute_wilson_interval
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import GameLog, choose_recorded_games, retry_sequentially
from arena.runtime.match_runner import make_rounds_key
from arena.runtime.positions import Position, play_openings, read_positions, split_batches
from arena.runtime.role_binding import RoleBinding
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments.blocks import Entrant
from arena.tournaments.check_schema import PositionCheck, PositionError
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.executors import InlineExecutor, wait_for_result
from arena.tournaments.execution.game_lock import get_game_lock
from arena.tournaments.execution.worker_pool import PooledExecutor
from arena.tournaments.execution.worker_process import make_temp_path
from arena.tournaments.progress import TournamentProgress, UpdateCallback
from arena.tournaments.registration.entrants import EntrantRequest, resolve_entrants
from arena.tournaments.settings import CheckSettings
from arena.tournaments.tournament_config import TournamentConfig, create_config
from arena.user_code.tracebacks import wrap_game_errors

_POSITIONS_PER_TASK = 512  # Each task loads a fresh player, so this must not depend on the number of workers.
_MIN_PARALLEL_SECONDS = 10.0  # Less remaining work does not repay the start of worker processes.


class _TaskResult(NamedTuple):
    """`seconds` is the time of the player's decisions."""

    errors: list[PositionError]
    seconds: float


def check_positions(spec: object, settings: CheckSettings, on_update: UpdateCallback) -> PositionCheck:
    """Ask a player for one action in each position of `settings.positions`, and count those that are not acceptable.

    Args:
        spec: The player, in any form that `tournament` accepts.
        settings: The flags of `arena check`.
        on_update: Receives the numbers of tested and total positions.

    Raises:
        ArenaError: If there is no player, the player does not load, or a line of the file is invalid.
    """
    assert settings.positions
    if spec is None:
        raise ArenaError("--positions needs a player: arena check PLAYER --positions FILE")
    if unused_keys := sorted(settings.model_fields_set & {"opening", "openings", "rounds"}):
        raise ArenaError(f"--positions plays no games, so it takes no --{unused_keys[0]}")
    with get_game_lock():
        game_config, config = create_config(settings, settings.seed)
        game = game_config.game
        entry_role = game.resolve_entry_role(settings.role)
        roles = game.roles if game.symmetric and not settings.role else game.get_controlled_roles(entry_role)
        lines = read_positions(settings.positions, game_config, make_rounds_key(settings.seed), roles)
    if not (positions := [position for position in lines if position]):
        raise ArenaError(f"{entry_role} is to move in no position of {settings.positions}: choose another --role")
    temp_directory = make_temp_path()
    temp_directory.mkdir(0o700)
    with contextlib.closing(BlockWorker(temp_directory)) as block_worker:
        entrants, not_found = resolve_entrants(game, [EntrantRequest(spec, entry_role)], temp_directory)
        raise_if_errors(not_found.values())
        (entrant,) = entrants
        raise_if_errors(filter(None, [block_worker.try_loading(config, entrant).failure]))
        results = list(_run_tasks(config, entrant, positions, settings.workers, on_update))
    errors = sorted((error for result in results for error in result.errors), key=lambda error: error["line"])
    faults = [f"line {error['line']}: {error['fault']}" for error in errors if error["fault"]]
    error_rate = len(errors) / len(positions)
    has_chance = game_config.properties.depends_on_seed
    sample_count = len(positions) if has_chance else len({position.opening.actions for position in positions})
    interval = compute_wilson_interval(error_rate * sample_count, sample_count)
    return {
        "player": entrant.name,
        "game": game.name,
        "file": str(settings.positions),
        "seed": settings.seed,
        "has_chance": has_chance,
        "positions": len(positions),
        "distinct_positions": sample_count,
        "skipped_positions": len(lines) - len(positions),
        "errors": len(errors),
        "error_rate": error_rate,
        "error_rate_low": interval.low,
        "error_rate_high": interval.high,
        "forfeits": len(faults),
        "fault": faults[0] if faults else None,
        "decisions_per_second": len(positions) / sum(result.seconds for result in results),
        "error_lines": errors,
    }


def _run_tasks(
    config: TournamentConfig,
    entrant: Entrant,
    positions: Sequence[Position],
    worker_count: int | None,
    on_update: UpdateCallback,
) -> Iterator[_TaskResult]:
    """Test the positions in this process, until the player proves slow enough to need worker processes."""
    worker_count = worker_count or processes.get_cpu_count()
    starts = range(0, len(positions), _POSITIONS_PER_TASK)
    tasks = collections.deque(positions[start : start + _POSITIONS_PER_TASK] for start in starts)
    tested_count = 0

    def publish_progress() -> None:
        on_update(TournamentProgress(tested_count, len(positions), []))

    with contextlib.closing(InlineExecutor(get_game_lock())) as inline_executor:
        while tasks:
            publish_progress()
            tested_count += len(task := tasks.popleft())
            yield (result := inline_executor.submit(_test_positions, config, entrant, task).result())
            is_slow = result.seconds * len(tasks) > _MIN_PARALLEL_SECONDS
            if is_slow and min(worker_count, len(tasks)) > 1:
                break
    if tasks:
        with contextlib.closing(PooledExecutor(worker_count, config.make_game_config().game)) as executor:
            futures = [executor.submit(_test_positions, config, entrant, task) for task in tasks]
            for task, future in zip(tasks, futures, strict=True):
                yield wait_for_result(future, publish_progress)
                tested_count += len(task)
    publish_progress()


def _test_positions(
    block_worker: BlockWorker, config: TournamentConfig, entrant: Entrant, positions: Sequence[Position]
) -> _TaskResult:
    test_fn = functools.partial(_test_batches, block_worker, config, entrant, positions)
    return retry_sequentially(config.make_game_config(), test_fn)


def _test_batches(
    block_worker: BlockWorker,
    config: TournamentConfig,
    entrant: Entrant,
    positions: Sequence[Position],
    game_config: GameConfig,
) -> _TaskResult:
    """Each position is the first decision of a game that begins with it, as under `--openings`."""
    game = game_config.game
    rng_key = make_rounds_key(config.seed)
    seed_labels = ("positions", positions[0].episode_index)
    errors: list[PositionError] = []
    seconds = 0.0
    with block_worker.load_players(game_config, config, [entrant], seed_labels) as (player,), wrap_game_errors(game):
        for batch in split_batches(game_config, positions):
            games = TrackedBatch(game, game_config.rules, len(batch))
            episode_indices = np.array([position.episode_index for position in batch])
            if len(batch) > 1 and not game.independent:
                recorded = choose_recorded_games(len(batch))
                games.log = GameLog(game, games.rules, games.size, recorded, episode_indices[recorded], rng_key, {})
            games.start_games(games.all_slots, episode_indices, rng_key)
            play_openings(games, [position.opening for position in batch])
            for role in dict.fromkeys(position.role for position in batch):
                binding = RoleBinding(games, role, player)
                start_time = time.perf_counter()
                errors += _list_errors(binding, batch)
                seconds += time.perf_counter() - start_time
            games.batch.release(games.all_slots)
            if games.log:
                games.log.verify_batch()
    return _TaskResult(errors, seconds)


def _list_errors(binding: RoleBinding, positions: Sequence[Position]) -> list[PositionError]:
    """Query the player in those of `positions`, indexed by slot, in which its role is tested."""
    slots = np.flatnonzero([position.role == binding.role for position in positions])
    response = binding.select_actions(slots)
    binding.reset_slots(slots)
    cause_by_index = {index: fault.cause for fault in reversed(response.faults) for index in fault.game_indices}
    errors: list[PositionError] = []
    for index, (slot, action) in enumerate(zip(slots.tolist(), response.flat_actions.tolist(), strict=True)):
        position = positions[slot]
        cause = cause_by_index.get(index)
        if cause or action not in position.acceptable_actions:
            errors.append(
                {
                    "line": position.opening.line_number,
                    "action": None if cause else action,
                    "name": "" if cause else binding.tracked_batch.batch.name_action(binding.role, action, slot),
                    "acceptable": list(position.acceptable_actions),
                    "fault": cause,
                }
            )
    return errors
