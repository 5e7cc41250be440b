"""An OpenSpiel game as a `Game`. A role observes its information state, if the game provides one."""

import dataclasses
import functools
import importlib
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyspiel
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pyspiel import GameType

from arena.adapters.game_summaries import append_rules_summary
from arena.adapters.openspiel_frames import draw_state, list_move_aliases
from arena.adapters.side_grouping import group_agents
from arena.chance import derive_key, draw_seeds
from arena.descriptions import Description
from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.game import Batch, DeclaredProperties, Frame, Game, Seen, Slots, Step
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.runtime.view import GenericView, ViewMetadata
from arena.settings import KeywordSettings, Settings
from arena.type_aliases import Action
from arena.view import RoleEncoding, View

OPENSPIEL_PREFIX = "openspiel/"
STATE_ENCODING = RoleEncoding(observation="states")
"""The encoding of a built-in search player, whose observation is the list of `pyspiel.State` objects."""

_CHANCE = int(pyspiel.PlayerId.CHANCE)
_SIMULTANEOUS = int(pyspiel.PlayerId.SIMULTANEOUS)
_TERMINAL = int(pyspiel.PlayerId.TERMINAL)
_SEED_PARAMETERS = {"add_noise": "seed"}  # By game. Every other game that samples its own chance has `rng_seed`.
_MAX_ERROR_LENGTH = 300


