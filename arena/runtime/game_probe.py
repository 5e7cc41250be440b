"""Estimate a game's properties from a fixed sample of random play, and build its `GameConfig`."""

import dataclasses
import functools
import hashlib
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import derive_key, preserve_global_rng, uniform
from arena.errors import ArenaError
from arena.game import DeclaredProperties, Game, ScoredBy
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.independence import SharedStateError
from arena.runtime.match_result import MOVE_LIMIT, MatchResult
from arena.runtime.match_runner import play_match, play_once
from arena.runtime.player import LocalPlayer
from arena.runtime.pytree import index_tree
from arena.runtime.random_player import RandomPolicy, make_random_player
from arena.runtime.scoring import ReturnSummary
from arena.settings import DEFAULT_OPENING_MOVES, MAX_MOVES, Settings
from arena.view import RoleEncoding, View

_RNG_KEY = derive_key("profile")
_MAX_TRACE_MOVES = 60  # Per game.
_SEED_PROBE_MOVES = 64  # No further trace begins after this many moves.
_OPENING_TRIAL_GAMES = 256
_MIN_TRAINING_GAMES = 4


class _Budget(NamedTuple):
    """A sample of random play grows until it has `game_count` games or `move_count` moves."""

    game_count: int
    move_count: int


_PLAY_BUDGET = _Budget(64, 120)
_TRAINING_BUDGET = _Budget(512, 3000)


def make_game_config(
    game: Game,
    rules: Settings,
    *,
    score: ScoredBy | None = None,
    opening: int | None = None,
    max_moves: int = MAX_MOVES,
    profile: GameProperties | None = None,
) -> GameConfig:
    """Return the configuration of `game`, with defaults that suit its properties.

    Args:
        game: The game.
        rules: The result of `game.configure`.
        score: The ranking criterion. Defaults to that of the properties.
        opening: The number of random opening moves. Defaults to `DEFAULT_OPENING_MOVES` if the seed does not change
            the game and its games are longer than that, and otherwise to 0.
        max_moves: The number of moves after which a game is truncated.
        profile: The game's properties. By default they are estimated from a small sample.

    Raises:
        ArenaError: The game does not support `score` or `opening`.
    """
    properties = profile or _probe_game(game, _RulesKey.from_rules(rules), for_training=False)
    supports_openings = game.get_base_game(rules)[0].supports_openings
    if opening and not supports_openings:
        raise ArenaError(f"{game.name} has no openings: its initial states come from the seed")
    if score == "return" and game.has_shaped_rewards:
        raise ArenaError(f"{game.name} is scored by result: its rewards are for learning")
    if opening is None:
        outlasts_opening = min(properties.min_length, max_moves) > DEFAULT_OPENING_MOVES
        needs_opening = supports_openings and outlasts_opening and not properties.depends_on_seed
        opening = DEFAULT_OPENING_MOVES if needs_opening else 0
    elif opening:
        _check_opening(GameConfig(game, rules, properties, 0, max_moves), opening)
    if score and (score, "game") != (properties.scored_by, properties.scored_by_source):
        properties = properties.model_copy(update={"scored_by": score, "scored_by_source": "option"})
    return GameConfig(game, rules, properties, opening, max_moves)


def _check_opening(game_config: GameConfig, opening: int) -> None:
    """Raise ArenaError unless some random game lasts longer than `opening` moves."""
    max_length = min(game_config.properties.max_length, game_config.max_moves)
    if max_length <= opening < game_config.max_moves:  # The sample is too small to show that no game is longer.
        trial_config = dataclasses.replace(game_config, max_moves=opening + 1)
        players = [make_random_player(game_config.game, game_config.rules)] * len(game_config.game.entry_roles)
        with preserve_global_rng():
            for episode_index in range(_OPENING_TRIAL_GAMES):
                result = play_match(trial_config, players, _RNG_KEY, [episode_index], games_per_round=1)
                max_length = max(max_length, int(result.lengths[0]))
                if max_length > opening:
                    break
    if max_length <= opening:
        raise ArenaError(f"--opening {opening} leaves no move to play: games last {max_length}")


