"""The run's side of `--workers`: starting rollout workers, and exchanging messages with them."""

import contextlib
import pickle
from multiprocessing.connection import Connection
from typing import Self

from arena import processes
from arena.agents.rollout.experience import Experience
from arena.agents.training.context import TrainingContext
from arena.agents.training.worker_protocol import LoadRun, Reply, ReportInputs, Request, StepGames
from arena.errors import ArenaError
from arena.opponents.isolation.protocol import FileAccesses


class WorkerClient:
    """One rollout worker. It has at most one request in progress."""

    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        self._child = processes.spawn_process(_run_worker)
        self._hosted_accesses: list[FileAccesses] = []
        self._is_idle = True

    def send_request(self, request: Request) -> None:
        self._is_idle = False
        with contextlib.suppress(EOFError):  # `receive_reply` reports that the worker has died.
            processes.send_object(self._child.connection, request, fast=isinstance(request, StepGames))

    def receive_reply(self) -> Experience | None:
        """Wait for the reply, record the files that the worker has read, and return any experience.

        Raises:
            ArenaError: If the request failed, the worker died, or it read another version of a file.
        """
        try:
            reply: Reply = processes.receive_object(self._child.connection)
        except EOFError:
            raise ArenaError("a rollout worker has died: is memory short?") from None
        if reply.inputs:
            self._hosted_accesses = reply.inputs.hosted_accesses
            self._context.game.input_files.merge(reply.inputs.game_files)
            self._context.inputs.files.merge(reply.inputs.run_files)
        if reply.error is not None:
            raise ArenaError(reply.error)
        self._is_idle = True
        return reply.experience

    def record_inputs(self) -> None:
        """Record the file accesses of the worker's players. After an interrupt or an error, use its last report."""
        if self._is_idle:
            self.send_request(ReportInputs())
            self.receive_reply()
        for accesses in self._hosted_accesses:
            self._context.inputs.add_hosted_accesses(accesses)

    def close(self) -> None:
        processes.kill_child(self._child)


class RolloutWorkers:
    """The `workers - 1` processes of a run, which all its learners share. They import PyTorch while the caller does."""

    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        self._clients: list[WorkerClient] = []
        self._is_loaded = False

    def __enter__(self) -> Self:
        settings = self._context.settings
        with contextlib.ExitStack() as stack:
            for _ in range(min(settings.workers - 1, settings.games)):
                self._clients.append(stack.enter_context(contextlib.closing(WorkerClient(self._context))))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def connect(self) -> list[WorkerClient]:
        """Return the workers, once each has loaded the run.

        Raises:
            ArenaError: If a Python object in the settings cannot be pickled, or the run does not load in a worker.
        """
        if not self._is_loaded:
            for index, client in enumerate(self._clients):
                try:
                    client.send_request(self._make_load_request(index))
                except (TypeError, AttributeError, ValueError, pickle.PicklingError) as error:
                    names = ", ".join(self._context.objects)
                    raise ArenaError(f"cannot send {names} to a rollout worker ({error}): pass workers=1") from error
            for client in self._clients:
                client.receive_reply()
            self._is_loaded = True
        return self._clients

    def record_inputs(self) -> None:
        """Add the files that the workers have read to the run's inputs."""
        for client in self._clients:
            client.record_inputs()

    def _make_load_request(self, worker_index: int) -> LoadRun:
        context = self._context
        return LoadRun(
            settings=context.settings.model_copy(update={"device": "cpu"}),
            base_directory=context.base_directory,
            objects=dict(context.objects),
            properties=context.game_config.properties,
            game_version=None if context.settings.game in context.objects else context.game.version,
            worker_index=worker_index,
        )


def _run_worker(connection: Connection) -> None:
    processes.die_with_parent()
    from arena.agents.training.worker_process import serve_requests

    serve_requests(connection)
