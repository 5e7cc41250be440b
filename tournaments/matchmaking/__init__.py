"""Choosing which entrants play each other."""
