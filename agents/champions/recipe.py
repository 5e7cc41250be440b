"""The training recipes of the shipped champions.

`python -m arena.agents.champions.recipe DIR [NAME ...]` writes their weights to DIR, and resumes if it was interrupted.
The names are `duel-greedy`, `duel`, `evasion` and `connect_four`; by default all are trained.
"""

import sys
from pathlib import Path
from typing import Any

from arena.agents import train
from arena.file_io import write_atomically

_LARGE_NETWORK = {"bfloat16": True, "batch_size": 1024}
_DUEL = {
    **_LARGE_NETWORK,
    "games": 1024,
    "buffer_size": 1_000_000,
    "self_share": 0.5,
    "evaluate_steps": 4e6,
    "evaluate_rounds": 256,
}
_EXPLOITER: dict[str, Any] = {"games": 1024, "batch_size": 512, "lr": 1e-3}
# From the default initial states, self-play stays at high speed, and then fails against a slow opponent.
_WIDE_INITIAL_STATES = {
    "start_speed": (40, 300),
    "start_range": (1100, 4500),
    "start_height": (2000, 10_000),
    "start_height_gap": (-1500, 1500),
}
# A head-on pass is a draw. It takes many games against `pursuit` to learn where that can be avoided.
_OPPONENTS = ["self", *["pursuit"] * 6, "expert", "random"]
_EXPLOITERS = 8
# For each stage that follows an exploiter: how many times the greedy player joins the league, and its settings.
_LAST_STAGES: tuple[tuple[int, dict[str, Any]], ...] = (
    (3, {"steps": 24e6, "lr": 1.5e-4, "lr_end": 1e-4, "self_share": 0.25, "given_share": 0.5}),
    (8, {"steps": 40e6, "lr": 1.5e-4, "lr_end": 2e-6, "self_share": 0.1, "given_share": 0.35}),
)


def _train_stage(out: Path, **settings: Any) -> Path:
    print(f"training {out}", file=sys.stderr)
    if not (out / "curve.png").exists():  # A run writes this file last.
        train(out=out, **{"resume": True} if (out / "run.json").exists() else settings)
    return out / "last.safetensors"


def _train_exploiter(output_directory: Path, player: Path, previous_exploiters: list[Path]) -> Path:
    """Start, in rotation, from a new small network, `player`, the previous small network, and `player` again."""
    fine_tuning = {"bfloat16": True, "start_from": player, "steps": 9e6, "lr": 4e-4, "lr_end": 1e-4}
    exploiter_settings: dict[str, Any] = {"steps": 50e6}
    if len(previous_exploiters) % 2:
        exploiter_settings = fine_tuning | {"epsilon": 0.1, "epsilon_end": 0.02}
    elif len(previous_exploiters) % 4:
        exploiter_settings = {"start_from": previous_exploiters[-2], "steps": 30e6, "epsilon": 0.15}
    stage_index = len(previous_exploiters) + 1
    out = output_directory / f"exploiter-{stage_index}"
    return _train_stage(
        out, opponent=player, seed=100 + stage_index, evaluate_steps=4e6, **_EXPLOITER | exploiter_settings
    )


def train_greedy_duel(output_directory: Path) -> Path:
    """Train a league on wide initial states, add one exploiter in each stage, and anneal the learning rate."""
    initial_settings = {
        "hidden": (256,) * 4,
        "set": _WIDE_INITIAL_STATES,
        "steps": 40e6,
        "lr": 7e-4,
        "lr_end": 3e-4,
        "given_share": 0.6,
    }
    exploration = {"epsilon": 0.15, "epsilon_end": 0.02, "epsilon_steps": 5e6}
    player = _train_stage(output_directory / "duel-0", opponent=_OPPONENTS, **_DUEL, **initial_settings, **exploration)
    league: list[Path] = []
    for stage_index in range(1, _EXPLOITERS + 1):
        newest = _train_exploiter(output_directory, player, league)
        lr = 3.5e-4 * 0.92**stage_index
        opponent_settings = {"opponent": [*_OPPONENTS, newest], "league": league, "given_share": 0.45}
        schedule = {"steps": 12e6, "lr": lr, "lr_end": lr / 2, "epsilon": 0.03, "epsilon_end": 0.02}
        player = _train_stage(
            output_directory / f"duel-{stage_index}",
            start_from=player,
            seed=stage_index,
            **_DUEL,
            **opponent_settings,
            **schedule,
        )
        league = [*league, newest]
    opponent_settings = {"opponent": _OPPONENTS, "league": league, "given_share": 0.35}
    schedule = {"steps": 30e6, "lr": 1.6e-4, "lr_end": 2e-6, "epsilon": 0.02, "epsilon_end": 0.01}
    return _train_stage(
        output_directory / "duel-finish",
        start_from=player,
        seed=_EXPLOITERS + 1,
        **_DUEL,
        **opponent_settings,
        **schedule,
    )


