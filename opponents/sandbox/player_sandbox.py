"""The arena's side of one confined player: its directories, its hosts' supervisors, and its untrusted reports."""

import hashlib
import os
import shutil
import site
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from arena.game import Game
from arena.opponents.external_program import split_command
from arena.opponents.sandbox import denials, syscall_filter
from arena.opponents.sandbox.disk_quota import DiskQuota
from arena.opponents.sandbox.environment import get_search_path
from arena.opponents.sandbox.host_spec import HostSandboxSpec
from arena.opponents.sandbox.readable_paths import get_private_working_directory, list_installed_paths
from arena.opponents.sandbox.supervisor import Supervisor
from arena.opponents.sources.blob_store import checkout_files, store_blobs
from arena.opponents.sources.engine_command import find_engine_executable
from arena.opponents.sources.player_files import build_manifest, list_installed_files, relocate_source
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.sandbox_policy import SandboxPolicy
from arena.user_code.static_dependencies import is_python_file

_MAX_PARENT_LENGTH = 48  # `multiprocessing` creates sockets in $TMPDIR, and their paths are limited to 107 bytes.
_MAX_NOTED_PATHS = 5


class PlayerSandbox:
    """The confinement that the hosts of one player share. Call `close` after they have been killed.

    Attributes:
        source: The player, in its checkout.
        checkout_directory: Its checkout, or an empty string if it has no files.
        quota: The limit on what it writes.
    """

    def __init__(
        self,
        policy: SandboxPolicy,
        landlock_abi: int,
        source: PlayerSource,
        game: Game,
        checkout_directory: str,
        worker_directory: Path | None,
    ) -> None:
        """Create the player's directories.

        Args:
            policy: What it may access.
            landlock_abi: The result of `require_landlock_abi`.
            source: The player. Its files are copied, unless they are in `checkout_directory`.
            game: The game, whose Python files it may read.
            checkout_directory: The checkout that it plays from, if any.
            worker_directory: A temporary directory that outlives this object, for the player's compiled code.
        """
        self._policy = policy.add_private_paths(get_private_working_directory(), tempfile.gettempdir())
        self._landlock_abi = landlock_abi
        self._supervisors: list[Supervisor] = []
        self._denied_paths: set[str] = set()
        if worker_directory:
            worker_directory.mkdir(0o700, exist_ok=True)
        parent = worker_directory if len(str(worker_directory)) <= _MAX_PARENT_LENGTH else None
        self._directory = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
        directory = Path(self._directory.name).resolve()
        self._home_directory = directory / "home"
        name_digest = hashlib.sha256(source.name.encode()).hexdigest()
        self._cache_directory = (worker_directory or directory).resolve() / f"cache-{name_digest}"
        self._home_directory.mkdir()
        self._cache_directory.mkdir(exist_ok=True)
        self.source = source
        self.checkout_directory = checkout_directory if source.root else ""
        if source.root and not (checkout_directory and Path(source.root).is_relative_to(checkout_directory)):
            self.source = _copy_player(source, directory / "copy", directory / "blobs")
            self.checkout_directory = str(directory / "copy")
        self._executable = _find_executable(source)
        game_files = [*game.input_files.list_paths(), *([Path(game.source.file)] if game.source.file else [])]
        own_files = [
            *filter(is_python_file, game_files),
            *([] if source.is_submission else list_installed_files(source)),
        ]
        self._extra_paths = [*map(os.path.realpath, own_files), *filter(None, [self._executable])]
        writable_paths = [str(self._home_directory), str(self._cache_directory), self.checkout_directory]
        self.quota = DiskQuota(list(filter(None, writable_paths)), policy.disk_mb << 20, self.checkout_directory)

    def prepare_host(self) -> HostSandboxSpec:
        """Start a supervisor, and return the spec of the one host that it serves."""
        policy = self._policy
        supervisor = Supervisor(self.quota)
        self._supervisors.append(supervisor)
        installed_paths, listable_paths = list_installed_paths(policy.private_paths)
        executable_directories = [str(Path(self._executable).parent)] if self._executable else []
        environment = {
            "HOME": str(self._home_directory),
            "TMPDIR": str(self._home_directory),
            "NUMBA_CACHE_DIR": str(self._cache_directory),
            "PATH": os.pathsep.join([get_search_path(), *executable_directories]),
            "PYTHONUSERBASE": site.getuserbase(),
        }
        return HostSandboxSpec(
            landlock_abi=self._landlock_abi,
            readable_paths=(*installed_paths, *self._extra_paths, *policy.readable_paths),
            listable_paths=listable_paths,
            writable_paths=tuple(self.quota.directories),
            disk_bytes=self.quota.limit_bytes,
            environment=environment,
            filter_program=syscall_filter.compile_filter(self._landlock_abi, policy.allows_network),
            seccomp_number=syscall_filter.get_syscall_number("seccomp"),
            seccomp_flags=syscall_filter.FILTER_FLAGS,
            supervisor_address=supervisor.address,
        )

    def explain_cause(self, cause: str, details: str) -> str:
        """Return `cause`, followed by the restriction that it or `details`, a traceback or output, points to."""
        explanation = denials.explain_denial(
            f"{details}\n{cause}",
            self._policy.disk_mb,
            was_network_denied=self._was_network_denied(),
            is_program=self.source.kind == "program",
        )
        return f"{cause}; {explanation}" if explanation and not cause.endswith(explanation) else cause

    def describe_quota_excess(self) -> str:
        return f"it wrote too much: {denials.explain_disk_limit(self._policy.disk_mb)}"

    def filter_file_accesses(self, reported: object) -> dict[str, list[str]]:
        """Return the well-formed part of a host's `FileAccesses`, without the external paths that the policy denies."""

        def list_paths(kind: str) -> list[str]:
            paths = reported.get(kind) if isinstance(reported, dict) else None
            return (
                [path for path in paths if isinstance(path, str) and path.isprintable()] if type(paths) is list else []
            )

        if not reported:
            return {}
        allowed_paths = self._policy.readable_paths
        external_reads = list_paths("external_reads")
        known_paths = [*allowed_paths, *self._extra_paths, *self.quota.directories]
        self._denied_paths.update(path for path in external_reads if not _is_within(path, known_paths))
        return {
            "requested_patterns": list_paths("requested_patterns"),
            "log_paths": list_paths("log_paths"),
            "external_reads": [path for path in external_reads if _is_within(path, allowed_paths)],
            "external_writes": [],
            "external_missing": [path for path in list_paths("external_missing") if _is_within(path, allowed_paths)],
        }

    def close(self) -> str:
        """Remove its directories. Return a line for each known denial, which the player may have ignored."""
        for supervisor in self._supervisors:
            supervisor.close()
        if self.quota.is_exceeded:
            shutil.rmtree(self._cache_directory, ignore_errors=True)
        self._directory.cleanup()
        notes = [f"reading {path} (--allow-read)" for path in sorted(self._denied_paths)[:_MAX_NOTED_PATHS]]
        if self._was_network_denied():
            notes.append("the network (--allow-network)")
        return "".join(f"--- the sandbox denied {note} ---\n" for note in notes)

    def _was_network_denied(self) -> bool:
        return any(supervisor.was_network_denied for supervisor in self._supervisors)


def _copy_player(source: PlayerSource, checkout_directory: Path, blob_directory: Path) -> PlayerSource:
    """Check out the files of a player that has no checkout, and return its source there."""
    manifest = source.manifest or build_manifest(source)
    root = manifest.get_checkout_root(checkout_directory)
    store_blobs(manifest.files, Path(source.root), blob_directory)
    checkout_files(manifest.files, root, [blob_directory])
    return relocate_source(replace(source, manifest=manifest), root)


def _find_executable(source: PlayerSource) -> str:
    """Return where the user's PATH has a program's executable, such as `node`, or an empty string."""
    if source.kind == "engine" and not Path(source.root, split_command(source.target)[0]).is_file():
        return find_engine_executable(source)
    if source.kind != "program" or os.sep in (name := split_command(source.target)[0]):
        return ""
    directories = [directory for directory in os.get_exec_path() if Path(directory).is_absolute()]
    return shutil.which(name, path=os.pathsep.join(directories)) or ""


def _is_within(path: str, directories: Iterable[str]) -> bool:
    return any(map(Path(os.path.realpath(path)).is_relative_to, directories))
