"""Checkpoints: safetensors files with a JSON header. Reading one never runs code from it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import safetensors

from arena.agents.networks.array_ops import Array
from arena.agents.settings import TrainSettings, migrate_settings
from arena.errors import ArenaError
from arena.file_io import check_format_version, write_atomically
from arena.game import Game
from arena.runtime.clock_settings import ClockSettings
from arena.runtime.sandbox_policy import SandboxSettings
from arena.runtime.space_encoder import NetworkIOSpec
from arena.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

CHECKPOINT_FORMAT = 4
# The settings that determine a built-in network. Playing its checkpoint needs no others.
_ARCHITECTURE_SETTINGS = {
    *("algo", "hidden", "patches", "dueling_baseline", "atoms", "value_limit", "temperature", "network"),
    "play_simulations",
    *("identify_roles", "scale_network_inputs", "conv_channels", "frame_stack", "recurrent", "recurrent_size"),
    *("window", "window_plane"),
    "flat_inputs",
}
# Settings that may contain paths on the author's machine, and so are not stored in a file that gets shared.
_PRIVATE_SETTINGS = {
    *("out", "opponent", "league", "yardstick", "target", "reward", "start_from", "resume", "device", "game"),
    *SandboxSettings.model_fields,
}
_UNSTORED_SETTINGS = _PRIVATE_SETTINGS | set(ClockSettings.model_fields)  # A clock applies only to opponents.
# Attribute of `CheckpointHeader` -> its stored key. The keys are part of the format.
_STORED_KEYS = {
    "game": "game",
    "role": "role",
    "rules": "rules",
    "observation": "observation",
    "action": "action",
    "steps": "steps",
    "settings": "settings",
    "version": "version",
    "game_files": "game_files",
    "io_spec": "layout",
    "has_action_masks": "masked",
    "reward_scale": "reward_scale",
    "has_custom_reward": "has_own_reward",
    "bins": "bins",
    "return_divisor": "return_divisor",
}


class CheckpointHeader(Settings):
    """A checkpoint's metadata: the game, role and settings with which it was trained."""

    game: str
    role: str
    rules: dict[str, Any]
    observation: str
    action: str
    steps: int
    settings: dict[str, Any]
    version: str = ""
    """The version of the game."""
    game_files: dict[str, str] = {}  # noqa: RUF012 - pydantic copies it
    """The digest of each file that the game read, without absolute paths."""
    io_spec: NetworkIOSpec | None = None
    has_action_masks: bool = False
    reward_scale: float = 1.0
    """The divisor of the game's rewards."""
    has_custom_reward: bool = False
    bins: tuple[tuple[float, ...], ...] = ()
    """For a Q-table, the game's `bins`."""
    return_divisor: float | None = None
    """For a network that guides a search, `SearchConfig.return_divisor`."""

    def to_json(self) -> dict[str, object]:
        document = {key: getattr(self, attribute) for attribute, key in _STORED_KEYS.items()}
        return document | {"layout": self.io_spec and self.io_spec.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        if isinstance(document.get("layout"), dict):
            document = {**document, "layout": NetworkIOSpec.from_json(document["layout"])}
        attributes = {key: attribute for attribute, key in _STORED_KEYS.items()}
        return cls.from_mapping({attributes.get(key, key): value for key, value in document.items()})

    @staticmethod
    def serialize_settings(settings: TrainSettings) -> dict[str, Any]:
        names = {"algo": Path(settings.algo).name, "network": settings.network and Path(settings.network).name}
        return settings.model_dump(mode="json", exclude=_UNSTORED_SETTINGS) | names

    @property
    def required_code(self) -> str:
        """The user's algorithm or network that trained it, or an empty string."""
        return str(self.settings["algo"] if self.is_custom else self.settings.get("network") or "")

    @property
    def is_custom(self) -> bool:
        """Whether a user's algorithm trained it."""
        return ":" in str(self.settings.get("algo"))

    def get_train_settings(self) -> TrainSettings:
        settings = migrate_settings(self.settings)
        if not self.is_custom:
            settings = {key: value for key, value in settings.items() if key in _ARCHITECTURE_SETTINGS}
        return TrainSettings.from_mapping(settings)

    def check_compatibility(self, game: Game, rules: Settings, role: str, *, is_start: bool = False) -> None:
        """Raise ArenaError unless the checkpoint can play `role` in `game`.

        With `is_start`, it only initialises a new run, and so may come from an earlier version of the game.
        """
        if self.game != game.name and not (self.version and game.has_version(self.version)):
            raise ArenaError(f"the checkpoint was made for the game {self.game}, not {game.name}")
        if not is_start and (path := game.input_files.find_changed_file(self.game_files, ignore_missing=True)):
            raise ArenaError(
                f"{path}, an input of the game {game.name}, has changed since the checkpoint was made: "
                "restore it, or train on with --from"
            )
        if not game.has_version(self.version) and not is_start:
            raise ArenaError(f"the game {game.name} has changed since the checkpoint was made: train on with --from")
        if self.role != role and not game.symmetric:
            raise ArenaError(f"the checkpoint was made for the role {self.role}, and cannot play {role}")
        for key in game.policy_settings:
            if self.rules.get(key) not in (None, value := getattr(rules, key)):
                raise ArenaError(f"the checkpoint was made for {key} = {self.rules[key]}, not {value}")

    def check_io_spec(self, io_spec: NetworkIOSpec) -> None:
        """Raise ArenaError unless the stored network has the inputs and outputs of `io_spec`."""
        if self.io_spec and self.io_spec.roles != io_spec.roles:
            raise ArenaError(f"the checkpoint was made for the roles {self.io_spec.roles}, not {io_spec.roles}")
        if self.io_spec and (self.io_spec.input_size, self.io_spec.action_counts) != (
            io_spec.input_size,
            io_spec.action_counts,
        ):
            stored_rules = ", ".join(f"{key}={value}" for key, value in self.rules.items()) or "its default settings"
            raise ArenaError(
                f"the checkpoint was made for other observations or actions: those of {self.game} with {stored_rules}"
            )


def _compute_digest(tensors: Mapping[str, Array], body: object) -> str:
    digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode())
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.tobytes() if isinstance(tensor, np.ndarray) else _view_bytes(tensor))
    return digest.hexdigest()


