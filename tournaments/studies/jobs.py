"""Training a study's runs: in local worker processes, or on a cluster. A finished run is never trained again."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from arena import processes
from arena.agents import train
from arena.agents.training.inputs import InputRecord
from arena.errors import ArenaError
from arena.file_io import write_atomically, write_versioned_json
from arena.tournaments.config_file import resolve_paths
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.executors import InlineExecutor, ProcessExecutor, wait_for_result
from arena.tournaments.execution.mirror import (
    MIRROR_DIRECTORY,
    Mirror,
    create_mirror,
    list_game_files,
    locate_in_mirror,
)
from arena.tournaments.studies.inputs import check_stage_inputs
from arena.tournaments.studies.study_config import Study
from arena.tournaments.studies.study_directory import (
    RESULT_FILENAME,
    STUDY_FORMAT,
    TrainingJob,
    get_stage_directory,
    read_result,
)
from arena.user_code.inputs import InputFiles

_MIRROR_PLACEHOLDER = "<shipped>"  # Stands for a cluster worker's mirror directory.
_CUMULATIVE_KEYS = ("steps", "episodes", "seconds")


def train_jobs(study: Study, jobs: list[TrainingJob], progress: Callable[[float, float], None]) -> list[dict[str, Any]]:
    """Train the jobs that have no stored result, and return the result of every job."""
    pending_jobs = [job for job in jobs if read_result(study, job) is None]
    progress(len(jobs) - len(pending_jobs), len(jobs))
    if pending_jobs:
        train_pending = _train_on_cluster if study.settings.cluster else _train_locally
        with contextlib.closing(train_pending(study, pending_jobs)) as completions:
            for finished_count, _ in enumerate(completions, len(jobs) - len(pending_jobs) + 1):
                progress(finished_count, len(jobs))
    return [result for job in jobs if (result := read_result(study, job))]


def _train_stages(
    block_worker: BlockWorker, stages: list[dict[str, Any]], run_directory: Path, inputs: Sequence[InputRecord] = ()
) -> None:
    """Train each stage from the previous stage's last weights, and store the result with the curves concatenated.

    No stage begins unless its files are as in `inputs`. A cluster needs no such check: its copies do not change.
    """
    result: dict[str, Any] = dict.fromkeys(_CUMULATIVE_KEYS, 0) | {"curve": []}
    for stage_index, settings in enumerate(stages):
        out = get_stage_directory(run_directory, stage_index, len(stages))
        if inputs:
            check_stage_inputs(inputs[stage_index], settings)
        if stage_index:
            settings = settings | {
                "from": get_stage_directory(run_directory, stage_index - 1, len(stages)) / "last.safetensors"
            }
        stage_result: Mapping[str, Any] = train(
            out=out, **{"resume": True, "game": settings["game"]} if (out / "run.json").exists() else settings
        )
        rows = [
            row | {key: row[key] + result[key] for key in _CUMULATIVE_KEYS}
            for row in stage_result["curve"][1 if stage_index else 0 :]
        ]
        result = (
            dict(stage_result)
            | {key: stage_result[key] + result[key] for key in _CUMULATIVE_KEYS}
            | {"curve": result["curve"] + rows}
        )
    write_versioned_json(run_directory / RESULT_FILENAME, STUDY_FORMAT, {"result": result})


def _train_locally(study: Study, jobs: list[TrainingJob]) -> Generator[None]:
    worker_count = min(study.settings.workers or processes.get_cpu_count(), len(jobs))
    with contextlib.closing(ProcessExecutor(worker_count) if worker_count > 1 else InlineExecutor()) as executor:
        futures: Iterator[Any] = (
            executor.submit(_train_stages, job.stages, study.output_directory / job.directory, study.inputs[job.arm])
            for job in jobs
        )
        if worker_count > 1:  # Submit all at once. The inline executor instead trains each job as it is submitted.
            futures = iter(list(futures))
        for job in jobs:
            try:
                yield wait_for_result(next(futures))
            except ArenaError as error:
                raise ArenaError(f"{job.arm}, seed {job.seed}: {error}") from None


def _train_on_cluster(study: Study, jobs: list[TrainingJob]) -> Generator[None]:
    from arena.tournaments.execution.dask_executor import DaskExecutor

    with contextlib.closing(DaskExecutor(study.settings.cluster or "")) as cluster:
        mirror = create_mirror(study.games)
        cluster.mirror_files(mirror, _list_files(study, jobs))
        futures = [
            cluster.submit(_train_on_worker, _insert_placeholders(job), Path(job.directory).name, mirror)
            for job in jobs
        ]
        for job, future in zip(jobs, futures, strict=True):
            run_files = wait_for_result(future)
            for name in sorted(
                run_files, key=lambda name: name.endswith(RESULT_FILENAME)
            ):  # Last: it marks the run as finished.
                write_atomically((study.output_directory / job.directory).parent / name, run_files[name])
            yield


def _insert_placeholders(job: TrainingJob) -> list[dict[str, Any]]:
    return [resolve_paths(settings, Path.cwd(), _MIRROR_PLACEHOLDER) for settings in job.stages]


def _list_files(study: Study, jobs: list[TrainingJob]) -> Iterator[Path]:
    """Yield the files that the games, the players and the functions of `jobs` are known to need."""
    for game in study.games:
        yield from list_game_files(game)
    for record in (record for job in jobs for record in study.inputs[job.arm]):
        files = InputFiles()
        files.merge(record.files | record.start_files)
        yield from files.list_paths()


def _replace_placeholders(value: Any, blob_directory: Path) -> Any:
    """Return a setting with the client's paths mapped into the mirror, for any client operating system."""
    if isinstance(value, list):
        return [_replace_placeholders(item, blob_directory) for item in value]
    if isinstance(value, dict):
        return {key: _replace_placeholders(item, blob_directory) for key, item in value.items()}
    if not isinstance(value, str) or _MIRROR_PLACEHOLDER not in value:
        return value
    label, *paths = value.split(_MIRROR_PLACEHOLDER)
    return label + "".join(str(locate_in_mirror(path, blob_directory)) for path in paths)


def _train_on_worker(
    block_worker: BlockWorker, stages: list[dict[str, Any]], name: str, mirror: Mirror
) -> dict[str, bytes]:
    """Return the files of the trained run, in whose documents the mirrored paths are the client's again."""
    root = block_worker.blob_directory / MIRROR_DIRECTORY
    client_root = Path(mirror.working_directory).anchor
    root_text, client_text = (json.dumps(text)[1:-1].encode() for text in (f"{root}{os.sep}", client_root))
    with tempfile.TemporaryDirectory(dir=block_worker.blob_directory) as temp_directory:
        _train_stages(
            block_worker, _replace_placeholders(mirror.move_settings(stages, root), root), Path(temp_directory, name)
        )
        files = (path for path in Path(temp_directory).rglob("[!.]*") if path.is_file())
        run_files = {path.relative_to(temp_directory).as_posix(): path.read_bytes() for path in files}
    return {
        path: content.replace(root_text, client_text) if path.endswith(".json") else content
        for path, content in run_files.items()
    }
