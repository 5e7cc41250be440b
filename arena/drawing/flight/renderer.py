"""The `Renderer` of the flight games. Matplotlib is imported only when an image is requested."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from rich.console import Console, Group

from arena.drawing.flight.export import format_acmi, format_trajectory_csv
from arena.drawing.flight.scene import FlightScene, format_value
from arena.drawing.flight.terminal import draw_terminal_frame
from arena.drawing.renderer import FileEncoder, Renderer, Swatch
from arena.runtime.recording import Recording


class FlightRenderer(Renderer):
    """Renders trajectories as maps, with panels of the game's measurements."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._scene = FlightScene(recording)

    def draw_terminal(self, index: int, console: Console) -> Group:
        return draw_terminal_frame(self._scene, index, console.width, console.height)

    def draw_rgb_array(self, index: int) -> NDArray[np.uint8]:
        from arena.drawing.flight.images import MapAnimation

        return MapAnimation(self._scene).draw_frame(index)

    def get_file_encoders(self) -> Mapping[str, FileEncoder]:
        return {
            ".png": self._encode_png,
            ".gif": self._encode_gif,
            ".acmi": lambda: format_acmi(self._scene),
            ".csv": lambda: format_trajectory_csv(self._scene),
        }

    def get_page_data(self) -> dict[str, object]:
        scene = self._scene
        indices = range(len(self.recording.frames))
        bodies = [
            {
                "label": self.recording.get_label(role),
                "position": pose.position.round().astype(int).tolist(),
                "forward": (100 * pose.forward).round().astype(int).tolist(),
                "bank": pose.bank_deg.round().astype(int).tolist(),
                "hasWings": pose.load is not None,
                "spentAt": next((index for index in indices if scene.is_spent(role, index)), None),
            }
            for role, pose in scene.render_data.poses.items()
        ]
        return {
            "clocks": [f"{time:g} s" for time in self.recording.times],
            "box": [corner.tolist() for corner in scene.bounds],
            "bodies": bodies,
            "headings": scene.format_status_table(0)[0][1:],
            "gauges": [[row[1:] for row in scene.format_status_table(index)[1:]] for index in indices],
            "panels": [
                [title, {label: [format_value(value) for value in values.tolist()] for label, values in series.items()}]
                for title, series in scene.render_data.panels.items()
            ],
        }

    def list_events(self) -> list[tuple[int, str]]:
        return sorted(
            (int(index), description)
            for description, is_active in self._scene.render_data.events.items()
            for index in np.flatnonzero(is_active[1:] & ~is_active[:-1]) + 1
        )

    def list_swatches(self) -> list[Swatch]:
        game = self.recording.game
        return [Swatch(f"var(--role{game.roles.index(game.resolve_role(side))})") for side in game.sides]

    def _encode_png(self) -> bytes:
        from arena.drawing.flight.images import encode_summary_png

        return encode_summary_png(self._scene)

    def _encode_gif(self) -> bytes:
        from arena.drawing.flight.images import encode_map_gif

        return encode_map_gif(self._scene)
