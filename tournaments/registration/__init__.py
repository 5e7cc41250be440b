"""Registering entrants: finding submissions, naming and versioning them, and checking that they load."""
