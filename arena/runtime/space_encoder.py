"""Conversion between a game's spaces and a network's flat inputs and outputs."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.action_codecs import ActionDimension, DiscreteCodec, FlatActions, make_action_codec
from arena.settings import Settings
from arena.type_aliases import Observation
from arena.view import RoleEncoding, View

PATCH_SIZE = 4  # Cells along each side of a patch.
_MAX_BOARD_PLANES = 16
_MAX_UNSCALED_BOUND = 5.0  # An input with a larger bound is scaled to [-1, 1].
_MAX_ACTION_COUNT = 10_000  # An integer dimension with more values is learned as a continuous one, and rounded.
# Attribute of `NetworkIOSpec` -> its key in a checkpoint's header. The keys are part of the format.
_STORED_KEYS = {
    "shape": "shape",
    "is_planes_first": "is_planes_first",
    "scale": "scale",
    "action_counts": "choices",
    "low": "low",
    "high": "high",
    "is_discrete": "is_choice",
    "roles": "roles",
    "frame_count": "frames",
    "previous_action_count": "previous_actions",
    "recurrent_size": "recurrent",
    "side_count": "sides",
}


class NetworkIOSpec(Settings):
    """A network's observations and actions. A checkpoint stores it, so that the game is not needed."""

    model_config = Settings.model_config | {"allow_inf_nan": True}

    shape: tuple[int, ...]
    """The shape of an observation. A network takes it flattened."""
    is_planes_first: bool = False
    """Whether `shape` is `Game.tensor_shape`, so that a board is (planes, rows, columns)."""
    scale: tuple[float, ...] | float = 1.0
    """The factor for each entry of an observation."""
    action_counts: tuple[int, ...]
    """For each dimension of an action, its number of values, or 0 if it is continuous."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_discrete: bool
    """Whether an action is a single integer, as opposed to a vector."""
    roles: tuple[str, ...] = ()
    """The roles that the network distinguishes, if any. Each flat observation is then followed by its role, one-hot."""
    frame_count: int = 1
    """The number of stacked observations."""
    previous_action_count: int = 0
    """The number of stacked actions: `frame_count` if the network has any memory, and otherwise 0."""
    recurrent_size: int = 0
    """The width of a GRU's hidden state, or 0 if there is none."""
    side_count: int = 2
    """The number of sides in the game."""

    def to_json(self) -> dict[str, object]:
        return {key: getattr(self, attribute) for attribute, key in _STORED_KEYS.items()}

    @classmethod
    def from_json(cls, document: Mapping[str, object]) -> Self:
        attributes = {key: attribute for attribute, key in _STORED_KEYS.items()}
        return cls.from_mapping({attributes.get(key, key): value for key, value in document.items()})

    @property
    def observation_size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_memory(self) -> bool:
        return self.previous_action_count > 0

    @property
    def stack_size(self) -> int:
        """The width of the stacked observations and actions."""
        return self.frame_count * self.observation_size + self.previous_action_count * self.output_size

    @property
    def input_size(self) -> int:
        """An input is the observations and then the previous actions, newest first; the role; and the hidden state."""
        return self.stack_size + len(self.roles) + self.recurrent_size

    def remove_hidden_state(self) -> Self:
        """Return the spec of the inputs without their last `recurrent_size` entries."""
        return self.model_copy(update={"recurrent_size": 0})

    @property
    def board_shape(self) -> tuple[int, ...]:
        """`shape` with any planes last: (rows, columns, planes) for a board."""
        return (*self.shape[1:], self.shape[0]) if self.is_planes_first else self.shape

    def make_board_indices(self) -> NDArray[np.int64]:
        """Return the input index of each entry of an observation, shape `board_shape`."""
        indices = np.arange(self.observation_size).reshape(self.shape)
        return np.moveaxis(indices, 0, -1) if self.is_planes_first else indices

    def make_input_scale(self) -> NDArray[np.float32] | None:
        """Return the factor for each input, shape `[input_size]`, or None if all are 1."""
        is_continuous = np.array(self.action_counts) == 0
        bounds = np.maximum(np.abs(self.low), np.abs(self.high))[is_continuous]
        action_factors = np.r_[np.ones(sum(self.action_counts)), 1 / np.where(_needs_scaling(bounds), bounds, 1)]
        factors = np.ones(self.input_size, np.float32)
        factors[: self.stack_size] = np.r_[
            np.tile(np.broadcast_to(self.scale, self.observation_size), self.frame_count),
            np.tile(action_factors, self.previous_action_count),
        ]
        return None if (factors == 1).all() else factors

    @property
    def output_size(self) -> int:
        """One value or logit for each discrete action, and one mean for each continuous dimension."""
        return sum(count or 1 for count in self.action_counts)

    def make_spaces(self) -> tuple[spaces.Box, Any]:
        observations = spaces.Box(-np.inf, np.inf, self.shape, np.float32)
        if self.is_discrete:
            return observations, spaces.Discrete(self.action_counts[0])
        if all(self.action_counts):
            return observations, spaces.MultiDiscrete([*self.action_counts])
        return observations, spaces.Box(np.array(self.low, np.float32), np.array(self.high, np.float32))


