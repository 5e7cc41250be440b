"""One game as an object with the methods of OpenSpiel's `State`: the result of `View.clone_state`."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from arena.descriptions import list_legal_actions
from arena.errors import ArenaError
from arena.game import Batch, Game
from arena.runtime.action_codecs import FlatActions, make_action_codec
from arena.runtime.describing import describe_game
from arena.runtime.pytree import copy_readonly, index_tree
from arena.runtime.ranks import compute_ranks, compute_scores
from arena.runtime.snapshots import restore_batch
from arena.text_rendering import describe_observation
from arena.type_aliases import Action, Observation
from arena.view import RoleEncoding, Snapshots

SIMULTANEOUS = -2
"""The `current_player` of a state in which several players act, as in OpenSpiel."""
TERMINAL = -4
"""The `current_player` of a game that has ended, as in OpenSpiel."""

_SLOTS = np.zeros(1, np.int64)
_ENCODING = RoleEncoding()


class StateContext:
    """What a state shares with all its clones and descendants: the game, and a slot with a random stream."""

    def __init__(self, snapshots: Snapshots, rng_keys: NDArray[np.uint64]) -> None:
        """`snapshots` has one game, and `rng_keys` has shape `[1]`."""
        game: Game = snapshots.game
        self.game = game
        self.rules = snapshots.rules
        self.side_indices = [game.get_side_index(role) for role in game.roles]
        self.codecs = [make_action_codec(game.get_action_space(self.rules, role, _ENCODING)) for role in game.roles]
        self._batch = restore_batch(game, self.rules, snapshots.states, rng_keys)
        self._restored_states: NDArray[Any] | None = snapshots.states

    def restore_state(self, states: NDArray[Any]) -> Batch:
        """Return the batch, with the snapshot `states`, of shape `[1, ...]`, in its slot. Do not advance it."""
        if states is not self._restored_states:
            self._batch.set_state(_SLOTS, states)
            self._restored_states = states
        return self._batch

    def advance_state(self, returns: Sequence[float]) -> tuple[NDArray[Any], list[float], bool]:
        """Advance the slot. Return its snapshot, each side's `returns` plus its rewards, and whether it has ended."""
        self._restored_states = None
        rewards, ended_slots = self._batch.advance(_SLOTS)
        next_returns = list(returns)
        for role, role_rewards in rewards.items():
            next_returns[self.game.get_side_index(role)] += float(np.ravel(role_rewards)[0])
        states = self._restored_states = np.array(self._batch.get_state(_SLOTS))
        return states, next_returns, bool(len(ended_slots))

    def list_acting_players(self, states: NDArray[Any]) -> list[int]:
        batch = self.restore_state(states)
        return [player for player, role in enumerate(self.game.roles) if len(batch.to_move(role, _SLOTS))]


