"""Batched Monte Carlo tree search over state snapshots, for any number of sides."""
