"""`View.simulate` for the flight games: copies that are reconstructed from one role's view."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arena.errors import ArenaError
from arena.game import Slots
from arena.jit.struct_layout import Floats, fill_struct, list_leaves
from arena.kernel.flight_batch import FlightBatch
from arena.kernel.flight_rules import FlightRules, get_reward_code, observes_time_limit
from arena.kernel.flight_view import ViewData
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.mechanics import REASON_COLUMN, RESULT_COLUMN, RNG_KEY_COLUMN, RUNNING, Status
from arena.runtime.simulation import Simulation, make_rollout_keys
from arena.settings import normalise_keys
from arena.view import Future, RoleEncoding, View


def create_simulation(view_data: ViewData, copies: int, seeds: int | None, settings: Mapping[str, object]) -> Future:
    """Return copies of the games in `view_data`, without sensor noise. See `View.simulate` for the arguments."""
    game, rules, _, _, simulation_error = view_data.context
    if simulation_error:
        raise ArenaError(simulation_error)
    rollout_keys = make_rollout_keys(view_data.get_uniform_samples(), copies, seeds)
    if settings or rules.is_noisy():
        rules = _override_rules(game, rules, settings)
    batch = FlightBatch(game, rules, len(rollout_keys))
    batch.state[:] = _reconstruct_states(view_data, rules).repeat(copies, axis=0)
    batch.state[:, RNG_KEY_COLUMN] = rollout_keys >> np.uint64(40)
    encodings = {role: game.resolve_encoding(rules, role) for role in game.roles}
    viewer = game.roles[view_data.role_index]
    encodings[viewer] = RoleEncoding(
        view_data.encoding.observation, encodings[viewer].reward, view_data.encoding.action
    )
    return _FlightSimulation(batch, encodings)


def _reconstruct_states(view_data: ViewData, rules: FlightRules) -> Floats:
    """Return states of shape `[game_count, state_size]`. Of the true states, only the reason and result are read."""
    mechanics = view_data.context.game.mechanics
    fields = fill_struct(mechanics.view_prototype, iter(view_data.get_view_fields().T))
    status = Status(np.rint(fields.time / np.float32(rules.dt)), RUNNING, 0.0, 0.0)
    leaves = list_leaves((status, mechanics.reconstruct_state(fields, view_data.role_index, rules)))
    columns = np.empty((len(leaves), len(view_data.slots)), np.float32)
    for column, leaf in zip(columns, leaves, strict=True):
        column[:] = leaf
    if view_data.states is not None:
        columns[[REASON_COLUMN, RESULT_COLUMN]] = view_data.states.T[[REASON_COLUMN, RESULT_COLUMN]]
    return columns.T


def _override_rules(game: FlightGameDefinition, rules: FlightRules, settings: Mapping[str, object]) -> FlightRules:
    """Return `rules` with `settings` applied, and without sensor noise."""
    if not isinstance(settings, Mapping):
        raise ArenaError(f"settings should be a dict of the game's settings, not a {type(settings).__name__}")
    return game.configure(rules.model_dump() | normalise_keys(settings) | dict.fromkeys(rules.noise_settings, 0))


class _FlightSimulation(Simulation):
    def __init__(self, batch: FlightBatch, encodings: Mapping[str, RoleEncoding]) -> None:
        self._batch = batch
        is_truncated = not all(map(observes_time_limit, encodings.values()))
        self._reward_codes = np.array([get_reward_code(encoding, is_truncated) for encoding in encodings.values()])
        super().__init__(batch.game, batch.size, encodings, np.flatnonzero(batch.state[:, REASON_COLUMN] != RUNNING))

    def _get_acting_slots(self, role: str) -> Slots:
        return self._active_slots

    def _get_view(self, role: str, slots: Slots, encoding: RoleEncoding) -> View:
        return self._batch.view(role, encoding, slots)

    def _set_actions(self, role: str, actions: Any, acting_slots: Slots) -> None:
        """Accept either kind of action, whatever the settings say, since scripts give only discrete ones."""
        is_continuous = self._batch.game.action_sets[role].continuous_bounds and np.ndim(actions) > 1
        self._batch.set_actions(role, "continuous" if is_continuous else "discrete", actions, acting_slots)

    def _advance_games(self) -> tuple[Floats, Slots]:
        rewards = np.empty((len(self.roles), len(self._active_slots)), np.float32)
        return rewards, self._batch.step_games(self._active_slots, self._reward_codes, rewards)

    def _compute_results(self, ended_slots: Slots) -> Floats:
        results: Floats = self._batch.state[ended_slots, RESULT_COLUMN]
        return results
