"""A batch of any game in which the caller controls every role. The generic environments are built on it."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray

from arena.envs.arguments import make_seed_key
from arena.errors import ArenaError
from arena.game import Batch, Game, Slots
from arena.runtime.action_codecs import FlatActions, make_action_codec
from arena.runtime.autoreset_batch import AutoResetBatch, StepResult
from arena.runtime.game_probe import make_game_config
from arena.runtime.pytree import index_tree
from arena.settings import Settings
from arena.type_aliases import ActionMask, ArrayTree, Observation
from arena.user_code.tracebacks import wrap_game_errors
from arena.view import View


class GameSpaces:
    """Each role's encoding, spaces and action codec. The spaces are copies, which the caller may seed."""

    def __init__(self, game: Game, rules: Settings) -> None:
        self.encodings = {role: game.resolve_encoding(rules, role) for role in game.roles}
        spaces = {role: copy.deepcopy(game.spaces(rules, role, encoding)) for role, encoding in self.encodings.items()}
        self.observation_spaces: dict[str, Space[Any]] = {role: pair[0] for role, pair in spaces.items()}
        self.action_spaces: dict[str, Space[Any]] = {role: pair[1] for role, pair in spaces.items()}
        self.action_codecs = {role: make_action_codec(space) for role, space in self.action_spaces.items()}


class GameStepper:
    """Games that stay in their final state until `restart_games`. `B` is the number of slots in a call."""

    def __init__(self, game: Game, rules: Settings, size: int, *, is_rendered: bool = False) -> None:
        self.game = game
        self.size = size
        self.spaces = GameSpaces(game, rules)
        self._game_config = make_game_config(game, rules, opening=0)
        self._is_rendered = is_rendered
        self._batch: AutoResetBatch | None = None  # Created at the first reset, so that unseeded copies differ.
        self._is_running = np.zeros(size, np.bool_)
        self._acting_slots: dict[str, Slots] = {}  # By role, until the games change.
        self._masks: dict[str, ActionMask] = {}

    @property
    def batch(self) -> AutoResetBatch:
        if self._batch is None:
            raise ArenaError("no game has started: call reset first")
        return self._batch

    def reset(self, seed: int | None) -> None:
        """Start a game in every slot: the first games of `seed`, or with None the next ones."""
        if seed is not None or self._batch is None:
            rng_key = make_seed_key(seed)
            rules = self._game_config.rules
            batch: Batch | None
            if self._batch:
                self._batch.detach_descriptions()
                batch = self._batch.batch
            else:
                with wrap_game_errors(self.game):
                    batch = self.game.open_for_rendering(rules) if self._is_rendered else None
            self._batch = AutoResetBatch(self._game_config, self.size, rng_key, self.spaces.encodings, batch=batch)
        self.restart_games(self.batch.all_slots)

    def restart_games(self, slots: Slots) -> None:
        self.batch.reset_slots(slots)
        self._is_running[slots] = True
        self._clear_caches()

    def get_acting_slots(self, role: str) -> Slots:
        if role not in self._acting_slots:
            batch = self.batch
            slots = np.flatnonzero(self._is_running)
            with wrap_game_errors(self.game):
                self._acting_slots[role] = batch.get_acting_slots(role, slots) if len(slots) else slots
        return self._acting_slots[role]

    def get_acting_masks(self, role: str) -> ActionMask:
        """Return the game's masks for the slots of `get_acting_slots`, or None if it gives none."""
        if role not in self._masks:
            slots = self.get_acting_slots(role)
            with wrap_game_errors(self.game):
                self._masks[role] = self.batch.batch.get_action_masks(role, slots) if len(slots) else None
        return self._masks[role]

    def get_action_masks(self, role: str) -> ActionMask:
        """Return every slot's mask, with zeros where `role` is not to move. Only a Discrete space always has one."""
        slots = self.get_acting_slots(role)
        masks = self.get_acting_masks(role)
        if not isinstance(space := self.spaces.action_spaces[role], Discrete):
            return scatter_tree(masks, slots, self.size)
        all_masks = np.zeros((self.size, space.n), np.int8)
        all_masks[slots] = 1 if masks is None else masks != 0
        return all_masks

    def get_observations(self, role: str, slots: Slots) -> Observation:
        """Return new arrays with the leading axis `B`. They hold zeros where the game gives `role` no observation."""
        with wrap_game_errors(self.game):
            role_ending = self.batch.batch.get_role_ending(role, slots)
            indices = np.flatnonzero(role_ending.has_observation) if role_ending else np.arange(len(slots))
            if not len(indices):
                return create_empty_array(self.spaces.observation_spaces[role], len(slots))
            observations = self.batch.batch.view(role, self.spaces.encodings[role], slots[indices]).observation
            return scatter_tree(observations, indices, len(slots))

    def get_view(self, role: str) -> View:
        batch = self.batch
        with wrap_game_errors(self.game):
            view = batch.get_view(role, self.spaces.encodings[role], batch.all_slots, counts_as_move=False)
        batch.attach_descriptions(view, batch.all_slots)
        return view

    def check_actions(self, role: str, flat_actions: FlatActions) -> None:
        """Raise ArenaError unless all of `flat_actions`, one for each of `get_acting_slots`, are legal."""
        codec = self.spaces.action_codecs[role]
        masks = self.get_acting_masks(role)
        if not (is_legal := codec.compute_legality(flat_actions, masks)).all():
            index = is_legal.argmin()
            location = f" (in game {self.get_acting_slots(role)[index]})" if self.size > 1 else ""
            explanation = codec.explain_illegal_action(flat_actions[index], index_tree(masks, index))
            raise ArenaError(f"{role}: {explanation}{location}")

    def advance_games(self, actions_by_role: Mapping[str, FlatActions]) -> StepResult:
        """Make a move in every slot, with the checked actions of each role that is to move in any."""
        batch = self.batch
        with wrap_game_errors(self.game):
            for role, flat_actions in actions_by_role.items():
                slots = self.get_acting_slots(role)
                batch.set_actions(role, self.spaces.action_codecs[role].unflatten_actions(flat_actions), slots)
                batch.count_move(role, slots)
        result = batch.step_without_reset(batch.all_slots)
        self._is_running[result.ended] = False
        self._clear_caches()
        return result

    def _clear_caches(self) -> None:
        self._acting_slots.clear()
        self._masks.clear()


def scatter_tree(tree: ArrayTree, indices: NDArray[np.int64], size: int, base: ArrayTree = None) -> ArrayTree:
    """Return new arrays of length `size`, with the rows of `tree` at `indices`, and elsewhere `base` or zeros."""
    if isinstance(tree, Mapping):
        return {key: scatter_tree(part, indices, size, base and base[key]) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return tuple(scatter_tree(part, indices, size, base and base[key]) for key, part in enumerate(tree))
    if tree is None:
        return None
    rows = np.asarray(tree)
    array = np.zeros((size, *rows.shape[1:]), rows.dtype) if base is None else np.array(base)
    array[indices] = rows
    return array
