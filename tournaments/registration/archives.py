"""Extracting a submission's archive, with limits on its size and on the paths that it writes."""

import contextlib
import posixpath
import shutil
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from arena.errors import ArenaError
from arena.opponents.sources.manifest import MAX_BYTES, MAX_FILES
from arena.user_code.static_dependencies import is_python_file

ARCHIVE_SUFFIXES = (
    ".zip",
    ".tar",
    ".tar.gz",
    ".tgz",
    ".tar.zst",
    ".tzst",
    ".tar.bz2",
    ".tbz2",
    ".tbz",
    ".tar.xz",
    ".txz",
)
_ZIP_UTF8_FLAG = 1 << 11
_MAX_LINK_BYTES = 4096
_MAX_LINK_HOPS = 40


class _Member(NamedTuple):
    """An entry of an archive. If it is a link, `link_target` is relative to the archive's root."""

    name: str
    size: int
    mode: int
    handle: zipfile.ZipInfo | tarfile.TarInfo
    link_target: str = ""


def strip_archive_suffix(path: Path) -> str | None:
    """Return the file name of an archive without its suffix, or None if `path` is not an archive."""
    for suffix in ARCHIVE_SUFFIXES:
        if path.name.lower().endswith(suffix) and path.is_file():
            return path.name[: -len(suffix)]
    return None


def extract_archive(path: Path, temp_directory: Path) -> Path:
    """Extract an archive into a new directory below `temp_directory` that has the archive's name, and return it.

    A link becomes a copy of its target, so the output contains no link that could lead outside it.

    Raises:
        ArenaError: If the archive is damaged, exceeds the limits, or has a path or a link that leads outside it. No
            member is written in the last two cases.
    """
    output_directory = Path(
        tempfile.mkdtemp(dir=temp_directory), (strip_archive_suffix(path) or "").strip(". ") or "archive"
    )
    try:
        with zipfile.ZipFile(path) if path.suffix.lower() == ".zip" else tarfile.open(path) as archive:
            members = _list_zip_members(archive) if isinstance(archive, zipfile.ZipFile) else _list_tar_members(archive)
            tree = _MemberTree(_filter_members(path, _check_limits(path, members)))
            expanded = list(_check_limits(path, tree.expand(PurePosixPath(), PurePosixPath(), frozenset())))
            _extract_members(archive, expanded, output_directory)
        _compose_file_names(output_directory)
    except ArenaError:
        raise
    except Exception as error:  # Each decompressor has its own exception types.
        raise ArenaError(f"{path.name} cannot be unpacked: {getattr(error, 'strerror', None) or error}") from None
    return output_directory


def _list_zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        name = info.filename
        if not info.flag_bits & _ZIP_UTF8_FLAG:  # macOS writes UTF-8 without the flag. Windows writes its code page.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        name = name.replace("\\", "/")
        mode = info.external_attr >> 16
        file_type = stat.S_IFDIR if name.endswith("/") else stat.S_IFMT(mode) or stat.S_IFREG
        target = ""
        if file_type == stat.S_IFLNK:
            with archive.open(info) as content:
                target = posixpath.join(posixpath.dirname(name), content.read(_MAX_LINK_BYTES).decode())
        yield _Member(name, info.file_size, file_type | mode & 0o777, info, target)


def _list_tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for info in archive:
        if info.issym() or info.islnk():
            directory = posixpath.dirname(info.name) if info.issym() else ""
            yield _Member(info.name, 0, stat.S_IFLNK, info, posixpath.join(directory, info.linkname))
        else:
            file_type = stat.S_IFDIR if info.isdir() else stat.S_IFREG if info.isfile() else stat.S_IFIFO
            yield _Member(info.name, info.size, file_type | info.mode & 0o777, info)


def _check_limits(path: Path, members: Iterable[_Member]) -> Iterator[_Member]:
    """Yield `members`, and raise ArenaError as soon as their number or their total size exceeds the limit."""
    total_size = 0
    for count, member in enumerate(members, 1):
        total_size += member.size
        if total_size > MAX_BYTES or count > MAX_FILES:
            raise ArenaError(f"{path.name} unpacks to over the limit of {MAX_BYTES >> 20:,} MB or {MAX_FILES:,} files")
        yield member


