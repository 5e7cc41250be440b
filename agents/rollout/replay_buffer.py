"""A replay buffer for many parallel games, which Tianshou's algorithms can sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from tianshou.data import PrioritizedReplayBuffer, ReplayBuffer

from arena.agents.algorithms.tianshou_adapter import make_batch, make_policy_inputs

type Indices = NDArray[np.int64]


class TransitionBuffer(ReplayBuffer):
    """A ring buffer of transitions in order of completion, each linked to the next of its trajectory.

    A trajectory is one role in one slot. The cost of adding does not depend on the buffer's length, and observations
    keep their dtype until they are sampled.
    """

    def __init__(self, size: int, trajectory_count: int, seed: int, **options: Any) -> None:
        super().__init__(size, **options)
        self._generator = np.random.default_rng(seed)
        self._added_count = 0
        self._next_indices = np.arange(size)
        self._trajectory_ids = np.zeros(size, np.int64)
        # The sequence number of each trajectory's latest transition, or -1 if that ended its episode.
        self._latest_numbers = np.full(trajectory_count, -1)
        self._meta: Any = make_batch(**{flag: np.zeros(size, np.bool_) for flag in ("terminated", "truncated", "done")})

    def add_transitions(self, trajectory_ids: Indices, **fields: NDArray[Any]) -> Indices:
        """Add one transition to each of `trajectory_ids`, and return their indices in the buffer.

        Args:
            trajectory_ids: Distinct ids, shape `[count]`.
            **fields: `obs`, `act`, `rew`, `terminated`, `truncated`, `obs_next`, and optionally `mask`,
                `mask_next` and `sign_next`, each of shape `[count, ...]`.
        """
        sequence_numbers = self._added_count + np.arange(len(trajectory_ids))
        columns = vars(self._meta)
        indices = sequence_numbers % self.maxsize
        done = fields["terminated"] | fields["truncated"]
        destination = slice(indices[0], indices[-1] + 1) if indices[0] <= indices[-1] else indices
        for key, values in (fields | {"done": done}).items():
            if key not in columns:
                columns[key] = np.zeros((self.maxsize, *values.shape[1:]), values.dtype)
            columns[key][destination] = values
        if "mask" in columns and "mask" not in fields:
            columns["mask"][destination] = True
            columns["mask_next"][destination] = True
        self._added_count += len(trajectory_ids)
        self._size = min(self._added_count, self.maxsize)
        self._next_indices[destination] = indices
        self._trajectory_ids[destination] = trajectory_ids
        previous_numbers = self._latest_numbers[trajectory_ids]
        has_predecessor = previous_numbers >= self._added_count - self._size
        self._next_indices[previous_numbers[has_predecessor] % self.maxsize] = indices[has_predecessor]
        self._latest_numbers[trajectory_ids] = np.where(done, -1, sequence_numbers)
        return indices

    def enable_masks(self, mask_size: int) -> None:
        """Store masks from now on. In transitions without one, every action is legal."""
        for key in ("mask", "mask_next"):
            vars(self._meta)[key] = np.ones((self.maxsize, mask_size), np.bool_)

    def scale_rewards(self, factor: float) -> None:
        """Multiply the stored rewards by `factor`."""
        if self._size:
            vars(self._meta)["rew"] *= factor

    def clear_transitions(self) -> None:
        self._added_count = 0
        self._size = 0
        self._latest_numbers[:] = -1

    def next(self, index: Any) -> Any:
        return self._next_indices[index]

    def unfinished_index(self) -> Indices:
        indices: Indices = self._latest_numbers[self._latest_numbers >= self._added_count - self._size] % self.maxsize
        return indices

    def sample_indices(self, batch_size: int | None) -> Indices:
        """Sample uniformly. With no `batch_size`, return all by trajectory and time, as on-policy algorithms expect."""
        if batch_size:
            return self._generator.integers(self._size, size=batch_size)
        chronological = np.arange(self._added_count - self._size, self._added_count) % self.maxsize
        return chronological[self._trajectory_ids[chronological].argsort(kind="stable")]

    def get_next_observations(self, indices: Indices) -> Any:
        """Return `self[indices].obs_next`, without gathering the other fields."""
        observations = self._meta.obs_next.take(indices, axis=0)
        masks = vars(self._meta).get("mask_next")
        return make_policy_inputs(observations, None if masks is None else masks.take(indices, axis=0))

    def get_next_signs(self, indices: Indices) -> NDArray[np.float32] | None:
        """Return the factors of the next observations' values, if transitions come from a `NegamaxCollector`."""
        signs = vars(self._meta).get("sign_next")
        return None if signs is None else signs.take(indices)

    def __getitem__(self, index: Any) -> Any:
        indices = np.arange(self._size)[index] if isinstance(index, slice) else index
        fields = {key: values.take(indices, axis=0) for key, values in vars(self._meta).items()}
        for key, mask_key in (("obs", "mask"), ("obs_next", "mask_next")):
            fields[key] = make_policy_inputs(fields[key], fields.pop(mask_key, None))
        return make_batch(**fields, info=make_batch(), policy=make_batch())


class PrioritizedTransitionBuffer(TransitionBuffer, PrioritizedReplayBuffer):
    """A `TransitionBuffer` with Tianshou's prioritised sampling."""

    def add_transitions(self, trajectory_ids: Indices, **fields: NDArray[Any]) -> Indices:
        indices = super().add_transitions(trajectory_ids, **fields)
        self.init_weight(indices)
        return indices

    def sample_indices(self, batch_size: int | None) -> Indices:
        return PrioritizedReplayBuffer.sample_indices(self, batch_size) if batch_size else super().sample_indices(0)

    def __getitem__(self, index: Any) -> Any:
        batch = super().__getitem__(index)
        weight = self.get_weight(self._indices[: self._size][index])
        batch.weight = weight / np.max(weight)
        return batch
