"""The source files that `arena new` writes."""

import os
import textwrap
from pathlib import Path

from gymnasium import spaces

from arena.file_io import check_overwrite, write_atomically
from arena.game import Game
from arena.view import RoleEncoding

_DUEL_TEMPLATE = '''\
"""A player for the duel. Try it with `arena check` and `arena watch`."""

from arena.duel import View, steer

game = "duel"


def act(view: View):
    """Return an Action for this role's view. Called once per simulated second."""
    aircraft = view.me
    predicted_height = aircraft.position[2] + 8 * aircraft.speed * min(aircraft.forward[2], 0)
    if predicted_height < 1200:
        return steer(view, aircraft.position + (0, 0, 1000))
    return steer(view, view.foe.position)
'''

_AGENT_TEMPLATE = '''\
"""An agent for the evasion game. Try it with `arena check` and `arena watch`."""

from arena.evasion import View, steer

game = "evasion"
role = "agent"


def act(view: View):
    """Return an action for this role's view. Called once per simulated second."""
    if view.spent:
        return steer(view, view.target.position)
    position = view.agent.position
    escape_point = position + (position - view.interceptor.position)
    # The denser air at low altitude slows the interceptor.
    return steer(view, (escape_point[0], escape_point[1], 1500))
'''

_INTERCEPTOR_TEMPLATE = '''\
"""An interceptor for the evasion game. Try it with `arena check` and `arena watch`."""

from arena.evasion import View, guidance

game = "evasion"
role = "interceptor"


def act(view: View):
    """Return an action for this role's view. Called once per simulated second."""
    is_distant = view.agent.position[1] - view.interceptor.position[1] > 10_000
    return guidance(gain=1 if is_distant else 3, loft=0)
'''

_TARGET_TEMPLATE = '''\
"""A target for the evasion game. Enter it with `--target`."""

from arena.evasion import View, steer

game = "evasion"
role = "target"


def act(view: View):
    """Return an action for this role's view. Called once per simulated second."""
    position = view.target.position
    return steer(view, position + (position - view.agent.position))
'''

# By `Game.builtin_players` and entry role. A wrapper gets the generic template, since it may hide the view's fields.
_TEMPLATES: dict[tuple[str | None, str], str] = {
    ("duel", "red"): _DUEL_TEMPLATE,
    ("duel", "blue"): _DUEL_TEMPLATE,
    ("evasion", "agent"): _AGENT_TEMPLATE,
    ("evasion", "interceptor"): _INTERCEPTOR_TEMPLATE,
    ("evasion", "target"): _TARGET_TEMPLATE,
}

_GENERIC_TEMPLATE = '''\
{header}

import random


def act(view):
    """Return an action for this role's view. Called at each of its moves."""
{body}
'''
_DISCRETE_BODY = """\
    space = view.action_space
    actions = range(space.start, space.start + space.n)
    if view.action_mask is not None:
        actions = [action for action, is_legal in zip(actions, view.action_mask) if is_legal]
    return random.choice(actions)  # Replace this with a policy that reads view.observation."""
_SAMPLING_BODY = """\
    view.action_space.seed(random.getrandbits(32))
    return view.action_space.sample(view.action_mask)  # Replace this with a policy that reads view.observation."""
_MAX_SPACE_CHARACTERS = 300
_HEADER_WIDTH = 100


def write_player_template(
    name: str | os.PathLike[str], game: Game, role: str | None = None, *, force: bool = False
) -> Path:
    """Write the source of a working player.

    Args:
        name: The output file. `.py` is appended unless it is already the suffix.
        game: The game to play.
        role: The side or role to play. Defaults to the first side.
        force: Whether to overwrite an existing file.

    Returns:
        The path that was written.

    Raises:
        ArenaError: If `role` is unknown, or if the file exists and `force` is false.
    """
    path = Path(name if Path(name).suffix.lower() == ".py" else f"{os.fspath(name)}.py")
    source = get_player_template(game, game.resolve_entry_role(role))
    check_overwrite(path, force)
    write_atomically(path, source)
    return path


def get_player_template(game: Game, entry_role: str) -> str:
    """Return the source of a player: the game's own template, or else one that plays randomly."""
    return _TEMPLATES.get((game.builtin_players, entry_role)) or _format_generic_template(game, entry_role)


def _format_generic_template(game: Game, entry_role: str) -> str:
    rules = game.configure(game.source.settings)
    paragraphs = [f"A player for {game.name}. Try it with `arena check` and `arena watch`."]
    paragraphs += [" ".join(paragraph.split()) for paragraph in game.description.strip().split("\n\n") if paragraph]
    is_discrete = True
    for role in game.get_controlled_roles(entry_role):
        observation_space, action_space = game.spaces(rules, role, RoleEncoding())
        observation_text = " ".join(str(observation_space).split())[:_MAX_SPACE_CHARACTERS]
        if not game.description:
            paragraphs.append(f"{role} observes {observation_text}, and acts in {action_space}.")
        is_discrete = is_discrete and isinstance(action_space, spaces.Discrete)
    wrapper = textwrap.TextWrapper(_HEADER_WIDTH, initial_indent="# ", subsequent_indent="# ")
    header = ("\n#\n" if game.description else "\n").join(map(wrapper.fill, paragraphs))
    return _GENERIC_TEMPLATE.format(header=header, body=_DISCRETE_BODY if is_discrete else _SAMPLING_BODY)
