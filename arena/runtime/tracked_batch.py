"""A `Batch` with the bookkeeping that every game needs, and the simulation that its views can start.

The two classes share a module because they are mutually recursive: a view of a `TrackedBatch` creates a
`GenericSimulation`, which runs on another `TrackedBatch`.
"""

import functools
import weakref
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from arena.chance import derive_key, fold_in, uniform
from arena.descriptions import LazyDescriptions
from arena.errors import ArenaError
from arena.game import Batch, Floats, Game, Seen, Slots, Step
from arena.runtime.action_codecs import FlatActions, make_action_codec
from arena.runtime.describing import describe_games
from arena.runtime.independence import GameLog
from arena.runtime.pytree import copy_readonly, index_tree, strip_objects
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.runtime.ranks import compute_ranks, compute_results
from arena.runtime.scoring import RELATIVE_TOLERANCE
from arena.runtime.simulation import Simulation, make_rollout_keys
from arena.runtime.snapshots import LazySnapshots, restore_batch
from arena.runtime.view import GenericView, ViewMetadata
from arena.settings import Settings
from arena.type_aliases import Action, ActionMask
from arena.view import RoleEncoding, Snapshots, View


@functools.lru_cache(maxsize=8)
def _derive_chance_key(rng_key: int) -> int:
    return derive_key("chance", rng_key)


class _LazyFieldSet(weakref.WeakSet[LazyDescriptions | LazySnapshots]):
    def __reduce__(self) -> tuple[type[_LazyFieldSet], tuple[()]]:
        """A copy is empty, since copying a view completes its descriptions and snapshots."""
        return _LazyFieldSet, ()


