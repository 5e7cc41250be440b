"""The path of each page, relative to the site's directory. A path reveals no more than the page's own text."""

import hashlib
import json
import re


def _hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12]


def get_entrant_path(name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:30] or "entrant"
    return f"entrants/{slug}-{hashlib.sha256(name.encode()).hexdigest()[:8]}.html"


def get_tie_path(stage: int, a: str, b: str) -> str:
    return f"ties/{stage}-{_hash_values(a, b)}.html"


def get_game_path(stage: int, round_index: int, names_by_side: tuple[str, ...]) -> str:
    return f"games/{round_index}-{_hash_values(stage, names_by_side)}.html"


def link_from_subpage(path: str) -> str:
    """Return the URL of `path` in a page that is one directory below the index."""
    return f"../{path}"


def get_entrant_url(name: str) -> str:
    """Return the URL of an entrant's page in a page that is one directory below the index."""
    return link_from_subpage(get_entrant_path(name))
