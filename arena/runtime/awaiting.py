"""Run the coroutines of an `async def act` concurrently, with a separate timeout for each game."""

import asyncio
import contextlib
import inspect
import math
import signal
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from arena.descriptions import DESCRIBING_LOCK
from arena.errors import ArenaError
from arena.type_aliases import Action

_MAX_THREADS = 4096  # For `asyncio.to_thread`, whose default pool has a few more threads than there are cores.
_PROGRESS_SECONDS = 0.05
_CANCELLATION_SECONDS = 0.25  # How long a cancelled call may run its `finally` blocks before the arena continues.


type PendingCall = tuple[Awaitable[Action], float]
"""What `act` returned for one game, and its timeout in seconds."""


class CallResult(NamedTuple):
    """The action or the error of a `PendingCall`, and the seconds that are charged to it."""

    action: Action
    error: Exception | None
    seconds: float


class PlayerEventLoop:
    """One player's event loop. It runs only during decisions, and closes when this object is garbage collected."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        weakref.finalize(self, self._loop.close)

    def __reduce__(self) -> tuple[type[PlayerEventLoop], tuple[()]]:
        return PlayerEventLoop, ()

    def await_actions(self, actions: Sequence[Action], concurrency: int) -> list[Action]:
        """Return `actions` with each awaitable replaced by its result, with no timeout. Raise the first error."""
        indices = [index for index, action in enumerate(actions) if inspect.isawaitable(action)]
        results = self.await_calls([(actions[index], math.inf) for index in indices], concurrency, time.perf_counter)
        awaited_actions = list(actions)
        for index, result in zip(indices, results, strict=True):
            if result.error:
                raise result.error
            awaited_actions[index] = result.action
        return awaited_actions

    def await_calls(
        self,
        calls: Sequence[PendingCall],
        concurrency: int,
        read_clock: Callable[[], float],
        on_progress: Callable[[], None] | None = None,
    ) -> list[CallResult]:
        """Await `calls`, at most `concurrency` at once, and return their results in order.

        Args:
            calls: The calls. Each one's time starts when its turn comes.
            concurrency: The maximum number of calls in progress.
            read_clock: Returns the time in seconds by which calls are measured.
            on_progress: Called regularly for as long as no call blocks the loop.
        """
        group = _CallGroup(concurrency, read_clock, on_progress)
        main = group.await_all(calls)
        if not _is_loop_running():
            has_timeouts = any(math.isfinite(timeout_seconds) for _, timeout_seconds in calls)
            with _call_periodically(group.interrupt_overrun) if has_timeouts else contextlib.nullcontext():
                return self._loop.run_until_complete(main)
        with ThreadPoolExecutor(1) as executor:  # A thread can run only one loop, and a notebook's already does.
            return executor.submit(self._loop.run_until_complete, main).result()


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def _call_periodically(function: Callable[[], None]) -> Iterator[None]:
    """Call `function` from a SIGALRM handler, unless this thread cannot have one, or the player has its own."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not hasattr(signal, "SIGALRM") or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGALRM, lambda *_: function())
    signal.setitimer(signal.ITIMER_REAL, _PROGRESS_SECONDS, _PROGRESS_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


class _CallGroup:
    """The calls of one decision. None is charged for the time in which another one's code occupies the loop."""

    def __init__(
        self, concurrency: int, read_clock: Callable[[], float], on_progress: Callable[[], None] | None
    ) -> None:
        self._semaphore = asyncio.Semaphore(concurrency)
        self._read_clock = read_clock
        self._on_progress = on_progress or (lambda: None)
        self._busy_seconds = 0.0  # The total time of all calls' steps.
        self._step_deadline = math.inf  # When the call that occupies the loop exceeds its timeout.

    def interrupt_overrun(self) -> None:
        """Raise CancelledError in the call that occupies the loop, if it has exceeded its timeout."""
        if self._read_clock() > self._step_deadline and not DESCRIBING_LOCK.locked():
            self._step_deadline = math.inf
            raise asyncio.CancelledError

    async def await_all(self, calls: Sequence[PendingCall]) -> list[CallResult]:
        results = asyncio.gather(*map(self._await_call, calls))
        try:
            while not results.done():
                await asyncio.wait([results], timeout=_PROGRESS_SECONDS)
                self._on_progress()
            return results.result()
        finally:
            results.cancel()

    async def _await_call(self, call: PendingCall) -> CallResult:
        awaitable, timeout_seconds = call
        async with self._semaphore:
            origin = self._read_clock() - self._busy_seconds  # Its time is the clock less this and `_busy_seconds`.

            def run_step(step: Callable[[], Any]) -> Any:
                nonlocal origin
                start_time = self._read_clock()
                deadline = origin + self._busy_seconds + timeout_seconds
                try:
                    self._step_deadline = deadline if deadline > start_time else start_time + _CANCELLATION_SECONDS
                    return step()
                finally:
                    self._step_deadline = math.inf
                    step_seconds = self._read_clock() - start_time
                    self._busy_seconds += step_seconds
                    origin -= step_seconds
                    self._on_progress()

            task = asyncio.create_task(_SteppedCoroutine(_await_action(awaitable), run_step))
            seconds = 0.0
            while not task.done() and seconds <= timeout_seconds:
                remaining = timeout_seconds - seconds
                await asyncio.wait([task], timeout=remaining if math.isfinite(remaining) else None)
                seconds = self._read_clock() - self._busy_seconds - origin
            if not task.done():
                task.cancel()
                await asyncio.wait([task], timeout=_CANCELLATION_SECONDS)
        if seconds > timeout_seconds:
            cause = f"it took more than {timeout_seconds:.3g} s for one decision, and was cancelled"
            return CallResult(None, ArenaError(cause), seconds)
        if task.cancelled():
            return CallResult(None, ArenaError("its act raised asyncio.CancelledError"), seconds)
        return CallResult(*task.result(), seconds)


async def _await_action(awaitable: Awaitable[Action]) -> tuple[Action, Exception | None]:
    try:
        return await awaitable, None
    except Exception as error:
        return None, error


class _SteppedCoroutine[T](Coroutine[Any, Any, T]):
    """Passes each step of a coroutine, from a resumption to the next suspension, to `run_step`."""

    def __init__(self, coroutine: Coroutine[Any, Any, T], run_step: Callable[[Callable[[], Any]], Any]) -> None:
        self._coroutine = coroutine
        self._run_step = run_step

    def send(self, value: Any, /) -> Any:
        return self._run_step(lambda: self._coroutine.send(value))

    def throw(self, *arguments: Any) -> Any:
        return self._run_step(lambda: self._coroutine.throw(*arguments))

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, T]:
        return self._coroutine.__await__()
