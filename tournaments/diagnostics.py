"""`arena check`: test one player under a tournament's limits, or describe a game."""

import collections
import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from arena.errors import ArenaError
from arena.opponents.isolation.host_client import HostFailedError
from arena.opponents.isolation.subprocess_player import SubprocessPlayer
from arena.opponents.loader import list_builtin_players
from arena.runtime.action_log import hash_action_logs
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import retry_sequentially
from arena.runtime.match_result import MOVE_LIMIT, MatchResult
from arena.runtime.match_runner import MatchRunner, make_rounds_key, play_once
from arena.runtime.player import Player
from arena.runtime.random_player import make_random_player
from arena.shell_commands import format_command
from arena.tournaments.blocks import Entrant, order_pairing
from arena.tournaments.check_schema import GameDescription, PlayerCheck
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.executors import wait_for_result
from arena.tournaments.progress import UpdateCallback
from arena.tournaments.registration.entrants import split_lineups
from arena.tournaments.registration.prepare import prepare_tournament
from arena.tournaments.results.report import make_feedback
from arena.tournaments.runner import TournamentRunner
from arena.tournaments.settings import CheckSettings, TournamentSettings
from arena.tournaments.tournament_config import TournamentConfig, create_game_config
from arena.user_code.tracebacks import wrap_game_errors

_TRIAL_ROUNDS = 8
_TRIAL_COUNT = 2
_MIN_SAMPLE_SECONDS = 0.125
_MAX_SAMPLE_GAMES = 4096
_SPACE_CHECK_MOVES = 20


def check_player(spec: object, settings: CheckSettings, on_update: UpdateCallback) -> PlayerCheck:
    """Play a player against the built-in players, and test whether its games are repeatable and independent.

    Args:
        spec: The player, in any form that `tournament` accepts.
        settings: The flags of `arena check`.
        on_update: Receives the tournament's progress.

    Returns:
        The tournament's report, with the findings about the player.

    Raises:
        ArenaError: If the player does not load, or if `settings.role` is an extra role.
    """
    game_config = create_game_config(settings, settings.seed)
    game = game_config.game
    entry_role = game.resolve_entry_role(settings.role)
    if entry_role in game.extras:
        command = format_command("tournament", options=[f"--target={spec}", f"--game={game.source.spec}"])
        raise ArenaError(f"a {entry_role} is not rated. To try it: {command}")
    side = game.entry_roles[0] if game.symmetric else entry_role
    opposing_sides = game.list_opposing_sides(side)[: 1 if game.symmetric else None]
    lineups = {other: list_builtin_players(game, game_config.rules, other) for other in opposing_sides}
    sides = split_lineups(game, {**lineups, side: [spec]})
    tournament_settings = TournamentSettings.from_mapping(
        {key: value for key, value in settings if key not in ("role", "positions")} | sides
    )
    with contextlib.ExitStack() as stack:
        tournament = prepare_tournament(tournament_settings, stack)
        runner = TournamentRunner(tournament, on_update)
        name = next(name for name in tournament.requested_names if tournament.players[name].entry_role == side)
        runner.play_games()
        pairing = next((pairing for pairing in tournament.pairings if "random" in pairing), tournament.pairings[0])
        entrants = [tournament.players[entrant_name] for entrant_name in order_pairing(game, pairing)]
        forfeit_count = runner.scoreboard.forfeits[name]
        futures = [
            tournament.executor.submit(_run_trial, tournament.config, entrants, name)
            for _ in range(0 if forfeit_count else _TRIAL_COUNT)
        ]
        trials = [trial for trial in map(wait_for_result, futures) if trial]
    think_seconds, decision_count = runner.scoreboard.think_times[name].tolist()
    trial_speed = max((trial.moves_per_second for trial in trials), default=None)
    is_repeatable = None
    if len(trials) == _TRIAL_COUNT and game_config.properties.is_reproducible:
        is_repeatable = len({trial.action_hash for trial in trials}) == 1
    return {
        **runner.make_report(),
        "player": name,
        "forfeits": forfeit_count,
        "fault": runner.scoreboard.find_first_cause(name),
        "feedback": make_feedback(runner.scoreboard, name),
        "decisions_per_second": decision_count / think_seconds if think_seconds else trial_speed,
        "repeatable": is_repeatable,
        "leaks": trials[0].leaks_state if is_repeatable else None,
    }


