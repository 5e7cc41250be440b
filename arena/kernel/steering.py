"""Makes a game's one steering law callable from Python, from built-in scripts and from users' compiled players."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy.typing import ArrayLike

from arena.errors import ArenaError
from arena.jit.cache import get_source_directory
from arena.jit.decorators import cached_jit, f32
from arena.jit.struct_layout import Floats, Indices, get_tuple_class, read_struct
from arena.kernel.flight_view import get_view_data, get_view_fields
from arena.kernel.vec3 import UP, Vec
from arena.view import View

type SteerFunction = Callable[[View, Any], Any]
"""A game's public `steer(view, point)`."""


class SteeringSignature(NamedTuple):
    """What the player compiler must know to compile a call of a game's `steer`.

    Attributes:
        fields_type: The struct of the game's view fields.
        action_type: The type that `steer` returns for one game.
        excluded_role_index: A role for which `steer` raises an error.
    """

    fields_type: type
    action_type: type[int]
    excluded_role_index: int | None


STEERING_SIGNATURES: dict[SteerFunction, SteeringSignature] = {}


def register_steering_law[Fields](
    steer: SteerFunction,
    law: Callable[[Fields, Vec, int], int],
    view_prototype: Fields,
    action_type: type[int] = int,
    excluded_role_index: int | None = None,
) -> Callable[[View, ArrayLike], int | Indices]:
    """Make a call of `steer` in compiled code run `law`.

    Args:
        steer: The game's public function.
        law: Its compiled implementation: (view fields, point, role_index) -> action.
        view_prototype: The prototype of the game's view fields.
        action_type: The type that `steer` returns for one game.
        excluded_role_index: A role for which `steer` raises an error.

    Returns:
        The function that applies `law` to a view in Python.
    """
    STEERING_SIGNATURES[steer] = SteeringSignature(type(view_prototype), action_type, excluded_role_index)

    def steer_batch(view_fields: Floats, points: Floats, role_index: int, actions: Indices) -> None:
        for index in range(len(view_fields)):
            fields = read_struct(view_prototype, view_fields, index * view_fields.shape[1], 1)
            actions[index] = law(fields, read_struct(UP, points, 3 * index, 1), role_index)

    kernel = cached_jit(steer_batch, variant=law.__module__, dependencies=[get_source_directory(law)])

    @overload(steer)
    def overload_steer(view, point):  # type: ignore[no-untyped-def]
        role_index = getattr(get_tuple_class(view), "role_index", None)  # Only a compiled player's view has it.
        if role_index is None:
            return None
        return lambda view, point: law(view, Vec(f32(point[0]), f32(point[1]), f32(point[2])), role_index)

    def apply_law(view: View, point: ArrayLike) -> int | Indices:
        view_fields, is_batched = get_view_fields(view)
        points = np.empty((len(view_fields), 3), np.float32)
        actions = np.empty(len(view_fields), np.int64)
        shape = point.shape if type(point) is np.ndarray else np.shape(point)
        if shape not in ((3,), points.shape):
            raise ArenaError(f"steer takes a position (x, y, z), or one for each game, not shape {shape}")
        points[:] = point
        kernel(view_fields, points, get_view_data(view).role_index, actions)
        return actions if is_batched else actions.item()

    return apply_law
