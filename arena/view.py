"""The interfaces that a player uses: `View` to observe games, and `Future` to simulate copies of them.

In the shapes below, `B` is the number of games in a batched view.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike, NDArray

from arena.descriptions import DescribeFn, Description, LazyDescriptions, list_legal_actions
from arena.errors import ArenaError, make_unknown_name_error
from arena.text_rendering import describe_observation
from arena.type_aliases import Action, ActionMask, Observation

type PackedView = Any
"""The picklable result of `View.pack`. Only that view's unpacker knows its structure."""
type ViewUnpacker = Callable[[PackedView], View]
"""Rebuilds a batched view from the result of `View.pack`."""
type PolicyFn = Callable[[View], Action]
"""Maps a view to an action, or a batched view to an action for each game."""


@dataclass(frozen=True)
class RoleEncoding:
    """The observation, reward and action variants that one role uses. Most games have only the native `"own"`."""

    observation: str = "own"
    reward: str = "own"
    action: str = "own"


class Clock(NamedTuple):
    """The time limits of one decision in one game, in seconds.

    Attributes:
        time_left: The time that this decision may take. It is infinite where nothing limits it.
        move_seconds: The value of `--move-seconds`, if any.
        game_seconds: The time that remains for this and all later decisions of the side, if that is limited.
        increment: The time that is added to `game_seconds` after each move.
    """

    time_left: float = math.inf
    move_seconds: float | None = None
    game_seconds: float | None = None
    increment: float = 0.0


NO_CLOCK = Clock()


class Snapshots(NamedTuple):
    """The full states of a view's games, from which a search can continue them.

    Attributes:
        game: The `Game`, loaded in this process.
        rules: Its rules, for `Game.open`.
        states: The result of `Batch.get_state`, with the leading axis `B`.
        returns: The sum of each side's rewards so far, shape `[side_count, B]`.
        is_terminal: Whether each game has ended, shape `[B]`.
    """

    game: Any
    rules: Any
    states: NDArray[Any]
    returns: NDArray[np.float64]
    is_terminal: NDArray[np.bool_]

    def select_games(self, rows: slice | NDArray[np.int64]) -> Snapshots:
        """Return the snapshots of some of the games."""
        return Snapshots(self.game, self.rules, self.states[rows], self.returns[:, rows], self.is_terminal[rows])


class PackedSnapshots(NamedTuple):
    """Pickled `Snapshots`, which a player's process unpickles only if its player reads them.

    Attributes:
        game: The pickled `Game`.
        fields: The other fields, pickled.
        error: Why the snapshots could not be taken, if they could not.
    """

    game: bytes = b""
    fields: bytes = b""
    error: str = ""


