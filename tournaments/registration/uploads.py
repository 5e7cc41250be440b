"""Reassembling the files that one student uploaded together, which a course site delivers under changed names."""

import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from arena.errors import ArenaError
from arena.opponents.sources.entry_file import COMMAND_FILE, find_player_file, has_concrete_player
from arena.tournaments.registration.identities import Download, get_stem
from arena.user_code.static_dependencies import is_python_file

_DOCUMENT_SUFFIXES = (".pdf", ".doc", ".docx", ".ipynb")


class UploadBundle(NamedTuple):
    """One student's uploads, copied to a directory of their own under their original names."""

    paths: list[Path]
    """The uploads, in the download."""
    main_path: Path
    """The one of `paths` that has the player or the command."""
    entry_path: Path
    """The copy of `main_path`, or the whole directory for a command."""
    error: str = ""
    """Why no player could be selected."""


def bundle_uploads(uploads: Mapping[Path, Download], temp_directory: Path) -> UploadBundle | None:
    """Copy one account's files into a new directory below `temp_directory`.

    Returns:
        None if they have neither a Python player nor a command, or if the player is the only file.
    """
    files = [path for path in uploads if _is_copyable(path) and uploads[path].file_name]
    files.sort(key=lambda path: uploads[path].attempt)
    main_paths = [path for path in files if _is_command(path, uploads[path]) or _is_player(path)]
    if not main_paths:
        return None
    latest = uploads[main_paths[-1]]
    if latest.account.platform != "canvas":  # Canvas numbers each file, and the others each attempt.
        files = [path for path in files if uploads[path].attempt == latest.attempt]
    path_by_name = {_get_original_name(path, uploads[path]): path for path in files}
    command_path = next((path for name, path in path_by_name.items() if name.lower() == COMMAND_FILE), None)
    if len(path_by_name) == 1 and not command_path:
        return None
    # `layer-1.npy` may be either a second upload of `layer.npy` or the file's own name.
    data_paths = {_get_uploaded_name(path, uploads[path]): path for path in files if not is_python_file(path)}
    code = b"\n".join(path.read_bytes() for path in path_by_name.values() if is_python_file(path))
    for name, path in data_paths.items():
        is_named = (
            _get_uploaded_name(replacement := path_by_name.get(name, path), uploads[replacement]).encode() in code
        )
        if name not in path_by_name or is_named:
            path_by_name[name] = path
    directory = Path(tempfile.mkdtemp(dir=temp_directory), "submission")
    directory.mkdir()
    for name, path in path_by_name.items():
        shutil.copyfile(path, directory / name)
        if command_path:  # A course site does not keep a file's mode.
            (directory / name).chmod(0o755)
    if command_path:
        return UploadBundle(files, command_path, directory)
    player_paths = {directory / name: path for name, path in path_by_name.items() if path in main_paths}
    return _select_player(files, player_paths, uploads) if player_paths else None


def _select_player(files: list[Path], player_paths: dict[Path, Path], uploads: Mapping[Path, Download]) -> UploadBundle:
    """`player_paths` maps the copy of each file that has a player to its upload."""
    entry_path = max(player_paths, key=lambda path: uploads[player_paths[path]].attempt)
    try:
        selected_path = find_player_file(entry_path.parent)
    except ArenaError:
        if [path for path, upload in player_paths.items() if uploads[upload].is_late] == [entry_path]:
            return UploadBundle(files, player_paths[entry_path], entry_path)
        names = ", ".join(path.name for path in player_paths.values())
        error = f"several of the student's files have a player: {names}; remove all but one from the field"
        return UploadBundle(files, player_paths[entry_path], entry_path, error)
    if selected_path in player_paths:
        entry_path = selected_path
    return UploadBundle(files, player_paths[entry_path], entry_path)


def _is_copyable(path: Path) -> bool:
    return path.is_file() and not path.is_symlink() and path.suffix.lower() not in _DOCUMENT_SUFFIXES


def _is_player(path: Path) -> bool:
    return is_python_file(path) and has_concrete_player(path)


def _is_command(path: Path, download: Download) -> bool:
    return _get_original_name(path, download).lower() == COMMAND_FILE


def _get_uploaded_name(path: Path, download: Download) -> str:
    """Return the name of `path` without the prefix that the course site added."""
    stem = download.file_name.removeprefix("file_") if download.account.platform == "moodle" else download.file_name
    return (stem + path.name.removeprefix(get_stem(path))).strip(".") or "upload"


def _get_original_name(path: Path, download: Download) -> str:
    """Also remove the `-N` that Canvas appends to a name that the student has used before."""
    name = _get_uploaded_name(path, download)
    return re.sub(r"(?<=.)-\d+(?=(\.[A-Za-z]\w*)*$)", "", name) if download.account.platform == "canvas" else name
