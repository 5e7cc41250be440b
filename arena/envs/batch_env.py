"""The interface of `arena.batch_env`, and its implementation for any game."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from arena.envs.arguments import check_action_roles, validate_size
from arena.envs.stepper import GameSpaces, GameStepper, scatter_tree
from arena.errors import ArenaError
from arena.game import Floats, Game
from arena.runtime.action_codecs import FlatActions, make_action_codec
from arena.runtime.ranks import compute_results
from arena.settings import Settings
from arena.type_aliases import Action, ActionMask, Observation
from arena.view import View

type Transition = tuple[dict[str, Observation], dict[str, Floats], NDArray[np.bool_], NDArray[np.bool_], dict[str, Any]]


class BatchEnv(ABC):
    """A finished game restarts in the same step. An array that was returned is never written to again."""

    def __init__(self, game: Game, rules: Settings, size: int) -> None:
        self.game = game
        self.rules = rules
        self.size = size
        self.roles = game.roles
        self._spaces = GameSpaces(game, rules)

    def observation_space(self, role: str) -> Space[Any]:
        """Return the role's observation space in one game."""
        return self._spaces.observation_spaces[self.game.resolve_role(role)]

    def action_space(self, role: str) -> Space[Any]:
        """Return the role's action space in one game."""
        return self._spaces.action_spaces[self.game.resolve_role(role)]

    @abstractmethod
    def reset(self, seed: int | None = None) -> dict[str, Observation]:
        """Start a new game in every slot.

        Args:
            seed: Gives the initial states of a new batch with this seed.

        Returns:
            The observations by role, shape `[size, *observation_shape]`.
        """

    @abstractmethod
    def step(self, actions: Mapping[str, Action]) -> Transition:
        """Advance every game by one move.

        Args:
            actions: By role, shape `[size, *action_shape]`. An action is ignored where its role is not to move.

        Returns:
            Observations by role, shape `[size, *observation_shape]`; rewards by role, `terminated` and `truncated`,
            each of shape `[size]`; and an info. The info holds `final_observation[role]`, from before any restart;
            `outcome[role]`, which is +1, 0 or -1; and `reason`, which is "" where the game continues.

        Raises:
            ArenaError: `reset` has not been called, or an action is missing or illegal. No game is then changed.
        """

    @abstractmethod
    def view(self, role: str) -> View:
        """Return the role's batched view of the current state of every game."""

    @abstractmethod
    def is_to_move(self, role: str) -> NDArray[np.bool_]:
        """Return whether the next step uses the role's action, shape `[size]`."""

    @abstractmethod
    def get_action_mask(self, role: str) -> ActionMask:
        """Return 1 for each legal action, shape `[size, action_count]`, with zeros where the role is not to move.

        For a space other than Discrete, return the game's own masks, or None if it gives none.
        """

    def sample_actions(self, generator: np.random.Generator) -> dict[str, Action]:
        """Return uniformly random legal actions for `step`."""
        actions = {}
        for role in self.roles:
            codec = make_action_codec(self.action_space(role))
            flat_actions = codec.sample_actions(generator.random(self.size), self.get_action_mask(role))
            actions[role] = codec.unflatten_actions(flat_actions)
        return actions

    def _parse_actions(self, role: str, actions: Mapping[str, Action]) -> FlatActions | None:
        """Return the role's flat actions, or None if it is omitted and is to move in no game."""
        if role not in actions:
            if self.is_to_move(role).any():
                raise ArenaError(f"no action for {role}")
            return None
        try:
            return self._spaces.action_codecs[role].parse_batch(actions[role], self.size)
        except ArenaError as error:
            raise ArenaError(f"{role}: {error}") from None


class GenericBatchEnv(BatchEnv):
    """Steps any game through its `Batch`."""

    def __init__(self, game: Game, rules: Settings, size: int, seed: int | None) -> None:
        super().__init__(game, rules, validate_size(size))
        self._stepper = GameStepper(game, rules, self.size)
        self._first_seed = seed

    def reset(self, seed: int | None = None) -> dict[str, Observation]:
        self._stepper.reset(self._first_seed if seed is None else seed)
        self._first_seed = None
        return self._observe_all_games()

    def step(self, actions: Mapping[str, Action]) -> Transition:
        stepper = self._stepper
        check_action_roles(actions, self.roles)
        actions_by_role = {}
        for role in self.roles:
            flat_actions = self._parse_actions(role, actions)
            if flat_actions is not None and len(slots := stepper.get_acting_slots(role)):
                actions_by_role[role] = flat_actions[slots]
                stepper.check_actions(role, actions_by_role[role])
        result = stepper.advance_games(actions_by_role)
        ended_slots = result.ended
        final_observations = self._observe_all_games()
        observations = dict(final_observations)
        if len(ended_slots):
            stepper.restart_games(ended_slots)
            for role, base in final_observations.items():
                observations[role] = scatter_tree(
                    stepper.get_observations(role, ended_slots), ended_slots, self.size, base
                )
        rewards = {role: np.full(self.size, result.rewards.get(role, 0), np.float32) for role in self.roles}
        truncated = scatter_tree(np.asarray(result.truncated, np.bool_), ended_slots, self.size)
        terminated = scatter_tree(~truncated[ended_slots], ended_slots, self.size)
        results = np.zeros((self.game.side_count, self.size), np.int8)
        results[:, ended_slots] = compute_results(result.ranks)
        info = {
            "final_observation": final_observations,
            "outcome": {role: results[self.game.get_side_index(role)] for role in self.roles},
            "reason": scatter_tree(result.reasons.astype(np.str_), ended_slots, self.size),
        }
        return observations, rewards, terminated, truncated, info

    def view(self, role: str) -> View:
        return self._stepper.get_view(self.game.resolve_role(role))

    def is_to_move(self, role: str) -> NDArray[np.bool_]:
        is_acting = np.zeros(self.size, np.bool_)
        is_acting[self._stepper.get_acting_slots(self.game.resolve_role(role))] = True
        return is_acting

    def get_action_mask(self, role: str) -> ActionMask:
        return self._stepper.get_action_masks(self.game.resolve_role(role))

    def _observe_all_games(self) -> dict[str, Observation]:
        return {role: self._stepper.get_observations(role, self._stepper.batch.all_slots) for role in self.roles}
