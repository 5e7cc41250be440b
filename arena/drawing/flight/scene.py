"""The data that every rendering of a flight game derives from its recording: trajectories, colours and projections."""

import functools
from typing import NamedTuple, cast

import numpy as np

from arena.jit.struct_layout import Floats
from arena.kernel.flight_game import FlightGame, RenderData
from arena.kernel.flight_rules import FlightRules
from arena.kernel.mechanics import COMMAND_SIZE, NOISELESS_VIEW_FIELDS
from arena.runtime.recording import Recording
from arena.view import RoleEncoding

_HEIGHT_AXIS = 2
_BOUNDS_PADDING = 1.08
_MIN_EXTENT_METRES = 1000


class RoleColour(NamedTuple):
    """One colour, as each output format names it."""

    rich: str
    hex: str
    tacview: str


_COLOURS = (
    RoleColour("red", "#d62728", "Red"),
    RoleColour("bright_blue", "#1f77b4", "Blue"),
    RoleColour("green", "#2ca02c", "Green"),
)


class Projection(NamedTuple):
    """An orthographic view. The axes are indices into (east, north, height)."""

    title: str
    horizontal_axis: int
    vertical_axis: int

    @property
    def axes(self) -> list[int]:
        return [self.horizontal_axis, self.vertical_axis]

    @property
    def is_top_down(self) -> bool:
        """Whether both axes are horizontal in the world, and so are drawn at the same scale."""
        return self.vertical_axis != _HEIGHT_AXIS


class FlightScene:
    """A recording of a flight game. Each of its frames is a state and the commands that led to it."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.game = cast(FlightGame, recording.game)
        self.last_index = len(recording.frames) - 1
        self.colours = dict(zip(self.game.roles, _COLOURS, strict=False))

    @functools.cached_property
    def render_data(self) -> RenderData:
        """The game's poses, panels and events. The first axis of each array is the frame."""
        game = self.game
        frames = self.recording.frames
        batch = game.open(cast(FlightRules, self.recording.rules), len(frames))
        batch.state[:] = [state for state, _ in frames]
        idle_commands = [value for role in game.roles for value in (game.action_sets[role].idle_action, 0, 0)]
        commands = np.array([idle_commands, *(frame_commands for _, frame_commands in frames[1:])], np.float32)
        return game.get_render_data(
            batch.view(game.roles[0], RoleEncoding(), batch.all_slots, NOISELESS_VIEW_FIELDS), commands
        )

    @functools.cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and highest corner, in metres, of a box that contains every trajectory. Each has shape `[3]`."""
        points = np.concatenate([pose.position for pose in self.render_data.poses.values()])
        centre = (points.max(axis=0) + points.min(axis=0)) / 2
        half_extent = np.maximum(np.ptp(points, axis=0) * _BOUNDS_PADDING, _MIN_EXTENT_METRES) / 2
        return (centre - half_extent).astype(np.float32), (centre + half_extent).astype(np.float32)

    @property
    def side_view(self) -> Projection:
        """The view whose horizontal axis is that of the larger extent."""
        low, high = self.bounds
        axis = int(np.argmax((high - low)[:_HEIGHT_AXIS]))
        return Projection(f"from the {('south', 'east')[axis]}", axis, _HEIGHT_AXIS)

    @property
    def projections(self) -> tuple[Projection, Projection]:
        """The top-down view and the side view."""
        return Projection("from above", 0, 1), self.side_view

    def is_spent(self, role: str, index: int) -> bool:
        """Return whether the role has stopped flying at frame `index`."""
        spent = self.render_data.poses[role].spent
        return spent is not None and bool(spent[index])

    def get_speed(self, role: str, index: int) -> float:
        return 0.0 if self.is_spent(role, index) else self.render_data.poses[role].speed[index]

    def get_action_name(self, role: str, index: int) -> str:
        """Return the name of the role's discrete action at frame `index`, or its two continuous values."""
        decision_index = self._get_decision_index(index)
        if decision_index is None or self.is_spent(role, index):
            return ""
        _, commands = self.recording.frames[decision_index + 1]
        offset = COMMAND_SIZE * self.game.roles.index(role)
        action, first_value, second_value = commands[offset : offset + COMMAND_SIZE]
        if action < 0:
            return f"{first_value:.1f}, {second_value:.0f}"
        return self.game.action_sets[role].names[int(action)]

    def get_player_state(self, role: str, index: int) -> str:
        """Return the state that the role's player reported at frame `index`."""
        if self.is_spent(role, index):
            return "spent"
        decision_index = self._get_decision_index(index)
        if decision_index is None or decision_index >= len(self.recording.turns):
            return ""
        turn = self.recording.turns[decision_index].get(role)
        return turn.state if turn else ""

    def format_status_table(self, index: int) -> list[list[str]]:
        """Return the column headings, then one row per role, for frame `index`."""
        shows_previous_action = self._get_decision_index(index) not in (index, None)
        action_heading = "last action" if shows_previous_action else "action"
        rows = [["player", "m/s", "height", "bank", "load", action_heading, "state"]]
        for role, pose in self.render_data.poses.items():
            if self.is_spent(role, index):
                values = ["-", "-", "", ""]
            else:
                attitude = (
                    ["", ""] if pose.load is None else [f"{round(pose.bank_deg[index])}", f"{pose.load[index]:.1f}"]
                )
                values = [f"{pose.speed[index]:.0f}", f"{pose.position[index, _HEIGHT_AXIS]:,.0f}", *attitude]
            label = self.recording.get_label(role)
            rows.append([label, *values, self.get_action_name(role, index), self.get_player_state(role, index)])
        return rows

    def _get_decision_index(self, index: int) -> int | None:
        """Return the decision made at frame `index`. The last frame of an unfinished game shows the previous one."""
        if index < self.last_index:
            return index
        if self.recording.reason or not self.last_index:
            return None
        return self.last_index - 1


def format_value(value: float) -> str:
    """Format a panel's value, with one decimal only if it is fractional and below 100."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.1f}"
