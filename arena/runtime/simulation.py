"""The part of `Future` that is the same for every game: argument checks, move counts and results."""

import numbers
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arena.chance import fold_in
from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Floats, Game, Slots
from arena.runtime.named_actions import contains_names, resolve_actions
from arena.type_aliases import Action
from arena.view import Future, PolicyFn, RoleEncoding, View

MAX_COPIES = 1 << 22


def make_rollout_keys(uniform_samples: NDArray[np.floating], copies: int, seeds: int | None) -> NDArray[np.uint64]:
    """Return an RNG key for each copy of each game, shape `[B * copies]`.

    The keys derive from the role's own `View.chance`, so they reveal nothing about the real game's random stream.

    Args:
        uniform_samples: `View.chance`, shape `[B]`.
        copies: As for `View.simulate`.
        seeds: As for `View.simulate`.

    Raises:
        ArenaError: `copies` or `seeds` is not a positive integer, or the total exceeds `MAX_COPIES`.
    """
    for name, count in (("copies", copies), ("seeds", copies if seeds is None else seeds)):
        if not isinstance(count, numbers.Integral) or isinstance(count, bool) or count < 1:
            raise ArenaError(f"{name} = {count!r}: should be a whole number, 1 or more")
    if len(uniform_samples) * copies > MAX_COPIES:
        raise ArenaError(f"{len(uniform_samples) * copies:,} copies are over the limit of {MAX_COPIES:,}")
    game_keys = (np.asarray(uniform_samples, float) * 2.0**53).astype(np.uint64)
    rollout_keys: NDArray[np.uint64] = fold_in(game_keys[:, None], np.arange(copies) % (seeds or copies)).ravel()
    return rollout_keys


class Simulation(Future):
    """The base class of every `Future`. A subclass supplies the games through five abstract methods."""

    def __init__(self, game: Game, size: int, encodings: Mapping[str, RoleEncoding], ended_slots: Slots) -> None:
        """Track `size` copies, of which `ended_slots` are already over. `encodings` has an entry for every role."""
        self._game = game
        self._encodings = encodings
        self._active_slots: Slots = np.arange(size)
        self.size = size
        self.roles = game.roles
        self.moves = np.zeros(size, np.int64)
        self._done = np.zeros(size, np.bool_)
        self._results = np.zeros((game.side_count, size), np.int64)
        self._finish_games(ended_slots)

    @property
    def done(self) -> NDArray[np.bool_]:
        return self._done.copy()

    def outcome(self, role: str) -> NDArray[np.int64]:
        self._check_role(role)
        results: NDArray[np.int64] = self._results[self._game.get_side_index(role)].copy()
        return results

    def to_move(self, role: str) -> NDArray[np.bool_]:
        self._check_role(role)
        is_acting = np.zeros(self.size, np.bool_)
        is_acting[self._get_acting_slots(role)] = True
        return is_acting

    def view(self, role: str, where: ArrayLike | None = None) -> View:
        slots = np.arange(self.size)
        if where is not None:
            if np.shape(where) != slots.shape:
                raise ArenaError(f"where should have a flag for each copy, shape {slots.shape}, not {np.shape(where)}")
            slots = np.flatnonzero(where)
        self._check_role(role)
        return self._get_view(role, slots, self._encodings[role])

    def step(self, actions: Mapping[str, Action]) -> dict[str, Floats]:
        if not hasattr(actions, "keys"):
            raise ArenaError(f"step takes a dict with the actions of {', '.join(self.roles)}")

        def select_actions(role: str, acting_slots: Slots) -> Action:
            role_actions = actions[role]
            if type(role_actions) is not np.ndarray and np.isscalar(role_actions):
                return np.full(len(acting_slots), role_actions)
            if len(acting_slots) == self.size:
                return role_actions
            if (shape := np.shape(role_actions))[:1] != (self.size,):
                raise ArenaError(f"actions of shape {shape} are not one for each of {self.size:,} copies")
            return np.asarray(role_actions)[acting_slots]

        return self._step_games(actions, select_actions)

    def play(self, pilots: Mapping[str, PolicyFn], moves: int) -> None:
        def select_actions(role: str, acting_slots: Slots) -> Action:
            policy_fn = pilots[role]
            encoding = getattr(policy_fn, "kinds", self._encodings[role])  # A user's plain function declares none.
            return policy_fn(self._get_view(role, acting_slots, encoding))

        for _ in range(moves):
            if not len(self._active_slots):
                break
            self._step_games(pilots, select_actions)

    @abstractmethod
    def _get_acting_slots(self, role: str, /) -> Slots:
        """Return the active slots in which `role` is to move."""

    @abstractmethod
    def _get_view(self, role: str, slots: Slots, encoding: RoleEncoding, /) -> View:
        """Return the batched view of `role` in `slots`."""

    @abstractmethod
    def _set_actions(self, role: str, actions: Action, acting_slots: Slots, /) -> None:
        """Validate the actions of `role`, and store them for `_advance_games`. Raise ArenaError for an illegal one."""

    @abstractmethod
    def _advance_games(self) -> tuple[Floats, Slots]:
        """Step the active slots. Return the rewards, shape `[role_count, active_count]`, and the slots that ended."""

    @abstractmethod
    def _compute_results(self, ended_slots: Slots, /) -> ArrayLike:
        """Return each side's result, shape `[side_count, B]`; or, as in `Ending.results`, the first's."""

    def _check_role(self, role: str) -> None:
        if role not in self._encodings:
            raise make_unknown_name_error("role", role, self.roles)

    def _step_games(
        self, supplied_roles: Collection[str], select_actions: Callable[[str, Slots], Action]
    ) -> dict[str, Floats]:
        for role in supplied_roles:
            self._check_role(role)
        for role in self.roles:
            if not len(acting_slots := self._get_acting_slots(role)):
                continue
            if role not in supplied_roles:
                raise ArenaError(f"no action for {role}")
            try:
                actions = select_actions(role, acting_slots)
                if contains_names(actions, len(acting_slots)):
                    actions = resolve_actions(actions, self._get_view(role, acting_slots, self._encodings[role]))
                self._set_actions(role, actions, acting_slots)
            except ArenaError as error:
                raise ArenaError(f"{role}: {error}") from error
        active_rewards, ended_slots = self._advance_games()
        if len(self._active_slots) == self.size:
            rewards = active_rewards
            self.moves += 1
        else:
            rewards = np.zeros((len(self.roles), self.size), np.float32)
            rewards[:, self._active_slots] = active_rewards
            self.moves += ~self._done
        self._finish_games(ended_slots)
        return dict(zip(self.roles, rewards, strict=True))

    def _finish_games(self, ended_slots: Slots) -> None:
        if len(ended_slots):
            results = np.asarray(self._compute_results(ended_slots))
            self._results[:, ended_slots] = results if results.ndim > 1 else (results, -results)
            self._done[ended_slots] = True
            self._active_slots = np.flatnonzero(~self._done)
