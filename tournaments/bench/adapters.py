"""The throughput of matches of `random` in other games than flight, against the loop in PettingZoo's documentation."""

import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import pettingzoo

from arena.registry import load_game
from arena.runtime.game_probe import make_game_config
from arena.runtime.match_runner import make_rounds_key, play_match
from arena.runtime.random_player import make_random_player
from arena.tournaments import match
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates


def measure_external_games(scale: float) -> Iterator[Measurement]:
    """Measure two of PettingZoo's board games, the compiled Connect Four, and the manual's NumPy game."""
    for label, game_id, target in (
        ("Connect Four", "classic/connect_four-v3", 2.5),
        ("tic-tac-toe", "classic/tictactoe-v3", 5),
    ):
        workload = _make_match_workload(game_id, int(2000 * scale))
        rate, baseline_rate = measure_rates(scale, workload, _make_agent_iter_workload(game_id))
        yield Measurement(f"match, {label}", rate, "agent_iter", baseline_rate, target=target)
    workload = _make_match_workload("connect_four", int(40_000 * scale), is_stored=True)
    rate, baseline_rate = measure_rates(scale, workload, _make_agent_iter_workload("classic/connect_four-v3"))
    yield Measurement("stored, connect_four", rate, "agent_iter", baseline_rate, target=100)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "race.py")
        path.write_bytes((resources.files(__package__) / "race.py.txt").read_bytes())
        (rate,) = measure_rates(scale, _make_match_workload(str(path), int(20_000 * scale)))
    yield Measurement("match, NumPy game", rate, target=1e6)


def _make_match_workload(game_spec: str, round_count: int, *, is_stored: bool = False) -> Workload:
    """Return a workload that plays one match. A report counts games, so the moves are counted in a separate run."""
    game = load_game(game_spec)
    game_config = make_game_config(game, game.configure({}))
    players = [make_random_player(game, game_config.rules)] * 2
    move_count = int(play_match(game_config, players, make_rounds_key(0), range(round_count)).lengths.sum())

    def play_once() -> int:
        with tempfile.TemporaryDirectory() as directory:
            ladder_directory = Path(directory, "ladder") if is_stored else None
            match("random", "random", game=game_spec, rounds=round_count, workers=1, out=ladder_directory)
        return move_count

    return play_once


def _make_agent_iter_workload(game_id: str) -> Workload:
    env = pettingzoo.make("aec", game_id)

    def play_game() -> int:
        move_count = 0
        env.reset()
        for agent in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            assert observation is not None
            is_done = terminated or truncated
            env.step(None if is_done else env.action_space(agent).sample(observation["action_mask"]))
            move_count += not is_done
        return move_count

    return play_game
