"""Serialization and hashing of the actions of games, and the player that replays them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from arena.chance import fold_in
from arena.game import Game
from arena.runtime.action_codecs import ActionCodec, FlatActions, make_action_codec
from arena.runtime.match_result import Decision, concatenate_decisions
from arena.runtime.player import ActionResponse, Player, PlayerFault, RoleController
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.settings import Settings
from arena.view import RoleEncoding, View

ActionLog = Mapping[str, FlatActions]
"""By role, its actions in one game, in order."""


def pack_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Return a compressed safetensors file, with each array in the smallest dtype that is lossless."""
    return zlib.compress(safetensors.numpy.save({name: _downcast_array(array) for name, array in arrays.items()}), 1)


def unpack_arrays(packed: bytes) -> dict[str, NDArray[Any]]:
    """Return the arrays that `pack_arrays` serialized."""
    return safetensors.numpy.load(zlib.decompress(packed))


def _downcast_array(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            as_float32 = array.astype(np.float32)
        array = as_float32 if (as_float32 == array).all() else array
    elif array.dtype.kind == "i" and array.size:
        array = array.astype(np.min_scalar_type(min(array.min(), -1 - array.max())))
    return np.ascontiguousarray(array)


def pack_action_logs(decisions: Sequence[Decision], game_count: int) -> bytes:
    """Serialize, per role, `ROLE.counts` (its number of actions in each game) and `ROLE.actions` (ordered by game)."""
    arrays = {}
    for role in dict.fromkeys(decision.role for decision in decisions):
        game_indices, flat_actions = concatenate_decisions(decisions, role)
        sort_keys = game_indices.astype(np.uint16)  # NumPy uses radix sort for 16-bit integers.
        arrays[f"{role}.counts"] = np.bincount(sort_keys, minlength=game_count)
        arrays[f"{role}.actions"] = flat_actions[sort_keys.argsort(kind="stable")]
    return pack_arrays(arrays)


def unpack_action_logs(packed: bytes, game_count: int) -> list[ActionLog]:
    """Return the log of each game that `pack_action_logs` serialized."""
    arrays = unpack_arrays(packed)
    actions_by_role = {
        role: np.split(arrays[f"{role}.actions"], arrays[f"{role}.counts"].cumsum()[:-1])
        for role in (name.removesuffix(".counts") for name in arrays if name.endswith(".counts"))
    }
    return [
        {role: flat_actions[game_index] for role, flat_actions in actions_by_role.items()}
        for game_index in range(game_count)
    ]


def hash_action_logs(decisions: Sequence[Decision], game_count: int) -> NDArray[np.uint64]:
    """Return each game's hash of its opening actions, and of all its actions, shape `[2, game_count]`."""
    hashes = np.zeros((2, game_count), np.uint64)
    for _, game_indices, flat_actions, in_opening in decisions:
        game_hashes = hashes[1, game_indices]
        for column in flat_actions.reshape(len(flat_actions), -1).astype(np.float64).view(np.uint64).T:
            game_hashes = fold_in(game_hashes, column ^ (column >> np.uint64(32)))
        hashes[0 if in_opening else 1 :, game_indices] = game_hashes
    return hashes


DecisionCallback = Callable[[View, FlatActions, NDArray[np.bool_]], None]
"""Called with a view, the stored action in each of its games, and whether each has one."""


class ReplayPlayer(Player):
    """Replays stored actions, in every role. It forfeits a game whose log is exhausted."""

    name = "the stored game"

    def __init__(
        self,
        game: Game,
        rules: Settings,
        action_logs: Sequence[ActionLog],
        observed: Mapping[str, RoleEncoding] = {},
        on_decision: DecisionCallback | None = None,
    ) -> None:
        """`action_logs` is indexed by slot. `on_decision` receives each decision of the `observed` roles."""
        self._game = game
        self._rules = rules
        self._action_logs = action_logs
        self._observed = observed
        self._on_decision = on_decision

    def create_controller(self, role: str) -> RoleController:
        role_logs = [action_log.get(role, ()) for action_log in self._action_logs]
        flat_actions = np.concatenate([log for log in role_logs if len(log)] or [np.zeros(0, np.int64)])
        observed_kinds = self._observed.get(role, MASK_ONLY_ENCODING)
        kinds = RoleEncoding(observed_kinds.observation, action="continuous" if flat_actions.ndim > 1 else "discrete")
        kinds = observed_kinds if observed_kinds == RoleEncoding() else kinds
        codec = make_action_codec(self._game.get_action_space(self._rules, role, kinds))
        action_counts = np.array([len(log) if flat_actions.shape[1:] == codec.shape else 0 for log in role_logs])
        return _ReplayController(
            kinds, codec, flat_actions, action_counts, self._on_decision if role in self._observed else None
        )


class _ReplayController(RoleController):
    def __init__(
        self,
        kinds: RoleEncoding,
        codec: ActionCodec,
        flat_actions: FlatActions,
        action_counts: NDArray[np.int64],
        on_decision: DecisionCallback | None,
    ) -> None:
        self.kinds = kinds
        self.action_codec = codec
        self._flat_actions = flat_actions
        self._on_decision = on_decision
        self._end_indices = action_counts.cumsum()
        self._next_indices = self._end_indices - action_counts

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        slots = view.slot
        flat_actions: FlatActions = np.zeros((len(slots), *self.action_codec.shape), self.action_codec.dtype)
        has_action = self._next_indices[slots] < self._end_indices[slots]
        if has_action.any():
            flat_actions[has_action] = self._flat_actions[self._next_indices[slots[has_action]]]
        self._next_indices[slots] += 1
        if self._on_decision:
            self._on_decision(view, flat_actions, has_action)
        return ActionResponse(
            flat_actions,
            [] if has_action.all() else [PlayerFault(np.flatnonzero(~has_action).tolist(), "its moves ran out")],
        )
