"""The `View` of a flight game, in SI units and the world frame, for one game or for a batch."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from arena.descriptions import Description
from arena.errors import ArenaError
from arena.jit.decorators import cached_jit
from arena.jit.rng import fold_in, sample_uniform
from arena.jit.struct_layout import Flag, Floats, Indices, count_leaves, make_prototype
from arena.kernel.cpu_backend import LANE_BUFFER
from arena.kernel.flight_rules import FlightRules
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.mechanics import OBSERVATION_KINDS, RNG_KEY_COLUMN, TICKS_COLUMN, VIEW_FIELDS
from arena.kernel.vec3 import Vec
from arena.view import NO_CLOCK, Clock, Future, ReadOnlyFields, RoleEncoding, View, ViewUnpacker

type Number = Any
"""A float. In a batched view, an array of shape `[game_count]`."""
type Boolean = Any
"""A bool. In a batched view, an array of shape `[game_count]`."""
type Vector = Any
"""East, north and up: an array of shape `[3]`, or `[game_count, 3]` in a batched view. In a kernel, a `Vec`."""
type _PackedView = tuple[bytes, bytes, bytes]
"""The view fields, the uniform samples and the slots."""

_STRUCT_FIELD_TYPES: dict[object, object] = {Number: float, Boolean: Flag, Vector: Vec}
_SINGLETON_ARRAYS = [np.array([index]) for index in range(8)]
_ALL_ROWS = slice(None)


class ViewContext(NamedTuple):
    """What the views of one batch share. It has no reference to the batch, so no view can change a game."""

    game: FlightGameDefinition
    rules: FlightRules
    packed_rules: Floats
    slot_count: int
    simulation_error: str = ""


@cached_jit
def _write_uniform_samples(states: Floats, role_index: int, out: Floats) -> None:
    for index in range(len(states)):
        role_key = fold_in(int(states[index, RNG_KEY_COLUMN]), -1 - role_index)
        out[index] = sample_uniform(role_key, int(states[index, TICKS_COLUMN]), (0.0, 1.0))


class ViewData:
    """The arrays behind one role's view of some games. Each is computed when it is first read.

    Attributes:
        states: A copy of the states, shape `[game_count, state_size]`. It is None in a player's own process, which has
            only the view fields.
        slots: The slot of each game, shape `[game_count]`.
        clocks: The clock of each game. It is empty if no limit applies.
    """

    __slots__ = (
        "_observation",
        "_output_code",
        "_uniform_samples",
        "_view_fields",
        "clocks",
        "context",
        "encoding",
        "role_index",
        "slots",
        "states",
    )

    def __init__(
        self,
        context: ViewContext,
        states: Floats | None,
        slots: Indices,
        role_index: int,
        encoding: RoleEncoding,
        output_code: int = VIEW_FIELDS,
    ) -> None:
        self.context = context
        self.states = states
        self.slots = slots
        self.role_index = role_index
        self.encoding = encoding
        self.clocks: Sequence[Clock] = ()
        self._output_code = output_code
        self._view_fields: Floats | None = None
        self._observation: Floats | None = None
        self._uniform_samples: Floats | None = None

    @classmethod
    def from_view_fields(
        cls,
        context: ViewContext,
        view_fields: Floats,
        uniform_samples: Floats,
        slots: Indices,
        role_index: int,
        encoding: RoleEncoding,
    ) -> Self:
        view_data = cls(context, None, slots, role_index, encoding)
        view_data._view_fields = view_fields
        view_data._uniform_samples = uniform_samples
        return view_data

    def get_view_fields(self) -> Floats:
        """Return the leaves of the view's fields, shape `[game_count, leaf_count]`."""
        if self._view_fields is None:
            self._view_fields = self._compute_output(self._output_code)
        return self._view_fields

    def get_observation(self) -> Floats:
        """Return the observations, shape `[game_count, observation_size]`."""
        if self._observation is None:
            self._observation = self._compute_output(OBSERVATION_KINDS.index(self.encoding.observation))
        return self._observation

    def get_uniform_samples(self) -> Floats:
        """Return `view.chance`, shape `[game_count]`."""
        if self._uniform_samples is None:
            assert self.states is not None
            self._uniform_samples = np.empty(len(self.slots), np.float32)
            _write_uniform_samples(self.states, self.role_index, self._uniform_samples)
        return self._uniform_samples

    def make_view(self) -> View:
        """Return the batched view."""
        return self.context.game.view_type(self, _ALL_ROWS)

    def _compute_output(self, output_code: int) -> Floats:
        game = self.context.game
        packed_rules = self.context.packed_rules
        game_count = len(self.slots)
        out = np.empty((1, game_count, game.mechanics.output_sizes[output_code]), np.float32)
        if self.states is None:
            game.kernels.encode_fields(self.get_view_fields(), self.role_index, output_code, out[0], packed_rules)
        else:
            role_indices = _SINGLETON_ARRAYS[self.role_index]
            output_codes = _SINGLETON_ARRAYS[output_code]
            game.kernels.observe(
                self.states, np.arange(game_count), role_indices, output_codes, out, packed_rules, LANE_BUFFER
            )
        out.setflags(write=False)
        rows: Floats = out[0]
        return rows


