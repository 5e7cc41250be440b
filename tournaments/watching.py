"""Record one game: by playing it, by stepping through it, or from a stored tournament."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import preserve_global_rng, seed_global_rng
from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.opponents.human import HUMAN, HumanPlayer, PromptCallback
from arena.opponents.isolation.subprocess_player import SubprocessPlayer
from arena.opponents.loader import load_from_source
from arena.runtime.action_log import unpack_action_logs
from arena.runtime.game_config import GameConfig
from arena.runtime.independence import retry_sequentially
from arena.runtime.match_runner import MatchRunner, make_rounds_key
from arena.runtime.move_log import PlayerLog
from arena.runtime.player import ActionResponse, Player
from arena.runtime.recording import Recording, record_game
from arena.runtime.role_binding import RoleBinding
from arena.text_rendering import join_words
from arena.tournaments.block_replay import BlockGame, GameFilter, Replay, open_for_replay, replay_game
from arena.tournaments.blocks import Block, BlockResult, Entrant, list_block_indices, order_pairing
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.worker_process import make_temp_path
from arena.tournaments.registration.entrants import (
    fill_table,
    list_extra_requests,
    list_table_requests,
    resolve_entrants,
)
from arena.tournaments.results.queries import list_extras, require_config
from arena.tournaments.results.snapshot import BlockSelection
from arena.tournaments.results.store import LadderStore, StoredBlock
from arena.tournaments.results.summaries import LadderSummaries
from arena.tournaments.settings import ROUNDS_PER_BLOCK, GameSelection, WatchSettings
from arena.tournaments.tournament_config import TournamentConfig, create_config

type _PlayerStates = dict[tuple[str, int], list[str]]
"""By role and game index, the state that the player reported at each of its decisions."""


def watch(a: object, b: object = None, *others: object, **settings: object) -> Recording:
    """Record one game of `arena match A B`.

    The game's whole block is played, so that it is identical to the game in the match.

    Args:
        a: The first player, in any form that `match` accepts.
        b: Its opponent.
        *others: The players of any further sides.
        **settings: The other flags of `arena watch`.

    Returns:
        The recording, which `arena.drawing.render.save` writes to a file.

    Raises:
        ArenaError: If a setting is invalid, a player does not load or is `human`, or `loss` finds no game.
    """
    with _open_session((a, b, *others), settings) as session:
        if session.has_human:
            raise ArenaError("a human plays one decision at a time: use step_through, with `ask`")
        if session.game_config.properties.is_reproducible:
            return session.find_match_game().recording
        options = session.settings
        for round_index in range(options.rounds) if session.searches_all_rounds else [options.round or 0]:
            recordings = session.play_single_game(round_index, session.rotation, None, in_process=False)
            recording = collections.deque(recordings, maxlen=1)[0]
            if not options.loss or recording.ranks[session.rotation] > 1:
                return recording
        raise session.make_no_loss_error()


def step_through(
    a: object, b: object = None, *others: object, ask: PromptCallback | None = None, **settings: object
) -> Iterator[Recording]:
    """Play one game outside any batch, so that a player's `print` and `breakpoint()` concern only that game.

    The players run in this process, unless one of them is `human`.

    Args:
        a: The first player, in any form that `match` accepts, or "human".
        b: Its opponent.
        *others: The players of any further sides.
        ask: Returns a human's action, given a `MovePrompt`.
        **settings: The other flags of `arena watch`.

    Yields:
        The recording so far, before each move and at the end.

    Raises:
        ArenaError: If a setting is invalid, a player in this process fails, or `loss` finds no game.
    """
    with _open_session((a, b, *others), settings) as session, preserve_global_rng():
        round_index = session.settings.round or 0
        rotation = session.rotation
        if session.settings.loss:
            if session.has_human or not session.game_config.properties.is_reproducible:
                raise ArenaError("--loss cannot find a game in advance with a human, or in a game that does not repeat")
            _, round_index, rotation = session.find_match_game()
        yield from session.play_single_game(round_index, rotation, ask, in_process=not session.has_human)


def replay(
    folder: str | os.PathLike[str],
    *pair: str,
    round: int | None = None,
    swap: bool = False,
    rotation: int = 0,
    loss: str | None = None,
    forfeit: str | None = None,
    stage: int = 0,
    log: bool = False,
    **game_selection: object,
) -> Replay:
    """Replay a stored game from its actions. No player's code runs.

    Args:
        folder: The ladder directory.
        *pair: The names of some or all of the game's players.
        round: The index of the round, from 0. Defaults to the first that is stored.
        swap: Whether to take the game of the round in which the first named player has the second side.
        rotation: The same for any side: the index, from 0, of the side of the first named player.
        loss: Find a game in which this player finished behind another, which is one of `pair` if that names any.
        forfeit: Find a game that this player forfeited.
        stage: A stage of the knockout, from 1.
        log: Whether the recording has `logs`, with what each player printed at each move.
        **game_selection: `game`, `set` and `sides`. A game that is user code must be named again.

    Returns:
        The recording, and a description of how its ending differs from the stored result, or None.

    Raises:
        ArenaError: If a name is unknown, no stored game matches, or the game cannot be replayed.
    """
    requested_names = [*pair, *filter(None, [loss, forfeit])]
    block_index = None if round is None else round // ROUNDS_PER_BLOCK
    with LadderStore.open(Path(folder), blocks=BlockSelection(requested_names, stage, block_index)) as store:
        config = require_config(store)
        players = store.list_players()
        game_config = open_for_replay(store, GameSelection.from_mapping(game_selection))
        raise_if_errors(
            make_unknown_name_error("player", name, players) for name in requested_names if name not in players
        )
        rotation = _resolve_rotation(game_config, swap, rotation)
        if len(pair) > (side_count := config.side_count):
            sides = "two" if side_count == 2 else side_count
            raise ArenaError(f"a game has {sides} sides, and {len(pair)} players were named")
        extra_names = list_extras(config, players)
        rated_names = [name for name in requested_names if name not in extra_names]
        blocks: Iterable[StoredBlock] = store.read_blocks(config.games_per_round, stage, only=rated_names)
        if len(pair) == side_count:  # The same entrants may also have sat in another order.
            table = order_pairing(game_config.game, pair)
            blocks = sorted(blocks, key=lambda stored: stored.block.names != table)
        for stored in blocks:
            block = stored.block._replace(names=(*stored.block.names, *extra_names))
            first_seat = _find_first_seat(block.names, requested_names) if config.symmetric else 0
            game_filter = GameFilter(round, (rotation - first_seat) % side_count, loss, forfeit, pair)
            index = game_filter.find_game_index(block, stored.result)
            if index is not None:
                action_logs, lengths = store.read_action_logs(stored, config.roles)
                summary = LadderSummaries(store, config).get_replay_summary(stored)
                block_game = BlockGame(block, stored.result, index, action_logs[index], lengths[index], summary)
                recording, mismatch = replay_game(game_config, config.seed, block_game)
                logs = [
                    PlayerLog(name, store.read_move_outputs(config, stored, index, seat))
                    for seat, name in enumerate(block.names)
                    if log and players[name].source.runs_user_code
                ]
                return Replay(dataclasses.replace(recording, logs=logs), mismatch)
    if loss:
        condition = f"that {loss} lost"
    elif forfeit:
        condition = f"that {forfeit} forfeited"
    else:
        condition = "" if round is None else f"in round {round}"
    players_text = f" of {join_words(pair)}" if pair else ""
    raise ArenaError(f"{folder} holds no played game{players_text} {condition}".rstrip())


class _MatchGame(NamedTuple):
    """A game of a match. `rotation` is the index of the first named player's side."""

    recording: Recording
    round_index: int
    rotation: int


