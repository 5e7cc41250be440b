"""Makes the methods of `Rng` available in compiled code. `Rng`'s own module does not import Numba."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba.extending

from arena.game_compiler.rng import Rng
from arena.jit.rng import fold_in


@functools.cache
def register_rng_methods() -> None:
    for method in (Rng.random, Rng.integers, Rng.uniform, Rng.normal, Rng.choice, Rng.shuffle):
        _register_method(method)


def _register_method(method: Any) -> None:
    implementation = FunctionType(method.__code__, method.__globals__ | {"fold_in": fold_in}, None, method.__defaults__)

    @functools.wraps(implementation)  # Numba requires the same signature.
    def select_implementation(self: Any, *_: object, **__: object) -> Callable[..., object] | None:
        return implementation if self.instance_class is Rng else None

    options = {"forceinline": True, "error_model": "numpy"}
    overload_method: Any = numba.extending.overload_method  # Its stub omits `jit_options`.
    overload = overload_method(numba.types.BaseNamedTuple, method.__name__, jit_options=options)
    overload(select_implementation)
