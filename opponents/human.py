"""A human player, for any game with discrete actions."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from arena.descriptions import Description
from arena.errors import ArenaError
from arena.game import Batch, Frame
from arena.runtime.action_codecs import DiscreteCodec, make_action_codec
from arena.runtime.game_config import GameConfig
from arena.runtime.player import ActionResponse, Player, RoleController
from arena.runtime.recording import draw_for_role
from arena.view import View

HUMAN = "human"


class MovePrompt(NamedTuple):
    """A request for one move.

    Attributes:
        role: The role to move.
        frame: The position as that role may observe it, from `Batch.draw`, or else its observation as text.
        legal: The name of each legal action, or "" if it has none.
        aliases: The action of each other name that may be typed.
    """

    role: str
    frame: object
    legal: Mapping[int, str]
    aliases: Mapping[str, int] = {}


type PromptCallback = Callable[[MovePrompt], int]


class HumanPlayer(Player):
    """Plays the only game of `batch`, by calling `prompt_fn` for each move."""

    name = HUMAN

    def __init__(self, game_config: GameConfig, batch: Batch, prompt_fn: PromptCallback | None) -> None:
        if not prompt_fn:
            raise ArenaError("human is a player in `arena watch` only; from Python, pass `ask` to step_through")
        self._game_config = game_config
        self._batch = batch
        self._prompt_fn = prompt_fn

    def create_controller(self, role: str) -> RoleController:
        return _HumanController(self._game_config, self._batch, self._prompt_fn, role)


class _HumanController(RoleController):
    action_codec: DiscreteCodec

    def __init__(self, game_config: GameConfig, batch: Batch, prompt_fn: PromptCallback, role: str) -> None:
        self._game = game = game_config.game
        self._batch = batch
        self._prompt_fn = prompt_fn
        self._role = role
        self.kinds = game.resolve_encoding(game_config.rules, role, action="discrete")
        action_codec = make_action_codec(game.get_action_space(game_config.rules, role, self.kinds))
        if not isinstance(action_codec, DiscreteCodec):
            raise ArenaError(f"a human needs discrete actions, and {role} acts in {action_codec.space}")
        self.action_codec = action_codec

    def select_actions(self, view: View, collect_states: bool = False) -> ActionResponse:
        (legal_actions,) = view.legal_actions
        description = self._batch.describe(self._role, 0, legal_actions) or Description()
        action_names = {
            action: description.action_names.get(action) or self._batch.name_action(self._role, action, 0)
            for action in legal_actions
        }
        frame = draw_for_role(self._game, self._batch, self._role)
        if isinstance(frame, Frame) and frame.picture is None and not (frame.text or frame.board or frame.cards):
            frame = Frame(view.text[0])
        prompt = MovePrompt(self._role, frame, action_names, description.aliases)
        return ActionResponse(np.array([self._prompt_fn(prompt)]))
