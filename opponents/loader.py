"""Loading a player from its source. This runs the user's code in the calling process."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Protocol

from arena.errors import ArenaError, make_unknown_name_error
from arena.game import Game
from arena.opponents.builtin.registry import get_player_registry
from arena.opponents.external_program import ExternalProgram
from arena.opponents.models.loader import is_policy_module, load_module_player, load_onnx_player
from arena.opponents.parameter_binding import bind_parameters, check_partial, list_partial_chain, unwrap_partial
from arena.opponents.requirements_hint import add_requirements_hint
from arena.opponents.sources.player_source import PlayerSource, get_entry_points, is_arena_entry_point
from arena.opponents.sources.resolver import CHAMPION, name_object, resolve_player
from arena.opponents.sources.spec_parser import LOOKAHEAD
from arena.opponents.uci.loader import load_engine_player
from arena.runtime.player import IsolatingPlayer, LocalPlayer
from arena.runtime.sandbox_policy import SandboxPolicy
from arena.settings import Settings
from arena.user_code.import_scope import ImportScope
from arena.user_code.tracebacks import wrap_user_errors
from arena.view import RoleEncoding

ENCODING_ATTRIBUTES = ("observation", "action")  # What a player, or an algorithm's factory, may declare.

type _Definition = Any
"""What a user's module or an entry point provides: a function, a class, an instance or a checkpoint."""


class _Champion(Protocol):
    @property
    def summary(self) -> str: ...

    def supports_role(self, game: Game, rules: Settings, entry_role: str, /) -> bool: ...

    def uses_search(self, game: Game, /) -> bool: ...


def load_in_process(spec: _Definition, game: Game, rules: Settings, entry_role: str) -> LocalPlayer:
    """Load any player into this process. Raises ArenaError if it is a submission, which must be confined."""
    if isinstance(spec, LocalPlayer):
        return spec
    if isinstance(spec, str | os.PathLike):
        source = resolve_player(spec, game, entry_role)
        if source.is_confined_by(SandboxPolicy()):
            raise ArenaError(f"{source.name} is a submission, which runs only in a sandbox, not in this process")
        return load_from_source(source, game, rules, entry_role)
    if hasattr(spec, "create_player"):  # A checkpoint, whose class another package may provide.
        if hasattr(spec, "choose_game"):
            game, rules = spec.choose_game(game, rules)
        definition = spec.create_player(game, rules, entry_role)
        return _make_player(getattr(spec, "name", ""), definition, game, rules, entry_role)
    return _make_player(name_object(spec), spec, game, rules, entry_role)


def load_from_source(
    source: PlayerSource, game: Game, rules: Settings, entry_role: str, scope: ImportScope | None = None
) -> LocalPlayer:
    """Return a fresh player. Its file and its local imports are executed again, in `scope` or else in a new one.

    Raises:
        ArenaError: If the player does not load, or cannot play `entry_role`.
    """
    reload_fn = functools.partial(load_from_source, source, game, rules, entry_role)
    if source.kind == "script":
        builtin_player = get_player_registry(game).players[entry_role][source.target]
        builtin_player = builtin_player.with_parameters(source.target, source.parameters)
        return replace(builtin_player.create_player(source.name, game, rules, entry_role), reload_fn=reload_fn)
    if source.kind == "object":
        return replace(load_in_process(source.player_object, game, rules, entry_role), name=source.name)
    if source.kind == "program":
        start_program = functools.partial(ExternalProgram, source.target, source.root)
        encoding = game.resolve_encoding(rules, game.resolve_role(entry_role))
        return LocalPlayer(source.name, game, rules, start_program, batched=True, kinds=encoding)
    if source.kind == "engine":
        with wrap_user_errors(f"{source.name} does not load", source.root):
            return replace(load_engine_player(source, game, rules), reload_fn=reload_fn)
    if source.kind == "model":
        with wrap_user_errors(f"{source.name} does not load", source.root):
            model_player = load_onnx_player(Path(source.target), game, rules, entry_role)
        return replace(_make_player(source.name, model_player, game, rules, entry_role), reload_fn=reload_fn)
    import_scope = scope or (ImportScope(source.root, source.submission_directory) if source.root else nullcontext())
    with wrap_user_errors(f"{source.name} does not load", source.root), add_requirements_hint(source):
        definition, module = _import_definition(source, import_scope)
        definition = bind_parameters(definition, source.parameters)
        with import_scope:
            if source.uses_lookahead:
                definition = definition.create_lookahead_player(game, rules, entry_role, source.models_opponent)
                player = _make_player(source.name, definition, game, rules, entry_role)
            elif hasattr(definition, "create_player"):
                player = load_in_process(definition, game, rules, entry_role)
            else:
                player = _make_player(source.name, definition, game, rules, entry_role, module)
    return replace(player, name=source.name, import_scope=import_scope, root_directory=source.root, reload_fn=reload_fn)


