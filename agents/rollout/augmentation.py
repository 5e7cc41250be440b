"""The symmetric counterparts of transitions, which `--mirror` adds to the replay buffer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec
from arena.settings import Settings
from arena.view import RoleEncoding

_CONTINUOUS_ACTION_SIGNS = (1, -1)  # Under `Game.get_mirror_maps`, the second dimension is the lateral one.


class TransitionSymmetry(NamedTuple):
    """One symmetry of a game, as it acts on a network's inputs and actions.

    Attributes:
        input_indices: The gather permutation of an input, shape `[input_size]`, or None for the identity.
        input_signs: The factor of each input, shape `[input_size]`, or None if all are 1.
        action_indices: The gather permutation of a mask, shape `[action_count]`, or None if actions are continuous.
    """

    input_indices: NDArray[np.int64] | None
    input_signs: NDArray[np.float32] | None
    action_indices: NDArray[np.int64] | None

    def transform_fields(self, fields: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Return the image of the `fields` of `TransitionBuffer.add_transitions`."""
        image = dict(fields)
        for key in ("obs", "obs_next"):
            if self.input_indices is not None:
                image[key] = image[key].take(self.input_indices, axis=1)
            if self.input_signs is not None:
                image[key] = image[key] * self.input_signs
        if self.action_indices is None:
            return image | {"act": fields["act"] * _CONTINUOUS_ACTION_SIGNS}
        for key in fields.keys() & {"mask", "mask_next"}:
            image[key] = fields[key].take(self.action_indices, axis=1)
        return image | {"act": self.action_indices.argsort().take(fields["act"])}


def list_symmetries(
    game: Game, rules: Settings, role: str, encoding: RoleEncoding, io_spec: NetworkIOSpec
) -> list[TransitionSymmetry]:
    """Return the symmetries that `game` declares for `role`, without the identity. They apply to each stacked frame."""
    observation_indices = np.arange(io_spec.observation_size)
    if maps := game.get_mirror_maps(role, encoding):
        observation_signs, mirrored_actions = maps
        action_indices = mirrored_actions if io_spec.is_discrete else None
        action_signs = np.ones(io_spec.output_size) if io_spec.is_discrete else np.array(_CONTINUOUS_ACTION_SIGNS)
        signs = np.ones(io_spec.input_size, np.float32)
        signs[: io_spec.stack_size] = np.r_[
            np.tile(observation_signs, io_spec.frame_count), np.tile(action_signs, io_spec.previous_action_count)
        ]
        return [TransitionSymmetry(_stack_indices(io_spec, observation_indices, action_indices), signs, action_indices)]
    if not (symmetries := game.get_symmetries(rules)) or not io_spec.is_discrete:
        return []
    return [
        TransitionSymmetry(_stack_indices(io_spec, indices, actions), None, actions)
        for indices, actions in zip(symmetries.observations[1:], symmetries.actions[1:], strict=True)
    ]


def _stack_indices(
    io_spec: NetworkIOSpec, observation_indices: NDArray[np.int64], action_indices: NDArray[np.int64] | None
) -> NDArray[np.int64] | None:
    identity = np.arange(io_spec.input_size)
    indices = identity.copy()
    frames, actions, _ = np.split(indices, [io_spec.frame_count * io_spec.observation_size, io_spec.stack_size])
    frames[:] = frames.reshape(-1, io_spec.observation_size)[:, observation_indices].ravel()
    if action_indices is not None:
        actions[:] = actions.reshape(-1, io_spec.output_size)[:, action_indices].ravel()
    return None if np.array_equal(indices, identity) else indices
