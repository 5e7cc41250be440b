"""The inputs of a training run: its game, and the user's players and functions with their imports and data."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from arena.adapters.input_tracing import trace_inputs
from arena.adapters.versions import digest_object, list_definition_files
from arena.errors import ArenaError
from arena.game import Game
from arena.opponents.isolation.protocol import FileAccesses
from arena.opponents.loader import load_function
from arena.opponents.sources.ladder_reader import load_ladder_reader
from arena.opponents.sources.player_files import list_installed_files, list_player_files
from arena.opponents.sources.player_source import PlayerSource
from arena.settings import Settings
from arena.user_code.inputs import InputFiles
from arena.user_code.static_dependencies import find_dependencies, is_python_file


class InputRecord(Settings):
    """The keys of `run.json` that identify a run's inputs. Runs up to format 4 have at most `game_version`.

    Attributes:
        game_version: `Game.version`.
        game_files: The digests of `Game.input_files`.
        evaluation_files: The same for the game under `--evaluate-set`.
        files: By absolute path, the digests of the players' and functions' files.
        start_files: The same for the checkpoint of `--from`, which may be deleted once the run has begun.
        objects: By name, the digest of the source of each Python object from a script or a notebook.
        ladder_entrants: By ladder directory, then by `NAME` or `NAME@N`, the version key of each stored entrant.
    """

    game_version: str | None = None
    game_files: dict[str, str] | None = None
    evaluation_files: dict[str, str] | None = None
    files: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    start_files: dict[str, str] = {}  # noqa: RUF012
    objects: dict[str, str] = {}  # noqa: RUF012
    ladder_entrants: dict[str, dict[str, str]] = {}  # noqa: RUF012

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "InputRecord":
        """Return the record in a `run.json` document."""
        return cls.from_mapping(
            {
                "game_version": document.get("game_version"),
                "game_files": document.get("game_files"),
                "evaluation_files": document.get("evaluation_files"),
                "files": document.get("files", {}),
                "start_files": document.get("start_files", {}),
                "objects": document.get("objects", {}),
                "ladder_entrants": document.get("ladder_entrants", {}),
            }
        )

    def to_document(self) -> dict[str, object]:
        """Return the record's keys of `run.json`."""
        return {
            "game_version": self.game_version,
            "game_files": self.game_files,
            "evaluation_files": self.evaluation_files,
            "files": self.files,
            "start_files": self.start_files,
            "objects": self.objects,
            "ladder_entrants": self.ladder_entrants,
        }

    def find_changed_input(self, game: Game, evaluation_game: Game) -> str | None:
        """Return the path or the name of an input that is no longer as recorded, or None.

        The games continue their recorded files.
        """
        for current_game, recorded in ((game, self.game_files), (evaluation_game, self.evaluation_files)):
            if recorded is not None and (path := current_game.input_files.adopt_record(recorded)):
                return path
        if game.source.is_user_code and not game.has_version(self.game_version):
            return f"the game {game.name}"
        for directory, version_keys in self.ladder_entrants.items():
            for entrant_spec, version_key in version_keys.items():
                if load_ladder_reader().read_version_key(Path(directory), entrant_spec) != version_key:
                    return f"{directory}:{entrant_spec}"
        files = InputFiles()
        return files.find_changed_file(self.files) or files.find_changed_file(self.start_files, ignore_missing=True)


