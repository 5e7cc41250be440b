"""What the loops of built-in scripts and of users' functions share: their interface, and the view that they pass."""

import collections
import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import Signature
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.jit.decorators import CodegenContext, IntrinsicDefinition, intrinsic
from arena.jit.struct_layout import Indices
from arena.kernel.flight_view import ViewData

NO_UNIFORM_SAMPLES = np.zeros(0, np.float32)


class PlayerFunction:
    """A player's function `act(view)` or `act(view, state=N)`, with its signature validated.

    Attributes:
        has_state: Whether it takes a state, and returns `action, state`.
        initial_state: The state at a game's first decision.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise ArenaError(
                f"@arena.compiled takes a function `act(view)` or `act(view, state=0)`, not a {type(function).__name__}"
            )
        parameters = list(inspect.signature(function, annotation_format=Format.STRING).parameters.values())
        self.function = function
        self.has_state = len(parameters) == 2
        self.initial_state = parameters[1].default if self.has_state else 0
        if len(parameters) not in (1, 2) or not isinstance(self.initial_state, int | float):
            raise ArenaError(f"a compiled {function.__name__} takes (view), or (view, state=N) with a number for N")


class PlayerStates(NamedTuple):
    """A player's state in each slot.

    Attributes:
        scalars: Each state as a `Scalar`, shape `[slot_count, 2]`. It is OPAQUE before a game's first decision.
        objects: The states that no `Scalar` represents, by slot.
    """

    scalars: NDArray[np.float64]
    objects: dict[int, object]


class DecisionLoop(Protocol):
    """The machine code that calls a player's function for each game of a view."""

    def select_actions(self, view_data: ViewData, states: PlayerStates, actions: Indices) -> dict[int, Exception]:
        """Fill `actions`, shape `[game_count]`, and return the exception of each game that raised one, by index."""


@functools.cache
def make_view_class(fields_type: Any, role_index: int, extra_fields: tuple[str, ...] = ()) -> Any:
    """Return the named tuple class of a compiled function's view: `fields_type`, rules, chance and `extra_fields`."""
    make_class: Any = collections.namedtuple
    view_class = make_class("View", [*fields_type._fields, "rules", "chance", *extra_fields])
    view_class.role_index = role_index  # `steer` is specialized on these two.
    view_class.fields_type = fields_type
    return view_class


def make_view_constructor(view_class: type) -> Callable[[Any, tuple[object, ...]], Any]:
    """Return a function for compiled code that concatenates two tuples into an instance of `view_class`."""

    @intrinsic
    def concatenate(_: object, head: Any, tail: Any) -> IntrinsicDefinition:
        source_types = [*head, *tail]
        view_type = types.NamedTuple([types.unliteral(source_type) for source_type in source_types], view_class)

        def generate(
            context: CodegenContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
        ) -> ir.Value:
            sources = [field for argument in arguments for field in cgutils.unpack_tuple(builder, argument)]
            fields = [
                context.cast(builder, source, source_type, field_type)
                for source, source_type, field_type in zip(sources, source_types, view_type, strict=True)
            ]
            return impl_ret_borrowed(context, builder, view_type, context.make_tuple(builder, view_type, fields))

        return view_type(head, tail), generate

    return concatenate  # type: ignore[no-any-return]