def _filter_members(path: Path, members: Iterable[_Member]) -> Iterator[_Member]:
    """Omit macOS metadata, special files, and the links of hidden directories and virtual environments.

    Raises:
        ArenaError: If a name, or the target of any other link, is outside the archive.
    """
    for member in members:
        parts = PurePosixPath(member.name).parts
        if _is_outside(member.name):
            raise ArenaError(f"{path.name} reaches outside its directory, with {member.name!r}")
        if any(part == "__MACOSX" or part.startswith("._") for part in parts):
            continue
        if stat.S_ISREG(member.mode) or stat.S_ISDIR(member.mode):
            yield member
        elif stat.S_ISLNK(member.mode) and not any(part.startswith(".") or part in ("venv", "env") for part in parts):
            target = posixpath.normpath(member.link_target)
            if _is_outside(target):
                raise ArenaError(f"{path.name} reaches outside its directory: {member.name!r} is a link to {target!r}")
            if PurePosixPath(target).parts != parts:  # tar stores a file that is listed twice as a link to itself.
                yield member._replace(link_target=target)


def _is_outside(name: str) -> bool:
    return ".." in PurePosixPath(name).parts or bool(PureWindowsPath(name).anchor)


class _MemberTree:
    """An archive's members as a directory tree, in which links are resolved without the file system."""

    def __init__(self, members: Iterable[_Member]) -> None:
        self._members = {PurePosixPath(member.name): member for member in members}
        self._children: dict[PurePosixPath, set[str]] = {}
        for path in self._members:
            for child in (path, *path.parents)[:-1]:
                self._children.setdefault(child.parent, set()).add(child.name)

    def expand(
        self, source: PurePosixPath, destination: PurePosixPath, ancestors: frozenset[PurePosixPath]
    ) -> Iterator[_Member]:
        """Yield the members at and below `source`, renamed to `destination`, with links replaced by their targets.

        A dangling or cyclic link is yielded as a link, which is not extracted. `ancestors` are not entered again.
        """
        resolved = self._resolve_links(source)
        if member := self._members.get(resolved) or self._members.get(source):
            yield member._replace(name=str(destination))
        if resolved not in ancestors:
            for name in sorted(self._children.get(resolved, ())):
                yield from self.expand(resolved / name, destination / name, ancestors | {resolved})

    def _resolve_links(self, path: PurePosixPath) -> PurePosixPath:
        for _ in range(_MAX_LINK_HOPS):
            prefixes = (prefix for prefix in reversed((path, *path.parents)) if prefix in self._members)
            link = next((prefix for prefix in prefixes if self._members[prefix].link_target), None)
            if link is None:
                break
            path = self._members[link].link_target / path.relative_to(link)
        return path


def _extract_members(archive: zipfile.ZipFile | tarfile.TarFile, members: list[_Member], directory: Path) -> None:
    """Read each member once and in the archive's order, since seeking backwards decompresses a tar file again."""
    directory.mkdir()
    extracted: dict[int, Path] = {}
    for member in sorted(members, key=_get_offset):
        path = directory / member.name
        (path if stat.S_ISDIR(member.mode) else path.parent).mkdir(parents=True, exist_ok=True)
        if stat.S_ISREG(member.mode):
            original = extracted.setdefault(_get_offset(member), path)
            content = _open_member(archive, member) if original == path else original.open("rb")
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.mode & 0o100 else 0o644)


def _get_offset(member: _Member) -> int:
    return member.handle.header_offset if isinstance(member.handle, zipfile.ZipInfo) else member.handle.offset


def _open_member(archive: zipfile.ZipFile | tarfile.TarFile, member: _Member) -> IO[bytes]:
    if isinstance(archive, zipfile.ZipFile):
        assert isinstance(member.handle, zipfile.ZipInfo)
        return archive.open(member.handle)
    assert isinstance(member.handle, tarfile.TarInfo)
    content = archive.extractfile(member.handle)
    assert content
    return content


def _compose_file_names(directory: Path) -> None:
    """Rename files from the NFD that macOS stores to the NFC that source code has, unless the code has the NFD name."""
    paths = sorted(directory.rglob("*"), reverse=True)  # Children come before their parents.
    decomposed = [path for path in paths if not unicodedata.is_normalized("NFC", path.name)]
    if not decomposed:
        return
    code = "\n".join(path.read_text("utf-8", "replace") for path in paths if is_python_file(path) and path.is_file())
    for path in decomposed:
        composed = path.with_name(unicodedata.normalize("NFC", path.name))
        if path.name not in code and not composed.exists():
            path.rename(composed)
