"""Loading an external game from a registry id, a file, a module, an entry point or a Python object."""

import contextlib
import copy
import dataclasses
import importlib
import inspect
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pettingzoo
from pettingzoo.env_registry.spec import EnvSpec

from arena.adapters.input_tracing import trace_inputs
from arena.adapters.pettingzoo_game import EnvFactory, PettingZooGame
from arena.adapters.versions import digest_files, digest_object, find_definition, list_definition_files
from arena.adapters.wrapped_builtin import WrappedGame, is_builtin_wrapper
from arena.errors import ArenaError, make_unknown_name_error, suggest_name
from arena.game import MAX_SIDES, Game, GameSource
from arena.game_names import BUILTIN_GAMES, GAME_ENTRY_POINT_GROUP, is_builtin_game, is_registered_game
from arena.runtime.action_codecs import make_action_codec
from arena.runtime.snapshot_check import check_snapshots
from arena.settings import KeywordSettings
from arena.user_code.inputs import CODE, CWD, InputFiles, digest_input
from arena.user_code.packages import find_import_root, find_local_module, import_game_file, list_code_files
from arena.user_code.static_dependencies import find_dependencies, is_python_file
from arena.user_code.tracebacks import is_installed_path, wrap_game_errors
from arena.view import RoleEncoding

_FILE_SPEC = re.compile(r"(?P<path>.+\.py)(?::\w+)?", re.IGNORECASE)
_MODULE_SPEC = re.compile(r"(?P<module>[^\W\d][\w.]*):(?P<attribute>\w+)")
_MAX_CACHED_GAMES = 16


class _CacheKey(NamedTuple):
    spec: str | int
    """The spec, or the `id` of a Python object."""
    file: Path | None
    file_digest: str | None
    working_directory: Path
    settings_json: str
    sides: str | None


_game_cache: dict[_CacheKey, Game] = {}
_import_inputs: dict[str, InputFiles] = {}  # By spec: the files that its module read when it was imported.


class ExternalGameSource(GameSource):
    """The arguments of `load_external_game` that load a game again."""

    def load_game(self) -> Game:
        return load_external_game(self.spec, self.settings, self.sides)


def load_external_game(spec: object, settings: Mapping[str, object], sides: str | None) -> Game:
    """Load a game that is not built in. It is cached for this process until one of its files changes.

    Args:
        spec: A registry id, `FILE.py[:NAME]`, `module:NAME`, an entry point's name, an env factory or a `Game`.
        settings: The game's settings. An env factory gets them as keyword arguments.
        sides: The grouping of its agents into sides, as in "a,b:c", or None to group them by name.

    Raises:
        ArenaError: The game is unknown, does not load, or has too few or too many sides.
    """
    if isinstance(spec, Game) and hasattr(spec, "source") and not sides:
        return spec
    if is_builtin_game(spec):
        raise ArenaError(f"{spec} has its own sides: leave out --sides")
    file = _find_game_file(spec) if isinstance(spec, str) else None
    key = _CacheKey(
        spec=spec if isinstance(spec, str) else id(spec),
        file=file,
        file_digest=digest_input(file) if file else None,
        working_directory=Path.cwd(),
        settings_json=json.dumps(KeywordSettings.from_mapping(settings).model_dump(mode="json"), sort_keys=True),
        sides=sides,
    )
    if key not in _game_cache or not _game_cache[key].input_files.is_current():
        with wrap_game_errors(spec if isinstance(spec, str) else _get_object_name(spec)):
            _game_cache[key] = _load_game(spec, file, settings, sides)
        while len(_game_cache) > _MAX_CACHED_GAMES:
            del _game_cache[next(iter(_game_cache))]
    return _game_cache[key]


def clear_game_cache() -> None:
    """Discard every loaded game, and the records of what their modules read when they were imported."""
    _game_cache.clear()
    _import_inputs.clear()


def _find_game_file(spec: str) -> Path | None:
    """Return the file that `spec` names by its path, or as a top-level module in the working directory."""
    if file_match := _FILE_SPEC.fullmatch(spec):
        path = Path(os.path.normpath(Path(file_match["path"]).expanduser().absolute()))
        if not path.is_file():
            siblings = path.parent.iterdir() if path.parent.is_dir() else ()
            hint = suggest_name(path.name, [sibling.name for sibling in siblings if is_python_file(sibling)])
            raise ArenaError(f"there is no file {path} for the game{hint}")
        return path
    if (module_match := _MODULE_SPEC.fullmatch(spec)) and "." not in module_match["module"]:
        path = Path.cwd() / f"{module_match['module']}.py"
        return path if path.is_file() else None
    return None


def _load_game(spec: object, file: Path | None, settings: Mapping[str, object], sides: str | None) -> Game:
    if isinstance(spec, str):
        if file:
            return _load_file_game(spec, file, find_import_root(file), settings, sides)
        if spec.lower().startswith("openspiel/"):
            return _validate_game(_load_openspiel_game(spec, settings, sides), settings)
        if (module_match := _MODULE_SPEC.fullmatch(spec)) and (location := find_local_module(module_match["module"])):
            return _load_file_game(spec, location.file, location.root, settings, sides)
    return _load_imported_game(spec, settings, sides)