class OpenSpielGame(Game):
    """An OpenSpiel game.

    Args:
        spec: `openspiel/` followed by OpenSpiel's game string.
        settings: Game parameters, which override those in `spec`.
        sides: The value of `--sides`, or None for a side for each player.

    Attributes:
        spiel: The `pyspiel.Game`.
        player_indices: By role, OpenSpiel's index of that player.
        read_tensor: Returns a player's information-state tensor, else its observation tensor. None if neither exists.
        read_text: The same for strings.

    Raises:
        ArenaError: The game or a parameter is unknown, or the game has one player or no observation.
    """

    rules = KeywordSettings
    independent = True
    has_state_objects = True

    def __init__(self, spec: str, settings: Mapping[str, object], sides: str | None = None) -> None:
        self.spiel = _load_spiel_game(spec[len(OPENSPIEL_PREFIX) :], settings)
        game_type = self.spiel.get_type()
        self._settings = dict(settings)
        self.name = spec
        self.summary = append_rules_summary(f"{game_type.long_name}, from OpenSpiel.", game_type.short_name)
        player_count = self.spiel.num_players()
        if game_type.dynamics == GameType.Dynamics.MEAN_FIELD:
            raise ArenaError(f"{spec} is a mean-field game, which has populations and no players")
        if player_count < 2:
            can_set_players = "players" in game_type.parameter_specification and settings.get("players", 1) == 1
            hint = ": try --set players=2" if can_set_players else ""
            raise ArenaError(f"{spec} has one player, and a game needs at least two sides{hint}")
        self.player_indices = {f"player_{index}": index for index in range(player_count)}
        groups = group_agents(spec, list(self.player_indices), sides)
        self.sides = dict(sorted(groups.items(), key=lambda item: min(map(self.player_indices.__getitem__, item[1]))))
        self._parameters = {**self.spiel.get_parameters(), "name": game_type.short_name}
        self._has_internal_rng = _reseed_parameters(self._parameters, 0) != _reseed_parameters(self._parameters, 1)
        self.perfect_information = game_type.information == GameType.Information.PERFECT_INFORMATION
        is_sequential = game_type.dynamics == GameType.Dynamics.SEQUENTIAL
        has_only_terminal_rewards = game_type.reward_model == GameType.RewardModel.TERMINAL
        self.uses_openspiel_mcts = self.perfect_information and is_sequential and has_only_terminal_rewards
        self.read_tensor: Callable[[pyspiel.State, int], list[float]] | None = None
        self.read_text: Callable[[pyspiel.State, int], str] | None = None
        observation_space: Space[Any] = spaces.Text(1 << 20, min_length=0, charset=string.printable)
        for representation in ("observation", "information_state"):  # The last one that exists is used.
            if getattr(game_type, f"provides_{representation}_tensor"):
                self.read_tensor = getattr(pyspiel.State, f"{representation}_tensor")
                tensor_size = getattr(self.spiel, f"{representation}_tensor_size")()
                self.tensor_shape = tuple(getattr(self.spiel, f"{representation}_tensor_shape")())
                observation_space = spaces.Box(-np.inf, np.inf, (tensor_size,), np.float32)
            if getattr(game_type, f"provides_{representation}_string"):
                self.read_text = getattr(pyspiel.State, f"{representation}_string")
        if not self.read_tensor and not self.read_text:
            if not hasattr(self.spiel, "make_py_observer"):
                raise ArenaError(f"{spec} gives its players neither an information state nor an observation")
            self.read_text = pyspiel.State.observation_string  # A Python game's observer, which its type omits.
        self._spaces = observation_space, spaces.Discrete(self.spiel.num_distinct_actions())

    def configure(self, settings: Mapping[str, object]) -> KeywordSettings:
        return KeywordSettings.from_mapping(self._settings)

    def spaces(self, rules: Settings, role: str, kinds: RoleEncoding) -> tuple[Space[Any], Space[Any]]:
        return self._spaces

    def open(self, rules: Settings, size: int) -> Batch:
        return OpenSpielBatch(self, size)

    def make_initial_state(self, seed: int) -> pyspiel.State:
        """Return a new state. A game that samples its own chance is reloaded, since its states share a generator."""
        if not self._has_internal_rng:
            return self.spiel.new_initial_state()
        parameters = _reseed_parameters(self._parameters, seed)
        return pyspiel.load_game(parameters.pop("name"), parameters).new_initial_state()

    def get_snapshot_error(self) -> str:
        if not self.perfect_information:
            return self.format_snapshot_error("it has hidden information, which a copy would reveal")
        if self._has_internal_rng or self.spiel.get_type().chance_mode == GameType.ChanceMode.SAMPLED_STOCHASTIC:
            return self.format_snapshot_error("it samples its own chance events, which a copy would reveal")
        return ""

    def serialize_states(self, states: NDArray[np.object_]) -> list[str]:
        return [state.serialize() for state in states]

    def deserialize_states(self, serialized_states: list[str]) -> NDArray[np.object_]:
        return np.fromiter(map(self.spiel.deserialize_state, serialized_states), object)

    def get_declared_properties(self, rules: Settings) -> DeclaredProperties:
        game_type = self.spiel.get_type()
        min_return = self.spiel.min_utility()
        max_return = self.spiel.max_utility()
        is_bounded = np.isfinite([min_return, max_return]).all()
        is_deterministic = game_type.chance_mode == GameType.ChanceMode.DETERMINISTIC and not self._has_internal_rng
        return DeclaredProperties(
            scored_by=None if game_type.utility == GameType.Utility.ZERO_SUM else "return",
            depends_on_seed=False if is_deterministic else None,
            is_reproducible=True if is_deterministic else None,
            min_returns=tuple(min_return * len(roles) for roles in self.sides.values()) if is_bounded else None,
            max_returns=tuple(max_return * len(roles) for roles in self.sides.values()) if is_bounded else None,
        )

    def list_settings(self) -> dict[str, object]:
        return dict(self.spiel.get_type().parameter_specification)


