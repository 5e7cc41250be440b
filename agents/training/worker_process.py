"""The main loop of a rollout worker, which plays a shard of each learner's games with a copy of its policy."""

import time
from multiprocessing.connection import Connection

import torch

from arena import processes
from arena.agents.algorithms.policy_adapter import PolicyAdapter
from arena.agents.algorithms.tianshou_adapter import AlgorithmAdapter
from arena.agents.rollout.experience import Experience
from arena.agents.training.actor import Actor, make_actor, make_rollout_task, update_league
from arena.agents.training.context import TrainingContext
from arena.agents.training.worker_protocol import (
    CreateActor,
    InputReport,
    LoadRun,
    Reply,
    ReportInputs,
    Request,
    StepGames,
    UpdateLeague,
)
from arena.chance import seed_global_rng
from arena.errors import ArenaError
from arena.runtime.torch_config import configure_torch
from arena.user_code.tracebacks import describe_game_error

_HOST_POLL_SECONDS = 0.2  # Asking a hosted player for its file accesses costs a round trip, too much for every step.


class _RolloutWorker:
    def __init__(self, context: TrainingContext) -> None:
        self._context = context
        self._algorithms: dict[str, AlgorithmAdapter] = {}
        self._actors: dict[str, Actor] = {}
        self._reported = InputReport({}, {}, [])
        self._next_poll_time = 0.0

    def handle_request(self, request: Request) -> Reply:
        experience = None
        try:
            match request:
                case CreateActor():
                    self._create_actor(request)
                case UpdateLeague():
                    update_league(self._context, self._actors[request.role], request)
                case StepGames():
                    experience = self._step_games(request)
            self._context.game.input_files.check_consistency()
            self._context.inputs.files.check_consistency()
        except ArenaError as error:
            return Reply(inputs=self._report_inputs(poll_hosts=True), error=str(error))
        poll_hosts = isinstance(request, ReportInputs) or time.monotonic() > self._next_poll_time
        return Reply(experience, self._report_inputs(poll_hosts))

    def _create_actor(self, request: CreateActor) -> None:
        context = self._context
        seed_global_rng("rollout worker", request.seed, request.shard.start)
        adapter = AlgorithmAdapter(context.algorithm_spec, context.make_algorithm_context(request.role))
        policy = PolicyAdapter(adapter.algorithm, make_rollout_task(context, request.role).has_masks)
        self._algorithms[request.role] = adapter
        self._actors[request.role] = make_actor(context, request.role, policy, request.shard, request.seed)

    def _step_games(self, request: StepGames) -> Experience:
        adapter = self._algorithms[request.role]
        if request.weights is not None:
            for tensor, values in zip(adapter.list_policy_tensors(), request.weights, strict=True):
                tensor.copy_(torch.from_numpy(values))
        if request.schedule:
            adapter.apply_schedule(request.schedule)
        self._actors[request.role].start_step()
        return self._actors[request.role].finish_step()

    def _report_inputs(self, poll_hosts: bool) -> InputReport | None:
        context = self._context
        accesses = self._reported.hosted_accesses
        if poll_hosts:
            accesses = context.list_hosted_accesses()
            self._next_poll_time = time.monotonic() + _HOST_POLL_SECONDS
        if (context.game.input_files.digests, context.inputs.files.digests, accesses) == self._reported:
            return None
        self._reported = InputReport(
            dict(context.game.input_files.digests), dict(context.inputs.files.digests), accesses
        )
        return self._reported


def serve_requests(connection: Connection) -> None:
    """Answer requests until the run closes the connection or an error occurs."""
    try:
        request: LoadRun = processes.receive_object(connection)
        with configure_torch(1), _load_context(request) as context:
            worker = _RolloutWorker(context)
            reply = Reply()
            while reply.error is None:
                processes.send_object(connection, reply, fast=True)
                reply = worker.handle_request(processes.receive_object(connection))
    except ArenaError as error:
        reply = Reply(error=str(error))
    except Exception as error:  # From a Python object, whose traceback cannot cross to the caller's process.
        reply = Reply(error=f"a rollout worker failed: {describe_game_error(error)}")
    processes.send_object(connection, reply, fast=True)


def _load_context(request: LoadRun) -> TrainingContext:
    context = TrainingContext(
        request.settings,
        request.base_directory,
        request.objects,
        properties=request.properties,
        worker_index=request.worker_index,
    )
    if request.game_version not in (None, context.game.version):
        context.close()
        raise ArenaError(f"the game {context.game.name} has changed since this command began: restore it to continue")
    return context
