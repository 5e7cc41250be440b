"""AlphaZero's replay buffer."""

import numpy as np

from arena.agents.rollout.experience import SearchSamples
from arena.game import Symmetries


class SampleBuffer:
    """The latest `maxsize` samples of the search. Each is drawn uniformly, in one of the game's symmetries."""

    def __init__(self, maxsize: int, symmetries: Symmetries | None, seed: int) -> None:
        self.maxsize = maxsize
        self._symmetries = symmetries
        self._generator = np.random.default_rng(seed)
        self._added_count = 0

    def __len__(self) -> int:
        return min(self._added_count, self.maxsize)

    def add_samples(self, samples: SearchSamples) -> None:
        if not self._added_count:
            self._samples = SearchSamples._make(
                np.empty((self.maxsize, *array.shape[1:]), array.dtype) for array in samples
            )
        indices = (self._added_count + np.arange(len(samples.values))) % self.maxsize
        for field in SearchSamples._fields:
            getattr(self._samples, field)[indices] = getattr(samples, field)
        self._added_count += len(indices)

    def draw_samples(self, count: int) -> SearchSamples:
        indices = self._generator.integers(len(self), size=count)
        samples = SearchSamples._make(array.take(indices, axis=0) for array in self._samples)
        if self._symmetries:
            observation_maps, action_maps = self._symmetries
            stride = len(action_maps)
            offset = self._generator.integers(stride)
            for index in range(1, stride):
                rows = slice((index + offset) % stride, None, stride)
                observations = samples.observations[rows, : observation_maps.shape[1]]  # A one-hot role may follow.
                observations[:] = observations[:, observation_maps[index]]
                samples.masks[rows] = samples.masks[rows][:, action_maps[index]]
                samples.policies[rows] = samples.policies[rows][:, action_maps[index]]
        return samples
