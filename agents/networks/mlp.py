"""The PyTorch parameters of a multilayer perceptron."""

from collections.abc import Callable

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn import functional

from arena.agents.networks.array_ops import Array
from arena.agents.networks.base import Network
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.custom import NetworkFactory, apply_custom_network, build_custom_network
from arena.agents.networks.forward import MlpLayers, make_mlp_architecture, run_mlp
from arena.agents.networks.images import ConvArchitecture, encode_images, make_stack_indices
from arena.agents.networks.torch_ops import TORCH_OPS
from arena.agents.networks.window import Window
from arena.runtime.space_encoder import NetworkIOSpec

type HeadType = Callable[[int, int], nn.Module]

_CPU_HAS_BFLOAT16 = bool(get_host_cpu_features().get("avx512bf16"))  # Without it, bfloat16 is ten times slower.


class _ReluLinear(nn.Linear):
    """A linear layer and a ReLU.

    Attributes:
        use_bfloat16: Whether to compute in bfloat16 where the device supports it.
        is_last: Whether to convert a bfloat16 result back to float32.
    """

    use_bfloat16 = False
    is_last = False

    def forward(self, input: Tensor) -> Tensor:
        if self.use_bfloat16 and (input.is_cuda or _CPU_HAS_BFLOAT16):
            outputs = functional.linear(input.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).relu_()
            return outputs.float() if self.is_last else outputs
        return functional.linear(input, self.weight, self.bias).relu_()


class _ImageEncoder(nn.Module):
    """The convolutions of `architecture`. `layers` is a `state_dict` key."""

    def __init__(self, architecture: ConvArchitecture) -> None:
        super().__init__()
        self._architecture = architecture
        self.layers = nn.ModuleList()
        for size in architecture.layers:
            layer = nn.Conv2d(size.input_channels, size.output_channels, size.kernel_size, size.stride, size.padding)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            self.layers.append(layer)

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = encode_images(TORCH_OPS, self._architecture, self._convolve_images, inputs)
        return features

    def _convolve_images(self, images: Tensor) -> Tensor:
        for layer in self.layers:
            images = layer(images).relu_()
        return images


class MlpNetwork(Network):
    """Hidden layers and a head. A user's module replaces the hidden layers, and the head too if its outputs fit.

    The attribute names `own` (the user's module), `conv`, `patches`, `hidden` and `head` are stored `state_dict` keys.
    """

    input_scale: Tensor | None
    patch_indices: Tensor | None
    stack_indices: Tensor | None
    center_indices: Tensor | None
    crop_indices: Tensor | None

    def __init__(
        self,
        config: NetworkConfig,
        io_spec: NetworkIOSpec,
        custom_factory: NetworkFactory | None,
        output_size: int,
        head_type: HeadType = nn.Linear,
        action_size: int = 0,
    ) -> None:
        """With `action_size`, an action is appended to the inputs, and `custom_factory` is ignored."""
        super().__init__()
        self._is_residual = config.is_residual
        self.own: nn.Module | None = None
        custom_output_size = None
        stack_indices = None
        if custom_factory and not action_size:
            module_spec = io_spec
            if io_spec.has_memory:  # The module receives the whole stack as one observation.
                indices = make_stack_indices(io_spec)
                module_spec = io_spec.model_copy(update={"shape": indices.shape})
                stack_indices = np.r_[indices.ravel(), io_spec.stack_size : io_spec.input_size]
            self.own, self._custom_input_shape, custom_output_size = build_custom_network(
                custom_factory, module_spec, config.network_name
            )
        architecture = make_mlp_architecture(config, io_spec, output_size, action_size, custom_output_size)
        window = architecture.window
        self._board_size = io_spec.observation_size
        for name, array in (
            ("input_scale", architecture.input_scale),
            ("patch_indices", architecture.patch_indices),
            ("stack_indices", stack_indices),
            ("center_indices", window and window.center_indices),
            ("crop_indices", window and window.crop_indices),
        ):
            self.register_buffer(name, None if array is None else torch.from_numpy(array), persistent=False)
        self.conv = _ImageEncoder(architecture.conv) if architecture.conv else None
        self.patches = None
        if architecture.patch_indices is not None:
            patch_layer = _ReluLinear(architecture.patch_indices.shape[1], config.patch_features)
            self.patches = nn.ModuleDict({"layer": patch_layer})
        self._hidden_layers = [_ReluLinear(*size) for size in architecture.hidden]  # Faster than a `ModuleList`.
        self.hidden = nn.ModuleList(self._hidden_layers)
        # The first layer and the head stay in float32: bfloat16 would blur the inputs and the gaps between actions.
        for layer in self._hidden_layers[1:]:
            layer.use_bfloat16 = config.bfloat16
            layer.is_last = layer is self._hidden_layers[-1]
        needs_head = custom_output_size != output_size or head_type is not nn.Linear
        self.head = head_type(*architecture.head) if needs_head else nn.Identity()

    def _initialise_kaiming(self) -> None:
        """PyTorch's default initialisation shrinks the signal at every layer."""
        for layer in self._hidden_layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def _initialise_near_zero(self) -> None:
        """A random initial function is never fully unlearned, and would dominate the small gaps between actions."""
        for layer in (*self._hidden_layers[:1], self.head):
            for parameter in layer.parameters():
                parameter.data *= 0.1

    def compute_outputs(self, observations: Array, actions: Array | None = None) -> Tensor:
        device = self._hidden_layers[0].weight.device if self._hidden_layers else next(self.parameters()).device
        is_tensor = isinstance(observations, Tensor)
        inputs = observations.to(device) if is_tensor else torch.as_tensor(observations, device=device)
        if actions is not None:
            actions = torch.as_tensor(actions, dtype=torch.float32, device=device).flatten(1)
        custom_network = None if self.own is None else self._apply_custom_network
        patch_layer = self.patches["layer"] if self.patches else None
        layers = MlpLayers(
            self.input_scale,
            custom_network,
            self.patch_indices,
            patch_layer,
            self._hidden_layers,
            self.head,
            self.conv,
            self._is_residual,
            None if self.crop_indices is None else Window(self.center_indices, self.crop_indices, self._board_size),
        )
        outputs: Tensor = run_mlp(self.ops, layers, inputs, actions)
        return outputs

    def _apply_custom_network(self, inputs: Tensor) -> Tensor:
        assert self.own is not None
        if self.stack_indices is not None:
            inputs = inputs.index_select(1, self.stack_indices)
        return apply_custom_network(self.own, inputs, self._custom_input_shape, self.training)
