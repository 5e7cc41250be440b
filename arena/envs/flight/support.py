"""Reset options and rendering for the flight games' environments."""

from collections.abc import Sequence

import numpy as np

from arena.envs.support import EnvSupport, Rendering, ResetOptions
from arena.game import Batch, Floats, Slots
from arena.kernel.flight_batch import FlightBatch
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_rules import FlightRules
from arena.kernel.initial_state import override_initial_state
from arena.kernel.mechanics import OBSERVATION_KINDS, REASON_COLUMN, REASONS, RESULT_COLUMN
from arena.view import RoleEncoding

_INDEX_ARRAYS = [np.array([index]) for index in range(8)]  # The kernel takes its indices as arrays.


class FlightEnvSupport(EnvSupport):
    render_modes = ("ansi", "rgb_array", "human")
    needs_frame_history = True  # For the trails.
    is_lockstep = True

    game: FlightGame

    def __init__(self, game: FlightGame, rules: FlightRules) -> None:
        super().__init__(game, rules)
        self.render_fps = 1 / rules.decision_interval
        self._observation_sizes = game.mechanics.observation_sizes

    def apply_reset_options(self, batch: Batch, slots: Slots, options: ResetOptions) -> None:
        """`options["start"]` is a dict by role of `position`, `speed`, `heading_deg` and `climb_deg`."""
        assert isinstance(batch, FlightBatch)
        if "start" in options:
            overrides = options["start"]
            batch.state[slots] = [override_initial_state(self.game, state, overrides) for state in batch.state[slots]]

    def observe(self, batch: Batch, role: str, encoding: RoleEncoding, slots: Slots) -> Floats:
        assert isinstance(batch, FlightBatch)
        observation_index = OBSERVATION_KINDS.index(encoding.observation)
        buffer = np.empty((1, len(slots), self._observation_sizes[observation_index]), np.float32)
        batch.observe(slots, _INDEX_ARRAYS[self.game.roles.index(role)], _INDEX_ARRAYS[observation_index], buffer)
        observations: Floats = buffer[0]
        return observations

    def render(self, batch: Batch, slot: int, frames: Sequence[object], render_mode: str) -> Rendering:
        from arena.drawing.render import render_last_frame
        from arena.runtime.ranks import rank_results
        from arena.runtime.recording import Recording

        assert isinstance(batch, FlightBatch)
        reason = REASONS[int(batch.state[slot, REASON_COLUMN])]
        result = int(batch.state[slot, RESULT_COLUMN])
        ranks = tuple(rank_results(result).tolist()) if reason else ()
        recording = Recording(self.game, self.rules, self.game.roles, frames, reason=reason, ranks=ranks)
        return render_last_frame(recording, render_mode)
