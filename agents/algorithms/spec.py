"""The interface between an algorithm and the rest of training and inference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.networks.config import NetworkConfig, NetworkKind
from arena.agents.settings import TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec
from arena.settings import Settings

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm

type Hyperparameters = Mapping[str, Any]
"""Values of `TrainSettings` fields, by name."""

ADAM_DEFAULTS: Hyperparameters = {"optimiser": "adam", "lr": 2e-3}
"""For the algorithms in which SOAP's gain does not cover its cost."""

# Environment steps of fixed-horizon games are expensive: a low `games` raises the number of updates per transition.
# A high `epsilon_end` and a low `self_share` prevent overfitting to the opponent's current policy.
_FIXED_HORIZON_DEFAULTS: Hyperparameters = {
    "hidden": (128, 128),
    "games": 64,
    "n_step": 3,
    "evaluate_steps": 50_000,
    "evaluate_rounds": 8,
    "epsilon_end": 0.3,
    "self_share": 0.3,
}


@dataclass(frozen=True)
class TaskTraits:
    """The properties of a training task that select hyperparameters in a game with no tuned ones.

    Attributes:
        is_short: Whether episodes last only a few moves.
        is_fixed_horizon: Whether episodes have one length, and are scored by return.
        has_board: Whether the built-in network observes a board of shape `[rows, columns, planes]`.
        is_self_play: Whether `self` is an opponent.
        has_single_opponent: Whether there is at most one `--opponent` and no `--league`.
        has_perfect_information: Whether the game declares it.
        is_compiled: Whether the game steps in compiled code.
        is_scored_by_return: Whether players are ranked by return, and not by result.
        min_length: The number of moves in the shortest game of a sample of random play.
        max_length: The same for the longest.
        suits_negamax: Whether the game declares that its sides take turns, and the settings allow `--negamax`.
        is_recurrent: Whether the policy has a GRU.
        parallel_games: The default of `games` for this game.
    """

    is_short: bool
    is_fixed_horizon: bool
    has_board: bool
    is_self_play: bool
    has_single_opponent: bool
    has_perfect_information: bool
    is_compiled: bool
    is_scored_by_return: bool
    min_length: int
    max_length: int
    suits_negamax: bool
    is_recurrent: bool
    parallel_games: int


@dataclass(frozen=True)
class ScheduleValues:
    """The scheduled hyperparameters at one step of a run."""

    learning_rate: float
    epsilon: float
    entropy_weight: float


class AlgorithmSpec(ABC):
    """An algorithm's defaults, checks, network and builder.

    Attributes:
        name: The value of `--algo`.
        summary: One line for `arena list`.
        defaults: The settings in which it differs from the defaults of `TrainSettings`.
        preset_overrides: The defaults that apply even under a game's preset.
        encoding: The kinds of observation and action that it requests from a game that has several.
        is_builtin: Whether its checkpoints hold a built-in network, and so play without Tianshou.
        supports_temperature: Whether `--temperature` applies.
        supports_negamax: Whether `--negamax` applies.
        supports_frame_stack: Whether `--frame-stack` applies.
        supports_recurrent: Whether `--recurrent` applies.
        uses_bins: Whether its checkpoints need `Game.bins`.
        uses_search: Whether a tree search chooses its moves, in training and in play.
        network_note: What to tell a user who combines it with `--network`, if anything.
    """

    name: str
    summary: str
    defaults: Mapping[str, Any] = {}
    preset_overrides: Mapping[str, Any] = {}
    encoding: Mapping[str, str] = {"action": "discrete"}
    is_builtin = True
    supports_temperature = False
    supports_negamax = False
    supports_frame_stack = True
    supports_recurrent = False
    uses_bins = False
    uses_search = False
    network_note: str | None = None

    @abstractmethod
    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        """Return the configuration of the network that selects actions."""

    @abstractmethod
    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        """Return a new Tianshou algorithm."""

    def get_name_with_custom_network(self) -> str:
        """Return the algorithm that runs in place of this one when `--network` is given."""
        return self.name

    def get_task_defaults(self, traits: TaskTraits) -> Hyperparameters:
        """Return the defaults that depend on the task, in a game with no tuned hyperparameters."""
        return _FIXED_HORIZON_DEFAULTS if traits.is_fixed_horizon else {}

    def check_settings(self, settings: TrainSettings) -> None:
        """Raise ArenaError if a setting that the user gave does not apply to this algorithm."""
        if settings.optimiser == "own":
            raise ArenaError(f"{self.name} has no optimiser of its own: give soap or adam")

    def check_game(self, game: Game, rules: Settings) -> None:  # noqa: B027 - optional
        """Raise ArenaError if this algorithm cannot learn any role of `game`."""

    def check_spaces(self, game: Game, entry_role: str, io_spec: NetworkIOSpec) -> None:
        """Raise ArenaError if this algorithm cannot learn `entry_role` in `game`."""
        if not io_spec.is_discrete:
            raise ArenaError(
                f"{self.name} needs Discrete actions, which {entry_role} in {game.name} does not have: use --algo ppo"
            )

    def apply_schedule(self, algorithm: Any, values: ScheduleValues) -> None:  # noqa: B027 - optional
        """Apply any scheduled values other than the optimisers' learning rates and a Q-learning policy's epsilon."""


def make_base_network_config(kind: NetworkKind, settings: TrainSettings) -> NetworkConfig:
    """Return a network configuration with the settings that every algorithm shares."""
    return NetworkConfig(
        kind=kind,
        hidden_sizes=settings.hidden,
        patch_features=settings.patches,
        conv_channels=settings.conv_channels,
        window_radius=settings.window,
        window_plane=settings.window_plane,
        bfloat16=settings.bfloat16,
        network_name=settings.network,
        scale_network_inputs=settings.scale_network_inputs,
    )
