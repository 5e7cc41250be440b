"""The part of a flight game that its batches and views depend on: its mechanics, actions and encodings."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import NDArray

from arena.descriptions import Description
from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Game
from arena.kernel.cpu_backend import CpuKernels, make_cpu_kernels
from arena.kernel.flight_rules import FlightRules
from arena.kernel.mechanics import OBSERVATION_KINDS, OBSERVATION_LIMIT, REWARD_KINDS, Mechanics, Status
from arena.runtime.action_codecs import ActionCodec, make_action_codec
from arena.settings import normalise_keys
from arena.view import Future, RoleEncoding, View

_ACTION_KINDS = ("discrete", "continuous")
_ENCODING_CHOICES = {"observation": OBSERVATION_KINDS, "reward": REWARD_KINDS, "action": _ACTION_KINDS}


@dataclass(frozen=True, eq=False)
class ActionSet:
    """A role's actions."""

    names: Sequence[str]
    mirrored_actions: Sequence[int]
    """For each action, its counterpart when left and right are exchanged."""
    idle_action: int
    """The action that changes nothing."""
    continuous_bounds: tuple[tuple[float, float], tuple[float, float]] | None = None
    """The lower and upper bounds of the continuous action, if the role has one. Mirroring negates its second value."""
    identifiers: Sequence[str] = ()
    """The names in `View.action_names`, if they differ from `names`."""

    @functools.cached_property
    def description(self) -> Description:
        """The names of the actions, without a text."""
        aliases = {name: action for action, name in enumerate(self.names)}
        return Description(None, dict(enumerate(self.identifiers or self.names)), aliases)

    def make_space(self, action_kind: str) -> Space[Any]:
        """Return a new action space, which has its own random generator."""
        if self.continuous_bounds and action_kind == "continuous":
            return Box(np.array(self.continuous_bounds[0], np.float32), np.array(self.continuous_bounds[1], np.float32))
        return Discrete(len(self.names))

    @functools.cached_property
    def codecs(self) -> Mapping[str, ActionCodec]:
        """The codec of each kind of action."""
        return {action_kind: make_action_codec(self.make_space(action_kind)) for action_kind in _ACTION_KINDS}


class MeasureDefinition(NamedTuple):
    """A `Measure`, with the function that computes it."""

    label: str
    is_rate: bool
    compute: Callable[[Status, Any, Any], NDArray[Any]]
    """(status, world, rules) -> the value, or NaN where it does not apply. Each leaf has shape `[game_count]`."""


@dataclass(eq=False, kw_only=True)
class FlightGameDefinition(Game[FlightRules]):
    """The base of `FlightGame`, which adds the methods that create batches and simulations."""

    name: str
    rules: type[FlightRules]
    mechanics: Mechanics
    view_type: Callable[..., View]
    """The game's subclass of `FlightView`."""
    action_sets: Mapping[str, ActionSet]
    measure_definitions: Mapping[str, MeasureDefinition] = field(default_factory=dict)

    @functools.cached_property
    def kernels(self) -> CpuKernels:
        return make_cpu_kernels(self.mechanics)

    @abstractmethod
    def create_simulation(self, view: View, copies: int, seeds: int | None, settings: Mapping[str, object]) -> Future:
        """Implement `View.simulate` for a batched `view` of this game."""

    def configure(self, settings: Mapping[str, Any]) -> FlightRules:
        rules = self.rules.from_mapping(normalise_keys(settings))
        for role in self.roles:
            self.resolve_encoding(rules, role)
        if rules.action == "continuous" and not any(
            action_set.continuous_bounds for action_set in self.action_sets.values()
        ):
            raise ArenaError(f"action = 'continuous': {self.name} has discrete actions only")
        return rules

    def resolve_encoding(self, rules: FlightRules, role: str, **declared: str) -> RoleEncoding:
        """Return a role's encoding: what its player has `declared`, and otherwise what the settings give."""
        has_continuous_action = self.action_sets[role].continuous_bounds is not None
        encoding = {}
        for name, choices in _ENCODING_CHOICES.items():
            setting = getattr(rules, name)
            if isinstance(setting, dict):
                setting = {self.resolve_role(key): value for key, value in setting.items()}.get(role, choices[0])
            elif setting == "continuous" and not has_continuous_action:
                setting = choices[0]
            encoding[name] = declared.get(name, setting)
            if encoding[name] not in choices:
                raise make_unknown_name_error(f"kind of {name}", encoding[name], choices)
        if encoding["action"] == "continuous" and not has_continuous_action:
            raise ArenaError(f"the role {role} in {self.name} has no continuous action")
        return RoleEncoding(**encoding)

    def spaces(self, rules: FlightRules, role: str, kinds: RoleEncoding) -> tuple[Space[Any], Space[Any]]:
        return self.get_observation_space(kinds), self.action_sets[role].make_space(kinds.action)

    def get_action_space(self, rules: FlightRules, role: str, kinds: RoleEncoding) -> Space[Any]:
        return self.action_sets[role].codecs["continuous" if kinds.action == "continuous" else "discrete"].space

    def get_observation_space(self, encoding: RoleEncoding) -> Box:
        size = self.mechanics.observation_sizes[OBSERVATION_KINDS.index(encoding.observation)]
        return Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (size,), np.float32)