class SpaceEncoder:
    """Encodes the observations and decodes the actions of the roles that share one network.

    Where a team's spaces differ, they are padded to the largest, and a one-hot index of the team member is appended.
    """

    def __init__(
        self,
        game: Game,
        rules: Settings,
        entry_role: str,
        encoding: RoleEncoding,
        identify_roles: bool = False,
        frame_count: int = 1,
        recurrent_size: int = 0,
        flat_inputs: bool = True,
    ) -> None:
        """With `identify_roles`, a network that plays several roles, of either side, receives its role as an input.

        `frame_count` and `recurrent_size` are those of `io_spec`. The caller adds the memory to `encode_view`'s result.
        Unless `flat_inputs` is set, `io_spec` has any `Game.tensor_shape`. The inputs are the same either way.

        Raises:
            ArenaError: If the observations have no fixed size, or the roles' action spaces cannot be padded to one.
        """
        roles = game.get_controlled_roles(entry_role)
        self._game = game
        observation_spaces, action_spaces = zip(*(game.spaces(rules, role, encoding) for role in roles), strict=True)
        self._observation_spaces = observation_spaces
        self._action_codecs = [make_action_codec(space) for space in action_spaces]
        try:
            flat_spaces = [_flatten_space(space) for space in observation_spaces]
        except TypeError as error:
            raise ArenaError(f"{game.name} cannot be learned: {error}") from None
        has_equal_observations = all(space == observation_spaces[0] for space in observation_spaces)
        has_equal_actions = all(space == action_spaces[0] for space in action_spaces)
        self._one_hot_size = 0 if has_equal_observations and has_equal_actions else len(roles)
        if not has_equal_actions and not all(isinstance(codec, DiscreteCodec) for codec in self._action_codecs):
            raise ArenaError(
                f"the roles of {entry_role} share a network, so their actions should have equal spaces, or all Discrete"
            )
        dtypes: list[Any] = [np.float32 if box.dtype == np.float64 else box.dtype for box in flat_spaces]
        self.dtype = np.result_type(*dtypes)
        divisors = np.ones(max(box.shape[0] for box in flat_spaces) + self._one_hot_size)
        for box in flat_spaces:
            bounds = np.maximum(np.abs(box.low.astype(float)), np.abs(box.high.astype(float)))
            divisors[: len(bounds)] = np.maximum(divisors[: len(bounds)], np.where(_needs_scaling(bounds), bounds, 1))
        shape: tuple[int, ...] = (len(divisors),)
        if isinstance(observation_spaces[0], spaces.Box) and observation_spaces[0].shape and not self._one_hot_size:
            shape = observation_spaces[0].shape
        is_planes_first = len(game.tensor_shape) > 1 and not flat_inputs and not self._one_hot_size
        widest_codec = max(self._action_codecs, key=lambda codec: codec.dimensions[0].count)
        dimensions: list[ActionDimension] = widest_codec.dimensions
        entry_roles = game.sides if game.symmetric and entry_role in game.sides else (entry_role,)
        played_roles = tuple(role for side in entry_roles for role in game.get_controlled_roles(side))
        is_role_ambiguous = len(played_roles) > max(self._one_hot_size, 1)
        self.io_spec = NetworkIOSpec(
            shape=game.tensor_shape if is_planes_first else shape,
            is_planes_first=is_planes_first,
            scale=1 / divisors[0] if (divisors == divisors[0]).all() else tuple(1 / divisors),
            action_counts=tuple(
                dimension.count if dimension.count <= _MAX_ACTION_COUNT or not widest_codec.shape else 0
                for dimension in dimensions
            ),
            low=tuple(dimension.low for dimension in dimensions),
            high=tuple(dimension.high for dimension in dimensions),
            is_discrete=not widest_codec.shape,
            side_count=game.side_count,
            roles=played_roles if identify_roles and is_role_ambiguous else (),
            frame_count=frame_count,
            previous_action_count=frame_count if frame_count > 1 or recurrent_size else 0,
            recurrent_size=recurrent_size,
        )
        self.observation_space = flat_spaces[0]
        if self._one_hot_size:
            self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        if self.io_spec.roles:
            role_space = spaces.MultiBinary(len(self.io_spec.roles))
            self.observation_space = _flatten_space(spaces.Tuple([self.observation_space, role_space]))
        if self.io_spec.has_memory:
            self.observation_space = spaces.Box(-np.inf, np.inf, (self.io_spec.input_size,), np.float32)
            if recurrent_size or not all(self.io_spec.action_counts):
                self.dtype = np.dtype(np.float32)
        is_box = isinstance(action_spaces[0], spaces.Box)
        self.action_space = action_spaces[0] if is_box else self.io_spec.make_spaces()[1]

    def encode_view(self, view: View) -> tuple[NDArray[Any], Any]:
        """Return network inputs, shape `[batch_size, input_size]`, of `dtype`, and boolean action masks or None."""
        codec = self._action_codecs[self._get_member_index(view.role)]
        inputs = self.encode_observations(view.role, view.observation)
        masks = codec.flatten_masks(view.action_mask, len(inputs))
        if self.pads_masks:
            padded_masks = np.zeros((len(inputs), self.io_spec.output_size), np.bool_)
            padded_masks[:, : codec.dimensions[0].count] = True if masks is None else masks
            masks = padded_masks
        return inputs, masks

    def encode_observations(self, role: str, observation: Observation) -> NDArray[Any]:
        """Return the network inputs of `encode_view` for a batched `observation` of `role`."""
        member_index = self._get_member_index(role)
        observations = _flatten(self._observation_spaces[member_index], observation).astype(self.dtype, copy=False)
        if self._one_hot_size:
            padded = np.zeros((len(observations), self.io_spec.observation_size), self.dtype)
            padded[:, : observations.shape[1]] = observations
            padded[:, member_index - self._one_hot_size] = 1
            observations = padded
        return self.append_role(observations, role)

    def append_role(self, observations: NDArray[Any], role: str) -> NDArray[Any]:
        """Turn flat observations of `role` into network inputs, shape `[batch_size, input_size]`."""
        if not self.io_spec.roles:
            return observations
        one_hot = np.zeros((len(observations), len(self.io_spec.roles)), observations.dtype)
        one_hot[:, self.io_spec.roles.index(role)] = 1
        return np.hstack([observations, one_hot])

    def decode_actions(self, role: str, network_actions: Any) -> FlatActions:
        """Convert a network's actions to the game's: offset the discrete ones, and clip all to their bounds."""
        codec = self._action_codecs[self._get_member_index(role)]
        actions = np.asarray(network_actions)
        if isinstance(codec, DiscreteCodec):
            return np.asarray(actions.reshape(-1), np.int64) + codec.first
        is_integer = [dimension.count > 0 for dimension in codec.dimensions]
        rows = actions.reshape(len(actions), -1) + np.where(self.io_spec.action_counts, self.io_spec.low, 0)
        return np.asarray(np.where(is_integer, rows.round(), rows).clip(self.io_spec.low, self.io_spec.high))

    def to_space(self, role: str, network_actions: Any) -> Any:
        """As `decode_actions`, in the structure of the role's action space."""
        codec = self._action_codecs[self._get_member_index(role)]
        return codec.unflatten_actions(self.decode_actions(role, network_actions))

    @property
    def pads_masks(self) -> bool:
        """Whether `encode_view` returns masks for padded actions, even if the game has none."""
        return bool(self._one_hot_size) and self.io_spec.is_discrete

    def _get_member_index(self, role: str) -> int:
        if len(self._observation_spaces) == 1:
            return 0
        return self._game.get_controlled_roles(self._game.get_entry_role(role)).index(role)


