"""Completing a user's training settings with the defaults of the game, the algorithm and any preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces

from arena.agents.algorithms.registry import get_algorithm_spec, list_algorithm_specs
from arena.agents.algorithms.spec import AlgorithmSpec, TaskTraits
from arena.agents.networks.images import is_image
from arena.agents.settings import DEFAULT_STEPS, SEARCH_SETTINGS, TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.game_probe import get_game_properties
from arena.runtime.space_encoder import count_transition_bytes, is_board
from arena.settings import Settings

_MAX_BUFFER_BYTES = 1 << 29
_MAX_SHORT_GAME_MOVES = 50
_MAX_SHORT_RUN_GAMES = 256  # With more, an on-policy run of few steps would finish hardly any game.
_UNTUNED_GAME_DEFAULTS = {
    "evaluate_steps": 250_000,
    "evaluate_rounds": 64,
    "hidden": (256, 256),
    "epsilon": 0.5,
    "epsilon_end": 0.1,
    "self_share": 0.8,
    "n_step": 1,
}
_IMAGE_DEFAULTS = {"conv_channels": 32, "hidden": (128,), "games": 64, "batch_size": 128}
# The presets reproduce papers that learn from one game, with one-step returns.
_PRESET_DEFAULTS = {"games": 1, "n_step": 1, "optimiser": "adam", "mirror": False, "evaluate_rounds": 50}
# Games whose observation is from the acting player's point of view, names that player, or shows it by the piece count.
_OBSERVATION_SHOWS_ROLE = {
    "classic/chess-v6",
    "classic/connect_four-v3",
    "classic/go-v6",
    "classic/tictactoe-v3",
    "openspiel/chess",
    "openspiel/kuhn_poker",
    "openspiel/leduc_poker",
    "openspiel/othello",
    "openspiel/tic_tac_toe",
}


def apply_defaults(values: Mapping[str, Any], objects: Mapping[str, Any] | None = None) -> TrainSettings:
    """Return the complete settings of a run.

    Args:
        values: The settings that the user gave, which override every default.
        objects: The Python objects that `values` refers to by name.

    Raises:
        ArenaError: If a setting is invalid, or does not apply to the algorithm.
    """
    requested = TrainSettings.from_mapping(values)
    explicit = requested.model_dump(exclude_unset=True)
    game = requested.load_game(Path.cwd(), objects or {})
    rules = game.configure(requested.set)
    entry_role = game.resolve_entry_role(requested.role)
    spec = _select_algorithm(requested, game, rules)
    get_defaults = _get_tuned_defaults if game.has_tuned_hyperparameters else _get_heuristic_defaults
    defaults = get_defaults(game, rules, entry_role, requested, spec)
    if game.presets and rules.preset != "default":
        defaults |= {**_PRESET_DEFAULTS, **game.learning[rules.preset], **spec.preset_overrides}
    if game.has_shaped_rewards and "gamma" in requested.set:
        defaults["gamma"] = requested.set["gamma"]
    if requested.network:
        defaults["optimiser"] = "adam"  # SOAP supports only linear and convolutional layers.
        explicit |= {"patches": 0, "conv_channels": 0, "window": 0}  # The network replaces those layers.
    if requested.patches or requested.conv_channels:
        defaults["window"] = 0
    elif requested.window:
        defaults |= {"patches": 0, "conv_channels": 0}
    if requested.recurrent != "none":
        defaults["mirror"] = False
        # So that a rollout has whole sequences.
        max_games = max(requested.rollout // (2 * requested.sequence_length), 1)
        defaults["games"] = min(defaults.get("games", requested.games), max_games)
    if requested.negamax:
        defaults["n_step"] = 1
    if explicit.keys() & {"rollout", "batch_size"}:
        defaults.pop("rollout_warmup", None)
    if requested.steps and requested.steps < defaults.get("rollout_warmup", 0):
        defaults["games"] = min(defaults.get("games", requested.games), _MAX_SHORT_RUN_GAMES)
    if "lr" in explicit:
        base = TrainSettings()
        defaults["lr_end"] = requested.lr * defaults.get("lr_end", base.lr_end) / defaults.get("lr", base.lr)
    if "evaluate_steps" in explicit:
        defaults.pop("evaluate_episodes", None)
    if requested.steps or requested.minutes:
        defaults.pop("episodes", None)
    if requested.minutes or requested.episodes:
        defaults.pop("steps", None)
    elif not requested.steps and not defaults.keys() & {"steps", "episodes"}:
        defaults["steps"] = DEFAULT_STEPS if game.is_compiled else DEFAULT_STEPS // 10
    game_name = requested.game if game.source.is_user_code else game.name
    canonical_names = {"game": game_name, "algo": spec.name, "role": entry_role}
    settings = TrainSettings.from_mapping(defaults | explicit | canonical_names)

    min_buffer_size = 4 * settings.games * (settings.n_step + 1)
    if settings.buffer_size < min_buffer_size:
        if "buffer_size" in explicit:
            raise ArenaError(
                f"buffer_size should be at least 4 * games * (n_step + 1) = {min_buffer_size:,}, "
                f"not {settings.buffer_size:,}"
            )
        settings = settings.model_copy(update={"buffer_size": min_buffer_size})
    if settings.negamax and not spec.supports_negamax:
        raise ArenaError(f"--negamax is for dqn, double, dueling and d3qn, not {spec.name}")
    if settings.negamax and (reason := _explain_negamax_conflict(game, settings, settings.n_step)):
        raise ArenaError(f"--negamax needs {reason}")
    if settings.league and not settings.is_self_play:
        raise ArenaError("--league needs --opponent self")
    if settings.opponent_weight:
        return _apply_opponent_weights(settings, requested, game)
    distinct_opponents = tuple(dict.fromkeys(settings.opponent))
    if distinct_opponents != settings.opponent and not settings.yardstick and not settings.is_self_play:
        settings = settings.model_copy(update={"yardstick": distinct_opponents})
    return settings


def _apply_opponent_weights(settings: TrainSettings, requested: TrainSettings, game: Game) -> TrainSettings:
    """Check `opponent_weight`. In self-play, derive the shares that give `self`, with its snapshots, its weight."""
    weights = settings.opponent_weight
    if len(weights) != len(settings.opponent):
        raise ArenaError(
            f"opponent_weight needs one value for each opponent: it has {len(weights)}, for {len(settings.opponent)}"
        )
    if not any(weights):
        raise ArenaError(f"some opponent's weight should be positive, but they are {list(weights)}")
    if not settings.is_self_play:
        return settings
    if conflicts := sorted(requested.model_fields_set & {"self_share", "given_share"}):
        raise ArenaError(f"the opponents' weights determine {' and '.join(conflicts)}: give one or the other")
    fixed_fraction = sum(settings.fixed_opponent_weights) / sum(weights)
    self_share = settings.self_share * (1 - fixed_fraction) if game.symmetric else 0.0
    given_share = min(1.0, fixed_fraction / (1 - self_share)) if fixed_fraction else 0.0
    return settings.model_copy(update={"self_share": self_share, "given_share": given_share})


def _explain_negamax_conflict(game: Game, settings: TrainSettings, n_step: int) -> str:
    """Return a requirement of `--negamax` that the run does not meet, or ""."""
    is_met_by_requirement = {
        "--opponent self": settings.is_self_play,
        "a symmetric game of two roles": game.symmetric and len(game.roles) == 2,
        "a game that declares perfect information": game.perfect_information,
        "the game's own reward": not settings.reward,
        f"--n-step 1, not {n_step}": n_step == 1,
    }
    return next((requirement for requirement, is_met in is_met_by_requirement.items() if not is_met), "")


def _suits_negamax(game: Game, rules: Settings, requested: TrainSettings) -> bool:
    explicit = requested.model_dump(exclude_unset=True)
    if _explain_negamax_conflict(game, requested, explicit.get("n_step", 1)):
        return False
    if "negamax" in explicit:
        return requested.negamax
    compiled_rules = game.get_compiled_rules(rules)
    return compiled_rules is not None and compiled_rules.is_turn_based


def _select_algorithm(requested: TrainSettings, game: Game, rules: Settings) -> AlgorithmSpec:
    name = requested.algo
    if "algo" not in requested.model_fields_set and requested.recurrent != "none":
        name = "ppo"
    elif "algo" not in requested.model_fields_set and not game.has_tuned_hyperparameters:
        action_spaces = (game.get_action_space(rules, role, game.resolve_encoding(rules, role)) for role in game.roles)
        if game.has_hidden_information or not all(isinstance(space, spaces.Discrete) for space in action_spaces):
            name = "ppo"
    spec = get_algorithm_spec(name)
    if requested.temperature and not spec.supports_temperature:
        supported = ", ".join(other.name for other in list_algorithm_specs() if other.supports_temperature)
        raise ArenaError(f"--temperature is for {supported}, not {spec.name}")
    search_names = sorted(requested.model_dump(include=SEARCH_SETTINGS, exclude_defaults=True))
    if search_names and not spec.uses_search:
        raise ArenaError(f"--{search_names[0].replace('_', '-')} is for --algo alphazero, not {spec.name}")
    if requested.recurrent != "none" and not spec.supports_recurrent:
        raise ArenaError(f"--recurrent is for --algo ppo, not {spec.name}")
    if requested.frame_stack > 1 and not spec.supports_frame_stack:
        raise ArenaError(f"{spec.name} does not take --frame-stack")
    if requested.recurrent != "none" and requested.network:
        raise ArenaError("--recurrent needs the built-in network: with --network, use --frame-stack")
    if requested.network:
        spec = get_algorithm_spec(spec.get_name_with_custom_network())
    spec.check_settings(requested)
    spec.check_game(game, rules)
    return spec


def _get_tuned_defaults(
    game: Game, rules: Settings, entry_role: str, requested: TrainSettings, spec: AlgorithmSpec
) -> dict[str, Any]:
    """An algorithm with no defaults of its own uses those that the game has tuned for DQN."""
    defaults = {**game.learning["default"], **(spec.defaults or game.learning.get("dqn", {})), "identify_roles": False}
    has_custom_reward = ":" in (requested.reward or "")  # It is not known to be symmetric.
    declared = {"reward": requested.reward.lower()} if requested.reward else {}
    if has_custom_reward or not game.get_mirror_maps(entry_role, game.resolve_encoding(rules, entry_role, **declared)):
        defaults["mirror"] = False
    return defaults


def _get_heuristic_defaults(
    game: Game, rules: Settings, entry_role: str, requested: TrainSettings, spec: AlgorithmSpec
) -> dict[str, Any]:
    properties = get_game_properties(game, rules)
    encoder = requested.make_encoder(
        game, rules, entry_role, game.resolve_encoding(rules, game.resolve_role(entry_role))
    )
    max_length = properties.max_length
    traits = TaskTraits(
        is_short=max_length <= 12,
        is_fixed_horizon=properties.min_length == max_length > 10 and properties.scored_by == "return",
        has_board=is_board(encoder.io_spec.board_shape) and not requested.network,
        is_self_play=requested.is_self_play,
        has_single_opponent=len(requested.opponent) <= 1 and not requested.league,
        has_perfect_information=game.perfect_information,
        is_compiled=game.is_compiled,
        is_scored_by_return=properties.scored_by == "return",
        min_length=properties.min_length,
        max_length=max_length,
        suits_negamax=_suits_negamax(game, rules, requested),
        is_recurrent=requested.recurrent != "none",
        parallel_games=min(2 * game.at_once, 1024),
    )
    defaults: dict[str, Any] = {**_UNTUNED_GAME_DEFAULTS, **spec.defaults, "games": traits.parallel_games}
    is_egocentric = game.get_base_game(rules)[0].is_egocentric
    defaults["identify_roles"] = not is_egocentric and game.name not in _OBSERVATION_SHOWS_ROLE
    # A game that terminates within a few moves needs no discount. Any other has a horizon of at least 20 moves.
    if traits.is_fixed_horizon:
        defaults["gamma"] = 1 - 1 / max(max_length, 20)
    else:
        defaults["gamma"] = 1.0 if traits.is_short and properties.depends_on_seed else 0.99
    if max_length <= _MAX_SHORT_GAME_MOVES and "evaluate_rounds" not in spec.defaults:
        defaults["evaluate_rounds"] = 256  # Every generation has the same rounds, so their errors do not average out.
    defaults |= spec.get_task_defaults(traits)
    capacity = _MAX_BUFFER_BYTES // count_transition_bytes(encoder.io_spec, encoder.dtype, properties.has_action_masks)
    defaults["buffer_size"] = max(100, min(defaults.get("buffer_size", 500_000), capacity))
    if (
        (spec.supports_negamax or spec.uses_search)
        and (symmetries := game.get_symmetries(rules))
        and not requested.reward
    ):
        defaults["mirror"] = len(symmetries.actions) > 1
    if is_image(encoder.io_spec.shape) and not requested.patches:
        defaults |= _IMAGE_DEFAULTS
        defaults["games"] = min(defaults["games"], traits.parallel_games)
    # An on-policy update converts both observations of every transition to float32.
    defaults["rollout"] = max(256, min(requested.rollout, _MAX_BUFFER_BYTES // (8 * encoder.io_spec.input_size)))
    return defaults | dict(game.learning.get("default", {}))
