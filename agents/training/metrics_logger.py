"""A run's curve: one row for each evaluation, kept as CSV, TensorBoard events and a plot."""

import contextlib
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from arena.agents.results import CurveRow
from arena.errors import ArenaError
from arena.file_io import format_csv, write_atomically

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_ELO_COLUMNS = ("elo", "elo_low", "elo_high")
_PANEL_COLUMNS = {
    "loss": {"": "loss"},
    "return in training games": {"": "return"},
    "win rate": {"training games": "win_rate", "evaluation": "wins"},
}
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class MetricsLogger:
    def __init__(self, run_directory: Path, rows: list[CurveRow]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._run_directory = run_directory
        self.rows = rows
        # A resumed run hides what was logged after the state that it resumes from.
        self._writer = SummaryWriter(run_directory / "tensorboard", purge_step=rows[-1]["steps"] + 1 if rows else None)
        if rows:
            self._write_csv()

    def update_rows(self, rows: list[CurveRow]) -> None:
        """Replace the rows with `rows`, whose last is new and whose others may have been refitted.

        TensorBoard's events cannot be revised, so until `close` they have each row's first fit as `elo_provisional`.
        """
        self.rows = rows
        self._write_csv()
        scalars = _flatten_row(rows[-1])
        _log_row(self._writer, scalars | dict.fromkeys(_ELO_COLUMNS) | {"elo_provisional": scalars["elo"]})
        self._writer.flush()

    def close(self) -> None:
        """Close the event file. If the curve has an Elo, replace all the events with those of the refitted rows."""
        from torch.utils.tensorboard import SummaryWriter

        self._writer.close()
        if not any(row["elo"] is not None for row in self.rows):
            return
        directory = self._run_directory / "tensorboard"
        outdated_files = list(directory.glob("events.out.tfevents.*"))
        start_time = time.time() - self.rows[-1]["seconds"]
        with SummaryWriter(directory, purge_step=0) as writer:
            for row in self.rows:
                _log_row(writer, _flatten_row(row), start_time + row["seconds"])
        for path in outdated_files:
            with contextlib.suppress(OSError):  # A viewer may hold it; `purge_step` then hides its events.
                path.unlink()

    def plot_curve(self) -> None:
        from arena.drawing.charts import Line, draw_panels, encode_figure

        rows = [_flatten_row(row) for row in self.rows]
        steps = [row["steps"] for row in rows]
        panels = {
            title: [Line(label, steps, [row[column] for row in rows]) for label, column in columns.items()]
            for title, columns in _PANEL_COLUMNS.items()
            if any(rows[-1][column] is not None for column in columns.values())
        }
        if any(row["elo"] is not None for row in self.rows):
            elo, low, high = (np.array([row[key] for row in rows], float) for key in _ELO_COLUMNS)
            panels["Elo, with 95% intervals"] = [Line("", steps, elo, (low, high))]
        if panels:
            self._write_file("curve.png", encode_figure(draw_panels(panels, "decisions")))

    def _write_csv(self) -> None:
        rows = [_flatten_row(row) for row in self.rows]
        columns = list(rows[-1])
        self._write_file("curve.csv", format_csv([columns, *([row.get(key) for key in columns] for row in rows)]))

    def _write_file(self, name: str, content: bytes | str) -> None:
        """Only warn on failure: a spreadsheet or a viewer may lock the file, and the run's state has the same data."""
        try:
            write_atomically(self._run_directory / name, content)
        except ArenaError as error:
            warnings.warn(f"{error}; training continues", stacklevel=1)


def _flatten_row(row: CurveRow) -> dict[str, Any]:
    """Return `row` with one column for each of its `scores`."""
    columns = {key: value for key, value in row.items() if key != "scores"}
    return columns | {f"score/{name}": score for name, score in row["scores"].items()}


def _log_row(writer: "SummaryWriter", scalars: dict[str, Any], wall_time: float | None = None) -> None:
    """Log each of `scalars` that an event, which is float32, can hold."""
    for key, value in scalars.items():
        if key != "steps" and value is not None and abs(value) <= _FLOAT32_MAX:
            writer.add_scalar(key, value, scalars["steps"], wall_time)
