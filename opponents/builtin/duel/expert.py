"""The duel's expert: a state machine that selects a tactic, and one steering law that executes it."""

import math
from enum import IntEnum
from typing import NamedTuple

import arena
from arena.duel.dynamics import Action
from arena.duel.steering import compute_steering_angles
from arena.duel.view import View
from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import DEGREE, clip
from arena.jit.struct_layout import fill_struct, list_leaves
from arena.kernel.vec3 import UP, Vec, cross, dot, normalize


class State(IntEnum):
    """If the conditions of several states hold, the one with the highest value is entered."""

    TURN = 0
    """No other state applies: turn hard toward the opponent, nose low."""
    MERGE = 1
    """The opponent is ahead and distant: approach high and offset, since a head-on pass is a draw."""
    DOGFIGHT = 2
    """The opponent is close and not directly behind: pull toward it at the maximum load."""
    ATTACK = 3
    """The opponent is close and ahead: aim slightly in front of it."""
    JOUST = 4
    """The opponent is close, and both are turning toward each other: cross its path outside its capture cone."""
    REGAIN_ENERGY = 5
    """The speed is low, and the opponent is not ahead: reduce the load and descend."""
    DEFEND = 6
    """The opponent points at this aircraft, but not the reverse: break downward and across its path."""
    PULL_UP = 7
    """The floor is seconds away: climb."""


class Tactic(NamedTuple):
    """The aim point and the steering parameters of one state. Offsets are fractions of the range."""

    lead_offset: float  # Along the opponent's velocity.
    turn_offset: float  # Into the opponent's turn, at 9 g.
    vertical_offset: float
    lateral_offset: float  # Away from the opponent's path, toward this aircraft.
    out_of_plane_offset: float  # Out of the opponent's plane of turn, to the side that this aircraft points to.
    lift_offset: float  # Along this aircraft's lift vector, which requires no roll.
    aim_tolerance_deg: float  # No roll while the aim is within this angle of the nose.
    roll_tolerance_deg: float  # No roll while the aim is within this angle of the plane of turn.
    load_gain: float  # In g per radian of aim error.
    load_tolerance: float  # In g.
    max_speed: float  # In m/s. Above it, the throttle closes.


class Thresholds(NamedTuple):
    """The conditions for entering each state. Distances are in metres, and antenna train angles (ata) in degrees."""

    floor_margin: float
    floor_seconds: float
    defend_range: float
    defend_opponent_ata: float
    defend_ata: float
    slow_speed: float
    dogfight_range: float
    dogfight_ata: float
    attack_ata: float
    joust_ata: float
    joust_opponent_ata: float
    merge_ata: float


# Optimized with CMA-ES, against the other scripted players and earlier versions of the expert.
_THRESHOLDS = Thresholds(
    floor_margin=300,
    floor_seconds=5,
    defend_range=5060,
    defend_opponent_ata=28,
    defend_ata=71,
    slow_speed=166,
    dogfight_range=2390,
    dogfight_ata=169,
    attack_ata=86,
    joust_ata=81,
    joust_opponent_ata=35,
    merge_ata=37,
)
_TACTICS = (
    Tactic(0.72, 0.58, -0.83, -0.66, 0.4, -0.05, 1.8, 38, 32, 2.57, 239),  # turn
    Tactic(1.63, -0.85, 1.59, -0.31, -0.39, 0.02, 2.66, 52, 3.3, 1.6, 460),  # merge
    Tactic(0.05, -0.22, -0.35, 0.17, 0.27, 0.02, 11.8, 30, 16.3, 1.61, 236),  # dogfight
    Tactic(0.18, 0.06, 0.01, 0.15, 0.02, -0.01, 5.7, 32, 17, 1.74, 244),  # attack
    Tactic(1.92, 0.25, -0.03, 0.33, 1.09, 0.29, 13.6, 25, 8.8, 1.5, 322),  # joust
    Tactic(0.58, -0.49, -0.58, 0.44, 0.33, -0.42, 34, 27, 10.1, 3.2, 399),  # regain energy
    Tactic(-0.32, -1.03, -0.45, -0.44, 0.48, -0.2, 23, 55, 3.6, 2.17, 266),  # defend
    Tactic(0, 0, 10, 0, 0, 0, 0, 60, 8.7, 1.61, 264),  # pull up
)
_PARAMETERS = fill_struct((_THRESHOLDS, _TACTICS), map(f32, list_leaves((_THRESHOLDS, _TACTICS))))
_DEFEND_HYSTERESIS = f32(1.03)  # Scales the thresholds of DEFEND while in that state.


