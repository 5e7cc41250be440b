"""The `Batch` of a flight game: the states of many games, and the kernel calls that reset, step and observe them."""

import functools
import secrets
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arena.chance import derive_key
from arena.descriptions import Description
from arena.errors import ArenaError
from arena.game import Batch, Ending, Step
from arena.jit.decorators import cached_jit
from arena.jit.struct_layout import Floats, Indices, count_leaves, fill_struct, list_leaves
from arena.kernel.cpu_backend import LANE_BUFFER
from arena.kernel.flight_rules import FlightRules, get_reward_code, observes_time_limit
from arena.kernel.flight_view import ViewContext, ViewData
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.mechanics import CLOCK, COMMAND_SIZE, REASON_COLUMN, REASONS, RESULT_COLUMN, VIEW_FIELDS, StateRow
from arena.runtime.action_codecs import DiscreteCodec
from arena.view import RoleEncoding, View

MAX_BATCH_SIZE = 1 << 22

_REASON_NAMES = np.array(REASONS, object)
_NO_REWARD_CODES = np.zeros(0, np.int64)
_NO_REWARDS = np.zeros((0, 0), np.float32)


@cached_jit
def _write_discrete_actions(actions: Indices, action_count: int, commands: Floats, row: int, slots: Indices) -> int:
    """Write `actions` to `commands[row, slots]`. Return the index of the first illegal action, or -1."""
    for index in range(len(slots)):
        if not 0 <= actions[index] < action_count:
            return index
        commands[row, slots[index]] = actions[index]
    return -1


def make_env_key(seed: int | None) -> int:
    """Return the key of an environment's initial states, which differs from every tournament's."""
    if seed is not None and not isinstance(seed, Integral):
        raise ArenaError(f"seed = {seed!r}: should be a whole number")
    return derive_key("env", secrets.randbits(63) if seed is None else int(seed))


def check_batch_size(size: int) -> int:
    if not isinstance(size, Integral) or not 1 <= size <= MAX_BATCH_SIZE:
        raise ArenaError(f"size = {size!r}: should be a whole number from 1 to {MAX_BATCH_SIZE:,}")
    return int(size)


@functools.lru_cache(maxsize=32)
def _pack_rules_json(rules_class: type[FlightRules], rules_json: str) -> Floats:
    settings = rules_class.model_validate_json(rules_json).get_numeric_settings()
    return np.array(list_leaves(tuple(settings.values())), np.float32)


def _pack_rules(rules: FlightRules) -> Floats:
    """Return the leaves of the numeric settings, as the kernels read them."""
    return _pack_rules_json(type(rules), rules.model_dump_json()).copy()


