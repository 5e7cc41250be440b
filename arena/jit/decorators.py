"""Decorators that compile functions with Numba, in reproducible float32 arithmetic."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core.typing.templates import Signature

from arena import chance
from arena.jit.cache import GENERATED_FUNCTION_PREFIX, enable_cache

type CodegenContext = Any
"""Numba's target context, which has no type annotations."""
type Codegen = Callable[[CodegenContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]
type IntrinsicDefinition = tuple[Signature, Codegen]
"""What a function that is decorated with `intrinsic` returns."""

f32 = cast(Callable[[float], float], np.float32)
intrinsic = cast(Callable[[Callable[..., IntrinsicDefinition]], Any], numba.extending.intrinsic)
CUDA_SIMULATED = bool(vars(numba.config)["ENABLE_CUDASIM"])

# Any cached function may inline code from this package, and `rng` compiles a function of `chance`.
_JIT_SOURCES = (Path(__file__).parent, Path(chance.__file__))

# No fastmath, not even fused multiply-add: plain IEEE arithmetic gives the same bits in a SIMD lane, in scalar code and
# on another processor, so a stored game can be replayed anywhere.
# Reference counting (`_nrt`) would keep loops from vectorizing, so it is off, and compiled code cannot allocate.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _convert_to_float32(constant: object) -> object:
    if isinstance(constant, tuple):
        return tuple(map(_convert_to_float32, constant))
    return np.float32(constant) if isinstance(constant, float) else constant


def _make_dispatcher(function: Any, **options: Any) -> object:
    # Numba types `0.5` as a float64, which would promote every operand and halve the vector width.
    function.__code__ = function.__code__.replace(co_consts=_convert_to_float32(function.__code__.co_consts))
    return numba.njit(**_OPTIONS | options)(function)


def inline_jit[F: Callable[..., object]](function: F) -> F:
    """Compile `function` for compiled callers only, which inline it. Its float literals become float32, in place."""
    return cast(F, _make_dispatcher(function, forceinline=True, no_cpython_wrapper=True))


def cached_jit[F: Callable[..., object]](function: F, *, variant: str = "", dependencies: Sequence[Path] = ()) -> F:
    """Compile `function` for Python callers, and cache its machine code on disk.

    Args:
        function: It cannot allocate. Its float literals become float32, in place.
        variant: For a closure, a name that distinguishes it from other closures of the same code.
        dependencies: Every directory from which it inlines code, except its own and this package's. An edit to a file
            in any of them invalidates the machine code. A directory does not include its subdirectories.
    """
    function.__qualname__ = f"{function.__name__}_{variant}" if variant else function.__name__
    dispatcher = _make_dispatcher(function)
    enable_cache(dispatcher, [*_JIT_SOURCES, *dependencies])
    return cast(F, dispatcher)


def cached_generated_jit[F: Callable[..., object]](function: F, *, key: str, dependencies: Sequence[Path]) -> F:
    """Compile and cache a closure that was generated around a user's code. Unlike with `cached_jit`, it may allocate.

    Args:
        function: The closure. Its float literals become float32, in place.
        key: Identifies all the code and constants that it inlines from outside `dependencies`.
        dependencies: As for `cached_jit`.
    """
    function.__qualname__ = f"{GENERATED_FUNCTION_PREFIX}{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    dispatcher = _make_dispatcher(function, _nrt=True)
    enable_cache(dispatcher, [*_JIT_SOURCES, *dependencies])
    return cast(F, dispatcher)


@intrinsic
def _prefer_wide_vectors(_: object) -> IntrinsicDefinition:
    def generate(context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: object) -> ir.Value:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's `add` rejects this attribute.
        return context.get_dummy_value()

    return numba.types.none(), generate


prefer_wide_vectors: Callable[[], None] = _prefer_wide_vectors
"""Call it first in a vectorized function: on Intel processors LLVM otherwise uses half of each AVX-512 register."""
