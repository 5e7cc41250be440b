"""Play the lines of a positions file, to convert their names to actions and to check that each is legal."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from arena.chance import preserve_global_rng
from arena.errors import ArenaError, raise_if_errors
from arena.game import Slots
from arena.runtime.action_codecs import DiscreteCodec
from arena.runtime.describing import describe_games
from arena.runtime.game_config import GameConfig
from arena.runtime.named_actions import ActionNameError, find_named_action
from arena.runtime.openings import Opening, OpeningPlayer
from arena.runtime.position_file import PositionLine, read_position_lines
from arena.runtime.pytree import index_tree
from arena.runtime.random_player import MASK_ONLY_ENCODING
from arena.runtime.role_binding import RoleBinding
from arena.runtime.tracked_batch import TrackedBatch
from arena.type_aliases import ActionMask
from arena.user_code.tracebacks import wrap_game_errors

_MAX_REPORTED_LINES = 5
_MIN_CHANCE_TRIAL_ROUNDS = 256
_NAME = np.iinfo(np.int64).min  # In place of the number of a token that is not one.


class Position(NamedTuple):
    """A line of a positions file with its acceptable actions.

    Attributes:
        episode_index: The round whose chance events it has.
        role: The role whose action is tested.
    """

    opening: Opening
    episode_index: int
    role: str
    acceptable_actions: tuple[int, ...]


def read_openings(path: Path, game_config: GameConfig, rng_key: int) -> tuple[Opening, ...]:
    """Return the openings of a positions file. Acceptable actions are ignored.

    Args:
        path: The file.
        game_config: The game.
        rng_key: The key of the rounds' initial states.

    Raises:
        ArenaError: The file is invalid, or a line is illegal or ends the game.
    """
    with preserve_global_rng(), wrap_game_errors(game_config.game):
        openings = tuple(
            opening for batch in _play_lines(path, game_config, rng_key) for opening in batch.list_openings()
        )
        if game_config.properties.depends_on_seed:  # A match checks every round. This finds most errors before it.
            round_count = max(_MIN_CHANCE_TRIAL_ROUNDS, 2 * len(openings))
            for rounds in split_batches(game_config, range(len(openings), round_count)):
                games = TrackedBatch(game_config.game, game_config.rules, len(rounds))
                games.start_games(games.all_slots, np.array(rounds), rng_key)
                play_openings(games, [openings[round_index % len(openings)] for round_index in rounds])
                games.batch.release(games.all_slots)
    return openings


def read_positions(path: Path, game_config: GameConfig, rng_key: int, roles: Sequence[str]) -> list[Position | None]:
    """Return each position of a file, or None where none of `roles` is to move. Position `k` is in round `k`.

    If several of `roles` are to move, the acceptable actions are those of the first.

    Raises:
        ArenaError: The file is invalid, or a line is illegal, ends the game or has no acceptable action.
    """
    with preserve_global_rng(), wrap_game_errors(game_config.game):
        batches = _play_lines(path, game_config, rng_key)
        return [position for batch in batches for position in batch.list_positions(roles)]


def split_batches[T](game_config: GameConfig, items: Sequence[T]) -> list[Sequence[T]]:
    """Split `items` into consecutive parts that have an item for each game of one batch."""
    size = 1 if game_config.is_sequential else game_config.game.at_once
    return [items[start : start + size] for start in range(0, len(items), size)]


def play_openings(games: TrackedBatch, openings: Sequence[Opening]) -> None:
    """Play an opening in each slot of `games`, whose games have just started.

    Raises:
        ArenaError: An opening is illegal, or ends its game.
    """
    player = OpeningPlayer(games.game, games.rules, games.size)
    player.start_openings(games.all_slots, openings)
    bindings = [RoleBinding(games, role, player) for role in games.game.roles]
    move_counts = np.array([opening.move_count for opening in openings])
    for move_index in range(move_counts.max()):
        slots = np.flatnonzero(move_counts > move_index)
        pending = [
            (binding, acting_slots, binding.select_actions(acting_slots).flat_actions)
            for binding in bindings
            if len(acting_slots := games.get_acting_slots(binding.role, slots))
        ]
        for binding, acting_slots, actions in pending:
            binding.set_actions(actions, acting_slots)
        if len(ended_slots := games.advance_games(slots).ended):
            raise player.make_chance_error(ended_slots[0], "it ends the game")
    games.end_opening(games.all_slots)


def _play_lines(path: Path, game_config: GameConfig, rng_key: int) -> Iterator[_LineBatch]:
    """Yield batches whose games are at the positions of consecutive lines."""
    game = game_config.game
    if not game.get_base_game(game_config.rules)[0].supports_openings:
        raise ArenaError(f"{game.name} has no openings or positions: its initial states come from the seed")
    codecs = {}
    for role in game.roles:
        space = game.get_action_space(game_config.rules, role, MASK_ONLY_ENCODING)
        if not isinstance(space, Discrete):
            raise ArenaError(f"a positions file needs Discrete actions, and those of {role} in {game.name} are {space}")
        codecs[role] = DiscreteCodec(space)
    lines = read_position_lines(path)
    games = None
    for indices in split_batches(game_config, range(len(lines))):
        games = games or TrackedBatch(game, game_config.rules, len(indices))
        slots = games.all_slots[: len(indices)]
        games.start_games(slots, np.array(indices), rng_key)
        batch = _LineBatch(path, games, codecs, [lines[index] for index in indices], indices[0])
        batch.play_moves(game_config.max_moves)
        yield batch
        games.batch.release(slots)


class _LineBatch:
    """Lines of a positions file, each in the slot with its index."""

    def __init__(
        self,
        path: Path,
        games: TrackedBatch,
        codecs: dict[str, DiscreteCodec],
        lines: Sequence[PositionLine],
        first_episode_index: int,
    ) -> None:
        self._path = path
        self._games = games
        self._codecs = codecs
        self._lines = lines
        self._first_episode_index = first_episode_index
        self._tokens = [token for line in lines for token in line.action_tokens]
        self._numbers = np.fromiter(map(_parse_number, self._tokens), np.int64)
        self._is_action = np.zeros(len(self._tokens), np.bool_)  # False for the later words of a name.
        token_counts = np.array([len(line.action_tokens) for line in lines])
        self._end_indices = token_counts.cumsum()
        self._start_indices = self._end_indices - token_counts
        self._next_indices = self._start_indices.copy()
        self._move_counts = np.zeros(len(lines), np.int64)
        self._is_valid = np.ones(len(lines), np.bool_)
        self._error_by_slot: dict[int, str] = {}

    def play_moves(self, max_moves: int) -> None:
        """Play every line to its end, or to its first error."""
        games = self._games
        while len(slots := np.flatnonzero(self._is_valid & (self._next_indices < self._end_indices))):
            pending = [
                (role, acting_slots, self._take_actions(role, acting_slots))
                for role in games.game.roles
                if len(acting_slots := games.get_acting_slots(role, slots))
            ]
            for role, acting_slots, actions in pending:
                if (is_valid := self._is_valid[acting_slots]).any():
                    games.set_actions(role, actions[is_valid], acting_slots[is_valid])
            if not len(slots := slots[self._is_valid[slots]]):
                break
            self._move_counts[slots] += 1
            for slot in games.advance_games(slots).ended.tolist():
                self._reject_line(slot, f"the game ends at move {self._move_counts[slot]}, so no move is left to play")
            for slot in slots[self._move_counts[slots] >= max_moves].tolist():
                self._reject_line(slot, f"it leaves no move to play under --max-moves {max_moves}")

    def list_openings(self) -> list[Opening]:
        """Return the moves of each line, or raise ArenaError for the first few lines that are invalid."""
        raise_if_errors(
            f"{self._path}, line {self._lines[slot].line_number}: {self._error_by_slot[slot]}"
            for slot in sorted(self._error_by_slot)[:_MAX_REPORTED_LINES]
        )
        spans = map(slice, self._start_indices.tolist(), self._end_indices.tolist(), strict=True)
        return [
            Opening(line.line_number, move_count, tuple(self._numbers[span][self._is_action[span]].tolist()))
            for line, move_count, span in zip(self._lines, self._move_counts.tolist(), spans, strict=True)
        ]

    def list_positions(self, roles: Sequence[str]) -> list[Position | None]:
        """Return each line with its acceptable actions, or None where none of `roles` is to move."""
        answer_by_slot: dict[int, tuple[str, tuple[int, ...]]] = {}
        is_pending = self._is_valid.copy()
        for role in roles:
            slots = np.flatnonzero(is_pending)
            if not len(slots) or not len(slots := self._games.get_acting_slots(role, slots)):
                continue
            is_pending[slots] = False
            masks = self._games.get_view(role, MASK_ONLY_ENCODING, slots).action_mask
            for index, slot in enumerate(slots.tolist()):
                try:
                    answer_by_slot[slot] = role, self._resolve_answers(role, slots, masks, index)
                except ActionNameError as error:
                    self._reject_line(slot, f"after the `;`, {error}")
                if not self._lines[slot].answer_tokens:
                    self._reject_line(slot, "it has no acceptable actions: list them after a `;`")
        return [
            Position(opening, self._first_episode_index + slot, *answer_by_slot[slot])
            if slot in answer_by_slot
            else None
            for slot, opening in enumerate(self.list_openings())
        ]

    def _take_actions(self, role: str, slots: Slots) -> NDArray[np.int64]:
        """Return the next action of each of `slots`, which is undefined if this makes its line invalid."""
        for slot in slots[self._next_indices[slots] >= self._end_indices[slots]].tolist():
            self._reject_line(slot, f"its last move has no action for {role}: each role that moves needs one")
        masks = self._games.get_view(role, MASK_ONLY_ENCODING, slots).action_mask
        token_indices = np.minimum(self._next_indices[slots], self._end_indices[slots] - 1)
        actions: NDArray[np.int64] = self._numbers[token_indices]
        is_legal = (actions != _NAME) & self._codecs[role].compute_legality(actions, masks)
        self._next_indices[slots] += 1
        for index in np.flatnonzero(~is_legal & self._is_valid[slots]).tolist():
            slot = int(slots[index])
            tokens = self._tokens[token_indices[index] : self._end_indices[slot]]
            try:
                actions[index], token_count = self._resolve_tokens(role, slots, masks, index, tokens)
                self._next_indices[slot] += token_count - 1
            except ActionNameError as error:
                is_title = not self._first_episode_index and not token_indices[index] and actions[index] == _NAME
                hint = ". If this line is a title, begin it with #" if is_title else ""
                self._reject_line(slot, f"at move {self._move_counts[slot] + 1}, {error}{hint}")
        self._numbers[token_indices] = actions
        self._is_action[token_indices] = True
        return actions

    def _resolve_answers(self, role: str, slots: Slots, masks: ActionMask, index: int) -> tuple[int, ...]:
        tokens = self._lines[slots[index]].answer_tokens
        actions = []
        while tokens:
            action, token_count = self._resolve_tokens(role, slots, masks, index, tokens)
            actions.append(action)
            tokens = tokens[token_count:]
        return tuple(dict.fromkeys(actions))

    def _resolve_tokens(
        self, role: str, slots: Slots, masks: ActionMask, index: int, tokens: Sequence[str]
    ) -> tuple[int, int]:
        """Return the action with which `tokens` begin in the game at `slots[index]`, and its number of tokens.

        Raises:
            ActionNameError: They begin with no legal action.
        """
        codec = self._codecs[role]
        if (number := _parse_number(tokens[0])) != _NAME:
            if 0 <= number - codec.first < codec.count and (masks is None or masks[index, number - codec.first]):
                return number, 1
            raise ActionNameError(codec.explain_illegal_action(np.int64(number), index_tree(masks, index)))
        games = self._games
        (description,) = describe_games(games.game, games.batch, role, slots, codec.space, masks, [index])
        if description.error:
            raise ArenaError(description.error)
        names = {action: name or str(action) for action, name in description.action_names.items()}
        all_names = "".join(names.values())
        # Case is significant only where the names have both, as in chess.
        convert_case = str.lower if all_names.islower() else str.upper if all_names.isupper() else str
        words = [convert_case(token.strip('"')) for token in tokens]
        known_names = {" ".join(name.split()): name for name in names.values()}
        for word_count in range(max((name.count(" ") for name in known_names), default=0) + 1, 1, -1):
            if word_count <= len(words) and (name := known_names.get(" ".join(words[:word_count]))):
                return find_named_action(name, names, dict), word_count
        return find_named_action(words[0], names, lambda: description.aliases), 1

    def _reject_line(self, slot: int, cause: str) -> None:
        self._error_by_slot.setdefault(slot, cause)
        self._is_valid[slot] = False


@functools.lru_cache(maxsize=1 << 16)
def _parse_number(token: str) -> int:
    return int(token) if re.fullmatch(r"[+-]?[0-9]{1,18}", token) else _NAME