def _view_bytes(tensor: "Tensor") -> memoryview:
    import torch

    return tensor.reshape(-1).view(torch.uint8).numpy().data


def write_tensor_file(path: Path, tensors: Mapping[str, Array], body: object) -> None:
    """Store PyTorch tensors and any JSON `body`, with the format's version and a checksum of both."""
    from safetensors.torch import save

    tensors = {key: tensor.detach().cpu().contiguous().clone() for key, tensor in tensors.items()}
    document = {"format": CHECKPOINT_FORMAT, "sha256": _compute_digest(tensors, body), "body": body}
    write_atomically(path, save(tensors, {"arena": json.dumps(document)}))


def read_tensor_file(path: Path, *, needs_torch: bool = True) -> tuple[dict[str, Any], Any]:
    """Return the tensors and the body. Without `needs_torch`, the tensors are NumPy arrays if all are float32.

    Raises:
        ArenaError: If the file is unreadable, damaged, foreign or of a newer format.
    """
    try:
        with safetensors.safe_open(path, "np") as file:
            if "arena" not in (file.metadata() or {}):
                raise ArenaError(f"{path} is a safetensors file, but not a checkpoint of this arena")
            document = json.loads(file.metadata()["arena"])
            keys = file.keys()
            needs_torch |= any(file.get_slice(key).get_dtype() != "F32" for key in keys)
        with safetensors.safe_open(path, "pt" if needs_torch else "np") as file:
            tensors = {key: file.get_tensor(key) for key in keys}
            tensors = {key: tensor.clone() for key, tensor in tensors.items()} if needs_torch else tensors
        check_format_version(path, document["format"], CHECKPOINT_FORMAT)
        if document["sha256"] != _compute_digest(tensors, document["body"]):
            raise ArenaError(f"the checkpoint {path} is damaged: its checksum is wrong")
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError, OSError) as error:
        raise ArenaError(f"the checkpoint {path} is damaged or unreadable: {error}") from None
    return tensors, document["body"]


def read_checkpoint(path: Path) -> tuple[dict[str, Any], CheckpointHeader]:
    """Return the weights, by `state_dict` key, and the header. Raises as `read_tensor_file` does."""
    weights, body = read_tensor_file(path, needs_torch=False)
    if "observation" not in body:
        raise ArenaError(f"{path} is a run's state for --resume, not a player: name the run's directory")
    return weights, CheckpointHeader.from_json(body)


def check_shapes(shapes: Mapping[str, tuple[int, ...]], stored: Mapping[str, Any]) -> None:
    if shapes != {key: tuple(tensor.shape) for key, tensor in stored.items()}:
        raise ArenaError(
            "the checkpoint's weights do not fit this network: its algo or hidden layers differ, or its memory does"
        )


def copy_weights(live: Mapping[str, "Tensor"], stored: Mapping[str, Array]) -> None:
    """Copy `stored` into a network's `live` tensors, which must have the same keys and shapes."""
    import torch

    check_shapes({key: tuple(tensor.shape) for key, tensor in live.items()}, stored)
    for key, tensor in live.items():
        tensor.copy_(torch.as_tensor(stored[key]))
