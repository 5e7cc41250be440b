"""Export the trajectories of a flight game as CSV, or as Tacview's ACMI 2.2."""

import math

from arena.drawing.flight.scene import FlightScene
from arena.file_io import format_csv

_METRES_PER_DEGREE = 111_320  # The world's origin is at latitude 0 and longitude 0.
_POSE_COLUMNS = ("x", "y", "z", "forward_x", "forward_y", "forward_z", "speed", "bank_deg", "load")
_ACMI_HEADER = (
    "FileType=text/acmi/tacview",
    "FileVersion=2.2",
    "0,ReferenceTime=2000-01-01T12:00:00Z",
    "0,ReferenceLongitude=0",
    "0,ReferenceLatitude=0",
    "0,DataSource=selfplay-arena",
)


def format_trajectory_csv(scene: FlightScene) -> str:
    """Return one row per frame and role. The rows of the last frame include the outcome and the reason."""
    recording = scene.recording
    panel_columns = {
        f"{title} {label}".strip(): values
        for title, series in scene.render_data.panels.items()
        for label, values in series.items()
    }
    rows: list[list[object]] = [
        ["time", "role", "player", *_POSE_COLUMNS, "action", "state", *panel_columns, "outcome", "reason"]
    ]
    for index, time in enumerate(recording.times):
        panel_values = [values[index] for values in panel_columns.values()]
        for player_name, (role, pose) in zip(recording.names, scene.render_data.poses.items(), strict=True):
            load = None if pose.load is None else pose.load[index]
            speed = scene.get_speed(role, index)
            pose_values = [*pose.position[index], *pose.forward[index], speed, pose.bank_deg[index], load]
            decision = [scene.get_action_name(role, index), scene.get_player_state(role, index)]
            outcome = recording.get_outcome(role)
            ending = [outcome, recording.reason] if index == scene.last_index and recording.reason else ["", ""]
            rows.append([time, role, player_name, *pose_values, *decision, *panel_values, *ending])
    return format_csv(rows)


def format_acmi(scene: FlightScene) -> str:
    """Return the text of an ACMI file with one object per role."""
    recording = scene.recording
    lines = [
        *_ACMI_HEADER,
        f"0,Title={_escape_acmi(recording.title)}",
        f"0,Debriefing={_escape_acmi(recording.verdict)}",
    ]
    for index, time in enumerate(recording.times):
        lines.append(f"#{time:g}")
        for role_index, (role, pose) in enumerate(scene.render_data.poses.items()):
            x, y, z = pose.position[index].tolist()
            east, north, up = pose.forward[index].tolist()
            pitch = math.degrees(math.atan2(up, math.hypot(east, north)))
            yaw = math.degrees(math.atan2(east, north)) % 360
            location = f"{x / _METRES_PER_DEGREE:.7f}|{y / _METRES_PER_DEGREE:.7f}|{z:.2f}"
            transform = f"{location}|{pose.bank_deg[index]:.1f}|{pitch:.1f}|{yaw:.1f}|{x:.2f}|{y:.2f}|{yaw:.1f}"
            line = f"{role_index + 1:x},T={transform},TAS={scene.get_speed(role, index):.1f}"
            if index == 0:
                player_name = _escape_acmi(recording.names[role_index])
                line += f",Type=Air+FixedWing,Color={scene.colours[role].tacview},Group={role},Name={player_name}"
            lines.append(line)
    return "\n".join([*lines, ""])


def _escape_acmi(value: str) -> str:
    """Escape commas. ACMI cannot escape a backslash, so a space follows any that precedes a comma or a line end."""
    return (value.replace("\\,", "\\ ,") + " " * value.endswith("\\")).replace(",", "\\,")