class _TrialResult(NamedTuple):
    """`action_hash` is that of round 0, and `leaks_state` is whether it depends on the other games played."""

    action_hash: int
    moves_per_second: float
    leaks_state: bool


class _BatchSample(NamedTuple):
    """`action_hash` is that of the first round's game in which the checked player has the first side, if it can."""

    action_hash: int
    moves_per_second: float
    used_global_rng: bool


def _run_trial(
    block_worker: BlockWorker, config: TournamentConfig, entrants: Sequence[Entrant], name: str
) -> _TrialResult | None:
    """In a worker, test whether the actions of `name` in round 0 depend on other games. Return None if it fails."""
    with contextlib.suppress(HostFailedError, ArenaError):
        return retry_sequentially(
            config.make_game_config(), functools.partial(_compare_batches, block_worker, config, entrants, name)
        )
    return None


def _compare_batches(
    block_worker: BlockWorker, config: TournamentConfig, entrants: Sequence[Entrant], name: str, game_config: GameConfig
) -> _TrialResult:
    """Play round 0 three times: first, after other games, and in a batch with different games."""
    with block_worker.load_players(game_config, config, entrants, ("check",)) as players:
        checked_player = next(player for player in players if player.name == name)
        if isinstance(checked_player, SubprocessPlayer):
            # Reuse one batched instance for successive games in a slot, as training does.
            checked_player.create_controller = functools.cache(checked_player.create_controller)  # type: ignore[method-assign]
        play_batch = functools.partial(_play_batch, game_config, players, checked_player, config.seed)
        first = play_batch(range(_TRIAL_ROUNDS))
        repeated = play_batch(range(_TRIAL_ROUNDS))
        action_hashes = {first.action_hash, repeated.action_hash}
        if not first.used_global_rng:  # Different games would shift a global generator's draws, which is not a leak.
            action_hashes.add(play_batch([0, *range(_TRIAL_ROUNDS, 2 * _TRIAL_ROUNDS - 1)]).action_hash)
        return _TrialResult(first.action_hash, repeated.moves_per_second, leaks_state=len(action_hashes) > 1)


def _play_batch(
    game_config: GameConfig, players: Sequence[Player], checked_player: Player, seed: int, round_indices: Sequence[int]
) -> _BatchSample:
    subprocess_players = [player for player in players if isinstance(player, SubprocessPlayer)]
    runner = MatchRunner(game_config, players, make_rounds_key(seed), round_indices, forfeit_on_error=False)
    for player in subprocess_players:
        player.reseed()
    start_time = time.perf_counter()
    collections.deque(runner, maxlen=0)
    result = runner.result
    moves_per_second = float(result.lengths.sum() / (time.perf_counter() - start_time))
    used_global_rng = [player.reseed() for player in subprocess_players]
    rotation = -players.index(checked_player) % game_config.games_per_round
    action_hash = hash_action_logs(result.decisions, result.game_count)[1, rotation * len(round_indices)]
    return _BatchSample(int(action_hash), moves_per_second, any(used_global_rng))