def _unpack_view(context: ViewContext, role_index: int, encoding: RoleEncoding, packed: _PackedView) -> View:
    field_bytes, sample_bytes, slot_bytes = packed
    # Numba compiles a separate version for a read-only array, so these are writable wherever a batch's own are.
    slots = np.frombuffer(slot_bytes, np.int64).copy()
    uniform_samples = np.frombuffer(sample_bytes, np.float32).copy()
    view_fields = np.frombuffer(field_bytes, np.float32).reshape(len(slots), -1)
    return ViewData.from_view_fields(context, view_fields, uniform_samples, slots, role_index, encoding).make_view()


class FieldGroup(ReadOnlyFields):
    """A group of fields in a view, such as `me` or `direction`.

    A subclass annotates each field as a `Number`, a `Boolean`, a `Vector` or another group. The annotations define a
    read-only property for each field, and the struct in which kernels hold the group: see `get_struct_type`.
    """

    __slots__ = ("_data", "_first_column", "_row")
    _field_names: ClassVar[tuple[str, ...]] = ()
    _struct_type: ClassVar[Any]

    def __init__(self, view_data: ViewData, row: int | slice, first_column: int = 0) -> None:
        """Expose one `row` of the view fields, or `_ALL_ROWS`, from `first_column`."""
        self._data = view_data
        self._first_column = first_column
        self._row: Any = row

    def __init_subclass__(cls, struct_type: type | None = None, is_abstract: bool = False) -> None:
        """Define the properties. A group that exposes a struct of the world state passes that `struct_type`."""
        if is_abstract:
            return
        annotations = inspect.get_annotations(cls)
        field_types = {
            name: _STRUCT_FIELD_TYPES.get(annotation) or annotation._struct_type
            for name, annotation in annotations.items()
        }
        if struct_type is None:
            struct_type = cast(Any, NamedTuple)(f"{cls.__name__}Fields", field_types.items())
            # Cached machine code refers to the struct by this name.
            struct_type.__module__ = cls.__module__
            struct_type.__qualname__ = f"{cls.__qualname__}._struct_type"
        cls._struct_type = struct_type
        cls._field_names = cls._struct_type._fields
        column = 0
        for name, prototype in zip(cls._field_names, make_prototype(cls._struct_type), strict=True):
            setattr(cls, name, property(_make_getter(annotations[name], column)))
            column += count_leaves(prototype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._field_names)})"

    def list_fields(self) -> dict[str, Any]:
        """Return the fields by name, with a dict for each nested group."""
        values = {name: getattr(self, name) for name in self._field_names}
        return {name: value.list_fields() if isinstance(value, FieldGroup) else value for name, value in values.items()}


def get_struct_type[T: FieldGroup](group_class: type[T]) -> Callable[..., T]:
    """Return the named tuple class that has the fields of `group_class`, and takes its place in compiled code."""
    return cast(Callable[..., T], group_class._struct_type)


def make_view_prototype[T: FieldGroup](view_class: type[T]) -> T:
    return cast(T, make_prototype(view_class._struct_type))


def _make_getter(annotation: Any, column: int) -> Callable[[FieldGroup], object]:
    def get_vector(group: FieldGroup) -> object:
        start = group._first_column + column
        return group._data.get_view_fields()[group._row, start : start + 3]

    def get_group(group: FieldGroup) -> object:
        return annotation(group._data, group._row, group._first_column + column)

    def get_number(group: FieldGroup) -> Number:
        view_fields = group._data.get_view_fields()
        if group._row is _ALL_ROWS:
            return view_fields[:, group._first_column + column]
        return view_fields.item(group._row, group._first_column + column)

    def get_boolean(group: FieldGroup) -> object:
        return get_number(group) > 0

    getters: dict[object, Callable[[FieldGroup], object]] = {
        Vector: get_vector,
        Number: get_number,
        Boolean: get_boolean,
    }
    return getters.get(annotation, get_group)


