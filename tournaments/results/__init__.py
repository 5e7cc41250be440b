"""Stored results, their statistics, and the report that is built from them."""
