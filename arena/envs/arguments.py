"""Validation of the arguments that the environments of all games take."""

import secrets
from collections.abc import Collection, Mapping
from numbers import Integral

from arena.chance import derive_key
from arena.errors import ArenaError, make_unknown_name_error

MAX_BATCH_SIZE = 1 << 22


def make_seed_key(seed: int | None) -> int:
    """Return the key of an environment's games, which differs from every tournament's. None gives a random one."""
    if not isinstance(seed, Integral | None):
        raise ArenaError(f"seed = {seed!r}: should be a whole number")
    return derive_key("env", secrets.randbits(63) if seed is None else int(seed))


def validate_size(size: int) -> int:
    if isinstance(size, Integral) and 0 < size <= MAX_BATCH_SIZE:
        return int(size)
    raise ArenaError(f"size = {size!r}: should be a whole number from 1 to {MAX_BATCH_SIZE:,}")


def check_action_roles(actions: Mapping[str, object], roles: Collection[str]) -> None:
    """Raise ArenaError unless `actions` is a mapping whose keys are among `roles`."""
    if not hasattr(actions, "keys"):
        raise ArenaError(f"step takes a dict with the actions of {', '.join(roles)}")
    for role in actions.keys() - roles:
        raise make_unknown_name_error("role", role, roles)
