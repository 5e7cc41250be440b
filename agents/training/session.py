"""The entry point of training. It starts the rollout workers before it imports PyTorch, so that both load at once."""

from typing import TYPE_CHECKING

from arena.agents.results import TrainingProgressCallback, TrainResult
from arena.agents.training.run_directory import RunDirectory
from arena.agents.training.workers import RolloutWorkers

if TYPE_CHECKING:
    from arena.agents.training.trainer import EvaluationCallback


def run_training(
    run: RunDirectory, progress: TrainingProgressCallback | None = None, callback: EvaluationCallback | None = None
) -> TrainResult:
    """Train until the budget of `run` is spent, and return what `arena train --json` prints."""
    with RolloutWorkers(run.context) as workers:
        from arena.agents.training.trainer import train_to_budget

        return train_to_budget(run, workers, progress or (lambda _: None), callback)
