"""`Lookahead` against a model of the opponent, which is fitted to its moves in the current game."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arena.agents.networks.array_ops import NUMPY_OPS
from arena.agents.search.lookahead import REPLY_TEMPERATURE, Lookahead, compute_prior_weight
from arena.game import Game
from arena.opponents.builtin.opponent_model import OpponentModel
from arena.opponents.builtin.registry import get_player_registry
from arena.runtime.simulation import make_rollout_keys
from arena.view import PolicyFn, View

type _ActionTable = NDArray[np.floating]
"""A number for each action in each game, shape `[game_count, action_count]`."""


class _Stage(NamedTuple):
    """One round of successive halving."""

    candidate_count: int
    value_gap: float  # An action whose estimate is this far below the best is not searched.
    reply_count: int


_ACTION_NOISE = 0.25  # The probability that the opponent ignores its model, and acts uniformly at random.
_EVIDENCE_DECAY = 0.95  # Per decision, of the log odds between the two models.
_DECIDED_VALUE = 0.75  # With an estimate above this, an action is taken without further search.
_NETWORK_STAGE = _Stage(4, 0.1, 3)
_NETWORK_DEPTHS = range(3, 6)
_MIN_REPLY_WEIGHT = 0.2  # As a fraction of the likeliest reply's.
_SCRIPT_STAGES = (_Stage(7, 0.15, 3), _Stage(3, 0.1, 5))
_SCRIPT_DEPTHS = range(4, 7)
_SCRIPT_PRIOR_WEIGHT = 0.3


class _Beliefs:
    """What has been learned about the opponent in each slot.

    Attributes:
        successors: The player's next observation for each action that the opponent may be taking.
        network_probabilities: The network's probability of each of those actions.
        log_odds: That the opponent plays as the network does, and not as `model`.
    """

    def __init__(self, model: OpponentModel, slot_count: int, action_count: int, observation_size: int) -> None:
        self.model = model
        self.successors = np.full((slot_count, action_count, observation_size), np.nan, np.float32)
        self.network_probabilities = np.zeros((slot_count, action_count))
        self.log_odds = np.zeros(slot_count)

    def observe_move(self, view: View) -> None:
        """Condition on the move that led to `view`. A game that follows from no move is new, and gets the prior."""
        is_possible = (self.successors[view.slot] == view.observation[:, None]).all(axis=2)
        is_continued = is_possible.any(axis=1)
        new_slots = view.slot[~is_continued]
        self.model.reset_slots(new_slots)
        self.log_odds[new_slots] = 0
        slots = view.slot[is_continued]
        is_possible = is_possible[is_continued]
        likelihoods = (1 - _ACTION_NOISE) * is_possible + _ACTION_NOISE * is_possible.mean(axis=1, keepdims=True)
        network_evidence = (self.network_probabilities[slots] * likelihoods).sum(axis=1)
        evidence_ratios = network_evidence / self.model.update_posterior(slots, likelihoods)
        self.log_odds[slots] = _EVIDENCE_DECAY * self.log_odds[slots] + np.log(evidence_ratios)


class AdaptiveLookahead:
    """Searches against the network itself or against an `OpponentModel`, whichever has predicted this opponent better.

    It needs a deterministic game of two roles that act at once, without action masks. The opponent's move is not in the
    view, so it is recovered by simulating each possible one. Actions with the same effect are searched once.
    """

    batched = True

    def __init__(self, search: Lookahead, make_model: Callable[[int], OpponentModel]) -> None:
        """`make_model` takes the number of slots."""
        self._search = search
        self._make_model = make_model
        self._beliefs: _Beliefs | None = None

    def act(self, view: View) -> NDArray[np.int64]:
        future = view.simulate()
        (opponent_role,) = (role for role in future.roles if role != view.role)
        opponent_view = future.view(opponent_role)
        values = self._search.compute_action_values(view)
        reply_values = self._search.compute_action_values(opponent_view)
        if self._beliefs is None or len(self._beliefs.log_odds) < view.slots:
            model = self._make_model(view.slots)
            self._beliefs = _Beliefs(model, view.slots, values.shape[1], view.observation.shape[1])
        beliefs = self._beliefs
        beliefs.observe_move(view)
        beliefs.model.record_view(view.slot, opponent_view)
        beliefs.network_probabilities[view.slot] = NUMPY_OPS.softmax(reply_values / REPLY_TEMPERATURE, 1)

        decision = _Decision(self._search, view, opponent_role, values)
        is_like_network = beliefs.log_odds[view.slot] > 0
        decision.search_against_network(is_like_network, reply_values)
        decision.search_against_model(~is_like_network, beliefs.model)
        actions: NDArray[np.int64] = decision.scores.argmax(axis=1)
        beliefs.successors[view.slot] = decision.simulate_move(actions[:, None], np.arange(values.shape[1]))
        return actions


def add_opponent_model(search: Lookahead, game: Game) -> object:
    """Return a player class that adapts `search` to each opponent, or `search` itself if `game` has no model."""
    if not (make_model := get_player_registry(game).make_opponent_model):
        return search
    player_class = functools.partial(AdaptiveLookahead, search, make_model)  # Each controller needs its own beliefs.
    vars(player_class).update(observation=search.observation, action=search.action)
    return player_class


class _Decision:
    """The search for one move in each game of a view.

    Attributes:
        scores: The estimate of each action, or -inf for one that has been ruled out.
    """

    def __init__(self, search: Lookahead, view: View, opponent_role: str, values: _ActionTable) -> None:
        self._search = search
        self._view = view
        self._opponent_role = opponent_role
        self._values = values
        self._all_actions = np.arange(values.shape[1])
        is_equivalent = _compare_successors(self.simulate_move(self._all_actions, 0))
        self.scores: _ActionTable = np.where(_mask_representatives(is_equivalent, values), values, -np.inf)

    def simulate_move(self, actions: ArrayLike, replies: ArrayLike) -> NDArray[np.float32]:
        """Return the next observations, shape `[game_count, action_count, observation_size]`.

        `actions` and `replies` are broadcast to the first two of those axes.
        """
        shape = self._values.shape
        future = self._view.simulate(shape[1])
        moves = {self._view.role: actions, self._opponent_role: replies}
        future.step({role: np.broadcast_to(move, shape).ravel() for role, move in moves.items()})
        observations: NDArray[np.float32] = future.view(self._view.role).observation.reshape(*shape, -1)
        return observations

    def search_against_network(self, is_searched: NDArray[np.bool_], reply_values: _ActionTable) -> None:
        """Update `scores` in the games `is_searched`, from the network's likeliest replies."""
        is_candidate = self._select_candidates(is_searched, _NETWORK_STAGE)
        if not is_candidate.any():
            return
        is_equivalent = _compare_successors(self.simulate_move(0, self._all_actions))
        weights = (is_equivalent * NUMPY_OPS.softmax(reply_values / REPLY_TEMPERATURE, 1)[:, None]).sum(axis=2)
        weights *= _mask_representatives(is_equivalent, reply_values)
        is_likely = weights >= _MIN_REPLY_WEIGHT * weights.max(axis=1, keepdims=True)
        weights *= is_likely & (_rank_actions(weights) < _NETWORK_STAGE.reply_count)
        is_line = is_candidate[:, :, None] & (weights > 0)[:, None]
        games, _, replies = is_line.nonzero()
        returns = np.zeros(is_line.shape)
        reply_ranks = {self._opponent_role: _rank_actions(reply_values)[games, replies]}
        returns[is_line] = self._roll_out(is_line, reply_ranks, {}, _NETWORK_DEPTHS)
        search_values = (returns * weights[:, None]).sum(axis=2) / weights.sum(axis=1, keepdims=True)
        value_sums = self._values.max(axis=1, keepdims=True) + reply_values.max(axis=1, keepdims=True)
        self._update_scores(is_candidate, search_values, compute_prior_weight(value_sums))

    def search_against_model(self, is_searched: NDArray[np.bool_], model: OpponentModel) -> None:
        """Update `scores` in the games `is_searched`. Every candidate meets the same samples of the posterior."""
        rng_keys = make_rollout_keys(self._view.chance, len(_SCRIPT_STAGES), None).reshape(len(is_searched), -1)
        return_sums = np.zeros(self._values.shape)
        rollout_count = 0
        for stage, stage_keys in zip(_SCRIPT_STAGES, rng_keys.T, strict=True):
            is_candidate = self._select_candidates(is_searched, stage)
            is_searched = is_candidate.any(axis=1)
            if not is_searched.any():
                return
            is_line = is_candidate[:, :, None].repeat(stage.reply_count, axis=2)
            games, _, samples = is_line[is_searched].nonzero()
            hypotheses = model.sample_hypotheses(
                self._view.slot[is_searched], stage_keys[is_searched], stage.reply_count
            )
            pilots = {self._opponent_role: _make_pilot(model, hypotheses[games, samples])}
            returns = self._roll_out(is_line, {}, pilots, _SCRIPT_DEPTHS)
            return_sums[is_candidate] += returns.reshape(-1, stage.reply_count).sum(axis=1)
            rollout_count += stage.reply_count
            self._update_scores(is_candidate, return_sums / rollout_count, _SCRIPT_PRIOR_WEIGHT)

    def _select_candidates(self, is_searched: NDArray[np.bool_], stage: _Stage) -> NDArray[np.bool_]:
        """Return the actions to search, in the shape of `scores`. A game that would have only one has none."""
        best_scores = self.scores.max(axis=1, keepdims=True)
        is_candidate = (_rank_actions(self.scores) < stage.candidate_count) & (
            self.scores >= best_scores - stage.value_gap
        )
        is_open = is_searched & (is_candidate.sum(axis=1) > 1) & (best_scores[:, 0] < _DECIDED_VALUE)
        candidates: NDArray[np.bool_] = is_candidate & is_open[:, None]
        return candidates

    def _roll_out(
        self,
        is_line: NDArray[np.bool_],
        reply_ranks: dict[str, NDArray[np.int64]],
        pilots: dict[str, PolicyFn],
        depths: range,
    ) -> NDArray[np.float64]:
        """Return an estimate for each set entry of `is_line`, shape `[game_count, action_count, reply_count]`."""
        role = self._view.role
        games, actions, _ = is_line.nonzero()
        roots = self._view.simulate(is_line[0].size).view(role, is_line.ravel())
        ranks = {role: _rank_actions(self._values)[games, actions]} | reply_ranks
        return self._search.roll_out(self._search.simulate(roots, 1), role, ranks, pilots, depths)[0]

    def _update_scores(
        self, is_candidate: NDArray[np.bool_], search_values: _ActionTable, prior_weight: float | _ActionTable
    ) -> None:
        scores = np.where(is_candidate, (1 - prior_weight) * search_values + prior_weight * self._values, -np.inf)
        self.scores = np.where(is_candidate.any(axis=1, keepdims=True), scores, self.scores)


def _make_pilot(model: OpponentModel, hypotheses: NDArray[np.int64]) -> PolicyFn:
    """Return the policy that plays `hypotheses[index]` in copy `index` of a simulation."""
    return lambda view: model.select_actions(view, hypotheses[view.slot])


def _rank_actions(values: _ActionTable) -> NDArray[np.int64]:
    """Return each action's rank, from 0 for the highest value. Ties keep the order of the actions."""
    return (-values).argsort(axis=1, kind="stable").argsort(axis=1)


def _compare_successors(observations: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return whether two actions lead to the same observation, shape `[game_count, action_count, action_count]`."""
    is_equal: NDArray[np.bool_] = (observations[:, :, None] == observations[:, None]).all(axis=3)
    return is_equal


def _mask_representatives(is_equivalent: NDArray[np.bool_], values: _ActionTable) -> NDArray[np.bool_]:
    """Return whether each action has the highest value among its equivalents, in the shape of `values`."""
    is_best: NDArray[np.bool_] = np.where(is_equivalent, values[:, None], -np.inf).argmax(axis=2) == np.arange(
        values.shape[1]
    )
    return is_best
