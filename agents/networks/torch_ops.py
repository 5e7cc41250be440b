"""The PyTorch implementation of `ArrayOps`."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from arena.agents.networks.array_ops import NUMPY_OPS, Masks


def apply_action_mask(values: Tensor, masks: Masks) -> Tensor:
    """Replace the value of each illegal action with a large negative number."""
    return values if masks is None else values.where(torch.as_tensor(masks, device=values.device), -1e9)


def compute_masked_argmax(values: Tensor, masks: Masks = None) -> Tensor:
    """Return the index of each row's largest legal value, shape `[batch_size]`."""
    if not values.is_cpu:
        return apply_action_mask(values, masks).argmax(1)
    # On a CPU, NumPy is several times faster than PyTorch at this.
    return torch.from_numpy(NUMPY_OPS.compute_masked_argmax(values.detach().numpy(), masks))


class TorchOps:
    """`ArrayOps` on PyTorch tensors."""

    def from_numpy(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array)

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        return array.detach().cpu().numpy()

    def make_constant(self, values: ArrayLike, like: Tensor) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=like.device)

    def concatenate_columns(self, arrays: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(arrays), dim=1)

    def take_columns(self, array: Tensor, indices: Tensor) -> Tensor:
        return array.index_select(1, indices)

    def gather_columns(self, array: Tensor, indices: Tensor) -> Tensor:
        return array.gather(1, indices)

    def amax(self, array: Tensor, axis: int) -> Tensor:
        return array.amax(axis, keepdim=True)

    def tanh(self, array: Tensor) -> Tensor:
        return array.tanh()

    def sigmoid(self, array: Tensor) -> Tensor:
        return array.sigmoid()

    def softmax(self, array: Tensor, axis: int) -> Tensor:
        return array.softmax(axis)

    def apply_action_mask(self, values: Tensor, masks: Masks) -> Tensor:
        return apply_action_mask(values, masks)

    def compute_masked_argmax(self, values: Tensor, masks: Masks) -> Tensor:
        return compute_masked_argmax(values, masks)


TORCH_OPS = TorchOps()
