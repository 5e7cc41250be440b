"""What a host needs in order to confine itself."""

from typing import NamedTuple


class HostSandboxSpec(NamedTuple):
    """The confinement of one host.

    Attributes:
        landlock_abi: The Landlock ABI version to use.
        readable_paths: Files and directories that it may read and execute, recursively.
        listable_paths: Directories that it may only list, recursively.
        writable_paths: Directories in which it may do anything but create devices.
        disk_bytes: The maximum size of one file, and of its private /dev/shm.
        environment: Variables to add to those of its fork server.
        filter_program: The seccomp filter, as BPF instructions.
        seccomp_number: The number of the `seccomp` system call.
        seccomp_flags: The flags with which to load the filter.
        supervisor_address: The UNIX socket to which it sends the filter's listener.
    """

    landlock_abi: int
    readable_paths: tuple[str, ...]
    listable_paths: tuple[str, ...]
    writable_paths: tuple[str, ...]
    disk_bytes: int
    environment: dict[str, str]
    filter_program: bytes
    seccomp_number: int
    seccomp_flags: int
    supervisor_address: str
