"""Recognizing models among players, and loading them. PyTorch and ONNX Runtime are imported only for their own."""

import inspect
import sys
from annotationlib import Format
from pathlib import Path
from typing import Any

from arena.game import Game
from arena.opponents.models.model_player import ModelPlayer, create_model_player
from arena.settings import Settings


def is_policy_module(definition: Any) -> bool:
    """Return whether `definition` is a PyTorch module of observations: it has no `act` method, and takes no `view`.

    An instance attribute `act` does not count, since that is a common name for an activation function.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(definition, torch.nn.Module) or hasattr(type(definition), "act"):
        return False
    forward = inspect.getattr_static(type(definition), "forward")
    is_function = inspect.isfunction(forward)
    return not is_function or "view" not in inspect.signature(forward, annotation_format=Format.STRING).parameters


def load_module_player(module: Any, game: Game, rules: Settings, entry_role: str, **declared: str) -> ModelPlayer:
    """Return the player of a copy of a PyTorch module. Raises ArenaError if it does not fit the game."""
    from arena.opponents.models.torch_model import TorchModel

    return create_model_player(TorchModel(module), game, rules, entry_role, **declared)


def load_onnx_player(path: Path, game: Game, rules: Settings, entry_role: str) -> ModelPlayer:
    """Return the player of an ONNX file. Raises ArenaError if it is damaged or does not fit the game."""
    from arena.opponents.models.onnx_model import OnnxModel

    return create_model_player(OnnxModel(path), game, rules, entry_role)
