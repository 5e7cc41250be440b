"""The settings of a new or resumed run, and their file `run.json`."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from arena.agents.algorithms.registry import get_algorithm_spec
from arena.agents.default_hyperparameters import apply_defaults
from arena.agents.inference import checkpoint
from arena.agents.settings import OBJECT_PREFIX, TrainSettings, is_custom_algorithm, migrate_settings
from arena.agents.training.context import TrainingContext
from arena.agents.training.inputs import InputRecord
from arena.errors import ArenaError, raise_if_errors
from arena.file_io import read_versioned_json, write_versioned_json
from arena.game import Game
from arena.game_names import is_registered_game
from arena.opponents.sources.player_files import to_checkpoint_source
from arena.opponents.sources.player_source import PlayerSource
from arena.opponents.sources.resolver import resolve_player
from arena.registry import load_game
from arena.runtime.clock_settings import ClockSettings
from arena.runtime.sandbox_policy import SandboxSettings
from arena.user_code.tracebacks import is_arena_path

RUN_FORMAT = 5
_BUDGET_SETTINGS = ("steps", "minutes", "episodes")
_CHANGEABLE_ON_RESUME = (
    *_BUDGET_SETTINGS,
    "device",
    "threads",
    "workers",
    "move_timeout",
    "memory_mb",
    *ClockSettings.model_fields,
    *SandboxSettings.model_fields,
    "out",
    "resume",
)
_OBJECT_SETTINGS = ("game", "algo", "network", "reward", "opponent", "league", "yardstick", "target")
_OBJECT_ATTRIBUTES = ("act", "create_controller", "create_player", "sides")


@dataclasses.dataclass(frozen=True)
class RunFile:
    """The content of `run.json`.

    Attributes:
        base_directory: The directory in which the run was started.
    """

    settings: TrainSettings
    base_directory: Path
    inputs: InputRecord

    @classmethod
    def read(cls, run_directory: Path) -> Self:
        document = read_versioned_json(run_directory / "run.json", RUN_FORMAT)
        if document["format"] == 1:
            document["settings"]["optimiser"] = "adam"  # Format 1 had no other.
        settings = TrainSettings.from_mapping(migrate_settings(document["settings"]))
        return cls(settings, Path(document["base"]), InputRecord.from_document(document))

    def write(self, run_directory: Path) -> None:
        document = {
            "base": str(self.base_directory),
            "settings": self.settings.model_dump(mode="json", exclude={"out", "resume"}),
            **self.inputs.to_document(),
        }
        write_versioned_json(run_directory / "run.json", RUN_FORMAT, document)


def replace_objects_with_names(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings `values` with a name instead of each Python object, and the objects by those names."""
    objects: dict[str, Any] = {}

    def replace_object(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [replace_object(item) for item in value]
        if isinstance(value, Mapping):  # From each opponent to its weight.
            return {replace_object(player): weight for player, weight in value.items()}
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not callable(value) and not any(hasattr(value, attribute) for attribute in _OBJECT_ATTRIBUTES):
            return value
        unwrapped = getattr(value, "func", value)
        label = getattr(unwrapped, "name", None) or getattr(unwrapped, "__name__", type(unwrapped).__name__)
        name = f"{OBJECT_PREFIX}{label}"
        while objects.setdefault(name, value) is not value:
            name += "'"
        return name

    return {key: replace_object(value) if key in _OBJECT_SETTINGS else value for key, value in values.items()}, objects


def resolve_settings(values: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> TrainSettings:
    """Return the complete settings of a new run. With `--from`, the checkpoint's architecture is the default."""
    requested = TrainSettings.from_mapping(values)
    if not requested.start_from:
        return apply_defaults(values, objects)
    game = requested.load_game(Path.cwd(), objects or {})
    header = checkpoint.read_checkpoint(find_initial_checkpoint(requested, game, Path.cwd()))[1]
    if header.is_custom:
        inherited = header.get_train_settings().model_dump(
            include={"identify_roles", "scale_network_inputs", "flat_inputs", "conv_channels", "frame_stack"}
        )
    else:
        inherited = header.get_train_settings().model_dump(exclude_unset=True, exclude={"network"})
        if "identify_roles" not in header.settings:  # Format 3 or less: `add_roles` extends its weights.
            del inherited["identify_roles"]
    return apply_defaults(inherited | dict(values), objects)


def resolve_resumed_run(requested: TrainSettings, objects: Mapping[str, Any]) -> RunFile:
    """Return the run in `requested.out`, with any new budget or resources. Budgets count from the start of the run.

    Raises:
        ArenaError: If there is no run, another setting differs from the stored one, or a Python object is missing.
    """
    if requested.out is None or not (requested.out / "run.json").is_file():
        raise ArenaError(f"--resume needs --out with a run in it, and {requested.out or 'none'} has no run.json")
    run_file = RunFile.read(requested.out)
    stored = run_file.settings.model_dump()
    explicit = requested.model_dump(exclude_unset=True)
    if not is_registered_game(stored["game"]):
        if "game" not in explicit:
            raise ArenaError(f"the run is of {stored['game']}, which is code: name it again with --game")
        game_name = explicit.pop("game")
        game_settings = requested.model_copy(update={"set": stored["set"], "sides": stored["sides"]})
        source = game_settings.load_game(Path.cwd(), objects).source
        stored["game"] = source.spec if source.file else game_name
    elif "game" in explicit and is_registered_game(explicit["game"]):
        explicit["game"] = load_game(explicit["game"], stored["set"], stored["sides"]).name
    if is_custom_algorithm(stored["algo"]):
        explicit.pop("optimiser", None)  # The stored value is the one that the algorithm chose.
    if "algo" in explicit and stored["network"]:
        explicit["algo"] = get_algorithm_spec(explicit["algo"]).get_name_with_custom_network()
    names: list[str | None] = []
    for key in _OBJECT_SETTINGS:
        names += stored[key] if isinstance(stored[key], tuple) else [stored[key]]
    raise_if_errors(
        f"the run was given {name.removeprefix(OBJECT_PREFIX)} from Python: give it again to resume"
        for name in names
        if name and name.startswith(OBJECT_PREFIX) and name not in objects
    )
    raise_if_errors(
        f"the run was made with {key} = {stored[key]!r}, not {value!r}: leave it out to resume"
        for key, value in explicit.items()
        if key not in _CHANGEABLE_ON_RESUME
        and json.dumps(value, sort_keys=True).lower() != json.dumps(stored[key], sort_keys=True).lower()
    )
    if explicit.keys() & _BUDGET_SETTINGS:
        stored |= dict.fromkeys(_BUDGET_SETTINGS)
    stored |= {key: explicit[key] for key in _CHANGEABLE_ON_RESUME if key in explicit}
    settings = TrainSettings.from_mapping(stored)
    requested.warn_of_stored_options(settings.make_sandbox_policy(), requested.out)
    return dataclasses.replace(run_file, settings=settings)


def find_changed_input(
    record: InputRecord, settings: TrainSettings, base_directory: Path, objects: Mapping[str, Any]
) -> str | None:
    """Return the path or the name of an input of a run that is no longer as in `record`, or None."""
    game = settings.load_game(base_directory, objects)
    evaluation_game = game
    if record.evaluation_files is not None:
        evaluation_game = dataclasses.replace(
            game.source, settings={**settings.set, **settings.evaluate_set}
        ).load_game()
    return record.find_changed_input(game, evaluation_game)


def record_initial_checkpoint(context: TrainingContext) -> None:
    """Add the checkpoint that `--from` names to the inputs of `context`, unless it is a shipped champion."""
    if context.settings.start_from:
        path = find_initial_checkpoint(context.settings, context.game, context.base_directory)
        context.inputs.start_files.add_named_files([] if is_arena_path(str(path)) else [path])


def find_checkpoint(spec: str, game: Game, entry_role: str, base_directory: Path) -> PlayerSource:
    source = to_checkpoint_source(resolve_player(spec, game, entry_role, base_directory), game)
    if source.kind != "stored" and not source.weights:
        raise ArenaError(f"{source.name} has no weights: give a checkpoint, a run directory or champion")
    return source


def find_initial_checkpoint(settings: TrainSettings, game: Game, base_directory: Path) -> Path:
    """Return the checkpoint that `--from` names."""
    source = find_checkpoint(str(settings.start_from), game, game.resolve_entry_role(settings.role), base_directory)
    return Path(source.weights or source.target)
