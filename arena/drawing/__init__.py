"""Rendering of recorded games, in the terminal and to files, and charts."""
