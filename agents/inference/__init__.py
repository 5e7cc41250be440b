"""Checkpoints, and the players that run their networks."""
