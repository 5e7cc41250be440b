"""Dispatching blocks to an executor.

If an entrant exceeds its soft timeout, the block is aborted and requeued at a lower priority. This is not a forfeit.
"""

import collections
import concurrent.futures
import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from arena.opponents.isolation.subprocess_player import SoftTimeoutExceeded
from arena.tournaments.blocks import Block, BlockResult, Entrant
from arena.tournaments.execution.block_worker import BlockTask, BlockWorker
from arena.tournaments.execution.executors import POLL_SECONDS, BlockExecutor
from arena.tournaments.tournament_config import TournamentConfig

SOFT_TIMEOUT_SECONDS = 3.0  # Per entrant per block. Multiplied by 10 each time that entrant exceeds it.
_MAX_GROUP_SIZE = 16  # Blocks per submission. One block of fast players takes little longer than its round trip.
_SLOW_SUBMISSION_SECONDS = 8


class _QueuedBlock(NamedTuple):
    """An item of the priority queue.

    Attributes:
        timeout_count: The highest count of soft timeouts among its entrants, when it was last examined.
        order: Its index in the schedule, which breaks ties.
    """

    timeout_count: int
    order: int
    block: Block


class _Submission(NamedTuple):
    group: list[_QueuedBlock]
    tasks: list[BlockTask]
    start_time: float


