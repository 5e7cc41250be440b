"""The description of where a player comes from, and its stored form."""

import functools
import json
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Literal, NamedTuple, NotRequired, TypedDict

from pydantic import TypeAdapter

from arena.errors import ArenaError
from arena.opponents.parameters import Parameter, Parameters
from arena.opponents.sources.manifest import (
    FileManifest,
    ManifestEntry,
    StoredManifest,
    deserialize_manifest,
    serialize_manifest,
)
from arena.runtime.sandbox_policy import SandboxPolicy

MAX_NAME_LENGTH = 64

type SourceKind = Literal[
    "script", "entry", "file", "folder", "module", "stored", "program", "object", "model", "engine"
]
"""A built-in player, an entry point, a Python file, a directory, a module, a checkpoint, an external program, a
Python object, an ONNX file or a UCI engine. Ladders store these values."""


class LadderOrigin(NamedTuple):
    """The stored version that `LADDER:NAME` referred to. Only the first three attributes are stored.

    Attributes:
        directory: The ladder's absolute path.
        entrant_spec: `NAME` or `NAME@N`, as it was given.
        version: The version that this selected.
        files: The files of that version.
        blob_directory: Has those files by digest.
        checkout_directory: The temporary directory that has them by path.
    """

    directory: str
    entrant_spec: str
    version: int
    files: tuple[ManifestEntry, ...] = ()
    blob_directory: str = ""
    checkout_directory: str = ""


@dataclass(frozen=True)
class PlayerSource:
    """Where a player comes from. It is small and picklable, so that any process can load the player.

    Attributes:
        name: The player's name in results.
        kind: How `target` is interpreted.
        target: The name of a built-in player or an entry point, a module, a command, or the path of a Python file,
            a checkpoint or an ONNX file.
        attribute: The name of the player in its module, if the user specified one.
        root: The directory from which the player may import modules.
        weights: The path of a checkpoint to load with the factory that `target` and `attribute` name.
        submission_directory: The directory that holds all its files, if it was entered as one. It may contain `root`.
        player_object: The player itself, if `kind` is "object".
        manifest: Its files at registration, if it plays from a checkout of them.
        uses_lookahead: Whether lookahead search is added to its checkpoint.
        models_opponent: Whether that search uses the game's opponent model. Entrants up to ladder format 3 do not.
        is_submission: Whether it came from `--field` or from an archive, and so is confined by default.
        owned_paths: The files and directories, relative to `root`, to which its manifest is limited, if any.
        parameters: The keyword arguments of its class or function.
        ladder_origin: Set if it was named as a ladder's entrant. Its paths are then in a temporary checkout.
    """

    name: str
    kind: SourceKind
    target: str
    attribute: str = ""
    root: str = ""
    weights: str = ""
    submission_directory: str = ""
    player_object: object = field(default=None, compare=False, repr=False)
    manifest: FileManifest | None = None
    uses_lookahead: bool = False
    models_opponent: bool = False
    is_submission: bool = False
    owned_paths: tuple[str, ...] = ()
    parameters: Parameters = ()
    ladder_origin: LadderOrigin | None = None

    @property
    def is_champion(self) -> bool:
        """Whether it is one of this package's own entry points."""
        return self.kind == "entry" and is_arena_entry_point(self.target)

    @property
    def runs_user_code(self) -> bool:
        return self.kind not in ("script", "stored") and not self.is_champion

    def is_confined_by(self, policy: SandboxPolicy) -> bool:
        return self.runs_user_code and (policy.scope == "all" or (policy.scope == "submissions" and self.is_submission))


def rename_source(source: PlayerSource, name: str) -> PlayerSource:
    """Return `source` with `name`, stripped.

    Raises:
        ArenaError: If `name` is empty, too long or not printable.
    """
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ArenaError(f"a player's name should be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r}")
    return replace(source, name=name)


@functools.cache
def get_entry_points(group: str) -> dict[str, metadata.EntryPoint]:
    """Return the installed entry points of the group `arena.<group>`, by name."""
    return {entry_point.name: entry_point for entry_point in metadata.entry_points(group=f"arena.{group}")}


def is_arena_entry_point(name: str) -> bool:
    return get_entry_points("players")[name].module.startswith("arena.")


class _StoredSource(TypedDict):
    """The JSON form of a `PlayerSource`. Its keys are part of the ladder format, and older ladders lack some."""

    name: str
    kind: SourceKind
    target: str
    attribute: NotRequired[str]
    root: NotRequired[str]
    weights: NotRequired[str]
    top: NotRequired[str]
    found: NotRequired[None]
    copy: NotRequired[StoredManifest | None]
    looks_ahead: NotRequired[bool]
    models_opponent: NotRequired[bool]
    is_submission: NotRequired[bool]
    owned_paths: NotRequired[list[str]]
    parameters: NotRequired[dict[str, str]]
    ladder_origin: NotRequired[tuple[str, str, int] | None]


def serialize_source(source: PlayerSource) -> str:
    """Return the JSON text that a ladder stores. `player_object` is never stored."""
    origin = source.ladder_origin
    stored: _StoredSource = {
        "name": source.name,
        "kind": source.kind,
        "target": source.target,
        "attribute": source.attribute,
        "root": source.root,
        "weights": source.weights,
        "top": source.submission_directory,
        "found": None,
        "copy": serialize_manifest(source.manifest) if source.manifest else None,
        "looks_ahead": source.uses_lookahead,
        "models_opponent": source.models_opponent,
        "is_submission": source.is_submission,
        "owned_paths": list(source.owned_paths),
        "parameters": dict(source.parameters),
        "ladder_origin": (origin.directory, origin.entrant_spec, origin.version) if origin else None,
    }
    return json.dumps(stored)


def deserialize_source(text: str) -> PlayerSource:
    """Return the source that `serialize_source` wrote as `text`.

    Raises:
        ValueError: If `text` is not a valid stored source.
    """
    stored = _get_stored_source_adapter().validate_json(text)
    stored_manifest = stored.get("copy")
    stored_origin = stored.get("ladder_origin")
    return PlayerSource(
        name=stored["name"],
        kind=stored["kind"],
        target=stored["target"],
        attribute=stored.get("attribute", ""),
        root=stored.get("root", ""),
        weights=stored.get("weights", ""),
        submission_directory=stored.get("top", ""),
        manifest=deserialize_manifest(stored_manifest) if stored_manifest else None,
        uses_lookahead=stored.get("looks_ahead", False),
        models_opponent=stored.get("models_opponent", False),
        is_submission=stored.get("is_submission", False),
        owned_paths=tuple(stored.get("owned_paths", ())),
        parameters=tuple(Parameter(key, value_text) for key, value_text in stored.get("parameters", {}).items()),
        ladder_origin=LadderOrigin(*stored_origin) if stored_origin else None,
    )


@functools.cache
def _get_stored_source_adapter() -> TypeAdapter[_StoredSource]:
    return TypeAdapter(_StoredSource)
