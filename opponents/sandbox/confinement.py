"""A host confining itself, irreversibly, before it runs any of its player's code. Its descendants inherit this."""

import contextlib
import ctypes
import functools
import os
import resource
import socket
import struct
import sys
import tempfile
from pathlib import Path

import landlockpy
from landlockpy import AccessFS, AccessNet, Scope

from arena.opponents.sandbox.host_spec import HostSandboxSpec
from arena.opponents.sandbox.libc import call_libc
from arena.opponents.sandbox.support import make_unsupported_error

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_READ_WRITE_FILE = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_FILE_RIGHTS = _READ_WRITE_FILE | AccessFS.EXECUTE | AccessFS.RESOLVE_UNIX
_DEVICE_RIGHTS = AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV
_SHARED_MEMORY_RIGHTS = _READ_WRITE_FILE | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE
_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_WRITABLE_FILES = ("/dev/null", "/dev/zero", "/proc/self/fd/2")  # The last is its output, which /dev/stderr opens.
_MS_NOSUID_NODEV = 2 | 4
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_SET_MODE_FILTER = 1
_BPF_INSTRUCTION_BYTES = 8


def prepare_fork_server() -> None:
    """Do once what every host of this fork server would otherwise repeat."""
    landlockpy.abi_version()  # Its first call searches for the C library.
    _can_mount_shared_memory()


def confine_host(spec: HostSandboxSpec) -> None:
    """Apply `spec` to this process. Raises ArenaError if any part of it cannot be enforced."""
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        raise make_unsupported_error("the player's process has started a thread, which Landlock would not restrict")
    os.environ.update(spec.environment)
    tempfile.tempdir = None
    if numba_config := sys.modules.get("numba.core.config"):
        vars(numba_config)["CACHE_DIR"] = spec.environment["NUMBA_CACHE_DIR"]  # It has already read the environment.
    try:
        with socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.connect(spec.supervisor_address)
            if _can_mount_shared_memory():
                _mount_shared_memory(spec.disk_bytes)
            _limit_file_size(spec.disk_bytes)
            _apply_landlock(spec)
            _drop_capabilities()
            listener = _load_filter(spec)
            socket.send_fds(supervisor, [b"."], [listener])
            os.close(listener)
    except OSError as error:
        raise make_unsupported_error(str(error)) from None


@functools.cache
def _can_mount_shared_memory() -> bool:
    """Try it in a child: a system may allow a user namespace, which cannot be left, and then deny the mount."""
    if (pid := os.fork()) == 0:
        try:
            _mount_shared_memory(1)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _mount_shared_memory(size: int) -> None:
    """Give this process an empty /dev/shm of `size` bytes, in a new user namespace with the same user and group."""
    user_id = os.geteuid()
    group_id = os.getegid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNS)
    Path("/proc/self/setgroups").write_bytes(b"deny")
    Path("/proc/self/uid_map").write_bytes(b"%d %d 1" % (user_id, user_id))
    Path("/proc/self/gid_map").write_bytes(b"%d %d 1" % (group_id, group_id))
    options = b"size=%d,nr_inodes=16k" % size
    call_libc("mount", b"tmpfs", _SHARED_MEMORY_DIRECTORY.encode(), b"tmpfs", _MS_NOSUID_NODEV, options)


def _limit_file_size(size: int) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    limit = size if hard_limit == resource.RLIM_INFINITY else min(size, hard_limit)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _apply_landlock(spec: HostSandboxSpec) -> None:
    handled_rights = landlockpy.fs_for_abi(spec.landlock_abi)
    rules = [
        (_READ, (*spec.readable_paths, "/proc/self")),
        (AccessFS.READ_DIR, spec.listable_paths),
        (handled_rights & ~_DEVICE_RIGHTS, spec.writable_paths),
        (_READ_WRITE_FILE, _WRITABLE_FILES),
        (_SHARED_MEMORY_RIGHTS, (_SHARED_MEMORY_DIRECTORY,)),  # It may be shared, so it cannot be listed.
    ]
    with landlockpy.Ruleset(
        handled_fs=handled_rights & ~AccessFS.IOCTL_DEV,  # No device that it can open has an ioctl that writes.
        handled_net=AccessNet.NONE,  # seccomp denies the sockets themselves.
        scoped=landlockpy.scope_for_abi(spec.landlock_abi) & (Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET),
        best_effort=False,
    ) as ruleset:
        for rights, paths in rules:
            file_rights = rights & _FILE_RIGHTS
            for path in paths:
                with contextlib.suppress(FileNotFoundError, PermissionError):  # Then it is unreadable anyway.
                    if path.startswith("/proc/"):
                        os.open(path, os.O_PATH)  # Left open: procfs would replace the inode that the rule names.
                    ruleset.allow_path(path, rights if os.path.isdir(path) else file_rights)  # noqa: PTH112 - faster
        ruleset.restrict()


def _drop_capabilities() -> None:
    """Root has capabilities, as has the creator of a user namespace. With no_new_privs, `exec` restores none."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    call_libc("capset", header, bytes(struct.calcsize("6I")))


def _load_filter(spec: HostSandboxSpec) -> int:
    """Load the seccomp filter, and return the descriptor on which the supervisor receives its notifications."""
    instructions = ctypes.create_string_buffer(spec.filter_program)
    program = struct.pack("HP", len(spec.filter_program) // _BPF_INSTRUCTION_BYTES, ctypes.addressof(instructions))
    return call_libc("syscall", spec.seccomp_number, _SECCOMP_SET_MODE_FILTER, spec.seccomp_flags, program)
