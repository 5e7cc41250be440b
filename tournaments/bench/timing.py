"""Measure the throughput of workloads against each other."""

import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

type Workload = Callable[[], int]
"""Runs a short unit of work, and returns its number of decisions."""


class Measurement(NamedTuple):
    """One row of the benchmark.

    Attributes:
        name: What was measured.
        value: In decisions per second, unless `name` gives a unit. None if it could not be measured.
        baseline_name: What it is compared with, or "".
        baseline_value: In the same unit as `value`.
        target: The minimum `speedup`; or, with no baseline, the worst acceptable `value`.
        is_lower_better: Whether the unit is a cost, such as seconds or megabytes.
        note: A footnote.
    """

    name: str
    value: float | None
    baseline_name: str = ""
    baseline_value: float | None = None
    target: float | None = None
    is_lower_better: bool = False
    note: str = ""

    @property
    def speedup(self) -> float | None:
        """The ratio to the baseline, oriented so that higher is better."""
        if not self.value or not self.baseline_value:
            return None
        return self.baseline_value / self.value if self.is_lower_better else self.value / self.baseline_value

    @property
    def meets_target(self) -> bool | None:
        """None if there is no target or no value."""
        measured = self.speedup if self.baseline_name else self.value
        if measured is None or self.target is None:
            return None
        if self.is_lower_better and not self.baseline_name:
            return measured <= self.target
        return measured >= self.target


def pin_to_one_core() -> None:
    """Keep this process on one core, since XLA starts a thread for each core that it may use. macOS cannot."""
    if sys.platform != "darwin":
        process = psutil.Process()
        process.cpu_affinity(process.cpu_affinity()[-1:])


def measure_rates(seconds: float, *workloads: Workload, repeat_count: int = 3) -> list[float]:
    """Return each workload's median decisions per second over `repeat_count` runs of at least `seconds`.

    Each is called once first, to warm up. The runs are interleaved, so that a change in the machine's load
    affects all workloads.
    """
    for workload in workloads:
        workload()
    samples = [[_measure_rate(workload, seconds) for workload in workloads] for _ in range(repeat_count)]
    return [statistics.median(rates) for rates in zip(*samples, strict=True)]


def measure_single_calls(*workloads: Workload) -> list[float]:
    """Return each workload's decisions per second in one call, with no warm-up."""
    return [_measure_rate(workload, 0) for workload in workloads]


def _measure_rate(workload: Workload, seconds: float) -> float:
    start_time = time.perf_counter()
    decision_count = 0
    while not decision_count or time.perf_counter() < start_time + seconds:
        decision_count += workload()
    return decision_count / (time.perf_counter() - start_time)