def is_board(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is (rows, columns, planes), with few planes and room for several patches."""
    return len(shape) == 3 and min(shape[:2]) > PATCH_SIZE and max(shape[:2]) <= 20 and shape[2] <= _MAX_BOARD_PLANES


def _needs_scaling(bounds: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (bounds > _MAX_UNSCALED_BOUND) & (bounds < 1e7)


def count_transition_bytes(io_spec: NetworkIOSpec, dtype: np.dtype[Any], has_masks: bool) -> int:
    """Return the size of one transition in a replay buffer."""
    observation_bytes = io_spec.input_size * dtype.itemsize + has_masks * sum(io_spec.action_counts)
    return 2 * observation_bytes + 8 * len(io_spec.action_counts) + 32


def _flatten_space(space: spaces.Space[Any]) -> spaces.Box:
    """As `gymnasium.spaces.flatten_space`, with one byte for each entry of a one-hot row."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = [_flatten_space(part) for part in (space.values() if isinstance(space, spaces.Dict) else space)]
        dtype: Any = np.result_type(*(part.dtype for part in parts if part.dtype))
        low, high = (np.concatenate([getattr(part, end) for part in parts]).astype(dtype) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    if isinstance(space, spaces.Box):
        return spaces.Box(space.low.ravel(), space.high.ravel(), dtype=space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return spaces.Box(0, 1, (spaces.flatdim(space),), np.int8)
    raise TypeError(f"its observations are {type(space).__name__}, and a network needs a fixed number of numbers")


def _flatten(space: spaces.Space[Any], batch: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return np.hstack([_flatten(part, batch[key]) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return np.hstack([_flatten(part, values) for part, values in zip(space, batch, strict=True)])
    rows = batch.reshape(len(batch), -1)
    if isinstance(space, spaces.Discrete):
        return rows == space.start + np.arange(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        columns = zip(rows.T, space.start.ravel(), space.nvec.ravel(), strict=True)
        return np.hstack([column[:, None] == start + np.arange(count) for column, start, count in columns])
    return rows
