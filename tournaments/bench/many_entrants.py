"""The duration and peak memory of a tournament of many player files, each in its own process."""

import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from arena.opponents.templates import get_player_template
from arena.processes import list_process_tree
from arena.registry import load_game
from arena.tournaments import tournament
from arena.tournaments.bench.timing import Measurement

_WORKER_COUNT = 2
_MEMORY_SAMPLE_SECONDS = 0.5


def measure_many_entrants(scale: float) -> Iterator[Measurement]:
    """Measure tournaments of copies of the duel's template."""
    template = get_player_template(load_game("duel"), "red")
    file_count = max(3, int(30 * scale))
    for label, source in (("files", template), ("PyTorch files", f"import torch\n{template}")):
        with _write_entrants(source, file_count) as directory:
            start_time = time.perf_counter()
            tournament(field=directory, workers=_WORKER_COUNT)
            seconds = time.perf_counter() - start_time
        yield Measurement(f"s for {file_count} {label}", seconds, is_lower_better=True)
    file_count = int(100 * scale)
    with _write_entrants(template, file_count) as directory, _sample_memory() as byte_counts:
        tournament(field=directory, rounds=1, workers=_WORKER_COUNT, set={"time_limit": 5})
    yield Measurement(f"MB for {file_count} files", max(byte_counts) / 1e6, target=1500, is_lower_better=True)


@contextlib.contextmanager
def _write_entrants(source: str, file_count: int) -> Iterator[str]:
    """Yield a temporary directory with `file_count` copies of `source`."""
    with tempfile.TemporaryDirectory() as directory:
        for index in range(file_count):
            Path(directory, f"entrant{index}.py").write_text(source)
        yield directory


def _get_memory_bytes(process: psutil.Process) -> int:
    """Return the proportional set size on Linux, so that a sum counts shared pages once; elsewhere the RSS."""
    return process.memory_full_info().pss if sys.platform == "linux" else process.memory_info().rss


@contextlib.contextmanager
def _sample_memory() -> Iterator[list[int]]:
    """Yield a list to which a thread appends the total memory of this process and its descendants."""
    byte_counts = [0]
    stop_event = threading.Event()

    def collect_samples() -> None:
        while not stop_event.wait(_MEMORY_SAMPLE_SECONDS):
            with contextlib.suppress(psutil.Error):  # A process can exit between the listing and the query.
                byte_counts.append(sum(map(_get_memory_bytes, list_process_tree(os.getpid()))))

    thread = threading.Thread(target=collect_samples)
    thread.start()
    try:
        yield byte_counts
    finally:
        stop_event.set()
        thread.join()
