"""Read and validate the declarations of a `CompiledGame` under given settings."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from arena.errors import ArenaError
from arena.game import MAX_SIDES, Game
from arena.settings import Settings

MAX_ACTIONS = 65_536
MAX_ARRAY_SIZE = 1 << 20  # Of a state or an observation.
_MAX_ENDING_REASONS = 127
_DTYPES = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64")

RULE_PARAMETERS = {
    "reset": ("state", "rng"),
    "get_current_side": ("state",),
    "is_eliminated": ("state", "side"),
    "write_action_mask": ("state", "side", "mask"),
    "write_observation": ("state", "side", "observation"),
    "step": ("state", "actions", "rewards", "rng"),
}
"""The parameters of each compiled function. Any of them may take `rules` after these."""
_PYTHON_PARAMETERS = {
    "render": ("state",),
    "get_action_name": ("action",),
    "list_symmetries": ("observation", "policy"),
}
_REQUIRED_FUNCTIONS = ("reset", "write_observation", "step")


class GameFunction(NamedTuple):
    """One of a game's functions, and whether its last parameter is `rules`."""

    function: Callable[..., Any]
    takes_rules: bool


@dataclass(frozen=True)
class GameDefinition:
    """The declarations of a `CompiledGame`, evaluated for `rules`. `functions` has only those that it defines."""

    name: str
    rules: Settings
    side_count: int
    action_count: int
    state_size: int
    state_dtype: np.dtype[Any]
    observation_space: Box
    ending_reasons: tuple[str, ...]
    functions: Mapping[str, GameFunction]

    def call_function(self, name: str, *arguments: object) -> Any:
        """Call one of `functions` as plain Python, with `rules` after `arguments` if it takes that."""
        function, takes_rules = self.functions[name]
        return function(*arguments, self.rules) if takes_rules else function(*arguments)


def read_definition(game: Game, rules: Settings) -> GameDefinition:
    """Return the definition of a `CompiledGame`.

    Raises:
        ArenaError: A declaration is missing or invalid.
    """
    name = game.name or type(game).__name__
    observation_space = _read_value(game, "observation_space", rules)
    if not isinstance(observation_space, Box) or not 0 < math.prod(observation_space.shape) <= MAX_ARRAY_SIZE:
        raise ArenaError(
            f"observation_space of {name} must be a gymnasium.spaces.Box of 1 to {MAX_ARRAY_SIZE:,} elements, "
            f"not {observation_space!r}"
        )
    state_dtype = np.dtype(inspect.getattr_static(game, "state_dtype"))
    for label, dtype in (("state_dtype", state_dtype), ("the dtype of observation_space", observation_space.dtype)):
        if str(dtype) not in _DTYPES:
            raise ArenaError(f"{label} of {name} must be one of {', '.join(_DTYPES)}, not {dtype}")
    ending_reasons = _read_value(game, "ending_reasons", rules)
    if isinstance(ending_reasons, str) or len(ending_reasons) > _MAX_ENDING_REASONS:
        raise ArenaError(f"ending_reasons of {name} must be a tuple of at most {_MAX_ENDING_REASONS} strings")
    functions = {
        function_name: _read_function(game, function_name, parameters)
        for function_name, parameters in (RULE_PARAMETERS | _PYTHON_PARAMETERS).items()
        if function_name in _REQUIRED_FUNCTIONS or getattr(game, function_name, None) is not None
    }
    return GameDefinition(
        name=name,
        rules=rules,
        side_count=_read_count(game, "side_count", rules, 2, MAX_SIDES),
        action_count=_read_count(game, "action_count", rules, 1, MAX_ACTIONS),
        state_size=_read_count(game, "state_size", rules, 1, MAX_ARRAY_SIZE),
        state_dtype=state_dtype,
        observation_space=observation_space,
        ending_reasons=tuple(ending_reasons),
        functions=functions,
    )


def _get_attribute(game: Game, name: str) -> Any:
    """Return an attribute of `game`. A function is not bound, since the rules take no `self`."""
    owner = type(game) if name == "side_count" else game  # A loaded game has the count for its own settings.
    if (value := inspect.getattr_static(owner, name, None)) is None:
        raise ArenaError(f"{game.name or type(game).__name__} is a CompiledGame, so it must define `{name}`")
    return value.__func__ if isinstance(value, staticmethod) else value


def _read_value(game: Game, name: str, rules: Settings) -> Any:
    value = _get_attribute(game, name)
    return value(rules) if inspect.isfunction(value) else value


def _read_count(game: Game, name: str, rules: Settings, minimum: int, maximum: int) -> int:
    count = _read_value(game, name, rules)
    if not isinstance(count, int | np.integer) or not minimum <= count <= maximum:
        game_name = game.name or type(game).__name__
        raise ArenaError(f"{name} of {game_name} must be an integer from {minimum} to {maximum:,}, not {count!r}")
    return int(count)


def _read_function(game: Game, name: str, parameters: tuple[str, ...]) -> GameFunction:
    function = _get_attribute(game, name)
    function = getattr(function, "py_func", function)  # It may be decorated with `numba.njit`.
    expected = f"{name} of {game.name or type(game).__name__} must be a function of ({', '.join(parameters)})"
    if not inspect.isfunction(function):
        raise ArenaError(f"{expected}, not {function!r}")
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    if names[:1] == ("self",) or len(names) - len(parameters) not in (0, 1) or "rules" in names[: len(parameters)]:
        raise ArenaError(
            f"{expected} and optionally `rules`, with no `self`, but it takes ({', '.join(names)}) "
            f"({Path(code.co_filename).name}, line {code.co_firstlineno})"
        )
    return GameFunction(function, takes_rules=len(names) > len(parameters))
