"""The evasion game's built-in players."""

from arena.opponents.builtin.base import PlayerRegistry
from arena.opponents.builtin.evasion.agents import beam, expert, flee, random, straight
from arena.opponents.builtin.evasion.interceptors_and_targets import level, loft, pn, pn1, pn5, runner
from arena.opponents.builtin.scripted import PlannerPlayer, ScriptedPlayer

PLAYER_REGISTRY = PlayerRegistry(
    players={
        "agent": {
            "straight": ScriptedPlayer(straight),
            "random": ScriptedPlayer(random),
            "flee": ScriptedPlayer(flee),
            "beam": ScriptedPlayer(beam),
            "expert": ScriptedPlayer(expert),
            "planner": PlannerPlayer(),
        },
        "interceptor": {
            "pn": ScriptedPlayer(pn),
            "pn1": ScriptedPlayer(pn1),
            "pn5": ScriptedPlayer(pn5),
            "loft": ScriptedPlayer(loft),
        },
        "target": {"level": ScriptedPlayer(level), "runner": ScriptedPlayer(runner)},
    },
    defaults={"agent": "expert", "interceptor": "pn", "target": "level"},
    training_opponents={"agent": ("expert",), "interceptor": ("pn",)},
    evaluation_opponents={"agent": ("flee", "expert"), "interceptor": ("pn", "pn1", "pn5", "loft")},
)
