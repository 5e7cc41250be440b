"""Error messages for exceptions in users' code, with the file and line that raised them."""

import contextlib
import errno
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Protocol

from arena.errors import ArenaError, GameAborted

type SourceLocation = tuple[str, int | None]
"""A file name and a line number."""

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# In a checkout, three subpackages are symbolic links to siblings of the package directory.
ARENA_DIRECTORIES = (
    _PACKAGE_DIRECTORY,
    *((_PACKAGE_DIRECTORY / name).resolve() for name in ("agents", "opponents", "tournaments")),
)
_MAX_TRACEBACK_FRAMES = 20
_MAX_TRACEBACK_LENGTH = 3000
_MAX_SUMMARY_LENGTH = 300
_MAX_ARENA_ERROR_LENGTH = 3000  # The arena's own message may list valid names, such as an engine's options.
_DISTRIBUTION_BY_PACKAGE = {"pygame": "pygame-ce", "pyspiel": "open_spiel", "Box2D": "box2d"}
_MODULE_AS_CLASS_PATTERN = re.compile(r"'module'|module\(\) takes|isinstance\(\) arg 2")
_AGENT_SELECTOR_HINT = (
    ". PettingZoo 1.25 renamed the class agent_selector to AgentSelector: "
    "use `from pettingzoo.utils import AgentSelector`"
)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


@contextlib.contextmanager
def wrap_user_errors(message_prefix: str, root: str) -> Iterator[None]:
    """Re-raise an exception from the code in the directory `root` as an ArenaError that starts with the prefix."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ArenaError(f"{message_prefix}: {summarize_error(error, root)}") from error


class wrap_game_errors:
    """Re-raise an exception from a game's code as an ArenaError with its file and line.

    It is entered at every step, where a generator-based context manager would be several times slower.
    """

    __slots__ = ("_subject",)

    def __init__(self, game: _Named | str) -> None:
        self._subject = game

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, ArenaError | GameAborted):
            return
        if isinstance(error, Exception | SystemExit):
            name = self._subject if isinstance(self._subject, str) else self._subject.name
            raise ArenaError(f"the game {name} failed: {describe_game_error(error)}") from error


def describe_game_error(error: BaseException) -> str:
    """Return a one-line summary with the innermost frame in the user's code, or else in a library."""
    import_error = error if isinstance(error, ModuleNotFoundError) else error.__cause__
    hint = _AGENT_SELECTOR_HINT if _uses_old_agent_selector(error) else ""
    if isinstance(import_error, ModuleNotFoundError) and import_error.name and not hint:
        package = import_error.name.partition(".")[0]
        return f"it needs the package {_DISTRIBUTION_BY_PACKAGE.get(package, package)}, which is not installed"
    locations = [
        (file, line) for file, line in _list_locations(error) if not is_arena_path(file) and not file.startswith("<")
    ]
    user_locations = [(file, line) for file, line in locations if not is_installed_path(file)]
    if not locations:
        return summarize_error(error, "") + hint
    file, line = (user_locations or locations)[-1]
    return summarize_error(error, "", f"{Path(file).name}, line {line}") + hint


def _uses_old_agent_selector(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that it wraps, comes from PettingZoo's former class `agent_selector`."""
    if error is None:
        return False
    if isinstance(error, ImportError | AttributeError) and "agent_selector" in str(error):
        is_about_module = isinstance(error, ImportError) or isinstance(error.obj, ModuleType)
        if is_about_module and "pettingzoo" in str(error):
            return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and isinstance(error, TypeError) and _MODULE_AS_CLASS_PATTERN.search(str(error)):
        # The name now refers to a module, which may have been imported under an alias.
        module = sys.modules.get("pettingzoo.utils.agent_selector")
        scope = {**frames[-1].f_globals, **frames[-1].f_locals}
        names = (*frames[-1].f_code.co_names, *frames[-1].f_code.co_varnames)
        if any(name == "agent_selector" or (module and scope.get(name) is module) for name in names):
            return True
    return _uses_old_agent_selector(error.__cause__)


def summarize_error(error: BaseException, root: str, default_location: str = "") -> str:
    """Return a one-line summary with the innermost frame under the directory `root`, or else `default_location`."""
    message = "".join(traceback.format_exception_only(error)).removeprefix("arena.errors.ArenaError: ")
    if isinstance(error, SyntaxError) and error.filename:
        message = f"{type(error).__name__}: {error.msg}"
    location = find_user_frame(_list_locations(error), root) or default_location
    max_length = _MAX_ARENA_ERROR_LENGTH if isinstance(error, ArenaError) else _MAX_SUMMARY_LENGTH
    message = make_printable(" ".join(_strip_root(message, root).split())[:max_length])
    return f"{message} ({location})" if location else message


def format_user_traceback(error: BaseException, root: str) -> str:
    """Return the traceback without the arena's frames, or an empty string if it has no other frames."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_arena_path(frame.filename) and not frame.filename.startswith("<frozen")
    ]
    if not frames:
        return ""
    stack = "Traceback (most recent call last):\n" + "".join(traceback.format_list(frames[-_MAX_TRACEBACK_FRAMES:]))
    message = "".join(traceback.format_exception_only(error))
    text = stack[-_MAX_TRACEBACK_LENGTH:] + message[:_MAX_TRACEBACK_LENGTH]
    return make_printable(_strip_root(text, root).rstrip())


def find_user_frame(locations: Sequence[SourceLocation], root: str) -> str:
    """Return the last location in the user's code under `root`, as "FILE, line N", or an empty string."""
    for file, line in reversed(locations):
        if root and Path(file).is_relative_to(root):
            relative_path = Path(file).relative_to(root)
            # `root` may contain a virtual environment, or a checkout of this project.
            if "site-packages" not in relative_path.parts and not is_arena_path(file):
                return f"{relative_path.as_posix()}, line {line}"
    return ""


def make_printable(text: str) -> str:
    """Replace non-printable characters other than newlines with spaces, so that `text` cannot control a terminal."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):  # PyTorch reports a failed allocation as a RuntimeError.
        return "can't allocate memory" in str(error) or "bad_alloc" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


def is_arena_path(path: str) -> bool:
    return any(map(Path(path).is_relative_to, ARENA_DIRECTORIES))


def is_installed_path(path: str) -> bool:
    """Return whether `path` is in an installed package or in the standard library."""
    return "site-packages" in Path(path).parts or Path(path).is_relative_to(Path(traceback.__file__).parent)


def _list_locations(error: BaseException) -> list[SourceLocation]:
    """Return the locations in the traceback, innermost last. A SyntaxError adds the location of the invalid code."""
    locations: list[SourceLocation] = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        locations.append((error.filename, error.lineno))
    return locations


def _strip_root(text: str, root: str) -> str:
    """Make the paths in `text` relative to `root`, so that a message does not depend on where the code ran."""
    return text.replace(str(Path(root, "x"))[:-1], "") if len(Path(root).parts) > 1 else text
