"""The two interfaces through which the arena knows any game: `Game`, and a `Batch` of its running instances.

In the shapes below, `B` is `len(slots)`.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, SupportsIndex

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from arena.board import Board
from arena.cards import CardLayout
from arena.compiled_rules import CompiledRules
from arena.descriptions import Description
from arena.errors import ArenaError, make_unknown_name_error, match_name
from arena.settings import Settings
from arena.type_aliases import Action, ActionMask, Observation
from arena.user_code.inputs import InputFiles
from arena.view import RoleEncoding, View

type Slots = NDArray[np.int64]
"""Indices into a batch, in ascending order. A slot holds one game at a time."""
type Floats = NDArray[np.float32]
type ScoredBy = Literal["result", "return"]
OUTCOMES = ("draw", "win", "loss")
"""Indexed by a result: 0 for a shared first rank, +1 for a sole first rank, and otherwise -1."""
MAX_SIDES = 32


class Seen(NamedTuple):
    """What one role may observe in `B` games."""

    observation: Observation
    """An array of shape `[B, *observation_shape]`, or a dict or tuple of such arrays."""
    action_mask: ActionMask = None
    """1 for each legal action, shape `[B, action_count]` for a `Discrete` space. None if all actions are legal."""
    info: Sequence[Mapping[str, Any]] | None = None
    """An info dict for each game."""


class Step(NamedTuple):
    """The result of one move in `B` games."""

    rewards: Mapping[str, Any]
    """By role, the rewards, shape `[B]`. An omitted role gets 0."""
    ended: Slots
    """The slots whose games ended with this move."""


class Ending(NamedTuple):
    """How `B` games ended. Every field is optional, and is an array or a sequence of length `B`."""

    results: Any = None
    """With two sides, a shorthand for `ranks`: +1, 0 or -1 for the first side, or NaN."""
    reasons: Any = None
    """A short phrase, such as "checkmate"."""
    truncated: Any = None
    """Whether the game was truncated by a limit that its observations do not show."""
    measures: Mapping[str, Any] = {}
    """For each key of `Game.measures`, its values, with NaN where it does not apply."""
    ranks: Any = None
    """Shape `[B, side_count]`. The side with the lowest value is first, and equal values tie.

    In a game with a NaN, or if there are neither `ranks` nor `results`, the sides are ranked by their returns.
    """


class RoleEnding(NamedTuple):
    """How one role's episodes ended, in a game whose agents can leave early. Each field has shape `[B]`."""

    truncated: NDArray[np.bool_]
    """Whether the role's episode was truncated and not terminated."""
    has_observation: NDArray[np.bool_]
    """Whether `Batch.view` can give the role's final observation."""


class Measure(NamedTuple):
    """A per-game metric, which reports average."""

    label: str
    is_rate: bool = False
    """Whether its values lie in [0, 1] and are shown as a percentage."""


class Frame(NamedTuple):
    """The rendering of one game state."""

    text: str | None = None
    picture: Any = None
    """RGB pixels, shape `[height, width, 3]`."""
    board: Board | None = None
    """The position on a grid. It is drawn in place of `text`, and in a terminal also in place of `picture`."""
    cards: CardLayout | None = None
    """The position in a card game, which is drawn like `board`."""
    move_name: str = ""
    """A name for the move that led to this frame, which a replay prefers to that of `Batch.name_action`."""


class Symmetries(NamedTuple):
    """The `S` symmetries of a game as index permutations, of which the first is the identity.

    Symmetry `s` maps a flattened observation to `observation[..., observations[s]]`, and any array with an entry for
    each action, such as a policy or a mask, to `policy[..., actions[s]]`. It changes no value and no side.
    """

    observations: NDArray[np.int64]
    """Shape `[S, observation_size]`."""
    actions: NDArray[np.int64]
    """Shape `[S, action_count]`."""


