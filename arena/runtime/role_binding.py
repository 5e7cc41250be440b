"""Connects a player to one role of a batch, and validates its actions."""

from typing import NoReturn

import numpy as np

from arena.errors import ArenaError
from arena.game import Slots
from arena.runtime.action_codecs import FlatActions
from arena.runtime.describing import DESCRIPTION_FAILURE
from arena.runtime.move_log import LoggingController
from arena.runtime.player import ActionResponse, Player, PlayerFault
from arena.runtime.pytree import index_tree
from arena.runtime.snapshots import SNAPSHOT_FAILURE
from arena.runtime.tracked_batch import TrackedBatch
from arena.runtime.view import GenericView
from arena.view import View


class RoleBinding:
    """One player in one role of a `TrackedBatch`."""

    def __init__(self, tracked_batch: TrackedBatch, role: str, player: Player, slot_offset: int = 0) -> None:
        """Create the controller. A player in another process sees each slot plus `slot_offset`."""
        self.tracked_batch = tracked_batch
        self.role = role
        self.player = player
        self.controller = player.create_controller(role)
        self.controller.slot_offset = slot_offset
        self.controller.batch_id = id(tracked_batch)
        if isinstance(self.controller, LoggingController):
            self.controller.locate_games = tracked_batch.locate_games
        inner = tracked_batch.game.inner
        self._plays_inner_game = inner is not None and player.is_loaded_for(inner[0])

    def select_actions(self, slots: Slots, collect_states: bool = False) -> ActionResponse:
        """Return the player's actions in `slots`. An illegal action is reported as a fault."""
        groups = (
            (slots,) if self._plays_inner_game else self.tracked_batch.batch.group_by_view(self.controller.kinds, slots)
        )
        if size := self.controller.max_call_size:
            groups = [group[start : start + size] for group in groups for start in range(0, len(group), size)]
        if len(groups) == 1:
            return self._select_group_actions(slots, collect_states)
        responses = [self._select_group_actions(group, collect_states) for group in groups]
        order = np.concatenate(groups).argsort()
        faults = []
        states: list[str] = []
        for group, response in zip(groups, responses, strict=True):
            indices = slots.searchsorted(group)
            faults += [fault._replace(game_indices=indices[fault.game_indices].tolist()) for fault in response.faults]
            states += response.states or [""] * len(group)
        flat_actions = np.concatenate([response.flat_actions for response in responses])[order]
        return ActionResponse(
            flat_actions, faults, [states[index] for index in order.tolist()] if collect_states else ()
        )

    def _select_group_actions(self, slots: Slots, collect_states: bool) -> ActionResponse:
        controller = self.controller
        get_view = self.tracked_batch.get_inner_view if self._plays_inner_game else self.tracked_batch.get_view
        view = get_view(self.role, controller.kinds, slots)
        if controller.skip_validation:
            return controller.select_actions(view, collect_states)
        self.tracked_batch.attach_descriptions(view, slots)
        response = controller.select_actions(view, collect_states)
        is_legal = controller.action_codec.compute_legality(response.flat_actions, masks := view.action_mask)
        for fault in response.faults:
            is_legal[fault.game_indices] = True
            if DESCRIPTION_FAILURE in fault.cause:
                _raise_description_error(view)
            if SNAPSHOT_FAILURE in fault.cause:
                _raise_snapshot_error(view)
        if is_legal.all():
            return response
        location = f" ({controller.source_location})" if controller.source_location else ""
        illegal_faults = [
            PlayerFault(
                [index],
                controller.action_codec.explain_illegal_action(response.flat_actions[index], index_tree(masks, index))
                + location,
            )
            for index in np.flatnonzero(~is_legal).tolist()
        ]
        return response._replace(faults=[*response.faults, *illegal_faults])

    def set_actions(self, flat_actions: FlatActions, slots: Slots) -> None:
        """Set the role's validated actions for the next move."""
        self.tracked_batch.set_actions(self.role, self.controller.action_codec.unflatten_actions(flat_actions), slots)

    def select_and_set_actions(self, slots: Slots) -> None:
        """Select and set the actions in `slots`. Raise ArenaError for a fault, in place of a forfeit."""
        flat_actions, faults, _ = self.select_actions(slots)
        if faults:
            raise_fault(self.player, faults[0])
        self.set_actions(flat_actions, slots)

    def reset_slots(self, slots: Slots) -> None:
        """Discard the player's state for the games in `slots`, which have ended."""
        self.controller.reset_slots(slots)
        self.tracked_batch.detach_descriptions()


def _raise_description_error(view: View) -> None:
    """Raise ArenaError if the game fails to describe a game of `view`. That is no player's forfeit."""
    for game_view in view.split():
        if error := game_view.get_description().error:
            raise ArenaError(error)


def _raise_snapshot_error(view: View) -> None:
    """Raise ArenaError if the game fails to take the snapshots of `view`. That is no player's forfeit."""
    if isinstance(view, GenericView) and SNAPSHOT_FAILURE in (error := view.pack_snapshots().error):
        raise ArenaError(error)


def raise_fault(player: Player, fault: PlayerFault) -> NoReturn:
    """Raise `fault` as an ArenaError that names `player`."""
    raise ArenaError(f"{player.name} failed: {fault.cause}") from fault.error
