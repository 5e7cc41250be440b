"""A checkpoint's weights on NumPy arrays, with ONNX Runtime for the linear layers.

Unlike NumPy's and PyTorch's matrix products, ONNX Runtime's product with constant weights gives each row the same bits
in every batch. It also imports in a small fraction of PyTorch's time and memory.
"""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from arena.agents.inference.checkpoint import check_shapes
from arena.agents.networks.array_ops import NUMPY_OPS, Array
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.forward import Bins, LayerSize, MlpLayers, TableIndexer, make_mlp_architecture, run_mlp
from arena.agents.networks.images import ConvSize, encode_images
from arena.agents.networks.memory import step_gru
from arena.runtime.onnx_session import create_session
from arena.runtime.space_encoder import NetworkIOSpec

_GRU_PREFIX = "gru."
_CHUNK_SIZE = 512  # Rows that pass through every layer together, while they are in the CPU's cache.


class _Linear:
    """A linear layer or, with `conv`, a convolution, optionally with a ReLU. It runs on the calling thread."""

    def __init__(
        self, weight: NDArray[np.float32], bias: NDArray[np.float32], has_relu: bool, conv: ConvSize | None = None
    ) -> None:
        self._arguments = (weight, bias, has_relu, conv)
        names = (["inputs", "weight", "bias"], ["linear"])
        image_axes = [None, None] if conv else []
        nodes = [
            helper.make_node("Conv", *names, strides=[conv.stride] * 2, pads=[conv.padding] * 4)
            if conv
            else helper.make_node("Gemm", *names, transB=1)
        ]
        if has_relu:
            nodes.append(helper.make_node("Relu", ["linear"], ["relu"]))
        self._output_names = list(nodes[-1].output)
        graph = helper.make_graph(
            nodes,
            "layer",
            [helper.make_tensor_value_info("inputs", TensorProto.FLOAT, [None, weight.shape[1], *image_axes])],
            [helper.make_tensor_value_info(self._output_names[0], TensorProto.FLOAT, [None, len(weight), *image_axes])],
            [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(bias, "bias")],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        self._session = create_session(model.SerializeToString())

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        outputs: NDArray[np.float32] = self._session.run(self._output_names, {"inputs": inputs})[0]
        return outputs

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Linear, self._arguments  # A session cannot be pickled.


class _StoredBackend:
    ops = NUMPY_OPS

    def __init__(self, weights: Mapping[str, Array], expected_shapes: Mapping[str, tuple[int, ...]]) -> None:
        check_shapes(expected_shapes, weights)
        self._weights = {key: np.asarray(array, np.float32) for key, array in weights.items()}

    def get_parameter(self, target: str) -> NDArray[np.float32]:
        return self._weights[target]


class _StoredMlp(_StoredBackend):
    def __init__(
        self,
        weights: Mapping[str, Array],
        config: NetworkConfig,
        io_spec: NetworkIOSpec,
        output_size: int,
        extra_sizes: Mapping[str, LayerSize],
    ) -> None:
        """`extra_sizes` has the linear layers among `weights` that are not part of the MLP."""
        architecture = make_mlp_architecture(config, io_spec, output_size)
        hidden_sizes = {f"hidden.{index}": size for index, size in enumerate(architecture.hidden)}
        layer_sizes = {**hidden_sizes, "head": architecture.head, **extra_sizes}
        if architecture.patch_indices is not None:
            layer_sizes["patches.layer"] = LayerSize(architecture.patch_indices.shape[1], config.patch_features)
        shapes: dict[str, tuple[int, ...]] = {}
        for name, size in layer_sizes.items():
            shapes[f"{name}.weight"] = (size.output_size, size.input_size)
            shapes[f"{name}.bias"] = (size.output_size,)
        conv = architecture.conv
        conv_sizes = {f"conv.layers.{index}": size for index, size in enumerate(conv.layers if conv else ())}
        for name, conv_size in conv_sizes.items():
            kernel_shape = (conv_size.kernel_size, conv_size.kernel_size)
            shapes[f"{name}.weight"] = (conv_size.output_channels, conv_size.input_channels, *kernel_shape)
            shapes[f"{name}.bias"] = (conv_size.output_channels,)
        super().__init__(weights, shapes)
        self._conv_layers = [self._make_layer(name, conv=conv_size) for name, conv_size in conv_sizes.items()]
        self._layers = MlpLayers(
            input_scale=architecture.input_scale,
            custom_network=None,
            window=architecture.window,
            patch_indices=architecture.patch_indices,
            patch_layer=None if architecture.patch_indices is None else self._make_layer("patches.layer"),
            hidden=[self._make_layer(name) for name in hidden_sizes],
            head=self._make_layer("head", has_relu=False),
            image_encoder=functools.partial(encode_images, self.ops, conv, self._convolve_images) if conv else None,
            is_residual=config.is_residual,
        )

    def _make_layer(self, name: str, has_relu: bool = True, conv: ConvSize | None = None) -> _Linear:
        return _Linear(self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], has_relu, conv)

    def _convolve_images(self, images: NDArray[np.float32]) -> NDArray[np.float32]:
        for layer in self._conv_layers:
            images = layer(images)
        return images

    def compute_outputs(self, observations: Array) -> Array:
        inputs = np.asarray(observations, np.float32)
        if len(inputs) <= _CHUNK_SIZE:
            return run_mlp(self.ops, self._layers, inputs)
        chunks = np.array_split(inputs, -(-len(inputs) // _CHUNK_SIZE))
        return np.concatenate([run_mlp(self.ops, self._layers, chunk) for chunk in chunks])


class MlpBackend(_StoredMlp):
    """The `Backend` of a stored built-in MLP."""

    def __init__(self, weights: Mapping[str, Array], config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        """Any GRU's weights are ignored: see `GruBackend`."""
        extra_sizes = {}
        if config.kind == "stochastic_actor" and 0 in io_spec.action_counts:
            extra_sizes["spread"] = LayerSize(1, io_spec.action_counts.count(0))
        mlp_weights = {key: array for key, array in weights.items() if not key.startswith(_GRU_PREFIX)}
        super().__init__(mlp_weights, config, io_spec, config.count_outputs(io_spec), extra_sizes)


class GruBackend(_StoredMlp):
    """The GRU of a stored recurrent policy."""

    def __init__(self, weights: Mapping[str, Array], config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        size = io_spec.recurrent_size
        gru_weights = {
            key.removeprefix(_GRU_PREFIX): array for key, array in weights.items() if key.startswith(_GRU_PREFIX)
        }
        extra_sizes = {"recurrent": LayerSize(size, 3 * size)}
        super().__init__(
            gru_weights, config.make_gru_config(size), io_spec.remove_hidden_state(), 3 * size, extra_sizes
        )
        self._size = size
        self._recurrent_layer = self._make_layer("recurrent", has_relu=False)

    def compute_hidden_states(self, inputs: NDArray[np.float32]) -> Array:
        """Return the hidden states after `inputs`, which end in the previous ones, shape `[batch_size, size]`."""
        hidden_states = inputs[:, -self._size :]
        input_gates = self.compute_outputs(inputs[:, : -self._size])
        return step_gru(self.ops, input_gates, self._recurrent_layer(hidden_states), hidden_states)


class TableBackend(_StoredBackend):
    """The `Backend` of a stored Q-table."""

    def __init__(self, weights: Mapping[str, Array], io_spec: NetworkIOSpec, bins: Bins) -> None:
        self._indexer = TableIndexer(bins, io_spec)
        super().__init__(weights, {"values": (self._indexer.row_count, io_spec.output_size)})

    def compute_outputs(self, observations: Array) -> Array:
        return self._weights["values"][
            self._indexer.compute_row_indices(self.ops, np.asarray(observations, np.float32))
        ]
