"""A stored policy as a player that keeps no state."""

from typing import Any

from arena.agents.networks.policies import Policy
from arena.runtime.space_encoder import SpaceEncoder
from arena.view import RoleEncoding, View


class CheckpointPlayer:
    """A `Policy` on NumPy arrays, as a batched player.

    Attributes:
        is_batch_invariant: Whether a game's action is bitwise independent of the other games in the batch.
    """

    batched = True

    def __init__(
        self, policy: Policy, encoder: SpaceEncoder, encoding: RoleEncoding, is_batch_invariant: bool = False
    ) -> None:
        self.policy = policy
        self.encoder = encoder
        self.encoding = encoding
        self.observation = encoding.observation
        self.action = encoding.action
        self.is_batch_invariant = is_batch_invariant

    def act(self, view: View) -> Any:
        observations, masks = self.encoder.encode_view(view)
        actions = self.policy.select_actions(observations, masks, view.chance if self.policy.is_stochastic else None)
        return self.encoder.to_space(view.role, self.policy.to_env_units(actions))
