"""Built-in players, resolving and loading any player, and one role of a game as a Gymnasium environment."""

from arena.opponents.gymnasium_env import gym_env
from arena.opponents.player_factory import load_player

__all__ = ["gym_env", "load_player"]
