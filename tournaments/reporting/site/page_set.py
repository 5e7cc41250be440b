"""The files of a site, before they are written."""

from importlib import resources
from typing import NamedTuple

from arena.drawing.html_templates import render_template
from arena.tournaments.reporting.site.paths import get_entrant_path

_ASSETS = ("style.css", "replay.js")


class Link(NamedTuple):
    label: str
    path: str
    """Relative to the site's directory."""


class PageSet:
    """Renders pages, and collects them with the assets that they share.

    Attributes:
        files: The text of each file, by its path relative to the site's directory.
    """

    def __init__(self, title: str) -> None:
        self.title = title
        asset_directory = resources.files("arena.drawing") / "web"
        self.files = {name: (asset_directory / name).read_text(encoding="utf-8") for name in _ASSETS}

    @property
    def page_count(self) -> int:
        return len(self.files) - len(_ASSETS)

    def add_page(self, path: str, template_name: str, **variables: object) -> int:
        """Render a template as the page `path`, and return its length."""
        self.files[path] = render_template(
            "arena.tournaments.reporting",
            template_name,
            site_title=self.title,
            get_entrant_path=get_entrant_path,
            **variables,
        )
        return len(self.files[path])
