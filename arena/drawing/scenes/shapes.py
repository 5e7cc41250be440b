"""The primitives of a vector drawing. A color is "#rrggbb", "#rrggbbaa" or None, and y points down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

type Point = tuple[float, float]


class Paint(NamedTuple):
    """How a shape is filled and outlined."""

    fill: str | None = None
    stroke: str | None = None
    stroke_width: float = 1


class Circle(NamedTuple):
    center: Point
    radius: float
    paint: Paint


class Rectangle(NamedTuple):
    corner: Point
    """The top left corner."""
    size: Point
    paint: Paint
    corner_radius: float = 0


class Path(NamedTuple):
    """A polygon if `paint` has a fill, and otherwise an open line."""

    points: Sequence[Point]
    paint: Paint


class Label(NamedTuple):
    """One line of text."""

    center: Point
    text: str
    font_size: float
    color: str
    is_bold: bool = False


type Shape = Circle | Rectangle | Path | Label


@dataclass(frozen=True, eq=False)
class Sprite:
    """Shapes that are drawn together, in order. It is compared by identity, so its factory should cache it."""

    shapes: Sequence[Shape]


class Placement(NamedTuple):
    """A sprite with its origin at `position`. A higher `layer` covers a lower one; one layer's sprites are disjoint."""

    layer: int
    sprite: Sprite
    position: Point = (0, 0)


class Scene(NamedTuple):
    """One frame. Its `placements` are in ascending order of layer."""

    width: float
    height: float
    placements: Sequence[Placement]
