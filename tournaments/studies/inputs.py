"""Checking that all the runs of a study use one version of the game, the players and the functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arena.agents.settings import TrainSettings
from arena.agents.training.inputs import InputRecord
from arena.agents.training.run_settings import RunFile, find_changed_input
from arena.errors import ArenaError
from arena.file_io import read_versioned_json
from arena.tournaments.studies.study_config import Study, make_slug
from arena.tournaments.studies.study_directory import DESIGN_FILENAME, STUDY_FORMAT


def check_stored_runs(study: Study) -> None:
    """Raise ArenaError if an input has changed since a stored run of one of the study's arms used it.

    No code that a stored run names is run: its game is the study's, under the settings that the study's file gives.
    """
    path = study.output_directory / DESIGN_FILENAME
    stored_arms = read_versioned_json(path, STUDY_FORMAT).get("settled", {}) if path.exists() else {}
    for name, arm in study.arms.items():
        arm_directory = study.output_directory / stored_arms.get(name, {}).get("folder", f"runs/{make_slug(name)}")
        if stored_arms and name not in stored_arms:
            continue
        for run_file in sorted(arm_directory.glob("*/run.json")):
            stored_run = RunFile.read(run_file.parent)
            for stage in arm.resolved:
                settings = TrainSettings.from_mapping(stage)
                if settings.set != stored_run.settings.set and len(arm.resolved) > 1:
                    continue
                if changed_input := find_changed_input(stored_run.inputs, settings, Path.cwd(), {}):
                    raise ArenaError(
                        f"{changed_input} has changed since {run_file.parent} was trained: "
                        "restore it, or choose another --out"
                    )


def check_stage_inputs(record: InputRecord, stage: Mapping[str, Any]) -> None:
    """Raise ArenaError unless the inputs of a stage, whose settings are `stage`, are still as in `record`."""
    if changed_input := find_changed_input(record, TrainSettings.from_mapping(stage), Path.cwd(), {}):
        raise ArenaError(f"{changed_input} has changed since this command began: restore it, and run the command again")