def describe_game(settings: CheckSettings) -> GameDescription:
    """Return a game's sides, spaces and properties, statistics of random play, and any faults that it shows.

    Raises:
        ArenaError: If the game does not load, or raises during random play.
    """
    game_config, result, seconds = _sample_random_play(create_game_config(settings, settings.seed), settings.seed)
    game = game_config.game
    rules = game_config.rules
    properties = game_config.properties
    spaces = {role: game.spaces(rules, role, game.resolve_encoding(rules, role)) for role in game.roles}
    summary = result.summarize_returns()
    forfeit_returns = summary.get_forfeit_returns(properties, symmetric=game.symmetric)
    return {
        "game": game.name,
        "summary": game.summary,
        "sides": {side: list(roles) for side, roles in game.sides.items()},
        "symmetric": game.symmetric,
        "spaces": {
            role: {"observation": str(observation_space), "action": str(action_space)}
            for role, (observation_space, action_space) in spaces.items()
        },
        "scored_by": summary.get_scored_by(properties),
        "forfeit_returns": dict(zip(game.sides, forfeit_returns.tolist(), strict=True)),
        "opening": game_config.opening,
        "openings": len(game_config.openings),
        "repeats": properties.is_reproducible,
        "perfect_information": game.perfect_information,
        "moves_per_second": float(result.lengths.sum() / seconds),
        "random_play": {
            "games": result.game_count,
            "moves": float(result.lengths.mean()),
            "returns": result.returns.mean(axis=1).tolist(),
            "wins": float((result.results > 0).mean()),
            "draws": float((result.results == 0).mean()),
            "losses": float((result.results < 0).mean()),
        },
        "players": list_builtin_players(game, rules, game.entry_roles[0]),
        "faults": _list_faults(game_config, result),
    }


class _RandomPlay(NamedTuple):
    """A timed batch of random games. `game_config` is sequential if batching showed shared state."""

    game_config: GameConfig
    result: MatchResult
    seconds: float


def _sample_random_play(game_config: GameConfig, seed: int) -> _RandomPlay:
    """Play batches of increasing size until one takes long enough to time, and return that one."""
    players = _make_random_players(game_config)

    def play_games(game_count: int, attempt: GameConfig) -> tuple[GameConfig, MatchResult]:
        return attempt, play_once(attempt, players, make_rounds_key(seed), range(game_count), games_per_round=1)

    game_count = 4
    while True:
        start_time = time.perf_counter()
        game_config, result = retry_sequentially(game_config, functools.partial(play_games, game_count))
        seconds = time.perf_counter() - start_time
        if seconds >= _MIN_SAMPLE_SECONDS or game_count >= _MAX_SAMPLE_GAMES:
            return _RandomPlay(game_config, result, seconds)
        game_count *= 4


def _make_random_players(game_config: GameConfig) -> list[Player]:
    return [make_random_player(game_config.game, game_config.rules)] * len(game_config.game.entry_roles)


def _list_faults(game_config: GameConfig, random_play: MatchResult) -> list[str]:
    faults = []
    if not game_config.properties.is_reproducible:
        faults.append(
            "It does not repeat from a seed: it is played and rated, but its games cannot be replayed. "
            "Derive all randomness from the seed that `reset` receives."
        )
    if game_config.properties.shares_state:
        faults.append(
            "Its instances share mutable state, so batched games disturb each other. They are played one at a time. "
            "Keep the state and the random generator on the instance, not in a class or a module."
        )
    if MOVE_LIMIT in random_play.reasons:
        faults.append(f"Random play reached the limit of {game_config.max_moves:,} moves, and was truncated.")
    if (random_play.ranks == 1).all() and not random_play.returns.any():
        faults.append("In random play, every return was 0 and no side won.")
    for role in _find_roles_with_invalid_observations(game_config):
        faults.append(f"An observation of {role} lies outside its observation space.")
    return faults


def _find_roles_with_invalid_observations(game_config: GameConfig) -> list[str]:
    """Return the roles that receive an observation outside their space, in the first moves of one random game."""
    game = game_config.game
    rules = game_config.rules
    short_config = dataclasses.replace(game_config, max_moves=_SPACE_CHECK_MOVES)
    runner = MatchRunner(short_config, _make_random_players(game_config), 0, [0], games_per_round=1)
    batch = runner.tracked_batch
    invalid_roles = []
    for step in runner:
        if step and len(step.ended):
            continue
        for role in game.roles:
            with wrap_game_errors(game), warnings.catch_warnings(action="ignore"):
                if not len(batch.get_acting_slots(role, batch.all_slots)):
                    continue
                encoding = game.resolve_encoding(rules, role)
                view = batch.get_view(role, encoding, batch.all_slots, counts_as_move=False)
                observation = next(view.split()).observation
                observation_space, _ = game.spaces(rules, role, encoding)
                if not isinstance(observation, str) and not observation_space.contains(observation):
                    invalid_roles.append(role)
    return list(dict.fromkeys(invalid_roles))
