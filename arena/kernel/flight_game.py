"""The `Game` that the flight kernels play."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.builtin_games import BuiltinGameSource
from arena.game import DeclaredProperties, Game, Measure
from arena.jit.struct_layout import Floats
from arena.kernel.flight_batch import FlightBatch
from arena.kernel.flight_rules import FlightRules
from arena.kernel.flight_simulation import create_simulation
from arena.kernel.flight_view import get_view_data
from arena.kernel.game_definition import FlightGameDefinition
from arena.kernel.mechanics import TICKS_COLUMN
from arena.kernel.steering import SteerFunction
from arena.view import Future, RoleEncoding, View


class Pose(NamedTuple):
    """One body in each frame of a recording. Vectors have shape `[frame_count, 3]`, and the rest `[frame_count]`."""

    position: Floats
    forward: Floats
    speed: Floats
    bank_deg: Floats
    load: Floats | None
    spent: NDArray[np.bool_] | None = None
    """Whether it has stopped flying."""


class RenderData(NamedTuple):
    """What a renderer draws of one game. Each series has shape `[frame_count]`."""

    poses: Mapping[str, Pose]
    """By role."""
    panels: Mapping[str, Mapping[str, Floats]]
    """For each chart's title, with its unit, the series by label."""
    events: Mapping[str, NDArray[np.bool_]]
    """For each condition's description, whether it holds. A replay marks the frames at which it becomes true."""


@dataclass(eq=False, kw_only=True)
class FlightGame(FlightGameDefinition):
    """A flight game. Each game's package declares one instance, as `GAME`."""

    independent = True
    is_compiled = True
    is_egocentric = True
    declares_all_properties = True
    has_shaped_rewards = True
    has_tuned_hyperparameters = True
    supports_openings = False
    supports_compiled_players = True
    presets = ("default", "paper", "repaired")
    policy_settings = ("decision_interval",)
    env_support = "flight"
    renderer = "flight"

    summary: str
    sides: Mapping[str, tuple[str, ...]]
    """Each side is named after its first role. The first side has only one role."""
    symmetric: bool
    bins: Sequence[Sequence[float]]
    """The bin edges for each element of the paper's observation."""
    get_render_data: Callable[[Any, Floats], RenderData]
    """(the first role's batched view of all frames, the commands that led to each frame) -> what to draw"""
    explain_ending: Callable[[str, str, str, Any], str]
    """(reason, winner, loser, rules) -> a sentence on why the game ended. After a draw, both labels are empty."""
    steer: SteerFunction
    learning: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    asymmetric_rewards: tuple[str, ...] = ()
    """The kinds of reward that change when left and right are exchanged."""

    def __post_init__(self) -> None:
        self.source = BuiltinGameSource(self.name)
        self.builtin_players = self.name
        self.extras = self.roles[2:]
        self.reward_settings = ("reward", "gamma", *self.rules.reward_settings)
        self.measures = {
            name: Measure(definition.label, definition.is_rate) for name, definition in self.measure_definitions.items()
        }

    def open(self, rules: FlightRules, size: int) -> FlightBatch:
        return FlightBatch(self, rules, size)

    def create_simulation(self, view: View, copies: int, seeds: int | None, settings: Mapping[str, object]) -> Future:
        return create_simulation(get_view_data(view), copies, seeds, settings)

    def get_metadata(self, rules: FlightRules) -> Game:
        return self

    def get_mirror_maps(self, role: str, kinds: RoleEncoding) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if kinds.reward in self.asymmetric_rewards:
            return None
        observation_signs = np.array(self.mechanics.mirror_signs[kinds.observation], np.float32)
        return observation_signs, np.array(self.action_sets[role].mirrored_actions)

    def warm_up(self, rules: FlightRules) -> None:
        batch = self._start_batch(rules, 1)
        view = batch.view(self.roles[0], self.resolve_encoding(rules, self.roles[0]), batch.all_slots)
        unpacked_view = view.get_unpacker()(view.pack(0))
        for player_view in (unpacked_view, *unpacked_view.split()):
            self.steer(player_view, player_view.observation[..., :3])
        unpacked_view.simulate().step({role: action_set.idle_action for role, action_set in self.action_sets.items()})

    def get_simulation_error(self) -> str:
        return ""

    def get_declared_properties(self, rules: FlightRules) -> DeclaredProperties:
        _, world = self._start_batch(rules, 2).unpack_state()
        initial_states_differ = any(np.ptp(np.vstack(getattr(world, role)), axis=1).any() for role in self.roles)
        return DeclaredProperties(depends_on_seed=bool(initial_states_differ or rules.is_noisy()))

    def get_measure_bounds(self, name: str) -> tuple[float, float]:
        return 0.0, super().get_measure_bounds(name)[1]

    def get_frame_time(self, rules: FlightRules, frame: tuple[Floats, Floats]) -> float:
        state, _ = frame
        return round(float(state[TICKS_COLUMN]) * rules.dt, 6)

    def describe_ending(self, rules: FlightRules, reason: str, winner: str, loser: str) -> str:
        return self.explain_ending(reason, winner, loser, rules)

    def _start_batch(self, rules: FlightRules, size: int) -> FlightBatch:
        batch = self.open(rules, size)
        batch.start(batch.all_slots, batch.all_slots, 0)
        return batch