class BlockDispatcher:
    """Keeps an executor busy with blocks, playing those of slow entrants last."""

    def __init__(
        self,
        executor: BlockExecutor,
        config: TournamentConfig,
        entrants: Mapping[str, Entrant],
        blocks: Iterable[Block],
        batchable_entrants: set[str],
    ) -> None:
        """`entrants` is read at each submission, so it may change. Blocks among `batchable_entrants` are grouped."""
        self._executor = executor
        self._config = config
        self._entrants = entrants
        self._batchable_entrants = batchable_entrants
        self._queue = [_QueuedBlock(0, order, block) for order, block in enumerate(blocks)]
        self._waiting_queues: dict[str, list[_QueuedBlock]] = {}  # By the name of the busy entrant that they need.
        self._remaining_total = len(self._queue)
        self._remaining_counts = collections.Counter(name for queued in self._queue for name in {*queued.block.names})
        self._timeout_counts: collections.Counter[str] = collections.Counter()
        self._submissions: dict[Future[list[BlockResult | SoftTimeoutExceeded]], _Submission] = {}
        self._cancelled_entrants: set[str] = set()

    def dispatch_blocks(self, on_poll: Callable[[], None]) -> Iterator[tuple[Block, tuple[Entrant, ...], BlockResult]]:
        """Yield each block as it finishes, with its entrants as they played it and its result.

        `on_poll` is called at least every `POLL_SECONDS` while waiting.
        """
        while self._submit_blocks():
            done = concurrent.futures.wait(self._submissions, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED).done
            for future in sorted(done, key=lambda future: self._submissions[future].group[0].order):
                submission = self._submissions.pop(future)
                for queued, task, result in zip(submission.group, submission.tasks, future.result(), strict=True):
                    if isinstance(result, SoftTimeoutExceeded):
                        (name,) = result.args
                        heapq.heappush(self._queue, queued)
                        self._defer_entrant(name, task.soft_timeout_seconds[name])
                    else:
                        self._remaining_total -= 1
                        self._remaining_counts.subtract({*queued.block.names})
                        yield queued.block, task.entrants, result
            on_poll()

    def requeue_block(self, block: Block) -> None:
        """Play a finished block again, ahead of the others."""
        self._remaining_total += 1
        self._remaining_counts.update({*block.names})
        heapq.heappush(self._queue, _QueuedBlock(0, -1, block))

    def cancel_entrant(self, name: str) -> None:
        """Submit no more blocks of this entrant."""
        self._cancelled_entrants.add(name)

    def list_slow_entrants(self) -> list[str]:
        """Return the deferred entrants that have blocks left, or else the users' entrants in a long-running block."""
        deferred_names = [name for name in self._timeout_counts if self._remaining_counts[name]]
        oldest = min(self._submissions.values(), key=lambda submission: submission.start_time, default=None)
        if deferred_names or not oldest or time.monotonic() < oldest.start_time + _SLOW_SUBMISSION_SECONDS:
            return deferred_names
        return [
            name for name in dict.fromkeys(oldest.group[0].block.names) if self._entrants[name].source.runs_user_code
        ]

    def _get_soft_timeout(self, name: str) -> float:
        return SOFT_TIMEOUT_SECONDS * 10.0 ** self._timeout_counts[name]

    def _defer_entrant(self, name: str, exceeded_timeout: float) -> None:
        if exceeded_timeout >= self._get_soft_timeout(name):  # Otherwise another block has already raised it.
            self._timeout_counts[name] += 1
        for future, submission in list(self._submissions.items()):
            if name in submission.group[0].block.names and future.cancel():
                for queued in self._submissions.pop(future).group:
                    heapq.heappush(self._queue, queued)

    def _submit_blocks(self) -> bool:
        """Submit blocks up to the executor's limit, and return whether any is pending."""
        while len(self._submissions) < self._executor.max_pending_tasks and (group := self._pop_group()):
            blocks = [queued.block for queued in group]
            names = {name for block in blocks for name in block.names}
            timeouts = {name: self._get_soft_timeout(name) for name in names if self._may_delay_others(name)}
            tasks = [
                BlockTask(block, tuple(self._entrants[name] for name in block.names), timeouts) for block in blocks
            ]
            future = self._executor.submit(BlockWorker.play_blocks, self._config, tasks)
            self._submissions[future] = _Submission(group, tasks, time.monotonic())
        return bool(self._submissions)

    def _pop_group(self) -> list[_QueuedBlock]:
        first = self._pop_block()
        if first is None:
            return []
        group = [first]
        if self._is_batchable(first):
            max_size = min(_MAX_GROUP_SIZE, len(self._queue) // self._executor.max_pending_tasks + 1)
            while len(group) < max_size and self._queue and self._is_batchable(self._queue[0]):
                group.append(heapq.heappop(self._queue))
        return group

    def _pop_block(self) -> _QueuedBlock | None:
        busy_names = self._list_busy_entrants()
        while queue := self._find_next_queue(busy_names):
            queued = heapq.heappop(queue)
            timeout_count = max(self._timeout_counts[name] for name in queued.block.names)
            if timeout_count > queued.timeout_count:
                heapq.heappush(self._queue, queued._replace(timeout_count=timeout_count))
            elif needed_names := busy_names.intersection(queued.block.names):
                heapq.heappush(self._waiting_queues.setdefault(min(needed_names), []), queued)
            elif self._cancelled_entrants.isdisjoint(queued.block.names):
                return queued
        return None

    def _list_busy_entrants(self) -> set[str]:
        """Return the entrants that may start no other block, since `--concurrency` caps their games in all workers."""
        if not self._config.concurrency:
            return set()
        names = {name for submission in self._submissions.values() for name in submission.group[0].block.names}
        return {name for name in names - self._batchable_entrants if self._entrants[name].source.runs_user_code}

    def _find_next_queue(self, busy_names: set[str]) -> list[_QueuedBlock] | None:
        """Return the queue whose first block has the highest priority, among those that wait for no busy entrant."""
        queues = [self._queue, *(queue for name, queue in self._waiting_queues.items() if name not in busy_names)]
        return min(filter(None, queues), key=lambda queue: queue[0], default=None)

    def _is_batchable(self, queued: _QueuedBlock) -> bool:
        return self._batchable_entrants.issuperset(queued.block.names)

    def _may_delay_others(self, name: str) -> bool:
        """Return whether there are blocks without this entrant that may have to wait for a worker."""
        return self._remaining_total > max(self._remaining_counts[name], self._executor.worker_count)
