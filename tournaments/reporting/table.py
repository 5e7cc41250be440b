"""Tables of plain text, which are printed in the terminal or exported. No cell is ever interpreted as markup."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

_NEUTRAL_CHANNEL = 235
_WIN_RGB = (90, 200, 110)
_LOSS_RGB = (240, 110, 100)


class ScoreCell(str):
    """A cell that is coloured by the distance of `value` from 0.5. In HTML it links to `url`, if that is not empty."""

    kind: ClassVar[str] = "score"
    value: float
    url: str

    @classmethod
    def from_score(cls, value: float, text: str, url: str = "") -> Self:
        cell = cls(text)
        cell.value = value
        cell.url = url
        return cell

    @property
    def intensity(self) -> float:
        """0 for a `value` of 0.5, and 1 for a `value` of 0 or 1."""
        return abs(2 * self.value - 1)

    @property
    def colour(self) -> str:
        rgb = _WIN_RGB if self.value > 0.5 else _LOSS_RGB
        channels = (round(_NEUTRAL_CHANNEL + (channel - _NEUTRAL_CHANNEL) * self.intensity) for channel in rgb)
        return "#" + "".join(f"{channel:02x}" for channel in channels)


class IntervalCell(str):
    """A cell that draws an estimate within its interval. The attributes are fractions of the column's width."""

    kind: ClassVar[str] = "interval"
    low: float
    value: float
    high: float

    @classmethod
    def from_interval(cls, low: float, value: float, high: float) -> Self:
        cell = cls()
        cell.low = low
        cell.value = value
        cell.high = high
        return cell

    def render_bar(self, width: int, line: str, marker: str) -> str:
        """Return `width` characters: `line` across the interval, and `marker` at the estimate."""
        low, value, high = (min(int(fraction * width), width - 1) for fraction in (self.low, self.value, self.high))
        return (" " * low + line * (value - low) + marker + line * (high - value)).ljust(width)


class LinkCell(str):
    """A cell that links to `url` in HTML, and is plain text elsewhere."""

    kind: ClassVar[str] = "link"
    url: str

    @classmethod
    def from_url(cls, text: str, url: str) -> Self:
        cell = cls(text)
        cell.url = url
        return cell


class Unwrapped(str):
    """A note that contains a command or an option to paste, so that no line break may be inserted into it."""


class Verbatim(str):
    """A note whose lines and spaces are preserved, such as a command or a traceback."""

    kind: ClassVar[str] = "verbatim"


@dataclass
class ReportTable:
    """A titled table with notes below it. Any of the three parts may be empty.

    Attributes:
        text_columns: Indices of the columns that are left-aligned and may wrap. The others are numeric.
        optional_columns: Groups of column headings that a narrow display omits, in this order.
    """

    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: list[str] = field(default_factory=list)
    text_columns: Sequence[int] = (0,)
    optional_columns: Sequence[Sequence[str]] = ()

    @property
    def is_matrix(self) -> bool:
        """Whether it is a cross-table, with a score in each of several columns."""
        return any(isinstance(cell, ScoreCell) for row in self.rows for cell in row[3:])

    def list_printable_columns(self) -> list[int]:
        """Return the indices of all columns but those of interval bars, which a format of plain text cannot draw."""
        indices = range(len(self.columns))
        return [index for index in indices if not any(isinstance(row[index], IntervalCell) for row in self.rows)]

    def is_optional(self, column_index: int) -> bool:
        """Return whether the column has a heading and is in `optional_columns`."""
        heading = self.columns[column_index]
        return bool(heading) and any(heading in group for group in self.optional_columns)
