"""The duel's built-in players."""

from arena.opponents.builtin.base import BuiltinPlayer, PlayerRegistry
from arena.opponents.builtin.duel.baselines import circle, pursuit, random, straight
from arena.opponents.builtin.duel.expert import expert
from arena.opponents.builtin.duel.steering_model import SteeringModel
from arena.opponents.builtin.scripted import PlannerPlayer, ScriptedPlayer

_ROLES = ("red", "blue")
_PLAYERS: dict[str, BuiltinPlayer] = {
    "straight": ScriptedPlayer(straight),
    "random": ScriptedPlayer(random),
    "circle": ScriptedPlayer(circle),
    "pursuit": ScriptedPlayer(pursuit),
    "expert": ScriptedPlayer(expert),
    "planner": PlannerPlayer(),
}

PLAYER_REGISTRY = PlayerRegistry(
    players=dict.fromkeys(_ROLES, _PLAYERS),
    defaults=dict.fromkeys(_ROLES, "expert"),
    training_opponents=dict.fromkeys(_ROLES, ("pursuit", "expert")),
    evaluation_opponents=dict.fromkeys(_ROLES, ("pursuit", "expert")),
    make_opponent_model=SteeringModel,
)
