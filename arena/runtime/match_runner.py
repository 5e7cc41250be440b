"""The game loop: play rounds between players until every game has ended."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from arena.chance import derive_key
from arena.errors import ArenaError, GameAborted
from arena.game import Batch, Slots, Step
from arena.runtime.decision_merger import DecisionMerger
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import GameLog, SharedStateError, choose_recorded_games, retry_sequentially
from arena.runtime.match_result import FORFEIT, Decision, Forfeit, MatchResult, compute_reasons
from arena.runtime.openings import OpeningPlayer
from arena.runtime.player import ActionResponse, Player
from arena.runtime.random_player import make_random_player
from arena.runtime.ranks import compute_ranks, demote_forfeiters, mask_named_results
from arena.runtime.role_binding import RoleBinding, raise_fault
from arena.runtime.tracked_batch import TrackedBatch
from arena.user_code.tracebacks import describe_game_error, wrap_game_errors

SUBSTITUTE_STATE = "forfeited: random plays on"
_MAX_OPENING_DRAWS = 32
_MAX_BOUND_ROTATIONS = 4  # A player may have a process for each side. More rotations than this are bound one at a time.

type _PendingActions = list[tuple[RoleBinding, Slots, ActionResponse]]
"""For each role that acts in this move: its binding, its acting slots, and its player's response."""


def make_rounds_key(seed: int) -> int:
    """Return the RNG key of a tournament's initial states. Round `k` is episode `k` under this key."""
    return derive_key("rounds", seed)


class MatchOptions(TypedDict, total=False):
    """The keyword arguments of `MatchRunner`."""

    games_per_round: int | None
    batch: Batch | None
    forfeit_on_error: bool
    collect_states: bool
    at_once: int | None


