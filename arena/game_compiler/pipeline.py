"""Numba's pipeline for a game's rules: indices are checked, and an exception carries the line that raised it."""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core.callconv import CPUCallConv, PythonErrorModel
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.cpu import CPUContext
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

# `_nrt` enables allocation and reference counting.
LOOP_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = LOOP_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_RULE_OPTIONS: dict[str, Any] = _INLINE_OPTIONS | {"error_model": "python", "_nrt": True, "boundscheck": True}


class _LocatingCallConv(CPUCallConv):
    def return_user_exc(
        self, builder: ir.IRBuilder, exc: object, exc_args: object = None, loc: object = None, func_name: object = None
    ) -> None:
        location = loc or getattr(builder, "source_location", None)
        super().return_user_exc(builder, exc, exc_args, location, func_name or "rule")  # type: ignore[no-untyped-call]


class _LocatingContext(CPUContext):
    @property
    def call_conv(self) -> CPUCallConv:
        return _LocatingCallConv(self)  # type: ignore[no-untyped-call]


class _LocatingLower(Lower):
    """Adds the current line to the errors of bounds checks and divisions, which Numba raises with no location."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)  # type: ignore[no-untyped-call]
        self.context.__class__ = _LocatingContext  # Each `Lower` has its own copy of the context.
        self.context.error_model = PythonErrorModel(self.context.call_conv)

    def lower_inst(self, inst: Any) -> None:
        self.builder.source_location = inst.loc
        super().lower_inst(inst)  # type: ignore[no-untyped-call]


@register_pass(mutates_CFG=True, analysis_only=False)
class _LocatingLowering(NativeLowering):
    _name = "arena_locating_lowering"

    @property
    def lowering_class(self) -> type[Lower]:
        return _LocatingLower


class _RulesCompiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_LocatingLowering if compiler_pass is NativeLowering else compiler_pass, description)
            for compiler_pass, description in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


def compile_rule(function: Callable[..., Any]) -> Any:
    """Return a dispatcher that compiles a user's `function` when compiled code first calls it. It may allocate."""
    return numba.njit(pipeline_class=_RulesCompiler, **_RULE_OPTIONS)(function)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile one of the arena's own functions for compiled callers. It has no bounds checks, and cannot allocate."""
    return cast(F, numba.njit(**_INLINE_OPTIONS)(function))
