"""Stack per-game observations and action masks into batches, according to their Gymnasium spaces."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from arena.runtime.action_codecs import FREE_BIT
from arena.runtime.pytree import stack_trees, strip_objects
from arena.type_aliases import ActionMask, Observation

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def stack_observations(space: Space[Any], observations: Sequence[Observation]) -> Observation:
    """Return one batch with the structure of `space`, whichever Python containers the observations use.

    Returns:
        A dict for `Dict`, a tuple for `Tuple`, an array of shape `[B, *space.shape]` for the array spaces, and an
        object array of shape `[B]` for spaces of variable size. Observations outside `space` keep their values.
    """
    if isinstance(space, ARRAY_SPACES):
        return _stack_arrays(space, observations)
    if isinstance(space, spaces.Sequence | spaces.Graph | spaces.OneOf):
        return np.fromiter(map(strip_objects, observations), object)
    if isinstance(space, spaces.Tuple) and all(_has_length(value, len(space)) for value in observations):
        return tuple(map(stack_observations, space.spaces, zip(*observations, strict=True), strict=True))
    if isinstance(space, spaces.Dict) and all(_has_same_keys(value, observations[0]) for value in observations):
        columns = {key: [value[key] for value in observations] for key in observations[0]}
        return {
            key: stack_observations(space[key], column) if key in space.spaces else stack_trees(column)
            for key, column in columns.items()
        }
    return stack_trees(observations)


def cast_observation(space: Space[Any], observation: Observation) -> Observation:
    """Return one game's observation with the dtypes and shapes that `space.contains` requires."""
    if isinstance(space, spaces.Dict):
        return {key: cast_observation(part, observation[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(cast_observation, space.spaces, observation, strict=True))
    if not isinstance(space, ARRAY_SPACES):
        return strip_objects(observation)
    array = np.array(observation, space.dtype)
    if array.size != math.prod(space.shape or ()):
        raise ValueError(f"an observation has shape {array.shape}, but its observation space is {space}")
    return array.reshape(())[()] if isinstance(space, spaces.Discrete) else array.reshape(space.shape)


def stack_masks(space: Space[Any], masks: Sequence[ActionMask], *, is_acting: bool = True) -> ActionMask:
    """Return one batch of masks in the format of `space.sample(mask=...)`, or None if every mask is None.

    Args:
        space: The action space of one game.
        masks: One mask per game. None, at any depth, allows every action.
        is_acting: Whether the role acts on these masks. If so, a choice whose mask is all zeros allows its first
            value, which is what Gymnasium samples.

    Raises:
        ValueError: A mask does not fit `space`.
    """
    example = next((mask for mask in masks if mask is not None), None)
    if example is None:
        return None
    if isinstance(space, spaces.Discrete):
        batch = _stack_leaves(space, masks, (int(space.n),), 1)
        return _allow_defaults(batch, [int(space.n)]) if is_acting else batch
    if isinstance(space, spaces.MultiBinary):
        batch = _stack_leaves(space, masks, space.shape, FREE_BIT)
        if not np.isin(batch, (0, 1, FREE_BIT)).all():
            raise ValueError(f"an action mask for {space} should hold 0, 1 or 2, not {np.unique(batch).tolist()}")
        return batch
    if isinstance(space, spaces.MultiDiscrete):
        if isinstance(example, tuple) or _is_ragged(example):
            return _stack_nested_masks(space, space.nvec, masks, is_acting)
        if np.size(example) != space.nvec.sum():
            raise ValueError(f"an action mask for {space} should have {space.nvec.sum()} entries, not {example!r}")
        batch = _stack_leaves(space, masks, np.shape(example), 1)
        return _allow_defaults(batch, space.nvec.ravel().tolist()) if is_acting else batch
    if isinstance(space, spaces.Tuple):
        columns = zip(space.spaces, _split_masks(space, masks, len(space)), strict=True)
        return tuple(stack_masks(part, column, is_acting=is_acting) for part, column in columns)
    if isinstance(space, spaces.Dict):
        if any(mask is not None and not (isinstance(mask, Mapping) and {*mask} <= {*space}) for mask in masks):
            raise ValueError(f"an action mask for {space} should be a dict with the same keys, not {example!r}")
        return {
            key: stack_masks(part, [mask.get(key) if mask else None for mask in masks], is_acting=is_acting)
            for key, part in space.items()
        }
    return stack_trees(masks)  # Gymnasium defines no mask for a Box, so players get it as data.


def _stack_arrays(space: Space[Any], observations: Sequence[Observation]) -> Observation:
    try:
        batch = np.array(observations)
    except ValueError:  # Their shapes differ.
        return np.fromiter(map(strip_objects, observations), object)
    if batch.dtype.kind not in "biuf":
        return stack_trees(observations)
    if batch.ndim == 1 and space.shape == (1,):
        batch = batch[:, None]
    if batch.dtype == space.dtype or isinstance(observations[0], np.ndarray):
        return batch
    with np.errstate(over="ignore", invalid="ignore"):
        cast = batch.astype(space.dtype)
    return cast if cast.dtype.kind == "f" or np.array_equal(cast, batch) else batch


def _stack_nested_masks(
    space: Space[Any], counts: NDArray[np.integer], masks: Sequence[ActionMask], is_acting: bool
) -> ActionMask:
    """Stack `MultiDiscrete` masks, which are tuples nested like `counts`, with one array per choice."""
    if counts.ndim:
        columns = zip(counts, _split_masks(space, masks, len(counts)), strict=True)
        return tuple(_stack_nested_masks(space, count, column, is_acting) for count, column in columns)
    batch = _stack_leaves(space, masks, (int(counts),), 1)
    return _allow_defaults(batch, [int(counts)]) if is_acting else batch


def _split_masks(space: Space[Any], masks: Sequence[ActionMask], part_count: int) -> list[list[ActionMask]]:
    for mask in masks:
        if mask is not None and not _has_length(mask, part_count):
            raise ValueError(f"an action mask for {space} should be a tuple of {part_count} masks, not {mask!r}")
    return [[None if mask is None else mask[index] for mask in masks] for index in range(part_count)]


def _stack_leaves(
    space: Space[Any], masks: Sequence[ActionMask], shape: tuple[int, ...], fill_value: int
) -> NDArray[Any]:
    filled = [np.full(shape, fill_value, np.int8) if mask is None else mask for mask in masks]
    try:
        batch = np.array(filled)
    except ValueError:
        raise ValueError(f"the action masks for {space} differ in shape, and should all have shape {shape}") from None
    if batch.shape[1:] != shape or batch.dtype.kind not in "biuf":
        raise ValueError(f"an action mask for {space} should be numbers of shape {shape}, not {filled[0]!r}")
    return batch


def _allow_defaults(batch: NDArray[Any], counts: Sequence[int]) -> NDArray[Any]:
    """Allow the first value of each choice that allows none. Choice `i` has `counts[i]` entries in a flattened row."""
    rows = batch.reshape(len(batch), -1)
    offset = 0
    for count in counts:
        rows[~rows[:, offset : offset + count].any(axis=1), offset] = 1
        offset += count
    return rows.reshape(batch.shape)


def _is_ragged(mask: ActionMask) -> bool:
    try:
        return bool(np.asarray(mask).dtype.hasobject)
    except ValueError:
        return True


def _has_length(value: object, length: int) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and len(value) == length
    return isinstance(value, tuple | list) and len(value) == length


def _has_same_keys(value: object, example: object) -> bool:
    return isinstance(value, Mapping) and isinstance(example, Mapping) and value.keys() == example.keys()
