"""Nested state, such as an optimiser's, as JSON and a table of tensors."""

from collections.abc import Mapping
from typing import Any

import torch


def flatten_state(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Return `value` as JSON, with a reference for each tensor, which is added to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors[key := str(len(tensors))] = value
        return {"tensor": key}
    if isinstance(value, Mapping):
        return {"items": [[key, flatten_state(item, tensors)] for key, item in value.items()]}
    return [flatten_state(item, tensors) for item in value] if isinstance(value, list | tuple) else value


def unflatten_state(value: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    """Invert `flatten_state`."""
    if isinstance(value, dict) and "tensor" in value:
        return tensors[value["tensor"]]
    if isinstance(value, dict):
        return {key: unflatten_state(item, tensors) for key, item in value["items"]}
    return [unflatten_state(item, tensors) for item in value] if isinstance(value, list) else value
