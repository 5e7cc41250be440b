"""Parse, validate and sample the actions of any Gymnasium space as flat arrays. `B` is the number of games."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from arena.chance import uniform
from arena.errors import ArenaError
from arena.runtime.pytree import index_tree
from arena.type_aliases import Action, ActionMask

FlatActions = NDArray[Any]
"""An action for each game: integers of shape `[B]` for a Discrete space, else floats of shape `[B, dimensions]`."""

FREE_BIT = 2
"""In Gymnasium's mask for a MultiBinary space, this allows both values. A 0 or a 1 forces that value."""


class ActionDimension(NamedTuple):
    """One scalar component of an action."""

    low: float
    high: float
    count: int  # type: ignore[assignment]
    """The number of values, or 0 if the dimension is continuous."""


class ActionCodec:
    """Converts between the actions of one space and `FlatActions`."""

    dtype: type = np.float64
    shape: tuple[int, ...]
    """The shape of one game's flat action."""
    dimensions: list[ActionDimension]
    expected_format: str
    """Describes a legal action, for error messages."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space

    def parse_action(self, action: Action) -> Any:
        """Return one game's flat action. Raise ArenaError if `action` has the wrong type or shape."""
        raise NotImplementedError

    def parse_batch(self, actions: Action, game_count: int) -> FlatActions:
        """Return the flat actions of `game_count` games. Raise ArenaError for a wrong type or shape."""
        raise NotImplementedError

    def compute_legality(self, flat_actions: FlatActions, masks: ActionMask) -> NDArray[np.bool_]:
        """Return whether each action is within the space and allowed by `masks`, shape `[B]`."""
        raise NotImplementedError

    def sample_actions(self, uniform_samples: NDArray[np.floating], masks: ActionMask) -> FlatActions:
        """Return a uniformly sampled legal action for each of `uniform_samples`, shape `[B]`, in [0, 1)."""
        raise NotImplementedError

    def unflatten_actions(self, flat_actions: FlatActions) -> Action:
        """Return the actions as a batch in the structure and dtype of the space."""
        return flat_actions

    def flatten_masks(self, masks: ActionMask, game_count: int) -> NDArray[np.bool_] | None:
        """Return the masks of all integer dimensions, concatenated, shape `[B, value_count]`. None allows all."""
        return None

    def format_action(self, flat_action: ArrayLike) -> str:
        """Return one flat action as text."""
        return _format_action(index_tree(self.unflatten_actions(np.asarray([flat_action])), 0))

    def explain_illegal_action(self, flat_action: Any, mask: ActionMask) -> str:
        """Return the error message for one illegal flat action."""
        if self.compute_legality(np.asarray([flat_action]), None)[0]:
            return f"illegal action {self.format_action(flat_action)}: the action mask forbids it"
        return str(self.make_illegal_action_error(flat_action.tolist()))

    def make_illegal_action_error(self, value: object) -> ArenaError:
        return ArenaError(f"illegal action {' '.join(repr(value).split())[:60]}: it should be {self.expected_format}")

    def _parse_array(self, value: Any, shape: tuple[int, ...], game_count: int, dtype_kinds: str) -> NDArray[Any]:
        try:
            array = np.asarray(value)
        except ValueError:
            raise self.make_illegal_action_error(value) from None
        if array.shape != (game_count, *shape):
            raise ArenaError(f"illegal actions of shape {array.shape}: one for each game makes {(game_count, *shape)}")
        if array.dtype.kind not in dtype_kinds:
            raise self.make_illegal_action_error(array[:1].tolist()[0])
        return array


def make_action_codec(space: spaces.Space[Any]) -> ActionCodec:
    """Return the codec of `space`. Raise ArenaError if the space is not supported."""
    if isinstance(space, spaces.Discrete):
        return DiscreteCodec(space)
    if isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        return ArrayCodec(space)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return CompositeCodec(space)
    raise ArenaError(f"actions of the space {space} are not supported: use Discrete, Box, MultiDiscrete, Dict or Tuple")


