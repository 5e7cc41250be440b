"""Resolving a player's spec, as the command line takes it, to a `PlayerSource`. Nothing here runs a user's code."""

import functools
import hashlib
import itertools
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from arena.errors import ArenaError, make_unknown_name_error, suggest_name
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.external_program import split_command
from arena.opponents.parameters import describe_keywords, format_parameters, parse_parameters
from arena.opponents.sources.entry_file import (
    find_player_file,
    has_concrete_player,
    has_player,
    read_command_file,
    skip_wrapper_directories,
)
from arena.opponents.sources.ladder_reader import load_ladder_reader
from arena.opponents.sources.manifest import make_relative_path
from arena.opponents.sources.onnx_files import find_onnx_file, is_onnx_file
from arena.opponents.sources.player_source import MAX_NAME_LENGTH, PlayerSource, get_entry_points, rename_source
from arena.opponents.sources.spec_parser import (
    ATTRIBUTE_SPEC,
    ENGINE_PREFIX,
    LADDER_DATABASE_FILE,
    LOOKAHEAD,
    PROGRAM_PREFIX,
    SpecParts,
    is_reserved_name,
    make_absolute,
    path_exists,
    split_ladder_spec,
    split_spec,
)
from arena.runtime.player import LocalPlayer
from arena.user_code.static_dependencies import is_python_file, list_directory

CHAMPION = "champion"
_LOOKAHEAD_SPEC = re.compile(rf"{LOOKAHEAD}(?::(.*))?", re.IGNORECASE | re.DOTALL)
_MODULE_SPEC = re.compile(r"[^\W\d]\w*(\.\w+)*:\w+")


def resolve_player(spec: object, game: Game, entry_role: str, base_directory: Path | None = None) -> PlayerSource:
    """Return the source of the player that `spec` refers to.

    Args:
        spec: An optional `label=`, then a built-in or installed player's name, a file, `module:attribute`, a
            checkpoint, a directory, `LADDER:NAME[@N]`, `exec:COMMAND`, `uci:COMMAND` or `lookahead[:SPEC]`, then any
            `,KEY=VALUE` parameters. From Python, also the player itself.
        game: The game whose built-in players may be named.
        entry_role: The side or extra role that it is to play.
        base_directory: What relative paths start from. Defaults to the working directory.

    Raises:
        ArenaError: If there is no such player, or its name is invalid.
    """
    if isinstance(spec, LocalPlayer) and spec.reload_fn:  # It was loaded from a source, which a host can load too.
        return rename_source(spec.reload_fn.args[0], spec.name)
    if not isinstance(spec, str | os.PathLike):
        return rename_source(PlayerSource("", "object", str(id(spec)), player_object=spec), name_object(spec))
    base_directory = base_directory or Path.cwd()
    parts = split_spec(os.fspath(spec), base_directory)
    if match := _LOOKAHEAD_SPEC.fullmatch(parts.player):
        source = _resolve_lookahead(match[1], game, entry_role, base_directory)
    else:
        source = _resolve_text(parts.player, game, entry_role, base_directory)
    source = apply_label_and_parameters(source, parts)
    if source.kind == "script":  # It is not loaded before its first game, so its parameters are validated here.
        get_player_registry(game).players[entry_role][source.target].with_parameters(source.target, source.parameters)
    return source


def name_object(player: object) -> str:
    """Return the default name of a Python object. That of a partial lists its scalar keyword arguments."""
    if isinstance(player, functools.partial) and not (hasattr(player, "name") or hasattr(player, "__name__")):
        return _shorten_name(name_object(player.func) + describe_keywords(player.keywords))
    return str(getattr(player, "name", None) or getattr(player, "__name__", type(player).__name__)).strip("<>")


def apply_label_and_parameters(source: PlayerSource, parts: SpecParts) -> PlayerSource:
    """Return `source` with the parameters and the label of `parts`. Without a label, its name lists the parameters.

    Raises:
        ArenaError: If the label or the parameters are malformed.
    """
    name = source.name
    if parts.parameter_text is not None:
        if source.kind == "program":
            raise ArenaError(f"{name} is a program, and takes no parameters: put its arguments in its command")
        if source.kind == "model":
            raise ArenaError(f"{name} is an ONNX model, and takes no parameters")
        source = replace(source, parameters=parse_parameters(parts.parameter_text))
        name = _shorten_name(name + format_parameters(source.parameters))
    return rename_source(source, name if parts.label is None else parts.label)


