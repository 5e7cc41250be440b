"""An `OpponentModel` of the duel: the family of scripts that steer toward a point near their opponent.

A script has four parts: a rule for the roll, one for the load, one for the throttle, and whether the load has priority
over the roll. Each part has its own posterior, which is updated with the others marginalised (assumed density
filtering). So a few hundred parameter sets represent millions of scripts.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import derive_key, uniform
from arena.duel.dynamics import Action
from arena.duel.steering import compute_steering_angles
from arena.duel.view import View as DuelView
from arena.game import Slots
from arena.jit.cache import get_source_directory
from arena.jit.decorators import cached_jit, inline_jit
from arena.jit.float32_math import DEGREE, clip, clip_min
from arena.jit.struct_layout import Floats, Indices, make_prototype, read_struct
from arena.kernel.flight_view import get_view_data, make_view_prototype
from arena.kernel.vec3 import UP
from arena.opponents.builtin.opponent_model import Hypotheses
from arena.view import View


class SteeringParameters(NamedTuple):
    """The aim point and the control rules of one script. Offsets are fractions of the range."""

    lead_offset: float  # Along the opponent's velocity.
    lead_seconds: float  # The same, as a time.
    turn_offset: float  # Into the opponent's turn, at 9 g.
    vertical_offset: float
    aim_tolerance_deg: float  # No roll while the aim is within this angle of the nose.
    roll_tolerance_deg: float  # No roll while the aim is within this angle of the plane of turn.
    load_gain: float  # In g per radian of aim error.
    max_load: float
    pitch_weight: float  # At 1, only the aim error within the plane of turn counts.
    max_speed: float  # In m/s. Above it, the throttle closes.


# Each parameter's prior, as evenly spaced quantiles. A repeated value is a point mass.
_PRIOR_QUANTILES = {
    "lead_offset": (-0.4, -0.1, 0, 0, 0, 0.1, 0.2, 0.3, 0.7),
    "lead_seconds": (-2, 0, 0, 0, 0, 0, 0, 1.5, 4),
    "turn_offset": (-0.3, 0, 0, 0, 0, 0, 0, 0.1, 0.5),
    "vertical_offset": (-0.8, -0.15, 0, 0, 0, 0, 0, 0.15, 0.8),
    "aim_tolerance_deg": (0, 6, 7, 9, 17),
    "roll_tolerance_deg": (26, 30, 32, 36, 52),
    "load_gain": (3, 7, 9, 13, 25),
    "max_load": (5, 7, 9, 9, 9, 9),
    "pitch_weight": (0, 0, 0, 1, 1),
    "max_speed": (130, 190, 230, 300, 1e4, 1e4, 1e4, 1e4),
}
_PARTICLE_COUNT = 256
_LOAD_PRIORITY_FRACTION = 0.15
_EVIDENCE_DECAY = 0.92  # Per decision, since a state machine changes its rules.
_PART_COUNT = 4
_ROLL, _LOAD, _THROTTLE, _PRIORITY = range(_PART_COUNT)
_PART_AXES = "rltp"
_PARAMETERS_PROTOTYPE = make_prototype(SteeringParameters)
_VIEW_PROTOTYPE = make_view_prototype(DuelView)


def _sample_particles() -> Floats:
    """Return a Latin hypercube sample of the prior, shape `[particle_count, parameter_count]`."""
    columns = []
    for name in SteeringParameters._fields:
        quantiles = _PRIOR_QUANTILES[name]
        levels = (uniform(derive_key(name), np.arange(_PARTICLE_COUNT)).argsort() + 0.5) / _PARTICLE_COUNT
        columns.append(np.interp(levels, np.linspace(0, 1, len(quantiles)), quantiles))
    return np.column_stack(columns).astype(np.float32)


def _make_action_table() -> Indices:
    """Return the action for each combination of the parts' outputs, shape `[3, 3, 3, 3]`. Output 0 requests none."""
    table = np.zeros((3,) * _PART_COUNT, np.int64)
    for roll, load, throttle, has_load_priority in np.ndindex(table.shape):
        roll_action = (Action.STEADY, Action.ROLL_RIGHT, Action.ROLL_LEFT)[roll]
        load_action = (Action.STEADY, Action.LOAD_UP, Action.LOAD_DOWN)[load]
        throttle_action = (Action.STEADY, Action.THROTTLE_UP, Action.THROTTLE_DOWN)[throttle]
        steering_action = (load_action or roll_action) if has_load_priority else (roll_action or load_action)
        table[roll, load, throttle, has_load_priority] = steering_action or throttle_action
    return table


_PARTICLES = _sample_particles()
_ACTION_TABLE = _make_action_table()


@inline_jit
def _compute_aim_errors(view: DuelView, parameters: SteeringParameters) -> tuple[float, float]:
    """Return the steering angles to the aim point, which is straight up near the floor."""
    aircraft = view.me
    opponent = view.foe
    if aircraft.position.z + 8.0 * aircraft.speed * min(aircraft.forward.z, 0.0) < 1200.0:
        return compute_steering_angles(aircraft, UP)
    distance = clip_min(view.range, 1.0)
    lead = (parameters.lead_offset * distance + parameters.lead_seconds * opponent.speed) * opponent.forward
    offset = (parameters.turn_offset * opponent.load / 9.0) * opponent.lift + parameters.vertical_offset * UP
    return compute_steering_angles(aircraft, opponent.position - aircraft.position + lead + distance * offset)


