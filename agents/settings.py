"""The settings of a training run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from arena.agents.algorithm_names import BUILTIN_ALGORITHMS
from arena.registry import load_game
from arena.runtime.clock_settings import ClockSettings
from arena.runtime.sandbox_policy import SandboxSettings
from arena.search.support import MAX_SIMULATIONS
from arena.settings import GAME_HELP, SIDES_HELP, GameSettings, Panel, Settings, define_setting

if TYPE_CHECKING:
    from arena.game import Game
    from arena.runtime.space_encoder import SpaceEncoder
    from arena.view import RoleEncoding

SELF_PLAY = "self"
OBJECT_PREFIX = "python:"
"""The prefix of the name that replaces a Python object in the settings."""
DEFAULT_STEPS = 30_000_000

# Up to run format 4, a user's network silently replaced every dueling head.
_FORMAT_4_CUSTOM_NETWORK_SETTINGS = {
    "dueling": {"algo": "dqn"},
    "d3qn": {"algo": "double"},
    "rainbow": {"dueling_baseline": "none"},
}

SEARCH_SETTINGS = {"simulations", "play_simulations", "value_lambda", "random_moves"}
EXPLOIT_EXCLUDED_SETTINGS = (
    "opponent",
    "opponent_weight",
    "yardstick",
    "self_share",
    "given_share",
    "league",
    "league_size",
)
"""The training settings that do not apply to `exploit`, whose only opponent is the player."""


def is_custom_algorithm(name: str) -> bool:
    """Return whether a value of `algo` refers to a user's factory."""
    return ":" in name