@dataclass(frozen=True)
class _WatchSession:
    """The game and the resolved players of one call of `watch` or `step_through`.

    Attributes:
        seats: The player of each entry role in rotation 0, or None for a human.
        rotation: The requested index of the first named player's side.
    """

    settings: WatchSettings
    game_config: GameConfig
    config: TournamentConfig
    block_worker: BlockWorker
    seats: Sequence[Entrant | None]
    rotation: int

    @property
    def entrants(self) -> list[Entrant]:
        return [entrant for entrant in self.seats if entrant]

    @property
    def has_human(self) -> bool:
        return not all(self.seats)

    @property
    def searches_all_rounds(self) -> bool:
        return self.settings.loss and self.settings.round is None

    def play_single_game(
        self, round_index: int, rotation: int, prompt_fn: PromptCallback | None, *, in_process: bool
    ) -> Iterator[Recording]:
        """Play one game in a batch of its own. If `in_process`, a player's error is raised, not a forfeit."""
        game_config = self.game_config
        game = game_config.game
        batch = game.open_for_rendering(game_config.rules)
        in_process = in_process and not any(
            entrant.source.is_confined_by(self.config.sandbox) for entrant in self.entrants
        )
        if in_process:
            seed_global_rng("step", self.config.seed, round_index)
        isolated = [] if in_process else self.entrants
        with self.block_worker.load_players(game_config, self.config, isolated, ("watch", round_index)) as loaded:
            players: list[Player] = loaded or [
                load_from_source(entrant.source, game, game_config.rules, entrant.entry_role)
                for entrant in self.entrants
            ]
            for player, entrant in zip(players, self.entrants, strict=True):
                if isinstance(player, SubprocessPlayer):
                    player.check_loading(entrant.entry_role)
            for index, seat in enumerate(self.seats):
                if not seat:
                    players.insert(index, HumanPlayer(game_config, batch, prompt_fn))
            players[: game.side_count] = [
                players[(side - rotation) % game.side_count] for side in range(game.side_count)
            ]
            rng_key = make_rounds_key(self.config.seed)
            human_roles = [role for role in game.roles if isinstance(players[game.get_player_index(role)], HumanPlayer)]
            yield from record_game(
                game_config,
                players,
                rng_key,
                round_index,
                batch,
                pictures=True,
                forfeit_on_error=not in_process,
                viewer_roles=human_roles,
            )

    def find_match_game(self) -> _MatchGame:
        """Play blocks of the match until one contains the requested game, and return the replay of that game."""
        settings = self.settings
        load_failures = (self.block_worker.try_loading(self.config, entrant).failure for entrant in self.entrants)
        raise_if_errors(dict.fromkeys(filter(None, load_failures)))
        names = [entrant.name for entrant in self.entrants]
        side_count = self.config.side_count
        round_count = max(settings.rounds, (settings.round or 0) + 1)
        requested_block = (settings.round or 0) // ROUNDS_PER_BLOCK
        for block_index in list_block_indices(round_count) if self.searches_all_rounds else [requested_block]:
            block = Block.from_pairing(self.game_config.game, names, block_index, round_count)
            first_seat = _find_first_seat(block.names, names)
            result, player_states = retry_sequentially(self.game_config, functools.partial(self._play_block, block))
            loser = names[0] if settings.loss else None
            game_filter = GameFilter(settings.round, (self.rotation - first_seat) % side_count, loser)
            index = game_filter.find_game_index(block, result)
            if index is not None:
                assert result.actions and result.lengths is not None
                action_log = unpack_action_logs(result.actions, result.game_count)[index]
                length = int(result.lengths[index])
                block_game = BlockGame(block, result, index, action_log, length, result.summarize_returns())
                recording = replay_game(self.game_config, self.config.seed, block_game).recording
                recording = _add_player_states(recording, player_states, index)
                return _MatchGame(recording, block_game.round_index, (first_seat + block_game.rotation) % side_count)
        raise self.make_no_loss_error()

    def make_no_loss_error(self) -> ArenaError:
        settings = self.settings
        scope = (
            f"{settings.rounds:,} rounds: try more --rounds" if settings.round is None else f"round {settings.round}"
        )
        name, *opponents = dict.fromkeys(entrant.name for entrant in self.entrants[: self.config.side_count])
        return ArenaError(f"{name} loses no game to {join_words(opponents)} in {scope}")

    def _play_block(self, block: Block, game_config: GameConfig) -> tuple[BlockResult, _PlayerStates]:
        """Play `block` as a match does, and also collect the players' states."""
        player_states: _PlayerStates = collections.defaultdict(list)

        def collect_states(binding: RoleBinding, game_indices: NDArray[np.int64], response: ActionResponse) -> None:
            for index, state in zip(game_indices.tolist(), response.states or [""] * len(game_indices), strict=True):
                player_states[binding.role, index].append(state)

        entrants_by_name = {entrant.name: entrant for entrant in self.entrants}
        entrants = [entrants_by_name[name] for name in block.names]
        with (
            preserve_global_rng(),
            self.block_worker.load_players(game_config, self.config, entrants, block.seed_labels) as players,
        ):
            rng_key = make_rounds_key(self.config.seed)
            runner = MatchRunner(game_config, players, rng_key, block.rounds, collect_states=True)
            runner.on_decision = collect_states
            collections.deque(runner, maxlen=0)
        return BlockResult.from_match_result(runner.result, game_config, keep_actions=True), player_states