class TrackedBatch:
    """Wraps a `Batch` to accumulate returns, count each role's decisions, and turn a `Seen` into a `View`.

    Attributes:
        all_slots: Every slot, shape `[size]`.
        returns: The sum of each side's rewards in the current games, shape `[side_count, size]`.
        log: Records some games, if the independence of the batch is being verified.
        start_count: How often any instance in this process has started games, which overwrites any shared state.
    """

    log: GameLog | None = None
    start_count: ClassVar[int] = 0

    def __init__(self, game: Game, rules: Settings, size: int, batch: Batch | None = None) -> None:
        self.game = game
        self.rules = rules
        self.size = size
        self.batch = batch or game.open(rules, size)
        self.all_slots: Slots = np.arange(size)
        self.returns = np.zeros((game.side_count, size))
        self._episode_indices = np.zeros(size, np.int64)
        self._step_count = 0
        self._episode_keys = np.zeros(size, np.uint64)
        self._redraw_keys = np.zeros(size, np.uint64)  # Non-zero only during an opening that is drawn again.
        self._move_counts = np.zeros((len(game.roles), size), np.int64)
        self._opening_move_counts = np.zeros_like(self._move_counts)
        self._view_metadata: dict[str, ViewMetadata] = {}
        self._has_ended = np.zeros(size, np.bool_)
        self._lazy_fields = _LazyFieldSet()

    def start_games(self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int) -> None:
        """Start a game in each slot. See `Batch.start`."""
        self.detach_descriptions()
        self.returns[:, slots] = 0
        self._has_ended[slots] = False
        self._move_counts[:, slots] = 0
        self._opening_move_counts[:, slots] = 0
        self._episode_keys[slots] = fold_in(_derive_chance_key(rng_key), episode_indices)
        self._episode_indices[slots] = episode_indices
        self._step_count = 0
        TrackedBatch.start_count += 1
        self.batch.start(slots, episode_indices, rng_key)

    def locate_games(self, slots: Slots) -> tuple[list[int], int]:
        """Return the episode index of each of `slots`, and the number of moves since any game was started."""
        return self._episode_indices[slots].tolist(), self._step_count

    def redraw_opening(self, slots: Slots) -> None:
        """Give `slots` other values of `View.chance`, from their next start until `end_opening`."""
        self._redraw_keys[slots] = fold_in(self._redraw_keys[slots], 0)

    def resume_games(
        self, episode_keys: NDArray[np.uint64], move_counts: NDArray[np.int64], snapshots: Snapshots
    ) -> None:
        """Track games that are already in progress, in which each role has made about `move_counts` moves."""
        self._episode_keys[:] = episode_keys
        self._move_counts[:] = move_counts
        self.returns[:] = snapshots.returns
        self._has_ended[:] = snapshots.is_terminal

    def count_move(self, role: str, slots: Slots) -> None:
        """Count a move for which `role` requested no view."""
        self._move_counts[self.game.roles.index(role), slots] += 1

    def end_opening(self, slots: Slots) -> None:
        """Mark the moves so far as the opening, so that `View.time` restarts from 0."""
        self._opening_move_counts[:, slots] = self._move_counts[:, slots]
        self._redraw_keys[slots] = 0

    def get_acting_slots(self, role: str, slots: Slots) -> Slots:
        """Return those of `slots` in which `role` is to move."""
        return self.batch.to_move(role, slots)

    def set_actions(self, role: str, actions: Action, slots: Slots) -> None:
        """Set the validated actions of `role`. See `Batch.command`."""
        self.detach_descriptions()
        if self.log:
            self.log.record_command(role, actions, slots)
        self.batch.command(role, actions, slots)

    def get_view(self, role: str, kinds: RoleEncoding, slots: Slots, *, counts_as_move: bool = True) -> View:
        """Return the batched view of `role`. Pass `counts_as_move=False` unless the role acts on it."""
        seen = self.batch.view(role, kinds, slots)
        view = self._make_view(role, kinds, slots, seen, counts_as_move) if isinstance(seen, Seen) else seen
        if self.log and counts_as_move:
            self.log.record_view(role, kinds, slots, view, inner=False)
        return view

    def get_inner_view(self, role: str, kinds: RoleEncoding, slots: Slots) -> View:
        """Return a batched view to act on, for a player of the built-in game inside a wrapper."""
        seen = self.batch.view_inner(role, kinds, slots)
        view = self._make_view(role, kinds, slots, seen, counts_as_move=True) if isinstance(seen, Seen) else seen
        if self.log:
            self.log.record_view(role, kinds, slots, view, inner=True)
        return view

    def attach_descriptions(self, view: View, slots: Slots) -> None:
        """Let a batched `view` of `slots` get its text and its action names from the games, if they are read."""
        if isinstance(view, GenericView):
            describe_fn = functools.partial(
                describe_games, self.game, self.batch, view.role, slots, view.action_space, view.action_mask
            )
            if descriptions := view.attach_descriptions(describe_fn):
                self._lazy_fields.add(descriptions)

    def detach_descriptions(self) -> None:
        """Complete the descriptions and snapshots of views that are still referenced, before the games change."""
        while self._lazy_fields:
            self._lazy_fields.pop().detach()

    def advance_games(self, slots: Slots) -> Step:
        """Make one move in `slots`, and add its rewards to `returns`."""
        step = self.batch.advance(slots)
        self._has_ended[step.ended] = True
        self._step_count += 1
        if self.log:
            self.log.record_step(slots, step)
        for role, rewards in step.rewards.items():
            if np.count_nonzero(rewards):
                side_returns = self.returns[self.game.get_side_index(role)]
                previous = side_returns[slots]
                totals = previous + rewards
                # Rewards that cancel, such as 0.1 + 0.2 - 0.3, leave a rounding error that must not decide a game.
                totals[np.abs(totals) < RELATIVE_TOLERANCE * np.abs(previous)] = 0
                side_returns[slots] = totals
        return step

    def _make_view(self, role: str, kinds: RoleEncoding, slots: Slots, seen: Seen, counts_as_move: bool) -> View:
        if role not in self._view_metadata:
            self._view_metadata[role] = ViewMetadata.from_game(
                self.game, self.rules, role, kinds, self.size, GenericSimulation
            )
        role_index = self.game.roles.index(role)
        masks = copy_readonly(seen.action_mask)
        move_counts = self._move_counts[role_index, slots]
        if counts_as_move:
            self._move_counts[role_index, slots] = move_counts + 1
            self._check_masks(role, masks, len(slots))
        infos: list[dict[str, Any]] | None = None
        if seen.info and any(seen.info):
            infos = [strip_objects(info) if info else {} for info in seen.info]
        keys = self._episode_keys[slots] ^ self._redraw_keys[slots]
        uniform_samples = uniform(keys, move_counts * len(self._move_counts) + role_index)
        times = move_counts - self._opening_move_counts[role_index, slots]
        slots = slots.copy()
        seen = Seen(copy_readonly(seen.observation), masks, infos)
        view = GenericView(self._view_metadata[role], seen, slots, times, uniform_samples)
        if kinds != MASK_ONLY_ENCODING and (snapshots := view.attach_snapshots(lambda: self._take_snapshots(slots))):
            self._lazy_fields.add(snapshots)
        return view

    def _take_snapshots(self, slots: Slots) -> Snapshots:
        states = np.array(self.batch.get_state(slots))
        if states.shape[:1] != slots.shape:
            raise ValueError(f"get_state returned shape {states.shape} for {len(slots)} slots: expected one row each")
        states.setflags(write=False)
        return Snapshots(self.game, self.rules, states, self.returns[:, slots], self._has_ended[slots])

    def _check_masks(self, role: str, masks: ActionMask, game_count: int) -> None:
        """Raise ValueError for an invalid mask, so that the game's error does not become a player's forfeit."""
        space = self._view_metadata[role].action_space
        if masks is None or not isinstance(space, Discrete):
            return
        if np.shape(masks) != (game_count, space.n):
            raise ValueError(f"the action mask of {role} should have {space.n} entries in each game")
        if not masks.any(axis=1).all():
            raise ValueError(f"{role} is to move, and its action mask allows nothing")


