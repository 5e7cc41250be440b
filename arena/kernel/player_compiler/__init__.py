"""Compiles a player's function into a loop over the games of a view. No game kernel inlines code from here."""
