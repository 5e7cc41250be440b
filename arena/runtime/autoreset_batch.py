"""A batch for training, in which a slot starts a new game as soon as its last one ends."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import derive_key, uniform
from arena.errors import ArenaError
from arena.game import Batch, Slots, Step
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import GameLog, SharedStateError, StreamVerifier
from arena.runtime.match_result import compute_reasons
from arena.runtime.random_player import make_random_player
from arena.runtime.ranks import Ranks, compute_ranks, compute_results
from arena.runtime.role_binding import RoleBinding
from arena.runtime.tracked_batch import TrackedBatch
from arena.user_code.tracebacks import wrap_game_errors
from arena.view import RoleEncoding, View

_EPISODE_INDEX_STRIDE = 1 << 32  # Between consecutive episodes of one slot.


class StepResult(NamedTuple):
    """The result of one move of an `AutoResetBatch`."""

    rewards: Mapping[str, Any]
    """By role, the reward in each stepped game."""
    ended: Slots
    ranks: Ranks
    """Shape `[side_count, len(ended)]`."""
    reasons: NDArray[np.object_]
    """Shape `[len(ended)]`, as is `truncated`."""
    truncated: NDArray[np.bool_]
    final_views: Mapping[str, tuple[Slots, View]]
    """By observed role: some of the slots that ended, and their final observations."""
    role_truncated: Mapping[str, NDArray[np.bool_]] = {}
    """By observed role, where an agent can leave before its game ends. See `is_truncated`."""

    @property
    def results(self) -> NDArray[np.int8]:
        """For the first side, +1 if it won alone, 0 if it shared the first rank, else -1. Shape `[len(ended)]`."""
        results: NDArray[np.int8] = compute_results(self.ranks)[0]
        return results

    def is_truncated(self, role: str) -> NDArray[np.bool_]:
        """Return, for each game that ended, whether the role's own episode was truncated and not terminated."""
        return self.role_truncated.get(role, self.truncated)


