"""The players that ship with the arena."""
