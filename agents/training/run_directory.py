"""A training run's directory: opening and locking it, and the paths of its files."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from arena.agents.inference import checkpoint
from arena.agents.inference.checkpoint_player import LoadedCheckpoint
from arena.agents.settings import OBJECT_PREFIX, TrainSettings
from arena.agents.training.context import TrainingContext
from arena.agents.training.inputs import InputRecord, make_changed_input_error
from arena.agents.training.run_settings import (
    RunFile,
    find_changed_input,
    record_initial_checkpoint,
    replace_objects_with_names,
    resolve_resumed_run,
    resolve_settings,
)
from arena.errors import ArenaError
from arena.file_io import lock_directory, require_empty_directory
from arena.game_names import is_registered_game
from arena.settings import format_assignment
from arena.shell_commands import format_option

_STATE_FILE = "state.safetensors"

_DEFAULT_GAME = TrainSettings.model_fields["game"].default


class RunDirectory:
    """A run's directory and context. The caller closes `context`."""

    def __init__(self, context: TrainingContext, path: Path) -> None:
        self.context = context
        self.settings = context.settings
        self.path = path
        self.state_path = path / _STATE_FILE
        self._stored_inputs: InputRecord | None = None

    @classmethod
    def open(cls, values: Mapping[str, Any]) -> Self:
        """Load a new run or, with `resume`, a stored one, from the user's settings `values`. Nothing is written.

        Raises:
            ArenaError: If a setting is invalid, the directory is not empty, or an input of a stored run has changed.
        """
        values, objects = replace_objects_with_names(values)
        requested = TrainSettings.from_mapping(values)
        stored = resolve_resumed_run(requested, objects) if requested.resume else None
        settings = stored.settings if stored else resolve_settings(values, objects)
        base_directory = stored.base_directory if stored else Path.cwd()
        path = settings.out or _find_unused_directory(settings)
        if stored:
            if changed := find_changed_input(stored.inputs, settings, base_directory, objects):
                raise make_changed_input_error(changed, path)
        elif (path / "run.json").exists():
            raise ArenaError(f"{path} already holds a run: pass --resume to continue it, or choose another --out")
        else:
            require_empty_directory(path)
        context = TrainingContext(settings, base_directory, objects)
        try:
            if stored:
                context.inputs.continue_record(stored.inputs, path)
            if not (stored and (path / _STATE_FILE).exists()):
                record_initial_checkpoint(context)
        except BaseException:
            context.close()
            raise
        return cls(context, path)

    def format_resume_command(self) -> str:
        """Return the command that resumes this run. A game that is the user's code must be named again."""
        game = "" if is_registered_game(self.settings.game) else f" {format_option('--game', self.settings.game)}"
        return f"arena train --resume {format_option('--out', self.path)}{game}"

    def check_restart_is_safe(self) -> None:
        """Raise ArenaError if this run, which has no state file, has trained weights that a restart would overwrite."""
        if any(checkpoint.read_checkpoint(path)[1].steps for path in self.path.rglob("[!.]*.safetensors")):
            options = [format_option("--from", self.get_checkpoint_path(self.context.learners[0], "last"))]
            options += [format_option("--game", self.settings.game)] if self.settings.game != _DEFAULT_GAME else []
            options += [format_option("--sides", self.settings.sides)] if self.settings.sides else []
            options += [format_option("--role", self.settings.role)] if self.settings.role else []
            options += [format_option("--set", format_assignment(*item)) for item in self.settings.set.items()]
            raise ArenaError(
                f"{self.state_path} is missing, so the run cannot be resumed, and nothing was changed. "
                f"To continue from its weights: arena train {' '.join(options)}"
            )

    def record_optimiser(self, name: str) -> None:
        self.settings = self.settings.model_copy(update={"optimiser": name})

    @contextlib.contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Lock the directory, and write `run.json`."""
        with lock_directory(self.path):
            if not self.settings.resume:
                require_empty_directory(self.path)  # Another run may have started here while this one was loading.
            self.save_inputs()
            yield

    def save_inputs(self) -> None:
        """Write `run.json` if the run has read new files. Call it before storing anything that depends on them.

        Raises:
            ArenaError: If two versions of a file were read.
        """
        record = self.context.record_inputs()
        directory = self.path.absolute()  # It may be inside a player's directory.
        files = {path: digest for path, digest in record.files.items() if not Path(path).is_relative_to(directory)}
        if (record := record.model_copy(update={"files": files})) != self._stored_inputs:
            RunFile(self.settings, self.context.base_directory, record).write(self.path)
            self._stored_inputs = record

    def get_checkpoint_path(self, role: str, kind: Literal["best", "last"]) -> Path:
        """Return a checkpoint's path. Every learner but the first has a subdirectory named after its role."""
        learner_index = self.context.learners.index(role)
        directory = get_role_directory(self.path, role, learner_index) if learner_index else self.path
        return directory / f"{kind}.safetensors"

    def get_snapshot_path(self, role: str, steps: int) -> Path:
        return self.get_checkpoint_path(role, "last").parent / "snapshots" / f"{steps:012d}.safetensors"

    def get_player_spec(self, path: Path) -> str | LoadedCheckpoint:
        """Return the player name of a checkpoint of this run or, if it needs a Python object, the player itself."""
        factory_name = self.settings.algo if self.context.algorithm_factory else self.settings.network
        if not factory_name:
            return str(path)
        if factory_name.startswith(OBJECT_PREFIX):
            return self.context.read_checkpoint(path / "best.safetensors" if path.is_dir() else path)
        return f"{self.context.base_directory / factory_name}@{path}"

    def delete_snapshots(self, except_steps: list[int]) -> None:
        for role in self.context.learners:
            for path in self.get_snapshot_path(role, 0).parent.glob("[0-9]" * 12 + ".safetensors"):
                if int(path.stem) not in except_steps:
                    path.unlink()


def get_role_directory(run_directory: Path, role: str, learner_index: int = 1) -> Path:
    """Return the subdirectory for a role's checkpoints: its name, or else a safe one from `learner_index`."""
    directory = run_directory / role
    if re.fullmatch(r"\w[\w+-]{0,63}", role) and role.lower() not in ("snapshots", "tensorboard"):
        return directory
    if (directory / "last.safetensors").is_file() and run_directory.resolve() in directory.resolve().parents:
        return directory  # Run formats up to 4 used every name as it is.
    return run_directory / ("second_side" if learner_index == 1 else f"learner {learner_index + 1}")


def _find_unused_directory(settings: TrainSettings) -> Path:
    game = re.sub(r"\.py\b|^python:", "", Path(settings.game).name)
    name = re.sub(r"[^\w.-]+", "-", f"{game}-{settings.algo.rpartition(':')[2]}")
    return next(path for suffix in itertools.count(1) if not (path := Path("runs", f"{name}-{suffix}")).exists())
