"""The speed of a minimax in plain Python over `View.clone_state`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyspiel

from arena.registry import load_game
from arena.runtime.tracked_batch import TrackedBatch
from arena.tournaments.bench.timing import Measurement, measure_rates
from arena.view import RoleEncoding

_DEPTH = 4


def measure_minimax(scale: float) -> Iterator[Measurement]:
    root_fns = (
        functools.partial(_clone_from_new_view, _start_game("connect_four")),
        functools.partial(_clone_from_new_view, _start_game("openspiel/connect_four")),
        pyspiel.load_game("connect_four").new_initial_state,
    )
    # Many short runs, since a ratio near 1 would otherwise show only changes in the load of the machine.
    compiled_rate, openspiel_rate, raw_rate = measure_rates(
        0.02 * scale, *(functools.partial(_count_nodes, root_fn) for root_fn in root_fns), repeat_count=125
    )
    yield Measurement("connect_four, nodes/s", compiled_rate, target=200_000)
    yield Measurement("the same", compiled_rate, "pyspiel", raw_rate)
    yield Measurement("openspiel/connect_four", openspiel_rate, "pyspiel", raw_rate, target=0.9)


def _start_game(name: str) -> TrackedBatch:
    game = load_game(name)
    batch = TrackedBatch(game, game.configure({}), 1)
    batch.start_games(batch.all_slots, batch.all_slots, 0)
    return batch


def _clone_from_new_view(batch: TrackedBatch) -> Any:
    return batch.get_view(batch.game.roles[0], RoleEncoding(), batch.all_slots).clone_state()[0]


def _count_nodes(root_fn: Callable[[], Any]) -> int:
    """Search from `root_fn()` to `_DEPTH` without pruning, and return the number of nodes."""
    node_count = 0

    def search(state: Any, depth: int) -> Any:
        nonlocal node_count
        node_count += 1
        if depth == 0 or state.is_terminal():
            return state.returns()[0]
        values = [search(state.child(action), depth - 1) for action in state.legal_actions()]
        return max(values) if state.current_player() == 0 else min(values)

    search(root_fn(), _DEPTH)
    return node_count
