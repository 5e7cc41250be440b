"""Attributing this process's file accesses to the game or the function that makes them.

An audit hook inspects the call stack when a file is opened, so steps that open no file have no overhead.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from arena.game import Batch, Game
from arena.user_code.accesses import COMPILED_SUFFIXES, make_absolute, parse_open_flags
from arena.user_code.inputs import CODE, CWD, InputFiles, read_file_stamp
from arena.user_code.packages import lazily_imported_files
from arena.user_code.tracebacks import is_arena_path, is_installed_path

type _AuditArguments = tuple[Any, ...]  # Their types depend on the event.

_FILE_EVENTS = frozenset({"open", "exec", "ctypes.dlopen", "sqlite3.connect", "os.rename", "os.listdir", "os.scandir"})
_GLOB_EVENTS = frozenset({"glob.glob", "pathlib.Path.glob"})
_TRACED_EVENTS = _FILE_EVENTS | _GLOB_EVENTS
_MAX_CACHED_ACCESSES = 10_000

_is_installed_path = functools.lru_cache(maxsize=4096)(is_installed_path)
_is_arena_path = functools.lru_cache(maxsize=4096)(is_arena_path)
_access_stamps: WeakKeyDictionary[InputFiles, dict[tuple[str, bool], tuple[int, ...]]] = WeakKeyDictionary()


class _ThreadState(threading.local):
    inputs: InputFiles | None = None
    is_in_hook = False


_thread_state = _ThreadState()


@contextlib.contextmanager
def trace_inputs(inputs: InputFiles) -> Iterator[None]:
    """Record in `inputs` the files that this thread accesses within the block.

    From the first call on, the accesses of every `Game` and its `Batch` are also recorded, in `Game.input_files`.
    """
    _install_hook()
    previous = _thread_state.inputs
    _thread_state.inputs = inputs
    try:
        yield
    finally:
        _thread_state.inputs = previous


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_handle_event)


def _handle_event(event: str, arguments: _AuditArguments) -> None:
    if event not in _TRACED_EVENTS or _thread_state.is_in_hook:
        return
    _thread_state.is_in_hook = True
    try:
        if caller := sys._getframe().f_back:
            _record_event(event, arguments, caller)
    finally:
        _thread_state.is_in_hook = False


def _record_event(event: str, arguments: _AuditArguments, caller: FrameType) -> None:
    target = arguments[1] if event == "os.rename" else arguments[0]
    is_import = caller.f_code.co_filename.startswith("<frozen importlib")
    if event == "exec":  # An import from a .pyc file does not open the source.
        target = target.co_filename if is_import else None
    elif is_import or caller.f_globals.get("__name__") == "tokenize":  # It reads source lines for warnings.
        return
    absolute_path = make_absolute(target)
    if (
        not absolute_path
        or "\0" in absolute_path
        or absolute_path.endswith(COMPILED_SUFFIXES)
        or _is_installed_path(absolute_path)
    ):
        return
    if _is_arena_path(caller.f_code.co_filename) or not (inputs := _find_game_inputs(caller) or _thread_state.inputs):
        return
    if event == "open" and not _is_new_access(inputs, absolute_path, _is_output(arguments[2])):
        return
    path = Path(absolute_path)
    is_relative = not Path(os.fsdecode(target)).is_absolute() and inputs.anchors.get(CWD) == Path.cwd()
    if not inputs.is_input_path(path) or os.fsdecode(target).startswith(("<", ":")):  # <frozen os>, :memory:
        return
    if event == "os.rename" or (event == "open" and _is_output(arguments[2])):
        inputs.record_write(path, is_relative=is_relative)
    elif event in _GLOB_EVENTS:
        pattern = path if event == "glob.glob" else path / str(arguments[1])
        inputs.record_read(pattern, is_relative=is_relative, is_pattern=True)
    elif event in ("os.listdir", "os.scandir"):
        # Results and players are stored beside the code, so the listing of that directory is no input.
        directories = (inputs.anchors.get(anchor, Path.cwd()) for anchor in (CODE, CWD))
        if not any(directory.is_relative_to(path) for directory in directories):
            inputs.record_read(path / "*", is_relative=is_relative, is_pattern=True)
    else:
        inputs.record_read(path, is_relative=is_relative)
        if event == "exec" and inputs is not _thread_state.inputs:
            lazily_imported_files.add(absolute_path)


def _is_new_access(inputs: InputFiles, path: str, is_output: bool) -> bool:
    """Return False if the file is opened as it was before, and is unchanged. A game may open it at every step."""
    stamps = _access_stamps.setdefault(inputs, {})
    stamp = () if is_output else read_file_stamp(path)
    if stamps.get((path, is_output)) == stamp:
        return False
    if len(stamps) < _MAX_CACHED_ACCESSES:
        stamps[path, is_output] = stamp
    return True


def _is_output(flags: int) -> bool:
    """Mode `r+`, the default of `numpy.memmap`, counts as reading."""
    mode = parse_open_flags(flags)
    return mode.writes and (not mode.reads or bool(flags & os.O_CREAT))


def _find_game_inputs(frame: FrameType | None) -> InputFiles | None:
    """Return the inputs of the user's game that is on the call stack, if there is one.

    A user's `Batch` need not refer to its game, so that is taken from the object that calls the batch.
    """
    is_in_batch = False
    while frame:
        if frame.f_code.co_varnames[:1] == ("self",):
            instance = frame.f_locals.get("self")
            is_in_batch |= issubclass(type(instance), Batch)
            attributes = getattr(instance, "__dict__", {}) if is_in_batch else {}
            # `isinstance` could run a user's `__class__` property, so the types are compared.
            candidates: tuple[Any, ...] = instance, attributes.get("game"), attributes.get("_game")
            for game in candidates:
                if issubclass(type(game), Game) and game.input_files.anchors:
                    inputs: InputFiles = game.input_files
                    return inputs
        frame = frame.f_back
    return None
