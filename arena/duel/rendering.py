"""What a replay of the duel shows."""

from arena.duel.rules import DuelRules
from arena.duel.view import View
from arena.jit.struct_layout import Floats
from arena.kernel.flight_game import Pose, RenderData
from arena.kernel.point_mass import batched_energy_height


def build_render_data(view: View, commands: Floats) -> RenderData:
    """Return the poses, charts and events of a game, from red's batched `view` of its frames."""
    aircraft_by_role = {"red": view.me, "blue": view.foe}
    return RenderData(
        poses={
            role: Pose(aircraft.position, aircraft.forward, aircraft.speed, aircraft.bank_deg, aircraft.load)
            for role, aircraft in aircraft_by_role.items()
        },
        panels={
            "range (m)": {"": view.range},
            "closure (m/s)": {"": view.closure},
            "energy (m)": {
                role: batched_energy_height(aircraft.position[:, 2], aircraft.speed, view.rules.gravity)
                for role, aircraft in aircraft_by_role.items()
            },
            "angle off (deg)": {"red": view.ata_deg, "blue": 180 - view.aspect_deg},
            "lead (points)": {"red": view.lead},
        },
        events={
            "within capture range": view.range <= view.rules.capture_range,
            "red is behind blue": (view.ata_deg < 45) & (view.aspect_deg < 45),
            "blue is behind red": (view.ata_deg > 135) & (view.aspect_deg > 135),
        },
    )


def explain_ending(reason: str, winner: str, loser: str, rules: DuelRules) -> str:
    capture = f"within {rules.capture_range:,.0f} m and {rules.cone_deg:g} degrees of its nose"
    floor = f"the floor, at {rules.floor:,.0f} m"
    return {
        "capture": f"{winner} got {loser} {capture}." if winner else f"Each got the other {capture}, at once.",
        "floor": f"{loser} flew below {floor}." if winner else f"Both flew below {floor}.",
        "points": f"{winner} held the better angle until it led by {rules.winning_lead:g} points.",
        "clock": f"Neither had won when the {rules.time_limit:g} seconds ran out.",
    }.get(reason, "")
