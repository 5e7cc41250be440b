"""Keeping a submission's manifest to its own files, whatever paths its code names or its host reports."""

import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from arena.opponents.sources.manifest import make_relative_path
from arena.opponents.sources.player_source import PlayerSource


def make_ownership_test(source: PlayerSource, root: Path) -> Callable[[Path], bool]:
    """Return a function that tells whether a path is within `source.owned_paths`, with and without following links."""
    if not source.owned_paths:
        return lambda path: True
    owned_paths = {Path(os.path.normpath(root / path)) for path in source.owned_paths}

    def is_owned(path: Path) -> bool:
        path = Path(os.path.normpath(path))
        owner = next((candidate for candidate in (path, *path.parents) if candidate in owned_paths), None)
        return owner is not None and is_inside(path, owner)

    return is_owned


def is_inside(path: Path | str, directory: Path | str) -> bool:
    """Return whether `path` is `directory` or is below it, after following the links in both."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory))


def select_owned_patterns(source: PlayerSource, patterns: Iterable[str], root: Path) -> list[str]:
    """Return the normalized glob `patterns`, except those whose expansion would search outside the submission."""
    if not source.owned_paths:
        return list(patterns)
    paths = [Path(os.path.normpath(root / pattern)) for pattern in patterns]
    selected = [
        make_relative_path(path, root) for path in paths if path.is_relative_to(source.submission_directory or root)
    ]
    # A directory's visible files are all in its manifest already, and a wildcard would follow its links.
    return [pattern for pattern in selected if not (source.submission_directory and glob.has_magic(pattern))]
