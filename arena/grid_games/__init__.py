"""Board games that are written with the public API of `arena.CompiledGame`."""
