"""One role's learner: an algorithm, its replay buffer, and the actors that fill it."""

import itertools
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import torch
from tianshou.algorithm.algorithm_base import OnPolicyAlgorithm, TrainingStats

from arena.agents.algorithms.policy_adapter import PolicyAdapter
from arena.agents.algorithms.spec import ScheduleValues
from arena.agents.algorithms.tianshou_adapter import AlgorithmAdapter
from arena.agents.inference import checkpoint
from arena.agents.networks.factory import add_roles
from arena.agents.rollout.experience import Experience, Transitions
from arena.agents.rollout.replay_buffer import PrioritizedTransitionBuffer, TransitionBuffer
from arena.agents.rollout.rewards import RewardScale
from arena.agents.training.actor import make_actor, make_rollout_task, update_league
from arena.agents.training.context import TrainingContext
from arena.agents.training.worker_protocol import CreateActor, StepGames, UpdateLeague
from arena.agents.training.workers import RolloutWorkers
from arena.chance import derive_key
from arena.errors import ArenaError
from arena.runtime.space_encoder import count_transition_bytes

_MIN_ROLLOUT_COUNT = 8  # So that a short on-policy run still learns.
_WARM_UP_BATCHES = 4
_MIN_WARMUP_FRACTION = 1 / 8  # Of `rollout` and `batch_size`, at the start of `rollout_warmup`.
_MIN_WARMUP_TRAJECTORY_LENGTH = 4


@dataclass
class LearnerMetrics:
    """Totals since the previous evaluation."""

    episode_count: int = 0
    win_count: int = 0
    return_sum: float = 0.0
    update_count: int = 0
    loss_sum: float = 0.0


