"""Render a recording as a web page that works offline."""

from collections.abc import Callable
from typing import NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from arena.drawing.html_templates import render_template
from arena.drawing.registry import create_renderer
from arena.drawing.renderer import Renderer, Swatch
from arena.json_encoding import encode_json
from arena.runtime.recording import Recording


class KeyEntry(NamedTuple):
    """One side in the key of a replay."""

    name: str
    url: str
    side: str
    swatch: Swatch
    result: str


class ReplayView(NamedTuple):
    """The variable `replay` of the template `replay_body.html`."""

    recording: Recording
    explanation: str
    key: list[KeyEntry]
    json: Markup
    """What `replay.js` plays, escaped for a `<script>` element."""


def render_replay_page(recording: Recording) -> str:
    """Return a self-contained HTML page that plays `recording`."""
    replay = make_replay_view(create_renderer(recording).with_pictures())
    return render_template("arena.drawing", "replay.html", title=recording.title, replay=replay)


def make_replay_view(renderer: Renderer, get_player_url: Callable[[str], str] | None = None) -> ReplayView:
    """Return what a page shows of a recording. The key links each name to `get_player_url(name)`."""
    recording = renderer.recording
    events = renderer.list_events()
    if recording.reason:
        events.append((renderer.last_index, recording.verdict))
    swatches = renderer.list_swatches()
    key = []
    for side_index, side in enumerate(recording.game.sides):
        name = recording.get_name(side)
        url = get_player_url(name) if get_player_url else ""
        key.append(KeyEntry(name, url, side, swatches[side_index], _describe_result(recording, side_index)))
    data = renderer.get_page_data() | {"events": events}
    json = htmlsafe_json_dumps(data, encode_json, separators=(",", ":"))
    return ReplayView(recording, renderer.explain_ending(), key, json)


def _describe_result(recording: Recording, side_index: int) -> str:
    ranks = recording.ranks
    if recording.returns:
        return f"{recording.returns[side_index]:+.6g}"
    if not ranks:
        return ""
    if len(ranks) > 2:
        return f"rank {ranks[side_index]}"
    return recording.get_outcome(recording.game.resolve_role(recording.game.entry_roles[side_index]))
