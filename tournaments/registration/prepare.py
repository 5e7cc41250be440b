"""Preparing a tournament or a match: resolving its configuration, registering its entrants and scheduling its games."""

import contextlib
import shutil
from dataclasses import replace
from importlib import metadata

from arena.errors import ArenaError, make_unknown_name_error, raise_if_errors
from arena.opponents.sandbox.support import require_landlock_abi
from arena.runtime.game_config import GameConfig
from arena.tournaments.blocks import Entrant
from arena.tournaments.execution.executor_factory import create_executor
from arena.tournaments.execution.game_lock import get_game_lock
from arena.tournaments.execution.worker_process import make_temp_path
from arena.tournaments.matchmaking.sprt import check_hypotheses
from arena.tournaments.registration.entrants import (
    check_entrant_count,
    list_entrant_requests,
    list_labels,
    resolve_entrants,
)
from arena.tournaments.registration.identities import NameRegistry
from arena.tournaments.registration.load_trials import check_stored_entrants, locate_stored_version, run_load_trials
from arena.tournaments.registration.ownership import disown_path, mark_named_submissions
from arena.tournaments.registration.prepared_tournament import PreparedTournament
from arena.tournaments.registration.scheduling import resolve_adaptive_state, schedule_pairings
from arena.tournaments.registration.source_tracker import SourceTracker
from arena.tournaments.registration.submissions import scan_submissions
from arena.tournaments.registration.versions import EntrantChangeSet
from arena.tournaments.results.store import DATABASE_FILE, LadderStore
from arena.tournaments.roster import read_roster
from arena.tournaments.settings import (
    DEFAULT_ROUNDS,
    MAX_SPRT_ROUNDS,
    MatchSettings,
    RunnerSettings,
    TournamentSettings,
)
from arena.tournaments.tournament_config import resolve_config

_RECORDED_PACKAGES = ("selfplay-arena", "numba", "numpy", "pettingzoo")


def prepare_tournament(
    command_settings: TournamentSettings | MatchSettings, stack: contextlib.ExitStack
) -> PreparedTournament:
    """Validate a command, and make it ready to be played.

    The ladder changes only after every check has passed and every entrant that will play has loaded.

    Args:
        command_settings: The settings of `tournament` or `match`.
        stack: Receives the ladder, the executor and a temporary directory, which must stay open during play.

    Raises:
        ArenaError: If a setting is invalid, or an entrant is not found, does not load or has changed.
    """
    settings = RunnerSettings.from_command(command_settings)
    tournament = _create_tournament(settings, stack)
    changes = _register_entrants(tournament)
    schedule_pairings(tournament, strict=not tournament.skipped)
    missing = tournament.list_missing_blocks()
    game_count = sum(block.size for block in missing) * tournament.config.games_per_round
    if tournament.is_adaptive:
        game_count = resolve_adaptive_state(tournament, changes).game_limit - tournament.count_stored_games()
    # A knockout may need any entrant, even one that has played all its games.
    needs_all = settings.knockout or (tournament.is_adaptive and game_count > 0)
    due_names = sorted(tournament.scheduled_names if needs_all else {name for block in missing for name in block.names})
    check_stored_entrants(tournament, due_names)
    entrants = tournament.players.values()
    if not settings.cluster and any(entrant.source.is_confined_by(tournament.config.sandbox) for entrant in entrants):
        require_landlock_abi()
    has_several_blocks = len(missing) > 1 or tournament.is_adaptive
    executor = create_executor(
        tournament.game_config, entrants, game_count, has_several_blocks, settings.workers, settings.cluster
    )
    tournament.executor = stack.enter_context(contextlib.closing(executor))
    unavailable_names = _load_entrants(tournament, changes, due_names)
    tournament.replaced_names = changes.list_replaced_names()
    schedule_pairings(tournament, strict=True, unavailable_names=unavailable_names)
    if not settings.is_match:
        adaptive = resolve_adaptive_state(tournament, changes) if tournament.is_adaptive else None
        tournament.config = replace(tournament.config, adaptive=adaptive)
    if settings.out:
        _save_registration(tournament, changes, stack)
    return tournament


