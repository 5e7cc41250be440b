"""A study's output directory, which stores each arm's settings as they were when its first run started."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

from arena.agents.settings import migrate_settings
from arena.agents.training.run_settings import RunFile
from arena.errors import ArenaError
from arena.file_io import read_versioned_json, write_versioned_json
from arena.opponents.sources.resolver import deduplicate_names
from arena.runtime.clock_settings import ClockSettings
from arena.runtime.sandbox_policy import SandboxSettings
from arena.tournaments.studies.study_config import Study, make_slug

STUDY_FORMAT = 3
DESIGN_FILENAME = "design.json"
RESULT_FILENAME = "result.json"


class TrainingJob(NamedTuple):
    """One run: an arm with a seed.

    Attributes:
        directory: The run's directory, relative to the study's.
        stages: The complete training settings of each stage.
    """

    arm: str
    seed: int
    directory: str
    stages: list[dict[str, Any]]


class StoredArm(NamedTuple):
    """An `Arm` as design.json stores it, with the directory of its runs, relative to the study's."""

    specified: list[dict[str, Any]]
    resolved: list[dict[str, Any]]
    directory: str = ""

    def to_json(self) -> dict[str, object]:
        return {"given": self.specified, "settled": self.resolved, "folder": self.directory}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        # Formats 1 and 2 lack these settings.
        defaults = SandboxSettings().model_dump(mode="json") | ClockSettings().model_dump(mode="json")
        resolved = [defaults | migrate_settings(stage) for stage in document["settled"]]
        return cls(document["given"], resolved, document["folder"])


def get_stage_directory(run_directory: Path, stage_index: int, stage_count: int) -> Path:
    """The last stage uses `run_directory` itself, so that it names the trained player."""
    if stage_index == stage_count - 1:
        return run_directory
    return run_directory.with_name(f"{run_directory.name}-stage-{stage_index + 1}")


def plan_jobs(study: Study) -> list[TrainingJob]:
    """Record the study's arms in design.json, and list its runs. An arm that has started keeps its stored settings.

    Raises:
        ArenaError: If a started arm's specified settings changed, or an arm is added after the defaults changed.
    """
    root = study.output_directory
    stored_arms = _read_stored_arms(study)
    planned = {name: arm for name, arm in stored_arms.items() if any((root / arm.directory).glob("*/run.json"))}
    arms = {name: StoredArm(*json.loads(json.dumps(arm))) for name, arm in study.arms.items()}
    started_names = [name for name in arms if name in planned]
    for name in started_names:
        if changes := _list_changes(planned[name].specified, arms[name].specified):
            raise ArenaError(f"{root / planned[name].directory} was trained with other {changes}: choose another --out")
    if added_names := [name for name in arms if name not in stored_arms]:
        for name in started_names:
            if changes := _list_changes(planned[name].resolved, arms[name].resolved):
                raise ArenaError(
                    f"{added_names[0]} cannot join: this release has other defaults for {changes} than the study had"
                )
    unstarted_names = [name for name in arms if name not in planned]
    used_slugs = [Path(arm.directory).name for arm in planned.values()]
    slugs = deduplicate_names([*used_slugs, *map(make_slug, unstarted_names)])[len(used_slugs) :]
    for name, slug in zip(unstarted_names, slugs, strict=True):
        is_unchanged = name in stored_arms and stored_arms[name].specified == arms[name].specified
        planned[name] = (stored_arms[name] if is_unchanged else arms[name])._replace(directory=f"runs/{slug}")
    # The fields of `StudyDesign` are the keys of the study file, and so are fixed.
    document = study.design.model_dump(mode="json") | {
        "settled": {name: arm.to_json() for name, arm in planned.items()}
    }
    write_versioned_json(root / DESIGN_FILENAME, STUDY_FORMAT, document)
    return [
        TrainingJob(
            name,
            seed,
            f"{planned[name].directory}/seed-{seed}",
            [stage | {"seed": seed} for stage in planned[name].resolved],
        )
        for seed in study.seeds
        for name in arms
    ]


def _read_stored_arms(study: Study) -> dict[str, StoredArm]:
    path = study.output_directory / DESIGN_FILENAME
    if not path.exists():
        return {}
    document = read_versioned_json(path, STUDY_FORMAT)
    arms = document["settled"] if document["format"] > 1 else _recover_format_1(study, document)
    return {name: StoredArm.from_json(arm) for name, arm in arms.items()}


def read_result(study: Study, job: TrainingJob) -> dict[str, Any] | None:
    """Return a finished run's training result, with its stages' curves concatenated, or None."""
    path = study.output_directory / job.directory / RESULT_FILENAME
    return read_versioned_json(path, STUDY_FORMAT)["result"] if path.exists() else None


def _list_changes(old_stages: list[dict[str, Any]], new_stages: list[dict[str, Any]]) -> str:
    if len(old_stages) != len(new_stages):
        return "stages"
    pairs = zip(old_stages, new_stages, strict=True)
    return ", ".join({key: None for old, new in pairs for key in old | new if old.get(key) != new.get(key)})


def _recover_format_1(study: Study, design: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Format 1 stored only each run's settings, so an arm takes those of its first run."""
    arms = {}
    for name, slug in zip(design["arms"], deduplicate_names(map(make_slug, design["arms"])), strict=True):
        runs = sorted(
            (study.output_directory / "runs" / slug).glob("*/run.json"), key=lambda path: path.stat().st_mtime
        )
        if runs and name in study.arms:
            resolved = RunFile.read(runs[0].parent).settings.model_dump(
                mode="json", by_alias=True, exclude={"out", "resume", "seed"}
            )
            results = (
                read_versioned_json(path, STUDY_FORMAT)
                for path in (study.output_directory / "runs" / slug).glob(f"*/{RESULT_FILENAME}")
            )
            specified = next(
                (result["given"] for result in results), json.loads(json.dumps(study.arms[name].specified[0]))
            )
            specified.pop("seed", None)
            arms[name] = {"given": [specified], "settled": [resolved], "folder": f"runs/{slug}"}
    return arms
