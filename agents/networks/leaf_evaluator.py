"""A policy and value network at the leaves of a tree search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from arena.agents.networks.policies import Policy, PolicyValuePolicy
from arena.game import Floats
from arena.runtime.space_encoder import SpaceEncoder
from arena.search.model import LeafGroup
from arena.view import RoleEncoding

PUCT_CONSTANT = 1.25


@dataclass(frozen=True)
class NetworkEvaluator:
    """The search's `Evaluator` for a `PolicyValuePolicy` that has learned to play `roles`."""

    policy: Policy
    encoder: SpaceEncoder
    encoding: RoleEncoding
    roles: Collection[str]

    def evaluate_leaves(self, groups: Sequence[LeafGroup]) -> tuple[Floats, Floats]:
        assert isinstance(self.policy, PolicyValuePolicy)
        inputs = [self.encoder.encode_observations(group.role, group.observation) for group in groups]
        return self.policy.evaluate_positions(np.concatenate(inputs, dtype=np.float32))