def _create_tournament(settings: RunnerSettings, stack: contextlib.ExitStack) -> PreparedTournament:
    """Open any existing ladder and resolve the configuration. The result has no entrants yet."""
    store = None
    if settings.out and (settings.out / DATABASE_FILE).exists():
        store = stack.enter_context(LadderStore.open(settings.out, write=True))
    with get_game_lock():
        game_config, config = resolve_config(settings, store.read_config() if store else None)
    _check_settings(settings, game_config)
    if settings.sprt:
        round_count = settings.rounds or MAX_SPRT_ROUNDS
    else:
        round_count = settings.rounds or config.rounds or DEFAULT_ROUNDS
        config = replace(config, rounds=max(round_count, config.rounds))
    if isinstance(game_config.game.source.spec, str):
        config = replace(config, game_spec=game_config.game.source.spec)
    if settings.anchor is not None:
        config = replace(config, anchor=settings.anchor or None)
    if settings.roster:
        config = replace(config, roster=read_roster(settings.roster, config.roster))
    if config.anchor in settings.drop:
        raise ArenaError(
            f"cannot drop {config.anchor}, which is the anchor of the ratings: "
            "also pass --anchor NAME to choose another, or --anchor= to rate against the mean"
        )

    temp_directory = make_temp_path()
    temp_directory.mkdir(0o700)
    stack.callback(shutil.rmtree, temp_directory, ignore_errors=True)
    source_tracker = SourceTracker(temp_directory / "blobs")
    blob_directories = (source_tracker.blob_directory, *([store.blob_directory] if store else []))
    sandbox = config.sandbox.add_private_paths(*settings.field, settings.out, settings.roster, settings.feedback_to)
    config = replace(config, keep_actions=bool(settings.out), blob_directories=blob_directories, sandbox=sandbox)
    return PreparedTournament(settings, game_config, config, round_count, source_tracker, store)


def _check_settings(settings: RunnerSettings, game_config: GameConfig) -> None:
    if settings.sprt:
        check_hypotheses(settings.sprt, game_config)
    if settings.anchor and game_config.properties.scored_by == "return":
        raise ArenaError(f"{game_config.game.name} is scored by return, so it has no Elo for --anchor")
    if settings.knockout and (side_count := game_config.game.side_count) > 2:
        raise ArenaError(
            f"--knockout is a bracket of two-player matches, and {game_config.game.name} has {side_count} sides"
        )
    if settings.knockout and (not game_config.game.symmetric or settings.gauntlet):
        raise ArenaError("--knockout needs a symmetric game, and no --gauntlet")


def _register_entrants(tournament: PreparedTournament) -> EntrantChangeSet:
    """Set the tournament's entrants from the command and the ladder, and return the changes to the ladder."""
    settings = tournament.settings
    game = tournament.game_config.game
    versions = tournament.store.list_versions() if tournament.store else []
    changes = EntrantChangeSet(versions)
    requested = _find_requested_entrants(tournament, versions, is_new=not changes.stored)
    for spec in settings.restore:
        changes.restore_version(spec)
    known_names = {entrant.name for entrant in requested} | changes.stored.keys()
    for name in settings.drop:
        # Dropping an entrant that was only ever skipped just removes it from `config.skipped`.
        if name in known_names or name not in tournament.config.skipped:
            changes.drop_entrant(name, requested)
    if settings.out:
        changes.register_entrants(
            game, tournament.source_tracker, requested, settings.replace, replace_changed=settings.replace_changed
        )
        tournament.replaced_names = changes.list_replaced_names()
    else:
        raise_if_errors(make_unknown_name_error("stored player", name, ()) for name in settings.replace)
        changes.players = {
            entrant.name: _track_unstored_entrant(tournament, entrant)
            for entrant in requested
            if entrant.name not in settings.drop
        }
    tournament.players = players = changes.players
    tournament.ignored |= changes.ignored
    tournament.requested_names = [entrant.name for entrant in requested if entrant.name in players]
    if settings.is_match:
        raise_if_errors(changes.ignored[entrant.name] for entrant in requested if entrant.name not in players)
        tournament.requested_names += [
            name
            for name, entrant in players.items()
            if entrant.entry_role in game.extras and name not in tournament.requested_names
        ]
    check_entrant_count(game, len(players))
    for entry_role in game.extras:
        role_entrants = [entrant for entrant in players.values() if entrant.entry_role == entry_role]
        if len(role_entrants) != 1 or (changes.stored and not role_entrants[0].version):
            raise ArenaError(f"the stored games had another {entry_role}: it cannot change, so choose another --out")
    return changes


