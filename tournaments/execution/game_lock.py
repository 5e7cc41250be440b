"""Serializing the threads that run a game in this process, where they share `sys.modules` and the global generators."""

import os
import sys
import threading
from contextlib import AbstractContextManager

_lock = threading.RLock()


def get_game_lock() -> AbstractContextManager[object]:
    """Return the lock to hold while loading, probing or playing a game outside a worker."""
    return _lock


def _replace_lock() -> None:
    """Give a forked child a new lock, since the thread that holds the inherited one may not exist there."""
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_replace_lock)
