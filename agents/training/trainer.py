"""The training loop, for every algorithm and every game."""

import contextlib
import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arena.agents.inference import checkpoint
from arena.agents.results import CurveRow, TrainingProgress, TrainingProgressCallback, TrainResult
from arena.agents.training.evaluator import Evaluator
from arena.agents.training.learner import Learner, LearnerMetrics
from arena.agents.training.metrics_logger import MetricsLogger
from arena.agents.training.run_directory import RunDirectory
from arena.agents.training.run_settings import find_initial_checkpoint
from arena.agents.training.run_state import RunState
from arena.agents.training.search_learner import SearchLearner
from arena.agents.training.snapshot_pool import list_snapshot_paths
from arena.agents.training.state_serialization import flatten_state, unflatten_state
from arena.agents.training.workers import RolloutWorkers
from arena.chance import make_global_seed, preserve_global_rng, seed_global_rng
from arena.devices import check_device
from arena.errors import ArenaError
from arena.runtime.torch_config import configure_torch

_SAVE_INTERVAL_SECONDS = 30
_PROGRESS_INTERVAL_SECONDS = 0.2
_LEADERBOARD_GENERATIONS = 8

type EvaluationCallback = Callable[[Trainer], object]
"""Called after each evaluation. It stops the run by returning False."""


def train_to_budget(
    run: RunDirectory,
    workers: RolloutWorkers,
    progress: TrainingProgressCallback,
    callback: EvaluationCallback | None = None,
) -> TrainResult:
    """Run a `Trainer`, and save its state after an interrupt or an error. The caller's generators are preserved."""
    check_device(run.settings.device)
    gpus = [] if run.settings.device == "cpu" else [torch.device(run.settings.device)]
    with configure_torch(run.settings.threads), preserve_global_rng(), torch.random.fork_rng(gpus):
        trainer = Trainer(run, workers)
        with run.lock_for_writing():
            trainer.initialize_run()
            try:
                trainer.run_loop(progress, callback)
            except FloatingPointError as error:
                path = run.get_checkpoint_path(run.context.learners[0], "last")
                raise ArenaError(
                    f"{error} after {trainer.state.steps:,} decisions; {path} is the last good checkpoint"
                ) from None
            except ArenaError:  # Such as an opponent's fault, after which the weights are still valid.
                with contextlib.suppress(ArenaError, FloatingPointError):
                    trainer.save_progress()
                raise
            except KeyboardInterrupt as interrupt:
                trainer.save_progress()
                interrupt.add_note(f"To resume: {run.format_resume_command()}")
                raise
            finally:
                trainer.metrics_logger.close()
            trainer.metrics_logger.plot_curve()
    return trainer.make_result()


