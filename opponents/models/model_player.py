"""The conversion of views to a model's inputs, and of its outputs to legal actions."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, get_args

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.game import Game, Slots
from arena.runtime.action_codecs import FlatActions
from arena.runtime.player import IsolatingPlayer
from arena.runtime.slot_memory import Memories, PlayerMemory
from arena.runtime.space_encoder import NetworkIOSpec, SpaceEncoder
from arena.settings import Settings
from arena.user_code.tracebacks import is_out_of_memory
from arena.view import RoleEncoding, View

_PROBE_BATCH_SIZE = 5
_MAX_ERROR_LENGTH = 200
_POLICY_OUTPUT_WORDS = ("logit", "policy", "prob", "q_val", "qval")

type Shape = tuple[int, ...]


class _OutputError(ArenaError):
    """The model accepts the observations, and returns no action values."""


class Model(Protocol):
    state_size: int
    """The width of the state that it carries between decisions, which is its last output, or 0 if it has none."""

    def list_input_shapes(self, io_spec: NetworkIOSpec, /) -> list[Shape]:
        """Return the shapes in which it may take one observation. Raise ArenaError if there is none."""

    def compute_outputs(
        self, observations: NDArray[Any], masks: NDArray[np.bool_], role: str, memories: Memories | None, /
    ) -> Mapping[str, NDArray[Any]]:
        """Return its outputs by name, for `observations`, shape `[B, *input_shape]`, and masks `[B, output_size]`."""


class ModelPlayer(IsolatingPlayer):
    """Plays the legal action with the highest output. The outputs of continuous dimensions are the action itself."""

    def __init__(self, model: Model, game: Game, rules: Settings, entry_role: str, encoding: RoleEncoding) -> None:
        """Call `model` on zeros, to find its input shape and the output that has the action values.

        Raises:
            ArenaError: If the model does not fit the spaces of `entry_role` in `encoding`.
        """
        self.observation = encoding.observation
        self.action = encoding.action
        self._model = model
        self._encoder = SpaceEncoder(game, rules, entry_role, encoding)
        self._memory = self._create_memory()
        role = game.resolve_role(entry_role)
        self._input_shape, self._output_name = _find_first_valid(
            model.list_input_shapes(self._encoder.io_spec), lambda shape: (shape, self._find_output_name(shape, role))
        )

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        clone = copy.copy(self)  # The model is immutable.
        clone._memory = copy.deepcopy(self._memory, memo)
        return clone

    def create_instance(self) -> Self:
        instance = copy.copy(self)
        instance._memory = self._create_memory()
        return instance

    def reset_slots(self, slots: Slots) -> None:
        if self._memory:
            self._memory.reset_slots(slots)

    def act_isolated(self, view: View) -> tuple[FlatActions, dict[int, Exception]]:
        io_spec = self._encoder.io_spec
        observations, discrete_masks = self._encoder.encode_view(view)
        game_count = len(observations)
        masks = np.ones((game_count, io_spec.output_size), np.bool_)
        if discrete_masks is not None:
            masks[:, : discrete_masks.shape[1]] = discrete_masks
        inputs = observations.reshape(game_count, *self._input_shape)
        memories = self._memory.read_view(view) if self._memory else None
        outputs = self._model.compute_outputs(inputs, masks, view.role, memories)
        values = outputs[self._output_name]
        if not _has_action_values(values, game_count, io_spec):
            raise _make_output_error({self._output_name: values}, game_count, io_spec)
        values = values.reshape(masks.shape).astype(np.float64)
        is_nan = np.isnan(values)
        errors: dict[int, Exception] = {
            index: ArenaError(f"the model's {self._output_name} has NaN for a legal action")
            for index in np.flatnonzero((is_nan & masks).any(1)).tolist()
        }
        values[is_nan] = 0
        actions = _select_actions(values, masks, io_spec.action_counts)
        if self._memory:
            self._memory.write_view(view, list(outputs.values())[-1], actions)
        return self._encoder.to_space(view.role, actions), errors

    def _create_memory(self) -> PlayerMemory | None:
        state_size = self._model.state_size
        return PlayerMemory(self._encoder.io_spec, state_size, np.float32) if state_size else None

    def _find_output_name(self, input_shape: Shape, role: str) -> str:
        io_spec = self._encoder.io_spec
        observations = np.zeros((_PROBE_BATCH_SIZE, *input_shape), self._encoder.dtype)
        masks = np.ones((_PROBE_BATCH_SIZE, io_spec.output_size), np.bool_)
        states = np.zeros((_PROBE_BATCH_SIZE, self._model.state_size), np.float32)
        memories = Memories(states, np.zeros(masks.shape, np.float32)) if self._memory else None
        try:
            outputs = dict(self._model.compute_outputs(observations, masks, role, memories))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            message = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_ERROR_LENGTH]
            raise ArenaError(f"the model fails on observations of shape {[*observations.shape]}: {message}") from error
        if memories and (len(outputs) < 2 or outputs.popitem()[1].shape != states.shape):
            raise _OutputError(f"the model's last output should be its next state, of shape {[*states.shape]}")
        names = [name for name, values in outputs.items() if _has_action_values(values, _PROBE_BATCH_SIZE, io_spec)]
        if not names:
            raise _make_output_error(outputs, _PROBE_BATCH_SIZE, io_spec)
        return next((name for name in names if any(word in name.lower() for word in _POLICY_OUTPUT_WORDS)), names[0])


def create_model_player(model: Model, game: Game, rules: Settings, entry_role: str, **declared: str) -> ModelPlayer:
    """Return the player of `model`. In a game with several encodings, it gets the first that fits its shapes.

    Args:
        model: The network.
        game: The game.
        rules: The game's settings, whose encoding is tried first.
        entry_role: The side or extra role that it plays.
        **declared: The `observation` and `action` encodings that the model declares, if any.

    Raises:
        ArenaError: If it fits no encoding.
    """
    encodings = _list_encodings(game, rules, game.resolve_role(entry_role), declared)
    return _find_first_valid(encodings, lambda encoding: ModelPlayer(model, game, rules, entry_role, encoding))


def _list_encodings(game: Game, rules: Settings, role: str, declared: Mapping[str, str]) -> list[RoleEncoding]:
    encodings = [game.resolve_encoding(rules, role, **declared)]
    if encodings == [RoleEncoding()]:
        return encodings
    from arena.kernel.flight_rules import ActionKind, ObservationKind  # It imports Numba, which no other game needs.

    for observation, action in itertools.product(get_args(ObservationKind), get_args(ActionKind)):
        choice = {"observation": observation, "action": action, **declared}
        with contextlib.suppress(ArenaError):  # Not every role has a continuous action.
            encodings.append(game.resolve_encoding(rules, role, **choice))
    return list(dict.fromkeys(encodings))


def _find_first_valid[T, R](candidates: Sequence[T], function: Callable[[T], R]) -> R:
    """Return the first `function(candidate)` that raises no ArenaError, or else raise the most informative error."""
    errors = []
    for candidate in candidates:
        try:
            return function(candidate)
        except ArenaError as error:
            errors.append(error)
    raise next((error for error in errors if isinstance(error, _OutputError)), errors[0])


def _has_action_values(values: NDArray[Any], game_count: int, io_spec: NetworkIOSpec) -> bool:
    has_size = values.shape[:1] == (game_count,) and values.size == game_count * io_spec.output_size
    return has_size and values.dtype.kind in "biuf"


def _make_output_error(outputs: Mapping[str, NDArray[Any]], game_count: int, io_spec: NetworkIOSpec) -> ArenaError:
    shapes = ", ".join(f"{name} of shape {[*values.shape]}" for name, values in outputs.items())
    return _OutputError(
        f"for {game_count} observations the model should return action values of shape "
        f"{[game_count, io_spec.output_size]}, but it returns {shapes[:_MAX_ERROR_LENGTH] or 'no tensor'}"
    )


def _select_actions(values: NDArray[np.float64], masks: NDArray[np.bool_], action_counts: Shape) -> NDArray[Any]:
    """Return actions, shape `[B, dimensions]`. `values` has each discrete dimension's, then the continuous ones."""
    columns: list[NDArray[Any]] = []
    discrete_offset = 0
    continuous_offset = sum(action_counts)
    for count in action_counts:
        if count:
            span = slice(discrete_offset, discrete_offset + count)
            finite_values = np.maximum(values[:, span], np.finfo(np.float64).min)  # A legal -inf beats a masked action.
            columns.append(np.where(masks[:, span], finite_values, -np.inf).argmax(1))
            discrete_offset += count
        else:
            columns.append(values[:, continuous_offset])
            continuous_offset += 1
    return np.stack(columns, axis=1)
