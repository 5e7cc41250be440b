"""The throughput of the games and of training on a GPU."""

import itertools
from collections.abc import Iterator

import torch
from gymnasium.spaces import flatdim

import arena
from arena.errors import ArenaError
from arena.game import Game
from arena.tournaments.bench.envs import ACTION_CYCLE_LENGTH
from arena.tournaments.bench.timing import Measurement, measure_rates

_BATCH_SIZE = 1 << 20
_STEPS_PER_CALL = 10
_ENV_TARGET = 5e8
_LARGE_TRAINING_SETTINGS = {"games": 8192, "batch_size": 8192, "hidden": (512, 512, 512), "buffer_size": 1_000_000}


def measure_cuda(game: Game, scale: float) -> Iterator[Measurement]:
    """Measure `batch_env` and training on CUDA. With no GPU, yield one row whose note gives the cause."""
    try:
        env = arena.batch_env(game.name, _BATCH_SIZE, seed=0, device="cuda")
    except ArenaError as error:
        yield Measurement("batch_env, CUDA", None, target=_ENV_TARGET, note=f"CUDA is not measured: {error}.")
        return
    env.reset()
    action_cycle = itertools.cycle(
        [
            {role: torch.randint(flatdim(env.action_space(role)), (_BATCH_SIZE,), device="cuda") for role in game.roles}
            for _ in range(ACTION_CYCLE_LENGTH)
        ]
    )

    def step_env() -> int:
        for actions in itertools.islice(action_cycle, _STEPS_PER_CALL):
            env.step(actions)
        torch.cuda.synchronize()
        return _STEPS_PER_CALL * _BATCH_SIZE

    yield Measurement("batch_env, CUDA", measure_rates(scale, step_env)[0], target=_ENV_TARGET)

    from arena.runtime.torch_config import configure_torch
    from arena.tournaments.bench.training_throughput import make_train_settings, make_training_workload

    with configure_torch(1):
        workloads = [
            make_training_workload(make_train_settings(game, device=device, **_LARGE_TRAINING_SETTINGS))
            for device in ("cuda", "cpu")
        ]
        gpu_rate, cpu_rate = measure_rates(3 * scale, *workloads)
    yield Measurement("training, CUDA", gpu_rate, "on the CPU", cpu_rate)