def train_duel(output_directory: Path) -> Path:
    """Make the greedy player stochastic, so that a search cannot predict it, and train it against new exploiters.

    It starts from the greedy player in `output_directory`, or else from the one that is shipped.
    """
    greedy = path if (path := output_directory / "duel-greedy.safetensors").exists() else "veteran"

    def continue_training(
        stage_index: int, player: Any, scripted_counts: tuple[int, int], league: list[Any], **settings: Any
    ) -> Path:
        opponents = ["self", *["pursuit"] * scripted_counts[0], *["expert"] * scripted_counts[1], "random"]
        defaults = _DUEL | {"evaluate_rounds": 512, "epsilon": 0.005, "epsilon_end": 0.005, "seed": 20 + stage_index}
        return _train_stage(
            output_directory / f"mixed-{stage_index}",
            start_from=player,
            opponent=opponents,
            league=league,
            **defaults | settings,
        )

    noisy = {"temperature": 0.012, "epsilon": 0.02, "epsilon_end": 0.01, "self_share": 0.4, "given_share": 0.55}
    player = continue_training(0, greedy, (4, 3), [greedy], steps=40e6, lr=3e-4, lr_end=1.5e-4, **noisy)
    player = continue_training(
        1, player, (8, 3), [greedy], steps=24e6, lr=2e-4, lr_end=1e-4, self_share=0.3, given_share=0.75
    )
    league: list[Any] = []
    exploration: dict[str, Any] = {"steps": 60e6}
    for stage_index, (greedy_count, stage_settings) in enumerate(_LAST_STAGES, 2):
        out = output_directory / f"mixed-exploiter-{stage_index}"
        exploiter = _train_stage(
            out, opponent=player, seed=120 + stage_index, evaluate_steps=10e6, **_EXPLOITER | exploration
        )
        exploration = {"start_from": exploiter, "steps": 40e6, "epsilon": 0.15}
        league += [exploiter] * stage_index
        player = continue_training(
            stage_index,
            player,
            (7, 4),
            [greedy] * greedy_count + league,
            temperature=0.006,
            evaluate_steps=10e6,
            **stage_settings,
        )
    return player


def train_evasion(output_directory: Path) -> Path:
    """Train three leagues with a learning interceptor. Ending against frozen ones alone is easily exploited."""
    shared: dict[str, Any] = {"game": "evasion", "evaluate_steps": 4e6, "evaluate_rounds": 1024}
    league = {**shared, **_LARGE_NETWORK, "opponent": ["self", "pn", "pn1", "pn5", "loft"]}
    initial_settings = {"hidden": (256, 256), "steps": 100e6, "lr": 7e-4, "lr_end": 1.5e-4, "given_share": 0.6}
    schedule = {"lr": 4e-4, "lr_end": 1e-5, "epsilon": 0.15, "given_share": 0.5}

    def train_against_exploiter(player: Path, stage_index: int, steps: float, *frozen: Path) -> Path:
        out = output_directory / f"evasion-exploiter-{stage_index}"
        exploiter = _train_stage(out, role="interceptor", opponent=player, steps=20e6, **shared)
        stage_settings = {"start_from": player, "seed": stage_index, "steps": steps, "league": [*frozen, exploiter]}
        return _train_stage(output_directory / f"evasion-{stage_index}", **league, **schedule, **stage_settings)

    player = _train_stage(output_directory / "evasion-0", **league, **initial_settings)
    player = train_against_exploiter(player, 1, 54e6, player.parent / "interceptor" / player.name)
    return train_against_exploiter(player, 2, 300e6)


def train_connect_four(output_directory: Path) -> Path:
    """One run of AlphaZero. The network is small, since a move's time is better spent on more simulations."""
    return _train_stage(
        output_directory / "connect_four",
        game="connect_four",
        algo="alphazero",
        steps=6e6,
        patches=64,
        hidden=(160,) * 5,
        simulations=24,
        play_simulations=6000,
        games=1024,
        batch_size=1024,
        buffer_size=500_000,
        evaluate_steps=500_000,
    )


RECIPES = {
    "duel-greedy": train_greedy_duel,
    "duel": train_duel,
    "evasion": train_evasion,
    "connect_four": train_connect_four,
}

if __name__ == "__main__":
    for _name in sys.argv[2:] or RECIPES:
        write_atomically(Path(sys.argv[1], f"{_name}.safetensors"), RECIPES[_name](Path(sys.argv[1])).read_bytes())
