"""Replace a published site's files, keeping the old site until the new one is completely written."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from arena.errors import ArenaError
from arena.file_io import lock_directory

_STAGING_DIRECTORY = ".site.partial"
_PAGE_NAME_PATTERNS = {
    "entrants": r".*-[0-9a-f]{8}\.html",
    "games": r"\d+-[0-9a-f]+\.html",
    "ties": r"\d+-[0-9a-f]+\.html",
}
_PAGE_SIGNATURE = b'<link rel="stylesheet" href="../style.css">\n</head>\n<body>\n<nav><a href="../index.html">'


def publish_files(files: Mapping[str, str], output_directory: Path) -> None:
    """Write `files`, keyed by relative path, and delete the pages of an earlier site that are not among them.

    Every file is first written to a staging directory, and then renamed to its final path. `index.html` is renamed
    last and stale pages are deleted after it, so its links resolve even if the process is killed.

    Raises:
        ArenaError: If a file cannot be written.
    """
    for name in files:
        path = output_directory / name
        if path.is_dir():
            raise ArenaError(f"cannot write the site to {output_directory}: {path} is a directory")
        if path.parent.is_file():
            raise ArenaError(f"cannot write the site to {output_directory}: {path.parent} is not a directory")
    staging_directory = output_directory / _STAGING_DIRECTORY
    with lock_directory(staging_directory):
        try:
            for name, text in files.items():
                (staging_directory / name).parent.mkdir(exist_ok=True)
                (staging_directory / name).write_text(text, encoding="utf-8")
            for directory in {(output_directory / name).parent for name in files}:
                directory.mkdir(exist_ok=True)
            for name in sorted(
                files, key=lambda name: (name == "index.html", name.startswith("entrants/"), name.startswith("ties/"))
            ):
                (staging_directory / name).replace(output_directory / name)
            _delete_stale_pages(files, output_directory)
        except OSError as error:
            raise ArenaError(f"cannot write the site to {output_directory}: {error.strerror}") from None
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _delete_stale_pages(files: Mapping[str, str], output_directory: Path) -> None:
    """A generated page is recognized by its markup too, since a user's `games/2024-01.html` matches by name."""
    for directory, pattern in _PAGE_NAME_PATTERNS.items():
        for path in (output_directory / directory).glob("*.html"):
            is_candidate = re.fullmatch(pattern, path.name) and f"{directory}/{path.name}" not in files
            if is_candidate and path.is_file() and _PAGE_SIGNATURE in path.read_bytes():
                path.unlink()