class DiscreteCodec(ActionCodec):
    """The codec of a Discrete space."""

    dtype = np.int64
    shape = ()

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.first = int(space.start)
        self.count = int(space.n)
        self.dimensions = [ActionDimension(self.first, self.first + self.count - 1, self.count)]
        self.expected_format = f"a whole number from {self.first} to {self.first + self.count - 1}"

    def parse_action(self, action: Any) -> int:
        try:
            integer = operator.index(action)
        except TypeError:
            raise self.make_illegal_action_error(action) from None
        if not 0 <= integer - self.first < self.count or action is True or action is False:
            raise self.make_illegal_action_error(action)
        return integer

    def parse_batch(self, actions: Action, game_count: int) -> FlatActions:
        return self._parse_array(actions, (), game_count, "iu").astype(np.int64)

    def compute_legality(self, flat_actions: FlatActions, masks: ActionMask) -> NDArray[np.bool_]:
        indices = flat_actions - self.first
        legal: NDArray[np.bool_] = (indices >= 0) & (indices < self.count)
        return legal if masks is None else legal & (masks[np.arange(len(flat_actions)), indices * legal] != 0)

    def sample_actions(self, uniform_samples: NDArray[np.floating], masks: ActionMask) -> FlatActions:
        return self.first + sample_indices(uniform_samples, self.count, masks)

    def flatten_masks(self, masks: ActionMask, game_count: int) -> NDArray[np.bool_] | None:
        return None if masks is None else masks != 0

    def explain_illegal_action(self, flat_action: Any, mask: ActionMask) -> str:
        if mask is None:
            return super().explain_illegal_action(flat_action, mask)
        legal = (np.flatnonzero(mask) + self.first).tolist()
        description = ", ".join(map(str, legal[:12])) + (", ..." if len(legal) > 12 else "")
        return f"illegal action {flat_action}: the legal ones were {description}"


