import json
import math

import numpy as np
import pytest

from arena.file_io import read_versioned_json, write_versioned_json
from arena.json_encoding import FLOAT32_MAX_LITERAL, encode_json
from arena.settings import KeywordSettings


def parse_strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_encode_json_with_non_finite_numbers_replaces_only_numbers():
    value = {'a "NaN" \\': np.float32([np.inf, -np.inf, np.nan, 0.5]), "Infinity": (np.longdouble("inf"),)}
    largest = float(np.finfo(np.float32).max)
    expected = {'a "NaN" \\': [largest, -largest, None, 0.5], "Infinity": [largest]}
    assert parse_strictly(encode_json(value, infinity=FLOAT32_MAX_LITERAL)) == expected
    assert parse_strictly(encode_json([math.inf, -math.inf])) == [None, None]


def test_encode_json_with_other_types_converts_keys_and_values():
    value = {np.int64(3): b"\x00\xff", (1, np.int8(2)): {10, 9}, "nested": [{np.bool(True): np.float16("nan")}]}
    assert parse_strictly(encode_json(value)) == {"3": [0, 255], "(1, 2)": [9, 10], "nested": [{"true": None}]}


def test_write_versioned_json_with_infinite_setting_round_trips(tmp_path):
    path = tmp_path / "run.json"
    write_versioned_json(path, 1, KeywordSettings.from_mapping({"limit": -math.inf}).model_dump(mode="json"))
    assert parse_strictly(path.read_text()) == read_versioned_json(path, 1) == {"format": 1, "limit": -math.inf}