class Trainer:
    """Steps a run's learners, evaluates them, and saves their state. It writes nothing before `initialize_run`."""

    metrics_logger: MetricsLogger

    def __init__(self, run: RunDirectory, workers: RolloutWorkers) -> None:
        context = run.context
        settings = run.settings
        self._run = run
        self._settings = settings
        self._workers = workers
        self._epsilon = settings.epsilon
        self.state = RunState()
        if settings.resume and run.state_path.exists():
            tensors, body = checkpoint.read_tensor_file(run.state_path)
            self.state = RunState.from_document(unflatten_state(body, tensors))
        elif settings.resume:
            run.check_restart_is_safe()
        seed_global_rng("training", settings.seed, self.state.steps)
        if settings.device != "cpu":
            with torch.cuda.device(settings.device):
                torch.cuda.manual_seed(make_global_seed("training", settings.seed, self.state.steps))
        learner_type = SearchLearner if context.algorithm_spec.uses_search else Learner
        self.learners = [learner_type(context, role, self.state.steps, workers) for role in context.learners]
        if not context.algorithm_spec.is_builtin:
            run.record_optimiser(self.learners[0].adapter.get_optimiser_name())
        if self.state.learners:
            self._restore_learners()
        elif settings.start_from:
            self._load_initial_weights()

    @property
    def model(self) -> torch.nn.Module:
        """The first learner's live network or, for a user's algorithm without a built-in one, its Tianshou policy."""
        return self.learners[0].get_model()

    @property
    def algorithm(self) -> Any:
        """The first learner's algorithm."""
        return self.learners[0].algorithm

    @property
    def steps(self) -> int:
        return self.state.steps

    @property
    def curve(self) -> list[CurveRow]:
        """A copy of the evaluations so far, oldest first."""
        return copy.deepcopy(self.state.curve)

    @property
    def checkpoint_path(self) -> Path:
        """The first learner's last checkpoint. In a callback, it has the weights that were just evaluated."""
        return self._run.get_checkpoint_path(self.learners[0].role, "last")

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._run, self.state.generations)

    def initialize_run(self) -> None:
        """Open the logs, and evaluate the initial weights unless the run is resumed."""
        self.state.curve = self._evaluator.refit_curve(self.state.curve)
        self.metrics_logger = MetricsLogger(self._run.path, self.state.curve)
        if self.state.curve:
            self._update_leagues()
        else:
            self._run_evaluation()

    def run_loop(self, progress: TrainingProgressCallback, callback: EvaluationCallback | None = None) -> None:
        """Train until a budget is spent, or `callback` returns False."""
        state = self.state
        should_continue = state.steps > 0 or self._run_callback(callback)
        start_time = time.perf_counter() - state.seconds
        last_save_seconds = state.seconds
        last_progress_seconds = state.seconds
        while should_continue and (fraction := self._get_progress_fraction()) < 1:
            for learner in self.learners:
                self._epsilon = learner.update_schedules(fraction, state.steps)
                state.episodes += learner.step()
                state.steps += self._settings.games
            if state.first_update_steps is None and self.learners[0].metrics.update_count:
                state.first_update_steps = state.steps
            state.seconds = time.perf_counter() - start_time
            if self._is_evaluation_due():
                self._run_evaluation()
                should_continue = self._run_callback(callback)
            if state.seconds > last_save_seconds + _SAVE_INTERVAL_SECONDS:
                self.save_progress()
                last_save_seconds = state.seconds
            if state.seconds > last_progress_seconds + _PROGRESS_INTERVAL_SECONDS:
                progress(self._make_progress(fraction))
                last_progress_seconds = state.seconds
        if state.steps > state.curve[-1]["steps"]:
            self._run_evaluation()
            self._run_callback(callback)
        progress(self._make_progress(1.0))

    def save_progress(self) -> None:
        """Write each learner's last checkpoint, and the state."""
        self._save_last_checkpoints()
        self._save_state()

    def make_result(self) -> TrainResult:
        run = self._run
        state = self.state
        role = self.learners[0].role
        best_steps = state.generations.best[role].steps
        generations: dict[str, dict[str, object]] = {}
        if snapshot_steps := state.generations.snapshot_steps:
            last_index = len(snapshot_steps) - 1
            indices = {
                round(rank * last_index / (_LEADERBOARD_GENERATIONS - 1)) for rank in range(_LEADERBOARD_GENERATIONS)
            }
            for learner_role in run.context.learners:
                generations[learner_role] = {
                    f"{steps:,}": self._get_snapshot_spec(learner_role, steps)
                    for steps in (snapshot_steps[index] for index in sorted(indices))
                }
        first_update_steps = state.first_update_steps
        return {
            "steps": state.steps,
            "episodes": state.episodes,
            "seconds": state.seconds,
            "out": str(run.path),
            "checkpoint": str(run.get_checkpoint_path(role, "best")),
            "player": run.get_player_spec(run.path),
            "game": run.context.game.name,
            "role": role,
            "scored_by": self._evaluator.scored_by,
            "settings": run.settings.model_dump(mode="json"),
            "best": next(row for row in state.curve if row["steps"] == best_steps),
            "updated": first_update_steps is not None,
            "untrained": first_update_steps is None
            or (best_steps < first_update_steps and not self._settings.start_from),
            "one_start": run.context.evaluation_config.has_single_initial_state,
            "curve": state.curve,
            "generations": generations,
        }

    def _get_snapshot_spec(self, role: str, steps: int) -> object:
        """A network that guides a search plays alone, since a leaderboard with search would outlast a short run."""
        spec = self._run.get_player_spec(self._run.get_snapshot_path(role, steps))
        return (
            f"{spec},simulations=0" if self._run.context.algorithm_spec.uses_search and isinstance(spec, str) else spec
        )

    def _run_callback(self, callback: EvaluationCallback | None) -> bool:
        """Return whether to continue. Any changes to the weights are saved."""
        if callback is None:
            return True
        with preserve_global_rng(), torch.random.fork_rng([]):  # Its random draws do not change the training's.
            result = callback(self)
        for learner in self.learners:
            learner.mark_weights_changed()
        self.save_progress()
        return not isinstance(result, bool | np.bool_ | torch.Tensor) or bool(result)

    def _restore_learners(self) -> None:
        for learner, learner_state in zip(self.learners, self.state.learners, strict=True):
            learner.restore_state(learner_state)
            if "reward_scale" not in learner_state:  # Up to format 4, only the checkpoints have it.
                header = checkpoint.read_checkpoint(self._run.get_checkpoint_path(learner.role, "last"))[1]
                if "reward_scale" in header.model_fields_set and not self._run.context.reward_fn:
                    learner.reward_scale.estimate = header.reward_scale

    def _load_initial_weights(self) -> None:
        context = self._run.context
        path = find_initial_checkpoint(self._settings, context.game, context.base_directory)
        weights, header = checkpoint.read_checkpoint(path)
        inner = context.game.inner
        game, rules = inner if inner and header.game != context.game.name else (context.game, context.rules)
        header.check_compatibility(game, rules, context.learners[0], is_start=True)
        self.learners[0].load_initial_weights(weights, header)

    def _get_progress_fraction(self) -> float:
        """Return the spent fraction of the budget that is nearest its end."""
        budgets = (
            (self.state.steps, self._settings.steps),
            (self.state.seconds / 60, self._settings.minutes),
            (self.state.episodes, self._settings.episodes),
        )
        return float(max(spent / budget for spent, budget in budgets if budget))

    def _make_progress(self, fraction: float) -> TrainingProgress:
        state = self.state
        return TrainingProgress(fraction, state.steps, state.seconds, state.curve[-1], self._evaluator.scored_by)

    def _is_evaluation_due(self) -> bool:
        last_row = self.state.curve[-1]
        if interval := self._settings.evaluate_episodes:
            return self.state.episodes // interval > last_row["episodes"] // interval
        interval = self._settings.evaluate_steps
        return self.state.steps // interval > last_row["steps"] // interval

    def _run_evaluation(self) -> None:
        """Add a generation. `state` changes only once it is complete, since an interrupt or an error saves `state`."""
        state = self.state
        self._save_last_checkpoints()
        if self._settings.is_self_play:
            for learner in self.learners:
                learner.save_checkpoint(self._run.get_snapshot_path(learner.role, state.steps), state.steps)
        generations = copy.deepcopy(state.generations)
        evaluator = Evaluator(self._run, generations)
        evaluation = evaluator.evaluate_generation(state.steps)
        metrics = self.learners[0].metrics
        self.learners[0].metrics = LearnerMetrics()
        row: CurveRow = {
            "steps": state.steps,
            "episodes": state.episodes,
            "seconds": state.seconds,
            "epsilon": self._epsilon,
            "loss": metrics.loss_sum / metrics.update_count if metrics.update_count else None,
            "return": metrics.return_sum / metrics.episode_count if metrics.episode_count else None,
            "win_rate": metrics.win_count / metrics.episode_count if metrics.episode_count else None,
            "score": evaluation.score,
            "wins": evaluation.win_rate,
            "scores": evaluation.scores,
            "elo": None,
            "elo_low": None,
            "elo_high": None,
        }
        state.curve = evaluator.refit_curve([*state.curve, row])
        state.generations = generations
        self.metrics_logger.update_rows(state.curve)
        self._update_leagues()
        self._save_state()

    def _update_leagues(self) -> None:
        for learner in self.learners:
            learner.set_snapshots(list_snapshot_paths(self._run, self.state.generations, learner.role))

    def _save_inputs(self) -> None:
        self._workers.record_inputs()
        self._run.save_inputs()

    def _save_last_checkpoints(self) -> None:
        self._save_inputs()
        for learner in self.learners:
            learner.save_checkpoint(self._run.get_checkpoint_path(learner.role, "last"), self.state.steps)

    def _save_state(self) -> None:
        self._save_inputs()
        self.state.learners = [learner.serialize_state() for learner in self.learners]
        tensors: dict[str, torch.Tensor] = {}
        checkpoint.write_tensor_file(self._run.state_path, tensors, flatten_state(self.state.to_document(), tensors))
        # Only now does no stored state refer to the pruned snapshots.
        self._run.delete_snapshots(except_steps=self.state.generations.snapshot_steps)
