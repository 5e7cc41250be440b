"""The declaration of the duel: its mechanics, actions and default hyperparameters."""

from arena.duel import dynamics, observations
from arena.duel.dynamics import Action
from arena.duel.rendering import build_render_data, explain_ending
from arena.duel.rules import DuelRules
from arena.duel.steering import steer
from arena.duel.view import View
from arena.jit.struct_layout import make_prototype, make_struct_type
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_view import make_view_prototype
from arena.kernel.game_definition import ActionSet
from arena.kernel.mechanics import Mechanics

NumericRules, _rules_prototype = make_struct_type("NumericRules", __name__, DuelRules().get_numeric_settings())

_MECHANICS = Mechanics[dynamics.WorldState, dynamics.Controls, View, DuelRules](
    role_count=2,
    world_prototype=make_prototype(dynamics.WorldState),
    controls_prototype=make_prototype(dynamics.Controls),
    view_prototype=make_view_prototype(View),
    rules_prototype=_rules_prototype,
    mirror_signs=observations.MIRROR_SIGNS,
    sample_initial_state=dynamics.sample_initial_state,
    begin_decision=dynamics.begin_decision,
    physics_stages=dynamics.PHYSICS_STAGES,
    step_physics=dynamics.step_physics,
    end_decision=dynamics.end_decision,
    compute_potential=dynamics.compute_potential,
    compute_paper_reward=dynamics.compute_paper_reward,
    build_view_fields=observations.build_view_fields,
    reconstruct_state=observations.reconstruct_state,
    has_sensor_noise=observations.has_sensor_noise,
    add_sensor_noise=observations.add_sensor_noise,
    build_full_observation=observations.build_full_observation,
    build_paper_observation=observations.build_paper_observation,
)

_ACTIONS = ActionSet(
    names=[action.name.lower().replace("_", " ") for action in Action],
    mirrored_actions=[*list(Action)[:5], Action.ROLL_LEFT, Action.ROLL_RIGHT],
    idle_action=Action.STEADY.value,
    identifiers=[action.name for action in Action],
)
# Table 2 of the paper. Its "probability of exploration 0.9" is interpreted as the probability of a greedy action.
_PAPER_HYPERPARAMETERS: dict[str, object] = {
    "hidden": (256, 128),
    "dueling_baseline": "max",
    "batch_size": 512,
    "buffer_size": 1_000_000,
    "target_every": 1000,
    "tau": 1.0,
    "lr": 1e-3,
    "lr_end": 1e-3,
    "epsilon": 0.1,
    "epsilon_end": 0.1,
    "gamma": 0.95,
}


GAME = FlightGame(
    name="duel",
    summary="Two like aircraft: get the other in front of your nose.",
    sides={"red": ("red",), "blue": ("blue",)},
    symmetric=True,
    rules=DuelRules,
    mechanics=_MECHANICS,
    view_type=View,
    action_sets={"red": _ACTIONS, "blue": _ACTIONS},
    bins=[(), (), (0.15, 0.4), (), (), (0.4,), (0.35, 0.5, 0.65), (0.5,), *[(-0.6, -0.3, -0.1, 0, 0.1, 0.3, 0.6)] * 2],
    get_render_data=build_render_data,
    explain_ending=explain_ending,
    steer=steer,
    learning={
        "default": {},
        # A large batch amortizes an update over more transitions, and tolerates a higher learning rate.
        "dqn": {"games": 2048, "batch_size": 2048, "lr": 2e-3},
        "paper": _PAPER_HYPERPARAMETERS | {"episodes": 1000, "evaluate_episodes": 20},
        # The paper counts 23 million decisions. Here `steps` is the total over all parallel games.
        "repaired": _PAPER_HYPERPARAMETERS | {"steps": 23_000_000, "games": 1536, "evaluate_rounds": 100},
    },
)
