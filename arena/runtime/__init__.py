"""Run any `Game`: players, views, the match loop, auto-reset batches, simulation and action logs."""
