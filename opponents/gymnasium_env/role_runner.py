"""Steps a batch of games from one decision of the caller's role to its next."""

import copy
import functools
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray

from arena.adapters.batching import ARRAY_SPACES, cast_observation, stack_masks
from arena.chance import derive_key
from arena.envs.support import EnvSupport, Rendering, ResetOptions
from arena.errors import ArenaError
from arena.game import OUTCOMES, Slots
from arena.opponents.opponent_pool import UniformOpponents
from arena.runtime.action_codecs import FREE_BIT, FlatActions, make_action_codec
from arena.runtime.autoreset_batch import AutoResetBatch, StepResult
from arena.runtime.game_probe import make_game_config
from arena.runtime.player import Player
from arena.runtime.pytree import index_tree
from arena.runtime.ranks import compute_results
from arena.type_aliases import ActionMask, Observation
from arena.user_code.tracebacks import wrap_game_errors
from arena.view import RoleEncoding, View

_MAX_SKIPPED_GAMES = 1000  # Consecutive games that end before the caller's first move.
_OUTCOME_NAMES = np.array(OUTCOMES)
_NO_SLOTS = np.zeros(0, np.int64)


class EpisodeEnds(NamedTuple):
    """The caller's episodes that ended in one move. Each field has shape `[episode_count]`."""

    slots: Slots
    truncated: NDArray[np.bool_]
    outcomes: NDArray[np.str_]
    reasons: NDArray[np.object_]


