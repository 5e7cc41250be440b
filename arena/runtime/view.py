"""The `View` of any game whose `Batch.view` returns a `Seen`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from arena.descriptions import DESCRIBING_LOCK, DescribeFn, Description, LazyDescriptions
from arena.errors import ArenaError
from arena.game import Game, Seen, Slots
from arena.runtime.compiled_state import CompiledContext, CompiledState
from arena.runtime.describing import describe_snapshot
from arena.runtime.game_state import GameState, StateContext
from arena.runtime.pytree import copy_readonly, index_tree
from arena.runtime.simulation import make_rollout_keys
from arena.runtime.snapshots import LazySnapshots
from arena.settings import Settings
from arena.type_aliases import ArrayTree
from arena.view import NO_CLOCK, Clock, Future, PackedSnapshots, PackedView, RoleEncoding, Snapshots, View, ViewUnpacker

type SimulationFactory = Callable[[View, int, int | None], Future]
"""Takes a batched view that has snapshots, and the `copies` and `seeds` of `View.simulate`."""


class ViewMetadata(NamedTuple):
    """The data that all views of one role share.

    Attributes:
        role: The observing role.
        action_space: The action space of one game.
        slots: The number of slots in the batch.
        snapshot_error: Why the game has no snapshots. Empty if it has them.
        simulation_factory: Implements `View.simulate`. None if the views have no snapshots.
    """

    role: str
    action_space: Space[Any]
    slots: int
    snapshot_error: str
    simulation_factory: SimulationFactory | None

    @classmethod
    def from_game(
        cls,
        game: Game,
        rules: Settings | None,
        role: str,
        kinds: RoleEncoding,
        slot_count: int,
        simulation_factory: SimulationFactory | None = None,
    ) -> Self:
        """Return the metadata of `role`. `rules` may be None if the game's spaces do not depend on them."""
        action_space = game.get_action_space(rules, role, kinds)
        snapshot_error = game.get_snapshot_error()
        return cls(role, action_space, slot_count, snapshot_error, None if snapshot_error else simulation_factory)

    def unpack(self, packed: PackedView) -> GenericView:
        """Rebuild a view from the result of `GenericView.pack`."""
        (observation, masks, infos), slots, times, uniform_samples = packed
        seen = Seen(copy_readonly(observation), copy_readonly(masks), infos)
        return GenericView(self, seen, slots, times, uniform_samples)


