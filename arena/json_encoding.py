"""Encode values as standard JSON (RFC 8259), which has no NaN or Infinity."""

import json
import re
from collections import deque
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

OVERFLOWING_LITERAL = "1e999"
"""A JSON number that Python and JavaScript read back as infinity."""
FLOAT32_MAX_LITERAL = "3.4028234663852886e+38"
"""The largest JSON number that every parser can read into either floating-point type."""

_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|(-?)(Infinity|NaN)')


def encode_json(value: object, *, infinity: str | None = None, **options: Any) -> str:
    """Return `value` as JSON, with null for NaN.

    NumPy values become numbers and lists, bytes become lists of integers, and sets become sorted lists. Any other
    value or key that JSON has no type for becomes its `str`.

    Args:
        value: What to encode.
        infinity: The number literal that replaces infinity, whose sign is kept. Defaults to null.
        **options: Formatting arguments of `json.dumps`.
    """
    try:
        text = json.dumps(value, default=_convert_value, **options)
    except TypeError:  # `json` does not call `default` for keys.
        text = json.dumps(_convert_keys(value), **options)
    if "NaN" not in text and "Infinity" not in text:
        return text

    def replace_constant(match: re.Match[str]) -> str:
        sign, constant = match.groups()
        if not constant:
            return match[0]
        return sign + infinity if infinity and constant == "Infinity" else "null"

    return _STRING_OR_CONSTANT.sub(replace_constant, text)


def _convert_value(value: object) -> object:
    if isinstance(value, np.floating):  # `tolist` returns a longdouble unchanged.
        return float(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):  # The order of iteration would depend on the process's hash seed.
        return sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    return list(value) if isinstance(value, bytes | bytearray | deque | range) else str(value)


def _convert_keys(value: object) -> object:
    """Return `value` in JSON's own types at every depth, keys included."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {_convert_key(key): _convert_keys(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_keys(item) for item in value]
    return _convert_keys(_convert_value(value))


def _convert_key(key: object) -> object:
    if isinstance(key, tuple):
        return str(tuple(map(_convert_key, key)))
    key = key.item() if isinstance(key, np.generic) else key
    return key if key is None or isinstance(key, str | int | float) else str(key)
