"""A PettingZoo environment, turn-based or parallel, as a `Game`."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import conversions, wrappers

from arena.adapters.board_games import register_chess_moves
from arena.adapters.game_summaries import append_rules_summary
from arena.adapters.pettingzoo_batch import AecBatch, EnvPool, ParallelBatch, PettingZooBatch, inherits_declaration
from arena.adapters.pettingzoo_episode import AgentId, Env, has_default_last, iterate_layers, reset_env
from arena.adapters.side_grouping import group_agents, name_agents
from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Batch, Game
from arena.settings import KeywordSettings, Settings
from arena.view import RoleEncoding

# The match runner makes these checks itself, and they take over half of the time of a small game's step.
_VALIDATION_WRAPPERS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.TerminateIllegalWrapper,
)

_PERFECT_INFORMATION_PACKAGES = tuple(
    f"pettingzoo.classic.{name}." for name in ("chess", "connect_four", "go", "tictactoe")
)
_HIDDEN_INFORMATION_PACKAGES = tuple(f"pettingzoo.classic.{name}." for name in ("hanabi", "rlcard_envs", "rps"))
_INDEPENDENT_PACKAGES = ("pettingzoo.classic.", "mpe2.")


class EnvFactory:
    """Creates envs by calling `factory` with the user's `settings` as keyword arguments."""

    def __init__(self, name: str, factory: Callable[..., Env], settings: Mapping[str, object]) -> None:
        self.name = name
        self._factory = factory
        self.settings = dict(settings)

    def create_env(self, **overrides: object) -> Env:
        env = self._factory(**copy.deepcopy(self.settings) | overrides)
        if not isinstance(env, AECEnv | ParallelEnv):
            raise ArenaError(f"{self.name} should make a PettingZoo AECEnv or ParallelEnv, not {type(env).__name__}")
        return _strip_wrappers(env)

    def create_first_env(self) -> Env:
        """Create an env, and raise ArenaError with a suggestion if a setting is not a keyword of the factory."""
        if "render_mode" in self.settings:
            raise ArenaError("render_mode is set by the arena: see a game with `arena watch`")
        try:
            return self.create_env()
        except TypeError as error:
            unknown_keys = [key for key in self.settings if f"unexpected keyword argument '{key}'" in str(error)]
            if not unknown_keys:
                raise
            raise make_unknown_name_error("setting", unknown_keys[0], self.list_keywords()) from None

    def create_render_env(self, mode: str | None) -> Env:
        try:
            return self.create_env(render_mode=mode) if mode else self.create_env()
        except TypeError:  # The factory has no `render_mode` parameter.
            return self.create_env()

    def list_keywords(self) -> dict[str, object]:
        """Return the keyword parameters of the factory and of its env's class, with their defaults."""
        constructors = [self._factory]
        with contextlib.suppress(Exception):  # A factory that requires arguments has them in its own signature.
            constructors.append(type(self._factory().unwrapped).__init__)
        defaults = {}
        for constructor in constructors:
            for name, parameter in inspect.signature(constructor, annotation_format=Format.STRING).parameters.items():
                is_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
                if is_keyword and name not in ("self", "render_mode"):
                    defaults[name] = None if parameter.default is parameter.empty else parameter.default
        return defaults


class PettingZooGame(Game):
    """A PettingZoo env with fixed settings, since its agents and spaces may depend on them.

    Args:
        env_factory: Creates further envs.
        env: An env from `env_factory`, whose agents and spaces are read.
        sides: The value of `--sides`, or None to group the agents by their names.
    """

    rules = KeywordSettings
    at_once = 128  # An mpe2 env takes 2 MB.

    def __init__(self, env_factory: EnvFactory, env: Env, sides: str | None) -> None:
        self.name = env_factory.name
        self._env_factory = env_factory
        is_turn_based = isinstance(env, AECEnv)
        self.summary = f"A {'turn-based' if is_turn_based else 'parallel'} PettingZoo game."
        if self.name.startswith("classic/"):
            self.summary = append_rules_summary(self.summary, self.name.removeprefix("classic/"))
        self._batch_type: type[PettingZooBatch] = AecBatch if is_turn_based else ParallelBatch
        agents = name_agents(_list_agents(self.name, env))
        self._env_pool = EnvPool(env_factory.create_env, agents, _get_metadata(env).get("render_modes") or [], [env])
        self.sides = group_agents(self.name, list(agents), sides)
        self.perfect_information = bool(_read_declaration(env, "perfect_information", _PERFECT_INFORMATION_PACKAGES))
        self._secrecy_reason = _find_secrecy_reason(env)
        self.has_hidden_information = not self.perfect_information and (
            _get_metadata(env).get("perfect_information") is False
            or type(env.unwrapped).__module__.startswith(_HIDDEN_INFORMATION_PACKAGES)
        )
        self.independent = _read_declaration(env, "independent", _INDEPENDENT_PACKAGES)
        self._spaces = {
            role: (
                _remove_mask_space(_get_space(env, "observation_space", agent)),
                _get_space(env, "action_space", agent),
            )
            for role, agent in agents.items()
        }

    def configure(self, settings: Mapping[str, object]) -> KeywordSettings:
        return KeywordSettings.from_mapping(self._env_factory.settings)

    def list_settings(self) -> dict[str, object]:
        return self._env_factory.list_keywords()

    def spaces(self, rules: Settings, role: str, kinds: RoleEncoding) -> tuple[Space[Any], Space[Any]]:
        return self._spaces[role]

    def open(self, rules: Settings, size: int) -> Batch:
        return self._batch_type(self, size, self._env_pool)

    def get_snapshot_error(self) -> str:
        if self.perfect_information and self._secrecy_reason:
            return self.format_snapshot_error(self._secrecy_reason)
        return super().get_snapshot_error()

    def deserialize_states(self, serialized_states: NDArray[np.object_]) -> NDArray[np.object_]:
        for snapshot in serialized_states:
            register_chess_moves(snapshot.restore_episode().env.unwrapped)
        return serialized_states

    def open_for_rendering(self, rules: Settings) -> Batch:
        mode = next((mode for mode in ("rgb_array", "ansi") if mode in self._env_pool.render_modes), None)
        create_env = functools.partial(self._env_factory.create_render_env, mode)
        return self._batch_type(self, 1, dataclasses.replace(self._env_pool, create_env=create_env, idle_envs=[]))


