"""Confining a player's host with Landlock and seccomp."""
