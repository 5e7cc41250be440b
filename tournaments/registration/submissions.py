"""Finding the submissions in a `--field` directory, as a course site or GitHub delivers them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from arena.errors import ArenaError
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.sources.entry_file import COMMAND_FILE, has_concrete_player, has_player, skip_wrapper_directories
from arena.opponents.sources.file_ownership import is_inside
from arena.opponents.sources.manifest import make_relative_path
from arena.opponents.sources.onnx_files import is_onnx_file
from arena.opponents.sources.player_source import PlayerSource, get_entry_points
from arena.opponents.sources.resolver import is_checkpoint, resolve_player_path
from arena.opponents.sources.spec_parser import LOOKAHEAD
from arena.tournaments.blocks import Entrant
from arena.tournaments.registration.archives import extract_archive, strip_archive_suffix
from arena.tournaments.registration.identities import (
    Account,
    Download,
    NameRegistry,
    Submission,
    get_stem,
    is_same_location,
    parse_download_name,
)
from arena.tournaments.registration.ownership import assign_sibling_names, mark_submission
from arena.tournaments.registration.uploads import UploadBundle, bundle_uploads
from arena.user_code.static_dependencies import find_dependencies, is_python_file, list_directory

# Conventional names of a project's own directories and data files.
_COMPONENT_NAMES = r"src|libs?|tests?|utils?|common|helpers?|weights|models?|data|checkpoints?|policy"
_MAX_ARCHIVE_DEPTH = 2
NOTEBOOK_ADVICE = "a notebook; save its player as a .py file"

type _FoundPath = tuple[Path, UploadBundle | None]
"""A submission's path, and its bundle if the student uploaded other files with it."""


class SubmissionScan(NamedTuple):
    """The contents of some `--field` directories."""

    entrants: list[Entrant]
    failed: dict[str, str]
    """By name, why a submission has no player that can be entered."""
    ignored: dict[str, str]
    """By relative path, why a file or directory is not a submission."""
    sources: list[PlayerSource]
    """Of every submission, including those that the command also names individually."""


def find_submission(path: Path, entry_role: str, temp_directory: Path) -> PlayerSource:
    """Return the player in a file, a directory or an archive, which may contain one more archive.

    Raises:
        ArenaError: If an archive cannot be extracted into `temp_directory`, no player is found, or the player is
            reached through a link that leads outside `path`.
    """
    for _ in range(_MAX_ARCHIVE_DEPTH):
        entries = _list_visible(skip_wrapper_directories(path)) if path.is_dir() else [path]
        archives = [entry for entry in entries if _is_archive(entry)]
        if len(archives) == 1 and not any(entry.is_dir() or is_python_file(entry) for entry in entries):
            _check_inside(archives, path)
            path = extract_archive(archives[0], temp_directory)
    if path.is_dir():
        directory = skip_wrapper_directories(path)
        _check_inside([directory, *(file for file in directory.iterdir() if file.name.lower() == COMMAND_FILE)], path)
    source = resolve_player_path(path, entry_role)
    if source.kind != "program":
        _check_inside([Path(source.target)], path)
    return mark_submission(source)


def _check_inside(paths: Sequence[Path], submission: Path) -> None:
    for path in paths:
        if not is_inside(path, submission):
            raise ArenaError(f"{make_relative_path(path, submission)} is a link that leads outside the submission")


def scan_submissions(
    fields: Sequence[str], game: Game, temp_directory: Path, requested: Sequence[Entrant], registry: NameRegistry
) -> SubmissionScan:
    """Find and name the submissions in some directories, as entrants of the game's first entry role.

    Args:
        fields: The values of `--field`, each a directory or an archive.
        game: The game.
        temp_directory: An existing directory into which archives are extracted.
        requested: The entrants that the command names individually, which are not entered again.
        registry: Has the ladder's names, and records the new ones.

    Raises:
        ArenaError: If one of `fields` is neither a directory nor an archive, or has no submission.
    """
    scan = SubmissionScan([], {}, {}, [])
    entry_role = game.entry_roles[0]
    paths = dict(item for field in fields for item in _scan_field(Path(field), scan.ignored, registry, temp_directory))
    requested_keys = {(entrant.name, entrant.source.target) for entrant in requested}
    submissions: list[Submission] = []
    errors: dict[int, ArenaError] = {}
    directories = {path.parent for path in paths if is_python_file(path) or is_onnx_file(path)}
    sibling_names = {
        path: names for directory in directories for path, names in assign_sibling_names(directory, set(paths)).items()
    }
    for path, bundle in paths.items():
        try:
            if bundle and bundle.error:
                raise ArenaError(bundle.error)
            source = find_submission(bundle.entry_path if bundle else path, entry_role, temp_directory)
        except ArenaError as error:
            errors[len(submissions)] = error
            submissions.append(Submission.from_path(path, None))
            continue
        owned_names = [file.name for file in Path(source.root).iterdir()] if bundle else sibling_names.get(path, [])
        source = mark_submission(source, owned_names)
        scan.sources.append(source)
        if bundle and is_python_file(path):  # The command may also name the upload itself.
            scan.sources.append(find_submission(path, entry_role, temp_directory))
        if (source.name, source.target) not in requested_keys:
            submissions.append(Submission.from_path(path, source))
    reserved_names = {*get_player_registry(game).players[entry_role], *get_entry_points("players"), LOOKAHEAD}
    names = registry.assign_names(submissions, requested, reserved_names)
    requested_sources = {entrant.name: entrant.source for entrant in requested}
    for index, (submission, name) in enumerate(zip(submissions, names, strict=True)):
        if not submission.source:
            scan.failed[name] = f"{name} does not load: {errors[index]}"
        elif not is_same_location(submission.source, requested_sources.get(name)):
            scan.entrants.append(Entrant(submission.source, entry_role).with_name(name))
    return scan


