"""The declaration of the evasion game: its mechanics, actions, measures and default hyperparameters."""

import numpy as np

from arena.evasion import dynamics, observations, rewards
from arena.evasion.actions import LEVEL, MANOEUVRES, PAPER_GUIDANCE, manoeuvre, steer
from arena.evasion.dynamics import GAINS, LOFTS
from arena.evasion.rendering import build_render_data, explain_ending
from arena.evasion.rules import EvasionRules
from arena.evasion.view import View
from arena.jit.struct_layout import make_prototype, make_struct_type
from arena.kernel.flight_game import FlightGame
from arena.kernel.flight_view import make_view_prototype
from arena.kernel.game_definition import ActionSet, MeasureDefinition
from arena.kernel.mechanics import LOCK, Mechanics

NumericRules, _rules_prototype = make_struct_type("NumericRules", __name__, EvasionRules().get_numeric_settings())

_MECHANICS = Mechanics[dynamics.WorldState, dynamics.Controls, View, EvasionRules](
    role_count=3,
    world_prototype=make_prototype(dynamics.WorldState),
    controls_prototype=make_prototype(dynamics.Controls),
    view_prototype=make_view_prototype(View),
    rules_prototype=_rules_prototype,
    mirror_signs=observations.MIRROR_SIGNS,
    sample_initial_state=dynamics.sample_initial_state,
    begin_decision=dynamics.begin_decision,
    step_physics=dynamics.step_physics,
    end_decision=dynamics.end_decision,
    compute_potential=rewards.compute_potential,
    compute_paper_reward=rewards.compute_paper_reward,
    build_view_fields=observations.build_view_fields,
    reconstruct_state=observations.reconstruct_state,
    has_sensor_noise=observations.has_sensor_noise,
    add_sensor_noise=observations.add_sensor_noise,
    build_full_observation=observations.build_full_observation,
    build_paper_observation=observations.build_paper_observation,
)

_MANOEUVRE_ACTIONS = ActionSet(
    names=[f"{load} g, roll {roll}" for load, roll in MANOEUVRES],
    mirrored_actions=[manoeuvre(load, -roll) for load, roll in MANOEUVRES],
    idle_action=LEVEL,
    continuous_bounds=(MANOEUVRES[0], MANOEUVRES[-1]),
)
_GUIDANCE_ACTIONS = ActionSet(
    names=[f"gain {gain}, loft {loft}" for gain in GAINS for loft in LOFTS],
    mirrored_actions=range(len(GAINS) * len(LOFTS)),
    idle_action=PAPER_GUIDANCE,
)

_MEASURES = {
    "evade_rate": MeasureDefinition("evaded", True, lambda status, world, rules: world.spent),
    "relock_rate": MeasureDefinition(
        "re-locked", True, lambda status, world, rules: np.where(world.spent, status.reason == LOCK, np.nan)
    ),
    "miss_distance": MeasureDefinition(
        "miss (m)", False, lambda status, world, rules: np.where(world.spent, world.miss_distance, np.nan)
    ),
    "time": MeasureDefinition("time (s)", False, lambda status, world, rules: status.ticks * rules.dt),
    "energy": MeasureDefinition("energy (m)", False, lambda status, world, rules: world.drag_loss),
}
# Table 5 of the paper. Its epsilon decreases by 1e-4 at each step.
_PAPER_HYPERPARAMETERS: dict[str, object] = {
    "hidden": (400, 300),
    "batch_size": 256,
    "buffer_size": 10_000,
    "tau": 0.005,
    "lr": 5e-4,
    "lr_end": 5e-4,
    "epsilon": 1.0,
    "epsilon_end": 0.01,
    "epsilon_steps": 9900,
    "gamma": 0.99,
}


GAME = FlightGame(
    name="evasion",
    summary="Outlast the interceptor, then lock the target again.",
    sides={"agent": ("agent",), "interceptor": ("interceptor", "target")},
    symmetric=False,
    rules=EvasionRules,
    mechanics=_MECHANICS,
    view_type=View,
    action_sets={"agent": _MANOEUVRE_ACTIONS, "interceptor": _GUIDANCE_ACTIONS, "target": _MANOEUVRE_ACTIONS},
    bins=[
        (),
        (-0.4, -1e-6),
        (0.25, 0.5, 0.75),
        (),
        (0.15, 0.3, 0.6),
        (0.49, 0.56, 0.75),
        (),
        (),
        (-0.75, -0.33, 0.0, 0.33, 0.75),
        (-0.3, 0.3),
    ],
    get_render_data=build_render_data,
    explain_ending=explain_ending,
    steer=steer,
    learning={
        # Most initial states are easy. The rest depend on the first few actions, which needs many games and more
        # exploration.
        "default": {
            "games": 2048,
            "buffer_size": 500_000,
            "gamma": 0.985,
            "epsilon_end": 0.08,
            "mirror": True,
            "evaluate_rounds": 2048,
        },
        "paper": _PAPER_HYPERPARAMETERS | {"episodes": 30_000, "evaluate_episodes": 500},
        # The paper's 30,000 games last 133 decisions. None of 128 parallel games would end within 9,900 steps.
        "repaired": _PAPER_HYPERPARAMETERS
        | {"steps": 4_000_000, "games": 128, "epsilon_steps": 300_000, "evaluate_rounds": 400},
    },
    asymmetric_rewards=("paper",),
    measure_definitions=_MEASURES,
)
