"""The learner of an algorithm whose samples come from a tree search."""

from typing import Any

from arena.agents.rollout.experience import Experience
from arena.agents.rollout.sample_buffer import SampleBuffer
from arena.agents.training.learner import Learner

# Costs, in evaluations of the network.
_UPDATE_COST = 4.5  # For each sample of a batch.
_SIMULATION_COST = 1.0
_EXTERNAL_SIMULATION_COST = 4.0  # In a game that is not compiled.


class SearchLearner(Learner):
    """A `Learner` whose buffer holds `SearchSamples`."""

    buffer: Any

    def _make_buffer(self, seed: int) -> Any:
        self._check_buffer_fits(self._settings.buffer_size)
        symmetries = self.context.game.get_symmetries(self.context.rules) if self._settings.mirror else None
        return SampleBuffer(self._settings.buffer_size, symmetries, seed)

    def _get_local_fraction(self, worker_count: int) -> float:
        """Balance the work by a fixed estimate, and not by the clock, so that a seed determines the weights."""
        settings = self._settings
        simulation_cost = _SIMULATION_COST if self.context.game.is_compiled else _EXTERNAL_SIMULATION_COST
        collection_cost = settings.games * settings.simulations * simulation_cost
        update_cost = settings.updates * settings.batch_size * _UPDATE_COST
        return max(0.0, (collection_cost - worker_count * update_cost) / (worker_count + 1) / collection_cost)

    def _add_experience(self, experience: Experience) -> None:
        super()._add_experience(experience)
        if experience.samples:
            self.buffer.add_samples(experience.samples)
