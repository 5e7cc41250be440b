"""Training runs: their context, loop, rollout workers, evaluation and directory."""
