"""A program in any language as a player. It reads one line of JSON for each decision, and writes one."""

import contextlib
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arena.errors import ArenaError
from arena.json_encoding import FLOAT32_MAX_LITERAL, encode_json
from arena.runtime.action_codecs import make_action_codec
from arena.type_aliases import Action
from arena.view import View

_MAX_REPLY_BYTES = 1 << 24
_STARTUP_POLL_SECONDS = 0.002
_OPTIONAL_FIELDS = ("text", "legal_actions", "action_names")

send_heartbeat: Callable[[], None] | None = None
"""Restarts the move timeout. It is set only in a player's host."""


class ProgramFailed(SystemExit):
    """The program can handle no more requests: it has exited, or its replies are out of sync."""


def split_command(command: str) -> list[str]:
    """Split a command into arguments as a shell does. Raises ArenaError if it is empty or malformed."""
    try:
        arguments = shlex.split(command, posix=os.name == "posix")
    except ValueError as error:
        raise ArenaError(f"cannot read the command {command!r}: {error}") from None
    if not arguments:
        raise ArenaError("exec: needs a command, as in exec:./bot")
    return arguments


def retry_if_killed(exit_code: int) -> None:
    """If a host's child was killed from outside, kill the host too. The arena then retries, as for any killed host."""
    if exit_code < 0 and -exit_code in (signal.SIGKILL, signal.SIGTERM) and send_heartbeat:
        os.kill(os.getpid(), -exit_code)


def describe_exit(exit_code: int) -> str:
    return repr(signal.strsignal(-exit_code)) if exit_code < 0 else f"exit code {exit_code}"


class ExternalProgram:
    """A batched player. One process of the program plays all the games of one role."""

    def __init__(self, command: str, working_directory: str) -> None:
        executable, *arguments = split_command(command)
        local_path = os.path.join(working_directory, executable)  # noqa: PTH118 - keeps a leading "./"
        try:
            self._process = subprocess.Popen(
                [local_path if os.path.isfile(local_path) else executable, *arguments],  # noqa: PTH113
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=working_directory,
                env=os.environ | {"ARENA_SEED": str(random.getrandbits(31))},
            )
        except OSError as error:
            raise ArenaError(f"cannot run {executable}: {error.strerror}") from None
        self._has_replied = False
        self._requested_fields: list[str] = []
        self._prefix_length = 0  # The bytes of the next request that `wait_until_reading` has written.

    def wait_until_reading(self) -> None:
        """Write the first byte of the first request, and wait until the program has read it or has exited."""
        if sys.platform != "win32":
            import fcntl
            import termios

            stdin = self._process.stdin
            assert stdin
            with contextlib.suppress(BrokenPipeError):
                self._prefix_length = os.write(stdin.fileno(), b"{")
            while any(fcntl.ioctl(stdin, termios.FIONREAD, bytes(4))) and self._process.poll() is None:
                time.sleep(_STARTUP_POLL_SECONDS)

    def act(self, view: View) -> Action:
        games = list(view.split())
        if send_heartbeat and not self._has_replied and len(games) > 1:
            # A program that never replies is then found within the timeout of one game, not of all.
            actions = self._request_actions(games[:1])
            send_heartbeat()
            actions += self._request_actions(games[1:])
        else:
            actions = self._request_actions(games)
        codec = make_action_codec(view.action_space)
        if codec.shape:
            return codec.unflatten_actions(np.array([codec.parse_action(action) for action in actions]))
        for action in actions:
            if type(action) is not str and (type(action) is not int or abs(action) >= 1 << 62):
                raise codec.make_illegal_action_error(action)
        return actions

    def _request_actions(self, views: Sequence[View]) -> list[Any]:
        games = [view.list_fields() | {name: getattr(view, name) for name in self._requested_fields} for view in views]
        line = self._exchange(encode_json({"games": games}, infinity=FLOAT32_MAX_LITERAL).encode() + b"\n")
        excerpt = repr(line.decode(errors="replace").strip()[:80])
        try:
            reply = json.loads(line)
        except ValueError:
            raise ProgramFailed(f"its reply {excerpt} is not a line of JSON; print anything else to stderr") from None
        if isinstance(reply, dict) and "fields" in reply and "actions" not in reply:
            self._add_requested_fields(reply["fields"], excerpt)
            return self._request_actions(views)
        if not isinstance(reply, dict) or not isinstance(actions := reply.get("actions"), list):
            raise ProgramFailed(f'its reply {excerpt} should be like {{"actions": [0, 1]}}')
        if len(actions) != len(games):
            raise ArenaError(f"its reply has {len(actions)} actions for {len(games)} games")
        self._has_replied = True
        return actions

    def _add_requested_fields(self, fields: object, excerpt: str) -> None:
        if not isinstance(fields, list) or any(name not in _OPTIONAL_FIELDS for name in fields):
            raise ProgramFailed(f"its reply {excerpt} should list fields among {', '.join(_OPTIONAL_FIELDS)}")
        if not (new_fields := [name for name in dict.fromkeys(fields) if name not in self._requested_fields]):
            raise ProgramFailed(f"its reply {excerpt} requests no field that it was not sent; it should have actions")
        self._requested_fields += new_fields

    def _exchange(self, request: bytes) -> bytes:
        """Write `request`, and return the next line that is not blank."""
        process = self._process
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(request[self._prefix_length :])
            process.stdin.flush()
        self._prefix_length = 0
        while line := process.stdout.readline(_MAX_REPLY_BYTES):
            if line.strip():
                return line
        exit_code = process.wait()
        retry_if_killed(exit_code)
        status = describe_exit(exit_code)
        raise ProgramFailed(f"its program ended with {status}, without a reply; it should answer every line")
