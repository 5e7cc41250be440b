"""The tasks and plugins that run on a Dask cluster. Each Dask thread drives its own `WorkerProcess`.

A session is one `DaskExecutor`. Its name is that of its blob directory, and the prefix of its plugins' names.
"""

import concurrent.futures
import dataclasses
import pickle
import shutil
import threading
from collections.abc import Collection, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import distributed

from arena.errors import ArenaError
from arena.file_io import write_atomically
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.mirror import MIRROR_DIRECTORY, Mirror
from arena.tournaments.execution.worker_process import WorkerProcess, make_temp_path
from arena.tournaments.tournament_config import TournamentConfig

_DISTRIBUTION = "selfplay-arena"


@dataclasses.dataclass
class TaskReply:
    """A task's result or error message, and the patterns of the mirrored paths that its process did not find."""

    result: object = None
    error: str | None = None
    missing_patterns: Sequence[str] = ()


class RemoteTask:
    """A task as one opaque object, since Dask takes dataclasses and named tuples apart."""

    def __init__(
        self, session_name: str, pickled_task: bytes, mirror: Mirror | None = None, mirrored_count: int = 0
    ) -> None:
        self.session_name = session_name
        self.pickled_task = pickled_task
        self.version = metadata.version(_DISTRIBUTION)
        self.mirror = mirror
        self.mirrored_count = mirrored_count

    def __call__(self) -> TaskReply:
        _check_version(self.version)  # If a worker that joins late rejects a plugin, Dask only logs that.
        state = distributed.get_worker().plugins.get(self.session_name)
        if not isinstance(state, WorkerStatePlugin):  # The session has ended.
            raise concurrent.futures.CancelledError
        process = state.get_worker_process(self.mirrored_count)
        return process.run(_run_task, state.blob_directory, self.pickled_task, self.mirror)


def _check_version(client_version: str) -> None:
    if (worker_version := metadata.version(_DISTRIBUTION)) != client_version:
        raise ArenaError(f"a worker has {_DISTRIBUTION} {worker_version}, and this machine {client_version}")


def _run_task(block_worker: BlockWorker, blob_directory: Path, pickled_task: bytes, mirror: Mirror | None) -> TaskReply:
    """Run a task in a worker process, with the client's paths in its configuration replaced by local ones."""
    mirror_root = blob_directory.resolve() / MIRROR_DIRECTORY
    tracer = mirror.enter(mirror_root) if mirror else None

    def localize_argument(argument: object) -> object:
        if not isinstance(argument, TournamentConfig):
            return argument
        config = mirror.move_config(argument, mirror_root) if mirror else argument
        return dataclasses.replace(config, blob_directories=(blob_directory,))

    task, arguments = pickle.loads(pickled_task)
    block_worker.blob_directory = blob_directory.resolve()
    reply = TaskReply()
    try:
        reply.result = task(block_worker, *map(localize_argument, arguments))
    except ArenaError as error:
        reply.error = str(error)
    reply.missing_patterns = tracer.list_missing_patterns() if tracer else ()
    return reply


def _get_blob_directory(worker: distributed.Worker, session_name: str) -> Path:
    return Path(worker.local_directory, session_name).absolute()


class WorkerStatePlugin(distributed.WorkerPlugin):
    """Owns a session's blob directory on a Dask worker, and the worker process of each of its threads."""

    def __init__(self, session_name: str) -> None:
        self.name = session_name
        self._client_version = metadata.version(_DISTRIBUTION)
        self._processes: dict[int, WorkerProcess] = {}  # By thread.
        self._mirrored_counts: dict[int, int] = {}  # By thread, how many paths were mirrored when its process began.
        self._is_closed = False

    def setup(self, worker: distributed.Worker) -> None:
        _check_version(self._client_version)
        self.blob_directory = _get_blob_directory(worker, self.name)
        self.blob_directory.mkdir(0o700, parents=True, exist_ok=True)

    def teardown(self, worker: distributed.Worker) -> None:
        self._is_closed = True
        for process in list(self._processes.values()):
            process.close()
        shutil.rmtree(_get_blob_directory(worker, self.name), ignore_errors=True)

    def get_worker_process(self, mirrored_count: int) -> WorkerProcess:
        """Return this thread's process. One that began with fewer files may have cached their absence: replace it."""
        thread_id = threading.get_ident()
        if thread_id in self._processes and self._mirrored_counts[thread_id] < mirrored_count:
            self._processes.pop(thread_id).close()
        if thread_id not in self._processes:
            self._mirrored_counts[thread_id] = mirrored_count
            self._processes[thread_id] = WorkerProcess(self.blob_directory / make_temp_path().name)
        if self._is_closed:
            raise concurrent.futures.CancelledError
        return self._processes[thread_id]


class FileUploadPlugin(distributed.WorkerPlugin):
    """Writes files into a session's blob directory, on present and future workers."""

    def __init__(self, session_name: str, contents: Mapping[str, bytes | None], executables: Collection[str]) -> None:
        self._session_name = session_name
        self._contents = contents
        self._executables = executables

    def setup(self, worker: distributed.Worker) -> None:
        for relative_path, content in self._contents.items():
            path = _get_blob_directory(worker, self._session_name) / relative_path
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if content is None:
                path.mkdir(0o700, exist_ok=True)
            else:
                write_atomically(path, content)  # A running task may be reading it.
                path.chmod(0o700 if relative_path in self._executables else 0o600)
        self._contents = {}


class CleanupPlugin(distributed.SchedulerPlugin):
    """Removes a session's plugins when its client disconnects, which happens even if the command is killed."""

    def __init__(self, session_name: str, client_id: str) -> None:
        self.name = session_name
        self._client_id = client_id

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        if client == self._client_id:
            scheduler.remove_plugin(self.name)
            for name in [name for name in scheduler.worker_plugins if name.startswith(self.name)]:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, name)