@inline_jit
def _compute_part_output(view: DuelView, part: int, particle: int, particles: Floats) -> int:
    """Return the index that `part` of the script `particle` contributes to `_ACTION_TABLE`."""
    if part == _PRIORITY:
        return int(particle < _LOAD_PRIORITY_FRACTION * _PARTICLE_COUNT)
    parameters = read_struct(_PARAMETERS_PROTOTYPE, particles, particle * particles.shape[1], 1)
    if part == _THROTTLE:
        return 2 if view.me.speed > parameters.max_speed else 1
    aim_error, roll_error = _compute_aim_errors(view, parameters)
    if part == _ROLL:
        if aim_error <= parameters.aim_tolerance_deg * DEGREE:
            return 0
        return 0 if abs(roll_error) <= parameters.roll_tolerance_deg * DEGREE else 1 if roll_error > 0.0 else 2
    if aim_error < 90.0 * DEGREE:
        aim_error *= 1.0 + parameters.pitch_weight * (math.cos(roll_error) - 1.0)
    load_error = clip(1.0 + parameters.load_gain * aim_error, -3.0, parameters.max_load) - view.me.load
    return 0 if abs(load_error) <= 1.5 else 1 if load_error > 0.0 else 2


def _write_part_outputs(view_fields: Floats, particles: Floats, particle_indices: Indices, outputs: Indices) -> None:
    for index in range(len(view_fields)):
        view = read_struct(_VIEW_PROTOTYPE, view_fields, index * view_fields.shape[1], 1)
        for part in range(_PART_COUNT):
            for column in range(outputs.shape[2]):
                particle = particle_indices[index, part, column]
                outputs[index, part, column] = _compute_part_output(view, part, particle, particles)


_outputs_kernel = cached_jit(
    _write_part_outputs,
    dependencies=[get_source_directory(compute_steering_angles), get_source_directory(get_view_data)],
)


def _compute_outputs(view: View, particle_indices: Indices) -> Indices:
    """Return the output of each of `particle_indices`, shape `[B, part_count, column_count]`, in that shape."""
    outputs = np.empty(particle_indices.shape, np.int64)
    _outputs_kernel(get_view_data(view).get_view_fields(), _PARTICLES, particle_indices.copy(), outputs)
    return outputs


class SteeringModel:
    """An `OpponentModel`. A hypothesis is a particle index for each part."""

    def __init__(self, slot_count: int) -> None:
        self._log_weights = np.zeros((slot_count, _PART_COUNT, _PARTICLE_COUNT), np.float32)
        self._outputs = np.zeros(self._log_weights.shape, np.int8)

    def reset_slots(self, slots: Slots) -> None:
        self._log_weights[slots] = 0

    def record_view(self, slots: Slots, view: View) -> None:
        shape = (len(slots), _PART_COUNT, _PARTICLE_COUNT)
        self._outputs[slots] = _compute_outputs(view, np.broadcast_to(np.arange(_PARTICLE_COUNT), shape))

    def update_posterior(self, slots: Slots, likelihoods: NDArray[np.float64]) -> NDArray[np.float64]:
        outputs = self._outputs[slots]
        weights = self._compute_weights(slots)
        marginals = np.stack([(weights * (outputs == output)).sum(axis=2) for output in range(3)], axis=2)
        joint_likelihoods = likelihoods[:, _ACTION_TABLE]
        part_likelihoods = np.empty(marginals.shape)
        for part, axis in enumerate(_PART_AXES):
            other_subscripts = ",".join(f"b{other_axis}" for other_axis in _PART_AXES.replace(axis, ""))
            other_marginals = np.delete(marginals, part, axis=1).swapaxes(0, 1)
            part_likelihoods[:, part] = np.einsum(
                f"b{_PART_AXES},{other_subscripts}->b{axis}", joint_likelihoods, *other_marginals
            )
        log_likelihoods = np.take_along_axis(np.log(part_likelihoods), outputs, axis=2)
        self._log_weights[slots] = _EVIDENCE_DECAY * self._log_weights[slots] + log_likelihoods
        evidence: NDArray[np.float64] = (part_likelihoods[:, 0] * marginals[:, 0]).sum(axis=1)
        return evidence

    def sample_hypotheses(self, slots: Slots, rng_keys: NDArray[np.uint64], count: int) -> Hypotheses:
        """Sample each part systematically, in the order of its next output, so that those are in proportion."""
        order = self._outputs[slots].argsort(axis=2, kind="stable")
        cumulative = np.take_along_axis(self._compute_weights(slots), order, axis=2).cumsum(axis=2)
        samples = uniform(rng_keys[:, None, None], np.arange(_PART_COUNT * count).reshape(_PART_COUNT, count))
        levels = ((samples.argsort(axis=2) + 0.5) / count).astype(np.float32)
        ranks = (cumulative[:, :, None, :-1] < levels[..., None]).sum(axis=3)
        return np.take_along_axis(order, ranks, axis=2).swapaxes(1, 2)

    def select_actions(self, view: View, hypotheses: Hypotheses) -> Indices:
        actions: Indices = _ACTION_TABLE[*_compute_outputs(view, hypotheses[..., None])[..., 0].T]
        return actions

    def _compute_weights(self, slots: Slots) -> Floats:
        log_weights = self._log_weights[slots]
        weights = np.exp(log_weights - log_weights.max(axis=2, keepdims=True))
        return np.asarray(weights / weights.sum(axis=2, keepdims=True), np.float32)
