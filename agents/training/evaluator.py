"""Evaluating a run's generations: their scores, their Elo ratings, and which is best."""

import dataclasses
import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from arena.agents.results import CurveRow
from arena.agents.training.ratings import GenerationRatings, Rating, count_independent_rounds
from arena.agents.training.run_directory import RunDirectory
from arena.agents.training.run_state import (
    BestGeneration,
    GenerationState,
    PrunedRating,
    RatedGames,
    format_generation_name,
)
from arena.agents.training.snapshot_pool import list_snapshot_paths, remove_snapshot, select_snapshot_to_prune
from arena.chance import derive_key
from arena.file_io import write_atomically
from arena.game import ScoredBy
from arena.runtime.match_result import MatchResult
from arena.runtime.player import Player
from arena.runtime.ranks import compute_scores

_RATED_ROUNDS = 128  # Against each of a few older generations; a quarter of that unless the game is compiled.


class Evaluation(NamedTuple):
    """A checkpoint's mean score and win rate, if it has evaluation opponents, and its score against each."""

    score: float | None
    win_rate: float | None
    scores: dict[str, float]


class Evaluator:
    """Evaluates every generation on one set of initial states, which training never uses, and updates `state`."""

    def __init__(self, run: RunDirectory, state: GenerationState) -> None:
        self._run = run
        self._context = run.context
        self._state = state

    @property
    def scored_by(self) -> ScoredBy:
        """The game's ranking criterion, unless evaluation games have contradicted the sample that chose it."""
        return self._state.return_summary.get_scored_by(self._context.game_config.properties)

    @property
    def _is_rated(self) -> bool:
        return self._context.settings.is_self_play and self.scored_by != "return"

    def evaluate_generation(self, steps: int) -> Evaluation:
        """Evaluate each learner's last checkpoint, update the best and the snapshots, and return the first's result."""
        evaluations = [self._evaluate_checkpoint(role, steps) for role in self._context.learners]
        if self._context.settings.is_self_play:
            self._state.snapshot_steps.append(steps)
            self._select_best_by_elo()
            self._prune_snapshots()
        return evaluations[0]

    def refit_curve(self, rows: list[CurveRow]) -> list[CurveRow]:
        """Return the curve's `rows` with `elo`, `elo_low` and `elo_high` from one fit of all the games so far.

        A pruned generation moves with its predecessor. One that a run of format 4 or less pruned has no games left,
        so it keeps its `elo` and has no interval. If `scored_by` has become "return", so do the earlier rows' scores.
        """
        ratings = self._fit_ratings() if self._is_rated else {}
        refitted = [row.copy() for row in rows]
        for row in refitted:
            row.update({"elo": row.get("elo") if self._is_rated else None, "elo_low": None, "elo_high": None})
            if row["steps"] in ratings:
                elo, margin = ratings[row["steps"]]
                row.update({"elo": elo, "elo_low": elo - margin, "elo_high": elo + margin})
            returns = self._state.mean_returns.get(format_generation_name(self._context.learners[0], row["steps"]))
            if returns and self.scored_by == "return":
                row.update({"score": self._average_scores(returns), "scores": returns})
        return refitted

    def _average_scores(self, scores: Mapping[str, float]) -> float:
        """Return the mean over the evaluation opponents, with their weights if they are the training opponents."""
        settings = self._context.settings
        has_weights = settings.opponent_weight and not settings.yardstick and not settings.is_self_play
        return statistics.fmean(scores.values(), settings.opponent_weight if has_weights else None)

    def _fit_ratings(self) -> dict[int, Rating]:
        """Return the first learner's ratings by step count."""
        fit = GenerationRatings(self._state.rated_games)
        ratings = {}
        for steps in self._state.snapshot_steps:
            if rating := fit.compare(
                format_generation_name(self._context.learners[0], steps), self._get_reference_name()
            ):
                ratings[steps] = rating
        for pruned in sorted(self._state.pruned_ratings):
            if pruned.previous_steps in ratings:
                ratings[pruned.steps] = Rating(ratings[pruned.previous_steps].elo + pruned.elo_offset, pruned.margin)
        return ratings

    def _get_reference_name(self) -> str:
        """Return the player whose Elo is 0: the first evaluation opponent, or else the first generation."""
        role = self._context.learners[0]
        names = (_format_opponent_name(role, name) for name in self._context.evaluation_opponents[role])
        return next(names, format_generation_name(role, 0))

    def _play_match(self, player: Player, role: str, opponent: Player, round_count: int) -> MatchResult:
        context = self._context
        rng_key = derive_key("evaluation", context.settings.seed)
        match = context.play_match(player, role, opponent, context.evaluation_config, rng_key, range(round_count))
        self._state.return_summary = self._state.return_summary.merge(match.summarize_returns())
        return match

    def _evaluate_checkpoint(self, role: str, steps: int) -> Evaluation:
        """In a game that is scored by return, a score is a mean return, and there is no Elo."""
        context = self._context
        state = self._state
        path = self._run.get_checkpoint_path(role, "last")
        player = context.load_checkpoint_player(path, role)
        matches = {
            name: self._play_match(player, role, opponent, context.settings.evaluate_rounds)
            for name, opponent in context.evaluation_opponents[role].items()
        }
        best_steps, best_score = state.best.get(role, BestGeneration(steps, -math.inf))
        if self._is_rated:
            self._play_rated_games(player, role, steps, best_steps, matches)
        scores = {name: float(match.returns[0].mean()) for name, match in matches.items()}
        best_returns = state.mean_returns.get(format_generation_name(role, best_steps))
        state.mean_returns[format_generation_name(role, steps)] = scores
        if self.scored_by == "result":
            scores = {name: _compute_score(match) for name, match in matches.items()}
        elif best_returns:  # The best may have been scored by result.
            best_score = self._average_scores(best_returns)
        evaluation = Evaluation(None, None, scores)
        if matches:
            win_rates = {name: float((match.results > 0).mean()) for name, match in matches.items()}
            evaluation = Evaluation(self._average_scores(scores), self._average_scores(win_rates), scores)
        score = evaluation.score
        # A score against `random` is uninformative, and in poker misleading, so the latest generation is then the best.
        has_strong_opponents = bool(context.base_game.builtin_players or context.settings.yardstick)
        if score is None or (context.settings.is_self_play and not has_strong_opponents):
            score = 0.0
            best_score = 0.0
        if score >= best_score and (matches or not self._is_rated):
            state.best[role] = BestGeneration(steps, score)
            write_atomically(self._run.get_checkpoint_path(role, "best"), path.read_bytes())
        return evaluation

    def _play_rated_games(
        self, player: Player, role: str, steps: int, best_steps: int, evaluation_matches: Mapping[str, MatchResult]
    ) -> None:
        """Play a new generation against a few older ones, and record those games and `evaluation_matches`."""
        context = self._context
        opponent_roles = context.list_opposing_learners(role)
        state = self._state
        opponent_steps = []
        if kept_steps := state.snapshot_steps:
            count = len(kept_steps)
            indices = {0, count // 2, max(count - 4, 0), count - 1, kept_steps.index(best_steps)}
            opponent_steps = [kept_steps[index] for index in sorted(indices)]
        elif opponent_roles != context.learners[1:2] and role not in opponent_roles:
            # This links the first generation's ratings. With two learners, the second's games link both.
            opponent_steps = [steps]
            state = dataclasses.replace(state, snapshot_steps=opponent_steps)
        league = context.load_league_players(role, list_snapshot_paths(self._run, state, role))
        names = [format_generation_name(opponent_roles, generation_steps) for generation_steps in opponent_steps]
        opponents = {name: league[name] for name in names}
        max_round_count = _RATED_ROUNDS if context.base_game.is_compiled else _RATED_ROUNDS // 4
        round_count = min(context.settings.evaluate_rounds, max_round_count)
        matches = {_format_opponent_name(role, name): match for name, match in evaluation_matches.items()}
        matches |= {name: self._play_match(player, role, opponent, round_count) for name, opponent in opponents.items()}
        config = context.evaluation_config
        for name, match in matches.items():
            # Every pair has the same weight, as in a round robin. Otherwise, where strength is not transitive, the
            # longer matches against the evaluation opponents would bias the fit.
            game_count = min(count_independent_rounds(config, [match]), round_count) * config.games_per_round
            points = _compute_score(match) * game_count
            self._state.rated_games.append(RatedGames(format_generation_name(role, steps), name, points, game_count))

    def _select_best_by_elo(self) -> None:
        """For each learner without evaluation opponents, make the snapshot with the highest refitted Elo the best."""
        for role in self._context.learners:
            if not self._is_rated or self._context.evaluation_opponents[role]:
                continue
            fit = GenerationRatings(self._state.rated_games)
            ratings = {
                steps: fit.compare(format_generation_name(role, steps), format_generation_name(role, 0))
                for steps in self._state.snapshot_steps
            }
            elo, steps = max((rating.elo, steps) for steps, rating in ratings.items() if rating)
            self._state.best[role] = BestGeneration(steps, elo)
            snapshot = self._run.get_snapshot_path(role, steps).read_bytes()
            write_atomically(self._run.get_checkpoint_path(role, "best"), snapshot)

    def _prune_snapshots(self) -> None:
        """Remove a snapshot if there are more than `league_size`, and record its rating for the curve."""
        state = self._state
        if len(state.snapshot_steps) <= self._context.settings.league_size:
            return
        steps = select_snapshot_to_prune(state)
        previous_steps = state.snapshot_steps[state.snapshot_steps.index(steps) - 1]
        role = self._context.learners[0]
        fit = GenerationRatings(state.rated_games)
        offset = fit.compare(format_generation_name(role, steps), format_generation_name(role, previous_steps))
        rating = fit.compare(format_generation_name(role, steps), self._get_reference_name())
        if offset and rating:
            state.pruned_ratings.append(PrunedRating(steps, previous_steps, offset.elo, rating.margin))
        remove_snapshot(self._run, state, steps)


def _compute_score(match: MatchResult) -> float:
    """Return the mean fraction of the other sides that the first player beat. A tie counts as half."""
    return float(compute_scores(match.ranks)[0].mean())


def _format_opponent_name(role: str, name: str) -> str:
    """Return the stored name of one of a learner's evaluation opponents."""
    return f"yardstick {role} {name}"
