"""The environment of the fork server from which confined hosts are forked."""

import os
import sys
from pathlib import Path

_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME")  # Where they are set, Python may not start without them.
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/games:/usr/games"


def get_search_path() -> str:
    return f"{Path(sys.executable).parent}:{_SYSTEM_PATH}"


def make_server_environment() -> dict[str, str]:
    """Return the server's whole environment. A variable that it deleted later would remain in its hosts' memory."""
    inherited = {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}
    return {**inherited, "PATH": get_search_path(), "LANG": "C.UTF-8"}
