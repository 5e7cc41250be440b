"""Random play with observations in `batch_env`, against the same in Pgx."""

import functools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

import arena
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates, pin_to_one_core

_BATCH_SIZE = 4096
_STEPS_PER_CALL = 10
_WARM_UP_CALLS = 12  # More than one game's moves, so that the games of a batch are at different stages.
_TARGETS = {"connect_four": 5, "othello": 3, "hex": 3}  # Pgx has the same names.


def measure_grid_games(scale: float) -> Iterator[Measurement]:
    has_pgx = find_spec("pgx") is not None
    pin_to_one_core()
    for name, target in _TARGETS.items():
        workloads = [_make_arena_workload(name), *([_make_pgx_workload(name)] if has_pgx else [])]
        for workload in workloads * _WARM_UP_CALLS:
            workload()
        rate, *pgx_rates = measure_rates(scale, *workloads)
        note = "" if has_pgx else 'Pgx is not installed: install the extra, as in pip install ".[jax]".'
        yield Measurement(f"batch, {name}", rate, "Pgx", next(iter(pgx_rates), None), target=target, note=note)
    yield Measurement("batch, tron", measure_rates(scale, _make_arena_workload("tron"))[0])


def _make_arena_workload(name: str) -> Workload:
    """Count one move for each game and step. A step writes every role's observation, where Pgx writes the mover's."""
    batch = arena.batch_env(name, _BATCH_SIZE, seed=0)
    batch.reset()
    generator = np.random.default_rng(0)

    def play_steps() -> int:
        for _ in range(_STEPS_PER_CALL):
            batch.step(batch.sample_actions(generator))
        return _STEPS_PER_CALL * _BATCH_SIZE

    return play_steps


def _make_pgx_workload(name: str) -> Workload:
    """Compile the choice of actions, the step and the reset into one function, on the CPU."""
    import jax
    import pgx
    from pgx.experimental import auto_reset

    jax.config.update("jax_platforms", "cpu")
    env = pgx.make(name)
    step_games = jax.vmap(auto_reset(env.step, env.init))

    @functools.partial(jax.jit, donate_argnums=0)
    def play_step(state: Any, key: Any) -> tuple[Any, Any]:
        key, action_key, step_key = jax.random.split(key, 3)
        # One random number for each game, which is faster than Pgx's `act_randomly` with one for each action.
        legal_counts = state.legal_action_mask.cumsum(axis=1, dtype="int32")
        ranks = jax.random.uniform(action_key, (_BATCH_SIZE, 1)) * legal_counts[:, -1:]
        actions = (legal_counts > ranks).argmax(axis=1)
        return step_games(state, actions, jax.random.split(step_key, _BATCH_SIZE)), key

    key = jax.random.key(0)
    state = jax.jit(jax.vmap(env.init))(jax.random.split(key, _BATCH_SIZE))

    def play_steps() -> int:
        nonlocal state, key
        for _ in range(_STEPS_PER_CALL):
            state, key = play_step(state, key)
        state.observation.block_until_ready()
        return _STEPS_PER_CALL * _BATCH_SIZE

    return play_steps
