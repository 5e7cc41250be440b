"""An ONNX file as a `Model`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.opponents.models.model_player import Shape
from arena.opponents.sources.onnx_files import list_data_locations
from arena.runtime.onnx_session import create_session
from arena.runtime.slot_memory import Memories
from arena.runtime.space_encoder import NetworkIOSpec

_DTYPE_BY_TYPE = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in ("float16", "bool")},
    **{f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_MEMORY_INPUTS = ("state", "previous_action")
_CHUNK_SIZE = 512  # Rows in one run, which bounds the memory of the activations.


class OnnxModel:
    """A model whose input is the observation. A second input with `mask` in its name receives the action mask.

    A model with memory also has the inputs `state` and `previous_action`.
    """

    def __init__(self, path: Path) -> None:
        """Raises ArenaError if the file is damaged, lacks its external data, or has unsupported inputs."""
        for location in list_data_locations(path):
            if not (path.parent / location).is_file():
                raise ArenaError(f"{path.name} needs its external data file {location}, in the same directory")
        try:
            self._session = create_session(str(path))
        except Exception as error:  # ONNX Runtime's errors have no other common base class.
            if "bad_alloc" in str(error):
                raise MemoryError from None
            cause = str(error).rpartition(" : ")[2].replace(str(path), path.name)
            raise ArenaError(f"{path.name} is not a valid ONNX model: {cause}") from None
        nodes = {node.name: node for node in self._session.get_inputs()}
        memory_inputs = [nodes.pop(name) for name in _MEMORY_INPUTS] if nodes.keys() > set(_MEMORY_INPUTS) else []
        self.state_size = 0
        if memory_inputs:
            state_shape = memory_inputs[0].shape
            if len(state_shape) != 2 or not isinstance(state_shape[1], int) or state_shape[1] < 1:
                raise ArenaError(
                    f"the state of {path.name} should have the shape [batch, N], not {_format_shape(state_shape)}"
                )
            self.state_size = state_shape[1]
        inputs = sorted(nodes.values(), key=lambda node: "mask" in node.name.lower())
        if not 1 <= len(inputs) <= 2 or any("mask" not in node.name.lower() for node in inputs[1:]):
            raise ArenaError(
                f"{path.name} has the inputs {[node.name for node in inputs]}: it should have one for the observation, "
                "and may have a second with `mask` in its name, and both `state` and `previous_action`"
            )
        self._has_mask_input = len(inputs) == 2
        inputs += memory_inputs
        for node in inputs:
            if node.type not in _DTYPE_BY_TYPE:
                raise ArenaError(f"the input {node.name} of {path.name} has the unsupported type {node.type}")
        self._inputs = inputs
        self._output_names = [node.name for node in self._session.get_outputs() if node.type.startswith("tensor(")]

    def list_input_shapes(self, io_spec: NetworkIOSpec) -> list[Shape]:
        node = self._inputs[0]
        shapes = list(dict.fromkeys([io_spec.shape, (io_spec.observation_size,)]))
        if not node.shape:  # The model does not declare its rank.
            return shapes
        for dimensions in (node.shape[1:], node.shape):  # With and without a batch axis.
            if all(isinstance(size, int) for size in dimensions):
                # Any other order of a shaped observation's axes would scramble it.
                has_same_axes = len(shapes) == 1 or _drop_unit_axes(dimensions) in map(_drop_unit_axes, shapes)
                if has_same_axes and math.prod(dimensions) == io_spec.observation_size:
                    return [tuple(dimensions)]
        if matching_shapes := [shape for shape in shapes if _matches_dimensions(shape, node.shape[1:])]:
            return matching_shapes
        expected = " or ".join(_format_shape(["batch", *shape]) for shape in shapes)
        raise ArenaError(
            f"the model's input has the shape {_format_shape(node.shape)}, but the game's observations have {expected}"
        )

    def compute_outputs(
        self, observations: NDArray[Any], masks: NDArray[np.bool_], role: str, memories: Memories | None
    ) -> dict[str, NDArray[Any]]:
        declared_shape = self._inputs[0].shape
        values = (observations, *([masks] if self._has_mask_input else []), *(memories or ()))
        arrays = [
            array.astype(_DTYPE_BY_TYPE[node.type], copy=False)
            for node, array in zip(self._inputs, values, strict=True)
        ]
        row_count = len(observations)
        if len(declared_shape) == observations.ndim - 1:  # It has no batch axis.
            chunks = [[output[None] for output in self._run(row)] for row in zip(*arrays, strict=True)]
        else:
            fixed_size = declared_shape[0] if declared_shape and isinstance(declared_shape[0], int) else 0
            size = fixed_size or _CHUNK_SIZE
            chunks = [
                self._run_batch([array[start : start + size] for array in arrays], fixed_size)
                for start in range(0, row_count, size)
            ]
        return dict(zip(self._output_names, map(np.concatenate, zip(*chunks, strict=True)), strict=True))

    def _run_batch(self, arrays: list[NDArray[Any]], fixed_size: int) -> list[NDArray[Any]]:
        """Return each output with a batch axis, if it has one. Rows are repeated up to `fixed_size`, unless it is 0."""
        row_count = len(arrays[0])
        if row_count < fixed_size:
            outputs = self._run([np.resize(array, (fixed_size, *array.shape[1:])) for array in arrays])
            return [np.atleast_1d(output)[:row_count] for output in outputs]
        outputs = self._run(arrays)
        if row_count == 1:  # A model may squeeze a batch of one.
            return [output if output.shape[:1] == (1,) else output[None] for output in outputs]
        return [np.atleast_1d(output) for output in outputs]

    def _run(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        feed = {node.name: array for node, array in zip(self._inputs, arrays, strict=True)}
        try:
            outputs: list[NDArray[Any]] = self._session.run(self._output_names, feed)
        except Exception as error:
            if "bad_alloc" in str(error):
                raise MemoryError from None
            raise
        return outputs


def _drop_unit_axes(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _matches_dimensions(shape: Shape, dimensions: Sequence[object]) -> bool:
    """Return whether `shape` is an instance of `dimensions`, in which anything but an integer is a wildcard."""
    return len(shape) == len(dimensions) and all(
        size == dimension or not isinstance(dimension, int) for size, dimension in zip(shape, dimensions, strict=True)
    )


def _format_shape(dimensions: Sequence[object]) -> str:
    return f"[{', '.join('?' if dimension is None else str(dimension) for dimension in dimensions)}]"
