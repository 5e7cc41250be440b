"""The base class of a game whose rules are plain functions over a state array."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import DTypeLike

from arena.compiled_rules import CompiledRules
from arena.errors import ArenaError
from arena.game import Batch, DeclaredProperties, Game, ScoredBy, Symmetries
from arena.game_compiler.batch import CompiledBatch
from arena.game_compiler.definition import GameDefinition, read_definition
from arena.game_compiler.symmetries import read_symmetries
from arena.settings import Settings
from arena.view import RoleEncoding

type Declared[Value] = Value | Callable[[Any], Value]
"""A value, or a function from the game's `rules` to it."""

_MAX_CACHED_VARIANTS = 64
_MAX_BATCH_BYTES = 1 << 25  # Of the observations of one batch of a tournament.


class CompiledGame[RulesT: Settings = Any](Game[RulesT]):
    """A game whose rules are plain functions over one state array, which the arena compiles with Numba.

    The functions take no `self`. Each may take `rules`, the game's settings, as an extra last parameter. Every array
    that one writes has been filled with zeros. Side `i` is the role `player_i`. These are compiled:

    - `reset(state, rng)` writes an initial state.
    - `get_current_side(state)` returns the side to move. Without it, all sides move simultaneously.
    - `is_eliminated(state, side)`, which is optional, returns whether `side` has left the game for good.
    - `write_action_mask(state, side, mask)` sets each legal action to 1. Without it, all actions are legal.
    - `write_observation(state, side, observation)` writes what `side` may observe.
    - `step(state, actions, rewards, rng)` makes a move, and returns whether the game has terminated. `actions` and
      `rewards` are indexed by side. In place of True it may return `k` for the k-th of `ending_reasons`, from 1.

    These are optional, and run as plain Python:

    - `render(state)` returns a `Board`, a string or a `Frame`.
    - `get_action_name(action)` returns a name that players may use in place of the number.
    - `list_symmetries(observation, policy)` returns the pair under each symmetry other than the identity. `policy` has
      the shape `[action_count]`.
    """

    side_count: Declared[int] = 2  # type: ignore[assignment]
    action_count: Declared[int]
    state_size: Declared[int]
    state_dtype: ClassVar[DTypeLike] = np.int64
    observation_space: Declared[Box]
    ending_reasons: Declared[tuple[str, ...]] = ()
    """Short phrases, such as "three in a row"."""
    scored_by: ClassVar[ScoredBy | None] = None
    """Whether players are ranked by result or by return. If None, that is estimated from random play."""

    independent = True
    is_compiled = True
    symmetric = True

    @functools.cached_property
    def sides(self) -> Mapping[str, tuple[str, ...]]:  # type: ignore[override]
        return _make_sides(self._get_definition(self.configure({})).side_count)

    def specialize(self, settings: Mapping[str, Any]) -> Self:
        game = object.__new__(type(self))
        vars(game).update(self.__getstate__())
        definition = game._get_definition(game.configure(settings))
        vars(game).update(side_count=definition.side_count, sides=_make_sides(definition.side_count))
        game.at_once = min(self.at_once, _MAX_BATCH_BYTES // definition.observation_space.low.nbytes)
        return game

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties, except the sides. They hold machine code, or depend on the settings."""
        return {
            name: value
            for name, value in vars(self).items()
            if name == "sides" or not isinstance(getattr(type(self), name, None), functools.cached_property)
        }

    def spaces(self, rules: RulesT, role: str, kinds: RoleEncoding) -> tuple[Box, Discrete[np.int64]]:
        definition = self._get_definition(rules)
        return copy.copy(definition.observation_space), Discrete(definition.action_count)

    def open(self, rules: RulesT, size: int) -> Batch:
        definition = self._get_definition(rules)
        if definition.side_count != len(self.sides):
            raise ArenaError(
                f"{self.name} was loaded with {len(self.sides)} sides, but these settings give {definition.side_count}"
            )
        return CompiledBatch(self, rules, size)

    def get_compiled_rules(self, rules: RulesT) -> CompiledRules:
        key = rules.model_dump_json()
        if key not in self._kernels:
            from arena.game_compiler.kernel import GameKernel  # It imports Numba.

            _insert_bounded(self._kernels, key, GameKernel(self._get_definition(rules)))
        return self._kernels[key]

    def get_snapshot_error(self) -> str:
        return "" if self.perfect_information else super().get_snapshot_error()

    def get_symmetries(self, rules: RulesT) -> Symmetries | None:
        return read_symmetries(self._get_definition(rules))

    def get_declared_properties(self, rules: RulesT) -> DeclaredProperties:
        return DeclaredProperties(scored_by=self.scored_by, is_reproducible=True)

    def _get_definition(self, rules: RulesT) -> GameDefinition:
        key = rules.model_dump_json()
        if key not in self._definitions:
            _insert_bounded(self._definitions, key, read_definition(self, rules))
        return self._definitions[key]

    @functools.cached_property
    def _definitions(self) -> dict[str, GameDefinition]:
        return {}

    @functools.cached_property
    def _kernels(self) -> dict[str, CompiledRules]:
        return {}


def _make_sides(side_count: int) -> dict[str, tuple[str, ...]]:
    return {f"player_{side}": (f"player_{side}",) for side in range(side_count)}


def _insert_bounded[Value](cache: dict[str, Value], key: str, value: Value) -> None:
    if len(cache) >= _MAX_CACHED_VARIANTS:
        del cache[next(iter(cache))]
    cache[key] = value
