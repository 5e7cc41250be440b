"""Expanding a study's grids into arms, and dividing an arm's budget among its stages."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from arena.errors import ArenaError
from arena.game import Game
from arena.settings import Settings, define_setting, normalise_keys

STAGES_KEY = "stages"
MAX_RUNS = 128
_LIST_VALUED_SETTINGS = ("opponent", "league", "yardstick", "hidden")

KeyPath = tuple[str | int, ...]
"""The keys that lead from an arm's table to one of its values."""


class _StageBudget(Settings):
    steps: int | None = define_setting(None, "decisions in this stage", 1)


def expand_grid(name: str, table: dict[str, Any], game: Game) -> dict[str, dict[str, Any]]:
    """Return one arm for each combination of the listed values, named after that combination."""
    axes = dict(_find_axes(table, (), game.list_settings()))
    if empty_axes := [key_path for key_path, values in axes.items() if not values]:
        raise ArenaError(f"{empty_axes[0][-1]} is an empty list")
    arms: dict[str, dict[str, Any]] = {}
    for values in itertools.islice(itertools.product(*axes.values()), MAX_RUNS + 1):
        arm = table
        labels = []
        for key_path, value in zip(axes, values, strict=True):
            arm = _replace_value(arm, key_path, value)
            labels.append(f"{key_path[-1]} {_format_value(value)}")
        if (arm_name := f"{name} ({', '.join(labels)})" if labels else name) in arms:
            raise ArenaError(f"a value is listed twice, so two arms would be {arm_name}")
        arms[arm_name] = arm
    return arms


def list_stages(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tables of an arm's stages. An arm without stages has a single empty one."""
    stages = table.get(STAGES_KEY, [{}])
    if not stages or not isinstance(stages, list | tuple) or not all(isinstance(stage, dict) for stage in stages):
        raise ArenaError(f"{STAGES_KEY} should be a list of tables, each begun by [[arms.NAME.{STAGES_KEY}]]")
    return [normalise_keys(stage) for stage in stages]


def allocate_steps(stages: list[dict[str, Any]], steps: int) -> list[float]:
    """Return each stage's fraction of `steps`. Stages that specify no steps divide the remainder evenly."""
    step_counts = [_StageBudget.from_mapping({"steps": stage.get("steps")}).steps for stage in stages]
    allocated_steps = sum(filter(None, step_counts))
    unallocated_count = step_counts.count(None)
    if allocated_steps >= steps if unallocated_count else allocated_steps != steps:
        raise ArenaError(f"its stages take {allocated_steps:,.0f} steps, and every run has {steps:,} in all")
    return [(count or (steps - allocated_steps) / unallocated_count) / steps for count in step_counts]


def _find_axes(
    table: Mapping[str, Any], parent_path: KeyPath, defaults: Mapping[str, Any]
) -> Iterator[tuple[KeyPath, list[Any]]]:
    """Yield each grid axis. A setting whose value is itself a list, such as `opponent`, needs a list of lists."""
    is_game_setting = parent_path[-1:] == ("set",)
    for key, value in table.items():
        key_path = (*parent_path, key)
        normalised_key = key.lower().replace("-", "_")
        if normalised_key == "set" and isinstance(value, dict) and not is_game_setting:
            yield from _find_axes(value, (*parent_path, key), defaults)
        elif normalised_key == STAGES_KEY and not parent_path:
            for stage_index, stage in enumerate(value if isinstance(value, list) else ()):
                yield from _find_axes(stage, (*key_path, stage_index), defaults) if isinstance(stage, dict) else ()
        elif isinstance(value, list) and normalised_key != "set":
            is_list_valued = normalised_key in _LIST_VALUED_SETTINGS
            if is_game_setting:
                is_list_valued = not isinstance(defaults.get(key, defaults.get(normalised_key)), int | float | str)
            is_nested = any(
                isinstance(item, list) or (normalised_key == "hidden" and "x" in str(item)) for item in value
            )
            if is_nested or not is_list_valued:
                yield key_path, value


def _replace_value(table: Any, key_path: KeyPath, value: Any) -> Any:
    """Return a copy of `table` with `value` at `key_path`."""
    if not key_path:
        return value
    copy = table.copy()
    copy[key_path[0]] = _replace_value(table[key_path[0]], key_path[1:], value)
    return copy


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ("x" if all(isinstance(item, int) for item in value) else "+").join(map(_format_value, value))
    if isinstance(value, str):
        return Path(value).name
    return f"{value:g}" if isinstance(value, float) else str(value).lower()
