"""Operations on trees of arrays: the nested dicts and tuples that hold batched observations, masks and actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.typing import ArrayLike

from arena.type_aliases import ArrayTree


def index_tree(tree: ArrayTree, index: ArrayLike | slice) -> ArrayTree:
    """Apply `index` to the leading axis of every array of `tree`."""
    if isinstance(tree, dict):
        return {key: index_tree(subtree, index) for key, subtree in tree.items()}
    if isinstance(tree, tuple):
        return tuple(index_tree(subtree, index) for subtree in tree)
    return None if tree is None else tree[index]


def copy_readonly(tree: ArrayTree) -> ArrayTree:
    """Return a copy of `tree` whose arrays are not writeable."""
    if isinstance(tree, Mapping):
        return {key: copy_readonly(subtree) for key, subtree in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map(copy_readonly, tree))
    if tree is None:
        return None
    array = np.array(tree)
    array.setflags(write=False)
    return array


def concatenate_trees(trees: Sequence[ArrayTree]) -> ArrayTree:
    """Join batches that have the same structure along their leading axis."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: concatenate_trees([tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(concatenate_trees, zip(*trees, strict=True)))
    return None if first is None else np.concatenate(trees)


def stack_trees(trees: Sequence[ArrayTree]) -> ArrayTree:
    """Stack one value per game along a new leading axis. Values of unequal structure or shape form an object array."""
    first = trees[0]
    if first is None and all(tree is None for tree in trees):
        return None
    if isinstance(first, Mapping) and all(isinstance(tree, Mapping) and tree.keys() == first.keys() for tree in trees):
        return {key: stack_trees([tree[key] for tree in trees]) for key in first}
    if type(first) is tuple and all(type(tree) is tuple and len(tree) == len(first) for tree in trees):
        return tuple(map(stack_trees, zip(*trees, strict=True)))
    try:
        stacked = np.array(trees)
    except ValueError:  # The shapes differ.
        return np.fromiter(map(strip_objects, trees), object)
    return np.fromiter(map(strip_objects, trees), object) if stacked.dtype == object else stacked


def strip_objects(value: Any) -> Any:
    """Return a deep copy that holds only plain data. Any other object could reference the game, and becomes None."""
    if type(value) is np.ndarray and value.dtype != object:
        return value.copy()
    if isinstance(value, Mapping):
        return {strip_objects(key): strip_objects(item) for key, item in value.items()}
    if isinstance(value, GraphInstance):
        return GraphInstance(*map(strip_objects, value))
    for container_type in (tuple, list, frozenset, set):
        if isinstance(value, container_type):
            return container_type(map(strip_objects, value))
    if isinstance(value, np.ndarray | np.generic):
        return strip_objects(value.tolist()) if value.dtype == object else value.copy()
    if isinstance(value, str):
        return str.__str__(value[:])
    scalar_types: tuple[Any, ...] = (bool, int, float, bytes)
    return next((scalar_type(value) for scalar_type in scalar_types if isinstance(value, scalar_type)), None)