def _load_file_game(spec: str, file: Path, root: Path, settings: Mapping[str, object], sides: str | None) -> Game:
    """Load the game in `file`, which `spec` names by its path or as a module of a package in the working directory."""
    attribute = spec.rpartition(":")[2] if re.search(r":\w+$", spec) else ""
    attribute_suffix = f":{attribute}" if attribute else ""
    is_module = not _FILE_SPEC.fullmatch(spec) and root != file.parent
    name = spec if is_module else file.name + attribute_suffix
    code_files = list_code_files(file, root)
    code_digest = digest_files([path for path in code_files if is_python_file(path)])
    inputs = _create_input_files(name, file.parent, settings)
    inputs.add_code(code_files)
    with trace_inputs(inputs):
        target = _find_game_in_module(import_game_file(file, root), attribute, spec if is_module else file.name)
        game = _create_user_game(name, target, settings, sides)
    inputs.remove_file(file)  # The version covers it, under any name.
    game.input_files = inputs
    legacy_digest = digest_object(target) if is_module else digest_files(find_dependencies([file], file.parent))
    game.legacy_version = game.version + legacy_digest
    game.version += code_digest
    if is_module:
        game.source = ExternalGameSource(spec, dict(settings), sides, is_user_code=True, import_root=str(root))
        inputs.add_named_files([file])
    else:
        game.source = ExternalGameSource(
            f"{file}{attribute_suffix}", dict(settings), sides, file=str(file), is_user_code=True
        )
    return game


def _load_imported_game(spec: object, settings: Mapping[str, object], sides: str | None) -> Game:
    """Load a game from an object, an importable module, an entry point or PettingZoo's registry."""
    source = ExternalGameSource(spec, dict(settings), sides, is_user_code=True)
    name = spec if isinstance(spec, str) else _get_object_name(spec)
    registered_entry_point = None
    if not isinstance(spec, str):
        target = spec
    elif module_match := _MODULE_SPEC.fullmatch(spec):
        module = _trace_import(spec, lambda: _import_module(module_match["module"]))
        target = _find_game_in_module(module, module_match["attribute"], spec)
    elif entry_point := next(iter(metadata.entry_points(group=GAME_ENTRY_POINT_GROUP, name=spec)), None):
        target = _trace_import(spec, entry_point.load)
        if inspect.ismodule(target):
            target = _find_game_in_module(target, "", spec)
    else:
        env_spec = _find_registered_env(spec)
        name = env_spec.id
        target = env_spec.make
        registered_entry_point = env_spec.entry_point
        if is_registered_game(name):
            game = _validate_game(_create_game(name, target, settings, sides), settings)
            game.source = ExternalGameSource(name, dict(settings), sides)
            return game
        # Another process does not know the ids that the user has registered in this one, so it gets the factory.
        source = dataclasses.replace(source, spec=target)
    definition = registered_entry_point or target
    location = find_definition(definition)
    inputs = _create_input_files(name, location.file.parent if location else Path.cwd(), settings)
    if location and not is_installed_path(str(location.file)):
        inputs.add_code(list_definition_files(definition))
        source = dataclasses.replace(source, import_root=str(location.root))
    if isinstance(spec, str) and spec in _import_inputs:
        inputs.add_record(_import_inputs[spec])
    with trace_inputs(inputs):
        game = _create_user_game(name, target, settings, sides)
    game.source = source
    game.input_files = inputs
    game.legacy_version = None
    game.version += digest_object(definition)
    return game


def _trace_import[Loaded](spec: str, load: Callable[[], Loaded]) -> Loaded:
    """Call `load`, and record the files that it reads: a module is imported only once, for all variants of its game."""
    with trace_inputs(_import_inputs.setdefault(spec, _create_input_files(spec, Path.cwd(), {}))):
        return load()


def _create_input_files(name: str, code_directory: Path, settings: Mapping[str, object]) -> InputFiles:
    inputs = InputFiles(f"the game {name}", {CODE: code_directory, CWD: Path.cwd()})
    inputs.add_settings("set", settings)
    return inputs


def _load_openspiel_game(spec: str, settings: Mapping[str, object], sides: str | None) -> Game:
    try:
        from arena.adapters.openspiel import OPENSPIEL_PREFIX, OpenSpielGame
    except ModuleNotFoundError:
        raise ArenaError(
            f'{spec} needs the package open_spiel: install the extra, as in pip install ".[openspiel]"'
        ) from None
    name, parenthesis, parameters = spec[len(OPENSPIEL_PREFIX) :].partition("(")
    game = OpenSpielGame(OPENSPIEL_PREFIX + name.lower() + parenthesis + parameters, settings, sides)
    game.source = ExternalGameSource(game.name, dict(settings), sides)
    return game