def _shorten_name(name: str) -> str:
    """Return `name` if it is valid, and otherwise a printable prefix of it with a digest of the whole."""
    if len(name) <= MAX_NAME_LENGTH and name.isprintable():
        return name
    suffix = "~" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return "".join(filter(str.isprintable, name))[: MAX_NAME_LENGTH - len(suffix)] + suffix


def resolve_player_path(path: Path, entry_role: str, attribute: str = "") -> PlayerSource:
    """Return the source of a directory, Python file, model or checkpoint. Raises ArenaError if it has no player."""
    if path.is_dir():
        return _resolve_directory(path, attribute, entry_role)
    if is_python_file(path):
        return PlayerSource(attribute or path.stem, "file", str(path), attribute, str(path.parent))
    if is_onnx_file(path):
        return PlayerSource(path.stem, "model", str(path), root=str(path.parent))
    if not is_checkpoint(path):
        suffixes = ", .".join(get_entry_points("formats"))
        raise ArenaError(f"{path} is neither a .py file nor a checkpoint (.{suffixes}) nor an .onnx model")
    return PlayerSource(name_checkpoint(path), "stored", str(path))


def name_checkpoint(path: Path, directory_count: int = 0) -> str:
    """Return the name of a checkpoint file: its stem, after the names of `directory_count` enclosing directories.

    With any directory, a run's snapshot is named as in `RUN-STEPS`.
    """
    *directories, name = path.with_suffix("").parts[1:]
    if directory_count and directories[-1:] == ["snapshots"] and re.fullmatch("[0-9]{12}", name):
        directories.pop()
        name = str(int(name))
        is_second_side = path.parent.parent.joinpath("..", "run.json").is_file()
        directory_count += is_second_side
    return _shorten_name("-".join([*directories[max(len(directories) - directory_count, 0) :], name]))


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower()[1:] in get_entry_points("formats")


def rebase_spec(spec: str, base_directory: Path, path_prefix: str = "") -> str:
    """Return a player's or a function's spec with each path made absolute, and preceded by `path_prefix`.

    The files of an `exec:` command are made relative to the working directory instead.
    """
    label, text, parameter_text = split_spec(spec, base_directory)
    label_prefix = "" if label is None else f"{label}="
    parameter_suffix = "" if parameter_text is None else f",{parameter_text}"
    return label_prefix + _rebase_player(text, base_directory, path_prefix) + parameter_suffix


def _rebase_player(text: str, base_directory: Path, path_prefix: str) -> str:
    if text.lower().startswith(PROGRAM_PREFIX):
        arguments = split_command(text[len(PROGRAM_PREFIX) :])
        command = shlex.join(_rebase_argument(argument, base_directory) for argument in arguments)
        return f"{PROGRAM_PREFIX}{command}"
    if text.lower().startswith(ENGINE_PREFIX):
        arguments = _split_engine_command(text, base_directory)
        return ENGINE_PREFIX + shlex.join(_rebase_argument(argument, base_directory) for argument in arguments)
    if match := _LOOKAHEAD_SPEC.fullmatch(text):
        return f"{LOOKAHEAD}:{_rebase_player(match[1], base_directory, path_prefix)}" if match[1] else text
    if ladder_spec := split_ladder_spec(text, base_directory):
        directory, entrant_spec = ladder_spec
        return f"{path_prefix}{make_absolute(directory, base_directory)}:{entrant_spec}"
    match = ATTRIBUTE_SPEC.fullmatch(text)
    path, attribute, weights = match.groups("") if match else (text, "", "")
    is_path = re.search(r"[/\\]|\.(py|safetensors|onnx|zip)$", path, re.IGNORECASE) or (
        not attribute and path_exists(path, base_directory) and not is_reserved_name(path)
    )
    if not is_path:
        return text
    text = f"{path_prefix}{make_absolute(path, base_directory)}"
    if attribute:
        text += f":{attribute}"
    if weights:
        text += f"@{path_prefix}{make_absolute(weights, base_directory)}"
    return text


