"""A value-based policy that evaluates its best few actions by simulation before it takes one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.agents.networks.array_ops import NUMPY_OPS, Masks
from arena.agents.networks.policies import Policy
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.loader import load_in_process
from arena.runtime.space_encoder import SpaceEncoder
from arena.settings import Settings
from arena.view import Future, PolicyFn, RoleEncoding, View

_WIDTH = 3  # Candidate actions for each side.
_DEPTHS = range(3, 11)  # The numbers of moves after which the network's values count.
# The weight of the network's own action value against the search's: its minimum, slope and maximum.
_MIN_PRIOR_WEIGHT = 0.3
_PRIOR_WEIGHT_GAIN = 2.0
_MAX_PRIOR_WEIGHT = 0.85
REPLY_TEMPERATURE = 0.02  # Of the softmax over the opponent's candidate replies.


class ValueDefinition(NamedTuple):
    """The return that a network's values estimate.

    Attributes:
        gamma: The discount.
        reward_scale: What the rewards were divided by.
        rules: The game's settings in training, of which those that define the reward are used.
    """

    gamma: float
    reward_scale: float
    rules: Mapping[str, object]


class _RankedActions(NamedTuple):
    """One role's action and its value in each copy, shape `[copy_count]`. Both are 0 where it is not to move."""

    actions: NDArray[np.int64]
    values: NDArray[np.float64]