def _scan_field(field: Path, ignored: dict[str, str], registry: NameRegistry, temp_directory: Path) -> list[_FoundPath]:
    """Return the paths of the submissions in one `--field`, and add its other entries to `ignored`."""
    root = _find_field_root(extract_archive(field, temp_directory)) if _is_archive(field) else field.absolute()
    if not root.is_dir():
        raise ArenaError(f"the field {field} is neither a directory nor an archive")
    paths = list(_scan_directory(root, root, ignored, registry, temp_directory))
    if not paths:
        raise ArenaError("\n".join([f"the field {field} holds no submission", *ignored.values()]))
    return paths


def _find_field_root(directory: Path) -> Path:
    """Descend through wrapper directories, but not into a student's own, which may be the only one so far."""
    root = skip_wrapper_directories(directory)
    for path in reversed([root, *root.parents]):
        if directory in path.parents and parse_download_name(path.name):
            return path.parent
    return root


def _is_archive(path: Path) -> bool:
    return strip_archive_suffix(path) is not None


def _list_visible(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "_")))


def _scan_directory(
    directory: Path, root: Path, ignored: dict[str, str], registry: NameRegistry, temp_directory: Path
) -> Iterator[_FoundPath]:
    """Yield the submissions in `directory`, recursing into each subdirectory that only groups several of them."""
    visible_paths = _list_visible(directory)
    player_files = [path for path in visible_paths if is_python_file(path) and path.is_file() and has_player(path)]
    dependents = {
        directory / dependency.relative_to(directory).parts[0]: player_file
        for player_file in player_files
        for dependency in find_dependencies([player_file], directory) - {player_file}
        if directory in dependency.parents
    }
    downloads = {path: download for path in visible_paths if (download := parse_download_name(get_stem(path)))}
    bundles, superseded = _select_uploads(downloads, temp_directory)
    bundled_paths = {path for bundle in bundles.values() for path in bundle.paths}
    for path in sorted(directory.iterdir()):
        owner = dependents.get(path)
        if owner and (path in downloads or registry.was_submitted(path) or _is_standalone(path, owner, temp_directory)):
            owner = None
        is_external = directory != root and not is_inside(path, directory)
        link_reason = "it is a link that leads outside its directory" if is_external else ""
        if path in bundles:
            yield path, bundles[path]
        elif path in bundled_paths:
            continue
        elif reason := link_reason or superseded.get(path) or _explain_ignored(path, owner):
            relative_path = path.relative_to(root).as_posix()
            ignored[relative_path] = f"{relative_path}: {reason}"
        elif path.is_dir() and path not in downloads and _is_group(path):
            yield from _scan_directory(skip_wrapper_directories(path), root, ignored, registry, temp_directory)
        else:
            yield path, None