class ReadOnlyFields:
    """An immutable group of fields. Reading an unknown field raises an error that suggests the closest name."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        fields = [key for key in dir(type(self)) if key[0] != "_" and not callable(getattr(type(self), key))]
        raise AttributeError(str(make_unknown_name_error("field", name, fields)))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class View(ReadOnlyFields):
    """An immutable snapshot of what one role may observe, in one game or in a batch of games.

    In a batched view, `observation`, `action_mask`, `info`, `time`, `time_left`, `chance` and `slot` have the leading
    axis `B`, and `text`, `legal_actions` and `action_names` are lists of length `B`. Players call `simulate` and
    `clone_state`. The other methods are for the runtime.
    """

    __slots__ = ()

    observation: Observation
    """The observation that the PettingZoo environment gives this role, without its action mask."""
    action_mask: ActionMask
    """1 for each legal action, in the form that `action_space.sample(mask=...)` takes. None if the game has no mask."""
    action_space: Space[Any]
    """The action space of one game."""
    info: Any
    """The environment's info dict, or a list of `B` of them."""
    role: str
    time: Any
    """The number of this role's earlier moves, or seconds in a built-in game. It is 0 at the first decision."""
    chance: Any
    """A uniform sample from [0, 1). It is new at each decision, and determined by the seed."""
    slot: Any
    """An index below `slots` that identifies the game from its first decision to its last."""
    slots: int
    """The number of slots in the batch."""
    clock: Any
    """The `Clock` of this decision, or a list of `B` of them."""

    @property
    def time_left(self) -> Any:
        """The seconds that this decision may take. It is infinite in a simulation, and wherever no limit applies."""
        clock = self.clock
        return clock.time_left if type(clock) is Clock else np.array([game_clock.time_left for game_clock in clock])

    @property
    def text(self) -> Any:
        """The position as this role may observe it, as a string."""
        if not isinstance(self.slot, int):
            return [game_view.text for game_view in self.split()]
        text = self._get_valid_description().text
        return describe_observation(self.observation, is_exact=True) if text is None else text

    @property
    def legal_actions(self) -> Any:
        """The list of legal actions, in ascending order. It is empty unless the action space is Discrete."""
        if not isinstance(self.slot, int):
            return [game_view.legal_actions for game_view in self.split()]
        return list_legal_actions(self.action_space, self.action_mask)

    @property
    def action_names(self) -> Any:
        """A dict from each of `legal_actions` to its name, which `act` may return in its place."""
        if not isinstance(self.slot, int):
            return [game_view.action_names for game_view in self.split()]
        names = self._get_valid_description().action_names
        return {action: names.get(action) or str(action) for action in self.legal_actions}

    def simulate(
        self, copies: int = 1, *, seeds: int | None = None, settings: Mapping[str, Any] | None = None
    ) -> Future:
        """Return copies of this view's games to play forward. They start from what the role observes, without noise.

        Args:
            copies: Number of copies of each game.
            seeds: Number of distinct random streams per game. Copy `i` uses stream `i % seeds`, so that actions can
                be compared under common random numbers. Defaults to `copies`.
            settings: Settings of a built-in game to override in the copies.

        Returns:
            A `Future` of `B * copies` games.

        Raises:
            ArenaError: The game cannot be simulated, or an argument is invalid.
        """
        raise NotImplementedError

    def clone_state(self) -> Any:
        """Return a copy of this view's game to search in plain Python. A batched view gives a list of `B` of them.

        It is a `pyspiel.State` in an OpenSpiel game, and otherwise a `GameState`, which has the same methods.

        Raises:
            ArenaError: The game has no snapshots. See `Game.get_snapshot_error`.
        """
        raise ArenaError("clone_state needs state snapshots, which this game does not have: use view.simulate")

    def get_snapshots(self) -> Snapshots:
        """Return the full states of this view's games. A single-game view gives a batch of one.

        Raises:
            ArenaError: The game has no snapshots. See `Game.get_snapshot_error`.
        """
        raise ArenaError("this game has no state snapshots: use view.simulate")

    def split(self) -> Iterator[View]:
        """Return a single-game view for each game of this batched view."""
        raise NotImplementedError

    def list_fields(self) -> dict[str, Any]:
        """Return the per-game fields of a single-game view by name, for sending to an external program."""
        names = ("slot", "role", "time", "time_left", "chance", "observation", "action_mask", "info")
        return {name: getattr(self, name) for name in names}

    def get_description(self) -> Description:
        """Return what the game says of a single-game view."""
        return Description()

    def attach_descriptions(self, describe_fn: DescribeFn, /) -> LazyDescriptions | None:
        """Make a batched view get its descriptions from `describe_fn`. Return None if it can compute its own."""
        return None

    def as_batch(self, kinds: RoleEncoding) -> View:
        """Return a batched view of the same games in the encoding `kinds`."""
        raise NotImplementedError

    def set_clocks(self, clocks: Sequence[Clock], /) -> None:
        """Set the clock of each game of a batched view, before a player receives it."""
        raise NotImplementedError

    def pack(self, slot_offset: int, /) -> PackedView:
        """Return the per-decision data to send to another process, with `slot_offset` added to each slot."""
        raise NotImplementedError

    def get_unpacker(self) -> ViewUnpacker:
        """Return the picklable inverse of `pack`, which holds the data that is constant between decisions."""
        raise NotImplementedError

    def _get_valid_description(self) -> Description:
        description = self.get_description()
        if description.error:
            raise ArenaError(description.error)
        return description


class Future(ABC):
    """The simulated games that `View.simulate` returns. Stepping them never affects a real game.

    Every array has shape `[size]`: all copies of the view's first game, then all copies of its second, and so on.
    """

    size: int
    """The total number of copies."""
    roles: tuple[str, ...]
    moves: NDArray[np.int64]
    """The number of moves that each copy has made."""

    @property
    @abstractmethod
    def done(self) -> NDArray[np.bool_]:
        """Whether each copy has ended."""

    @abstractmethod
    def outcome(self, role: str) -> NDArray[np.int64]:
        """Return +1 where `role` has won alone, -1 where another side finished ahead of it, and otherwise 0.

        Raises:
            ArenaError: The game has no such role.
        """

    @abstractmethod
    def to_move(self, role: str) -> NDArray[np.bool_]:
        """Return whether `role` acts next in each copy. In the duel and evasion, every role acts until the end.

        Raises:
            ArenaError: The game has no such role.
        """

    @abstractmethod
    def view(self, role: str, where: ArrayLike | None = None) -> View:
        """Return what `role` observes, as a batched view whose `slot` is the index of the copy.

        Args:
            role: Any role of the game.
            where: A boolean mask, shape `[size]`, of the copies to include. Defaults to all, finished or not.

        Raises:
            ArenaError: The game has no such role, or `where` has the wrong shape.
        """

    @abstractmethod
    def step(self, actions: Mapping[str, Action]) -> dict[str, NDArray[np.float32]]:
        """Make one move in every unfinished copy.

        Args:
            actions: For each role that is to move, an action for each copy, or one integer for all copies. An action
                is ignored in a copy where the role is not to move.

        Returns:
            By role, the environment's reward in each copy, shape `[size]`.

        Raises:
            ArenaError: An action is missing or illegal. No copy has then moved.
        """

    @abstractmethod
    def play(self, pilots: Mapping[str, PolicyFn], moves: int) -> None:
        """Roll out policies until every copy has ended or made `moves` more moves.

        Args:
            pilots: For each role, a function from a batched view to an action for each of its games, such as
                `load_player("expert").pilot()`. Its view holds only the copies in which it is to move.
            moves: The maximum number of moves.

        Raises:
            ArenaError: A role that is to move has no policy, or an action is illegal.
        """
