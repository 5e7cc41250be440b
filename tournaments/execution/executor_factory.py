"""Choosing where a tournament's blocks are played: in this process, in worker processes or on a Dask cluster."""

import contextlib
from collections.abc import Collection

from arena import processes
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.runtime.game_config import GameConfig
from arena.tournaments.blocks import Entrant
from arena.tournaments.execution.executors import BlockExecutor, InlineExecutor
from arena.tournaments.execution.game_lock import get_game_lock
from arena.tournaments.execution.mirror import create_mirror, list_game_files
from arena.tournaments.execution.worker_pool import PooledExecutor

_MIN_PARALLEL_GAMES = 40_000  # This many compiled games of fast players take about as long as starting the workers.


def create_executor(
    game_config: GameConfig,
    entrants: Collection[Entrant],
    game_count: int,
    has_several_blocks: bool,
    worker_count: int | None,
    cluster_address: str | None,
) -> BlockExecutor:
    """Return an executor, which the caller must close.

    Args:
        game_config: The game.
        entrants: All the entrants. If one runs user code, no block is played in this process.
        game_count: The games to play. Too few to repay the start of worker processes are played in this process.
        has_several_blocks: Whether they can be played in parallel.
        worker_count: The number of worker processes, or None for one per core.
        cluster_address: The address of a Dask scheduler, or None to play on this machine.
    """
    game = game_config.game
    if cluster_address:
        return _connect_cluster(cluster_address, game)
    worker_count = worker_count or processes.get_cpu_count()
    if game.is_compiled and not any(_is_slow(game, entrant) for entrant in entrants):
        is_small = game_count < _MIN_PARALLEL_GAMES
    else:
        is_small = not has_several_blocks
    runs_user_code = any(entrant.source.runs_user_code for entrant in entrants)
    if (is_small or worker_count == 1) and not runs_user_code:
        return InlineExecutor(get_game_lock())
    return PooledExecutor(worker_count, game)


def _connect_cluster(address: str, game: Game) -> BlockExecutor:
    from arena.tournaments.execution.dask_executor import DaskExecutor

    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(contextlib.closing(DaskExecutor(address)))
        if game.source.is_user_code:
            executor.mirror_files(create_mirror([game]), list_game_files(game))
        stack.pop_all()
    return executor


def _is_slow(game: Game, entrant: Entrant) -> bool:
    source = entrant.source
    return source.uses_lookahead or (
        source.kind == "script" and get_player_registry(game).players[entrant.entry_role][source.target].is_slow
    )