@contextlib.contextmanager
def _open_session(players: Sequence[object], values: dict[str, object]) -> Iterator[_WatchSession]:
    settings = WatchSettings.from_mapping(values)
    if settings.opening is None and any(map(_is_human, players)):  # No random move is made on a human's behalf.
        settings = settings.model_copy(update={"opening": 0})
    game_config, config = create_config(settings, settings.seed)
    game = game_config.game
    rotation = _resolve_rotation(game_config, settings.swap, settings.rotation)
    players = [player for player in players if player is not None]
    requests = [*list_table_requests(game, players, settings.versus), *list_extra_requests(game, settings.target)]
    is_human = [_is_human(request.spec) for request in requests]
    other_requests = [request for index, request in enumerate(requests) if not is_human[index]]
    temp_directory = make_temp_path()
    temp_directory.mkdir(0o700)
    with contextlib.closing(BlockWorker(temp_directory)) as block_worker:
        entrants, errors = resolve_entrants(game, other_requests, temp_directory)
        raise_if_errors(errors.values())
        seats = fill_table(game, [None if flag else entrants.pop(0) for flag in is_human], len(players))
        yield _WatchSession(settings, game_config, config, block_worker, seats, rotation)


def _is_human(spec: object) -> bool:
    return isinstance(spec, str) and spec.lower() == HUMAN


