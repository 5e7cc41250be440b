"""Render a flight game with Matplotlib: as a summary image, an animation or an array of pixels."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray
from PIL import Image

from arena.drawing.charts import Line, draw_panel, encode_figure, escape_label
from arena.drawing.flight.scene import FlightScene, Projection
from arena.drawing.gif import encode_gif, subsample_frames

_AXIS_LABELS = ("east (km)", "north (km)", "height (km)")
_METRES_PER_KM = 1000
_MAX_GIF_FRAMES = 100
_GIF_FRAME_MILLISECONDS = 100
_DEFAULT_LINE_COLOUR = "#444"


def encode_summary_png(scene: FlightScene) -> bytes:
    """Return a PNG of the trajectories in 3D and from the side, above a chart of each panel over time."""
    recording = scene.recording
    figure = Figure((13, 8.5), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=(2, 1))
    upper = figure.add_subfigure(grid[0])
    lower = figure.add_subfigure(grid[1])
    figure.suptitle(escape_label(f"{recording.title}: {recording.verdict}"))
    _draw_trajectories_3d(upper, scene)
    side_axes = upper.add_subplot(1, 2, 2)
    _TrailMap(side_axes, scene, scene.side_view).set_frame(scene.last_index)
    side_axes.legend()
    colours = {role: colour.hex for role, colour in scene.colours.items()}
    panels = scene.render_data.panels
    for column, (title, series) in enumerate(panels.items(), 1):
        lines = [
            Line(label, recording.times, values, colour=colours.get(label, _DEFAULT_LINE_COLOUR))
            for label, values in series.items()
        ]
        draw_panel(lower.add_subplot(1, len(panels), column), title, lines, "seconds")
    return encode_figure(figure)


def encode_map_gif(scene: FlightScene) -> bytes:
    """Return an animation of the top-down view and the side view."""
    animation = MapAnimation(scene)
    indices = subsample_frames(scene.last_index + 1, _MAX_GIF_FRAMES)
    return encode_gif([Image.fromarray(animation.draw_frame(index)) for index in indices], _GIF_FRAME_MILLISECONDS)


class MapAnimation:
    """The top-down view and the side view. The background is drawn once, and each frame is blitted onto it."""

    def __init__(self, scene: FlightScene) -> None:
        self._scene = scene
        self._figure = figure = Figure((8, 4.4), dpi=100)
        figure.subplots_adjust(0.09, 0.21, 0.98, 0.84, wspace=0.25)
        self._canvas = cast(Any, FigureCanvasAgg(figure))  # Matplotlib does not annotate its methods.
        self._maps = [
            _TrailMap(figure.add_subplot(1, 2, column), scene, projection)
            for column, projection in enumerate(scene.projections, 1)
        ]
        figure.legend(handles=figure.axes[0].lines, loc="lower center", ncols=3, frameon=False)
        self._heading = figure.suptitle("")
        self._animated_artists = [self._heading, *(line for axes in figure.axes for line in axes.lines)]
        self._canvas.draw()
        self._background = self._canvas.copy_from_bbox(figure.bbox)

    def draw_frame(self, index: int) -> NDArray[np.uint8]:
        """Return the RGB pixels of frame `index`, shape `[440, 800, 3]`."""
        recording = self._scene.recording
        for trail_map in self._maps:
            trail_map.set_frame(index)
        is_final = index == self._scene.last_index and recording.reason
        self._heading.set_text(escape_label(recording.verdict if is_final else f"{recording.times[index]:g} s"))
        self._canvas.restore_region(self._background)
        for artist in self._animated_artists:
            self._figure.draw_artist(artist)
        return np.array(self._canvas.buffer_rgba())[..., :3].copy()


class _TrailMap:
    """One projection of the trajectories, drawn on `axes`."""

    def __init__(self, axes: Axes, scene: FlightScene, projection: Projection) -> None:
        self._scene = scene
        self._projection = projection
        low, high = (corner[projection.axes] / _METRES_PER_KM for corner in scene.bounds)
        if projection.is_top_down:
            centre = (low + high) / 2
            half_extent = (high - low).max() / 2
            low = centre - half_extent
            high = centre + half_extent
            axes.set_aspect("equal")
        axes.set(
            title=projection.title,
            xlabel=_AXIS_LABELS[projection.horizontal_axis],
            ylabel=_AXIS_LABELS[projection.vertical_axis],
            xlim=(low[0], high[0]),
            ylim=(low[1], high[1]),
        )
        axes.grid(alpha=0.3)
        self._trails = {}
        for role, colour in scene.colours.items():
            label = escape_label(scene.recording.get_label(role))
            self._trails[role] = axes.plot([], [], color=colour.hex, marker="o", label=label)[0]

    def set_frame(self, index: int) -> None:
        """Show each trail up to frame `index`."""
        for role, trail in self._trails.items():
            positions = self._scene.render_data.poses[role].position[: index + 1, self._projection.axes]
            trail.set_data(*positions.T / _METRES_PER_KM)
            trail.set_markevery([index])


def _draw_trajectories_3d(figure: SubFigure, scene: FlightScene) -> None:
    """Draw the trajectories, and their projections onto the ground, in the left half of `figure`."""
    axes = figure.add_subplot(1, 2, 1, projection="3d")
    low, high = scene.bounds
    for role, pose in scene.render_data.poses.items():
        x, y, z = pose.position.T / _METRES_PER_KM
        axes.plot(x, y, z, color=scene.colours[role].hex, marker="o", markevery=[-1])
        axes.plot(x, y, low[2] / _METRES_PER_KM, color=scene.colours[role].hex, alpha=0.2)
    for axis, name in enumerate("xyz"):
        limits = (low[axis] / _METRES_PER_KM, high[axis] / _METRES_PER_KM)
        axes.set(**{f"{name}label": _AXIS_LABELS[axis], f"{name}lim": limits})
    axes.set_box_aspect(np.maximum(high - low, (high - low).max() / 2.5), zoom=0.9)
    axes.view_init(22, -25 if scene.side_view.horizontal_axis else -65)
    axes.locator_params(nbins=4)