class ArrayCodec(ActionCodec):
    """The codec of a Box, MultiDiscrete or MultiBinary space."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self._space_shape: tuple[int, ...] = space.shape
        self.shape = (int(np.prod(self._space_shape)),)
        self._is_integer = space.dtype.kind != "f"
        self._value_counts = space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []
        if isinstance(space, spaces.Box):
            low = space.low
            high = space.high
        elif self._value_counts:
            low = space.start
            high = space.start + space.nvec - 1
        else:
            low = np.zeros(self._space_shape)
            high = np.ones(self._space_shape)
        self._low, self._high = (np.asarray(bound, np.float64).ravel() for bound in (low, high))
        if isinstance(space, spaces.MultiBinary):
            self._value_counts = [2] * self.shape[0]
        bounds = zip(self._low.tolist(), self._high.tolist(), strict=True)
        self.dimensions = [
            ActionDimension(low, high, int(high - low + 1) if self._is_integer else 0) for low, high in bounds
        ]
        element_type = "whole numbers" if self._is_integer else "numbers"
        self.expected_format = (
            f"{element_type} of shape {self._space_shape}, from {_format_action(low)} to {_format_action(high)}"
        )

    def parse_action(self, action: Action) -> Any:
        try:
            return self.parse_batch([[action]] if self._space_shape == (1,) and not np.ndim(action) else [action], 1)[0]
        except ValueError:
            raise self.make_illegal_action_error(action) from None

    def parse_batch(self, actions: Action, game_count: int) -> FlatActions:
        array = self._parse_array(actions, self._space_shape, game_count, "iub" if self._is_integer else "iuf")
        with np.errstate(over="ignore", under="ignore"):  # The bounds have the precision of the space.
            array = array if self._is_integer else array.astype(self.space.dtype)
        return array.reshape(game_count, -1).astype(np.float64)

    def compute_legality(self, flat_actions: FlatActions, masks: ActionMask) -> NDArray[np.bool_]:
        legal = np.asarray(
            (np.isfinite(flat_actions) & (flat_actions >= self._low) & (flat_actions <= self._high)).all(axis=1)
        )
        for column, mask in enumerate(self._split_masks(masks)):
            indices = np.where(legal, flat_actions[:, column] - self._low[column], 0).astype(np.int64)
            legal &= mask[np.arange(len(flat_actions)), indices] != 0
        return legal

    def sample_actions(self, uniform_samples: NDArray[np.floating], masks: ActionMask) -> FlatActions:
        samples = _split_samples(uniform_samples, self.shape[0])
        if columns := self._split_masks(masks):
            sampled = [
                sample_indices(samples[:, index], self._value_counts[index], mask) for index, mask in enumerate(columns)
            ]
            return np.asarray(self._low + np.transpose(sampled))
        # Where a bound is missing, samples stay within 1 of the other, or of 0.
        low = np.where(np.isfinite(self._low), self._low, np.minimum(self._high, 0) - 1)
        high = np.where(np.isfinite(self._high), self._high, np.maximum(self._low, 0) + 1)
        flat_actions: FlatActions = low + samples * (high - low + self._is_integer)
        return np.floor(flat_actions) if self._is_integer else flat_actions.astype(self.space.dtype).astype(np.float64)

    def unflatten_actions(self, flat_actions: FlatActions) -> Action:
        return flat_actions.reshape(len(flat_actions), *self._space_shape).astype(self.space.dtype)

    def flatten_masks(self, masks: ActionMask, game_count: int) -> NDArray[np.bool_] | None:
        return np.hstack(columns) != 0 if (columns := self._split_masks(masks)) else None

    def _split_masks(self, masks: ActionMask) -> list[Any]:
        """Return a `[B, value_count]` mask per dimension. MultiDiscrete masks may be a tuple or concatenated."""
        if masks is None or not self._value_counts:
            return []
        if isinstance(self.space, spaces.MultiBinary):
            bits = masks.reshape(len(masks), *self.shape).T
            return list(np.stack([bits != 1, bits != 0], axis=-1))
        flat = np.hstack([leaf.reshape(len(leaf), -1) for leaf in _list_mask_leaves(masks)])
        if flat.shape[1] != sum(self._value_counts):
            raise ValueError(f"an action mask for {self.space} should have {sum(self._value_counts)} entries")
        return np.split(flat, np.cumsum(self._value_counts)[:-1], axis=1)


class CompositeCodec(ActionCodec):
    """The codec of a Dict or Tuple space. A flat action concatenates those of the subspaces."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self._is_dict = isinstance(space, spaces.Dict)
        subspaces: Any = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        self._parts: dict[Any, ActionCodec] = {key: make_action_codec(part) for key, part in subspaces}
        self._ends = np.cumsum([int(np.prod(part.shape)) for part in self._parts.values()])
        self.shape = (int(self._ends[-1]),)
        self.dimensions = [column for part in self._parts.values() for column in part.dimensions]
        description = "; ".join(f"{key!r}: {part.expected_format}" for key, part in self._parts.items())
        self.expected_format = f"a {'dict' if self._is_dict else 'tuple'} with {description}"

    def parse_action(self, action: Action) -> Any:
        return np.hstack([part.parse_action(part_action) for part, part_action in self._match_parts(action)]).astype(
            np.float64
        )

    def parse_batch(self, actions: Action, game_count: int) -> FlatActions:
        if self._is_dict and isinstance(actions, list) and len(actions) == game_count:
            return np.array([self.parse_action(action) for action in actions])
        return np.column_stack(
            [part.parse_batch(part_action, game_count) for part, part_action in self._match_parts(actions)]
        ).astype(float)

    def compute_legality(self, flat_actions: FlatActions, masks: ActionMask) -> NDArray[np.bool_]:
        legal = [
            part.compute_legality(part_actions, self._get_part_mask(key, masks))
            for key, part, part_actions in self._split_actions(flat_actions)
        ]
        return np.asarray(np.all(legal, axis=0))

    def sample_actions(self, uniform_samples: NDArray[np.floating], masks: ActionMask) -> FlatActions:
        samples = _split_samples(uniform_samples, len(self._parts)).T
        sampled = zip(self._parts.items(), samples, strict=True)
        return np.column_stack(
            [
                part.sample_actions(part_samples, self._get_part_mask(key, masks))
                for (key, part), part_samples in sampled
            ]
        ).astype(float)

    def unflatten_actions(self, flat_actions: FlatActions) -> Action:
        parts = {
            key: part.unflatten_actions(part_actions) for key, part, part_actions in self._split_actions(flat_actions)
        }
        return parts if self._is_dict else tuple(parts.values())

    def flatten_masks(self, masks: ActionMask, game_count: int) -> NDArray[np.bool_] | None:
        if masks is None:
            return None
        flat_masks = []
        for key, part in self._parts.items():
            flat_mask = part.flatten_masks(self._get_part_mask(key, masks), game_count)
            if flat_mask is None:
                flat_mask = np.ones((game_count, sum(dimension.count for dimension in part.dimensions)), bool)
            flat_masks.append(flat_mask)
        return np.hstack(flat_masks)

    def _match_parts(self, value: Any) -> list[tuple[ActionCodec, Any]]:
        part_actions = dict(enumerate(value)) if isinstance(value, tuple | list) and not self._is_dict else value
        if not isinstance(part_actions, Mapping) or part_actions.keys() != self._parts.keys():
            raise self.make_illegal_action_error(value)
        return [(part, part_actions[key]) for key, part in self._parts.items()]

    def _split_actions(self, flat_actions: FlatActions) -> Iterator[tuple[Any, ActionCodec, FlatActions]]:
        for (key, part), part_actions in zip(
            self._parts.items(), np.split(flat_actions, self._ends[:-1], axis=1), strict=True
        ):
            yield key, part, part_actions.reshape(len(flat_actions), *part.shape).astype(part.dtype)

    def _get_part_mask(self, key: Any, masks: ActionMask) -> Any:
        if masks is None:
            return None
        return masks.get(key) if self._is_dict else masks[key]