class FlightBatch(Batch):
    """`size` games of a flight game under one set of rules.

    Attributes:
        state: Each slot's `Status` and world state, shape `[size, state_size]`.
        commands: The leaves of each role's `Command` for the next decision, shape `[3 * role_count, size]`.
        packed_rules: The leaves of the numeric settings.
    """

    def __init__(self, game: FlightGameDefinition, rules: FlightRules, size: int) -> None:
        self.game = game
        self.rules = rules
        self.size = check_batch_size(size)
        self.roles = game.roles
        self.packed_rules = _pack_rules(rules)
        self.all_slots = np.arange(size)
        self.state = np.zeros((size, count_leaves(game.mechanics.state_prototype)), np.float32)
        self.commands = np.zeros((COMMAND_SIZE * len(self.roles), size), np.float32)
        self.view_context = ViewContext(game, rules, self.packed_rules.copy(), self.size)
        self._reward_codes = _NO_REWARD_CODES
        self._truncates_at_time_limit = False
        self._ended_slots = np.zeros(size, np.int64)

    def start(self, slots: Indices, episode_indices: Indices, rng_key: int) -> None:
        episode_indices_by_slot = np.empty(self.size, np.int64)
        episode_indices_by_slot[slots] = episode_indices
        self.restart(slots, episode_indices_by_slot, rng_key)

    def restart(self, slots: Indices, episode_indices: Indices, rng_key: int) -> None:
        """Start episode `episode_indices[slot]` in each of `slots`. `episode_indices` has shape `[size]`."""
        self.game.kernels.reset(self.state, slots, episode_indices, rng_key, self.packed_rules)

    def view(self, role: str, kinds: RoleEncoding, slots: Indices, output_code: int = VIEW_FIELDS) -> View:
        """Return a batched view. It has its own copy of the states, so it never changes."""
        states = self.state.take(slots, axis=0)
        return ViewData(self.view_context, states, slots.copy(), self.roles.index(role), kinds, output_code).make_view()

    def command(self, role: str, actions: NDArray[Any], slots: Indices) -> None:
        if actions.ndim == 1:  # The runtime has validated them.
            self.commands[COMMAND_SIZE * self.roles.index(role)][slots] = actions
        else:
            self.set_actions(role, "continuous", actions, slots)

    def set_actions(self, role: str, action_kind: str, actions: ArrayLike, slots: Indices) -> None:
        """Validate an action for each of `slots`, and store them for the next decision.

        Args:
            role: The role that acts.
            action_kind: "discrete" or "continuous".
            actions: Shape `[len(slots)]` if discrete, or `[len(slots), 2]` if continuous.
            slots: The games in which it acts.

        Raises:
            ArenaError: If an action is illegal, or `actions` has the wrong shape.
        """
        codec = self.game.action_sets[role].codecs[action_kind]
        row = COMMAND_SIZE * self.roles.index(role)
        flat_actions = codec.parse_batch(actions, len(slots))
        if action_kind == "discrete":
            action_count = cast(DiscreteCodec, codec).count
            illegal_index = _write_discrete_actions(flat_actions, action_count, self.commands, row, slots)
            if illegal_index >= 0:
                raise codec.make_illegal_action_error(flat_actions[illegal_index].item())
            return
        is_legal = codec.compute_legality(flat_actions, None)
        if not is_legal.all():
            raise codec.make_illegal_action_error(flat_actions[is_legal.argmin()].tolist())
        self.commands[row, slots] = -1
        self.commands[row + 1 : row + COMMAND_SIZE, slots] = flat_actions.T

    def advance(self, slots: Indices) -> Step:
        """Make one decision in `slots`. Rewards are only for learning, and are computed after `enable_rewards`."""
        if not len(self._reward_codes):
            return Step({}, self.step_games(slots))
        rewards = np.empty((len(self._reward_codes), len(slots)), np.float32)
        ended_slots = self.step_games(slots, self._reward_codes, rewards)
        return Step(dict(zip(self.roles, rewards, strict=False)), ended_slots)

    def enable_rewards(self, kinds: Mapping[str, RoleEncoding]) -> None:
        self._truncates_at_time_limit = not all(map(observes_time_limit, kinds.values()))
        # The kernel rewards a prefix of the roles. Those in it that were not requested get the cheapest reward.
        rewarded_roles = self.roles[: max(map(self.roles.index, kinds)) + 1]
        encodings = [kinds.get(role, RoleEncoding(reward="sparse")) for role in rewarded_roles]
        self._reward_codes = np.array(
            [get_reward_code(encoding, self._truncates_at_time_limit) for encoding in encodings]
        )

    def step_games(
        self, slots: Indices, reward_codes: Indices = _NO_REWARD_CODES, rewards: Floats = _NO_REWARDS
    ) -> Indices:
        """Make one decision in `slots`, and return the slots whose games ended.

        Args:
            slots: The games to advance.
            reward_codes: The reward code of each of the first roles.
            rewards: Output, shape `[len(reward_codes), len(slots)]`.
        """
        ended_count = self.game.kernels.step(
            self.state, slots, self.commands, reward_codes, rewards, self._ended_slots, self.packed_rules, LANE_BUFFER
        )
        return self._ended_slots[:ended_count].copy()

    def ending(self, slots: Indices) -> Ending:
        states = self.state[slots]
        measures = {}
        if self.game.measure_definitions and not len(self._reward_codes):  # Learning needs no measures.
            status, world = fill_struct(self.game.mechanics.state_prototype, iter(states.T))
            for name, definition in self.game.measure_definitions.items():
                measures[name] = definition.compute(status, world, self.rules)
        truncated = states[:, REASON_COLUMN] == CLOCK if self._truncates_at_time_limit else None
        return Ending(
            states[:, RESULT_COLUMN], _REASON_NAMES[states[:, REASON_COLUMN].astype(int)], truncated, measures
        )

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> tuple[Floats, Floats]:
        """Return the state and the commands that led to it, from which `arena.drawing` renders every format."""
        return self.state[slot].copy(), self.commands[:, slot].copy()

    def name_action(self, role: str, action: Any, slot: int) -> str:
        return "" if np.ndim(action) else self.game.action_sets[role].names[action]

    def describe(self, role: str, slot: int, legal_actions: Sequence[int]) -> Description:
        return self.game.action_sets[role].description

    def observe(self, slots: Indices, role_indices: Indices, output_codes: Indices, out: Floats) -> Floats:
        """Fill and return `out`, shape `[len(role_indices), len(slots), size]`. A shorter output starts its row."""
        self.game.kernels.observe(self.state, slots, role_indices, output_codes, out, self.packed_rules, LANE_BUFFER)
        return out

    def unpack_state(self) -> StateRow:
        """Return the status and the world state, in which each leaf has shape `[size]`."""
        return fill_struct(self.game.mechanics.state_prototype, iter(self.state.T))
