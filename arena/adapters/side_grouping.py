"""Grouping a game's agents into sides."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from arena.errors import ArenaError, make_unknown_name_error, match_name, raise_if_errors


def name_agents[Agent: Hashable](agents: Sequence[Agent]) -> dict[str, Agent]:
    """Return the agents by role name, which is `str(agent)`, or `repr(agent)` where that is ambiguous, as 1 and "1"."""
    counts = Counter(map(str, agents))
    by_role = {str(agent) if counts[str(agent)] == 1 else repr(agent): agent for agent in agents}
    if len(by_role) < len(agents):
        raise ValueError(f"possible_agents should have distinct names, not {list(agents)!r}")
    return by_role


def group_agents(game_name: str, agents: Sequence[str], sides_option: str | None) -> dict[str, tuple[str, ...]]:
    """Return the agents of each side, by side name.

    Args:
        game_name: The game's name, for error messages.
        agents: The agents' role names.
        sides_option: The value of `--sides`, such as "a,b:c". Without it, agents that share a prefix are a
            team if there are several prefixes, and otherwise each agent is a side.

    Raises:
        ArenaError: The agents do not form at least two sides.
    """
    if sides_option:
        return _name_sides(_parse_sides(agents, sides_option))
    if len(agents) < 2:
        raise ArenaError(f"{game_name} has one agent, and a game needs at least two sides")
    prefixes = list(dict.fromkeys(map(_get_prefix, agents)))
    if len(agents) == 2 or len(prefixes) == 1:
        return {agent: (agent,) for agent in agents}
    return {prefix: tuple(agent for agent in agents if _get_prefix(agent) == prefix) for prefix in prefixes}


def _get_prefix(agent: str) -> str:
    return re.sub(r"[_ -]?\d+$", "", agent) or agent


def _parse_sides(agents: Sequence[str], sides_option: str) -> list[tuple[str, ...]]:
    """Return the agents of each side. A name in `sides_option` is an agent's name, or the prefix of several."""
    agents_by_name: dict[str, list[str]] = {}
    for agent in agents:
        agents_by_name.setdefault(_get_prefix(agent), []).append(agent)
    agents_by_name |= {agent: [agent] for agent in agents}
    sides = _split_sides(sides_option, agents_by_name)
    if len(sides) < 2 or not all(sides):
        raise ArenaError(f"--sides takes two or more groups, as in a,b:c, of the agents {', '.join(agents)}")
    keys = {name: match_name(name, agents_by_name) for side in sides for name in side}
    raise_if_errors(
        make_unknown_name_error("agent in --sides", name, agents) for name, key in keys.items() if key is None
    )
    groups = [tuple(agent for name in side for agent in agents_by_name[str(keys[name])]) for side in sides]
    counts = Counter(agent for group in groups for agent in group)
    raise_if_errors(
        f"--sides should name {agent} once, not {counts[agent]} times" for agent in agents if counts[agent] != 1
    )
    return groups


def _split_sides(sides_option: str, known_names: Iterable[str]) -> list[list[str]]:
    """Split at colons, then at commas, except inside a known name. The longest name that fits is taken."""
    name_pattern = "|".join(map(re.escape, sorted(filter(None, known_names), key=len, reverse=True)))
    sides: list[list[str]] = [[]]
    for token in re.finditer(rf"\s*?({name_pattern})\s*(?=[,:]|$)|([^,:]+)|(:)", sides_option, re.IGNORECASE):
        if token[3]:
            sides.append([])
        elif name := token[1] or token[2].strip():
            sides[-1].append(name)
    return sides


def _name_sides(groups: list[tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    prefixes = ["+".join(dict.fromkeys(map(_get_prefix, group))) for group in groups]
    are_prefixes_distinct = len(set(prefixes)) == len(prefixes)
    names = [
        prefix if are_prefixes_distinct and len(group) > 1 else "+".join(group)
        for prefix, group in zip(prefixes, groups, strict=True)
    ]
    agents = {agent for group in groups for agent in group}
    names_other_agent = any(name in agents and name not in group for name, group in zip(names, groups, strict=True))
    if len(set(names)) < len(names) or names_other_agent:
        names = [f"({', '.join(group)})" if len(group) > 1 else group[0] for group in groups]
    return dict(zip(names, groups, strict=True))
