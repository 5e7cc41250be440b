"""Checking, before any game is played, that each entrant is available and loads."""

from collections.abc import Sequence

from arena.errors import ArenaError, raise_if_errors
from arena.opponents.builtin.registry import get_player_registry
from arena.tournaments.execution.block_worker import BlockWorker
from arena.tournaments.execution.executors import wait_for_result
from arena.tournaments.registration.prepared_tournament import PreparedTournament
from arena.tournaments.registration.source_tracker import describe_change, has_gained_files
from arena.tournaments.registration.versions import match_earlier_champion, match_stored


def check_stored_entrants(tournament: PreparedTournament, names: Sequence[str]) -> None:
    """Raise ArenaError if the stored version of one of `names` is unavailable, or reads a file that has changed."""
    raise_if_errors(
        describe_change(name)
        for name in names
        if name not in tournament.requested_names and not locate_stored_version(tournament, name)
    )
    for name in names:
        tournament.source_tracker.check_unchanged(tournament.players[name].source)


def locate_stored_version(tournament: PreparedTournament, name: str) -> bool:
    """Return whether an entrant's stored version can still play, and update its source if so.

    A version without a copy is a scripted player or comes from format 1, and must match its stored fingerprint.
    """
    entrant = tournament.players[name]
    if entrant.source.manifest or not entrant.version:
        return True
    arguments = (tournament.game_config.game, tournament.source_tracker, entrant, entrant)
    located = match_stored(*arguments) or match_earlier_champion(*arguments)
    if located:
        tournament.players[name] = located
    return located is not None


def run_load_trials(tournament: PreparedTournament, names: Sequence[str]) -> dict[str, str]:
    """Load each entrant in a worker, and add the batch-invariant ones to `tournament.batchable_entrants`.

    An entrant whose copy lacked some of its files is loaded again with them.

    Returns:
        By name, in sorted order, the error message of each entrant that does not load.
    """
    pending = []
    for name in names:
        entrant = tournament.players[name]
        if entrant.source.kind != "script":
            pending.append(name)
            continue
        script = get_player_registry(tournament.game_config.game).players[entrant.entry_role][entrant.source.target]
        if script.is_batch_invariant:
            tournament.batchable_entrants.add(name)
    tournament.upload_files([tournament.players[name] for name in pending])
    errors = {}
    while pending:
        futures = {
            name: tournament.executor.submit(BlockWorker.try_loading, tournament.config, tournament.players[name])
            for name in pending
        }
        pending = []
        for name, future in futures.items():
            message, _, diagnostics, is_batch_invariant = wait_for_result(future)
            if is_batch_invariant:
                tournament.batchable_entrants.add(name)
            loaded_source = tournament.players[name].source
            try:
                tournament.record_file_accesses(name, diagnostics.file_accesses)
                if has_gained_files(loaded_source, tournament.players[name].source):
                    pending.append(name)
                    continue
            except ArenaError as error:
                message = str(error)
            if message:
                errors[name] = message if message.startswith(f"{name} ") else f"{name} does not load: {message}"
    return dict(sorted(errors.items()))
