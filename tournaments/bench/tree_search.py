"""Simulations per second of the tree search in Connect Four, against mctx and OpenSpiel."""

import itertools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyspiel
from numpy.typing import NDArray

from arena.agents.inference.onnx_backend import MlpBackend
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.leaf_evaluator import PUCT_CONSTANT, NetworkEvaluator
from arena.agents.networks.policies import make_policy
from arena.game import Game
from arena.registry import load_game
from arena.runtime.space_encoder import SpaceEncoder
from arena.search.model import Roots
from arena.search.tree_search import SearchConfig, TreeSearch
from arena.tournaments.bench.timing import Measurement, Workload, measure_rates, pin_to_one_core
from arena.view import RoleEncoding

_GAME_COUNT = 1024
_NETWORK_SIMULATIONS = 32
_ROLLOUT_SIMULATIONS = 10_000
_OPENING_MOVES = 4  # Too few to end a game or to fill a column.
_LAYER_SIZES = {"hidden.0": (84, 128), "hidden.1": (128, 128), "head": (128, 9)}

type Weights = dict[str, NDArray[np.float32]]


def measure_tree_search(scale: float) -> Iterator[Measurement]:
    pin_to_one_core()
    game = load_game("connect_four")
    generator = np.random.default_rng(0)
    openings = generator.integers(7, size=(_OPENING_MOVES, _GAME_COUNT))
    weights: Weights = {}
    for name, (input_size, output_size) in _LAYER_SIZES.items():
        weights[f"{name}.weight"] = generator.normal(0, input_size**-0.5, (output_size, input_size)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(output_size, np.float32)
    evaluator = _make_evaluator(game, weights)
    workloads = []
    for probes_tactics in (False, True):  # mctx does the work of the first.
        config = SearchConfig(_NETWORK_SIMULATIONS, PUCT_CONSTANT, probes_tactics=probes_tactics)
        workloads.append(_make_arena_workload(game, TreeSearch(game, game.configure({}), config, evaluator), openings))
    if find_spec("mctx"):
        workloads.append(_make_mctx_workload(weights, openings))
    rate, probing_rate, *mctx_rates = measure_rates(scale, *workloads)
    mctx_rate = next(iter(mctx_rates), None)
    note = "" if mctx_rates else 'mctx is not installed: install the extra, as in pip install ".[jax]".'
    yield Measurement("simulations, network", rate, "mctx", mctx_rate, target=2, note=note)
    yield Measurement("the same, with tactics", probing_rate, "mctx", mctx_rate)

    search = TreeSearch(game, game.configure({}), SearchConfig(_ROLLOUT_SIMULATIONS, 2.0))
    workloads = [_make_arena_workload(game, search, openings[:, :1]), _make_openspiel_workload(openings[:, 0])]
    rate, openspiel_rate = measure_rates(scale, *workloads)
    yield Measurement("simulations, rollouts", rate, "OpenSpiel", openspiel_rate, target=2)


def _make_evaluator(game: Game, weights: Weights) -> NetworkEvaluator:
    encoder = SpaceEncoder(game, game.configure({}), game.entry_roles[0], RoleEncoding())
    config = NetworkConfig("policy_value", (128, 128), value_limit=1.0)
    policy = make_policy(MlpBackend(weights, config, encoder.io_spec), config, encoder.io_spec)
    return NetworkEvaluator(policy, encoder, RoleEncoding(), game.roles)


def _make_arena_workload(game: Game, search: TreeSearch, openings: NDArray[np.int64]) -> Workload:
    """Count only the simulations that ran: a search stops once its move is proven."""
    slots = np.arange(openings.shape[1])
    batch = game.open(game.configure({}), len(slots))
    batch.start(slots, slots, 0)
    for role, actions in zip(itertools.cycle(game.roles), openings):
        batch.command(role, actions, slots)
        batch.advance(slots)
    roots = Roots(batch.get_state(slots), np.zeros((len(slots), 2), np.float32), 0 * slots, slots.astype(np.uint64))

    def search_roots() -> int:
        previous_count = search.simulation_count
        search.find_best_actions(roots)
        return search.simulation_count - previous_count

    return search_roots


def _make_openspiel_workload(opening: NDArray[np.int64]) -> Workload:
    game = pyspiel.load_game("connect_four")
    state = game.new_initial_state()
    for action in opening.tolist():
        state.apply_action(action)
    bot = pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, _ROLLOUT_SIMULATIONS, 256, True, 0, False)
    return lambda: int(bot.mcts_search(state).explore_count)


def _make_mctx_workload(weights: Weights, openings: NDArray[np.int64]) -> Workload:
    """Compile Gumbel MuZero's whole search, with Pgx's rules and the same network, on the CPU."""
    import jax
    import mctx
    import pgx
    from jax import numpy as jnp

    jax.config.update("jax_platforms", "cpu")
    env = pgx.make("connect_four")
    step_games = jax.vmap(env.step)

    def evaluate_states(state: Any) -> tuple[Any, Any]:
        features = state.observation.reshape(_GAME_COUNT, -1).astype(jnp.float32)
        for name in _LAYER_SIZES:
            outputs = features @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]
            features = jax.nn.relu(outputs)
        return jnp.where(state.legal_action_mask, outputs[:, :7], -1e9), jnp.tanh(outputs[:, 7])

    def expand_leaves(_parameters: object, _key: object, actions: Any, state: Any) -> tuple[Any, Any]:
        child = step_games(state, actions)
        logits, values = evaluate_states(child)
        output = mctx.RecurrentFnOutput(
            reward=child.rewards[jnp.arange(_GAME_COUNT), state.current_player],
            discount=jnp.where(child.terminated, 0.0, -1.0),
            prior_logits=logits,
            value=values,
        )
        return output, child

    def find_actions(key: Any, state: Any) -> Any:
        logits, values = evaluate_states(state)
        root = mctx.RootFnOutput(prior_logits=logits, value=values, embedding=state)
        return mctx.gumbel_muzero_policy((), key, root, expand_leaves, _NETWORK_SIMULATIONS).action

    compiled_search = jax.jit(find_actions)
    key = jax.random.key(0)
    state = jax.vmap(env.init)(jax.random.split(key, _GAME_COUNT))
    for actions in openings:
        state = jax.jit(step_games)(state, actions.astype(np.int32))

    def search_roots() -> int:
        compiled_search(key, state).block_until_ready()
        return _GAME_COUNT * _NETWORK_SIMULATIONS

    return search_roots
