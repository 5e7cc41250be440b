"""Looking up an algorithm by the value of `--algo`. Nothing here imports PyTorch or Tianshou."""

import pkgutil
from collections.abc import Callable
from typing import Any

from arena.agents.algorithm_names import BUILTIN_ALGORITHMS
from arena.agents.algorithms.custom import CustomSpec
from arena.agents.algorithms.spec import AlgorithmSpec
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings, is_custom_algorithm
from arena.errors import make_unknown_name_error
from arena.runtime.space_encoder import NetworkIOSpec


def get_algorithm_spec(name: str, factory: Callable[..., Any] | None = None) -> AlgorithmSpec:
    """Return the spec of an algorithm.

    Args:
        name: A built-in algorithm in any letter case, or `FILE.py:NAME`.
        factory: The function that `FILE.py:NAME` refers to. Without it, that spec cannot `build`.

    Raises:
        ArenaError: If `name` is unknown.
    """
    if is_custom_algorithm(name):
        return CustomSpec(name, factory)
    if name.lower() not in BUILTIN_ALGORITHMS:
        raise make_unknown_name_error("learner", name.lower(), BUILTIN_ALGORITHMS)
    spec: AlgorithmSpec = pkgutil.resolve_name(BUILTIN_ALGORITHMS[name.lower()])
    return spec


def list_algorithm_specs() -> list[AlgorithmSpec]:
    """Return the spec of every built-in algorithm."""
    return [get_algorithm_spec(name) for name in BUILTIN_ALGORITHMS]


def make_network_config(settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
    """Return the configuration of the network with which `settings.algo` selects actions."""
    return get_algorithm_spec(settings.algo).make_network_config(settings, io_spec)
