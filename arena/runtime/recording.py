"""The recording of one game, which is the input of every renderer."""

import collections
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from arena.game import OUTCOMES, Batch, Frame, Game
from arena.runtime.action_log import ActionLog, ReplayPlayer
from arena.runtime.forfeit_kinds import classify_cause
from arena.runtime.game_config import GameConfig
from arena.runtime.match_result import DEFAULT_REASON, FORFEIT, MOVE_LIMIT, mask_forfeits
from arena.runtime.match_runner import MatchRunner
from arena.runtime.move_log import PlayerLog
from arena.runtime.player import ActionResponse, Player
from arena.runtime.ranks import compute_results
from arena.runtime.role_binding import RoleBinding
from arena.runtime.scoring import apply_forfeits
from arena.settings import Settings
from arena.text_rendering import join_words
from arena.user_code.tracebacks import wrap_game_errors

_MAX_PICTURE_SIZE = (640, 640)


class Turn(NamedTuple):
    """One role's action at one move."""

    action: str
    name: str = ""
    """The result of `Batch.name_action`."""
    state: str = ""
    """The player's `state` attribute."""
    is_opening: bool = False
    """Whether `--opening` or `--openings` chose the action, and not the role's player."""


@dataclass(frozen=True)
class Recording:
    """A recorded game. Frame 0 is the initial state, and each move adds one."""

    game: Game
    rules: Settings
    names: Sequence[str]
    """The name of each role's player."""
    frames: Sequence[Any]
    turns: Sequence[Mapping[str, Turn]] = ()
    rewards: Sequence[Mapping[str, float]] = ()
    """For each move, by role."""
    reason: str = ""
    """Why the game ended. Empty while it is in progress."""
    ranks: tuple[int, ...] = ()
    """By side, 1 plus the number of sides that finished ahead. Empty while the game is in progress."""
    returns: tuple[float, ...] | None = None
    """By side, if the game is scored by them."""
    caption: str = ""
    with_pictures: Callable[[], "Recording"] | None = field(default=None, repr=False, compare=False)
    """Records the game again, if pictures were omitted."""
    played_on: bool = False
    """Whether `random` finished the game for a side that forfeited."""
    forfeits: Mapping[str, str] = field(default_factory=dict)
    """By entry role, the cause of its forfeit as `classify_cause` words it."""
    viewer_frames: Mapping[str, Any] = field(default_factory=dict)
    """By role, the last frame as `draw_for_role` gives it, for the `viewer_roles` of `record_game`."""
    logs: Sequence[PlayerLog] = ()
    """What each player that runs a user's code printed, from `replay(log=True)`."""

    @property
    def result(self) -> int:
        """For the first side, +1 if it won alone, -1 if another side finished ahead, and otherwise 0."""
        return self._get_result(0)

    @property
    def title(self) -> str:
        first, *others = map(self.get_label, self.game.sides)
        return f"{first} against {join_words(others)}"

    @property
    def verdict(self) -> str:
        """The winner and the reason, or "" while the game is in progress."""
        if not self.reason:
            return ""
        # With more than two sides, a forfeit decides only the last rank.
        is_decisive = self.reason != DEFAULT_REASON and (self.reason != FORFEIT or self.game.side_count == 2)
        cause = f" by {self.reason}" if is_decisive else ""
        if self.returns:
            side_returns = zip(self.game.sides, self.returns, strict=True)
            return f"Ended{cause} {self.duration_text}: " + ", ".join(
                f"{self.get_label(side)} {side_return:+.6g}" for side, side_return in side_returns
            )
        winners, *runners_up = self._group_labels()
        if not runners_up:
            return f"Draw{cause} {self.duration_text}"
        verdict = f"{join_words(winners)} {'wins' if len(winners) == 1 else 'win'}{cause} {self.duration_text}"
        return verdict if len(runners_up) == 1 else f"{verdict}, then {', then '.join(map(join_words, runners_up))}"

    @property
    def explanation(self) -> str:
        """A sentence that explains the reason, or "" if `verdict` suffices."""
        groups = self._group_labels()
        winner = join_words(groups[0]) if len(groups) > 1 else ""
        loser = join_words(groups[-1]) if len(groups) > 1 else ""
        if description := self.game.describe_ending(self.rules, self.reason, winner, loser):
            return description
        if self.reason == FORFEIT:
            sentences = [f"{self.get_label(entry_role)} {phrase}." for entry_role, phrase in self.forfeits.items()]
            return " ".join(sentences) + (" Then random played on for it." if self.played_on else "")
        return "It reached the limit on moves, and was scored as it stood." if self.reason == MOVE_LIMIT else ""

    @functools.cached_property
    def times(self) -> list[float]:
        """Each frame's simulated time in seconds, or its index if the game counts only moves."""
        times = (self.game.get_frame_time(self.rules, frame) for frame in self.frames)
        return [index if time is None else time for index, time in enumerate(times)]

    @property
    def duration_text(self) -> str:
        if (seconds := self.game.get_frame_time(self.rules, self.frames[-1])) is not None:
            return f"at {seconds:g} s"
        move_count = len(self.frames) - 1
        return f"after {move_count:,} move{'' if move_count == 1 else 's'}"

    def get_name(self, role: str) -> str:
        """Return the name of the player of a role or a side."""
        return self.names[self.game.roles.index(self.game.resolve_role(role))]

    def get_label(self, entry_role: str) -> str:
        """Return the name of the player of `entry_role`, followed by `entry_role` in parentheses."""
        name = self.get_name(entry_role)
        return name if name == entry_role else f"{name} ({entry_role})"

    def get_outcome(self, role: str) -> str:
        """Return "win" if the side of `role` is first alone, "draw" if it shares the first rank, else "loss"."""
        return OUTCOMES[self._get_result(self.game.get_side_index(role))]

    def _get_result(self, side_index: int) -> int:
        return int(compute_results(np.array(self.ranks, np.int8)[:, None])[side_index, 0]) if self.ranks else 0

    def _group_labels(self) -> list[list[str]]:
        """Return the labels of the sides that share each rank, best first."""
        labels = list(map(self.get_label, self.game.sides))
        return [
            [label for label, side_rank in zip(labels, self.ranks, strict=True) if side_rank == rank]
            for rank in sorted(set(self.ranks))
        ]


