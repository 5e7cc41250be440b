"""Adapters that present third-party games, from PettingZoo and OpenSpiel, as a `Game`."""