def _get_metadata(env: Env) -> Mapping[str, Any]:
    return getattr(env, "metadata", None) or {}


def _read_declaration(env: Env, key: str, packages: tuple[str, ...]) -> bool | None:
    """Return `env.metadata[key]`, else True if the env's class is from one of `packages`, else None.

    A user's subclass or wrapper can change the property, so it does not inherit a package's entry.
    """
    value = _get_metadata(env).get(key)
    if value is None:
        layer: Env = env.aec_env if type(env) is conversions.aec_to_parallel_wrapper else env
        return type(layer).__module__.startswith(packages) or None
    if not isinstance(value, bool):
        raise TypeError(f"metadata[{key!r}] should be True or False, not {value!r}")
    return value


def _find_secrecy_reason(env: Env) -> str:
    """Return why a copy of `env` may reveal hidden information even if it declares perfect information, or ""."""
    if isinstance(env, AECEnv) and _get_metadata(env).get("is_parallelizable"):
        return (
            "its metadata has is_parallelizable, so a copy may hold the actions of a simultaneous move. "
            "Remove that if the agents take turns, or else give it as a ParallelEnv"
        )
    for layer in iterate_layers(env) if inherits_declaration(env) else ():
        methods = ("observe", "last") if isinstance(layer, AECEnv) else ("reset", "step")
        modules = {getattr(type(layer), method).__module__ for method in methods}
        if layer is not env.unwrapped and not all(module.startswith("pettingzoo.utils.") for module in modules):
            return (
                f"its wrapper {type(layer).__name__} may hide part of the observation. "
                'If it does not, set "perfect_information": True in the wrapper\'s own metadata'
            )
    return ""


def _list_agents(game_name: str, env: Env) -> list[AgentId]:
    """Return `possible_agents`. Some envs set it, or their spaces, only in `reset`, and some set only `agents`."""
    try:
        first_agent = env.possible_agents[0]
        _get_space(env, "observation_space", first_agent)
        _get_space(env, "action_space", first_agent)
    except AttributeError, LookupError, TypeError:
        reset_env(env, 0)
    agents = getattr(env, "possible_agents", None) or getattr(env, "agents", None)
    if not agents:
        raise ArenaError(f"{game_name} has no possible_agents, and no agents after reset, so its sides are unknown")
    return list(agents)


def _get_space(env: Env, name: str, agent: AgentId) -> Space[Any]:
    """Return an agent's space. In older envs the attribute `name` is a dict of spaces, or one space for all."""
    attribute = getattr(env, name)
    if isinstance(attribute, Space):
        space = attribute
    elif isinstance(attribute, Mapping):
        space = attribute[agent]
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Your environment should override")
            space = attribute(agent)
    if not isinstance(space, Space):
        type_name = f"{type(space).__module__}.{type(space).__name__}"
        raise TypeError(f"{name}({agent!r}) should be a space of gymnasium.spaces, not {type_name}")
    return space


def _strip_wrappers(env: Env) -> Env:
    """Return `env` without PettingZoo's outermost checks and converters. Those inside a user's wrapper stay.

    A check also stays if the env inside it overrides `last()`, because the wrapper hides that override from the loop.
    """
    while True:
        if (type(env) in _VALIDATION_WRAPPERS and has_default_last(env.env)) or type(
            env
        ) is conversions.parallel_to_aec_wrapper:
            env = env.env
        elif type(env) is conversions.turn_based_aec_to_parallel_wrapper:
            env = env.aec_env
        else:
            break
    if type(env) is conversions.aec_to_parallel_wrapper:
        while type(env.aec_env) in _VALIDATION_WRAPPERS:
            env.aec_env = env.aec_env.env
    return env


def _remove_mask_space(space: Space[Any]) -> Space[Any]:
    if not isinstance(space, spaces.Dict) or "action_mask" not in space.spaces:
        return space
    other_spaces = {key: part for key, part in space.spaces.items() if key != "action_mask"}
    return other_spaces["observation"] if other_spaces.keys() == {"observation"} else spaces.Dict(other_spaces)
