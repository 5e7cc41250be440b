"""The throughput of the environments under random actions, against mpe2's simple_tag."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import flatdim
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

import arena
from arena.game import Game
from arena.opponents import gym_env
from arena.opponents.builtin.registry import get_player_registry
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates

ACTION_CYCLE_LENGTH = 31  # Random actions are sampled in advance, and repeated with this period.
_STEPS_PER_CALL = 100
_SIMULATION_HORIZON = 20
_SECONDS_PER_RUN = 0.4
_BATCH_TARGETS = {64: 150, 4096: 300, 65_536: 300}  # By batch size.


def measure_envs(game: Game, scale: float) -> Iterator[Measurement]:
    """Measure `batch_env`, `parallel_env`, `gym_env` and `view.simulate`."""
    from mpe2.simple_tag.simple_tag import parallel_env

    seconds = _SECONDS_PER_RUN * scale
    baseline = _make_parallel_workload(parallel_env(num_good=1, num_adversaries=1, num_obstacles=0, max_cycles=100))
    cases = [
        (f"batch_env {size:,}", make_batch_workload(game, size), target) for size, target in _BATCH_TARGETS.items()
    ]
    cases.append(("parallel_env", _make_parallel_workload(arena.parallel_env(game.name)), 4))
    cases.append(("gym_env", _make_gym_workload(game), 4))
    for name, workload, target in cases:
        rate, baseline_rate = measure_rates(seconds, workload, baseline)
        yield Measurement(name, rate, "simple_tag", baseline_rate, target=target)
    for size in (256, 4096):
        rate, baseline_rate = measure_rates(
            seconds, _make_simulation_workload(game, size), make_batch_workload(game, size)
        )
        yield Measurement(f"simulate {size:,}", rate, "batch_env", baseline_rate, target=0.7)


def make_batch_workload(game: Game, size: int) -> Workload:
    """Return a workload that steps a `batch_env` of `size` games once."""
    env = arena.batch_env(game.name, size, seed=0)
    action_cycle = _make_action_cycle(game, size)
    env.reset()

    def step_env() -> int:
        env.step(next(action_cycle))
        return size

    return step_env


def _make_action_cycle(game: Game, size: int) -> Iterator[dict[str, NDArray[np.int64]]]:
    rng = np.random.default_rng(0)
    rules = game.rules()
    action_counts = {
        role: flatdim(game.get_action_space(rules, role, game.resolve_encoding(rules, role))) for role in game.roles
    }
    samples = [
        {role: rng.integers(action_count, size=size) for role, action_count in action_counts.items()}
        for _ in range(ACTION_CYCLE_LENGTH)
    ]
    return itertools.cycle(samples)


def _make_simulation_workload(game: Game, size: int) -> Workload:
    """Return a workload that makes `size` copies of one game and steps them. Finished copies are not counted."""
    env: Any = arena.parallel_env(game.name)
    action_cycle = _make_action_cycle(game, size)
    env.reset(seed=0)
    view = env.view(game.roles[0])

    def simulate_copies() -> int:
        future = view.simulate(size)
        for actions in itertools.islice(action_cycle, _SIMULATION_HORIZON):
            future.step(actions)
        return int(future.moves.sum())

    return simulate_copies


def _make_parallel_workload(env: ParallelEnv[str, Any, Any]) -> Workload:
    env.reset(seed=0)
    action_cycle = itertools.cycle(
        [{role: int(env.action_space(role).sample()) for role in env.agents} for _ in range(ACTION_CYCLE_LENGTH)]
    )

    def step_env() -> int:
        for actions in itertools.islice(action_cycle, _STEPS_PER_CALL):
            env.step(actions)
            if not env.agents:
                env.reset()
        return _STEPS_PER_CALL

    return step_env


def _make_gym_workload(game: Game) -> Workload:
    simplest_opponent = next(iter(get_player_registry(game).players[game.roles[1]]))
    env = gym_env(game.name, simplest_opponent)
    env.reset(seed=0)
    action_cycle = itertools.cycle([int(env.action_space.sample()) for _ in range(ACTION_CYCLE_LENGTH)])

    def step_env() -> int:
        for action in itertools.islice(action_cycle, _STEPS_PER_CALL):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return _STEPS_PER_CALL

    return step_env