def _find_requested_entrants(tournament: PreparedTournament, versions: list[Entrant], *, is_new: bool) -> list[Entrant]:
    """Return the named entrants and the `--field` submissions, sorted by entry role, with baselines last.

    Also sets `tournament.skipped`, `tournament.ignored` and `tournament.config.submissions`.
    """
    game = tournament.game_config.game
    temp_directory = tournament.source_tracker.blob_directory.parent
    requests = list_entrant_requests(tournament.settings, tournament.game_config, is_new=is_new)
    named, not_found = resolve_entrants(game, requests, temp_directory)
    registry = NameRegistry(versions, tournament.config.submissions)
    scan = scan_submissions(tournament.settings.field, game, temp_directory, named, registry)
    named = registry.rename_conflicts(named, list_labels(requests))
    entrants = [*mark_named_submissions(named, scan.sources, versions), *scan.entrants]
    check_entrant_count(game, len(entrants))
    if roster := tournament.config.roster:
        entrants = [disown_path(entrant, roster.file_name) for entrant in entrants]
    if tournament.config.sandbox.scope == "none":
        entrants = [replace(entrant, source=replace(entrant.source, owned_paths=())) for entrant in entrants]
    ignored_files = registry.select_unentered_files(tournament.config.ignored_files | scan.ignored)
    tournament.config = replace(tournament.config, submissions=registry.origins, ignored_files=ignored_files)
    tournament.skipped = not_found | scan.failed
    tournament.ignored = dict(scan.ignored)
    return sorted(entrants, key=lambda entrant: (game.entry_roles.index(entrant.entry_role), entrant.is_baseline))


def _track_unstored_entrant(tournament: PreparedTournament, entrant: Entrant) -> Entrant:
    """Without `--out`, user code runs from its own directory, unless a cluster or the sandbox needs a copy."""
    source = entrant.source
    needs_copy = tournament.settings.cluster or source.is_confined_by(tournament.config.sandbox)
    if source.kind == "stored" or (needs_copy and source.runs_user_code and source.kind != "object"):
        return replace(entrant, source=tournament.source_tracker.snapshot_source(source))
    tournament.source_tracker.watch_code(source)
    return entrant


def _load_entrants(tournament: PreparedTournament, changes: EntrantChangeSet, due_names: list[str]) -> set[str]:
    """Load the new entrants and those that are due to play, and discard each new version that fails.

    Returns:
        The stored entrants that do not load. They keep their stored games, and play no more in this command.

    Raises:
        ArenaError: If an entrant fails without `--skip-broken`, or the entrant of an extra role fails.
    """
    players = tournament.players
    new_names = [name for name, entrant in players.items() if not entrant.version]
    errors = run_load_trials(tournament, sorted({*due_names, *new_names}))
    tournament.skipped |= errors
    has_broken_extra = any(players[name].entry_role in tournament.config.extras for name in errors)
    if has_broken_extra or not tournament.settings.skip_broken:
        raise_if_errors(tournament.skipped.values())
    unavailable_names = {name for name in errors if players[name].version}
    reverted_names = []
    for name, message in errors.items():
        if name in unavailable_names:
            continue
        changes.discard_new_version(name)
        if name in changes.stored:
            reverted_names.append(name)
            tournament.skipped[name] = f"{name} plays on as {name}@{players[name].version}. Its new files: {message}"
    unavailable_names |= {name for name in reverted_names if not locate_stored_version(tournament, name)}
    return unavailable_names | run_load_trials(tournament, reverted_names).keys()


def _save_registration(tournament: PreparedTournament, changes: EntrantChangeSet, stack: contextlib.ExitStack) -> None:
    """Store the entrants and the configuration in one transaction, creating the ladder if it is new."""
    settings = tournament.settings
    assert settings.out
    if not tournament.store:
        tournament.store = stack.enter_context(LadderStore.open(settings.out, write=True))
        if tournament.store.read_config():
            raise ArenaError(f"{settings.out} is in use: another command has just written to it")
    for entrant in tournament.players.values():
        tournament.save_files(entrant)
    changes.save(tournament.store)
    tournament.players = tournament.store.list_players()
    tournament.store.extend_schedule(pairing[: tournament.config.side_count] for pairing in tournament.all_pairings)
    resolved_names = {*tournament.requested_names, *tournament.replaced_names, *settings.drop}
    skipped = {name: message for name, message in tournament.config.skipped.items() if name not in resolved_names}
    skipped |= {name: message for name, message in tournament.skipped.items() if message.startswith(f"{name} ")}
    package_versions = {name: metadata.version(name) for name in _RECORDED_PACKAGES}
    tournament.save_config(replace(tournament.config, skipped=skipped, package_versions=package_versions))
    tournament.record_game_files({})
    tournament.commit()
