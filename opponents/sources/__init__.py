"""Resolving a player's name to its source and its files, without running any of its code."""