class GameState:
    """A copy of one game. A player is the index of a role in `Game.roles`.

    There are no chance nodes. A move samples its chance events, anew at each call, from a random stream that is
    unrelated to the real game's.
    """

    __slots__ = ("_context", "_player", "_returns", "_states")

    def __init__(self, context: StateContext, states: NDArray[Any], returns: list[float], is_terminal: bool) -> None:
        """`states` is a snapshot of shape `[1, ...]`, and `returns` has an entry for each side."""
        self._context = context
        self._states = states
        self._returns = returns
        acting_players = [] if is_terminal else context.list_acting_players(states)
        self._player = TERMINAL if is_terminal else acting_players[0] if len(acting_players) == 1 else SIMULTANEOUS

    def current_player(self) -> int:
        """Return the player to move, or -2 if several move at once, or -4 if the game has ended."""
        return self._player

    def is_terminal(self) -> bool:
        return self._player == TERMINAL

    def is_simultaneous_node(self) -> bool:
        return self._player == SIMULTANEOUS

    def is_chance_node(self) -> bool:
        return False

    def num_players(self) -> int:
        return len(self._context.side_indices)

    def legal_actions(self, player: int | None = None) -> list[Any]:
        """Return the legal actions of `player` in ascending order, or none if it is not to move.

        Without `player`, return what `child` takes: the current player's actions, or at a simultaneous move every
        combination, as a tuple with an action for each player and None for one that is not to move.

        Raises:
            ArenaError: The game has no such player, or its action space is not Discrete.
        """
        if player is None and self._player == SIMULTANEOUS:
            actions_by_player = (self.legal_actions(player) or [None] for player in range(self.num_players()))
            return list(itertools.product(*actions_by_player))
        if self._player == TERMINAL:
            return []
        role = self._get_role(player)
        batch = self._context.restore_state(self._states)
        if not len(batch.to_move(role, _SLOTS)):
            return []
        space = self._context.codecs[self._context.game.roles.index(role)].space
        if not isinstance(space, spaces.Discrete):
            raise ArenaError(f"legal_actions needs a Discrete action space, and {role} has {space}")
        return list_legal_actions(space, index_tree(batch.get_action_masks(role, _SLOTS), 0))

    def child(self, action: Action) -> GameState:
        """Return the state after `action`. At a simultaneous move, that is a sequence with an action for each player.

        Raises:
            ArenaError: The game has ended, or an action is illegal.
        """
        if self._player == SIMULTANEOUS:
            return self._make_child(action)
        return self._make_child([action] * self.num_players())

    def apply_action(self, action: Action) -> None:
        """Change this state to `child(action)`."""
        self._assign(self.child(action))

    def apply_actions(self, actions: Sequence[Action]) -> None:
        """Make a move with an action for each player. Those of players that are not to move are ignored."""
        self._assign(self._make_child(actions) if self._player < 0 else self.child(actions[self._player]))

    def clone(self) -> Self:
        state = object.__new__(type(self))
        state._assign(self)
        return state

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.clone()

    def returns(self) -> list[float]:
        """Return the sum of the rewards of each player's side since the start of the game.

        If the game has ended, and names a result that those sums do not give, return that: 1, 0 or -1 for two sides.
        """
        returns = self._returns
        if self._player == TERMINAL:
            ending = self._context.restore_state(self._states).ending(_SLOTS)
            side_returns = np.array(returns)[:, None]
            ranks = compute_ranks(ending, side_returns)
            if (ranks != compute_ranks(type(ending)(), side_returns)).any():
                returns = (2 * compute_scores(ranks)[:, 0] - 1).tolist()
        return [returns[side_index] for side_index in self._context.side_indices]

    def player_return(self, player: int) -> float:
        return self.returns()[player]

    def observation(self, player: int | None = None) -> Observation:
        """Return what `View.observation` would give `player`, by default the current one."""
        seen = self._context.restore_state(self._states).view(self._get_role(player), _ENCODING, _SLOTS)
        return index_tree(copy_readonly(seen.observation), 0)

    def observation_tensor(self, player: int | None = None) -> NDArray[np.float32]:
        """Return `observation(player)` as a flat array."""
        space, _ = self._context.game.spaces(self._context.rules, self._get_role(player), _ENCODING)
        return np.asarray(spaces.flatten(space, self.observation(player)), np.float32)

    def action_to_string(self, *player_and_action: int) -> str:
        """Return the name of a legal action. The arguments are `(action)` or `(player, action)`."""
        *players, action = player_and_action
        batch = self._context.restore_state(self._states)
        description = describe_game(self._context.game, batch, self._get_role(*players), 0, [action])
        return description.action_names.get(action) or str(action)

    def __str__(self) -> str:
        """Return `View.text`, for the current player or else the first."""
        player = max(self._player, 0)
        batch = self._context.restore_state(self._states)
        text = describe_game(self._context.game, batch, self._get_role(player), 0, []).text
        return describe_observation(self.observation(player), is_exact=True) if text is None else text

    def _assign(self, other: GameState) -> None:
        self._context = other._context
        self._states = other._states
        self._returns = other._returns
        self._player = other._player

    def _get_role(self, player: int | None = None) -> str:
        roles = self._context.game.roles
        if player is None and self._player < 0:
            raise ArenaError("no single player is to move in this state, so pass a player's index")
        index = self._player if player is None else player
        if index not in range(len(roles)):
            raise ArenaError(f"player = {index!r}: should be from 0 to {len(roles) - 1}")
        return roles[index]

    def _make_child(self, actions: Sequence[Action]) -> GameState:
        context = self._context
        if self._player == TERMINAL:
            raise ArenaError("the game has ended, so no action is legal")
        if not hasattr(actions, "__len__") or len(actions) != self.num_players():
            raise ArenaError(
                f"a simultaneous move takes an action for each of {self.num_players()} players: {actions!r}"
            )
        batch = context.restore_state(self._states)
        commands = {}
        for player in context.list_acting_players(self._states):
            role = context.game.roles[player]
            codec = context.codecs[player]
            flat_actions: FlatActions = np.array([codec.parse_action(actions[player])], codec.dtype)
            masks = batch.get_action_masks(role, _SLOTS)
            if not codec.compute_legality(flat_actions, masks)[0]:
                raise ArenaError(codec.explain_illegal_action(flat_actions[0], index_tree(masks, 0)))
            commands[role] = codec.unflatten_actions(flat_actions)
        for role, role_actions in commands.items():
            batch.command(role, role_actions, _SLOTS)
        return GameState(context, *context.advance_state(self._returns))
