"""Learners on Tianshou, the self-play league, checkpoints and the shipped champions.

PyTorch is imported when one of these is first called. Bad input raises `arena.ArenaError`.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arena.agents.results import ExploitResult, TrainingProgressCallback, TrainResult
from arena.agents.settings import EXPLOIT_EXCLUDED_SETTINGS, TrainSettings
from arena.errors import ArenaError

if TYPE_CHECKING:
    import torch

    from arena.agents.inference.checkpoint_player import LoadedCheckpoint
    from arena.agents.training.trainer import EvaluationCallback

__all__ = ["exploit", "load_checkpoint", "load_policy", "train"]


def _document_settings[F: Callable[..., object]](excluded: Collection[str]) -> Callable[[F], F]:
    """Return a decorator that appends the fields of `TrainSettings`, except `excluded`, to a docstring."""

    def decorate(function: F) -> F:
        lines = [inspect.getdoc(function) or "", "", "Settings (the game and the algorithm may change a default):"]
        for name, field in TrainSettings.model_fields.items():
            if name not in excluded:
                line = f"{name}={field.default!r}: {field.description}"
                lines.append(textwrap.fill(line, width=116, initial_indent=" " * 4, subsequent_indent=" " * 8))
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


@_document_settings(excluded=("game",))
def train(
    game: Any = None,
    *,
    progress: TrainingProgressCallback | None = None,
    callback: "EvaluationCallback | None" = None,
    **settings: Any,
) -> TrainResult:
    """Train a learner, as `arena train` does.

    Args:
        game: Its name, or the game itself. By default the duel.
        progress: Called a few times a second with the run's progress.
        callback: Called with the `Trainer` after each evaluation, the first of which precedes any training. It may read
            or modify `trainer.model`. If it returns False, the run stops, and can be resumed.
        **settings: The settings below. A player, a reward, a network or an algorithm may be the object itself.
            `opponent` may map each opponent to its weight.

    Returns:
        The run's summary, as `--json` prints it.

    Raises:
        ArenaError: If a setting is invalid, the user's code fails, or the loss is not finite.
    """
    from arena.agents.training.run_directory import RunDirectory
    from arena.agents.training.session import run_training

    if callback is not None and not callable(callback):
        raise ArenaError(f"callback should be a function of the trainer, not {callback!r}")
    run = RunDirectory.open({"game": game, **settings} if game else settings)
    with run.context:
        return run_training(run, progress, callback)


@_document_settings(excluded=(*EXPLOIT_EXCLUDED_SETTINGS, "role"))
def exploit(player: Any, **settings: Any) -> ExploitResult:
    """Find a best response to a player, as `arena exploit` does.

    Args:
        player: A name, a function or a class.
        **settings: `role` (the player's), `rounds` (on which a response is scored), `method` (any of `exact`,
            `learned`, `search`, `lookahead`, `mcts` and `champion`), `progress` (as in `train`), and the settings
            below.

    Returns:
        The best response's `score`, and that of each of the `methods`.

    Raises:
        ArenaError: If a setting is invalid, the player fails, or a requested method does not apply.
    """
    from arena.agents.exploitability.best_response import find_best_response

    return find_best_response(player, **settings)


def load_checkpoint(run: str | os.PathLike[str], code: Callable[..., Any] | None = None) -> "LoadedCheckpoint":
    """Load a checkpoint as a player for `match` and the like.

    Args:
        run: A run directory, for its best checkpoint; any checkpoint; or `champion`.
        code: The function that was given as its `algo` or its `network`, unless `run` names it, as in FILE.py:NAME@RUN.

    Raises:
        ArenaError: If `run` is not a readable checkpoint, or `code` is missing.
    """
    from arena.agents.inference.checkpoint_player import LoadedCheckpoint
    from arena.agents.training.run_settings import find_checkpoint
    from arena.opponents.loader import load_function
    from arena.registry import load_game

    source = find_checkpoint(os.fspath(run), load_game("duel"), "red", Path.cwd())
    factory = load_function(f"{source.target}:{source.attribute}", "the network") if source.weights else code
    return LoadedCheckpoint(Path(source.weights or source.target), factory)


def load_policy(
    run: str | os.PathLike[str], network: Callable[..., Any] | None = None, *, role: str | None = None
) -> "torch.nn.Module":
    """Load a checkpoint as a PyTorch module. The game is not needed, and masks are left to the caller.

    Args:
        run: As `load_checkpoint` takes it.
        network: The function that was given as its `network`, if any.
        role: The role to play, if the checkpoint has a policy for each of several. Defaults to the run's `role`.

    Returns:
        A module from float32 observations `[batch_size, observation_size]` to action values; for PPO, to logits.
        It is also a player. With memory, it also takes `state` and `previous_action`, and returns the next state too.

    Raises:
        ArenaError: As `load_checkpoint` does, or if `role` is unknown or the checkpoint is of a user's algorithm.
    """
    from arena.agents.inference.export import ExportedMemoryPolicy, ExportedPolicy

    stored = load_checkpoint(run, network).select_role(role)
    policy_type = ExportedMemoryPolicy if stored.header.get_train_settings().has_memory else ExportedPolicy
    policy = policy_type(stored.build_network(), stored.header, stored.get_role_index(role), is_role_fixed=bool(role))
    return policy.eval().requires_grad_(False)
