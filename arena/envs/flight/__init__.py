"""Environments that call the flight kernel directly, without the runtime's per-step bookkeeping."""
