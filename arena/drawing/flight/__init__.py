"""The renderer of the flight games."""