class RunInputs:
    """Collects the inputs of a run as it loads and trains.

    Attributes:
        files: The files of the players and functions.
        start_files: The checkpoint of `--from`.
    """

    def __init__(self, objects: Mapping[str, Any]) -> None:
        """Record the source of `objects`, the Python objects that were passed instead of names."""
        self.files = InputFiles("the run")
        self.start_files = InputFiles("the run")
        self._object_digests: dict[str, str] = {}
        self._ladder_entrants: dict[str, dict[str, str]] = {}
        self._checkout_directories: set[str] = set()
        for name, value in objects.items():
            self._add_object(name, value)

    def _add_object(self, name: str, value: Any) -> None:
        function = getattr(value, "func", value)
        definition = function if hasattr(function, "__qualname__") else type(function)
        if reload_fn := getattr(value, "reload_fn", None):  # A player from `load_player`.
            self.add_player(reload_fn.args[0])
        elif str(getattr(definition, "__module__", "")).startswith("arena."):  # Such as a loaded checkpoint.
            path = getattr(value, "path", None)
            self.files.add_named_files([path.absolute()] if isinstance(path, Path) else [])
        elif files := list_definition_files(definition):
            self.files.add_code(files)
        elif not definition.__qualname__.endswith("<lambda>"):  # Its source is the whole statement, with the budget.
            self._object_digests[name] = digest_object(definition)

    def add_player(self, source: PlayerSource) -> None:
        """Record the files that a player's source code shows it to consist of, or its version in its ladder."""
        if origin := source.ladder_origin:
            version_key = load_ladder_reader().read_version_key(Path(origin.directory), origin.entrant_spec)
            self._ladder_entrants.setdefault(origin.directory, {})[origin.entrant_spec] = version_key
        if origin and origin.files:  # The checkout is temporary, so the ladder's own copies are recorded instead.
            self._checkout_directories.add(origin.checkout_directory)
            digests = (entry.digest for entry in origin.files if entry.digest)
            self.files.add_named_files(Path(origin.blob_directory, digest) for digest in digests)
            return
        self.files.add_code({*list_player_files(source), *list_installed_files(source)})

    def add_hosted_accesses(self, accesses: FileAccesses) -> None:
        """Record the file accesses of a player's process.

        Raises:
            ArenaError: If a data file that the player reads has changed, since it may have read both versions.
        """
        for path in self._exclude_checkouts(accesses.get("external_writes", ())):
            self.files.record_write(path)
        for path in self._exclude_checkouts(
            [*accesses.get("external_reads", ()), *accesses.get("external_missing", ())]
        ):
            if is_python_file(path):  # It is imported once, so a later edit has no effect on this process.
                self.files.add_named_files([path])
            else:
                self.files.record_read(path)

    def _exclude_checkouts(self, paths: Iterable[str]) -> list[Path]:
        return [path for path in map(Path, paths) if not any(map(path.is_relative_to, self._checkout_directories))]

    def load_function(self, spec: str, description: str) -> Callable[..., Any]:
        """Load the function `FILE.py:NAME`, and record its files and those that its calls read."""
        path = Path(os.path.normpath(spec.rpartition(":")[0]))
        self.files.add_code(find_dependencies([path], path.parent))
        with trace_inputs(self.files):
            function = load_function(spec, description)

        @functools.wraps(function)
        def call_traced(*arguments: Any) -> Any:
            with trace_inputs(self.files):
                return function(*arguments)

        return call_traced

    def create_record(self, game: Game, evaluation_game: Game) -> InputRecord:
        """Return the record of the inputs so far.

        Raises:
            ArenaError: If two versions of a file were read.
        """
        for inputs in (self.files, game.input_files, evaluation_game.input_files):
            inputs.check_consistency()
        return InputRecord(
            game_version=game.version,
            game_files=dict(game.input_files.digests),
            evaluation_files=None if evaluation_game is game else dict(evaluation_game.input_files.digests),
            files=dict(self.files.digests),
            start_files=dict(self.start_files.digests),
            objects=self._object_digests,
            ladder_entrants=self._ladder_entrants,
        )

    def continue_record(self, record: InputRecord, run_directory: Path) -> None:
        """Add the files that a resumed run recorded earlier.

        Raises:
            ArenaError: If an object's source has changed, or a file that the code names has appeared.
        """
        changed = next(
            (name for name, digest in record.objects.items() if self._object_digests.get(name, digest) != digest), None
        )
        if changed := changed or (self.files.adopt_record(record.files) if record.files else None):
            raise make_changed_input_error(changed, run_directory)
        self.start_files.merge(record.start_files)


def make_changed_input_error(changed: str, run_directory: Path) -> ArenaError:
    """Return the error for resuming the run in `run_directory` after the input `changed` was edited."""
    return ArenaError(
        f"{changed} has changed since the run in {run_directory} began: restore it, or start a new run with --from"
    )
