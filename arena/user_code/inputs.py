"""The input files of a game or a training run, each with the digest that it had when it was first read."""

import glob
import hashlib
import os
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from arena.errors import ArenaError
from arena.user_code.accesses import is_user_path
from arena.user_code.static_dependencies import digest_file, is_python_file, list_string_literals, list_written_files
from arena.user_code.tracebacks import is_arena_path, is_installed_path

WRITTEN = "written"
"""The digest of an output file, such as a log. It matches any other digest."""
MISSING = ""
"""The digest of a file that does not exist."""
CODE = "{code}"
CWD = "{cwd}"
"""The anchors for the directory of the code and for the working directory."""

_GLOB_PREFIX = "glob:"
_DIGEST_LENGTH = 16
_MAX_TEXT_BYTES = 1 << 24
_MAX_PARENT_LEVELS = 3  # A file further than this from the code does not move with it.
_MAX_WRITTEN_PATHS = 10_000
_digest_cache: dict[str, tuple[tuple[int, ...], str]] = {}


class InputFiles:
    """A relocatable record of input files and their digests.

    A key is `ANCHOR/relative/path` or an absolute path. With the prefix `glob:` it is a pattern, and its digest covers
    the names that match. The anchors are `{code}`, `{cwd}` and, for a setting that is an absolute path, `{set.NAME}`.

    Attributes:
        owner: What reads the files, for error messages.
        anchors: The directory of each anchor. If it is empty, every key is an absolute path.
        digests: The digest of each key.
    """

    def __init__(self, owner: str = "", anchors: Mapping[str, Path] | None = None) -> None:
        self.owner = owner
        self.anchors = dict(anchors or {})
        self.digests: dict[str, str] = {}
        self._named_keys: set[str] = set()
        self._named_basenames: set[str] = set()
        self._named_paths: dict[Path, str] = {}  # The anchor of each path in a setting or a string literal.
        self._written_paths: set[Path] = set()
        self._changed_key: str | None = None

    def add_settings(self, name: str, value: object) -> None:
        """Add the files that a setting names, at any depth. A compiled library may read them without an audit event."""
        if isinstance(value, Mapping | list | tuple):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                self.add_settings(f"{name}.{key}", item)
        elif isinstance(value, str | os.PathLike) and (text := os.path.expanduser(value)) and "\0" not in text:  # noqa: PTH111 - accepts any string
            path = Path(os.path.normpath(self.anchors[CWD] / text))
            anchor = f"{{{name}}}" if Path(text).is_absolute() else CWD
            if path == path.parent:
                return
            self.anchors.setdefault(anchor, path.parent)
            self._named_paths[path] = anchor
            self._named_basenames.add(path.name)
            self.add_named_files([path])

    def add_code(self, paths: Collection[Path]) -> None:
        """Add source files and the data files that they name, except those that they write by a literal name."""
        sources = [path for path in paths if is_python_file(path)]
        written_names = {name for path in sources for name in list_written_files(path)}
        for text in {text for path in sources for text in list_string_literals(path)}:
            self._named_basenames.add(Path(text).name)
            if Path(text).is_absolute() and len(Path(text).parts) > 2:
                self._named_paths.setdefault(Path(text), "")
        self.add_named_files(path for path in paths if path.name not in written_names)

    def add_named_files(self, paths: Iterable[Path]) -> None:
        """Add files that count as inputs unless they are later seen to be written."""
        for path in paths:
            if os.path.isfile(path) and path.suffix.lower() != ".log":  # noqa: PTH113 - accepts any string
                key = self._make_key(path, is_relative=False)
                self.digests.setdefault(key, digest_input(path))
                self._named_keys.add(key)

    def add_record(self, other: "InputFiles") -> None:
        """Add the data files of a record that has other anchors."""
        for key, digest in other.digests.items():
            if (path := other.resolve_key(key)) and not is_python_file(path):
                prefix = _GLOB_PREFIX if key.startswith(_GLOB_PREFIX) else ""
                self.merge({prefix + self._make_key(path, key.removeprefix(_GLOB_PREFIX).startswith(CWD)): digest})

    def remove_file(self, path: Path) -> None:
        """Remove a file from the record."""
        key = self._make_key(path, is_relative=False)
        self.digests.pop(key, None)
        self._named_keys.discard(key)

    def is_input_path(self, path: Path) -> bool:
        """Return whether `path` is the user's, and not a library's, the system's or a cache."""
        if is_installed_path(str(path)) or is_arena_path(str(path)) or "__pycache__" in path.parts:
            return False
        for directory in (*self._named_paths, *self.anchors.values()):
            if len(directory.parts) > 2 and path.is_relative_to(directory):
                return not any(part.startswith(".") for part in path.relative_to(directory).parts[:-1])
        return is_user_path(str(path))

    def record_read(self, path: Path, *, is_relative: bool = False, is_pattern: bool = False) -> None:
        """Record that a file is about to be read, or a glob pattern to be expanded.

        Args:
            path: Its absolute path.
            is_relative: Whether the reader gave it relative to the working directory.
            is_pattern: Whether `path` is a glob pattern.

        Raises:
            ArenaError: If it has changed since it was first recorded.
        """
        if path in self._written_paths or (not is_pattern and (path.suffix.lower() == ".log" or path.is_dir())):
            return
        key = (_GLOB_PREFIX if is_pattern else "") + self._make_key(path, is_relative)
        is_output = is_pattern and path.parent in self._written_paths
        self.merge({key: WRITTEN if is_output else self._compute_digest(key)})

    def record_write(self, path: Path, *, is_relative: bool = False) -> None:
        """Record that a file is an output. Neither it nor the listing of its directory is an input."""
        if path in self._written_paths:
            return
        if len(self._written_paths) < _MAX_WRITTEN_PATHS:
            self._written_paths |= {path, path.parent}
        for key in {self._make_key(path, is_relative=False), self._make_key(path, is_relative)}:
            if key in self.digests or path.name in self._named_basenames:
                self.digests[key] = WRITTEN
        for key in [key for key in self.digests if key.startswith(_GLOB_PREFIX) or key.endswith(path.name)]:
            recorded = self.resolve_key(key)
            if recorded and (recorded.parent == path.parent if key.startswith(_GLOB_PREFIX) else recorded == path):
                self.digests[key] = WRITTEN

    def merge(self, digests: Mapping[str, str]) -> None:
        """Add the digests that another process or an earlier command recorded.

        Raises:
            ArenaError: If a file has another digest in this record.
        """
        for key, digest in digests.items():
            if _digests_conflict(self.digests.setdefault(key, digest), digest):
                self._changed_key = key
                self.check_consistency()
            if digest == WRITTEN:
                self.digests[key] = WRITTEN

    def check_consistency(self) -> None:
        """Raise ArenaError if two versions of a file were read, even if the reader caught the first error."""
        if self._changed_key is not None:
            raise ArenaError(
                f"{self.describe_key(self._changed_key)}, an input of {self.owner}, has changed since this command "
                "began: restore it to continue"
            )

    def is_current(self) -> bool:
        """Return whether every recorded file still has its recorded digest."""
        return self._changed_key is None and not self.find_changed_file(self.digests)

    def find_changed_file(self, recorded: Mapping[str, str], *, ignore_missing: bool = False) -> str | None:
        """Return the path of a file whose content is not as in `recorded`, or None.

        Args:
            recorded: The `digests` of an earlier record.
            ignore_missing: Whether to accept a file that does not exist here.
        """
        for key, expected in recorded.items():
            if expected == WRITTEN or self.digests.get(key) == WRITTEN:
                continue
            actual = self._compute_digest(key)
            if actual == MISSING != expected and (ignore_missing or self._has_moved(key, expected)):
                continue
            if actual != expected:
                return self.describe_key(key)
        return None

    def adopt_record(self, recorded: Mapping[str, str]) -> str | None:
        """Continue a stored record, unless a file has changed or a file that the code names has appeared.

        Returns:
            The path of such a file. None if there is none, and `recorded` has been merged.
        """
        if changed_path := self.find_changed_file(recorded):
            return changed_path
        new_basenames = self._named_basenames - {Path(key).name for key in recorded}
        for key in sorted(self._named_keys - recorded.keys()):
            if self.digests[key] != WRITTEN and Path(key).name in new_basenames:
                return self.describe_key(key)
        self.merge({key: digest for key, digest in recorded.items() if digest in (WRITTEN, self._compute_digest(key))})
        return None

    def get_portable_digests(self) -> dict[str, str]:
        """Return the digests of the inputs whose keys contain no absolute path."""
        return {
            key: digest
            for key, digest in sorted(self.digests.items())
            if digest != WRITTEN and key.removeprefix(_GLOB_PREFIX).startswith("{")
        }

    def take_snapshot(self) -> "InputFiles":
        """Return a copy without anchors, which compares digests without reading any file."""
        snapshot = InputFiles(self.owner)
        snapshot.digests = self.get_portable_digests()
        return snapshot

    def list_paths(self) -> Iterator[Path]:
        """Yield the recorded input files, and those that the recorded patterns match."""
        for key, digest in self.digests.items():
            if digest != WRITTEN and (path := self.resolve_key(key)):
                yield from map(Path, self._expand_pattern(key)) if key.startswith(_GLOB_PREFIX) else [path]

    def resolve_key(self, key: str) -> Path | None:
        """Return the absolute path or pattern of `key`, or None if its anchor is unknown."""
        text = key.removeprefix(_GLOB_PREFIX)
        anchor, _, relative = text.partition("/")
        if not anchor.startswith("{"):
            return Path(text)
        return Path(os.path.normpath(self.anchors[anchor] / relative)) if anchor in self.anchors else None

    def describe_key(self, key: str) -> str:
        """Return the path of `key`, for an error message."""
        return str(self.resolve_key(key) or key.partition("/")[2])

    def _make_key(self, path: Path, is_relative: bool) -> str:
        if not self.anchors:
            return str(path)
        named_anchors = (self._named_paths[parent] for parent in (path, *path.parents) if parent in self._named_paths)
        anchor = CWD if is_relative else next(named_anchors, CODE)
        if not anchor or path.anchor != self.anchors[anchor].anchor:
            return str(path)
        relative = path.relative_to(self.anchors[anchor], walk_up=True)
        is_distant = anchor == CODE and relative.parts.count("..") > _MAX_PARENT_LEVELS
        return str(path) if is_distant else f"{anchor}/{relative.as_posix()}"

    def _compute_digest(self, key: str) -> str:
        if (path := self.resolve_key(key)) is None:
            return self.digests.get(key, MISSING)
        if not key.startswith(_GLOB_PREFIX):
            return digest_input(path)
        names = sorted(Path(match).name for match in self._expand_pattern(key))
        return hashlib.sha256(repr(names).encode()).hexdigest()[:_DIGEST_LENGTH] if names else MISSING

    def _expand_pattern(self, key: str) -> list[str]:
        pattern = self.resolve_key(key)
        assert pattern
        escaped = Path(glob.escape(str(pattern.parent)), pattern.name)
        return [match for match in glob.glob(str(escaped)) if not match.endswith(("__pycache__", ".log"))]  # noqa: PTH207 - skips hidden files

    def _has_moved(self, key: str, digest: str) -> bool:
        """Return whether the same file is recorded under another key, as after a move of the code without its data."""
        name = Path(key).name
        return any(
            other_key != key and Path(other_key).name == name and other_digest == digest
            for other_key, other_digest in self.digests.items()
        )


def read_file_stamp(path: Path | str) -> tuple[int, ...]:
    """Return the metadata that changes whenever a file's content does. It is empty if the file does not exist."""
    try:
        status = os.stat(path)  # noqa: PTH116 - several times faster
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest_input(path: Path) -> str:
    """Return the digest of a file, or MISSING. For text it depends on neither line endings nor a byte order mark."""
    try:
        stamp = read_file_stamp(path)
        if not path.is_file():
            return MISSING
        if str(path) not in _digest_cache or _digest_cache[str(path)][0] != stamp:
            if path.stat().st_size > _MAX_TEXT_BYTES or b"\0" in (content := path.read_bytes()):
                digest = digest_file(path)
            else:
                digest = hashlib.sha256(content.replace(b"\r\n", b"\n").removeprefix(BOM_UTF8)).hexdigest()
            _digest_cache[str(path)] = stamp, digest[:_DIGEST_LENGTH]
    except OSError:
        return MISSING
    return _digest_cache[str(path)][1]


def _digests_conflict(first: str, second: str) -> bool:
    return first != second and WRITTEN not in (first, second)