def _find_registered_env(spec: str) -> EnvSpec:
    """Return the entry of PettingZoo's registries that `spec` names. The parallel form is preferred."""
    requested_id = re.sub(r"_v(?=\d+$)", "-v", spec.strip()).lower()
    if requested_id.startswith("mpe/"):
        importlib.import_module("mpe2")
    registry = pettingzoo.aec_registry | pettingzoo.parallel_registry
    matches = [env_id for env_id in registry if requested_id in (env_id.lower(), re.sub(r"-v\d+$", "", env_id.lower()))]
    if matches:
        return registry[matches[-1]]
    with contextlib.suppress(ImportError):
        importlib.import_module("mpe2")
    entry_point_names = [entry_point.name for entry_point in metadata.entry_points(group=GAME_ENTRY_POINT_GROUP)]
    hint = suggest_name(spec, [*BUILTIN_GAMES, *pettingzoo.aec_registry, *entry_point_names])
    usage = f": give {', '.join(BUILTIN_GAMES)}, an id such as classic/chess-v6, or FILE.py"
    raise ArenaError(f"unknown game {spec!r}{hint or usage}")


def _import_module(name: str) -> ModuleType:
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    return importlib.import_module(name)


def _find_game_in_module(module: ModuleType, attribute: str, name: str) -> object:
    """Return `attribute` if it is given; else `env`, `parallel_env`, or the only game or env class defined there."""
    members = vars(module)
    if attribute:
        if not hasattr(module, attribute):
            raise make_unknown_name_error("name", attribute, [key for key, value in members.items() if callable(value)])
        return getattr(module, attribute)
    for factory_name in ("env", "parallel_env"):
        factory = getattr(module, factory_name, None)
        if callable(factory) and getattr(factory, "__module__", "") != "arena":
            return factory
    bases = Game, pettingzoo.AECEnv, pettingzoo.ParallelEnv
    classes = {
        key: value
        for key, value in members.items()
        if inspect.isclass(value) and issubclass(value, bases) and value.__module__ == module.__name__
    }
    if len(set(classes.values())) == 1:
        return next(iter(classes.values()))
    if classes:
        raise ArenaError(f"{name} has several games: {', '.join(classes)}; name one, as in {name}:{min(classes)}")
    raise ArenaError(f"{name} has no game: give it a function `env` or `parallel_env`, or name one, as in {name}:NAME")


def _create_user_game(name: str, target: object, settings: Mapping[str, object], sides: str | None) -> Game:
    """Create and validate a game. Its snapshots are checked now, since the check could disturb a running game."""
    game = _validate_game(_create_game(name, target, settings, sides), settings)
    if not game.is_compiled and not game.get_snapshot_error():
        game.snapshot_fault = check_snapshots(game, game.configure(settings))
    return game


def _create_game(name: str, target: object, settings: Mapping[str, object], sides: str | None) -> Game:
    """Return a `Game` for `target`, which is a `Game`, a subclass of it, or an env factory."""
    if isinstance(target, Game) or (inspect.isclass(target) and issubclass(target, Game)):
        game: Game = copy.copy(target) if isinstance(target, Game) else target()
        if sides:
            raise ArenaError(f"{name} has its own sides: leave out --sides")
        game.name = game.name or name
        return game.specialize(settings)
    if not callable(target):
        raise ArenaError(
            f"{name} should be a Game, or a class or function that makes an env, not {type(target).__name__}"
        )
    env_factory = EnvFactory(name, target, settings)
    env = env_factory.create_first_env()
    if not sides and is_builtin_wrapper(env):
        return WrappedGame(env_factory, env)
    return PettingZooGame(env_factory, env, sides)


def _validate_game(game: Game, settings: Mapping[str, object]) -> Game:
    """Check the sides and the action spaces, set `symmetric` if the game does not declare it, and return the game."""
    sides = getattr(game, "sides", None)  # A user's subclass may omit it.
    has_sides = isinstance(sides, Mapping) and len(sides) >= 2
    if not has_sides or not all(isinstance(roles, tuple | list) and roles for roles in game.sides.values()):
        raise ArenaError(f"{game.name} should have two or more `sides`, each with a tuple of roles")
    if game.side_count > MAX_SIDES:
        raise ArenaError(
            f"{game.name} has {game.side_count:,} sides, over the limit of {MAX_SIDES}: group its agents with --sides"
        )
    rules = game.configure(settings)
    spaces_by_side = [[game.spaces(rules, role, RoleEncoding()) for role in roles] for roles in game.sides.values()]
    for _, action_space in itertools.chain.from_iterable(spaces_by_side):
        make_action_codec(action_space)  # Raises ArenaError for an unsupported space.
    game.symmetric = getattr(game, "symmetric", all(spaces == spaces_by_side[0] for spaces in spaces_by_side[1:]))
    return game


def _get_object_name(target: object) -> str:
    target = getattr(target, "func", target)  # The function of a `functools.partial`.
    return str(getattr(target, "name", "") or getattr(target, "__name__", type(target).__name__))