class Lookahead:
    """Pairs each candidate action with each of the opponent's, then rolls out the network for both sides.

    At each depth, a rollout's estimate is its n-step return, as in training. Estimates are averaged over the depths and
    over the two sides' values, whose errors partly cancel. In an asymmetric game, the other roles are played by the
    game's default scripted players.
    """

    batched = True
    is_batch_invariant = False

    def __init__(
        self,
        policy: Policy,
        encoder: SpaceEncoder,
        encoding: RoleEncoding,
        value_definition: ValueDefinition,
        game: Game,
        rules: Settings,
        entry_role: str,
    ) -> None:
        self._game = game
        self._policy = policy
        self._encoder = encoder
        self.observation = encoding.observation
        self.action = encoding.action
        self._encoding = RoleEncoding(encoding.observation, action=encoding.action)
        self._gamma = value_definition.gamma
        self._reward_scale = value_definition.reward_scale
        self._reward_settings = {
            key: value_definition.rules[key]
            for key in game.reward_settings
            if value_definition.rules.get(key) not in (None, getattr(rules, key))
        }
        scripted_roles = [] if game.symmetric else [role for role in game.entry_roles if role != entry_role]
        self._scripted_players = {
            game.resolve_role(role): load_in_process(get_player_registry(game).defaults[role], game, rules, role)
            for role in scripted_roles
        }

    def act(self, view: View) -> NDArray[np.int64]:
        future = self.simulate(view, _WIDTH**2)
        reply_count = 1 if self._scripted_players else _WIDTH
        roles = [role for role in future.roles if role not in self._scripted_players]
        shape = (len(view.slot), -1, reply_count)  # [game_count, candidate_count, reply_count]
        is_simultaneous = all(future.to_move(role).all() for role in roles)
        action_ranks, reply_ranks = np.divmod(np.arange(future.size) % _WIDTH**2, reply_count)
        ranks = {role: action_ranks if role == view.role else reply_ranks for role in roles}
        pilots = {role: player.pilot() for role, player in self._scripted_players.items()}
        returns, first_moves = self.roll_out(future, view.role, ranks, pilots, _DEPTHS)
        actions = first_moves[view.role].actions.reshape(shape)[..., 0]
        values = first_moves[view.role].values.reshape(shape)[..., 0]
        prior_weight: float | NDArray[np.float64] = _MIN_PRIOR_WEIGHT
        if not is_simultaneous or self._scripted_players:  # An opponent that moves later will have seen the action.
            search_values = returns.reshape(shape).min(axis=2)
        else:
            opponent_role = next(role for role in roles if role != view.role)
            reply_values = first_moves[opponent_role].values.reshape(shape)
            reply_weights = np.exp((reply_values - reply_values[..., :1]) / REPLY_TEMPERATURE)
            search_values = np.average(returns.reshape(shape), axis=2, weights=reply_weights)
            prior_weight = compute_prior_weight(values[:, :1] + reply_values[:, :1, 0])
        scores = (1 - prior_weight) * search_values + prior_weight * values
        best_actions: NDArray[np.int64] = actions[np.arange(len(actions)), scores.argmax(axis=1)]
        return best_actions

    def simulate(self, view: View, copies: int) -> Future:
        """Return copies of `view` that give the rewards from which the network learned."""
        return view.simulate(copies, settings=self._reward_settings)

    def compute_action_values(self, view: View) -> NDArray[np.float32]:
        """Return the network's values, shape `[game_count, action_count]`. Illegal actions have the lowest."""
        return self._evaluate_view(view)[0]

    def roll_out(
        self,
        future: Future,
        root_role: str,
        ranks: dict[str, NDArray[np.int64]],
        pilots: Mapping[str, PolicyFn],
        depths: range,
    ) -> tuple[NDArray[np.float64], dict[str, _RankedActions]]:
        """Return each rollout's estimated return for `root_role`, shape `[copy_count]`, and each role's first move.

        Args:
            future: The copies to play.
            root_role: The searching role.
            ranks: For each role that the network plays, the rank by value of its next action. It then takes its best.
            pilots: The policy of every other role.
            depths: The numbers of moves over whose estimates the result is averaged.
        """
        is_simultaneous = all(future.to_move(role).all() for role in ranks)
        first_moves: dict[str, _RankedActions] = {}
        root_side = self._game.get_side_index(root_role)
        opposing_sign = -1 / (self._game.side_count - 1)
        signs = {role: 1 if self._game.get_side_index(role) == root_side else opposing_sign for role in ranks}
        total_weight = sum(map(abs, signs.values()))
        discounted_rewards = np.zeros(future.size)
        estimate_sum = np.zeros(future.size)
        for depth in range(depths.stop):
            moves = {role: self._select_ranked_actions(future, role, ranks[role]) for role in ranks}
            first_moves = first_moves or moves
            discount = self._gamma**depth
            if depth in depths:
                value_sum = sum(signs[role] * move.values for role, move in moves.items())
                estimate_sum += discounted_rewards + discount * value_sum / (total_weight if is_simultaneous else 1)
            if depth < depths[-1]:
                scripted_actions = {role: pilot(future.view(role)) for role, pilot in pilots.items()}
                rewards = future.step(scripted_actions | {role: move.actions for role, move in moves.items()})
                mean_reward = sum(signs[role] * rewards[role] for role in ranks) / total_weight
                discounted_rewards += discount * mean_reward / self._reward_scale
        return estimate_sum / len(depths), first_moves

    def _select_ranked_actions(self, future: Future, role: str, ranks: NDArray[np.int64]) -> _RankedActions:
        """Select the action of rank `ranks` in each copy where `role` is to move, and set that rank to 0."""
        result = _RankedActions(np.zeros(future.size, np.int64), np.zeros(future.size))
        is_to_move = future.to_move(role)
        if not is_to_move.any():
            return result
        values, masks = self._evaluate_view(future.view(role, is_to_move))
        rows = np.arange(len(values))
        legal_counts = values.shape[1] if masks is None else masks.sum(axis=1)
        legal_ranks = np.minimum(ranks[is_to_move], legal_counts - 1)
        if legal_ranks.any():
            actions = (-values).argsort(axis=1, kind="stable")[rows, legal_ranks]
        else:
            actions = values.argmax(axis=1)
        result.actions[is_to_move] = actions
        result.values[is_to_move] = values[rows, actions]
        ranks[is_to_move] = 0
        return result

    def _evaluate_view(self, view: View) -> tuple[NDArray[np.float32], Masks]:
        """Return the masked action values and the masks. Rollouts often coincide, so equal rows are evaluated once."""
        observations, masks = self._encoder.encode_view(view.as_batch(self._encoding))
        rows = np.ascontiguousarray(observations).view(f"V{observations[0].nbytes}")[:, 0]
        _, indices, inverse = np.unique(rows, return_index=True, return_inverse=True)
        values = self._policy.compute_action_values(observations[indices])[inverse]
        return NUMPY_OPS.apply_action_mask(values, masks), masks


def compute_prior_weight(value_sums: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the weight of the network's own value against the search's, from the sum of both sides' values.

    If that exceeds 0, the network expects a weaker opponent than the rollouts do.
    """
    weights: NDArray[np.float64] = np.clip(
        _MIN_PRIOR_WEIGHT + _PRIOR_WEIGHT_GAIN * value_sums, _MIN_PRIOR_WEIGHT, _MAX_PRIOR_WEIGHT
    )
    return weights
