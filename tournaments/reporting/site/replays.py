"""Replay stored games as pages, in order of priority, until a budget is spent."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from arena.drawing.html_replay import make_replay_view
from arena.drawing.registry import create_renderer
from arena.game import Frame
from arena.runtime.game_config import GameConfig
from arena.runtime.recording import Recording
from arena.tournaments.block_replay import BlockGame, replay_game
from arena.tournaments.reporting.bracket import get_stage_name
from arena.tournaments.reporting.site import paths
from arena.tournaments.reporting.site.games import GameIndex, StoredGame
from arena.tournaments.reporting.site.page_set import Link, PageSet
from arena.tournaments.results.queries import list_extras, require_config
from arena.tournaments.results.store import LadderStore
from arena.tournaments.results.summaries import LadderSummaries

_MAX_BYTES = 24_000_000
_MAX_FRAMES = 100_000
_MAX_PICTURES = 1_500  # Later games show their boards instead, if they have any.


@dataclass
class Replays:
    """The games that have a page.

    Attributes:
        verdicts: By the path of a page.
        by_pair: By entrant and opponent, their games outside the knockout, by priority.
        is_truncated: Whether a budget was spent before the last game.
    """

    verdicts: dict[str, str] = field(default_factory=dict)
    by_pair: dict[str, dict[str, list[StoredGame]]] = field(default_factory=lambda: defaultdict(dict))
    is_truncated: bool = False

    def find_path(self, game: StoredGame | None) -> str:
        """Return the path of the game's page, or "" if it has none."""
        return game.page_path if game and game.page_path in self.verdicts else ""

    def add_game(self, game: StoredGame, verdict: str) -> None:
        self.verdicts[game.page_path] = verdict
        names = set() if game.stored.block.stage else set(game.names)
        for name in names:
            for opponent in names - {name}:
                self.by_pair[name].setdefault(opponent, []).append(game)


class ReplayWriter:
    """Adds replay pages to a site. A caption omits the cause of a forfeit, which is private."""

    def __init__(self, pages: PageSet, store: LadderStore, game_config: GameConfig, index: GameIndex) -> None:
        self._pages = pages
        self._store = store
        self._game_config = game_config
        self._index = index
        self._config = require_config(store)
        self._extras = list_extras(self._config, store.list_players())
        self._summaries = LadderSummaries(store, self._config)

    def add_pages(self, games: Iterable[StoredGame], progress: Callable[[float, float], None]) -> Replays:
        """Add a page for each game that replays as stored. `progress` gets the fraction of the budget that is spent."""
        replays = Replays()
        visited_paths = set()
        byte_count = 0
        frame_count = 0
        picture_count = 0
        needs_pictures = False
        spent_fraction = 0.0
        for game in games:
            if game.page_path in visited_paths:
                continue
            if spent_fraction >= 1:
                replays.is_truncated = True
                break
            visited_paths.add(game.page_path)
            if recording := self._record_game(game, pictures=picture_count < _MAX_PICTURES):
                byte_count += self._add_page(game, recording)
                replays.add_game(game, recording.verdict)
                frame_count += len(recording.frames)
                first_frame = recording.frames[0]
                if isinstance(first_frame, Frame) and first_frame.picture:
                    picture_count += len(recording.frames)
                    needs_pictures = not (first_frame.board or first_frame.cards)
            picture_fraction = picture_count / _MAX_PICTURES if needs_pictures else 0
            spent_fraction = max(byte_count / _MAX_BYTES, frame_count / _MAX_FRAMES, picture_fraction)
            progress(min(spent_fraction, 1), 1)
        progress(1, 1)
        return replays

    def _record_game(self, game: StoredGame, *, pictures: bool) -> Recording | None:
        stored, index = game
        action_logs, lengths = self._store.read_action_logs(stored, self._config.roles)
        block = stored.block._replace(names=(*stored.block.names, *self._extras))
        summary = self._summaries.get_replay_summary(stored)
        block_game = BlockGame(block, stored.result, index, action_logs[index], lengths[index], summary)
        recording, mismatch = replay_game(self._game_config, self._config.seed, block_game, pictures)
        stage = ", in the knockout" if block.stage else ""
        return None if mismatch else dataclasses.replace(recording, caption=f"Round {game.round_index}{stage}.")

    def _add_page(self, game: StoredGame, recording: Recording) -> int:
        links = []
        if stage := game.stored.block.stage:
            ties = self._index.stages[stage - 1]
            tie = next(tie for _, tie, _ in ties if tie["a"] in game.names)
            links.append(Link(get_stage_name(len(ties)), paths.get_tie_path(stage, tie["a"], tie["b"] or "")))
        replay = make_replay_view(create_renderer(recording), paths.get_entrant_url)
        return self._pages.add_page(game.page_path, "game.html", title=recording.title, links=links, replay=replay)