class MatchRunner:
    """Plays rounds between one player per entry role. In rotation `r` of a round, player `i` has side `i + r`.

    Iterate over it to play. Slots are grouped by rotation: the first games of some rounds, then their second games, and
    so on.

    Attributes:
        result: Complete once iteration has finished.
        tracked_batch: The running games.
        on_decision: Called with each role's binding, its game indices and its response, before its actions are set.
    """

    on_decision: Callable[[RoleBinding, NDArray[np.int64], ActionResponse], None] | None = None

    def __init__(
        self,
        game_config: GameConfig,
        players: Sequence[Player],
        rng_key: int,
        rounds: Sequence[int],
        *,
        games_per_round: int | None = None,
        batch: Batch | None = None,
        forfeit_on_error: bool = True,
        collect_states: bool = False,
        at_once: int | None = None,
    ) -> None:
        """Open a batch, and bind the players to their roles.

        Args:
            game_config: The game.
            players: One for each of `Game.entry_roles`.
            rng_key: The key of the initial states.
            rounds: The episode index of each round.
            games_per_round: 1, or the number of sides. Defaults to `game_config.games_per_round`.
            batch: The batch to play in. By default a new one is opened.
            forfeit_on_error: Whether a player's fault is a forfeit. Otherwise it is raised as an ArenaError.
            collect_states: Whether to fill `ActionResponse.states`.
            at_once: The maximum number of concurrent games. Defaults to `Game.at_once`.
        """
        self._game_config = game_config
        self._rng_key = rng_key
        self._episode_indices = np.asarray(rounds, np.int64)
        self._forfeit_on_error = forfeit_on_error
        self._collect_states = collect_states
        self._games_per_round = games_per_round or game_config.games_per_round
        game = game_config.game
        self._side_count = game.side_count
        game_count = len(rounds) * self._games_per_round
        max_concurrent_games = 1 if game_config.is_sequential else at_once or game.at_once
        self._players = players
        self._binds_all_rotations = self._games_per_round <= _MAX_BOUND_ROTATIONS
        self._is_single_batch = game_count <= max_concurrent_games and self._binds_all_rotations
        self._slots_per_rotation = min(len(rounds), max_concurrent_games)
        slot_count = self._slots_per_rotation * self._games_per_round
        with wrap_game_errors(game):
            self.tracked_batch = TrackedBatch(game, game_config.rules, slot_count, batch)
        self._game_of_slot = np.zeros(slot_count, np.int64)
        self._rotation_starts = np.arange(self._games_per_round + 1) * self._slots_per_rotation
        rotations = range(self._games_per_round)
        self._bindings = [
            self._bind_players(players, rotation) if self._binds_all_rotations or not rotation else []
            for rotation in rotations
        ]
        # A hang ends the player's process. With one game at a time, no other game loses its state in that process.
        has_clock = any(player.has_clock for player in players)
        self._plays_games_singly = has_clock and not any(player.is_async for player in players)
        self._book_player = OpeningPlayer(game, game_config.rules, slot_count) if game_config.openings else None
        opening_players = [self._book_player or make_random_player(game, game_config.rules)] * len(players)
        self._opening_bindings = [
            self._bind_players(opening_players, rotation) for rotation in rotations if game_config.has_opening
        ]
        self._substitute_by_role: dict[str, RoleBinding] = {}
        self.result = MatchResult(
            ranks=np.ones((self._side_count, game_count), np.int8),
            returns=np.zeros((self._side_count, game_count)),
            reasons=np.empty(game_count, object),
            lengths=np.zeros(game_count, np.int64),
            measures={name: np.full(game_count, np.nan) for name in game.measures},
            forfeits=[],
            decisions=[],
            named=np.zeros(game_count, np.bool_),
        )

    def __iter__(self) -> Iterator[Step | None]:
        """Play every round. Yield None whenever games have started, and a `Step` after each move.

        Raises:
            SharedStateError: Concurrent games may have affected each other. See `retry_sequentially`.
            ArenaError: The game failed, or a player did and `forfeit_on_error` is False.
        """
        round_count = len(self._episode_indices)
        stride = self._slots_per_rotation
        rotations = np.arange(self._games_per_round)[:, None]
        rotation_groups = [rotations] if self._is_single_batch else list(rotations)
        merger = DecisionMerger()
        with wrap_game_errors(self._game_config.game):
            for group_index, group in enumerate(rotation_groups):
                if not self._bindings[group_index]:
                    self._bind_next_rotation(group_index)
                for first_round in range(0, round_count, stride):
                    offsets = np.arange(min(stride, round_count - first_round))
                    slots = (group * stride + offsets).ravel()
                    self._game_of_slot[slots] = (group * round_count + first_round + offsets).ravel()
                    yield from self._play_singly(slots, merger) if self._plays_games_singly else self._play_batch(slots)
        self.result.decisions += merger.list_decisions()

    def _bind_next_rotation(self, rotation: int) -> None:
        """Replace the bindings of the previous rotation, so that each player has the processes of only one side."""
        self._bindings[rotation - 1] = []
        for player in self._players:
            player.stop_processes()
        self._bindings[rotation] = self._bind_players(self._players, rotation)

    def _play_singly(self, slots: Slots, merger: DecisionMerger) -> Iterator[Step | None]:
        """Play the games of `slots` one after another, and move their decisions to `merger`."""
        for game_slots in slots[:, None]:
            yield from self._play_batch(game_slots)
            merger.add_game(self.result.decisions)
            self.result.decisions.clear()

    def _play_batch(self, slots: Slots) -> Iterator[Step | None]:
        """Play concurrent games. Unless the game declares them independent, replay some alone afterwards."""
        games = self.tracked_batch
        decision_count = len(self.result.decisions)
        try:
            for redraws_left in reversed(range(_MAX_OPENING_DRAWS)):
                games.log = self._make_log(slots)
                if (yield from self._play_games(slots, may_redraw=redraws_left > 0)):
                    break
                del self.result.decisions[decision_count:]
        except ArenaError, GameAborted:
            raise
        except Exception as error:
            if not games.log:
                raise
            # Shared state can cause an exception. A fault in the game's rules is raised again in sequential play.
            raise SharedStateError(f"the game {games.game.name} failed: {describe_game_error(error)}") from error
        games.batch.release(slots)
        if games.log:
            games.log.verify_batch()

    def _make_log(self, slots: Slots) -> GameLog | None:
        games = self.tracked_batch
        if len(slots) == 1 or games.game.independent:
            return None
        recorded_slots = slots[choose_recorded_games(len(slots))]
        episode_indices = self._get_episode_indices(recorded_slots)
        return GameLog(games.game, games.rules, games.size, recorded_slots, episode_indices, self._rng_key, {})

    def _get_episode_indices(self, slots: Slots) -> NDArray[np.int64]:
        return self._episode_indices[self._game_of_slot[slots] % len(self._episode_indices)]

    def _bind_players(self, players: Sequence[Player], rotation: int) -> list[RoleBinding]:
        """Bind each role. A player sees slots numbered by its side, so that its views do not depend on its index."""
        game = self._game_config.game
        stride = self._slots_per_rotation if self._games_per_round > 1 else 0
        bindings = []
        for role in game.roles:
            player = players[game.get_player_index(role, rotation)]
            slot_offset = (game.get_side_index(role) - rotation) * stride
            bindings.append(RoleBinding(self.tracked_batch, role, player, slot_offset))
        return bindings

    def _play_games(self, slots: Slots, *, may_redraw: bool) -> Generator[Step | None, None, bool]:
        """Return False if the opening ended a game before any player moved, so that the batch must start again."""
        games = self.tracked_batch
        game_config = self._game_config
        active_slots = slots
        move_count = 0
        opening_lengths = self._start_games(slots)
        max_opening_length = int(opening_lengths.max())
        is_active = np.ones(games.size, np.bool_)
        lengths = np.full(games.size, game_config.max_moves)
        forfeited = np.zeros((self._side_count, games.size), np.bool_)  # By side and slot.
        has_substitutes = False
        yield None
        while len(active_slots) and move_count < game_config.max_moves:
            playing_slots = active_slots
            opening_actions: _PendingActions = []
            if move_count <= max_opening_length:
                games.end_opening(slots[opening_lengths[slots] == move_count])
                in_opening = opening_lengths[active_slots] > move_count
                playing_slots = active_slots[~in_opening]
                opening_actions = self._select_actions(self._opening_bindings, active_slots[in_opening], None)
            pending = self._select_actions(self._bindings, playing_slots, forfeited if has_substitutes else None)
            if [True for _, _, response in pending if response.faults]:
                self._record_forfeits(pending, forfeited)
                pending = self._drop_forfeited_actions(pending, forfeited)
                has_substitutes = not game_config.forfeit_ends_game
                if not has_substitutes:
                    forfeited_slots = active_slots[forfeited[:, active_slots].any(axis=0)]
                    is_active[forfeited_slots] = False
                    lengths[forfeited_slots] = move_count
                    if not len(active_slots := active_slots[is_active[active_slots]]):
                        break
            if has_substitutes:
                pending += self._select_substitute_actions(active_slots, forfeited)
            for index, (binding, acting_slots, response) in enumerate(pending + opening_actions):
                game_indices = acting_slots if self._is_single_batch else self._game_of_slot[acting_slots]
                if not has_substitutes or binding is not self._substitute_by_role.get(binding.role):
                    self.result.decisions.append(
                        Decision(binding.role, game_indices, response.flat_actions, in_opening=index >= len(pending))
                    )
                if self.on_decision:
                    self.on_decision(binding, game_indices, response)
                binding.set_actions(response.flat_actions, acting_slots)
            step = games.advance_games(active_slots)
            move_count += 1
            if len(ended_slots := step.ended):
                is_active[ended_slots] = False
                lengths[ended_slots] = move_count
                active_slots = active_slots[is_active[active_slots]]
                if self._book_player and len(early_slots := ended_slots[opening_lengths[ended_slots] >= move_count]):
                    raise self._book_player.make_chance_error(early_slots[0], "it ends the game")
            in_random_opening = move_count <= game_config.opening
            is_last_opening_move = in_random_opening and (move_count == game_config.opening or not len(active_slots))
            if is_last_opening_move and may_redraw and len(active_slots) < len(slots):
                games.redraw_opening(slots[~is_active[slots]])
                return False
            yield step
        games.end_opening(slots)
        self.result.lengths[self._game_of_slot[slots]] = lengths[slots]
        self._record_endings(slots, is_active[slots], forfeited[:, slots])
        for rotation, rotation_bindings in enumerate(self._bindings):
            for binding in rotation_bindings:
                binding.reset_slots(slots[slots // self._slots_per_rotation == rotation])
        return True

    def _start_games(self, slots: Slots) -> NDArray[np.int64]:
        """Start the games of `slots`, and return each one's number of opening moves, shape `[slot_count]`."""
        episode_indices = self._get_episode_indices(slots)
        self.tracked_batch.start_games(slots, episode_indices, self._rng_key)
        opening_lengths = np.zeros(self.tracked_batch.size, np.int64)
        opening_lengths[slots] = self._game_config.get_opening_lengths(episode_indices)
        if self._book_player:
            self._book_player.start_openings(slots, self._game_config.list_openings(episode_indices))
        return opening_lengths

    def _select_actions(
        self, bindings: list[list[RoleBinding]], active_slots: Slots, forfeited: NDArray[np.bool_] | None
    ) -> _PendingActions:
        """Query every acting role before any action is set, so that no view can reveal a simultaneous action.

        A side is skipped where `forfeited`, shape `[side_count, slot_count]`, is set.
        """
        boundaries = active_slots.searchsorted(self._rotation_starts).tolist()
        get_acting_slots = self.tracked_batch.get_acting_slots
        pending = []
        for rotation, rotation_bindings in enumerate(bindings):
            if not len(slots := active_slots[boundaries[rotation] : boundaries[rotation + 1]]):
                continue
            for binding in rotation_bindings:
                acting_slots = get_acting_slots(binding.role, slots)
                if forfeited is not None:
                    side_index = self._game_config.game.get_side_index(binding.role)
                    acting_slots = acting_slots[~forfeited[side_index, acting_slots]]
                if len(acting_slots):
                    pending.append((binding, acting_slots, binding.select_actions(acting_slots, self._collect_states)))
        return pending

    def _select_substitute_actions(self, active_slots: Slots, forfeited: NDArray[np.bool_]) -> _PendingActions:
        """Return the actions of `random` for every role of the sides that have forfeited."""
        game = self._game_config.game
        pending = []
        for role in game.roles:
            slots = active_slots[forfeited[game.get_side_index(role), active_slots]]
            if len(slots) and len(acting_slots := self.tracked_batch.get_acting_slots(role, slots)):
                if role not in self._substitute_by_role:
                    player = make_random_player(game, self._game_config.rules)
                    self._substitute_by_role[role] = RoleBinding(self.tracked_batch, role, player)
                binding = self._substitute_by_role[role]
                response = binding.select_actions(acting_slots)._replace(states=[SUBSTITUTE_STATE] * len(acting_slots))
                pending.append((binding, acting_slots, response))
        return pending

    def _record_forfeits(self, pending: _PendingActions, forfeited: NDArray[np.bool_]) -> None:
        """Add each fault in `pending` to `result.forfeits`, and set it in `forfeited`."""
        played_on = not self._game_config.forfeit_ends_game
        for binding, acting_slots, response in pending:
            for fault in response.faults:
                if not self._forfeit_on_error:
                    raise_fault(binding.player, fault)
                side_index = self._game_config.game.get_side_index(binding.role)
                slots = acting_slots[fault.game_indices]
                slots = slots[~forfeited[side_index, slots]]  # A side forfeits once, however many of its roles fail.
                forfeited[side_index, slots] = True
                if len(slots):
                    rotation = int(slots[0]) // self._slots_per_rotation
                    player_index = self._game_config.game.get_player_index(binding.role, rotation)
                    game_indices = self._game_of_slot[slots].tolist()
                    forfeit = Forfeit(player_index, game_indices, fault.cause, fault.traceback, played_on)
                    self.result.forfeits.append(forfeit)

    def _drop_forfeited_actions(self, pending: _PendingActions, forfeited: NDArray[np.bool_]) -> _PendingActions:
        """Return `pending` without the actions of sides that forfeited, or of games that a forfeit ended."""
        remaining = []
        for binding, acting_slots, response in pending:
            if self._game_config.forfeit_ends_game:
                is_dropped = forfeited.any(axis=0)
            else:
                is_dropped = forfeited[self._game_config.game.get_side_index(binding.role)]
            if len(indices := np.flatnonzero(~is_dropped[acting_slots])):
                states = [response.states[index] for index in indices.tolist()] if response.states else ()
                remaining_response = ActionResponse(response.flat_actions[indices], (), states)
                remaining.append((binding, acting_slots[indices], remaining_response))
        return remaining

    def _record_endings(self, slots: Slots, hit_move_limit: NDArray[np.bool_], forfeited: NDArray[np.bool_]) -> None:
        """Write these games into `result`. The sides that forfeited a game tie for its last rank."""
        result = self.result
        max_returns = self._game_config.properties.max_returns
        game_indices = self._game_of_slot[slots]
        ending = self.tracked_batch.batch.ending(slots)
        returns = self.tracked_batch.returns[:, slots]
        has_forfeit = forfeited.any(axis=0)
        if self.tracked_batch.log:
            self.tracked_batch.log.record_ending(slots, ending)
        if not np.isfinite(returns).all():
            raise ValueError("it returned a reward that is not a finite number")
        ranks = compute_ranks(ending, returns)
        result.named[game_indices] = mask_named_results(ending, self._side_count, len(slots))
        reasons = compute_reasons(ending, hit_move_limit)
        reasons[has_forfeit] = FORFEIT
        if has_forfeit.any():
            ranks = demote_forfeiters(ranks, forfeited)
            if self._game_config.forfeit_ends_game and max_returns:  # The return of a win, which affects no rank.
                returns = np.where(has_forfeit & ~forfeited, np.array(max_returns)[:, None], returns)
        sides = (np.arange(self._side_count)[:, None] + slots // self._slots_per_rotation) % self._side_count
        result.ranks[:, game_indices] = np.take_along_axis(ranks, sides, axis=0)
        result.returns[:, game_indices] = np.take_along_axis(returns, sides, axis=0)
        result.reasons[game_indices] = reasons
        for name, values in ending.measures.items():
            result.measures[name][game_indices] = np.where(has_forfeit, np.nan, values)


def play_match(
    game_config: GameConfig,
    players: Sequence[Player],
    rng_key: int,
    rounds: Sequence[int],
    **options: Unpack[MatchOptions],
) -> MatchResult:
    """Run a `MatchRunner` with these arguments. If its games share state, play them all again, one at a time."""
    return retry_sequentially(game_config, lambda config: play_once(config, players, rng_key, rounds, **options))


def play_once(
    game_config: GameConfig,
    players: Sequence[Player],
    rng_key: int,
    rounds: Sequence[int],
    **options: Unpack[MatchOptions],
) -> MatchResult:
    """Run a `MatchRunner` with these arguments, and let a `SharedStateError` propagate."""
    runner = MatchRunner(game_config, players, rng_key, rounds, **options)
    for _ in runner:
        pass
    return runner.result
