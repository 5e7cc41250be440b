"""Collecting AlphaZero's training samples: a search chooses every move of the learner, and supplies its targets."""

import collections
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from arena.agents.algorithms.policy_adapter import PolicyAdapter
from arena.agents.networks.leaf_evaluator import PUCT_CONSTANT, NetworkEvaluator
from arena.agents.rollout.experience import Experience, SearchSamples
from arena.agents.rollout.seated_games import RolloutTask, SeatedGames
from arena.chance import derive_key
from arena.game import Floats, Slots
from arena.runtime.ranks import compute_scores, rank_keys
from arena.search.model import Roots
from arena.search.tree_search import SearchConfig, TreeSearch

_PRIOR_WEIGHT = 0.8  # Below 1, so that a policy which the values do not support flattens again.
_VALUE_WEIGHT = 8.0
_TRACE_STEPS = 8  # A lambda-return looks this far ahead.
_PLAY_OUT_PROBABILITY = 0.2  # At each move of a proven game. Some must go on, or the network never learns to finish.


@dataclass
class _StepRecord:
    """One step of a shard's games. Every array but `slots` and those of `samples` has the leading axis `size`.

    Attributes:
        slots: The games in which the learner searched, one for each of `samples`.
        sides: The side that searched, shape `[len(slots)]`.
        samples: Its `values` are the search's, as final payoffs by side.
        action_values: The search's value after the action that was played, shape `[len(slots), side_count]`.
        trace_weights: The lambda of each of `slots`, or 0 where its value is proven.
        earned_payoffs: What each side had gained before the step, shape `[len(slots), side_count]`.
        final_payoffs: NaN unless the game ended with this step, shape `[size, side_count]`.
    """

    slots: Slots
    sides: NDArray[np.int64]
    samples: SearchSamples
    action_values: Floats
    trace_weights: Floats
    earned_payoffs: Floats
    final_payoffs: Floats