def record_game(
    game_config: GameConfig,
    players: Sequence[Player],
    rng_key: int,
    episode_index: int,
    batch: Batch,
    *,
    pictures: bool,
    forfeit_on_error: bool,
    viewer_roles: Sequence[str] = (),
    is_replay: bool = False,
) -> Iterator[Recording]:
    """Play one episode in `batch`, from `Game.open_for_rendering`. Yield before each move and at the end.

    If `is_replay`, the players make the opening moves too.
    """
    opening_length = int(game_config.get_opening_lengths([episode_index])[0])
    game, rules = game_config.game.get_base_game(game_config.rules)
    runner = MatchRunner(
        game_config.remove_opening() if is_replay else game_config,
        players,
        rng_key,
        [episode_index],
        games_per_round=1,
        batch=batch,
        collect_states=True,
        forfeit_on_error=forfeit_on_error,
    )
    names = [players[game.get_player_index(role)].name for role in game.roles]
    frames: list[Any] = []
    turns: list[dict[str, Turn]] = []
    rewards: list[dict[str, float]] = []
    viewer_frames = {}

    def record_turn(binding: RoleBinding, _: object, response: ActionResponse) -> None:
        flat_action = response.flat_actions[0]
        state = response.states[0] if response.states else ""
        turns[-1][binding.role] = Turn(
            binding.controller.action_codec.format_action(flat_action),
            batch.name_action(binding.role, flat_action, 0),
            state,
            is_opening=len(turns) <= opening_length,
        )

    runner.on_decision = record_turn
    for step in runner:
        if step is None:  # The game starts again if its opening ended it.
            for items in (frames, turns, rewards):
                items.clear()
        with wrap_game_errors(game_config.game):
            frames.append(compress_picture(batch.draw(0, picture=pictures)))
            if step and len(step.ended):
                viewer_frames = {role: draw_for_role(game_config.game, batch, role) for role in viewer_roles}
        if step:
            rewards.append({role: float(role_rewards[0]) for role, role_rewards in step.rewards.items()})
        recording = Recording(game, rules, names, frames[:], turns[:], rewards[:], caption=f"round {episode_index}")
        turns.append({})
        if not step or not len(step.ended):
            yield recording
    result = runner.result
    causes = "".join(f"; {players[forfeit.player_index].name}: {forfeit.cause}" for forfeit in result.forfeits)
    summary = result.summarize_returns()
    forfeit_returns = summary.get_forfeit_returns(game_config.properties, symmetric=game_config.game.symmetric)
    returns = apply_forfeits(result.returns, mask_forfeits(result.forfeits, game.side_count, 1), forfeit_returns)
    yield dataclasses.replace(
        recording,
        reason=result.reasons[0],
        ranks=tuple(result.ranks[:, 0].tolist()),
        returns=tuple(returns[:, 0].tolist()) if summary.get_scored_by(game_config.properties) == "return" else None,
        played_on=any(forfeit.played_on for forfeit in result.forfeits),
        caption=recording.caption + causes,
        forfeits={game.entry_roles[forfeit.player_index]: classify_cause(forfeit.cause) for forfeit in result.forfeits},
        viewer_frames=viewer_frames,
    )


def record_replay(
    game_config: GameConfig, action_log: ActionLog, length: int, rng_key: int, episode_index: int, pictures: bool
) -> Recording:
    """Record a game of `length` moves from `action_log`. A side whose actions run out earlier forfeits."""
    players = [ReplayPlayer(game_config.game, game_config.rules, [action_log])] * len(game_config.game.entry_roles)
    game_config = dataclasses.replace(game_config, max_moves=length)
    batch = game_config.game.open_for_rendering(game_config.rules)
    return collections.deque(
        record_game(
            game_config,
            players,
            rng_key,
            episode_index,
            batch,
            pictures=pictures,
            forfeit_on_error=True,
            is_replay=True,
        ),
        maxlen=1,
    )[0]


def draw_for_role(game: Game, batch: Batch, role: str) -> Any:
    """Return the frame of slot 0 as `role` may observe it. It is empty if it may show hidden information."""
    frame = batch.draw(0, picture=False, role=role)
    if game.perfect_information or not isinstance(frame, Frame):
        return frame
    # A `draw` that ignores `role` gives the spectator's frame.
    frame = frame._replace(picture=None)
    return Frame() if frame == batch.draw(0, picture=False)._replace(picture=None) else frame


def compress_picture(frame: Any) -> Any:
    """Return `frame` with its picture as a small PNG file, since a long game's raw pixels would exhaust memory."""
    if not isinstance(frame, Frame) or frame.picture is None:
        return frame
    from PIL import Image

    image = Image.fromarray(frame.picture.astype("uint8")).convert("RGB")
    file = io.BytesIO()
    if (scale := _MAX_PICTURE_SIZE[0] // 2 // max(image.size)) > 1:
        image = image.resize((image.width * scale, image.height * scale), Image.Resampling.NEAREST)
    image.thumbnail(_MAX_PICTURE_SIZE)
    image.save(file, "PNG", compress_level=1)
    return frame._replace(picture=file.getvalue())