def list_builtin_players(game: Game, rules: Settings, entry_role: str) -> list[str]:
    """Return the names of the default opponents: the built-in players that are fast and can play `entry_role`."""
    names = [name for name, player in get_player_registry(game).players[entry_role].items() if not player.is_slow]
    champion = _list_champions(game, rules, entry_role).get(CHAMPION)
    return [*names, CHAMPION] if champion and not champion.uses_search(game) else names


def describe_builtin_players(game: Game, rules: Settings, entry_role: str) -> dict[str, str]:
    """Return a one-line summary of every built-in player that can play `entry_role`, by name."""
    summaries = {name: player.summary for name, player in get_player_registry(game).players[entry_role].items()}
    summaries |= {name: champion.summary for name, champion in _list_champions(game, rules, entry_role).items()}
    if CHAMPION in list_builtin_players(game, rules, entry_role) and not game.get_simulation_error():
        summaries[LOOKAHEAD] = f"The champion with a search. {LOOKAHEAD}:PLAYER adds that to any DQN."
    return summaries


def _list_champions(game: Game, rules: Settings, entry_role: str) -> dict[str, _Champion]:
    entry_points = get_entry_points("players")
    champions: dict[str, _Champion] = {
        name: entry_point.load() for name, entry_point in entry_points.items() if is_arena_entry_point(name)
    }
    base_game, base_rules = game.get_base_game(rules)
    return {
        name: champion
        for name, champion in champions.items()
        if champion.supports_role(base_game, base_rules, entry_role)
    }


def load_function(spec: str, description: str) -> Callable[..., Any]:
    """Load a user's function, wrapped so that its exceptions become ArenaErrors with a file and a line.

    Args:
        spec: `FILE.py:NAME`.
        description: What the function is, for error messages, such as "the reward".

    Raises:
        ArenaError: If the file does not exist or does not load, or has no such name.
    """
    path_text, _, name = spec.rpartition(":")
    path = Path(path_text)
    if not path.is_file():
        raise ArenaError(f"there is no file {path} for {description}: it should be FILE.py:NAME")
    root = str(path.parent)
    scope = ImportScope(root)
    with wrap_user_errors(f"{description} {path.name}:{name} does not load", root):
        function = _get_member(scope.import_file(path), name)

    @functools.wraps(function, updated=())
    def call_function(*arguments: object) -> Any:
        with wrap_user_errors(f"{description} {path.name}:{name} failed", root), scope:
            return function(*arguments)

    vars(call_function).update({key: getattr(function, key) for key in ENCODING_ATTRIBUTES if hasattr(function, key)})
    return call_function


def _import_definition(
    source: PlayerSource, scope: AbstractContextManager[object]
) -> tuple[_Definition, ModuleType | None]:
    """Return the player's definition, and the module whose declarations apply to it, if any."""
    if source.kind == "stored":
        return _read_checkpoint(source.target, None), None
    if source.kind == "entry":
        return get_entry_points("players")[source.target].load(), None
    if source.kind == "module":
        if not source.root and not source.target.startswith(("arena.", "__main__")):
            sys.modules.pop(source.target, None)
        with scope:
            module = importlib.import_module(source.target)
    else:
        assert isinstance(scope, ImportScope)
        module = scope.import_file(Path(source.target))
    definition = _get_member(module, source.attribute) if source.attribute else _find_only_player(module)
    if source.weights:
        return _read_checkpoint(source.weights, definition), None
    return definition, module


def _read_checkpoint(path: str, factory: Callable[..., object] | None) -> _Definition:
    read_format = get_entry_points("formats")[Path(path).suffix.lower()[1:]].load()
    return read_format(Path(path), factory)


def _get_member(module: ModuleType, name: str) -> _Definition:
    if not hasattr(module, name):
        raise make_unknown_name_error("name", name, [key for key, value in vars(module).items() if callable(value)])
    return getattr(module, name)