class SearchCollector:
    """Plays a search in a contiguous shard of a learner's games. Call `start_step` and `finish_step` in turn."""

    def __init__(self, task: RolloutTask, policy: PolicyAdapter, shard: range, seed: int) -> None:
        game_config = task.game_config
        assert policy.network
        self._task = task
        self._game = game_config.game
        self._games = SeatedGames(task, shard, seed)
        self.envs = self._games.envs
        self.envs.max_opening_moves = task.settings.random_moves
        self.league = self._games.league
        self._return_divisor = game_config.properties.return_divisor
        config = SearchConfig(task.settings.simulations, PUCT_CONSTANT, self._return_divisor)
        evaluator = NetworkEvaluator(policy.network.policy, task.encoder, task.encoding, self._games.roles)
        self._search = TreeSearch(self._game, game_config.rules, config, evaluator)
        self._generator = np.random.default_rng(derive_key("search", seed, shard.start))
        self._records: collections.deque[_StepRecord] = collections.deque()

    @torch.no_grad()
    def start_step(self) -> None:
        """Select and set the action of every role that is to move. Only this method uses the policy's weights."""
        set_opponent_actions = self._games.select_opponent_actions()
        encoder = self._task.encoder
        slots_by_role = {role: slots for role in self._games.roles if len(slots := self._games.get_learner_slots(role))}
        observations = [np.zeros((0, encoder.io_spec.input_size), encoder.dtype)]
        masks = [np.zeros((0, encoder.io_spec.output_size), np.bool_)]
        states = []
        for role, role_slots in slots_by_role.items():
            role_observations, role_masks = encoder.encode_view(
                self.envs.get_view(role, self._task.encoding, role_slots)
            )
            observations.append(role_observations)
            masks.append(np.ones((len(role_slots), masks[0].shape[1]), np.bool_) if role_masks is None else role_masks)
            states.append(self.envs.batch.get_state(role_slots))
        counts = list(map(len, slots_by_role.values()))
        slots = np.concatenate([self.envs.all_slots[:0], *slots_by_role.values()])
        roles = np.repeat(np.array(list(map(self._game.roles.index, slots_by_role)), np.int64), counts)
        sides = np.repeat(np.array(list(map(self._game.get_side_index, slots_by_role)), np.int64), counts)
        returns = self.envs.returns.T[slots].astype(np.float32)
        rng_keys = self._generator.integers(1 << 63, size=len(slots), dtype=np.uint64)
        roots = Roots(np.concatenate(states) if states else slots, returns, roles, rng_keys)
        targets = self._search.compute_targets(roots, _PRIOR_WEIGHT, _VALUE_WEIGHT)
        for (role, role_slots), actions in zip(
            slots_by_role.items(), np.split(targets.actions, np.cumsum(counts, dtype=int)), strict=False
        ):
            self.envs.set_actions(role, encoder.to_space(role, actions), role_slots)
        for set_actions in set_opponent_actions:
            set_actions()
        policies = targets.policies[:, : encoder.io_spec.output_size].astype(np.float16)
        self._records.append(
            _StepRecord(
                slots=slots,
                sides=sides,
                samples=SearchSamples(np.concatenate(observations), np.concatenate(masks), policies, targets.values),
                action_values=targets.action_values,
                trace_weights=np.where(targets.is_proven, 0, self._task.settings.value_lambda).astype(np.float32),
                earned_payoffs=returns / self._return_divisor if self._return_divisor else 0 * returns,
                final_payoffs=np.full((self.envs.size, self._game.side_count), np.nan, np.float32),
            )
        )
        self._proven_rows = np.flatnonzero(targets.is_proven)

    def finish_step(self) -> Experience:
        """Advance the games, and return the samples of an earlier step, whose value targets are now known."""
        envs = self.envs
        record = self._records[-1]
        experience = Experience()
        step = envs.step_without_reset(envs.all_slots)
        returns = envs.returns[:, step.ended]
        payoffs = returns / self._return_divisor if self._return_divisor else 2 * compute_scores(step.ranks) - 1
        record.final_payoffs[step.ended] = payoffs.T
        self._finish_episodes(step.ended, step.ranks, returns, experience)
        if len(rows := self._select_decided_rows(record)):
            record.final_payoffs[record.slots[rows]] = record.samples.values[rows]
            payoffs = record.samples.values[rows].T.astype(float)
            returns = payoffs * (self._return_divisor or 1)
            self._finish_episodes(record.slots[rows], rank_keys(-payoffs), returns, experience)
        envs.reset_slots(np.flatnonzero(~np.isnan(record.final_payoffs[:, 0])))
        if len(self._records) > _TRACE_STEPS:
            experience.samples = self._complete_oldest_samples()
        experience.league_scores = self.league.scores
        return experience

    def _select_decided_rows(self, record: _StepRecord) -> NDArray[np.int64]:
        """Return the rows of the proven games of self-play that end early, in the order of their slots."""
        rows = self._proven_rows[: None if self._game.is_compiled else 0]
        slots = record.slots[rows]
        is_decided = np.isnan(record.final_payoffs[slots, 0]) & (self.league.opponent_pool.assignments[slots] < 0)
        rows = rows[is_decided & (self._generator.random(len(rows)) > _PLAY_OUT_PROBABILITY)]
        return np.asarray(rows[record.slots[rows].argsort()])

    def _finish_episodes(
        self, slots: Slots, ranks: NDArray[np.int8], returns: NDArray[np.floating], experience: Experience
    ) -> None:
        if len(slots):
            experience.return_sum += float(returns[self._games.learner_sides[slots], np.arange(len(slots))].sum())
            self._games.finish_episodes(slots, ranks, experience)

    def _complete_oldest_samples(self) -> SearchSamples:
        """Give the oldest step's samples their lambda-returns, as the gains still to come, from the side to move.

        Each search's value is corrected by how much better or worse its action turned out than the search expected.
        So an exploratory action does not lower the value of the position before it.
        """
        targets = np.full_like(self._records[0].final_payoffs, np.nan)
        for record in reversed(self._records):
            targets = np.where(np.isnan(record.final_payoffs), targets, record.final_payoffs)
            errors = np.nan_to_num(targets[record.slots] - record.action_values)
            targets[record.slots] = record.samples.values + record.trace_weights[:, None] * errors
        record = self._records.popleft()
        side_order = (record.sides[:, None] + np.arange(self._game.side_count)) % self._game.side_count
        values = np.take_along_axis(targets[record.slots] - record.earned_payoffs, side_order, axis=1)
        return record.samples._replace(values=values)
