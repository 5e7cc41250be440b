"""Snapshots of PettingZoo episodes, with their envs and wrappers, and without their random generators.

`copy.deepcopy` and `pickle` will not do. PettingZoo's envs are `EzPickle` objects, which are copied by calling their
constructor again, and a copied generator would predict the real game's chance events.
"""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle
from pettingzoo import AECEnv, ParallelEnv

from arena.adapters.batching import ARRAY_SPACES
from arena.adapters.pettingzoo_episode import Episode
from arena.chance import derive_key
from arena.runtime.game_pickling import GENERATOR_FACTORIES, GENERATOR_TYPES, get_generator_type

_PLAIN_TYPES = frozenset([type(None), bool, int, float, str, bytes, tuple, list, dict, np.ndarray])
_INHERITED_GETSTATES: tuple[object, ...] = (object.__getstate__, EzPickle.__getstate__)


@dataclass(frozen=True, slots=True)
class _GeneratorPlaceholder:
    generator_type: type


@dataclass(frozen=True, slots=True)
class EpisodeSnapshot:
    """An immutable copy of an `Episode`.

    Attributes:
        pickled_episode: The episode, with an index into `references` in place of each of those objects.
        references: Classes and unseeded spaces, which all copies share, and a placeholder for each random generator.
    """

    pickled_episode: bytes
    references: tuple[object, ...]

    def __sizeof__(self) -> int:
        """A tree search budgets its memory by this."""
        return len(self.pickled_episode)

    @classmethod
    def from_episode(cls, episode: Episode) -> EpisodeSnapshot:
        buffer = io.BytesIO()
        pickler = _EpisodePickler(buffer)
        pickler.dump(episode)
        return cls(buffer.getvalue(), tuple(pickler.references))

    def restore_episode(self, *seed_labels: object) -> Episode:
        """Return a new episode in this state, whose random generators are seeded from `seed_labels`."""
        references = [
            GENERATOR_FACTORIES[reference.generator_type](derive_key(*seed_labels, index))
            if type(reference) is _GeneratorPlaceholder
            else reference
            for index, reference in enumerate(self.references)
        ]
        unpickler = pickle.Unpickler(io.BytesIO(self.pickled_episode))
        unpickler.persistent_load = references.__getitem__  # type: ignore[method-assign]
        episode: Episode = unpickler.load()
        return episode


class _EpisodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle copies closures, so that a function that an env has stored refers to the copy of that env."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.references: list[object] = []
        self._indices: dict[int, int] = {}  # By the `id` of the object.

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _PLAIN_TYPES:
            return None
        if (index := self._indices.get(id(value))) is not None:
            return index
        reference: object
        if isinstance(value, type) or (isinstance(value, ARRAY_SPACES) and value._np_random is None):
            reference = value
        elif isinstance(value, GENERATOR_TYPES):
            reference = _GeneratorPlaceholder(get_generator_type(value))
        elif type(value).__module__.startswith("pygame"):  # A window or a clock, which is made when it is needed.
            reference = None
        else:
            return None
        index = self._indices[id(value)] = len(self.references)
        self.references.append(reference)
        return index

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return NotImplemented
        is_env = isinstance(value, AECEnv | ParallelEnv | EzPickle)
        if is_env and type(value).__getstate__ in _INHERITED_GETSTATES:
            # The default would also look up `__setstate__` on an empty wrapper, whose `__getattr__` may recurse.
            return _create_empty_env, (type(value),), object.__getstate__(value), None, None, _set_env_state
        return super().reducer_override(value)


def _create_empty_env(env_type: type) -> object:
    return object.__new__(env_type)


def _set_env_state(env: object, state: Any) -> None:
    """Set the result of `object.__getstate__`, which is a pair if the class has `__slots__`."""
    attributes, slot_values = state if type(state) is tuple else (state, {})
    vars(env).update(attributes or {})
    for name, value in slot_values.items():
        object.__setattr__(env, name, value)
