"""Measuring the time charged to a player: it includes computing and sleeping, and excludes waiting for a core.

Only Linux reports the waiting time. Elsewhere a player is charged wall-clock time.
"""

import os
import weakref
from time import monotonic, perf_counter  # Bound now, since a player may patch the module.

from arena.opponents.isolation.scheduler_usage import HAS_SCHEDSTAT, SCHEDSTAT_PATH, SessionSampler, UsageMeter

POLL_SECONDS = 0.1
_SUSPENSION_SECONDS = 0.5  # A longer gap between two polls means that this process was suspended.
_SUSPENSION_CHARGE_SECONDS = 0.01  # Not zero, so that a hang ends even if every poll is late.


class CpuClock:
    """Times one request to a host, from outside it. Call `advance` about every `POLL_SECONDS`.

    Attributes:
        seconds: The time charged so far.
        last_update: The `time.monotonic()` of its creation or of the last `advance`.
    """

    def __init__(self, sampler: SessionSampler, is_exact: bool = False) -> None:
        """Unless `is_exact`, charging starts at the first `advance`, so that a fast request takes no sample."""
        self._sampler = sampler
        self._meter = UsageMeter(sampler) if is_exact else None
        self._wall_seconds = 0.0  # Without suspensions.
        self.seconds = 0.0
        self.last_update = self._start_time = monotonic()

    def advance(self) -> None:
        if self._meter:
            self._update_meter(self._meter)
            self.seconds = min(self._meter.estimate_own_seconds(self._wall_seconds), self._wall_seconds)
        else:
            self._meter = UsageMeter(self._sampler)
            self.last_update = monotonic()

    def finish_request(self, host_seconds: float, host_queued_seconds: float) -> float:
        """Return the charge for a decision that an exact clock has timed, and for which the host has replied.

        The host's measurements exclude the transport. They cannot reduce the charge below the CPU time.

        Args:
            host_seconds: The wall-clock duration of the decision.
            host_queued_seconds: The part of it in which the host's main thread waited for a core.
        """
        assert self._meter
        self._update_meter(self._meter)
        own_seconds = self._meter.estimate_own_seconds(min(self._wall_seconds, host_seconds), host_queued_seconds)
        self.seconds = min(own_seconds, self.last_update - self._start_time)
        return self.seconds

    def _update_meter(self, meter: UsageMeter) -> None:
        now = monotonic()
        elapsed = now - self.last_update
        self._wall_seconds += elapsed if elapsed < _SUSPENSION_SECONDS else _SUSPENSION_CHARGE_SECONDS
        self.last_update = now
        meter.update_usage()


class DecisionTimeCorrector:
    """Finds how much of the wall-clock time of untimed decisions was spent waiting for a core.

    It samples once for many fast decisions, since a sample takes longer than a round trip to the host.
    """

    def __init__(self, sampler: SessionSampler) -> None:
        self._sampler = sampler
        self._meter = UsageMeter(sampler)
        self._pending_seconds = 0.0

    def add_decision(self, wall_seconds: float) -> float:
        """Return the amount to add to the player's total: `wall_seconds`, less any correction that is due."""
        self._pending_seconds += wall_seconds
        return wall_seconds - self.take_correction() if self._pending_seconds > POLL_SECONDS else wall_seconds

    def take_correction(self) -> float:
        """Return the waiting time of the decisions since the last correction."""
        self._meter.update_usage()
        correction = max(self._pending_seconds - self._meter.estimate_own_seconds(self._pending_seconds), 0.0)
        self._meter = UsageMeter(self._sampler)
        self._pending_seconds = 0.0
        return correction


class CallTimer:
    """Times each call that the creating thread makes to a player, less that thread's time in the run queue."""

    def __init__(self) -> None:
        self.durations: list[float] = []
        self._call_start = 0.0
        self._schedstat_fd = os.open(SCHEDSTAT_PATH, os.O_RDONLY) if HAS_SCHEDSTAT else None
        if self._schedstat_fd is not None:
            weakref.finalize(self, os.close, self._schedstat_fd).atexit = False

    def restart(self) -> None:
        self.durations = []
        self._call_start = self.read_clock()

    def record_call(self) -> None:
        now = self.read_clock()
        self.durations.append(max(now - self._call_start, 0.0))
        self._call_start = now

    def read_clock(self) -> float:
        while True:  # Retry if the process was descheduled between the two readings.
            queued_seconds = self._read_queued_seconds()
            now = perf_counter()
            if queued_seconds == self._read_queued_seconds():
                return now - queued_seconds

    def _read_queued_seconds(self) -> float:
        if self._schedstat_fd is None:
            return 0.0
        return int(os.pread(self._schedstat_fd, 99, 0).split()[1]) / 1e9
