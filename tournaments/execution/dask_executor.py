"""An executor that runs tasks on a Dask cluster. `dask_worker` has the code that runs there."""

import concurrent.futures
import contextlib
import logging
import threading
import uuid
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cloudpickle

from arena.errors import ArenaError
from arena.opponents.sources.blob_store import find_blob
from arena.opponents.sources.manifest import make_manifest_entries
from arena.tournaments.execution.executors import POLL_SECONDS
from arena.tournaments.execution.mirror import MIRROR_DIRECTORY, Mirror, find_requested_files, list_numbered_siblings
from arena.tournaments.execution.worker_process import Task
from arena.tournaments.tournament_config import TournamentConfig

try:
    import distributed
except ImportError:
    raise ArenaError('--cluster needs Dask: install the extra, as in pip install ".[cluster]"') from None

from arena.tournaments.execution.dask_worker import (
    CleanupPlugin,
    FileUploadPlugin,
    RemoteTask,
    TaskReply,
    WorkerStatePlugin,
)

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 30


class DaskExecutor:
    """Runs tasks on a cluster. It uploads files to every worker, even one that joins later, and removes them after.

    Raises:
        ArenaError: If there is no scheduler at `address`, or it has no compatible worker.
    """

    def __init__(self, address: str) -> None:
        self._exit_stack = contextlib.ExitStack()
        self._session_name = f"arena-{uuid.uuid4().hex}"
        self._uploaded_names: set[str] = set()
        self._mirror: Mirror | None = None
        self._mirrored_paths: frozenset[Path] = frozenset()
        self._mirror_lock = threading.Lock()
        self._is_closed = False
        try:
            self._connect(address)
        except BaseException:
            self._exit_stack.close()
            raise
        self.worker_count = max(1, sum(self._client.nthreads().values()))
        # Enough to hide the latency of a slow link, and to occupy workers that join later.
        self.max_pending_tasks = min(4 * self.worker_count + 12, 512)
        self._thread_pool = ThreadPoolExecutor(self.max_pending_tasks)

    def submit[T](self, task: Task[T], *arguments: object) -> Future[T]:
        return self._thread_pool.submit(self._run_with_files, cloudpickle.dumps((task, arguments)))

    def upload_files(self, digests: Iterable[str], config: TournamentConfig) -> None:
        new_digests = set(digests) - self._uploaded_names
        self._upload({digest: find_blob(digest, config.blob_directories).read_bytes() for digest in new_digests})

    def mirror_files(self, mirror: Mirror, paths: Iterable[Path]) -> None:
        """Run every task in `mirror`, starting with `paths`. A task that lacks other files is run again with them."""
        self._mirror = mirror
        self._extend_mirror({*paths, *map(Path, mirror.setting_paths)})

    def close(self) -> None:
        self._is_closed = True
        self._thread_pool.shutdown(cancel_futures=True, wait=False)
        self._exit_stack.close()
        self._thread_pool.shutdown()

    def _connect(self, address: str) -> None:
        logger = logging.getLogger("distributed")
        self._exit_stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise ArenaError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._exit_stack.callback(self._client.close)
        try:
            self._client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
            self._client.register_plugin(CleanupPlugin(self._session_name, self._client.id), name=self._session_name)
            self._client.register_plugin(WorkerStatePlugin(self._session_name), name=self._session_name)
        except (TimeoutError, ImportError, ArenaError) as error:
            raise ArenaError(f"the cluster at {address} has no worker that can play: {error}") from None

    def _extend_mirror(self, paths: set[Path]) -> None:
        with self._mirror_lock:
            root = Path(Path.cwd().anchor)
            entries = make_manifest_entries(paths | self._mirrored_paths, root, "the game and its players")
            new_entries = [entry for entry in entries if root / entry.path not in self._mirrored_paths]
            contents = {
                f"{MIRROR_DIRECTORY}/{entry.path}": (root / entry.path).read_bytes() if entry.digest else None
                for entry in new_entries
            }
            self._upload(contents, [f"{MIRROR_DIRECTORY}/{entry.path}" for entry in new_entries if entry.executable])
            self._mirrored_paths |= {root / entry.path for entry in new_entries}

    def _upload(self, contents: Mapping[str, bytes | None], executables: Collection[str] = ()) -> None:
        """Write `contents` into every worker's blob directory, by relative path. None creates a directory."""
        if contents:
            plugin = FileUploadPlugin(self._session_name, contents, executables)
            self._client.register_plugin(plugin, name=f"{self._session_name}-{uuid.uuid4().hex}")
            self._uploaded_names.update(contents)

    def _run_with_files(self, pickled_task: bytes) -> Any:
        """Run a task, and repeat it for as long as it looks for files that exist here and have not been uploaded."""
        while True:
            mirrored_paths = self._mirrored_paths
            reply = self._run_remotely(RemoteTask(self._session_name, pickled_task, self._mirror, len(mirrored_paths)))
            if missing_paths := self._find_missing_paths(reply.missing_patterns, mirrored_paths):
                siblings = {sibling for path in missing_paths for sibling in list_numbered_siblings(path)}
                self._extend_mirror(missing_paths | siblings)
            elif reply.error is not None:
                raise ArenaError(reply.error)
            else:
                return reply.result

    def _find_missing_paths(self, patterns: Iterable[str], mirrored_paths: frozenset[Path]) -> set[Path]:
        """Return the local paths that match `patterns` and that a mirror of `mirrored_paths` lacks."""
        requested_paths = find_requested_files(patterns, self._mirror) if self._mirror else set()
        if not requested_paths:
            return set()
        present_paths = {*mirrored_paths, Path.cwd()}
        present_paths |= {parent for path in present_paths for parent in path.parents}
        return {path for path in requested_paths - present_paths if path.is_file() or path.is_dir()}

    def _run_remotely(self, task: RemoteTask) -> TaskReply:
        """Resubmit the task whenever Dask abandons it after losing workers, which is never the task's fault."""
        while not self._is_closed:
            if self._client.status != "running":
                raise ArenaError("the cluster's scheduler is gone: run the same command to resume")
            future = self._client.submit(task, pure=False)
            done = threading.Event()
            future.add_done_callback(lambda _, done=done: done.set())
            while not done.wait(POLL_SECONDS) and self._client.status == "running":
                pass
            # `result` gets no timeout, since that would include the download, which a slow link might never finish.
            with contextlib.suppress(distributed.KilledWorker, concurrent.futures.CancelledError):
                if done.is_set():
                    reply: TaskReply = future.result()
                    return reply
        raise concurrent.futures.CancelledError