def sample_indices(uniform_samples: NDArray[np.floating], count: int, masks: ActionMask) -> NDArray[np.int64]:
    """Map each of `uniform_samples`, shape `[B]`, to an index that `masks`, shape `[B, count]`, allows."""
    if masks is None:
        return np.asarray(uniform_samples * count, np.int64)
    allowed = masks != 0
    allowed[:, 0] |= ~allowed.any(axis=1)  # A simulation may query a role that is not to move.
    counts = allowed.sum(axis=1)
    offsets = counts.cumsum() - counts
    indices: NDArray[np.int64] = np.flatnonzero(allowed)[offsets + (uniform_samples * counts).astype(np.int64)] % count
    return indices


def _split_samples(uniform_samples: NDArray[np.floating], count: int) -> NDArray[np.float64]:
    """Derive `count` independent uniform samples from each one, shape `[B, count]`."""
    return uniform((uniform_samples * 2.0**53).astype(np.uint64)[:, None], np.arange(count))


def _list_mask_leaves(masks: ActionMask) -> list[Any]:
    return [leaf for part in masks for leaf in _list_mask_leaves(part)] if isinstance(masks, tuple) else [masks]


def _format_action(action: Action) -> str:
    if isinstance(action, dict):
        return "{" + ", ".join(f"{key}: {_format_action(part)}" for key, part in action.items()) + "}"
    if isinstance(action, tuple) or np.ndim(action):
        return f"[{', '.join(map(_format_action, action))}]"
    return f"{action:.6g}" if isinstance(action, float | np.floating) else str(action)
