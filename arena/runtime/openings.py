"""Fixed sequences of actions from a game's start, and the player that makes them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from arena.errors import ArenaError
from arena.game import Game, Slots
from arena.runtime.action_codecs import DiscreteCodec, FlatActions
from arena.runtime.player import ActionResponse, Player, RoleController
from arena.runtime.pytree import index_tree
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.settings import Settings
from arena.view import View


class Opening(NamedTuple):
    """The moves that lead to one position of a positions file. A ladder stores the fields in this order.

    Attributes:
        line_number: Its line in the file.
        move_count: The number of moves. A move has one action for each role that acts.
        actions: The actions of every move. Simultaneous ones are in the order of `Game.roles`.
    """

    line_number: int
    move_count: int
    actions: tuple[int, ...]


def has_one_opening(openings: Sequence[Opening]) -> bool:
    """Return whether `openings` is empty, or all its items have the same actions."""
    return all(opening.actions == openings[0].actions for opening in openings)


class OpeningPlayer(Player):
    """Makes the moves of one `Opening` in each slot, in every role. Query a move's roles in their order."""

    name = "the opening"

    def __init__(self, game: Game, rules: Settings, slot_count: int) -> None:
        self._game = game
        self._rules = rules
        self._actions: FlatActions = np.zeros(0, np.int64)
        self._next_indices, self._end_indices, self._line_numbers = np.zeros((3, slot_count), np.int64)

    def start_openings(self, slots: Slots, openings: Sequence[Opening]) -> None:
        """Assign an opening to each of `slots`, in place of all earlier ones."""
        action_counts = np.array([len(opening.actions) for opening in openings])
        self._actions = np.fromiter(itertools.chain.from_iterable(opening.actions for opening in openings), np.int64)
        self._end_indices[slots] = action_counts.cumsum()
        self._next_indices[slots] = self._end_indices[slots] - action_counts
        self._line_numbers[slots] = [opening.line_number for opening in openings]

    def create_controller(self, role: str) -> RoleController:
        return _OpeningController(
            self, DiscreteCodec(self._game.get_action_space(self._rules, role, MASK_ONLY_ENCODING))
        )

    def take_actions(self, view: View, codec: DiscreteCodec) -> FlatActions:
        """Return the next action in each game of a batched `view`.

        Raises:
            ArenaError: A game's chance events differ from those under which its opening was legal.
        """
        slots = cast(Slots, view.slot)
        indices = self._next_indices[slots]
        if (is_exhausted := indices >= self._end_indices[slots]).any():
            raise self.make_chance_error(slots[is_exhausted][0], f"it has no action for {view.role}")
        self._next_indices[slots] += 1
        actions: FlatActions = self._actions[indices]
        if not (is_legal := codec.compute_legality(actions, view.action_mask)).all():
            index = is_legal.argmin()
            cause = codec.explain_illegal_action(actions[index], index_tree(view.action_mask, index))
            raise self.make_chance_error(slots[index], cause)
        return actions

    def make_chance_error(self, slot: int, cause: str) -> ArenaError:
        """Return the error for the opening of `slot`, which cannot be played in its round."""
        return ArenaError(
            f"line {self._line_numbers[slot]} of the openings cannot be played in every round, because of the game's "
            f"chance events ({cause}). Remove the line, or use --opening N"
        )


class _OpeningController(RoleController):
    kinds = MASK_ONLY_ENCODING
    skip_validation = True
    action_codec: DiscreteCodec

    def __init__(self, player: OpeningPlayer, codec: DiscreteCodec) -> None:
        self._player = player
        self.action_codec = codec

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        return ActionResponse(self._player.take_actions(view, self.action_codec))
