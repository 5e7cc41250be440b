"""Players that search in simulated copies of a game."""