def _rebase_argument(argument: str, base_directory: Path) -> str:
    if not _is_file(argument, base_directory) or Path(argument).is_absolute():
        return argument
    return f"./{make_relative_path(make_absolute(argument, base_directory), Path.cwd())}"


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names` with the repeats of a name changed to `name-2`, `name-3` and so on."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidates = itertools.chain([name], (f"{name}-{suffix}" for suffix in itertools.count(2)))
        unique_names[next(candidate for candidate in candidates if candidate not in unique_names)] = None
    return list(unique_names)


def _is_file(text: str, base_directory: Path) -> bool:
    return bool(text) and make_absolute(text, base_directory).is_file()


def _resolve_text(text: str, game: Game, entry_role: str, base_directory: Path) -> PlayerSource:
    source = (
        _resolve_program(text, base_directory)
        or _resolve_engine(text, base_directory)
        or _resolve_name(text, game, entry_role)
        or _resolve_ladder_spec(text, game, entry_role, base_directory)
        or _resolve_file(text, entry_role, base_directory)
        or _resolve_module(text, base_directory)
    )
    if source is None:
        raise _make_not_found_error(text, game, entry_role, base_directory)
    return source


def _resolve_lookahead(text: str | None, game: Game, entry_role: str, base_directory: Path) -> PlayerSource:
    source = _resolve_text(CHAMPION if text is None else text.strip(), game, entry_role, base_directory)
    if not (source.kind == "stored" or source.weights or source.is_champion):
        raise ArenaError(f"{LOOKAHEAD} needs a checkpoint, a run's directory or a champion, and {source.name} is none")
    return replace(
        source,
        name=LOOKAHEAD if text is None else f"{LOOKAHEAD}:{source.name}",
        uses_lookahead=True,
        models_opponent=True,
    )


def _resolve_name(text: str, game: Game, entry_role: str) -> PlayerSource | None:
    if text.lower() in get_player_registry(game).players[entry_role]:
        return PlayerSource(text.lower(), "script", text.lower())
    name = next((name for name in (text, text.lower()) if name in get_entry_points("players")), None)
    return PlayerSource(name, "entry", name) if name else None


def _resolve_ladder_spec(text: str, game: Game, entry_role: str, base_directory: Path) -> PlayerSource | None:
    if not (ladder_spec := split_ladder_spec(text, base_directory)):
        return None
    directory, entrant_spec = ladder_spec
    ladder_directory = make_absolute(directory, base_directory)
    source = load_ladder_reader().resolve_ladder_entrant(ladder_directory, entrant_spec, game, entry_role)
    return replace(source, name=_shorten_name(source.name))


def _resolve_file(text: str, entry_role: str, base_directory: Path) -> PlayerSource | None:
    if path_exists(text, base_directory):
        return resolve_player_path(make_absolute(text, base_directory), entry_role)
    match = ATTRIBUTE_SPEC.fullmatch(text)
    if not match or not path_exists(match[1], base_directory):
        return None
    path_text, attribute, weights = match.groups("")
    if _MODULE_SPEC.fullmatch(text) and not is_python_file(Path(path_text)):
        return None
    path = make_absolute(path_text, base_directory)
    if not weights:
        return resolve_player_path(path, entry_role, attribute)
    checkpoint = _resolve_file(weights, entry_role, base_directory)
    if checkpoint is None or checkpoint.kind != "stored":
        raise ArenaError(f"{weights} is not a checkpoint or a training run's directory")
    return PlayerSource(checkpoint.name, "file", str(path), attribute, str(path.parent), weights=checkpoint.target)


def _resolve_directory(directory: Path, attribute: str, entry_role: str) -> PlayerSource:
    submission = skip_wrapper_directories(directory)
    if command := read_command_file(submission):
        command = command.removeprefix(PROGRAM_PREFIX)
        return PlayerSource(
            directory.name, "program", command, root=str(submission), submission_directory=str(submission)
        )
    file = find_player_file(submission, has_attribute=bool(attribute))
    checkpoints = [] if file and has_player(file) else list(filter(is_checkpoint, list_directory(submission)))
    best_checkpoint = _find_best_checkpoint(checkpoints, entry_role)
    has_code = file and (attribute or file.name.lower() == "player.py" or has_concrete_player(file))
    if not has_code and not best_checkpoint and len(checkpoints) != 1 and (model := find_onnx_file(submission)):
        return PlayerSource(
            directory.name, "model", str(model), root=str(model.parent), submission_directory=str(submission)
        )
    if file and (not best_checkpoint or file.parent == submission):
        name = attribute or directory.name
        return PlayerSource(
            name, "folder", str(file), attribute, str(file.parent), submission_directory=str(submission)
        )
    if best_checkpoint or len(checkpoints) == 1:
        return PlayerSource(directory.name, "stored", str(best_checkpoint or checkpoints[0]))
    file_names = sorted(path.name for path in submission.iterdir() if is_python_file(path))
    if (directory / LADDER_DATABASE_FILE).is_file():
        raise ArenaError(f"{directory.name} is a ladder: name one of its entrants, as in {directory.name}:NAME")
    contents = f"; it holds {', '.join(file_names)}" if file_names else ""
    raise ArenaError(
        f"the directory {directory.name} has no player.py, and no best checkpoint of a training run{contents}"
    )


def _find_best_checkpoint(checkpoints: list[Path], entry_role: str) -> Path | None:
    """Return the checkpoint named `best` in the directory of `entry_role`, or else the least nested one."""
    candidates = [path for path in checkpoints if path.stem == "best"]
    role_candidate = next((path for path in candidates if path.parent.name == entry_role), None)
    return role_candidate or min(candidates, key=lambda path: len(path.parts), default=None)


def _resolve_program(text: str, base_directory: Path) -> PlayerSource | None:
    if not text.lower().startswith(PROGRAM_PREFIX):
        return None
    command = text[len(PROGRAM_PREFIX) :].strip()
    name = _name_command(split_command(command), base_directory)
    return PlayerSource(name, "program", command, root=str(base_directory))


def _resolve_engine(text: str, base_directory: Path) -> PlayerSource | None:
    if not text.lower().startswith(ENGINE_PREFIX):
        return None
    arguments = _split_engine_command(text, base_directory)
    name = _name_command(arguments, base_directory)
    return PlayerSource(name, "engine", shlex.join(arguments), root=str(base_directory))


def _split_engine_command(text: str, base_directory: Path) -> list[str]:
    """Return the arguments of `uci:COMMAND`. The path of an existing file needs no quotes."""
    command = text[len(ENGINE_PREFIX) :].strip()
    if not command:
        raise ArenaError("uci: needs an engine, as in uci:stockfish")
    arguments = [command] if _is_file(command, base_directory) else split_command(command)
    return [os.path.expanduser(argument) for argument in arguments]  # noqa: PTH111 - Path's raises on "~name"


def _name_command(arguments: list[str], base_directory: Path) -> str:
    """Return the stem of the first relative file in a command, else of the last file, else of the executable."""
    files = [argument for argument in arguments if _is_file(argument, base_directory)]
    main_file = next((file for file in files if not Path(file).is_absolute()), files[-1] if files else arguments[0])
    return Path(main_file).stem


def _resolve_module(text: str, base_directory: Path) -> PlayerSource | None:
    module_name, _, attribute = text.partition(":")
    if not _MODULE_SPEC.fullmatch(text) or is_python_file(Path(module_name)):
        return None
    package_name = module_name.partition(".")[0]
    local_spec = PathFinder.find_spec(package_name, [str(base_directory)])
    installed_spec = find_spec(package_name)
    if local_spec and (local_spec.origin or not installed_spec or not installed_spec.origin):
        return PlayerSource(attribute, "module", module_name, attribute, str(base_directory))
    if not installed_spec:
        raise ArenaError(f"there is no module {package_name!r}, installed or in {base_directory}")
    return PlayerSource(attribute, "module", module_name, attribute)


def _make_not_found_error(text: str, game: Game, entry_role: str, base_directory: Path) -> ArenaError:
    builtin_players = get_player_registry(game).players
    for role, names in builtin_players.items():
        if text.lower() in names:
            return ArenaError(f"{text} plays the role {role}, and cannot play {entry_role}")
    if text.lower() == "human":
        return ArenaError("human is a player in `arena watch` only")
    if not re.search(r"[./\\]", text):
        known_names = [*builtin_players[entry_role], *get_entry_points("players"), LOOKAHEAD]
        return make_unknown_name_error("player", text, known_names)
    path = make_absolute(re.sub(r":\w+(@.*)?$", "", text), base_directory)
    siblings = sorted(path.parent.iterdir()) if path.parent.is_dir() else []
    sibling_names = [sibling.name for sibling in siblings if not sibling.name.startswith((".", "_"))]
    return ArenaError(f"there is no file or directory {path}{suggest_name(path.name, sibling_names)}")