class RoleRunner:
    """A batch of games, each of which waits at the caller's move or at its end.

    Args:
        support: The game, its rules and its environment options.
        role: The caller's role. If `players_by_role` has players for it too, each game draws the caller's side.
        players_by_role: The players of the other roles, from which each game draws one.
        size: The number of games.
        render_mode: One of `support.render_modes`, or None.

    Attributes:
        observations: The caller's latest observations: shape `[size, *space.shape]` for an array space, and otherwise
            an object array of shape `[size]`. After an episode's end, its final observation, if the game gives one.
        masks: The caller's latest action mask in each slot. None until the game gives a mask.
    """

    _batch_type = AutoResetBatch

    def __init__(
        self,
        support: EnvSupport,
        role: str,
        players_by_role: Mapping[str, Sequence[Player]],
        size: int,
        render_mode: str | None,
    ) -> None:
        support.check_render_mode(render_mode)
        if not isinstance(size, int | np.integer) or size < 1:
            raise ArenaError(f"num_envs = {size!r}: should be a positive integer")
        game = support.game
        self.support = support
        self.size = size
        self.render_mode = render_mode
        self._game = game
        self._game_config = make_game_config(game, support.rules, opening=0)
        self._players_by_role = players_by_role
        self._encoding = game.resolve_encoding(support.rules, role)
        self._draws_side = role in players_by_role
        self._caller_roles = [roles[0] for roles in game.sides.values()] if self._draws_side else [role]
        self._role_indices = np.zeros(size, np.int64)  # Into `_caller_roles`.
        spaces: tuple[Space[Any], Space[Any]] = copy.deepcopy(game.spaces(support.rules, role, self._encoding))
        self.observation_space, self.action_space = spaces
        self.action_codec = make_action_codec(self.action_space)
        self.has_array_observations = isinstance(self.observation_space, ARRAY_SPACES)
        self.observations: NDArray[Any] = np.empty(size, object)
        if self.has_array_observations:
            self.observations = np.zeros((size, *(self.observation_space.shape or ())), self.observation_space.dtype)
        self.masks: list[ActionMask] | None = None
        self._rewards = np.zeros(size)  # Not yet returned. Those before the caller's first move go to its first step.
        self._frames: list[list[object]] = [[] for _ in range(size if render_mode else 0)]
        self._records_frames = bool(render_mode) and support.needs_frame_history
        self._batch: AutoResetBatch
        self._opponents: UniformOpponents
        self._has_batch = False  # It is created at the first reset, so that copies of an unseeded env differ.

    def get_role(self, slot: int) -> str:
        return self._caller_roles[int(self._role_indices[slot])]

    def reset(self, seed: int | None, options: ResetOptions | None, generator: np.random.Generator) -> None:
        """Start a new game in every slot. `generator` draws the opponents and the sides."""
        if seed is not None or not self._has_batch:
            key = derive_key("env", secrets.randbits(63) if seed is None else int(seed))
            is_rendered = self.render_mode and self.size == 1
            batch = self._game.open_for_rendering(self.support.rules) if is_rendered else None
            encodings = dict.fromkeys(self._caller_roles, self._encoding)
            self._batch = self._batch_type(self._game_config, self.size, key, encodings, batch=batch)
            self._batch.includes_all_final_views = True
            self._opponents = UniformOpponents(self._batch, self._players_by_role)
            self._has_batch = True
        self.restart_games(self._batch.all_slots, generator, options)

    def restart_games(self, slots: Slots, generator: np.random.Generator, options: ResetOptions | None = None) -> None:
        """Start new games, and play them up to the caller's first move. A game that ends before it is skipped."""
        for _ in range(_MAX_SKIPPED_GAMES):
            self._batch.reset_slots(slots)
            if options:
                self.support.apply_reset_options(self._batch.batch, slots, options)
            self._rewards[slots] = 0
            self._opponents.assign_opponents(slots, generator)
            if self._draws_side:
                self._role_indices[slots] = generator.integers(len(self._caller_roles), size=len(slots))
            if self._records_frames:
                for slot in slots.tolist():
                    self._frames[slot] = [self._batch.batch.draw(slot, picture=False)]
            if not (ends := self._play_to_next_decision(slots, None)):
                return
            slots = ends.slots
        raise ArenaError(f"{self._caller_roles[0]} never gets to move in {self._game.name}")

    def step(self, flat_actions: FlatActions, *, is_in_space: bool = False) -> tuple[NDArray[Any], EpisodeEnds | None]:
        """Apply the caller's actions, and play every game to the caller's next move or to its end.

        Args:
            flat_actions: An action for each slot.
            is_in_space: Whether the actions are known to be in the action space, so that only masks need checking.

        Returns:
            The rewards, shape `[size]`, and the episodes that ended, if any. Their slots await `restart_games`.
        """
        if not self._has_batch:
            raise ArenaError("call reset before step")
        if self.masks or not is_in_space:
            masks = self.stack_masks()
            if not (is_legal := self.action_codec.compute_legality(flat_actions, masks)).all():
                slot = is_legal.argmin()
                raise ArenaError(self.action_codec.explain_illegal_action(flat_actions[slot], index_tree(masks, slot)))
        ends = self._play_to_next_decision(self._batch.all_slots, flat_actions)
        rewards = self._rewards
        self._rewards = np.zeros(self.size)
        return rewards, ends

    def stack_masks(self) -> ActionMask:
        return stack_masks(self.action_space, self.masks) if self.masks else None

    def get_flat_masks(self) -> NDArray[np.bool_]:
        """Return the masks in the format of sb3-contrib's MaskablePPO, shape `[size, choice_count]`."""
        masks = self.action_codec.flatten_masks(self.stack_masks(), self.size)
        choice_count = sum(dimension.count for dimension in self.action_codec.dimensions)
        return np.ones((self.size, choice_count), np.bool_) if masks is None else masks

    def get_view(self, slot: int) -> View:
        if not self._has_batch:
            raise ArenaError("no game has started: call reset first")
        slots = np.array([slot])
        view = self._batch.get_view(self.get_role(slot), self._encoding, slots, counts_as_move=False)
        self._batch.attach_descriptions(view, slots)
        return next(view.split())

    def render(self, slot: int) -> Rendering:
        if not self._has_batch or not self.render_mode:
            raise self.support.make_render_error()
        return self.support.render(self._batch.batch, slot, self._frames[slot], self.render_mode)

    def _play_to_next_decision(self, slots: Slots, flat_actions: FlatActions | None) -> EpisodeEnds | None:
        """Make the caller's moves, if `flat_actions` is given, and play until its next move or each game's end."""
        ends = []
        with wrap_game_errors(self._game):
            if flat_actions is None:
                slots = self._observe_decisions(slots)
            while len(slots):
                self._set_actions(slots, flat_actions)
                flat_actions = None
                result = self._batch.step_without_reset(slots)
                self._add_rewards(slots, result)
                if self._records_frames:
                    self._record_frames(slots)
                if len(result.ended):
                    ends.append(self._observe_ends(result))
                    slots = _exclude_slots(slots, result.ended)
                slots = self._observe_decisions(slots)
        if len(ends) < 2:
            return ends[0] if ends else None
        columns = [np.concatenate(column) for column in zip(*ends, strict=True)]
        order = columns[0].argsort()
        return EpisodeEnds(*(column[order] for column in columns))

    def _record_frames(self, slots: Slots) -> None:
        for slot in slots.tolist():
            self._frames[slot].append(self._batch.batch.draw(slot, picture=False))

    def _get_caller_slots(self, role: str, slots: Slots) -> Slots:
        """Return those of `slots` in which the caller plays `role`."""
        if role not in self._caller_roles:
            return _NO_SLOTS
        return slots[self._role_indices[slots] == self._caller_roles.index(role)] if self._draws_side else slots

    def _set_actions(self, slots: Slots, flat_actions: FlatActions | None) -> None:
        batch = self._batch
        commands: list[Callable[[], None]] = []
        for role in self._game.roles:
            opponent_slots = batch.get_acting_slots(role, slots)
            if flat_actions is not None and len(caller_slots := self._get_caller_slots(role, opponent_slots)):
                role_actions = flat_actions if len(caller_slots) == self.size else flat_actions[caller_slots]
                actions = self.action_codec.unflatten_actions(role_actions)
                commands.append(functools.partial(batch.set_actions, role, actions, caller_slots))
                opponent_slots = _exclude_slots(opponent_slots, caller_slots)
            if len(opponent_slots):
                commands += self._opponents.pools[role].select_actions(role, opponent_slots)
        for command in commands:
            command()

    def _add_rewards(self, slots: Slots, result: StepResult) -> None:
        for role_index, role in enumerate(self._caller_roles):
            if (rewards := result.rewards.get(role)) is None:
                continue
            if self._draws_side:
                rewards = np.where(self._role_indices[slots] == role_index, rewards, 0)
            if len(slots) == self.size:
                self._rewards += rewards
            else:
                self._rewards[slots] += rewards

    def _observe_decisions(self, slots: Slots) -> Slots:
        """Store the caller's view of the games in which it is to move, and return the other slots."""
        for role in self._caller_roles:
            role_slots = self._get_caller_slots(role, slots)
            if len(role_slots) and len(acting_slots := self._batch.get_acting_slots(role, role_slots)):
                self._store_view(acting_slots, self._batch.get_view(role, self._encoding, acting_slots))
                slots = _exclude_slots(slots, acting_slots)
        return slots

    def _observe_ends(self, result: StepResult) -> EpisodeEnds:
        """Store the final views. Where the game gives none, the caller's previous observation remains."""
        truncated = np.zeros(len(result.ended), np.bool_)
        side_results = compute_results(result.ranks)
        results = np.zeros(len(result.ended), np.int64)
        for role_index, role in enumerate(self._caller_roles):
            is_caller = self._role_indices[result.ended] == role_index
            truncated[is_caller] = result.is_truncated(role)[is_caller]
            results[is_caller] = side_results[self._game.get_side_index(role), is_caller]
            if role not in result.final_views:
                continue
            slots, views = result.final_views[role]
            if not self._draws_side:
                self._store_view(slots, views)
                continue
            for slot, view in zip(slots.tolist(), views.split(), strict=True):
                if self._role_indices[slot] == role_index:
                    self._store_view(np.array([slot]), view.as_batch(self._encoding))
        return EpisodeEnds(result.ended, truncated, _OUTCOME_NAMES[results], result.reasons)

    def _store_view(self, slots: Slots, view: View) -> None:
        """Copy a batched view's observations and masks, in the dtypes that Gymnasium requires."""
        observations: Observation = view.observation
        buffer = self.observations
        is_numeric = self.has_array_observations and type(observations) is np.ndarray and observations.dtype != object
        if is_numeric and observations.shape[1:] == buffer.shape[1:]:
            buffer[... if len(slots) == self.size else slots] = observations
        else:
            for index, slot in enumerate(slots.tolist()):
                buffer[slot] = cast_observation(self.observation_space, index_tree(observations, index))
        masks = view.action_mask
        if masks is not None or self.masks:
            self.masks = self.masks or [None] * self.size
            for index, slot in enumerate(slots.tolist()):
                self.masks[slot] = _cast_mask(index_tree(masks, index))


