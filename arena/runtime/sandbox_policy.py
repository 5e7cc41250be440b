"""Which players are confined and what they may access: the settings, and the policy that a ladder stores."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from arena.errors import raise_if_errors
from arena.settings import Panel, Settings, define_setting
from arena.shell_commands import format_option
from arena.user_code.tracebacks import make_printable

MAX_DISK_MB = 1 << 24

type SandboxScope = Literal["none", "submissions", "all"]


@dataclass(frozen=True)
class SandboxPolicy:
    """The choices that apply to every player of a command.

    Attributes:
        scope: Which players are confined, of those that run a user's code.
        readable_paths: The absolute paths of `--allow-read`.
        allows_network: The value of `--allow-network`.
        disk_mb: The megabytes by which a confined player's files may grow.
        private_paths: Directories that stay unreadable even if they are among the installed software. Not stored.
    """

    scope: SandboxScope = "submissions"
    readable_paths: tuple[str, ...] = ()
    allows_network: bool = False
    disk_mb: Annotated[int, Field(ge=1, le=MAX_DISK_MB)] = 256
    private_paths: tuple[str, ...] = ()

    def list_relaxing_options(self) -> list[str]:
        """Return the quoted options by which this policy allows more than the default one."""
        if self.scope == "none":
            return ["--no-sandbox"]
        options = [format_option("--allow-read", path) for path in self.readable_paths]
        return [*options, "--allow-network"] if self.allows_network else options

    def add_private_paths(self, *paths: str | Path | None) -> Self:
        return replace(self, private_paths=(*self.private_paths, *(os.path.realpath(path) for path in paths if path)))

    def to_stored(self) -> dict[str, object]:
        """Return the JSON value that a ladder stores. Its keys are part of the format."""
        return {
            "scope": self.scope,
            "readable_paths": list(self.readable_paths),
            "allows_network": self.allows_network,
            "disk_mb": self.disk_mb,
        }


class SandboxSettings(Settings):
    """The sandbox's settings, in every command that runs players in hosts."""

    sandbox: bool | None = define_setting(
        None, "confine every player, or none; by default those from --field or an archive", panel=Panel.SANDBOX
    )
    allow_read: tuple[str, ...] = define_setting(
        (), "a file or directory that confined players may read; repeatable", panel=Panel.SANDBOX
    )
    allow_network: bool = define_setting(False, "let confined players use the network", panel=Panel.SANDBOX)
    disk_mb: int = define_setting(
        SandboxPolicy.disk_mb, "megabytes that a confined player may write", 1, MAX_DISK_MB, panel=Panel.SANDBOX
    )

    @field_validator("allow_read")
    @classmethod
    def _resolve_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        """An empty path is omitted, so that `--allow-read=` clears the stored ones."""
        return tuple(sorted({os.path.realpath(os.path.expanduser(path)) for path in paths if path}))  # noqa: PTH111

    def make_sandbox_policy(self, stored: SandboxPolicy | None = None) -> SandboxPolicy:
        """Return the policy of these settings, in which an omitted one has its `stored` value or else its default.

        Raises:
            ArenaError: If a path of `allow_read` does not exist.
        """
        policy = stored or SandboxPolicy()
        raise_if_errors(
            f"--allow-read: there is no file or directory {path}" for path in self.allow_read if not Path(path).exists()
        )
        if self.sandbox is not None:
            policy = replace(policy, scope="all" if self.sandbox else "none")
        if "allow_read" in self.model_fields_set:
            policy = replace(policy, readable_paths=self.allow_read)
        if "allow_network" in self.model_fields_set:
            policy = replace(policy, allows_network=self.allow_network)
        if "disk_mb" in self.model_fields_set:
            policy = replace(policy, disk_mb=self.disk_mb)
        return policy

    def warn_of_stored_options(self, policy: SandboxPolicy, directory: Path | None) -> None:
        """Name each relaxation in `policy` that comes from `directory`, not from these settings."""
        requested_options = self.make_sandbox_policy().list_relaxing_options()
        if options := [option for option in policy.list_relaxing_options() if option not in requested_options]:
            message = f"{directory} stores {' '.join(options)}, which applies to this command too"
            logging.getLogger(__name__).warning("%s", make_printable(message))