def _reseed_parameters(parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
    """Return a game's parameters with its generator's seed, and those of the games that it wraps, drawn from `seed`."""
    reseeded = {
        key: _reseed_parameters(value, seed) if isinstance(value, dict) else value for key, value in parameters.items()
    }
    name = parameters.get("name", "")
    key = _SEED_PARAMETERS.get(name, "rng_seed")
    if key in _list_parameters(name):
        reseeded[key] = derive_key(name, parameters.get(key), seed) >> 33  # 30 bits: some games increment it.
    return reseeded


@functools.cache
def _list_parameters(game_name: str) -> frozenset[str]:
    game_types = (game_type for game_type in pyspiel.registered_games() if game_type.short_name == game_name)
    return frozenset(key for game_type in game_types for key in game_type.parameter_specification)


def _load_spiel_game(game_string: str, settings: Mapping[str, object]) -> pyspiel.Game:
    """Load a game. Names and types are checked first, since OpenSpiel prints its errors as well as raising them."""
    name = game_string.partition("(")[0].strip().lower()
    if name not in pyspiel.registered_names() or "python_" in f"{game_string}{settings}":
        importlib.import_module("open_spiel.python.games")  # This registers them, in about 0.3 seconds.
    game_types = {game_type.short_name: game_type for game_type in pyspiel.registered_games()}
    if name not in game_types:
        raise make_unknown_name_error("OpenSpiel game", name, game_types)
    defaults = game_types[name].parameter_specification
    raise_if_errors(make_unknown_name_error("setting", key, defaults) for key in settings if key not in defaults)
    overrides = {
        key: float(value) if isinstance(defaults[key], float) and type(value) is int else value
        for key, value in settings.items()
    }
    raise_if_errors(
        f"{key} = {value!r}: should have the type of its default, {defaults[key]!r}"
        for key, value in overrides.items()
        if type(defaults[key]) in (bool, int, float, str) and type(value) is not type(defaults[key])
    )
    parameters = pyspiel.game_parameters_from_string(game_string) if "(" in game_string else {}
    parameters.pop("name", None)
    try:
        return pyspiel.load_game(name, parameters | overrides)
    except (pyspiel.SpielError, IndexError) as error:
        message = " ".join(str(error).split())[:_MAX_ERROR_LENGTH]
        raise ArenaError(f"{OPENSPIEL_PREFIX}{name} does not load: {message}") from None


class OpenSpielBatch(Batch):
    """A list of `pyspiel.State` objects. Chance nodes are resolved as soon as they are reached.

    A snapshot is the state itself, which its slot clones before the next move.
    """

    def __init__(self, game: OpenSpielGame, size: int) -> None:
        self._game = game
        self._player_indices = game.player_indices
        self._action_count = game.spiel.num_distinct_actions()
        self._states: list[pyspiel.State] = [None] * size
        self._rng_states = [0] * size
        self._current_players = np.zeros(size, np.int64)
        self._actions = np.zeros((size, len(game.roles)), np.int64)
        self._returns = np.zeros((size, len(game.roles)))
        self._is_snapshot = np.zeros(size, np.bool_)
        self._has_intermediate_rewards = game.spiel.get_type().reward_model == GameType.RewardModel.REWARDS

    def start(self, slots: Slots, numbers: NDArray[np.int64], key: int) -> None:
        self._returns[slots] = 0
        self._actions[slots] = pyspiel.INVALID_ACTION
        seed_halves = zip(draw_seeds(key, numbers), draw_seeds(derive_key(key), numbers), strict=True)
        for slot, (high_bits, low_bits) in zip(slots.tolist(), seed_halves, strict=True):
            self._rng_states[slot] = high_bits << 31 | low_bits
            self._states[slot] = self._game.make_initial_state(self._rng_states[slot])
            self._current_players[slot] = self._resolve_chance_nodes(slot)

    def get_state(self, slots: Slots) -> NDArray[np.object_]:
        self._is_snapshot[slots] = True
        return np.fromiter(map(self._states.__getitem__, slots.tolist()), object, len(slots))

    def set_state(self, slots: Slots, states: NDArray[np.object_]) -> None:
        self._is_snapshot[slots] = True
        self._actions[slots] = pyspiel.INVALID_ACTION
        self._current_players[slots] = [state.current_player() for state in states]
        self._returns[slots] = 0
        has_returns = self._has_intermediate_rewards | (self._current_players[slots] == _TERMINAL)
        for slot, state in zip(slots[has_returns].tolist(), states[has_returns], strict=True):
            self._returns[slot] = state.returns()
        for slot, state in zip(slots.tolist(), states, strict=True):
            self._states[slot] = state

    def to_move(self, role: str, slots: Slots) -> Slots:
        player = self._player_indices[role]
        current_players = self._current_players[slots]
        is_acting = current_players == player
        for index in np.flatnonzero(current_players == _SIMULTANEOUS):
            is_acting[index] = bool(self._states[slots[index]].legal_actions(player))
        acting_slots: Slots = slots[is_acting]
        return acting_slots

    def get_action_masks(self, role: str, slots: Slots) -> NDArray[np.int8]:
        player = self._player_indices[role]
        legal_actions = [self._states[slot].legal_actions(player) for slot in slots.tolist()]
        masks = np.zeros((len(slots), self._action_count), np.int8)
        rows = np.arange(len(slots)).repeat(list(map(len, legal_actions)))
        columns = [action for slot_actions in legal_actions for action in slot_actions]
        try:
            masks[rows, columns] = 1
        except IndexError:
            raise ValueError(
                f"legal_actions() has {max(columns)}, but num_distinct_actions() is {self._action_count}"
            ) from None
        return masks

    def view(self, role: str, kinds: RoleEncoding, slots: Slots) -> Seen | View:
        game = self._game
        player = self._player_indices[role]
        states = [self._states[slot] for slot in slots.tolist()]
        masks = self.get_action_masks(role, slots)
        if kinds == MASK_ONLY_ENCODING:
            return Seen(None, masks)
        if kinds == STATE_ENCODING:
            keys = np.array([derive_key(self._rng_states[slot], self._states[slot].history()) for slot in slots])
            metadata = ViewMetadata.from_game(game, game.configure({}), role, kinds, len(self._states))
            return GenericView(metadata, Seen(states, masks), slots, np.zeros_like(slots), keys * 2.0**-63)
        texts = [game.read_text(state, player) for state in states] if game.read_text else []
        infos = [{"text": text} for text in texts]
        if not game.read_tensor:
            return Seen(np.array(texts), masks, infos)
        observations = np.array([game.read_tensor(state, player) for state in states], np.float32)
        return Seen(observations, masks, infos)

    def command(self, role: str, actions: NDArray[np.int64], slots: Slots) -> None:
        self._actions[slots, self._player_indices[role]] = actions

    def advance(self, slots: Slots) -> Step:
        previous_returns = self._returns[slots]
        for slot in slots[self._is_snapshot[slots]].tolist():
            self._states[slot] = self._states[slot].clone()
        self._is_snapshot[slots] = False
        next_players = []
        for slot, player, actions in zip(
            slots.tolist(), self._current_players[slots].tolist(), self._actions[slots].tolist(), strict=True
        ):
            state = self._states[slot]
            if player >= 0:
                state.apply_action(actions[player])
            elif player != _TERMINAL:
                state.apply_actions(actions)
            next_player = self._resolve_chance_nodes(slot)
            next_players.append(next_player)
            if next_player == _TERMINAL or self._has_intermediate_rewards:
                self._returns[slot] = state.returns()
        self._current_players[slots] = next_players
        self._actions[slots] = pyspiel.INVALID_ACTION
        rewards = dict(zip(self._player_indices, (self._returns[slots] - previous_returns).T, strict=True))
        return Step(rewards, slots[self._current_players[slots] == _TERMINAL])

    def draw(self, slot: int, *, picture: bool, role: str | None = None) -> Frame:
        game = self._game
        state = self._states[slot]
        if role is None or game.perfect_information:
            viewer = None
            text = str(state).rstrip()
        else:
            viewer = self._player_indices[role]
            has_observation = game.spiel.get_type().provides_observation_string
            read_text = pyspiel.State.observation_string if has_observation else game.read_text
            text = read_text(state, viewer) if read_text else ""
        frame = draw_state(state, text, viewer)
        if not frame.cards:
            return frame
        hands = [frame.cards.hands[self._player_indices[hand_role]] for hand_role in game.roles]
        return frame._replace(cards=dataclasses.replace(frame.cards, hands=hands))

    def name_action(self, role: str, action: Action, slot: int) -> str:
        return str(self._states[slot].action_to_string(self._player_indices[role], int(action)))

    def describe(self, role: str, slot: int, legal_actions: Sequence[int]) -> Description:
        game = self._game
        state = self._states[slot]
        game_type = game.spiel.get_type()
        read_text = pyspiel.State.observation_string if game_type.provides_observation_string else game.read_text
        text = None
        if read_text:
            text = read_text(state, self._player_indices[role])
        elif game.perfect_information:
            text = str(state)
        names = {action: self.name_action(role, action, slot) for action in legal_actions}
        return Description(text, names, list_move_aliases(state, names))

    def _resolve_chance_nodes(self, slot: int) -> int:
        """Sample chance outcomes until the state is not a chance node, and return its current player."""
        state = self._states[slot]
        while (player := state.current_player()) == _CHANCE:
            # Knuth's 64-bit LCG. A NumPy generator for each game would cost more than the game itself.
            rng_state = (self._rng_states[slot] * 6364136223846793005 + 1442695040888963407) % 2**64
            self._rng_states[slot] = rng_state
            sample = (rng_state >> 11) * 2.0**-53
            for action, probability in state.chance_outcomes():  # noqa: B007 - the last is taken after a rounding error
                sample -= probability
                if sample < 0:
                    break
            state.apply_action(action)
        return int(player)
