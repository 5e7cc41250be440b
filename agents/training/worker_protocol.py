"""The messages between a run and its rollout workers. Each request has one `Reply`."""

from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from arena.agents.algorithms.spec import ScheduleValues
from arena.agents.rollout.experience import Experience
from arena.agents.settings import TrainSettings
from arena.opponents.isolation.protocol import FileAccesses
from arena.runtime.game_config import GameProperties


class LoadRun(NamedTuple):
    """The first request. `game_version` is None for a game that is a Python object, whose source may be unavailable."""

    settings: TrainSettings
    base_directory: Path
    objects: dict[str, Any]
    properties: GameProperties
    game_version: str | None
    worker_index: int


class CreateActor(NamedTuple):
    role: str
    shard: range
    seed: int


class UpdateLeague(NamedTuple):
    role: str
    snapshot_paths: dict[str, Path]
    scores: dict[str, float]


class StepGames(NamedTuple):
    """`weights` are the policy's parameters and then its buffers, or None if they have not changed."""

    role: str
    weights: list[NDArray[Any]] | None
    schedule: ScheduleValues | None


class ReportInputs(NamedTuple):
    pass


type Request = LoadRun | CreateActor | UpdateLeague | StepGames | ReportInputs


class InputReport(NamedTuple):
    """The files that a worker's game, functions and hosted players have read."""

    game_files: dict[str, str]
    run_files: dict[str, str]
    hosted_accesses: list[FileAccesses]


class Reply(NamedTuple):
    """`inputs` is None if they have not changed. After an `error`, the worker exits."""

    experience: Experience | None = None
    inputs: InputReport | None = None
    error: str | None = None
