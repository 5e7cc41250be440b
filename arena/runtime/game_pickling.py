"""Pickling a game for a player's process, which may be unable to read or import the files of a user's game."""

import contextlib
import functools
import io
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from arena.game import Game
from arena.user_code.tracebacks import is_installed_path

GENERATOR_FACTORIES: dict[type, Callable[[int], object]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: lambda seed: np.random.RandomState(seed >> 31),
    np.random.BitGenerator: np.random.PCG64,
    np.random.SeedSequence: np.random.SeedSequence,
    random.Random: random.Random,
}
"""For each type of random generator, a function that creates one from a 63-bit seed."""
GENERATOR_TYPES = tuple(GENERATOR_FACTORIES)

_CACHED_FUNCTION_TYPE = type(functools.cache(print))


def get_generator_type(generator: object) -> type:
    """Return the one of `GENERATOR_TYPES` of which `generator` is an instance."""
    return next(base for base in GENERATOR_TYPES if isinstance(generator, base))


def pickle_with_code(game: Game, value: object) -> bytes:
    """Pickle `value`, with the user's code of `game` by value, and without the state of any random generator."""
    buffer = io.BytesIO()
    with contextlib.ExitStack() as stack:
        for module in _list_user_modules(game):
            is_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            if sys.modules.get(module.__name__) is module and not is_registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _GamePickler(buffer).dump(value)
    return buffer.getvalue()


@functools.lru_cache(maxsize=4)
def _list_user_modules(game: Game) -> list[ModuleType]:
    """Return the modules of a user's game that are in `sys.modules`. cloudpickle copies any others by default."""
    paths = {str(path) for path in (*game.input_files.list_paths(), game.source.file) if path}
    paths = {path for path in paths if not is_installed_path(path)}
    modules = list(sys.modules.values())
    return [module for module in modules if type(module) is ModuleType and vars(module).get("__file__") in paths]


class _GamePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Game) and "source" in vars(value) and value.source.is_user_code:
            return object.__reduce_ex__(value, self.proto)  # `Game` would pickle only its source.
        if isinstance(value, GENERATOR_TYPES):
            return _create_generator, (get_generator_type(value),)
        if type(value) is _CACHED_FUNCTION_TYPE:  # pickle would import it by name.
            return _cache_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _create_generator(generator_type: type) -> object:
    return GENERATOR_FACTORIES[generator_type](0)


def _cache_function(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)
