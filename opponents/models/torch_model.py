"""A PyTorch module as a `Model`."""

import contextlib
import copy
import inspect
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from arena.opponents.models.model_player import Shape
from arena.runtime.slot_memory import Memories
from arena.runtime.space_encoder import NetworkIOSpec
from arena.runtime.torch_config import limit_threads, pad_rows


class TorchModel:
    """A copy of a module, on the CPU and in evaluation mode.

    If the module has a method `select_role(role)`, each role is played by the module that this returns. If its
    `forward` has a parameter `previous_action`, it also gets that and `state`, whose width is its `state_size`.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        # `deepcopy` refuses a tensor that is part of a graph, such as a cached activation or `weight_norm`'s weight.
        detached_tensors = {
            id(value): value.detach().clone()
            for submodule in module.modules()
            for value in vars(submodule).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        self._module = copy.deepcopy(module, detached_tensors).cpu()
        with contextlib.suppress(NotImplementedError):  # The mode of a `torch.export` module is fixed.
            self._module.eval()
        self._module_by_role: dict[str, torch.nn.Module] = {}
        dtypes = (parameter.dtype for parameter in module.parameters() if parameter.is_floating_point())
        self._dtype = next(dtypes, torch.float32)
        forward = inspect.getattr_static(type(module), "forward")
        is_function = inspect.isfunction(forward)
        has_memory = (
            is_function and "previous_action" in inspect.signature(forward, annotation_format=Format.STRING).parameters
        )
        state_size: Any = module.state_size if has_memory else 0
        self.state_size = int(state_size)

    def list_input_shapes(self, io_spec: NetworkIOSpec) -> list[Shape]:
        return list(dict.fromkeys([io_spec.shape, (io_spec.observation_size,)]))

    def compute_outputs(
        self, observations: NDArray[Any], masks: NDArray[np.bool_], role: str, memories: Memories | None
    ) -> dict[str, NDArray[Any]]:
        if role not in self._module_by_role:
            select_role = getattr(self._module, "select_role", None)
            self._module_by_role[role] = select_role(role) if select_role else self._module
        inputs = self._make_tensor(observations)
        keywords = dict(zip(("state", "previous_action"), map(self._make_tensor, memories or ()), strict=False))
        with limit_threads(1), torch.no_grad():
            result = self._module_by_role[role](inputs, **keywords)
        arrays = {name: tensor.detach().double().numpy() for name, tensor in _name_tensors(result).items()}
        return {
            name: array[: len(observations)] if array.shape[:1] == (len(inputs),) else array
            for name, array in arrays.items()
        }

    def _make_tensor(self, rows: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(pad_rows(rows, rows.dtype)).to(self._dtype)


def _name_tensors(result: object) -> dict[str, torch.Tensor]:
    """Return the tensors in a module's result: a tensor or a categorical distribution, or a tuple or dict of them."""
    outputs: Mapping[object, object]
    if isinstance(result, Mapping):
        outputs = {f"output {name}": value for name, value in result.items()}
    elif isinstance(result, tuple | list):
        names = getattr(result, "_fields", range(len(result)))
        outputs = {f"output {name}": value for name, value in zip(names, result, strict=True)}
    else:
        outputs = {"output": result}
    return {
        str(name): value if isinstance(value, torch.Tensor) else value.logits
        for name, value in outputs.items()
        if isinstance(value, torch.Tensor | torch.distributions.Categorical)
    }
