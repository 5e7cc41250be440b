"""An entrant's rating over the sittings of a ladder, as a chart and a table."""

from collections.abc import Sequence
from typing import NamedTuple

from arena.tournaments.reporting.formatting import format_elo, format_return
from arena.tournaments.reporting.table import ReportTable
from arena.tournaments.results.sittings import Sitting, Standing

_PADDING_PERCENT = 6
_MAX_AXIS_LABELS = 8


class ChartPoint(NamedTuple):
    """One sitting. Coordinates are percentages of the chart, from its top left corner."""

    x: float
    y: float
    low_y: float
    high_y: float
    label: str
    """Under the axis, or ""."""
    tooltip: str
    is_new_version: bool


class RatingChart(NamedTuple):
    points: Sequence[ChartPoint]
    ticks: Sequence[tuple[float, str]]
    """The y coordinate and the label of each horizontal line."""


def _format_rating(standing: Standing, value: float | None) -> str:
    return format_return(value) if standing.scored_by == "return" else format_elo(value)


def make_rating_chart(sittings: Sequence[Sitting]) -> RatingChart | None:
    """Return the chart of the sittings that are rated like the last one, or None if there are fewer than two."""
    latest = sittings[-1].standing
    rated = [
        (sitting, sitting.standing.rating)
        for sitting in sittings
        if sitting.standing.rating is not None and sitting.standing.scored_by == latest.scored_by
    ]
    if len(rated) < 2:
        return None
    values = [value for sitting, rating in rated for value in (rating, sitting.standing.low, sitting.standing.high)]
    minimum = min(value for value in values if value is not None)
    maximum = max(value for value in values if value is not None)

    def to_y(value: float) -> float:
        fraction = (maximum - value) / (maximum - minimum) if maximum > minimum else 0.5
        return round(_PADDING_PERCENT + fraction * (100 - 2 * _PADDING_PERCENT), 1)

    label_stride = -(-len(rated) // _MAX_AXIS_LABELS)
    points = []
    for index, (sitting, rating) in enumerate(rated):
        standing = sitting.standing
        points.append(
            ChartPoint(
                x=round(100 * (index + 0.5) / len(rated), 2),
                y=to_y(rating),
                low_y=to_y(rating if standing.low is None else standing.low),
                high_y=to_y(rating if standing.high is None else standing.high),
                label="" if index % label_stride else str(sitting.number),
                tooltip=f"{sitting.time}: {_format_rating(standing, rating)}, rank {standing.rank}",
                is_new_version=index > 0 and sitting.version != rated[index - 1][0].version,
            )
        )
    tick_values = {minimum, (minimum + maximum) / 2, maximum}
    return RatingChart(points, [(to_y(value), _format_rating(latest, value)) for value in sorted(tick_values)])


def make_sitting_table(sittings: Sequence[Sitting]) -> ReportTable:
    """Return a row for each sitting, the latest first."""
    rows = []
    for number, time, version, standing in reversed(sittings):
        interval = " to ".join(_format_rating(standing, bound) for bound in (standing.low, standing.high))
        rows.append(
            [
                str(number),
                time[: len("YYYY-MM-DD HH:MM")],
                str(version),
                f"{standing.rank} of {standing.ranked_count}",
                _format_rating(standing, standing.rating),
                "-" if standing.low is None else interval,
                f"{standing.game_count:,}",
            ]
        )
    columns = ("sitting", "ended (UTC)", "version", "rank", "rating", "95% interval", "games")
    return ReportTable("", columns, rows, text_columns=(0, 1), optional_columns=[("95% interval", "games")])