def _resolve_rotation(game_config: GameConfig, swap: bool, rotation: int) -> int:
    """Return the rotation that `--swap` or `--rotation` selects. Raise ArenaError if a round has no such game."""
    name = game_config.game.name
    if swap and rotation not in (0, 1):
        raise ArenaError(f"--swap means --rotation 1, so it cannot be combined with --rotation {rotation}")
    if (swap or rotation) and game_config.games_per_round < 2:
        raise ArenaError(f"--{'swap' if swap else 'rotation'} is for symmetric games: a round of {name} is one game")
    if not 0 <= rotation < game_config.games_per_round:
        raise ArenaError(
            f"--rotation {rotation}: a round of {name} has rotations 0 to {game_config.games_per_round - 1}"
        )
    return rotation or int(swap)


def _find_first_seat(table: Sequence[str], names: Sequence[str]) -> int:
    """Return the seat of `names[0]`, or 0 if it has none. Of several, prefer one that `names` follow in order."""
    seats = [seat for seat, name in enumerate(table) if name in names[:1]]
    return min(seats, key=lambda seat: [*table[seat:], *table[:seat]][: len(names)] != list(names), default=0)


def _add_player_states(recording: Recording, player_states: _PlayerStates, game_index: int) -> Recording:
    """Return `recording` with the players' states, which an action log does not contain."""
    states = {role: iter(player_states.get((role, game_index), ())) for role in recording.game.roles}
    turns = [
        {role: turn._replace(state=next(states[role], "")) for role, turn in move.items()} for move in recording.turns
    ]
    return dataclasses.replace(recording, turns=turns)