def get_game_properties(game: Game, rules: Settings) -> GameProperties:
    """Return the properties for training, whose hyperparameters need a larger sample than `make_game_config` takes."""
    return _probe_game(game, _RulesKey.from_rules(rules), for_training=True)


@dataclasses.dataclass(frozen=True)
class _RulesKey:
    """Rules as a cache key. They may hold unhashable values, so they are compared as JSON."""

    json: str
    rules: Settings = dataclasses.field(compare=False)

    @classmethod
    def from_rules(cls, rules: Settings) -> _RulesKey:
        return cls(rules.model_dump_json(), rules)


@functools.lru_cache(maxsize=32)
def _probe_game(game: Game, rules_key: _RulesKey, *, for_training: bool) -> GameProperties:
    rules = rules_key.rules
    declared = game.get_declared_properties(rules)
    declared_fields = {name: value for name, value in declared._asdict().items() if value is not None}
    if game.declares_all_properties:
        return GameProperties(**declared_fields)
    measured_fields: dict[str, Any] = {"shares_state": game.independent is False}
    with preserve_global_rng():
        if declared.depends_on_seed is None:
            measured_fields |= _probe_seeds(GameConfig(game, rules, GameProperties()))._asdict()
        game_config = GameConfig(game, rules, GameProperties(**measured_fields | declared_fields))
        if for_training:
            try:
                samples = _sample_batches(game_config)
            except SharedStateError:
                measured_fields["shares_state"] = True
                samples = _sample_batches(game_config.make_sequential())
        else:
            samples = _sample_games(game_config)
    return GameProperties(**measured_fields | _summarize_samples(samples, declared) | declared_fields)


class _TracingPolicy(RandomPolicy):
    """A random policy whose actions depend on `policy_seed` and not on the game's seed. It reports what it observes."""

    def __init__(self, policy_seed: int, record_fn: Callable[[bytes], None]) -> None:
        self._policy_seed = policy_seed
        self._record_fn = record_fn

    def get_uniform_samples(self, view: View) -> NDArray[np.float64]:
        self._record_fn(pickle.dumps((view.role, index_tree((view.observation, view.action_mask), 0))))
        return uniform(derive_key(self._policy_seed, view.role), view.time)


class _Trace(NamedTuple):
    """A digest of the observations, masks and returns of one game, and its length."""

    digest: bytes
    move_count: int


def _trace_game(game_config: GameConfig, policy_seed: int, episode_index: int) -> _Trace:
    """Play the first moves of one episode with the actions that `policy_seed` determines."""
    game = game_config.game
    digest = hashlib.sha256()
    create_policy = functools.partial(_TracingPolicy, policy_seed, digest.update)
    player = LocalPlayer("", game, game_config.rules, create_policy, True, RoleEncoding(), skip_validation=True)
    trial_config = dataclasses.replace(game_config, max_moves=_MAX_TRACE_MOVES)
    result = play_match(trial_config, [player] * len(game.entry_roles), _RNG_KEY, [episode_index], games_per_round=1)
    return _Trace(digest.digest() + result.returns.tobytes(), max(int(result.lengths[0]), 1))


class _SeedProperties(NamedTuple):
    is_reproducible: bool
    depends_on_seed: bool


def _probe_seeds(game_config: GameConfig) -> _SeedProperties:
    """Play equal actions from equal and from different seeds, for a fixed number of moves."""
    depends_on_seed = False
    move_count = 0
    policy_seed = 0
    while move_count < _SEED_PROBE_MOVES:
        trace = _trace_game(game_config, policy_seed, 2 * policy_seed)
        if _trace_game(game_config, policy_seed, 2 * policy_seed) != trace:
            return _SeedProperties(is_reproducible=False, depends_on_seed=True)
        depends_on_seed = depends_on_seed or _trace_game(game_config, policy_seed, 2 * policy_seed + 1) != trace
        move_count += 2 * trace.move_count
        policy_seed += 1
    return _SeedProperties(is_reproducible=True, depends_on_seed=depends_on_seed)