class Learner:
    """Trains one entry role.

    The games are split into shards, one for each actor. With rollout workers, an off-policy learner only updates, while
    they collect with the weights from before that update, just as in one process. An on-policy learner updates rarely,
    so it also plays a shard.

    Attributes:
        actor: The actor in this process, if there is one.
    """

    def __init__(
        self, context: TrainingContext, role: str, steps: int = 0, workers: RolloutWorkers | None = None
    ) -> None:
        """`steps` is the step count of a resumed run, which seeds new initial states."""
        settings = context.settings
        self.context = context
        self.role = role
        self.metrics = LearnerMetrics()
        self._settings = settings
        self._task = make_rollout_task(context, role)
        self._io_spec = self._task.encoder.io_spec
        self._has_masks = self._task.has_masks
        self.adapter = AlgorithmAdapter(context.algorithm_spec, context.make_algorithm_context(role))
        self.algorithm = self.adapter.algorithm
        self.policy_adapter = PolicyAdapter(self.algorithm, self._has_masks)
        self._is_on_policy = isinstance(self.algorithm, OnPolicyAlgorithm)
        self.reward_scale = RewardScale(1.0 if context.reward_fn else context.game_config.properties.reward_scale)
        self._trajectory_count = len(context.game.roles) * settings.games
        self._symmetries = itertools.cycle(context.list_symmetries(role) if settings.mirror else ())
        self._warmup_fraction = 1.0
        seed = derive_key(settings.seed, role, steps)
        self.buffer = self._make_buffer(seed)
        self._schedule: ScheduleValues | None = None
        self._has_new_weights = True

        clients = workers.connect() if workers else []
        local_count = math.ceil(settings.games * self._get_local_fraction(len(clients)))
        remote_count = settings.games - local_count
        shard_count = min(len(clients), remote_count)
        bounds = [local_count + index * remote_count // max(shard_count, 1) for index in range(shard_count + 1)]
        shards = list(itertools.starmap(range, itertools.pairwise(bounds)))
        self.actor = make_actor(context, role, self.policy_adapter, range(local_count), seed) if local_count else None
        self._workers = clients[: len(shards)]
        for worker, shard in zip(self._workers, shards, strict=True):
            worker.send_request(CreateActor(role, shard, seed))
        for worker in self._workers:
            worker.receive_reply()
        self._shard_scores: list[dict[str, float]] = []

    def step(self) -> int:
        """Step every game once, make any updates that are due, and return the number of episodes that ended."""
        if self._workers:
            weights = None
            if self._has_new_weights:
                weights = [tensor.cpu().numpy() for tensor in self.adapter.list_policy_tensors()]
                self._has_new_weights = False
            for worker in self._workers:
                worker.send_request(StepGames(self.role, weights, self._schedule))
        if self.actor:
            self.actor.start_step()
        self._update_algorithm()
        experiences = [self.actor.finish_step()] if self.actor else []
        experiences += filter(None, [worker.receive_reply() for worker in self._workers])
        for experience in experiences:
            self._add_experience(experience)
        self._shard_scores = [experience.league_scores for experience in experiences]
        return sum(experience.episode_count for experience in experiences)

    def update_schedules(self, progress_fraction: float, steps: int) -> float:
        """Set the scheduled hyperparameters for `progress_fraction` of the budget and `steps`, and return epsilon."""
        settings = self._settings
        decay_fraction = min(1.0, steps / settings.epsilon_steps if settings.epsilon_steps else 5 * progress_fraction)
        self._schedule = ScheduleValues(
            learning_rate=settings.lr + (settings.lr_end - settings.lr) * progress_fraction,
            epsilon=settings.epsilon + (settings.epsilon_end - settings.epsilon) * decay_fraction,
            entropy_weight=settings.entropy + (settings.entropy_end - settings.entropy) * progress_fraction,
        )
        self.adapter.apply_schedule(self._schedule)
        if settings.rollout_warmup:
            self._warmup_fraction = min(1.0, max(steps / settings.rollout_warmup, _MIN_WARMUP_FRACTION))
        return self._schedule.epsilon

    def set_snapshots(self, snapshot_paths: Mapping[str, Path]) -> None:
        """Make the checkpoints at `snapshot_paths`, by name, the opponents of every actor's league."""
        request = UpdateLeague(self.role, dict(snapshot_paths), self._get_league_scores())
        for worker in self._workers:
            worker.send_request(request)
        if self.actor:
            update_league(self.context, self.actor, request)
        for worker in self._workers:
            worker.receive_reply()

    def get_model(self) -> torch.nn.Module:
        """Return the live module that selects actions."""
        model: torch.nn.Module = self.policy_adapter.network or self.adapter.policy
        return model

    def mark_weights_changed(self) -> None:
        """Send the weights to the rollout workers at the next step."""
        self._has_new_weights = True

    def get_weights(self) -> dict[str, torch.Tensor]:
        """Return the live tensors that a checkpoint stores."""
        if not self.context.algorithm_spec.is_builtin:
            return dict(self.adapter.policy.state_dict())
        assert self.policy_adapter.network
        return self.policy_adapter.network.get_weights()

    def save_checkpoint(self, path: Path, steps: int) -> None:
        """Write a checkpoint, or raise FloatingPointError if a weight is not finite."""
        context = self.context
        if not all(tensor.isfinite().all() for tensor in self.adapter.policy.parameters()):
            raise FloatingPointError("a weight is not finite")
        header = checkpoint.CheckpointHeader(
            game=context.game.name,
            version=context.game.version,
            game_files=context.game.input_files.get_portable_digests(),
            role=self.role,
            io_spec=self._io_spec,
            has_action_masks=self._has_masks,
            rules=context.rules.model_dump(mode="json"),
            observation=self._task.encoding.observation,
            action=self._task.encoding.action,
            steps=steps,
            reward_scale=self.reward_scale.divisor,
            has_custom_reward=bool(context.reward_fn),
            return_divisor=context.game_config.properties.return_divisor,
            bins=tuple(map(tuple, context.game.bins)) if context.algorithm_spec.uses_bins else (),
            settings=checkpoint.CheckpointHeader.serialize_settings(context.settings),
        )
        checkpoint.write_tensor_file(path, self.get_weights(), header.to_json())

    def load_initial_weights(self, weights: dict[str, Any], header: checkpoint.CheckpointHeader) -> None:
        """Copy a checkpoint's weights into the policy, its target networks and any magnet."""
        if self._io_spec.roles and not (header.io_spec and header.io_spec.roles):
            weights = add_roles(weights, self._io_spec)
        checkpoint.copy_weights(self.get_weights(), weights)
        self.adapter.sync_target_networks()
        if magnet := getattr(self.algorithm, "magnet", None):
            checkpoint.copy_weights(magnet.get_weights(), weights)

    def serialize_state(self) -> dict[str, Any]:
        """Return what resuming needs. The replay buffer is not stored."""
        return {
            **self.adapter.serialize_state(),
            "league": self._get_league_scores(),
            "reward_scale": {"estimate": self.reward_scale.estimate, "max_reward": self.reward_scale.max_reward},
        }

    def restore_state(self, state: Mapping[str, Any]) -> None:
        """Load `serialize_state`. The league's scores reach the actors at the next `set_snapshots`."""
        self.adapter.restore_state(state)
        self._shard_scores = [state["league"]]
        if stored_scale := state.get("reward_scale"):
            self.reward_scale = RewardScale(stored_scale["estimate"], stored_scale["max_reward"])

    def _get_league_scores(self) -> dict[str, float]:
        """Return the mean over the shards of the score against each opponent."""
        names = dict.fromkeys(name for scores in self._shard_scores for name in scores)
        return {
            name: statistics.fmean(scores[name] for scores in self._shard_scores if name in scores) for name in names
        }

    def _make_buffer(self, seed: int) -> TransitionBuffer:
        settings = self._settings
        trajectory_count = self._trajectory_count * (2 if settings.mirror else 1)
        if self._is_on_policy:
            size = settings.rollout + 2 * trajectory_count
            self._check_buffer_fits(size, "--rollout and --games")
            return TransitionBuffer(size, trajectory_count, seed)
        size = max(settings.buffer_size, 2 * trajectory_count)
        self._check_buffer_fits(size)
        if settings.prioritised:
            return PrioritizedTransitionBuffer(
                size, trajectory_count, seed, alpha=settings.priority_alpha, beta=settings.priority_beta
            )
        return TransitionBuffer(size, trajectory_count, seed)

    def _check_buffer_fits(self, size: int, options: str = "--buffer-size") -> None:
        transition_bytes = count_transition_bytes(self._io_spec, self._task.encoder.dtype, self._has_masks)
        required_bytes = size * len(self.context.learners) * transition_bytes
        if required_bytes > (free_bytes := psutil.virtual_memory().available):
            raise ArenaError(
                f"a buffer of {size:,} transitions needs {required_bytes / 1e9:,.1f} GB, "
                f"and {free_bytes / 1e9:,.1f} GB is free: lower {options}"
            )

    def _get_local_fraction(self, worker_count: int) -> float:
        """Return the fraction of the games that this process plays beside `worker_count` rollout workers."""
        return 1 / (worker_count + 1) if self._is_on_policy or not worker_count else 0.0

    def _update_algorithm(self) -> None:
        settings = self._settings
        if self._is_on_policy:
            min_length = settings.sequence_length if self._io_spec.recurrent_size else _MIN_WARMUP_TRAJECTORY_LENGTH
            warmup_size = max(settings.rollout * self._warmup_fraction, settings.games * min_length)
            max_size = min(settings.rollout, (settings.steps or math.inf) / _MIN_ROLLOUT_COUNT)
            if len(self.buffer) >= min(warmup_size, max_size):
                batch_size = math.ceil(settings.batch_size * self._warmup_fraction)
                self._record_update(self.algorithm.update(self.buffer, batch_size, settings.epochs))
                self.buffer.clear_transitions()
        elif len(self.buffer) >= min(_WARM_UP_BATCHES * settings.batch_size, self.buffer.maxsize):
            for _ in range(settings.updates):
                self._record_update(self.algorithm.update(self.buffer, settings.batch_size))

    def _record_update(self, stats: TrainingStats) -> None:
        losses = stats.get_loss_stats_dict()
        loss = losses.get("loss", losses.get("critic_loss", next(iter(losses.values()), 0.0)))
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss is {loss}")
        self.metrics.loss_sum += loss
        self.metrics.update_count += 1
        self._has_new_weights = True

    def _add_experience(self, experience: Experience) -> None:
        if experience.mask_size and not self._has_masks:
            self._has_masks = True
            self.policy_adapter.enable_masks()
            self.buffer.enable_masks(experience.mask_size)
        if (factor := self.reward_scale.update(experience.max_reward)) != 1:
            self.buffer.scale_rewards(factor)
        for transitions in experience.transitions:
            self._add_transitions(transitions)
        self.metrics.episode_count += experience.episode_count
        self.metrics.win_count += experience.win_count
        self.metrics.return_sum += experience.return_sum + experience.result_bonus_sum * self.reward_scale.divisor

    def _add_transitions(self, transitions: Transitions) -> None:
        rewards = transitions.rewards / self.reward_scale.divisor + transitions.result_bonuses
        fields: dict[str, Any] = transitions.fields | {"rew": rewards}
        self.buffer.add_transitions(transitions.trajectory_ids, **fields)
        if symmetry := next(self._symmetries, None):
            fields = symmetry.transform_fields(fields)
            self.buffer.add_transitions(transitions.trajectory_ids + self._trajectory_count, **fields)