class AutoResetBatch(TrackedBatch):
    """A `TrackedBatch` that resets finished games. Call `reset_slots(all_slots)` before the first move."""

    includes_all_final_views = False
    """Whether `StepResult.final_views` has every game that ended, and not only those that were truncated."""
    max_opening_moves = 0
    """If positive, every game begins with 0 to this many random moves, in place of the configured opening."""

    def __init__(
        self,
        game_config: GameConfig,
        size: int,
        rng_key: int,
        observed: Mapping[str, RoleEncoding],
        first_episode_index: int = 0,
        batch: Batch | None = None,
    ) -> None:
        """Open the batch.

        Args:
            game_config: The game.
            size: The number of slots.
            rng_key: The key of the initial states.
            observed: The roles that get rewards and final views, with their encodings.
            first_episode_index: The episode index of slot 0, which is non-zero in a shard of a larger batch.
            batch: The batch to play in. By default a new one is opened.

        Raises:
            SharedStateError: `size` exceeds 1, and the game's instances share state.
        """
        if size > 1 and game_config.properties.shares_state:
            raise SharedStateError.from_game(game_config.game)
        is_verified = size > 1 and not game_config.game.independent
        self._verifier = StreamVerifier(game_config, size, rng_key, observed) if is_verified else None
        with wrap_game_errors(game_config.game):
            super().__init__(game_config.game, game_config.rules, size, batch)
        self._is_restorable = game_config.properties.shares_state and game_config.properties.is_reproducible
        self._last_start_count = 0
        self._game_config = game_config
        self._rng_key = rng_key
        self._observed = observed
        self.batch.enable_rewards(observed)
        self._next_episode_indices = first_episode_index + self.all_slots
        self._lengths = np.zeros(size, np.int64)

    @functools.cached_property
    def _opening_bindings(self) -> list[RoleBinding]:
        return [RoleBinding(self, role, make_random_player(self.game, self.rules)) for role in self.game.roles]

    def reset_slots(self, slots: Slots) -> None:
        """Start new games. Every second game of a slot has the random opening, so that training sees both kinds."""
        with wrap_game_errors(self.game):
            while len(slots):
                episode_indices = self._next_episode_indices[slots]
                self.start_games(slots, episode_indices, self._rng_key)
                if self._verifier:
                    self._verifier.start_games(slots, episode_indices)
                    self.log = self._verifier.log
                elif self._is_restorable:
                    self.log = GameLog(self.game, self.rules, 1, slots, episode_indices, self._rng_key, self._observed)
                    self._last_start_count = TrackedBatch.start_count
                self._next_episode_indices[slots] += _EPISODE_INDEX_STRIDE
                self._lengths[slots] = 0
                if self.max_opening_moves:
                    fractions = uniform(derive_key("opening", self._rng_key), episode_indices)
                    move_counts = (fractions * (self.max_opening_moves + 1)).astype(np.int64)
                elif self._game_config.opening:
                    move_counts = episode_indices // _EPISODE_INDEX_STRIDE % 2 * self._game_config.opening
                else:
                    break
                slots = self._play_opening(slots[move_counts > 0], move_counts[move_counts > 0])

    def get_acting_slots(self, role: str, slots: Slots) -> Slots:
        self._restore_shared_state()
        return super().get_acting_slots(role, slots)

    def get_view(self, role: str, kinds: RoleEncoding, slots: Slots, *, counts_as_move: bool = True) -> View:
        self._restore_shared_state()
        return super().get_view(role, kinds, slots, counts_as_move=counts_as_move)

    def advance_games(self, slots: Slots) -> Step:
        self._restore_shared_state()
        return super().advance_games(slots)

    def _restore_shared_state(self) -> None:
        """Replay the current game if another instance, such as an evaluation's, has overwritten its state."""
        if self._is_restorable and self.log and self._last_start_count != TrackedBatch.start_count:
            TrackedBatch.start_count += 1
            self._last_start_count = TrackedBatch.start_count
            if self.log.replay(0, self.batch):
                raise ArenaError(
                    f"instances of {self.game.name} share mutable state that reset does not restore. "
                    "Keep the state and a seeded random generator on the instance"
                )

    def step_games(self, slots: Slots, before_restart: Callable[[StepResult], None] | None = None) -> StepResult:
        """Advance `slots`, call `before_restart` with the result, and then reset the games that ended."""
        result = self.step_without_reset(slots, before_restart)
        self.reset_slots(result.ended)
        return result

    def step_without_reset(
        self, slots: Slots, before_restart: Callable[[StepResult], None] | None = None
    ) -> StepResult:
        """Advance `slots`. Games that end stay in their final state until `reset_slots`."""
        with wrap_game_errors(self.game):
            rewards, ended = self.advance_games(slots)
            self._lengths[slots] += 1
            if self._lengths.max() >= self._game_config.max_moves:
                game_ended_slots = ended
                ended = np.union1d(ended, np.flatnonzero(self._lengths >= self._game_config.max_moves))
                result = self._finish_step(rewards, ended, ~np.isin(ended, game_ended_slots), before_restart)
            else:
                result = self._finish_step(
                    rewards, np.asarray(ended, np.int64), np.zeros(len(ended), np.bool_), before_restart
                )
        return result

    def _finish_step(
        self,
        rewards: Mapping[str, Any],
        ended: Slots,
        hit_move_limit: NDArray[np.bool_],
        before_restart: Callable[[StepResult], None] | None,
    ) -> StepResult:
        result = StepResult(
            rewards, ended, np.zeros((len(self.returns), 0), np.int8), np.zeros(0, object), hit_move_limit, {}
        )
        if len(ended):
            ending = self.batch.ending(ended)
            if self.log:
                self.log.record_ending(ended, ending)
            reasons = compute_reasons(ending, hit_move_limit)
            truncated = hit_move_limit if ending.truncated is None else hit_move_limit | ending.truncated
            final_views = {}
            role_truncated = {}
            for role, kinds in self._observed.items():
                needs_view = truncated | self.includes_all_final_views
                if role_ending := self.batch.get_role_ending(role, ended):
                    role_truncated[role] = role_ending.truncated
                    needs_view = role_ending.has_observation & (
                        truncated & role_ending.truncated | self.includes_all_final_views
                    )
                if len(view_slots := ended[needs_view]):
                    final_views[role] = view_slots, self.get_view(role, kinds, view_slots, counts_as_move=False)
            ranks = compute_ranks(ending, self.returns[:, ended])
            result = StepResult(rewards, ended, ranks, reasons, truncated, final_views, role_truncated)
        if self._verifier:
            self._verifier.verify_move(ended)
        if before_restart:
            before_restart(result)
        return result

    def _play_opening(self, slots: Slots, move_counts: NDArray[np.int64]) -> Slots:
        """Play `move_counts` random moves in `slots`, and return those whose games ended during them."""
        has_ended = np.zeros(self.size, np.bool_)
        for move_index in range(move_counts.max(initial=0)):
            if not len(active_slots := slots[(move_counts > move_index) & ~has_ended[slots]]):
                break
            acting_roles = [
                (binding, acting_slots)
                for binding in self._opening_bindings
                if len(acting_slots := self.get_acting_slots(binding.role, active_slots))
            ]
            responses = [binding.select_actions(acting_slots) for binding, acting_slots in acting_roles]
            for (binding, acting_slots), response in zip(acting_roles, responses, strict=True):
                binding.set_actions(response.flat_actions, acting_slots)
            has_ended[np.asarray(self.advance_games(active_slots).ended, np.int64)] = True
        self.end_opening(slots)
        return slots[has_ended[slots]]