@inline_jit
def _select_state(view: View, state: int, thresholds: Thresholds) -> int:
    aircraft = view.me
    distance = view.range
    ata = view.ata_deg
    opponent_ata = 180.0 - view.aspect_deg
    predicted_height = aircraft.position.z + thresholds.floor_seconds * aircraft.speed * min(aircraft.forward.z, 0.0)
    if predicted_height < view.rules.floor + thresholds.floor_margin:
        return State.PULL_UP.value
    hysteresis = _DEFEND_HYSTERESIS if state == State.DEFEND.value else 1.0
    if (
        distance < hysteresis * thresholds.defend_range
        and opponent_ata < hysteresis * thresholds.defend_opponent_ata
        and ata > thresholds.defend_ata
    ):
        return State.DEFEND.value
    if aircraft.speed < thresholds.slow_speed and ata > thresholds.merge_ata:
        return State.REGAIN_ENERGY.value
    is_close = distance < thresholds.dogfight_range
    if is_close and ata < thresholds.joust_ata and opponent_ata < thresholds.joust_opponent_ata:
        return State.JOUST.value
    if is_close and ata < thresholds.dogfight_ata:
        return State.ATTACK.value if ata < thresholds.attack_ata else State.DOGFIGHT.value
    return State.MERGE.value if ata < thresholds.merge_ata else State.TURN.value


@inline_jit
def _compute_aim_direction(view: View, tactic: Tactic) -> Vec:
    opponent = view.foe
    line_of_sight = normalize(opponent.position - view.me.position)
    lateral = normalize(dot(line_of_sight, opponent.forward) * opponent.forward - line_of_sight)
    out_of_plane = cross(opponent.forward, opponent.lift)
    if dot(out_of_plane, view.me.forward - line_of_sight) < 0.0:
        out_of_plane = -1.0 * out_of_plane
    lead = (
        line_of_sight
        + tactic.lead_offset * opponent.forward
        + (tactic.turn_offset * opponent.load / 9.0) * opponent.lift
    )
    offset = tactic.vertical_offset * UP + tactic.lateral_offset * lateral + tactic.out_of_plane_offset * out_of_plane
    direction: Vec = lead + offset + tactic.lift_offset * view.me.lift
    return direction


@inline_jit
def _select_action(view: View, aim_direction: Vec, tactic: Tactic) -> int:
    """Return the action that steers toward `aim_direction`. It moves one control: by priority, roll, load, throttle."""
    aircraft = view.me
    aim_error, roll_error = compute_steering_angles(aircraft, aim_direction)
    pitch_error = aim_error * math.cos(roll_error) if aim_error < 90.0 * DEGREE else aim_error
    load_limits = view.rules.load_limits
    target_load = clip(aircraft.lift.z + tactic.load_gain * pitch_error, load_limits[0], load_limits[1])
    if (
        tactic.aim_tolerance_deg * DEGREE < aim_error < 160.0 * DEGREE
        and abs(roll_error) > tactic.roll_tolerance_deg * DEGREE
    ):
        return Action.ROLL_RIGHT if roll_error > 0.0 else Action.ROLL_LEFT
    if abs(aircraft.load - target_load) > tactic.load_tolerance:
        return Action.LOAD_UP if aircraft.load < target_load else Action.LOAD_DOWN
    if aircraft.speed > tactic.max_speed:
        return Action.THROTTLE_DOWN if aircraft.throttle > 0.0 else Action.STEADY
    return Action.THROTTLE_UP if aircraft.throttle < 1.0 else Action.STEADY


@arena.compiled
def expert(view: View, state: int = State.TURN) -> tuple[int, int]:
    """A state machine that merges, attacks and defends."""
    thresholds, tactics = _PARAMETERS
    state = _select_state(view, state, thresholds)
    tactic = tactics[state]
    return _select_action(view, _compute_aim_direction(view, tactic), tactic), state
