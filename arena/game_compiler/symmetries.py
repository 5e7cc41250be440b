"""Convert a `CompiledGame`'s `list_symmetries` to index permutations."""

import numpy as np

from arena.errors import ArenaError
from arena.game import Symmetries
from arena.game_compiler.definition import GameDefinition
from arena.user_code.tracebacks import wrap_game_errors


def read_symmetries(definition: GameDefinition) -> Symmetries | None:
    """Apply `list_symmetries` to arrays of indices, and return the distinct permutations, or None if it has none.

    Raises:
        ArenaError: A result is not a rearrangement of its input.
    """
    if "list_symmetries" not in definition.functions:
        return None
    space = definition.observation_space
    observation = np.arange(space.low.size).reshape(space.shape)
    policy = np.arange(definition.action_count)
    permutations = {}
    with wrap_game_errors(definition.name):
        pairs = definition.call_function("list_symmetries", observation.copy(), policy.copy())
        for new_observation, new_policy in [(observation, policy), *pairs]:
            pair = (np.ravel(new_observation), np.ravel(new_policy))
            is_permutation = np.array_equal(np.sort(pair[0]), observation.ravel())
            is_permutation &= np.array_equal(np.sort(pair[1]), policy)
            if not is_permutation or np.shape(new_observation) != space.shape:
                raise ArenaError(
                    f"list_symmetries of {definition.name} must only rearrange the elements of `observation` and "
                    f"`policy`, and keep the observation's shape {space.shape}"
                )
            permutations[np.concatenate(pair).tobytes()] = pair
    observations, actions = zip(*permutations.values(), strict=True)
    return Symmetries(np.array(observations, np.int64), np.array(actions, np.int64)) if len(actions) > 1 else None
