"""The duel's view fields, and the observations that are computed from them."""

from arena.duel.dynamics import AircraftState, WorldState
from arena.duel.rules import DuelRules
from arena.duel.view import Aircraft, Direction, View
from arena.jit.decorators import inline_jit
from arena.jit.float32_math import DEGREE, atan2, clip_min
from arena.kernel.flight_view import get_struct_type
from arena.kernel.mechanics import Status, StructObservation
from arena.kernel.vec3 import UP, Vec, angle, cross, dot, length, normalize

AircraftFields = get_struct_type(Aircraft)
DirectionFields = get_struct_type(Direction)
ViewFields = get_struct_type(View)


@inline_jit
def to_body_frame(aircraft: Aircraft, vector: Vec) -> Direction:
    """Return a world-frame `vector` in the frame of `aircraft`."""
    right = cross(aircraft.forward, aircraft.lift)
    return DirectionFields(dot(vector, aircraft.forward), dot(vector, right), dot(vector, aircraft.lift))


@inline_jit
def _build_aircraft_fields(state: AircraftState) -> Aircraft:
    bank_deg = atan2(-cross(state.forward, state.lift).z, state.lift.z) / DEGREE
    return AircraftFields(state.position, state.forward, state.speed, state.lift, state.load, state.throttle, bank_deg)


@inline_jit
def build_view_fields(world: WorldState, role_index: int, time: float, rules: DuelRules) -> View:
    player = _build_aircraft_fields(world.red if role_index == 0 else world.blue)
    opponent = _build_aircraft_fields(world.blue if role_index == 0 else world.red)
    line_of_sight = opponent.position - player.position
    direction = normalize(line_of_sight) if length(line_of_sight) > 0.0 else player.forward
    return ViewFields(
        time=time,
        me=player,
        foe=opponent,
        lead=world.red_lead if role_index == 0 else 0.0 - world.red_lead,
        range=length(line_of_sight),
        closure=dot(direction, player.speed * player.forward - opponent.speed * opponent.forward),
        ata_deg=angle(player.forward, direction) / DEGREE,
        aspect_deg=angle(opponent.forward, direction) / DEGREE,
        direction=to_body_frame(player, direction),
    )


def _reconstruct_aircraft(fields: Aircraft) -> AircraftState:
    return AircraftState(fields.position, fields.forward, fields.speed, fields.lift, fields.load, fields.throttle)


def reconstruct_state(view: View, role_index: int, rules: DuelRules) -> WorldState:
    """Return the world state, all of which is in the view."""
    player = _reconstruct_aircraft(view.me)
    opponent = _reconstruct_aircraft(view.foe)
    return WorldState(player, opponent, view.lead) if role_index == 0 else WorldState(opponent, player, 0.0 - view.lead)


@inline_jit
def has_sensor_noise(rules: DuelRules) -> bool:
    return False


@inline_jit
def add_sensor_noise(view: View, status: Status, world: WorldState, role_index: int, rules: DuelRules) -> View:
    return view


@inline_jit
def _normalize_aircraft_scalars(aircraft: Aircraft) -> tuple[float, float, float, float]:
    """Return the speed, the load, the throttle and the height, each scaled to about -1 to 1."""
    return (
        (aircraft.speed - 200.0) * (1 / 150),
        (aircraft.load - 3.0) * (1 / 6),
        2.0 * aircraft.throttle - 1.0,
        (aircraft.position.z - 6000.0) * (1 / 5000),
    )


@inline_jit
def build_full_observation(view: View, role_index: int, rules: DuelRules) -> StructObservation:
    player = view.me
    opponent = view.foe
    return (
        view.direction,
        to_body_frame(opponent, normalize(player.position - opponent.position)),
        to_body_frame(player, opponent.forward),
        to_body_frame(player, opponent.lift),
        to_body_frame(player, UP),
        to_body_frame(opponent, UP),
        _normalize_aircraft_scalars(player),
        _normalize_aircraft_scalars(opponent),
        view.ata_deg * (1 / 90) - 1.0,
        view.aspect_deg * (1 / 90) - 1.0,
        1.5 * (view.range - 1500.0) / (view.range + 1500.0),
        (opponent.position.z - player.position.z) * (1 / 3000),
        view.lead / clip_min(rules.winning_lead, 1.0),
        2.0 * view.time / rules.time_limit - 1.0,
    )


@inline_jit
def build_paper_observation(view: View, role_index: int, rules: DuelRules) -> StructObservation:
    """Return both positions, both speeds and two angles, each positive if the line of sight is right of the nose."""
    player = view.me
    opponent = view.foe
    line_of_sight = opponent.position - player.position
    return (
        1e-4 * player.position,
        1e-4 * opponent.position,
        player.speed * (1 / 400),
        opponent.speed * (1 / 400),
        view.ata_deg * (1 / 180 if cross(line_of_sight, player.forward).z >= 0.0 else -1 / 180),
        view.aspect_deg * (1 / 180 if cross(line_of_sight, opponent.forward).z >= 0.0 else -1 / 180),
    )


MIRROR_SIGNS = {
    "full": (1, -1, 1) * 6 + (1,) * 14,
    "paper": (-1, 1, 1, -1, 1, 1, 1, 1, -1, -1),
}