class _LockstepBatch(AutoResetBatch):
    """Keeps no returns, move counts or chance keys, since a lockstep game's own views and results are complete."""

    def start_games(self, slots: Slots, episode_indices: NDArray[np.int64], rng_key: int) -> None:
        self.batch.start(slots, episode_indices, rng_key)

    def get_view(self, role: str, kinds: RoleEncoding, slots: Slots, *, counts_as_move: bool = True) -> View:
        view = self.batch.view(role, kinds, slots)
        assert isinstance(view, View)
        return view


class LockstepRoleRunner(RoleRunner):
    """The same for a game with `EnvSupport.is_lockstep`, whose step is cheaper than the bookkeeping of turns."""

    _batch_type = _LockstepBatch

    def _play_to_next_decision(self, slots: Slots, flat_actions: FlatActions | None) -> EpisodeEnds | None:
        batch = self._batch.batch
        (role,) = self._caller_roles
        if flat_actions is None:
            self.observations[slots] = self.support.observe(batch, role, self._encoding, slots)
            return None
        batch.command(role, flat_actions, slots)
        for opponent_role, pool in self._opponents.pools.items():
            for command in pool.select_actions(opponent_role, slots):
                command()
        rewards, ended_slots = batch.advance(slots)
        self._rewards = rewards[role]
        self.observations = self.support.observe(batch, role, self._encoding, slots)
        if self._records_frames:
            self._record_frames(slots)
        if not len(ended_slots):
            return None
        ending = batch.ending(ended_slots)
        truncated = np.zeros(len(ended_slots), np.bool_) if ending.truncated is None else ending.truncated
        outcomes = _OUTCOME_NAMES[np.asarray(ending.results, np.int64) * self._game.get_result_sign(role)]
        return EpisodeEnds(ended_slots, np.asarray(truncated), outcomes, np.asarray(ending.reasons))


def _exclude_slots(slots: Slots, subset: Slots) -> Slots:
    return _NO_SLOTS if len(subset) == len(slots) else np.delete(slots, slots.searchsorted(subset))


def _cast_mask(mask: ActionMask) -> ActionMask:
    """Return a copy whose arrays are int8, which `Space.sample(mask=...)` requires."""
    if isinstance(mask, dict):
        return {key: _cast_mask(part) for key, part in mask.items()}
    if isinstance(mask, tuple):
        return tuple(map(_cast_mask, mask))
    return None if mask is None else np.where(mask == FREE_BIT, FREE_BIT, mask != 0).astype(np.int8)
