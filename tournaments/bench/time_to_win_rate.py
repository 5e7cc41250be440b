"""Training time until a win rate of 90%, for the arena's learners and for those of Stable-Baselines3."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch

from arena.agents.algorithms.registry import make_network_config
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference.policy_player import CheckpointPlayer
from arena.agents.inference.torch_backend import TorchBackend
from arena.agents.networks.policies import make_policy
from arena.agents.training.context import TrainingContext
from arena.agents.training.learner import Learner
from arena.agents.training.workers import RolloutWorkers
from arena.chance import derive_key, seed_global_rng
from arena.opponents.loader import load_in_process
from arena.runtime.torch_config import configure_torch, limit_threads
from arena.tournaments.bench import sb3_baselines
from arena.tournaments.bench.sb3_baselines import BenchmarkLearner
from arena.tournaments.bench.timing import Measurement, measure_rates
from arena.tournaments.bench.training_throughput import make_training_workload

_TARGET_WIN_RATE = 0.9
_EVALUATION_ROUNDS = range(500)
_MAX_RUN_SECONDS = 60
_SEED_COUNT = 3
_WALL_CLOCK_SEED_COUNT = 7  # Wall-clock times vary more.
_CONNECT_FOUR = "classic/connect_four-v3"

type _LearnerFactory = Callable[[TrainingContext], BenchmarkLearner]


class _Comparison(NamedTuple):
    """One learning task, and the baseline that also learns it.

    Attributes:
        settings: The training settings. Their `steps` is the length of both learners' schedules.
        evaluation_interval: The decisions between evaluations, which are not timed.
        target: The minimum speedup over the baseline.
    """

    name: str
    settings: Mapping[str, object]
    evaluation_interval: int
    baseline_name: str
    create_baseline: _LearnerFactory
    target: float


class _RunResult(NamedTuple):
    seconds: float
    reached_target: bool


_DQN_COMPARISON = _Comparison(
    "CPU s to 90%, DQN",
    {"algo": "dqn", "opponent": "pursuit", "steps": 8_000_000},
    evaluation_interval=100_000,
    baseline_name="SB3 DQN",
    create_baseline=sb3_baselines.make_dqn,
    target=4,
)
_COMPARISONS = (
    _DQN_COMPARISON,
    _Comparison(
        "CPU s to 90%, PPO",
        {"algo": "ppo", "opponent": "pursuit", "steps": 16_000_000},
        evaluation_interval=250_000,
        baseline_name="SB3 PPO",
        create_baseline=sb3_baselines.make_ppo,
        target=2,
    ),
    _Comparison(
        "CPU s to 90%, 4 in a row",
        {"game": _CONNECT_FOUR, "opponent": "random", "steps": 1_000_000},
        evaluation_interval=10_000,
        baseline_name="MaskablePPO",
        create_baseline=sb3_baselines.make_maskable_ppo,
        target=4,
    ),
)


def measure_learning(scale: float) -> Iterator[Measurement]:
    """Measure each comparison, then the effect of a second worker on learning time and on throughput."""
    yield from map(_run_comparison, _COMPARISONS)
    samples = [
        [_measure_wall_clock_seconds(seed, worker_count) for worker_count in (2, 1)]
        for seed in range(_WALL_CLOCK_SEED_COUNT)
    ]
    seconds, baseline_seconds = map(statistics.median, zip(*samples, strict=True))
    yield Measurement("s to 90%, 2 workers", seconds, "1 worker", baseline_seconds, target=1.5, is_lower_better=True)
    settings = apply_defaults({"game": _CONNECT_FOUR, "opponent": "self", "workers": 2})
    with TrainingContext(settings, Path.cwd()) as context, RolloutWorkers(context) as workers, configure_torch(1):
        workloads = make_training_workload(settings, workers), make_training_workload(settings)
        rate, baseline_rate = measure_rates(4 * scale, *workloads)
    yield Measurement("training, 2 workers", rate, "1 worker", baseline_rate, target=1.4)


def _run_comparison(comparison: _Comparison) -> Measurement:
    arena_runs = []
    baseline_runs = []
    for seed in range(_SEED_COUNT):  # Interleaved, so that a change in the machine's load affects both.
        with TrainingContext(apply_defaults({**comparison.settings, "seed": seed}), Path.cwd()) as context:
            with configure_torch(1):
                arena_runs.append(_time_run(context, comparison.evaluation_interval, _make_arena_learner))
            with limit_threads(1):
                baseline_runs.append(_time_run(context, comparison.evaluation_interval, comparison.create_baseline))
    failures = []
    for name, runs in (("The arena", arena_runs), (comparison.baseline_name, baseline_runs)):
        if failure_count := sum(not run.reached_target for run in runs):
            failures.append(f"{name} did not reach {_TARGET_WIN_RATE:.0%} on {failure_count} of {_SEED_COUNT} seeds")
    note = f"{'; '.join(failures)}, within its steps or {_MAX_RUN_SECONDS} s. Such a run counts with its elapsed time."
    return Measurement(
        comparison.name,
        statistics.median(run.seconds for run in arena_runs),
        comparison.baseline_name,
        statistics.median(run.seconds for run in baseline_runs),
        target=comparison.target,
        is_lower_better=True,
        note=note if failures else "",
    )


def _measure_wall_clock_seconds(seed: int, worker_count: int) -> float:
    settings = apply_defaults({**_DQN_COMPARISON.settings, "seed": seed, "workers": worker_count})
    with TrainingContext(settings, Path.cwd()) as context, RolloutWorkers(context) as workers, configure_torch(1):
        create_learner = functools.partial(_make_arena_learner, workers=workers)
        return _time_run(context, _DQN_COMPARISON.evaluation_interval, create_learner, time.perf_counter).seconds


def _time_run(
    context: TrainingContext,
    evaluation_interval: int,
    create_learner: _LearnerFactory,
    clock: Callable[[], float] = time.process_time,
) -> _RunResult:
    """Train until the target win rate, the step limit or the time limit. Evaluation is not timed."""
    seed_global_rng("bench", context.settings.seed)
    learner = create_learner(context)
    entry_role = context.learners[0]
    player = load_in_process(SimpleNamespace(batched=True, act=learner.act), context.game, context.rules, entry_role)
    opponent = context.get_training_opponents(entry_role)[0]
    seconds = 0.0
    step_count = 0
    while step_count < (context.settings.steps or 0) and seconds < _MAX_RUN_SECONDS:
        start_time = clock()
        next_evaluation = step_count + evaluation_interval
        while step_count < next_evaluation:
            step_count += learner.step(step_count)
        seconds += clock() - start_time
        rng_key = derive_key("bench", step_count)
        with torch.no_grad():
            result = context.play_match(player, entry_role, opponent, context.game_config, rng_key, _EVALUATION_ROUNDS)
        if (result.results > 0).mean() >= _TARGET_WIN_RATE:
            return _RunResult(seconds, reached_target=True)
    return _RunResult(seconds, reached_target=False)


def _make_arena_learner(context: TrainingContext, workers: RolloutWorkers | None = None) -> BenchmarkLearner:
    entry_role = context.learners[0]
    learner = Learner(context, entry_role, workers=workers)
    assert learner.policy_adapter.network

    def step_learner(step_count: int) -> int:
        learner.update_schedules(step_count / (context.settings.steps or 1), step_count)
        learner.step()
        return context.settings.games

    encoder = context.make_encoder(entry_role)
    config = make_network_config(context.settings, encoder.io_spec)
    policy = make_policy(TorchBackend(learner.policy_adapter.network), config, encoder.io_spec)
    player = CheckpointPlayer(policy, encoder, context.get_encoding(entry_role))
    return BenchmarkLearner(step_learner, player.act)