class DeclaredProperties(NamedTuple):
    """The fields of `GameProperties` that a game declares. A field that is None is estimated from random play."""

    scored_by: ScoredBy | None = None
    """Whether players are ranked by result or by return."""
    depends_on_seed: bool | None = None
    """Whether different seeds give different games for the same actions."""
    is_reproducible: bool | None = None
    """Whether the same seed and the same actions give the same game."""
    min_returns: tuple[float, ...] | None = None
    """The lower bound of each side's return."""
    max_returns: tuple[float, ...] | None = None
    """The upper bound of each side's return."""


@dataclass(frozen=True)
class GameSource:
    """A picklable reference from which any process can load a game, in any working directory.

    Attributes:
        spec: The `--game` value, or a factory or `Game` object.
        settings: The settings with which the game was loaded.
        sides: The `--sides` value, if any.
        file: The user's file that `spec` names, if any.
        is_user_code: Whether loading runs code that the user chose, which no stored file may trigger.
        import_root: The directory from which the user's module or package is imported.
    """

    spec: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    sides: str | None = None
    file: str = ""
    is_user_code: bool = False
    import_root: str = ""

    def load_game(self) -> Game:
        """Load the game. Each loader overrides this in its own subclass."""
        raise NotImplementedError(f"the game source {self.spec!r} has no loader")


