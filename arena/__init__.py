"""selfplay-arena: a fast arena for multi-agent self-play.

Importing this registers `arena/duel-v0` and `arena/evasion-v0` with PettingZoo and Gymnasium.
Numba is imported when the first built-in game is loaded.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import pettingzoo

from arena.board import Board, BoardStyle, Piece
from arena.cards import Card, CardLayout, Hand
from arena.errors import ArenaError
from arena.game import Batch, Ending, Frame, Game, Measure, Seen, Step
from arena.game_compiler.game import CompiledGame
from arena.game_names import FLIGHT_GAMES
from arena.settings import Settings
from arena.view import Future, View

if TYPE_CHECKING:
    from arena.envs.batch_env import BatchEnv
    from arena.kernel.compiled_player import CompiledFunction

__all__ = [
    "ArenaError",
    "Batch",
    "Board",
    "BoardStyle",
    "Card",
    "CardLayout",
    "CompiledGame",
    "Ending",
    "Frame",
    "Future",
    "Game",
    "Hand",
    "Measure",
    "Piece",
    "Seen",
    "Settings",
    "Step",
    "View",
    "aec_env",
    "batch_env",
    "compiled",
    "parallel_env",
]


def compiled(function: Callable[..., Any]) -> "CompiledFunction":
    """Compile a player of the duel or of evasion with Numba, like the built-in scripted players.

    Args:
        function: `act(view)`, which returns an action. Or `act(view, state=0)`, which returns the action and the next
            state: a number or an IntEnum, whose default is the initial state of each game.

    Returns:
        A player, which is compiled on first use.
    """
    from arena.kernel.compiled_player import CompiledFunction

    return CompiledFunction(function)


def parallel_env(
    game: object = "duel", *, render_mode: str | None = None, **settings: Any
) -> "pettingzoo.ParallelEnv[str, Any, Any]":
    """Create one game as a PettingZoo parallel environment. The action of an agent that is not to move is ignored.

    Args:
        game: A `--game` value, an environment factory or a `Game`.
        render_mode: "ansi" or "rgb_array", and in a flight game also "human".
        **settings: The game's settings, which `arena list` shows.

    Raises:
        ArenaError: `game`, `render_mode` or a setting is invalid.
    """
    from arena.envs.factories import create_parallel_env

    return create_parallel_env(*_load_game(game, settings), render_mode)


def aec_env(
    game: object = "duel", *, render_mode: str | None = None, **settings: Any
) -> "pettingzoo.AECEnv[str, Any, Any]":
    """Create one game as a PettingZoo turn-based environment.

    Args:
        game: A `--game` value, an environment factory or a `Game`.
        render_mode: "ansi" or "rgb_array", and in a flight game also "human".
        **settings: The game's settings, which `arena list` shows.

    Raises:
        ArenaError: `game`, `render_mode` or a setting is invalid.
    """
    from arena.envs.factories import create_aec_env

    return create_aec_env(*_load_game(game, settings), render_mode)


def batch_env(
    game: object = "duel",
    size: int = 1024,
    *,
    seed: int | None = None,
    device: str = "cpu",
    set: Mapping[str, Any] | None = None,
    **settings: Any,
) -> "BatchEnv":
    """Create a vectorized environment whose games reset automatically when they end.

    Args:
        game: A `--game` value, an environment factory or a `Game`.
        size: The number of games.
        seed: Determines every initial state and chance event. By default they differ from run to run.
        device: "cpu" for NumPy arrays, or in a flight game a CUDA device for PyTorch tensors.
        set: More settings, for those that have the name of a parameter, as in `set={"size": 7}`.
        **settings: The game's settings, which `arena list` shows.

    Raises:
        ArenaError: An argument or a setting is invalid, or `device` is not available.
    """
    from arena.envs.factories import create_batch_env

    return create_batch_env(*_load_game(game, {**(set or {}), **settings}), size, seed, str(device))


def _load_game(spec: object, settings: Mapping[str, Any]) -> tuple[Game, Settings]:
    from arena.registry import load_game

    game = load_game(spec, settings)
    return game, game.configure(settings)


_GYMNASIUM_ENTRY_POINT = "arena.opponents:gym_env"
for _name in FLIGHT_GAMES:
    pettingzoo.register("parallel", f"arena/{_name}-v0", "arena:parallel_env", kwargs={"game": _name})
    gymnasium.register(
        f"arena/{_name}-v0", _GYMNASIUM_ENTRY_POINT, vector_entry_point=_GYMNASIUM_ENTRY_POINT, kwargs={"game": _name}
    )
