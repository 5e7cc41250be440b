"""The state that a policy with memory keeps for each game of a batch."""

from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from arena.game import Slots
from arena.runtime.space_encoder import NetworkIOSpec
from arena.view import View


class Memories(NamedTuple):
    """The memory of `B` games. Both arrays are zero at a game's first decision.

    Attributes:
        states: Shape `[B, state_size]`.
        previous_actions: Shape `[B, output_size]`: each discrete dimension one-hot, then the continuous dimensions in
            the game's units.
    """

    states: NDArray[Any]
    previous_actions: NDArray[Any]


class SlotMemory:
    """A state and the previous action for each slot. It grows to the highest slot that is read."""

    def __init__(self, io_spec: NetworkIOSpec, state_size: int, dtype: DTypeLike) -> None:
        self._io_spec = io_spec
        self._memories = Memories(np.zeros((0, state_size), dtype), np.zeros((0, io_spec.output_size), dtype))

    def read_slots(self, slots: Slots) -> Memories:
        """Return a copy of the memories of `slots`."""
        capacity = len(self._memories.states)
        if len(slots) and slots.max() >= capacity:
            padding = ((0, int(slots.max()) + 1 - capacity), (0, 0))
            self._memories = Memories(*(np.pad(array, padding) for array in self._memories))
        return Memories(*(array[slots] for array in self._memories))

    def write_slots(self, slots: Slots, states: NDArray[Any], actions: NDArray[Any]) -> None:
        """Store a decision in `slots`, which have been read. `actions` are as `SpaceEncoder.to_space` takes them."""
        self._memories.states[slots] = states
        self._memories.previous_actions[slots] = _encode_actions(self._io_spec, actions)

    def reset_slots(self, slots: Slots) -> None:
        for array in self._memories:
            array[slots[slots < len(array)]] = 0


class PlayerMemory:
    """A `SlotMemory` for each role of a batched player.

    A slot is also reset when its `View.time` is 0, since the caller of `LocalPlayer.pilot` reports no ends of games.
    """

    def __init__(self, io_spec: NetworkIOSpec, state_size: int, dtype: DTypeLike) -> None:
        self._memory_by_role: dict[str, SlotMemory] = defaultdict(partial(SlotMemory, io_spec, state_size, dtype))

    def read_view(self, view: View) -> Memories:
        """Return the memories of the games of a batched view."""
        memory = self._memory_by_role[view.role]
        memory.reset_slots(view.slot[view.time == 0])
        return memory.read_slots(view.slot)

    def write_view(self, view: View, states: NDArray[Any], actions: NDArray[Any]) -> None:
        """As `SlotMemory.write_slots`, for the games of a batched view."""
        self._memory_by_role[view.role].write_slots(view.slot, states, actions)

    def reset_slots(self, slots: Slots) -> None:
        for memory in self._memory_by_role.values():
            memory.reset_slots(slots)


def _encode_actions(io_spec: NetworkIOSpec, actions: NDArray[Any]) -> NDArray[Any]:
    columns = np.asarray(actions).reshape(len(actions), -1).T
    dimensions = list(zip(columns, io_spec.action_counts, io_spec.low, io_spec.high, strict=True))
    one_hots = [column[:, None] == np.arange(count) for column, count, _, _ in dimensions if count]
    values = [column[:, None].clip(low, high) for column, count, low, high in dimensions if not count]
    return np.hstack(one_hots + values)