def _select_uploads(
    downloads: dict[Path, Download], temp_directory: Path
) -> tuple[dict[Path, UploadBundle], dict[Path, str]]:
    """Select one submission for each account.

    Returns:
        The selected bundles by their main path; and, by path, why another upload is not entered.
    """
    by_account: dict[Account, dict[Path, Download]] = {}
    for path, download in downloads.items():
        by_account.setdefault(download.account, {})[path] = download
    bundles = {}
    reasons = {}
    for uploads in by_account.values():
        bundle = bundle_uploads(uploads, temp_directory)
        candidates = [path for path in uploads if not _explain_ignored(path, None)]
        if bundle:
            candidates = [path for path in candidates if path not in bundle.paths or _is_archive(path)]
            candidates.append(bundle.main_path)
        if not candidates:
            continue
        playable = {path for path in candidates if len(candidates) == 1 or _is_playable(path, temp_directory)}
        playable.update([bundle.main_path] if bundle else [])
        selected = max(candidates, key=lambda path: (path in playable, not is_onnx_file(path), uploads[path].attempt))
        for path in candidates:
            if is_checkpoint(path):  # A sweep's `ppo_128_1000_best` and `ppo_128_2000_best` look like two uploads.
                continue
            if path not in playable:
                reasons[path] = f"it has no player, and the same student submitted {selected.name}"
            elif is_onnx_file(path) and not is_onnx_file(selected):
                reasons[path] = f"it is a model, and the same student submitted {selected.name}"
            else:
                reasons[path] = f"{selected.name} is a later attempt"
        if bundle and selected == bundle.main_path:
            bundles[selected] = bundle
        elif bundle:
            reasons |= dict.fromkeys(bundle.paths, reasons[bundle.main_path])
        reasons.pop(selected, None)
    return bundles, reasons


def _is_playable(path: Path, temp_directory: Path) -> bool:
    """Return whether an upload has a player. A damaged archive may have one, so its error is reported."""
    try:
        path = extract_archive(path, temp_directory) if _is_archive(path) else path
    except ArenaError:
        return True
    return has_concrete_player(path) if is_python_file(path) and path.is_file() else _contains_player(path)


def _explain_ignored(path: Path, owner: Path | None) -> str:
    """Return why `path` is not a submission, or "" if it is one. `owner` is the player file that it is part of."""
    if path.name.startswith((".", "_")):
        return f"its name begins with {path.name[0]}"
    if (path / "results.sqlite").exists() or (path / "pyvenv.cfg").exists():
        return "it is a ladder or a virtual environment"
    if owner:
        return f"it is part of {owner.name}"
    if path.is_dir():
        files = [file for file in list_directory(path) if file.is_file()]
        has_notebook = any(file.suffix.lower() == ".ipynb" for file in files)
        return f"it holds only {NOTEBOOK_ADVICE}" if has_notebook and not any(map(_is_player_file_type, files)) else ""
    if path.suffix.lower() == ".ipynb":
        return f"it is {NOTEBOOK_ADVICE}"
    return (
        "" if _is_player_file_type(path) else "it is not a .py file, a directory, an archive, a model or a checkpoint"
    )


def _is_standalone(path: Path, owner: Path, temp_directory: Path) -> bool:
    """Return whether `path`, which the player file `owner` imports or names, is a submission in its own right."""
    if is_python_file(path) and path.is_file():
        return has_concrete_player(path)
    component_pattern = rf"{re.escape(owner.stem)}|(?:{re.escape(owner.stem)}[_-]?)?(?:{_COMPONENT_NAMES})"
    is_component = re.fullmatch(component_pattern, get_stem(path), re.IGNORECASE) is not None
    if _is_archive(path) and not is_component:
        try:
            path = extract_archive(path, temp_directory)
        except ArenaError:  # Its own load error is then reported.
            return True
    files = [file for file in list_directory(path) if file.is_file()] if path.is_dir() else [path]
    if is_component:
        return any(file.name == "player.py" and has_player(file) for file in files)
    return any(map(_is_complete_player, files))


def _is_complete_player(file: Path) -> bool:
    if is_python_file(file):
        return has_concrete_player(file)
    return file.name.lower() == COMMAND_FILE or _is_archive(file) or _is_arena_checkpoint(file)


def _is_arena_checkpoint(path: Path) -> bool:
    """Return whether `path` is a checkpoint that can play, as opposed to bare weights that some code loads."""
    if not is_checkpoint(path) or path.suffix.lower() != ".safetensors":
        return is_checkpoint(path)
    try:
        with safe_open(path, "numpy") as file:
            return "arena" in (file.metadata() or {})
    except SafetensorError, OSError:
        return False


def _contains_player(path: Path) -> bool:
    files = list_directory(path) if path.is_dir() else [path]
    return any(
        has_player(file) if is_python_file(file) else _is_player_file_type(file) for file in files if file.is_file()
    )


def _is_player_file_type(path: Path) -> bool:
    is_network = is_checkpoint(path) or is_onnx_file(path)
    return is_python_file(path) or is_network or _is_archive(path) or path.name.lower() == COMMAND_FILE


def _is_group(directory: Path) -> bool:
    """Return whether `directory` contains only directories and archives, of which several have a player."""
    content_directory = skip_wrapper_directories(directory)
    entries = _list_visible(content_directory)
    if not is_inside(content_directory, directory) or not all(path.is_dir() or _is_archive(path) for path in entries):
        return False
    return sum(_contains_player(path) for path in entries if not re.fullmatch(_COMPONENT_NAMES, path.name.lower())) > 1