class Batch(ABC):
    """Concurrent games under one set of rules, one in each slot.

    A subclass implements `start`, `view`, `command` and `advance`. At each move, the runtime calls `to_move` and
    `view` for every role, then `command` for every role that acts, and then `advance`.
    """

    @abstractmethod
    def start(self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int, /) -> None:
        """Start a new game in each slot.

        Args:
            slots: The slots to reset, shape `[B]`.
            episode_indices: The index of each game, shape `[B]`.
            rng_key: All randomness in a game must be a function of this and its episode index. See `arena.chance`.
        """

    def to_move(self, role: str, slots: Slots) -> Slots:
        """Return those of `slots` in which `role` acts now. By default every role acts at every move."""
        return slots

    @abstractmethod
    def view(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        """Return what `role` may observe in `slots`, and nothing more.

        Args:
            role: The observing role.
            kinds: The encoding of its player. A game with only one encoding ignores it.
            slots: The games to observe, shape `[B]`.

        Returns:
            A `Seen` with the leading axis `B`, which the runtime copies, or a complete batched `View`.
        """

    def view_inner(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        """Return the view of the built-in game inside a wrapper, for that game's own players."""
        return self.view(role, kinds, slots)

    def group_by_view(self, kinds: RoleEncoding, slots: Slots) -> Sequence[Slots]:
        """Split `slots` into groups whose views have the same fields. A player is called once for each group."""
        return (slots,)

    @abstractmethod
    def command(self, role: str, actions: Action, slots: Slots) -> None:
        """Set the actions of `role` for the next call to `advance`.

        Args:
            role: The acting role.
            actions: Shape `[B, *action_shape]`, or a dict or tuple of such arrays. The runtime has already checked
                them against the action space and the mask.
            slots: The games in which `role` is to move, shape `[B]`.
        """

    @abstractmethod
    def advance(self, slots: Slots) -> Step:
        """Make one move in each of `slots`, and return the rewards, shape `[B]`, and the slots that ended."""

    def get_action_masks(self, role: str, slots: Slots) -> ActionMask:
        """Return the masks of `role` as in `Seen.action_mask`. Override this to avoid building observations."""
        return self.view(role, RoleEncoding(), slots).action_mask

    def get_state(self, slots: Slots) -> NDArray[Any]:
        """Return a snapshot of each game in `slots`: an array with the leading axis `B`, of numbers or of objects.

        With `set_state` and `Game.perfect_information`, this lets players simulate and search the game. Later moves
        must not change a snapshot. It must not include the slot's random stream, or actions from `command`.
        """
        raise NotImplementedError

    def set_state(self, slots: Slots, states: NDArray[Any]) -> None:
        """Replace the games in `slots`, which have been started. Each slot keeps its own random stream.

        Args:
            slots: The games to replace, shape `[B]`.
            states: `B` snapshots from `get_state` of any batch with the same rules. They may be restored again later.
        """
        raise NotImplementedError

    def start_from_states(
        self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int, states: NDArray[Any]
    ) -> None:
        """Call `start` and then `set_state`. A batch in which `start` is expensive may override this."""
        self.start(slots, episode_indices, rng_key)
        self.set_state(slots, states)

    def ending(self, slots: Slots) -> Ending:
        """Return how the games in `slots` ended, or their current standing if the move limit stopped them."""
        return Ending()

    def get_role_ending(self, role: str, slots: Slots) -> RoleEnding | None:
        """Return how the episodes of `role` ended in `slots`, or None if every role stays until the game ends."""
        return None

    def get_eliminations(self, role: str, slots: Slots) -> NDArray[np.bool_]:
        """Return whether `role` has left each running game for good, shape `[B]`. It then gets no more rewards."""
        return np.zeros(len(slots), np.bool_)

    def release(self, slots: Slots) -> None:  # noqa: B027 - optional hook
        """Free the resources of the games in `slots`, which will not be accessed again."""

    def enable_rewards(self, kinds: Mapping[str, RoleEncoding]) -> None:  # noqa: B027 - optional hook
        """Make `advance` return, for each role in `kinds`, the reward variant of its encoding."""

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> Any:
        """Render one game.

        Args:
            slot: The game to render.
            picture: Whether to include pixels, if the game can make them.
            role: If given, show only what this role may observe.

        Returns:
            A `Frame`, or the frame type of `Game.renderer`.
        """
        return Frame()

    def name_action(self, role: str, action: Action, slot: int) -> str:
        """Return the name of `action` in the current state of `slot`, or "" if it has none."""
        return ""

    def describe(self, role: str, slot: int, legal_actions: Sequence[int]) -> Description | None:
        """Return `View.text` and `View.action_names` for `role` in one game, or None for the default.

        By default the names come from `name_action`. The text comes from `draw`, if the game declares
        `perfect_information` or its text depends on `role`, and otherwise from the role's observation.
        """
        return None


class Game[RulesT: Settings = Any](ABC):
    """A game for two or more sides. A subclass defines `sides`, `spaces` and `open`. Everything else has a default.

    The `rules` parameter of every method is the result of `configure`.
    """

    sides: Mapping[str, tuple[str, ...]]
    """The roles of each side. An entrant takes a side, and controls all its roles except the `extras`."""
    symmetric: bool
    """Whether a player can take any side. Defaults to whether the sides' spaces are equal."""
    name: str = ""
    summary: str = ""
    """One line that describes the game."""
    description: str = ""
    """Paragraphs that explain its observation and its actions, for the starter that `arena new` writes."""
    version: str = ""
    """Must change whenever the rules do. The arena appends the digest of a user's code."""
    legacy_version: str | None = None
    """The version as ladders up to format 3 and checkpoints up to format 3 store it, if that differs."""
    rules: type[RulesT] = Settings  # type: ignore[assignment]
    """The model of its settings. Every field has a default."""
    extras: tuple[str, ...] = ()
    """Roles that are controlled by a separate, unrated player."""
    measures: Mapping[str, Measure] = {}
    """The metrics that `Ending.measures` reports."""
    bins: Sequence[Sequence[float]] = ()
    """For each dimension of an observation, the bin edges with which a tabular learner discretizes it."""
    tensor_shape: tuple[int, ...] = ()
    """If every role's observation is a flattened tensor, its shape, planes first, in which networks learn it."""
    learning: Mapping[str, Mapping[str, Any]] = {}
    """For the preset `default`, and any other, the training settings that override the algorithms' defaults.

    In a built-in game, those under `dqn` apply to the plain DQNs and to a user's algorithm.
    """
    reward_settings: tuple[str, ...] = ()
    """The settings that change only its rewards."""
    at_once: int = 512
    """The maximum number of concurrent games in one batch of a tournament."""
    perfect_information: bool = False
    """Whether every role may observe the full state. It is never inferred."""
    has_state_objects: bool = False
    """Whether a snapshot has the methods of OpenSpiel's `State`, so that `View.clone_state` returns its clone."""
    snapshot_fault: str = ""
    """What is wrong with the snapshots of a user's game. The loader sets this."""
    independent: bool | None = None
    """Whether concurrent games share no mutable state. If None, that is verified by replaying some of each batch."""
    is_compiled: bool = False
    """Whether a batch steps in compiled code, so that a step costs less than sending it to another process."""
    is_egocentric: bool = False
    """Whether all roles act at once and observe from their own point of view, so a learner need not tell them apart."""
    declares_all_properties: bool = False
    """Whether `get_declared_properties` is complete and exact, so that no random play is needed to estimate them."""
    has_shaped_rewards: bool = False
    """Whether its rewards serve only for learning, and rank nobody. Its rules then have `reward` and `gamma`."""
    has_tuned_hyperparameters: bool = False
    """Whether `learning` replaces the heuristics that choose an algorithm and its hyperparameters."""
    supports_openings: bool = True
    """Whether a game may begin with random moves."""
    uses_openspiel_mcts: bool = False
    """Whether the built-in player `mcts` is OpenSpiel's implementation, and not the arena's."""
    supports_compiled_players: bool = False
    """Whether it runs functions that are decorated with `arena.compiled`."""
    presets: tuple[str, ...] = ()
    """The values of its setting `preset`, which changes the defaults of the others. Each is a key of `learning`."""
    policy_settings: tuple[str, ...] = ()
    """The settings that must have the same values when a policy plays as when it was trained."""
    builtin_players: str | None = None
    """The key of its scripted players, templates and champions in `arena.opponents` and `arena.agents`."""
    env_support: str = "generic"
    """The key in `arena.envs.support` of its environments' reset options and render modes."""
    renderer: str = "frames"
    """The key in `arena.drawing.registry` of the renderer for what `Batch.draw` returns."""
    inner: tuple[Game, Settings] | None = None
    """The built-in game that it wraps, if any, with that game's rules."""
    source: GameSource
    """How another process loads it. `load_game` sets this."""

    def configure(self, settings: Mapping[str, Any]) -> RulesT:
        """Return the rules for `settings`, with defaults for the omitted ones.

        Raises:
            ArenaError: A setting is unknown or invalid.
        """
        return self.rules.from_mapping(settings)

    def specialize(self, settings: Mapping[str, Any]) -> Self:
        """Return the game to load for `settings`: this one, or a copy if they determine its `sides`."""
        return self

    def list_settings(self) -> dict[str, Any]:
        """Return the default of each setting."""
        return {name: field_info.default for name, field_info in self.rules.model_fields.items()}

    @abstractmethod
    def spaces(self, rules: RulesT, role: str, kinds: RoleEncoding) -> tuple[Space[Any], Space[Any]]:
        """Return the observation space and the action space of `role` in one game, in the encoding `kinds`."""

    @abstractmethod
    def open(self, rules: RulesT, size: int) -> Batch:
        """Return a batch of `size` slots, in which no game has started."""

    def open_for_rendering(self, rules: RulesT) -> Batch:
        """Return a batch of one slot on which `Batch.draw` will be called."""
        return self.open(rules, 1)

    def get_snapshot_error(self) -> str:
        """Return why players may not use `Batch.get_state` and `Batch.set_state` in this game, or "" if they may."""
        if not self.perfect_information:
            return self.format_snapshot_error("it does not declare perfect_information, so it may have hidden state")
        if not self._implements_snapshots:
            return self.format_snapshot_error("its Batch does not define both get_state and set_state")
        return self.snapshot_fault and self.format_snapshot_error(self.snapshot_fault)

    def format_snapshot_error(self, reason: str) -> str:
        """Return the result of `get_snapshot_error` for `reason`."""
        return f"{self.name} cannot be simulated from snapshots: {reason}"

    def get_simulation_error(self) -> str:
        """Return why `View.simulate` is unavailable in this game, or "" if it is available."""
        return self.get_snapshot_error()

    def serialize_states(self, states: NDArray[Any]) -> Any:
        """Return snapshots from `Batch.get_state` as a picklable value, for a player in another process."""
        return states

    def deserialize_states(self, serialized_states: Any) -> NDArray[Any]:
        """Invert `serialize_states`."""
        return np.asarray(serialized_states)

    def resolve_encoding(self, rules: RulesT, role: str, **declared: str) -> RoleEncoding:
        """Return the encoding of `role`, given the fields of `RoleEncoding` that its player has `declared`."""
        return RoleEncoding()

    def get_action_space(self, rules: RulesT, role: str, kinds: RoleEncoding) -> Space[Any]:
        """Return the action space of `spaces`."""
        return self.spaces(rules, role, kinds)[1]

    def get_mirror_maps(self, role: str, kinds: RoleEncoding) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return the game's left-right symmetry, or None if it has none.

        Returns:
            The sign by which mirroring multiplies each observation dimension, shape `[observation_size]`, and the
            mirror image of each discrete action, shape `[action_count]`.
        """
        return None

    def get_symmetries(self, rules: RulesT) -> Symmetries | None:
        """Return the symmetries that hold for every role's observation and actions, or None if it declares none."""
        return None

    def get_compiled_rules(self, rules: RulesT) -> CompiledRules | None:
        """Return the rules as functions for compiled code, or None if the game has none.

        A snapshot from `Batch.get_state` is then one of their state rows.
        """
        return None

    def get_declared_properties(self, rules: RulesT) -> DeclaredProperties:
        """Return the properties that the game knows. The others are estimated from random play."""
        return DeclaredProperties()

    def get_measure_bounds(self, name: str) -> tuple[float, float]:
        """Return the lowest and highest possible value of `measures[name]`."""
        return (0.0, 1.0) if self.measures[name].is_rate else (-np.inf, np.inf)

    def get_frame_time(self, rules: RulesT, frame: Any) -> float | None:
        """Return the simulated time in seconds of a frame from `Batch.draw`, or None if the game counts only moves."""
        return None

    def describe_ending(self, rules: RulesT, reason: str, winner: str, loser: str) -> str:
        """Return a sentence that explains `reason`, or "". `winner` and `loser` label the first and the last sides.

        Both are "" after a draw.
        """
        return ""

    def get_base_game(self, rules: RulesT) -> tuple[Game, Settings]:
        """Return the game and rules that supply the built-in players and the renderer: `inner`, or this game."""
        return self.inner or (self, rules)

    def warm_up(self, rules: RulesT) -> None:
        """Compile whatever a player's call may need, so that compilation does not count against its time limit."""
        if self.inner:
            inner_game, inner_rules = self.inner
            inner_game.warm_up(inner_rules)

    def get_metadata(self, rules: RulesT) -> Game:
        """Return a picklable `Game` with all that a player's process needs, and none of this game's code."""
        return GameMetadata(self, rules)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a game that was loaded by name as its `source`, so that environments can be pickled and copied."""
        source = vars(self).get("source")
        return (source.load_game, ()) if source and source.spec is not self else super().__reduce_ex__(protocol)

    def has_version(self, version: str | None) -> bool:
        """Return whether a stored `version` equals this game's `version` or `legacy_version`."""
        return version is not None and version in (self.version, self.legacy_version)

    @functools.cached_property
    def _implements_snapshots(self) -> bool:
        batch_type = type(self.open(self.configure({}), 1))
        return batch_type.get_state is not Batch.get_state and batch_type.set_state is not Batch.set_state

    @functools.cached_property
    def has_hidden_information(self) -> bool:
        """Whether it declares `perfect_information` to be False, as opposed to declaring nothing."""
        owners = (self, *(owner for owner in type(self).__mro__ if owner is not Game))
        return not self.perfect_information and any("perfect_information" in vars(owner) for owner in owners)

    @functools.cached_property
    def input_files(self) -> InputFiles:
        """The files that a user's game has read so far. With `version` they identify its rules."""
        return InputFiles()

    @functools.cached_property
    def side_count(self) -> int:
        return len(self.sides)

    @functools.cached_property
    def roles(self) -> tuple[str, ...]:
        """Every role, ordered by side."""
        return tuple(role for side_roles in self.sides.values() for role in side_roles)

    @functools.cached_property
    def entry_roles(self) -> tuple[str, ...]:
        """What a player can be assigned to: the sides, then the extras."""
        return (*self.sides, *self.extras)

    def resolve_entry_role(self, name: str | None) -> str:
        """Return the entry role called `name`, or the one that controls the role `name`. None gives the first side.

        Raises:
            ArenaError: The game has no such role or side.
        """
        if name is None:
            return self.entry_roles[0]
        entry_role_by_name = {role: self.get_entry_role(role) for role in self.roles}
        entry_role_by_name |= {entry_role: entry_role for entry_role in self.entry_roles}
        if (match := match_name(name, entry_role_by_name)) is None:
            raise make_unknown_name_error("role", name, dict.fromkeys([*self.entry_roles, *self.roles]))
        return entry_role_by_name[match]

    def resolve_role(self, name: str | None) -> str:
        """Return the role called `name`. A side's name gives its first role, and None gives the game's first.

        Raises:
            ArenaError: The game has no such role or side.
        """
        match = None if name is None else match_name(name, [*self.roles, *self.entry_roles])
        if match is not None and match in self.roles:
            return match
        return self.get_controlled_roles(self.resolve_entry_role(name))[0]

    def get_controlled_roles(self, entry_role: str) -> tuple[str, ...]:
        """Return the roles that the player of `entry_role` controls."""
        if entry_role in self.extras:
            return (entry_role,)
        return tuple(role for role in self.sides[entry_role] if role not in self.extras)

    def get_entry_role(self, role: str) -> str:
        """Return the entry role whose player controls `role`."""
        return role if role in self.extras else self.entry_roles[self.get_side_index(role)]

    def get_side_index(self, role: str) -> int:
        """Return the index of the side to which `role` belongs."""
        return self._side_indices[role]

    def get_player_index(self, role: str, rotation: int = 0) -> int:
        """Return the index of the player of `role`, when the player of each side has moved on by `rotation` sides."""
        if role in self.extras:
            return self.entry_roles.index(role)
        return (self.get_side_index(role) - rotation) % self.side_count

    def list_opposing_sides(self, entry_role: str) -> list[str]:
        """Return the sides that `entry_role` plays against, starting with the next one."""
        side_index = self.get_side_index(self.get_controlled_roles(entry_role)[0])
        return [self.entry_roles[(side_index + offset) % self.side_count] for offset in range(1, self.side_count)]

    def get_opposing_side(self, entry_role: str) -> str:
        """Return the first of `list_opposing_sides`."""
        return self.list_opposing_sides(entry_role)[0]

    def get_result_sign(self, role: str) -> int:
        """Return the factor, +1 or -1, that converts `Ending.results` to the result of `role`."""
        return 1 - 2 * self.get_side_index(role)

    @functools.cached_property
    def _side_indices(self) -> dict[str, int]:
        side_indices = {role: index for index, roles in enumerate(self.sides.values()) for role in roles}
        return dict.fromkeys(self.extras, self.side_count - 1) | side_indices


class GameMetadata(Game):
    """The names, spaces and version of a game, without its code. It cannot be played."""

    def __init__(self, game: Game, rules: Settings) -> None:
        self.name = game.name
        self.sides = dict(game.sides)
        self.symmetric = game.symmetric
        self.extras = game.extras
        self.version = game.version
        self.legacy_version = game.legacy_version
        self.tensor_shape = game.tensor_shape
        self.perfect_information = game.perfect_information
        self.input_files = game.input_files.take_snapshot()
        self._snapshot_error = game.get_snapshot_error()
        self._simulation_error = game.get_simulation_error()
        self._spaces = {role: game.spaces(rules, role, RoleEncoding()) for role in game.roles}

    def spaces(self, rules: Settings, role: str, kinds: RoleEncoding) -> tuple[Space[Any], Space[Any]]:
        return self._spaces[role]

    def get_snapshot_error(self) -> str:
        return self._snapshot_error

    def get_simulation_error(self) -> str:
        return self._simulation_error

    def open(self, rules: Settings, size: int) -> Batch:
        raise ArenaError(f"{self.name} cannot be played from a player's process")