class GenericSimulation(Simulation):
    """The `Future` of a game that has snapshots."""

    def __init__(self, view: View, copies: int, seeds: int | None) -> None:
        rollout_keys = make_rollout_keys(view.chance, copies, seeds)
        size = len(rollout_keys)
        snapshots = view.get_snapshots().select_games(np.arange(size) // copies)
        game = snapshots.game
        rules = snapshots.rules
        self._tracked_batch = TrackedBatch(
            game, rules, size, restore_batch(game, rules, snapshots.states, rollout_keys)
        )
        self._tracked_batch.resume_games(fold_in(rollout_keys, 0), view.time.repeat(copies), snapshots)
        self._pending_actions: dict[str, tuple[FlatActions, Slots]] = {}
        self._action_codecs = {
            role: make_action_codec(game.get_action_space(rules, role, RoleEncoding())) for role in game.roles
        }
        super().__init__(game, size, dict.fromkeys(game.roles, RoleEncoding()), np.flatnonzero(snapshots.is_terminal))

    def _get_acting_slots(self, role: str) -> Slots:
        return self._tracked_batch.get_acting_slots(role, self._active_slots)

    def _get_view(self, role: str, slots: Slots, encoding: RoleEncoding) -> View:
        return self._tracked_batch.get_view(role, encoding, slots, counts_as_move=False)

    def _set_actions(self, role: str, actions: Action, acting_slots: Slots) -> None:
        codec = self._action_codecs[role]
        flat_actions = codec.parse_batch(actions, len(acting_slots))
        masks = self._tracked_batch.batch.get_action_masks(role, acting_slots)
        if not (is_legal := codec.compute_legality(flat_actions, masks)).all():
            index = is_legal.argmin()
            explanation = codec.explain_illegal_action(flat_actions[index], index_tree(masks, index))
            raise ArenaError(f"{explanation} (in copy {acting_slots[index]})")
        self._pending_actions[role] = (flat_actions, acting_slots)

    def _advance_games(self) -> tuple[Floats, Slots]:
        while self._pending_actions:
            role, (flat_actions, acting_slots) = self._pending_actions.popitem()
            self._tracked_batch.set_actions(
                role, self._action_codecs[role].unflatten_actions(flat_actions), acting_slots
            )
            self._tracked_batch.count_move(role, acting_slots)
        rewards, ended_slots = self._tracked_batch.advance_games(self._active_slots)
        role_rewards = np.zeros((len(self.roles), len(self._active_slots)), np.float32)
        for role, values in rewards.items():
            role_rewards[self.roles.index(role)] = values
        return role_rewards, ended_slots

    def _compute_results(self, ended_slots: Slots) -> NDArray[np.int8]:
        ending = self._tracked_batch.batch.ending(ended_slots)
        return compute_results(compute_ranks(ending, self._tracked_batch.returns[:, ended_slots]))
