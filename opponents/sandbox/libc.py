"""Calling the C library, for the system calls that the `os` module lacks."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)


def call_libc(function_name: str, *arguments: object) -> int:
    """Return the function's result. Raises OSError if that is -1."""
    values = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function_name)(*values)
    if result == -1:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"{function_name}: {os.strerror(error_number)}")
    return result
