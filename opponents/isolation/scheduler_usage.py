"""Reading from Linux how long a host's threads, and those of its descendants, have run and have waited for a core."""

import contextlib
import os
import time
from typing import NamedTuple

from arena.processes import get_cpu_count

SCHEDSTAT_PATH = "/proc/thread-self/schedstat"
HAS_SCHEDSTAT = os.path.exists(SCHEDSTAT_PATH)  # noqa: PTH110
_CPUCLOCK_SCHED = 2  # With a pid, it forms the clock ID that clock_getcpuclockid(3) returns.


class ThreadUsage(NamedTuple):
    cpu_seconds: float = 0.0
    queued_seconds: float = 0.0


class UsageSample(NamedTuple):
    """The cumulative usage of a session. It is empty where the system has no schedstat.

    Attributes:
        threads: The usage of each live thread, by ID.
        cpu_seconds: The total, which includes threads and child processes that have exited.
        runnable_count: The number of other threads on the machine that are running or waiting for a core.
    """

    threads: dict[int, ThreadUsage]
    cpu_seconds: float = 0.0
    runnable_count: int = 0


class SessionSampler:
    """Samples the processes of the session that `leader_pid` leads."""

    def __init__(self, leader_pid: int) -> None:
        self.leader_pid = leader_pid
        self._pids: list[int] = []
        self._newest_pid = b""

    def read_sample(self) -> UsageSample:
        if not HAS_SCHEDSTAT:
            return UsageSample({})
        *_, task_counts, newest_pid = _read_file("/proc/loadavg").split()
        if newest_pid != self._newest_pid:  # Otherwise no process has started since the last listing.
            self._newest_pid = newest_pid
            self._pids = self._list_pids()
        threads: dict[int, ThreadUsage] = {}
        cpu_seconds = 0.0
        for pid in self._pids:
            with contextlib.suppress(OSError, IndexError):  # It has exited.
                threads |= _read_threads(pid)
                cpu_seconds += _read_process_cpu_seconds(pid)
        return UsageSample(threads, cpu_seconds, max(int(task_counts.partition(b"/")[0]) - 1, 0))

    def _list_pids(self) -> list[int]:
        """This takes a small fraction of the time of psutil's `children`, which reads a file of every process."""
        pids = []
        for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            try:
                if os.getsid(int(name)) == self.leader_pid:
                    pids.append(int(name))
            except OSError:
                continue
        return pids


class UsageMeter:
    """The usage of a session since this object's creation."""

    def __init__(self, sampler: SessionSampler) -> None:
        self._sampler = sampler
        self._baseline = self._latest = sampler.read_sample()
        self._threads: dict[int, ThreadUsage] = {}  # It keeps the last reading of a thread that has exited.

    def update_usage(self) -> None:
        self._latest = self._sampler.read_sample()
        for thread_id, usage in self._latest.threads.items():
            baseline = self._baseline.threads.get(thread_id, ThreadUsage())
            self._threads[thread_id] = ThreadUsage(
                usage.cpu_seconds - baseline.cpu_seconds, usage.queued_seconds - baseline.queued_seconds
            )

    def estimate_own_seconds(self, wall_seconds: float, main_queued_seconds: float | None = None) -> float:
        """Return how long `wall_seconds` of the session's work would have taken on an idle machine.

        It is exact if one thread at a time is runnable, or if no thread waits for a core. It is never less than the
        CPU time requires, so it may exceed a `wall_seconds` that covers only a part of the metered period.

        Args:
            wall_seconds: The duration of the work.
            main_queued_seconds: How long the leader's main thread waited during it, if that was measured exactly.
        """
        cpu_times = [usage.cpu_seconds for usage in self._threads.values()]
        queued_seconds = sum(usage.queued_seconds for usage in self._threads.values())
        if main_queued_seconds is not None and (main_usage := self._threads.get(self._sampler.leader_pid)):
            queued_seconds += main_queued_seconds - main_usage.queued_seconds
        exited_cpu_seconds = max(self._latest.cpu_seconds - self._baseline.cpu_seconds - sum(cpu_times), 0.0)
        cpu_seconds = sum(cpu_times) + exited_cpu_seconds
        # The kernel discards the waiting time of a thread that exits. At worst it shared a core with every other.
        unexplained_seconds = max(wall_seconds - cpu_seconds - queued_seconds, 0.0)
        queued_seconds += min(exited_cpu_seconds * self._latest.runnable_count, unexplained_seconds)
        # The waits of parallel threads overlap, so subtracting their sum is too much. The other terms bound that.
        return max(
            wall_seconds - queued_seconds,
            wall_seconds * cpu_seconds / (cpu_seconds + queued_seconds) if cpu_seconds else 0.0,
            cpu_seconds / get_cpu_count(),
            min(exited_cpu_seconds, wall_seconds),
            *cpu_times,
        )


def _read_threads(pid: int) -> dict[int, ThreadUsage]:
    threads = {}
    for name in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
        with contextlib.suppress(OSError, ValueError):  # It has exited.
            cpu_nanoseconds, queued_nanoseconds, _ = _read_file(f"/proc/{pid}/task/{name}/schedstat").split()
            threads[int(name)] = ThreadUsage(int(cpu_nanoseconds) / 1e9, int(queued_nanoseconds) / 1e9)
    return threads


def _read_process_cpu_seconds(pid: int) -> float:
    """Return the CPU time of all its threads, live or not, and of the children that it has reaped."""
    fields = _read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    child_ticks = int(fields[13]) + int(fields[14])  # cutime and cstime in proc_pid_stat(5).
    return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED) + child_ticks / os.sysconf("SC_CLK_TCK")


def _read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