def migrate_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored training settings, with the behaviour of runs up to format 4 made explicit if they are that old."""
    stored = {"flat_inputs": True, "conv_channels": 0, **stored}
    if "identify_roles" in stored:
        return dict(stored)
    migrated = {**stored, "identify_roles": False, "scale_network_inputs": bool(stored.get("network"))}
    if stored.get("network"):
        migrated |= _FORMAT_4_CUSTOM_NETWORK_SETTINGS.get(stored["algo"], {})
    return migrated


def _parse_hidden_sizes(value: object) -> object:
    if isinstance(value, str):
        return value.replace("x", ",").split(",")
    return (value,) if isinstance(value, int) else value


HiddenSizes = Annotated[
    tuple[Annotated[int, Field(ge=1, le=8192)], ...],
    Field(min_length=1, max_length=16),
    BeforeValidator(_parse_hidden_sizes),
]


class TrainSettings(SandboxSettings, ClockSettings):
    """The settings of a run. The game, the algorithm and a preset may override these defaults: see `apply_defaults`."""

    out: Path | None = define_setting(None, "the run directory; by default a new one under runs/", panel=Panel.RUN)
    game: str = define_setting("duel", GAME_HELP, panel=Panel.GAME)
    set: GameSettings = define_setting({}, "a setting of the game; repeatable", panel=Panel.GAME)
    sides: str | None = define_setting(None, SIDES_HELP, panel=Panel.GAME)
    opening: int | None = define_setting(
        None, "random opening moves in evaluation games and in every second training game", 0, 1000, panel=Panel.GAME
    )
    role: str | None = define_setting(None, "the side to learn; by default the game's first", panel=Panel.GAME)
    algo: str = define_setting("d3qn", f"{', '.join(BUILTIN_ALGORITHMS)}, or FILE.py:NAME", panel=Panel.ALGORITHM)
    network: str | None = define_setting(
        None, "FILE.py:NAME, a function from the two spaces to a torch module", panel=Panel.NETWORK
    )
    scale_network_inputs: bool = define_setting(
        False, "scale the inputs of --network to within 1, such as pixels by 1/255", panel=Panel.NETWORK
    )
    flat_inputs: bool = define_setting(
        False, "give networks OpenSpiel's tensors flat, not in their shape", panel=Panel.NETWORK
    )
    identify_roles: bool = define_setting(
        True,
        "append a one-hot role to the observation; off where the observation is known to show the role",
        panel=Panel.NETWORK,
    )
    opponent: tuple[str, ...] = define_setting(
        (), "a player to train against, or self; repeatable", panel=Panel.OPPONENTS
    )
    opponent_weight: tuple[Annotated[float, Field(ge=0)], ...] = define_setting(
        (), "the relative number of games against each --opponent, in order; repeatable", panel=Panel.OPPONENTS
    )
    target: str | None = define_setting(None, "the player of the game's third role", panel=Panel.GAME)
    reward: str | None = define_setting(None, "shaped, sparse, paper, or FILE.py:NAME", panel=Panel.GAME)
    seed: int = define_setting(0, "with --steps, the same seed gives the same weights", 0, panel=Panel.RUN)
    steps: int | None = define_setting(
        None,
        f"stop after this many decisions; by default {DEFAULT_STEPS:,}, or a tenth of that in an external game",
        1,
        panel=Panel.RUN,
    )
    minutes: float | None = define_setting(None, "stop after this many minutes", gt=0, panel=Panel.RUN)
    episodes: int | None = define_setting(None, "stop after this many episodes", 1, panel=Panel.RUN)
    resume: bool = define_setting(False, "continue the run in --out", panel=Panel.RUN)
    start_from: str | None = define_setting(None, "start from this checkpoint's weights", alias="from", panel=Panel.RUN)
    device: str = define_setting("cpu", "the device of the networks: cpu or cuda", panel=Panel.EXECUTION)
    threads: int = define_setting(
        1, "PyTorch's threads; small networks are fastest on one", 1, 256, panel=Panel.EXECUTION
    )
    workers: int = define_setting(
        1,
        "processes: one updates the networks, and the others collect transitions",
        1,
        256,
        panel=Panel.EXECUTION,
    )
    move_timeout: float = define_setting(
        10.0,
        "without a clock, seconds for each game in a call to an opponent before it times out",
        gt=0,
        panel=Panel.LIMITS,
    )
    memory_mb: int = define_setting(
        2048, "memory limit of an opponent's process, in megabytes", 16, 1 << 24, panel=Panel.LIMITS
    )

    games: int = define_setting(1024, "parallel games", 1, 65_536, panel=Panel.ALGORITHM)
    batch_size: int = define_setting(512, "transitions in an update", 1, 262_144, panel=Panel.ALGORITHM)
    updates: int = define_setting(1, "updates after each step of all the games", 1, 1000, panel=Panel.OFF_POLICY)
    buffer_size: int = define_setting(
        200_000,
        "capacity of the replay buffer, in transitions; larger if --games needs it",
        100,
        50_000_000,
        panel=Panel.OFF_POLICY,
    )
    hidden: HiddenSizes = define_setting(
        (128, 128), "widths of the hidden layers, such as 256,256", panel=Panel.NETWORK
    )
    patches: int = define_setting(0, "on a board, learned features of each 4 by 4 patch", 0, 1024, panel=Panel.NETWORK)
    window: int = define_setting(
        0, "crop a board to this many cells around the player's own; 0 for no crop", 0, 64, panel=Panel.NETWORK
    )
    window_plane: int = define_setting(0, "the plane that marks the center of --window", 0, panel=Panel.NETWORK)
    conv_channels: int = define_setting(
        0, "on an image, the channels of the convolutional layers; 0 for none", 0, 512, panel=Panel.NETWORK
    )
    frame_stack: int = define_setting(
        1, "recent observations that the network receives; above 1, also as many actions", 1, 256, panel=Panel.NETWORK
    )
    recurrent: Literal["gru", "none"] = define_setting(
        "none", "for ppo, a memory of all the game's observations and actions", panel=Panel.NETWORK
    )
    recurrent_size: int = define_setting(64, "width of the GRU's hidden state", 1, 2048, panel=Panel.NETWORK)
    bfloat16: bool = define_setting(
        False,
        "train inner layers in bfloat16 if the processor supports it: faster for wide layers",
        panel=Panel.EXECUTION,
    )
    optimiser: Literal["soap", "adam", "own"] = define_setting(
        "soap", "soap is Adam along each layer's principal axes; own is a factory's", panel=Panel.ALGORITHM
    )
    lr: float = define_setting(1e-3, "initial learning rate", gt=0, panel=Panel.ALGORITHM)
    lr_end: float = define_setting(1e-5, "final learning rate", 0, panel=Panel.ALGORITHM)
    gamma: float = define_setting(0.99, "discount factor", 0, 1, panel=Panel.ALGORITHM)
    n_step: int = define_setting(2, "steps in an n-step return", 1, 100, panel=Panel.OFF_POLICY)
    negamax: bool = define_setting(
        False,
        "in a DQN's self-play of two sides that take turns, bootstrap from the opponent's turn",
        panel=Panel.OFF_POLICY,
    )
    tau: float = define_setting(
        0.1, "Polyak averaging rate of the target network; 1 is a hard copy", high=1, gt=0, panel=Panel.OFF_POLICY
    )
    target_every: int = define_setting(1, "updates between target network updates", 1, panel=Panel.OFF_POLICY)
    epsilon: float = define_setting(
        0.3,
        "initial probability of a random action; for ddpg, the noise's standard deviation",
        0,
        1,
        panel=Panel.OFF_POLICY,
    )
    epsilon_end: float = define_setting(0.01, "final epsilon", 0, 1, panel=Panel.OFF_POLICY)
    epsilon_steps: int | None = define_setting(
        None, "decisions over which epsilon decays; by default a fifth of the run", 1, panel=Panel.OFF_POLICY
    )
    temperature: float = define_setting(
        0.0, "above 0, a DQN samples from the softmax of its action values divided by this", 0, panel=Panel.OFF_POLICY
    )
    prioritised: bool = define_setting(False, "prioritised experience replay", panel=Panel.OFF_POLICY)
    priority_alpha: float = define_setting(0.5, "exponent of the priorities", high=2, gt=0, panel=Panel.OFF_POLICY)
    priority_beta: float = define_setting(
        0.5, "exponent of the importance sampling weights", 0, 1, panel=Panel.OFF_POLICY
    )
    mirror: bool = define_setting(
        False, "also learn each transition's image under a symmetry of the game", panel=Panel.ALGORITHM
    )
    dueling_baseline: Literal["mean", "max", "none"] = define_setting(
        "mean",
        "what a dueling head subtracts from its advantages; none gives rainbow a plain head",
        panel=Panel.OFF_POLICY,
    )
    atoms: int = define_setting(21, "quantiles of qrdqn, or atoms of rainbow", 2, 256, panel=Panel.OFF_POLICY)
    value_limit: float = define_setting(
        2.0, "rainbow's atoms and alphazero's values lie within plus and minus this", gt=0, panel=Panel.OFF_POLICY
    )

    rollout: int = define_setting(16_384, "for ppo, transitions between updates", 1, 10_000_000, panel=Panel.PPO)
    rollout_warmup: int = define_setting(
        0, "for ppo, decisions over which --rollout and --batch-size grow to their values", 0, panel=Panel.PPO
    )
    sequence_length: int = define_setting(
        32, "with --recurrent, decisions through which gradients flow back", 2, 4096, panel=Panel.PPO
    )
    epochs: int = define_setting(2, "for ppo, passes over each rollout", 1, 100, panel=Panel.PPO)
    clip: float = define_setting(0.2, "for ppo, the clipping range of the probability ratio", gt=0, panel=Panel.PPO)
    gae_lambda: float = define_setting(
        0.9, "for ppo, lambda of generalised advantage estimation", 0, 1, panel=Panel.PPO
    )
    entropy: float = define_setting(0.02, "for ppo, the initial entropy coefficient", 0, panel=Panel.PPO)
    entropy_end: float = define_setting(0.002, "the final entropy coefficient", 0, panel=Panel.PPO)
    magnet: float = define_setting(
        0.0, "for ppo, the weight of the KL penalty toward a slowly moving copy of the policy", 0, panel=Panel.PPO
    )
    magnet_tau: float = define_setting(0.02, "Polyak averaging rate of that copy", high=1, gt=0, panel=Panel.PPO)

    simulations: int = define_setting(
        16, "for alphazero, simulations per move in training and its evaluations", 2, 10_000, panel=Panel.ALPHAZERO
    )
    play_simulations: int = define_setting(
        600,
        "simulations per move when its checkpoints play",
        0,
        MAX_SIMULATIONS,
        panel=Panel.ALPHAZERO,
    )
    value_lambda: float = define_setting(
        0.8, "value targets: 0 is the search's value, and 1 the game's result", 0, 1, panel=Panel.ALPHAZERO
    )
    random_moves: int = define_setting(
        0, "each training game begins with 0 to this many random moves", 0, 1000, panel=Panel.ALPHAZERO
    )

    self_share: float = define_setting(
        0.4, "in self-play, the fraction of games with the learner on both sides", 0, 1, panel=Panel.OPPONENTS
    )
    given_share: float = define_setting(
        0.25,
        "in self-play, the fraction of the other games against the other --opponent players",
        0,
        1,
        panel=Panel.OPPONENTS,
    )
    league: tuple[str, ...] = define_setting(
        (), "in self-play, a frozen player that joins the snapshots; repeatable", panel=Panel.OPPONENTS
    )
    league_size: int = define_setting(48, "snapshots kept, spread over the run", 4, 256, panel=Panel.OPPONENTS)

    yardstick: tuple[str, ...] = define_setting(
        (), "an evaluation opponent, which selects the best checkpoint, or self; repeatable", panel=Panel.EVALUATION
    )
    evaluate_steps: int = define_setting(
        1_000_000, "decisions between evaluations, and between snapshots", 1, panel=Panel.EVALUATION
    )
    evaluate_episodes: int | None = define_setting(
        None, "the same interval in episodes, which takes precedence", 1, panel=Panel.EVALUATION
    )
    evaluate_rounds: int = define_setting(
        512, "rounds against each evaluation opponent", 1, 16_384, panel=Panel.EVALUATION
    )
    evaluate_set: GameSettings = define_setting(
        {}, "a setting of the game in evaluations only; repeatable", panel=Panel.EVALUATION
    )

    @model_validator(mode="before")
    @classmethod
    def _split_opponent_weights(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept a mapping from each opponent to its weight as `opponent`."""
        if not isinstance(weights := values.get("opponent"), Mapping):
            return values
        if values.get("opponent_weight"):
            raise ValueError("opponent has weights already: omit opponent_weight")
        return values | {"opponent": tuple(weights), "opponent_weight": tuple(weights.values())}

    def load_game(self, base_directory: Path, objects: Mapping[str, Any]) -> "Game":
        """Load the game. A path is relative to `base_directory`, and a Python object is looked up in `objects`."""
        is_file = re.search(r"\.py(:\w+)?$", self.game, re.IGNORECASE)
        spec = str(base_directory / Path(self.game).expanduser()) if is_file else objects.get(self.game, self.game)
        return load_game(spec, self.set, self.sides)

    def make_encoder(self, game: "Game", rules: Settings, entry_role: str, encoding: "RoleEncoding") -> "SpaceEncoder":
        """Return the encoder of a network with these settings."""
        from arena.runtime.space_encoder import SpaceEncoder  # `arena --help` does not import NumPy.

        recurrent_size = 0 if self.recurrent == "none" else self.recurrent_size
        return SpaceEncoder(
            game, rules, entry_role, encoding, self.identify_roles, self.frame_stack, recurrent_size, self.flat_inputs
        )

    @property
    def has_memory(self) -> bool:
        return self.frame_stack > 1 or self.recurrent != "none"

    @property
    def fixed_opponent_weights(self) -> list[float]:
        """The `opponent_weight` of each `opponent` other than `self`, or an empty list if none was given."""
        pairs = zip(self.opponent, self.opponent_weight, strict=False)
        return [weight for name, weight in pairs if name.lower() != SELF_PLAY]

    @property
    def is_self_play(self) -> bool:
        return SELF_PLAY in map(str.lower, self.opponent)