class _MaskRecordingPolicy(RandomPolicy):
    """A random policy that adds to `mask_flags` whether each view had an action mask."""

    def __init__(self, mask_flags: set[bool]) -> None:
        self._mask_flags = mask_flags

    def get_uniform_samples(self, view: View) -> NDArray[np.float64]:
        self._mask_flags.add(view.action_mask is not None)
        return super().get_uniform_samples(view)


class _Sample(NamedTuple):
    """Some games of random play, and whether any of them gave an action mask."""

    result: MatchResult
    has_action_masks: bool


def _play_sample(game_config: GameConfig, episode_indices: range) -> _Sample:
    mask_flags: set[bool] = set()
    random_player = make_random_player(game_config.game, game_config.rules)
    player = dataclasses.replace(random_player, create_instance=functools.partial(_MaskRecordingPolicy, mask_flags))
    players = [player] * len(game_config.game.entry_roles)
    result = play_once(game_config, players, _RNG_KEY, episode_indices, games_per_round=1)
    return _Sample(result, any(mask_flags))


def _sample_batches(game_config: GameConfig) -> list[_Sample]:
    """Play growing batches of complete games, up to `_TRAINING_BUDGET`."""
    samples = []
    game_count = 0
    move_count = 0
    while game_count < _TRAINING_BUDGET.game_count and move_count < _TRAINING_BUDGET.move_count:
        episode_indices = range(game_count, game_count + max(_MIN_TRAINING_GAMES, game_count // 2))
        samples.append(_play_sample(game_config, episode_indices))
        game_count += len(episode_indices)
        move_count += int(samples[-1].result.lengths.sum())
    return samples


def _sample_games(game_config: GameConfig) -> list[_Sample]:
    """Play one game at a time, up to `_PLAY_BUDGET`. A game that the budget truncates counts only if it is first."""
    samples: list[_Sample] = []
    remaining_moves = _PLAY_BUDGET.move_count
    while len(samples) < _PLAY_BUDGET.game_count and remaining_moves > 0:
        trial_config = dataclasses.replace(game_config, max_moves=remaining_moves)
        sample = _play_sample(trial_config, range(len(samples), len(samples) + 1))
        remaining_moves -= int(sample.result.lengths[0])
        if not samples or sample.result.reasons[0] != MOVE_LIMIT:
            samples.append(sample)
    return samples


def _summarize_samples(samples: Sequence[_Sample], declared: DeclaredProperties) -> dict[str, Any]:
    """Return fields of `GameProperties`. If no game finished, `scored_by` is "result", which play can overrule."""
    results = [sample.result for sample in samples]
    is_unfinished = all((result.reasons == MOVE_LIMIT).all() for result in results)
    returns = np.hstack([result.returns for result in results])
    lengths = np.hstack([result.lengths for result in results])
    summary = functools.reduce(ReturnSummary.merge, (result.summarize_returns() for result in results))
    max_stakes = np.zeros((len(returns), len(declared.max_returns or ())))  # Zero-sum games that reach each bound.
    max_stakes[:2] = np.outer([1, -1], declared.max_returns or ())
    declared_summary = ReturnSummary.from_returns(max_stakes)
    is_scored_by_result = summary.names_results or summary.merge(declared_summary).encodes_only_results
    if is_scored_by_result and not summary.names_results:
        reward_scale = summary.max_stake
    else:
        normalizer = summary.max_stake or 1.0  # Keeps the squares of the standard deviation in range.
        reward_scale = normalizer * float((returns / normalizer).std(axis=1).max())
    return {
        "scored_by": "result" if is_scored_by_result or is_unfinished else "return",
        "scored_by_source": "game" if declared.scored_by else "sample",
        "has_action_masks": any(sample.has_action_masks for sample in samples),
        "reward_scale": reward_scale,
        "min_length": int(lengths.min()),
        "max_length": int(lengths.max()),
    }
