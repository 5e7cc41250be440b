"""A player's parameters: the `KEY=VALUE` list that follows its name or path."""

import json
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from arena.errors import ArenaError
from arena.settings import format_assignment, parse_value

MAX_PARAMETERS_LENGTH = 4096
_TOML_DELIMITERS = ("[", "{", '"', "'")


class Parameter(NamedTuple):
    """One parameter. Its value is kept as canonical text, so that it is hashable and 1, 1.0 and true all differ."""

    key: str
    value_text: str


type Parameters = tuple[Parameter, ...]
"""Sorted by key."""


def parse_parameters(text: str) -> Parameters:
    """Parse `KEY=VALUE,KEY=VALUE`. Each value is parsed as by `--set`, and may have commas in brackets or quotes.

    Raises:
        ArenaError: If `text` is too long, an assignment is malformed, or a key is repeated.
    """
    if len(text) > MAX_PARAMETERS_LENGTH:
        raise ArenaError(f"a player's parameters have {len(text):,} characters: the limit is {MAX_PARAMETERS_LENGTH:,}")
    parameters: dict[str, Parameter] = {}
    remaining_text: str | None = text
    while remaining_text is not None:
        assignment, remaining_text = _split_first_assignment(remaining_text)
        key, equals, value_text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise ArenaError(
                f"a player's parameter should be KEY=VALUE, not {assignment!r}. "
                'A value with commas is a list, as in [1,2] or ["a","b"], or a quoted string'
            )
        if key in parameters:
            raise ArenaError(f"the parameter {key!r} is given twice")
        parameters[key] = Parameter(key, _format_value(parse_value(value_text)))
    return tuple(sorted(parameters.values()))


def format_parameters(parameters: Parameters) -> str:
    """Return the suffix of a spec that has `parameters`, with its leading comma. It is empty if there are none."""
    return "".join(f",{key}={value_text}" for key, value_text in parameters)


def parse_parameter_values(parameters: Parameters) -> dict[str, Any]:
    """Return the values by key. Each call creates new lists and tables, which the caller may modify."""
    return {key: parse_value(value_text) for key, value_text in parameters}


def parse_keyword_arguments(parameters: Parameters) -> dict[str, Any]:
    """Return the values by Python name, such as `max_depth` for `max-depth`.

    Raises:
        ArenaError: If a key is repeated in two spellings.
    """
    keywords = {key.replace("-", "_"): value for key, value in parse_parameter_values(parameters).items()}
    if len(keywords) < len(parameters):
        raise ArenaError(f"a parameter is given twice, in two spellings, among: {', '.join(dict(parameters))}")
    return keywords


def check_parameter_names(owner: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise ArenaError, with `valid_names`, unless the player `owner` has a parameter for each of `names`."""
    if unknown_names := [repr(name) for name in names if name not in valid_names]:
        choices = f"takes {', '.join(valid_names)}" if valid_names else "takes no parameters"
        raise ArenaError(f"unknown parameter {', '.join(unknown_names)}: {owner} {choices}")


def describe_keywords(keywords: Mapping[str, object]) -> str:
    """Return the scalars of a partial's `keywords` as `format_parameters` would. Other values have no stable text."""
    scalars = {key: value for key, value in keywords.items() if isinstance(value, numbers.Real | str | None)}
    return format_parameters(tuple(Parameter(key, _format_value(scalars[key])) for key in sorted(scalars)))


def _split_first_assignment(text: str) -> tuple[str, str | None]:
    """Return the first assignment, and the text after its comma, or None if it is the last."""
    parts = text.split(",")
    part_count = 1
    first_value_text = parts[0].partition("=")[2].lstrip()
    if first_value_text.startswith(_TOML_DELIMITERS):
        for candidate_count in range(1, len(parts) + 1):
            value_text = ",".join([first_value_text, *parts[1:candidate_count]]).strip()
            if parse_value(value_text) != value_text:  # It is complete TOML, and not a bare word.
                part_count = candidate_count
                break
    return ",".join(parts[:part_count]), ",".join(parts[part_count:]) if part_count < len(parts) else None


def _format_value(value: object) -> str:
    if isinstance(value, str) and ("," in value or value.startswith(_TOML_DELIMITERS)):
        return json.dumps(value, ensure_ascii=False)
    return format_assignment("", value).removeprefix("=")
