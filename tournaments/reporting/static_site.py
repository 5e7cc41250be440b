"""Write a ladder as static pages. They contain no entrant's code, output, tracebacks or paths.

Every name enters through the one `LadderStore` that `write_site` opens, which has the aliases.
"""

import datetime
import itertools
from collections.abc import Callable
from pathlib import Path

from arena.errors import ArenaError
from arena.tournaments.aliases import open_with_aliases
from arena.tournaments.block_replay import open_for_replay
from arena.tournaments.ladder_report import read_report
from arena.tournaments.reporting.formatting import format_count
from arena.tournaments.reporting.publishing import publish_files
from arena.tournaments.reporting.site.entrant_pages import EntrantPages
from arena.tournaments.reporting.site.games import GameIndex
from arena.tournaments.reporting.site.index_page import add_index_page
from arena.tournaments.reporting.site.knockout_pages import add_tie_page, make_tie_cards
from arena.tournaments.reporting.site.page_set import PageSet
from arena.tournaments.reporting.site.replays import Replays, ReplayWriter
from arena.tournaments.results.queries import read_all_blocks, read_history, require_config
from arena.tournaments.results.schema import SiteSummary
from arena.tournaments.results.store import LadderStore
from arena.tournaments.settings import SiteSettings

_MISSING_BRACKET_NOTE = "There is no bracket: an entrant of the last knockout has since been dropped or replaced."


def write_site(ladder_directory: Path, settings: SiteSettings, progress: Callable[[float, float], None]) -> SiteSummary:
    """Write the ladder's pages to `settings.to`, calling `progress(done, total)` after each replay.

    Raises:
        ArenaError: If the output directory is not empty and `settings.force` is false, or cannot be written.
    """
    output_directory = settings.to
    if not settings.force and _is_occupied(output_directory):
        raise ArenaError(
            f"{output_directory} is not empty: choose another --to, or pass --force to write over the site in it"
        )
    pages = PageSet(settings.title or ladder_directory.resolve().name)
    with open_with_aliases(ladder_directory) as store:
        notes = _add_pages(pages, store, settings, progress)
    publish_files(pages.files, output_directory)
    return {
        "index": str(output_directory / "index.html"),
        "pages": pages.page_count,
        "bytes": sum((output_directory / name).stat().st_size for name in pages.files),
        "notes": [f"{note} --knockout plays a new one." if note == _MISSING_BRACKET_NOTE else note for note in notes],
    }


def _is_occupied(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(not child.name.startswith(".") for child in path.iterdir()))


def _add_pages(
    pages: PageSet, store: LadderStore, settings: SiteSettings, progress: Callable[[float, float], None]
) -> list[str]:
    """Add the replays, and then the pages that link to them. Return notes on whatever is missing."""
    config = require_config(store)
    report = read_report(store)
    index = GameIndex(report, read_all_blocks(store, config))
    notes = [_MISSING_BRACKET_NOTE] if config.knockout and "knockout" not in report else []
    description = settings.description or config.game_summary
    replays = Replays()
    if not report["repeats"]:
        notes.append(f"There are no replays: {report['game']} does not repeat from a seed.")
    elif settings.replays:
        game_config = open_for_replay(store, settings)
        description = description or game_config.game.summary
        replays = ReplayWriter(pages, store, game_config, index).add_pages(
            index.list_replays(settings.replays), progress
        )
        if replays.is_truncated:
            notes.append(f"To keep the site small, only {format_count(len(replays.verdicts), 'game')} can be watched.")
    stages = make_tie_cards(index.stages, replays)
    cards = list(itertools.chain(*stages))
    for stage_tie, card in zip(itertools.chain(*index.stages), cards, strict=True):
        if card.path:
            add_tie_page(pages, stage_tie, card, replays)
    current_time = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M}"
    add_index_page(pages, report, stages, replays, description=description, current_time=current_time, notes=notes)
    entrant_pages = EntrantPages(pages, report, replays, settings.replays)
    entrant_pages.add_pages(read_history(store), store.read_sittings(), cards, current_time)
    return notes
