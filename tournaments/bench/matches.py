"""The throughput of matches in the built-in games, including the time to start their workers."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import arena
from arena.game import Game
from arena.opponents import load_player
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.templates import write_player_template
from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import make_rounds_key, play_match
from arena.runtime.player import LocalPlayer
from arena.tournaments import match
from arena.tournaments.bench.envs import make_batch_workload
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates, measure_single_calls
from arena.tournaments.execution.worker_pool import close_idle_workers

_SCRIPTED_ROUNDS = 20_000
_LENGTH_SAMPLE_ROUNDS = 1000
_CALIBRATION_ROUNDS = 5000
_SINGLE_WORKER_SECONDS = 30
_STARTUP_REPEAT_COUNT = 5


class _MatchCase(NamedTuple):
    name: str
    specs: Sequence[str]
    round_count: int
    target: float


def measure_matches(game: Game, scale: float) -> Iterator[Measurement]:
    """Measure matches on one worker, against the same players in sequential `parallel_env` games."""
    scripted_specs = _list_scripted_players(game)
    with tempfile.TemporaryDirectory() as directory:
        file_specs = [str(write_player_template(Path(directory, side), game, side)) for side in game.sides]
        champion_specs = ["champion", "champion" if game.symmetric else scripted_specs[1]]
        for case in (
            _MatchCase("scripted", scripted_specs, _SCRIPTED_ROUNDS, target=20),
            _MatchCase("act(view) files", file_specs, 10_000, target=2),
            _MatchCase("champion", champion_specs, 10_000, target=40),
        ):
            workload = _make_match_workload(game, case.specs, int(case.round_count * scale))
            baseline = _make_sequential_workload(game, case.specs)
            rate, baseline_rate = measure_rates(scale, workload, baseline, repeat_count=1)
            yield Measurement(f"match, {case.name}", rate, "one by one", baseline_rate, target=case.target)
    workload = _make_match_workload(game, scripted_specs, int(_SCRIPTED_ROUNDS * scale))
    rate, baseline_rate = measure_rates(scale, workload, make_batch_workload(game, 4096), repeat_count=1)
    yield Measurement("match, scripted", rate, "batch_env", baseline_rate, target=0.2)


def measure_worker_scaling(game: Game, scale: float) -> Iterator[Measurement]:
    """Measure a long match of scripted players on two workers, against one worker."""
    specs = _list_scripted_players(game)
    calibration = _make_match_workload(game, specs, _CALIBRATION_ROUNDS)
    decisions_per_second = measure_rates(0.2, calibration)[0]
    decisions_per_round = calibration() / _CALIBRATION_ROUNDS
    round_count = round(_SINGLE_WORKER_SECONDS * scale * decisions_per_second / decisions_per_round)
    rate, baseline_rate = measure_single_calls(
        *(_make_match_workload(game, specs, round_count, worker_count) for worker_count in (2, 1))
    )
    yield Measurement("2 workers", rate, "1 worker", baseline_rate, target=1.8)


def measure_user_players(scale: float) -> Iterator[Measurement]:
    """Measure a compiled player against the same file uncompiled, `lookahead`, and the start-up of commands."""
    duel = load_game("duel")
    source = (resources.files(__package__) / "hunter.py.txt").read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as directory:
        plain_path = Path(directory, "plain.py")
        compiled_path = Path(directory, "compiled.py")
        plain_path.write_text(source)
        compiled_path.write_text(source.replace("def act", "import arena\n@arena.compiled\ndef act"))
        # The round counts give both matches a similar duration, so that start-up is the same fraction of each.
        rate, baseline_rate = measure_single_calls(
            _make_match_workload(duel, [str(compiled_path), "pursuit"], int(150_000 * scale)),
            _make_match_workload(duel, [str(plain_path), "pursuit"], int(15_000 * scale)),
        )
    yield Measurement("match, compiled hunter", rate, "plain", baseline_rate, target=10)
    (rate,) = measure_single_calls(_make_match_workload(duel, ["lookahead", "expert"], int(200 * scale)))
    yield Measurement("match, lookahead", rate, target=1500)
    seconds = statistics.median(_time_default_tournament() for _ in range(_STARTUP_REPEAT_COUNT))
    yield Measurement("s for arena tournament", seconds, target=1.9, is_lower_better=True)
    yield Measurement("s for a repeated match", _time_repeated_match(duel), target=0.3, is_lower_better=True)


def _time_repeated_match(game: Game) -> float:
    """Return the median duration of a one-round match of a player's file, after one that starts the workers."""
    durations = []
    with tempfile.TemporaryDirectory() as directory:
        path = write_player_template(Path(directory, "player"), game, next(iter(game.sides)))
        for _ in range(1 + _STARTUP_REPEAT_COUNT):
            start_time = time.perf_counter()
            match(str(path), "random", game=game.name, rounds=1)
            durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


def _time_default_tournament() -> float:
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-m", "arena", "tournament"], check=True, capture_output=True)
    return time.perf_counter() - start_time


def _list_scripted_players(game: Game) -> list[str]:
    registry = get_player_registry(game)
    return [registry.defaults[game.roles[0]], registry.evaluation_opponents[game.roles[1]][0]]


def _load_players(game: Game, specs: Sequence[str]) -> list[LocalPlayer]:
    """Return a player for each role: `specs` for the two sides, and the default for any extra role."""
    specs = [*specs, *(get_player_registry(game).defaults[role] for role in game.extras)]
    return [load_player(spec, game.name, role) for spec, role in zip(specs, game.roles, strict=True)]


def _make_match_workload(game: Game, specs: Sequence[str], round_count: int, worker_count: int = 1) -> Workload:
    """Return a workload that plays one match. A report counts games, so their mean length comes from a sample."""
    sample_rounds = range(min(round_count, _LENGTH_SAMPLE_ROUNDS))
    sample = play_match(
        make_game_config(game, game.rules()), _load_players(game, specs), make_rounds_key(0), sample_rounds
    )
    mean_length = float(sample.lengths.mean())

    def play_once() -> int:
        close_idle_workers()
        report = match(*specs, game=game.name, rounds=round_count, workers=worker_count)
        return round(mean_length * report["games"])

    return play_once


def _make_sequential_workload(game: Game, specs: Sequence[str]) -> Workload:
    """Return a workload that plays one game in a `parallel_env`."""
    env: Any = arena.parallel_env(game.name)
    players = _load_players(game, specs)
    env.reset(seed=0)

    def play_game() -> int:
        policy_fns = {role: player.pilot() for role, player in zip(game.roles, players, strict=True)}
        decision_count = 0
        while env.agents:
            env.step({role: policy_fn(env.view(role)) for role, policy_fn in policy_fns.items()})
            decision_count += 1
        env.reset()
        return decision_count

    return play_game