class FlightView(FieldGroup, View, is_abstract=True):
    """The base of each flight game's `View`, which adds that game's fields."""

    __slots__ = ()
    action_mask = None

    observation = property(lambda self: self._data.get_observation()[self._row])
    rules: Any = property(lambda self: self._data.context.rules)
    role = property(lambda self: self._data.context.game.roles[self._data.role_index])
    slots = property(lambda self: self._data.context.slot_count)
    slot = property(lambda self: self._select_scalars(self._data.slots))
    chance = property(lambda self: self._select_scalars(self._data.get_uniform_samples()))
    info = property(lambda self: [{} for _ in self._data.slots] if self._row is _ALL_ROWS else {})

    @property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return self._data.context.game.get_action_space(self.rules, self.role, self._data.encoding)

    @property
    def clock(self) -> Any:
        clocks = self._data.clocks
        if self._row is _ALL_ROWS:
            return list(clocks) or [NO_CLOCK] * len(self._data.slots)
        return clocks[self._row] if clocks else NO_CLOCK

    @property
    def text(self) -> Any:
        if self._row is _ALL_ROWS:
            return [game_view.text for game_view in self.split()]
        return "\n".join([f"role: {self.role}", *_format_fields(FieldGroup.list_fields(self))])

    def get_description(self) -> Description:
        return self._data.context.game.action_sets[self.role].description

    def simulate(
        self, copies: int = 1, *, seeds: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> Future:
        return self._data.context.game.create_simulation(
            self.as_batch(self._data.encoding), copies, seeds, settings or {}
        )

    def list_fields(self) -> dict[str, Any]:
        return View.list_fields(self) | FieldGroup.list_fields(self)

    def split(self) -> Iterator[View]:
        view_class = type(self)
        view_data = self._data
        return (view_class(view_data, row) for row in range(len(view_data.slots)))

    def as_batch(self, kinds: RoleEncoding) -> View:
        return self._select_data(kinds).make_view()

    def set_clocks(self, clocks: Sequence[Clock], /) -> None:
        self._data.clocks = clocks

    def pack(self, slot_offset: int) -> _PackedView:
        view_data = self._data
        return (
            view_data.get_view_fields().tobytes(),
            view_data.get_uniform_samples().tobytes(),
            (view_data.slots + slot_offset).tobytes(),
        )

    def get_unpacker(self) -> ViewUnpacker:
        return functools.partial(_unpack_view, self._data.context, self._data.role_index, self._data.encoding)

    def _select_data(self, encoding: RoleEncoding) -> ViewData:
        """Return the data of this view's games alone, with `encoding`."""
        source = self._data
        rows = _ALL_ROWS if self._row is _ALL_ROWS else slice(self._row, self._row + 1)
        if rows is _ALL_ROWS and encoding == source.encoding:
            return source
        if source.states is not None:
            selected = ViewData(source.context, source.states[rows], source.slots[rows], source.role_index, encoding)
        else:
            selected = ViewData.from_view_fields(
                source.context,
                source.get_view_fields()[rows],
                source.get_uniform_samples()[rows],
                source.slots[rows],
                source.role_index,
                encoding,
            )
        selected.clocks = source.clocks[rows]
        return selected

    def _select_scalars(self, values: NDArray[Any]) -> Number:
        return values.copy() if self._row is _ALL_ROWS else values.item(self._row)


def _format_fields(fields: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield a line for each field, such as `me.speed: 250`."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _format_fields(value, f"{prefix}{name}.")
        elif isinstance(value, bool):
            yield f"{prefix}{name}: {value}"
        else:
            yield f"{prefix}{name}: " + " ".join(f"{round(float(number), 3) + 0.0:g}" for number in np.ravel(value))


def get_view_data(view: View) -> ViewData:
    """Return the arrays behind `view`, for compiled code.

    Raises:
        ArenaError: If it is not the view of a flight game.
    """
    if not isinstance(view, FlightView):
        raise ArenaError("this view has no aircraft: it is not a built-in game's")
    return view._data


def get_view_fields(view: View) -> tuple[Floats, bool]:
    """Return the fields of the games in `view`, shape `[game_count, leaf_count]`, and whether it is batched."""
    view_fields = get_view_data(view).get_view_fields()
    row = view._row
    return (view_fields, True) if row is _ALL_ROWS else (view_fields[row : row + 1], False)
