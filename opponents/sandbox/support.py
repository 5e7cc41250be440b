"""Whether this system can enforce the sandbox. Most other modules of this package can be imported only if so."""

import importlib
import os
import platform
import sys

from arena.errors import ArenaError

ABI_CAP_VARIABLE = "ARENA_LANDLOCK_ABI"
"""Caps the Landlock ABI version, so that the confinement of an older kernel can be tested."""
_ARCHITECTURES = ("x86_64", "aarch64")


def require_landlock_abi() -> int:
    """Return the Landlock ABI version to use, which is at least 1.

    Raises:
        ArenaError: If this system cannot confine files and the network.
    """
    if sys.platform != "linux" or platform.machine() not in _ARCHITECTURES:
        raise make_unsupported_error("the sandbox needs Linux on x86-64 or ARM64")
    import landlockpy

    try:
        abi = landlockpy.abi_version()
    except OSError:
        abi = 0
    if (cap := os.environ.get(ABI_CAP_VARIABLE, "")).isdecimal():
        abi = min(abi, int(cap))
    if abi < 1:
        raise make_unsupported_error("the sandbox needs Linux 5.13 or later, with Landlock enabled")
    try:
        importlib.import_module("pyseccomp")
    except RuntimeError:
        raise make_unsupported_error("the sandbox needs the system library libseccomp") from None
    return abi


def make_unsupported_error(reason: str) -> ArenaError:
    return ArenaError(
        f"this system cannot confine players: {reason}. Pass --no-sandbox to run their code with your permissions"
    )