class GenericView(View):
    """A view of batched arrays, or of the one game at `index` in them."""

    __slots__ = (
        "_clocks",
        "_descriptions",
        "_index",
        "_metadata",
        "_seen",
        "_slots",
        "_snapshots",
        "_times",
        "_uniform_samples",
    )

    def __init__(
        self,
        metadata: ViewMetadata,
        seen: Seen,
        slots: Slots,
        times: NDArray[np.int64],
        uniform_samples: NDArray[np.float64],
        index: int | None = None,
        clocks: Sequence[Clock] = (),
        descriptions: LazyDescriptions | None = None,
        snapshots: LazySnapshots | None = None,
    ) -> None:
        self._metadata = metadata
        self._seen = seen
        self._slots = slots
        self._times = times
        self._uniform_samples = uniform_samples
        self._index = index
        self._descriptions = descriptions
        self._snapshots = snapshots
        self._clocks = clocks

    observation = property(lambda self: self._select_tree(self._seen.observation))
    action_mask = property(lambda self: self._select_tree(self._seen.action_mask))
    action_space = property(lambda self: self._metadata.action_space)
    role = property(lambda self: self._metadata.role)
    slots = property(lambda self: self._metadata.slots)
    slot = property(lambda self: self._select_scalars(self._slots))
    time = property(lambda self: self._select_scalars(self._times))
    chance = property(lambda self: self._select_scalars(self._uniform_samples))

    @property
    def info(self) -> Any:
        infos = self._seen.info
        if self._index is None:
            return infos or [{} for _ in self._slots]
        return infos[self._index] if infos else {}

    @property
    def clock(self) -> Any:
        if self._index is None:
            return list(self._clocks) or [NO_CLOCK] * len(self._slots)
        return self._clocks[self._index] if self._clocks else NO_CLOCK

    def __repr__(self) -> str:
        names = ("role", "time", "observation", "action_mask", "info")
        return f"View({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def simulate(
        self, copies: int = 1, *, seeds: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> Future:
        if not (simulation_factory := self._metadata.simulation_factory):
            raise self._make_snapshot_error()
        if settings:
            raise ArenaError("only a built-in flight game can be simulated under other settings")
        return simulation_factory(self.as_batch(RoleEncoding()), copies, seeds)

    def clone_state(self) -> Any:
        if self._index is None:
            return [game_view.clone_state() for game_view in self.split()]
        if not self._snapshots:
            raise self._make_snapshot_error()
        root_states = self._snapshots.root_states
        if self._index not in root_states:  # Its clones share a random stream, so that their chance events differ.
            rng_keys = make_rollout_keys(np.array([self.chance]), 1, None)
            root_states[self._index] = _make_root_state(self.get_snapshots(), rng_keys)
        return root_states[self._index].clone()

    def get_snapshots(self) -> Snapshots:
        if not self._snapshots:
            raise self._make_snapshot_error()
        snapshots = self._snapshots.get_snapshots()
        return snapshots if self._index is None else snapshots.select_games(slice(self._index, self._index + 1))

    def split(self) -> Iterator[View]:
        arguments = (self._metadata, self._seen, self._slots, self._times, self._uniform_samples)
        return (
            GenericView(*arguments, index, self._clocks, self._descriptions, self._snapshots)
            for index in range(len(self._slots))
        )

    def as_batch(self, kinds: RoleEncoding) -> GenericView:
        if self._index is None:
            return self
        row = slice(self._index, self._index + 1)
        observation, masks, _ = self._seen
        seen = Seen(index_tree(observation, row), index_tree(masks, row), [self.info])
        arguments = (self._metadata, seen, self._slots[row], self._times[row], self._uniform_samples[row])
        descriptions = LazyDescriptions(lambda _: [self.get_description()], 1)
        snapshots = self._snapshots and LazySnapshots(self.get_snapshots)
        return GenericView(*arguments, clocks=self._clocks[row], descriptions=descriptions, snapshots=snapshots)

    def get_description(self) -> Description:
        assert self._index is not None
        if self._descriptions:
            return self._descriptions[self._index]
        if not self._snapshots:
            return Description()
        descriptions = self._snapshots.descriptions
        with DESCRIBING_LOCK:
            if self._index not in descriptions:
                if describe_fn := self._snapshots.describe_fn:
                    (descriptions[self._index],) = describe_fn([self._index])
                else:
                    descriptions[self._index] = describe_snapshot(self.get_snapshots(), self.role, self.legal_actions)
        return descriptions[self._index]

    def attach_descriptions(self, describe_fn: DescribeFn, /) -> LazyDescriptions | None:
        if self._snapshots:
            self._snapshots.describe_fn = describe_fn
        else:
            self._descriptions = LazyDescriptions(describe_fn, len(self._slots))
        return self._descriptions

    def attach_snapshots(self, snapshot_fn: Callable[[], Snapshots | PackedSnapshots], /) -> LazySnapshots | None:
        """Make a batched view get its snapshots from `snapshot_fn`. Return None if the game has none."""
        if not self._metadata.snapshot_error:
            self._snapshots = LazySnapshots(snapshot_fn)
        return self._snapshots

    def pack_snapshots(self) -> PackedSnapshots:
        """Return the snapshots of a batched view, for its copy in another process."""
        return self._snapshots.pack() if self._snapshots else PackedSnapshots(error=str(self._make_snapshot_error()))

    def set_clocks(self, clocks: Sequence[Clock], /) -> None:
        self._clocks = clocks

    def pack(self, slot_offset: int, /) -> PackedView:
        return tuple(self._seen), self._slots + slot_offset, self._times, self._uniform_samples

    def get_unpacker(self) -> ViewUnpacker:
        return self._metadata.unpack

    def _make_snapshot_error(self) -> ArenaError:
        return ArenaError(self._metadata.snapshot_error or "this view was made without snapshots")

    def _select_tree(self, tree: ArrayTree) -> ArrayTree:
        return tree if self._index is None else index_tree(tree, self._index)

    def _select_scalars(self, values: NDArray[Any]) -> Any:
        return values.copy() if self._index is None else values.item(self._index)


def _make_root_state(snapshots: Snapshots, rng_keys: NDArray[np.uint64]) -> Any:
    if snapshots.game.has_state_objects:
        return snapshots.states[0]
    returns = snapshots.returns[:, 0].tolist()
    is_terminal = bool(snapshots.is_terminal[0])
    compiled_rules = snapshots.game.get_compiled_rules(snapshots.rules)
    if compiled_rules and compiled_rules.is_turn_based:
        context = CompiledContext(snapshots, rng_keys, compiled_rules)
        return CompiledState(context, snapshots.states, returns, is_terminal)
    return GameState(StateContext(snapshots, rng_keys), snapshots.states, returns, is_terminal)