def _find_only_player(module: ModuleType) -> _Definition:
    players = {
        name: value
        for name, value in vars(module).items()
        if (name == "act" and callable(value)) or (name[0] != "_" and inspect.isclass(value) and hasattr(value, "act"))
    }
    # An imported player counts only if the file defines none.
    defined = {name: value for name, value in players.items() if getattr(value, "__module__", "") == module.__name__}
    candidates = defined or players
    bases = {base for value in candidates.values() if inspect.isclass(value) for base in value.__mro__[1:]}
    leaves = {name: value for name, value in candidates.items() if value not in bases and not inspect.isabstract(value)}
    candidates = leaves or candidates
    if not candidates:
        raise ArenaError("it has no function `act(view)`, and no class with an `act` method")
    if len(set(map(id, candidates.values()))) > 1:
        raise ArenaError(f"it has several players: {', '.join(candidates)}; name one, as in FILE.py:{min(candidates)}")
    return next(iter(candidates.values()))


def _make_player(
    name: str, definition: _Definition, game: Game, rules: Settings, entry_role: str, module: ModuleType | None = None
) -> LocalPlayer:
    check_partial(definition)
    owners = list_partial_chain(definition)
    bound_definition = definition
    definition = owners[-1]

    def get_declaration(key: str) -> str | None:
        values = (getattr(owner, key, None) for owner in (*owners, module))
        return next((value.lower() for value in values if isinstance(value, str)), None)

    declared_game = get_declaration("game")
    if declared_game not in (None, game.name.lower(), game.get_base_game(rules)[0].name):
        raise ArenaError(f"it is a player for {declared_game}, not for {game.name}")
    declared_role = get_declaration("role")
    if declared_role and game.resolve_entry_role(declared_role) != entry_role and not game.symmetric:
        raise ArenaError(f"it plays the role {declared_role}, and cannot play {entry_role}")
    declared_encoding = {key: value for key in ENCODING_ATTRIBUTES if (value := get_declaration(key))}
    if is_policy_module(definition):
        model_player = load_module_player(definition, game, rules, entry_role, **declared_encoding)
        return _make_player(name, model_player, game, rules, entry_role)
    encoding = game.resolve_encoding(rules, game.resolve_role(entry_role), **declared_encoding)
    is_class = inspect.isclass(definition)
    act = getattr(definition, "act", None if is_class else definition)
    if not callable(act):
        raise ArenaError(f"{name} is neither a function of a view nor a class with an `act` method")
    if hasattr(definition, "find_loop"):  # An `isinstance` check would import Numba for every player.
        encoding = replace(encoding, action=declared_encoding.get("action", ""))
        return _make_compiled_player(name, definition, game, rules, entry_role, encoding)
    instance = definition if hasattr(definition, "act") else _FunctionPlayer(bound_definition)
    create_instance = bound_definition if is_class else functools.partial(_return_instance, instance)
    is_checkpoint_player = type(definition).__module__.startswith("arena.agents.")
    is_batched = any(getattr(owner, "batched", False) is True for owner in owners)
    return LocalPlayer(
        name,
        game,
        rules,
        create_instance=instance.create_instance if isinstance(instance, IsolatingPlayer) else create_instance,
        batched=is_batched,
        is_async=not is_batched and any(map(inspect.iscoroutinefunction, (act, inspect.unwrap(act)))),
        kinds=encoding,
        source_location=_format_location(getattr(act, "__code__", None)),
        is_batch_invariant=is_checkpoint_player and definition.is_batch_invariant,
    )


def _make_compiled_player(
    name: str, definition: _Definition, game: Game, rules: Settings, entry_role: str, encoding: RoleEncoding
) -> LocalPlayer:
    """Compile the player now, so that a compilation error is a loading error."""
    from arena.kernel.compiled_player import CompiledPlayer

    base_game = game.get_base_game(rules)[0]
    if not base_game.supports_compiled_players or encoding.observation == RoleEncoding().observation:
        raise ArenaError(f"@arena.compiled is for the built-in games' own views, which {game.name} does not give")
    if encoding.action == "continuous":
        raise ArenaError("a compiled player's actions are whole numbers, and it declares continuous ones")
    definition.load(base_game, game.resolve_role(entry_role))
    return LocalPlayer(
        name,
        game,
        rules,
        create_instance=functools.partial(CompiledPlayer, definition),
        batched=True,
        kinds=replace(encoding, action="discrete"),
        source_location=_format_location(definition.function.__code__),
        is_batch_invariant=True,
    )


def _format_location(code: CodeType | None) -> str:
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code else ""


def _return_instance[T](instance: T) -> T:
    """Unlike a lambda, a partial of this function can be pickled."""
    return instance


class _FunctionPlayer:
    """Adapts a plain function, which reports its state by setting its own attribute `state`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.act = function
        self._state_owner = unwrap_partial(function)

    @property
    def state(self) -> object:
        return getattr(self._state_owner, "state", None)
