"""Validation of PyTorch device names."""

import re

from arena.errors import ArenaError, make_unknown_name_error


def check_device(device: str) -> None:
    """Raise ArenaError unless `device` is "cpu" or a CUDA device that is available."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise make_unknown_name_error("device", device, ("cpu", "cuda"))
    if device != "cpu":
        import torch

        if int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
            cause = "this PyTorch was built without CUDA" if torch.version.cuda is None else "PyTorch finds no such GPU"
            raise ArenaError(f"there is no GPU for device {device!r}: {cause}; use the device cpu")
