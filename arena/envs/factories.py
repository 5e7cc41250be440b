"""Choose the class of environment for a game, by the capabilities that the game declares."""

import pkgutil
from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import parallel_to_aec

from arena.envs.batch_env import BatchEnv, GenericBatchEnv
from arena.envs.pettingzoo_envs import AecGameEnv, ParallelGameEnv
from arena.errors import ArenaError
from arena.game import Game
from arena.settings import Settings

# By `Game.env_support`, the games' own classes. They are imported on demand, because they load Numba or PyTorch.
_PARALLEL_ENVS = {"flight": "arena.envs.flight.parallel_env:ParallelEnv"}
_BATCH_ENVS = {"flight": "arena.envs.flight.batch_env:FlightBatchEnv"}
_CUDA_BATCH_ENVS = {"flight": "arena.envs.flight.cuda_batch_env:CudaBatchEnv"}


def create_parallel_env(game: Game, rules: Settings, render_mode: str | None) -> pettingzoo.ParallelEnv[str, Any, Any]:
    class_name = _PARALLEL_ENVS.get(game.env_support)
    env_class = pkgutil.resolve_name(class_name) if class_name else ParallelGameEnv
    return env_class(game, rules, render_mode)


def create_aec_env(game: Game, rules: Settings, render_mode: str | None) -> pettingzoo.AECEnv[str, Any, Any]:
    if game.env_support in _PARALLEL_ENVS:
        return parallel_to_aec(create_parallel_env(game, rules, render_mode))
    return AecGameEnv(game, rules, render_mode)


def create_batch_env(game: Game, rules: Settings, size: int, seed: int | None, device: str) -> BatchEnv:
    env: BatchEnv
    if device != "cpu":
        if game.env_support not in _CUDA_BATCH_ENVS:
            raise ArenaError(f"device = {device!r}: {game.name} runs only on the CPU")
        env = pkgutil.resolve_name(_CUDA_BATCH_ENVS[game.env_support])(game, rules, size, seed, device)
    elif game.env_support in _BATCH_ENVS:
        env = pkgutil.resolve_name(_BATCH_ENVS[game.env_support])(game, rules, size, seed)
    elif game.get_compiled_rules(rules):
        from arena.envs.compiled_batch_env import CompiledBatchEnv

        env = CompiledBatchEnv(game, rules, size, seed)
    else:
        env = GenericBatchEnv(game, rules, size, seed)
    return env
