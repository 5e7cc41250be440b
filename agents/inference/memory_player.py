"""A checkpoint that was trained with `--frame-stack` or `--recurrent`, as a player of the unwrapped game."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from arena.agents.inference.policy_player import CheckpointPlayer
from arena.agents.networks.array_ops import NUMPY_OPS
from arena.agents.networks.memory import count_state_entries, make_memory_inputs, make_next_states
from arena.game import Slots
from arena.runtime.action_codecs import FlatActions
from arena.runtime.player import IsolatingPlayer
from arena.runtime.slot_memory import PlayerMemory
from arena.view import View


class MemoryPlayer(IsolatingPlayer):
    """Keeps the memory of each game, and gives it to the policy of `player` with each observation."""

    def __init__(self, player: CheckpointPlayer, gru: Callable[[NDArray[Any]], NDArray[Any]] | None) -> None:
        """`gru` maps network inputs to the next hidden states, if the policy is recurrent."""
        self.encoding = player.encoding
        self.observation = player.observation
        self.action = player.action
        self.is_batch_invariant = player.is_batch_invariant
        self._player = player
        self._gru = gru
        io_spec = player.encoder.io_spec
        self._memory = PlayerMemory(io_spec, count_state_entries(io_spec), player.encoder.dtype)

    def create_instance(self) -> MemoryPlayer:
        return MemoryPlayer(self._player, self._gru)

    def reset_slots(self, slots: Slots) -> None:
        self._memory.reset_slots(slots)

    def act_isolated(self, view: View) -> tuple[FlatActions, dict[int, Exception]]:
        encoder = self._player.encoder
        policy = self._player.policy
        observations, masks = encoder.encode_view(view)
        inputs = make_memory_inputs(NUMPY_OPS, encoder.io_spec, observations, *self._memory.read_view(view))
        uniform_samples = view.chance if policy.is_stochastic else None
        actions = policy.to_env_units(policy.select_actions(inputs, masks, uniform_samples))
        states = make_next_states(NUMPY_OPS, encoder.io_spec, inputs, self._gru(inputs) if self._gru else None)
        self._memory.write_view(view, states, actions)
        return encoder.to_space(view.role, actions), {}
