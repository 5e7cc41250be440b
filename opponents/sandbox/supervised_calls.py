"""Deciding the system calls that the seccomp filter passes to the supervisor.

A player may change its own `chmod` path or `connect` address after it is read. Such a call is therefore never resumed:
the supervisor opens the file, checks where it is, and makes the call itself on that descriptor.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import socket
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from arena.opponents.sandbox import syscall_filter
from arena.opponents.sandbox.libc import call_libc

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_MAX_PATH_BYTES = 4096
_SOCKADDR_UN_BYTES = 110
_TIMESPECS_BYTES = struct.calcsize("4q")
_IOCTL_ADD_FD = 0x40182103
_ADD_FD_REQUEST = struct.Struct("=QIIII")  # struct seccomp_notif_addfd
_SET_FD_FLAG = 1
_CALL_NAMES = {
    syscall_filter.get_syscall_number(name): name
    for name in (
        *syscall_filter.METADATA_CALLS,
        *syscall_filter.SIGNAL_CALLS,
        *syscall_filter.PROCESS_CALLS,
        *("truncate", "socket", "socketpair", "connect"),
    )
}


class SystemCall(NamedTuple):
    """A suspended call, as the seccomp listener `listener_fd` reported it."""

    listener_fd: int
    notification_id: int
    thread_id: int
    number: int
    arguments: Sequence[int]

    def get_int(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def read_memory(self, index: int, size: int) -> bytes:
        """Return up to `size` bytes from the address in argument `index`."""
        with Path(f"/proc/{self.thread_id}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, self.arguments[index])

    def read_path(self, index: int) -> bytes:
        return self.read_memory(index, _MAX_PATH_BYTES).partition(b"\0")[0] if self.arguments[index] else b""

    def replace_descriptor(self, caller_fd: int, own_fd: int, flags: int) -> None:
        """Make the caller's `caller_fd` a duplicate of this process's `own_fd`."""
        request = _ADD_FD_REQUEST.pack(self.notification_id, _SET_FD_FLAG, own_fd, caller_fd, flags)
        fcntl.ioctl(self.listener_fd, _IOCTL_ADD_FD, request)


class CallHandler:
    """Handles the supervised calls of one host and its descendants.

    Attributes:
        was_network_denied: Whether one of them asked for an IPv4 socket. Libraries probe IPv6 as they are imported.
    """

    def __init__(self, host_pid: int, writable_paths: Sequence[str], disk_bytes: int) -> None:
        self._host_pid = host_pid
        self._writable_paths = writable_paths
        self._disk_bytes = disk_bytes
        self.was_network_denied = False

    def handle_call(self, call: SystemCall) -> bool:
        """Return True if the kernel is to resume `call`, or False if it has been made on the caller's behalf.

        Raises:
            OSError: The error that `call` is to return.
        """
        match name := _CALL_NAMES[call.number]:
            case "socket" | "socketpair":
                self.was_network_denied |= call.get_int(0) == socket.AF_INET
                raise _make_error(errno.EACCES)
            case "connect":
                self._connect_socket(call)
            case "chmod":
                self._change_mode(call, _AT_FDCWD, call.read_path(0), call.get_int(1))
            case "fchmod":
                self._change_mode(call, call.get_int(0), b"", call.get_int(1))
            case "fchmodat" | "fchmodat2":
                flags = call.get_int(3) if name == "fchmodat2" else 0
                self._change_mode(call, call.get_int(0), call.read_path(1), call.get_int(2), flags)
            case "utimensat":
                times = call.read_memory(2, _TIMESPECS_BYTES).ljust(_TIMESPECS_BYTES) if call.arguments[2] else None
                with self._open_own_file(call, call.get_int(0), call.read_path(1), call.get_int(3)) as path:
                    call_libc("utimensat", _AT_FDCWD, bytes(path), times, 0)
            case "truncate":
                if call.arguments[1] > self._disk_bytes:
                    raise _make_error(errno.EFBIG)
                with self._open_own_file(call, _AT_FDCWD, call.read_path(0)) as path:
                    os.truncate(path, call.arguments[1])
            case _:
                self._check_own_process(call.get_int(0))
                return True
        return False

    def _check_own_process(self, target: int) -> None:
        """Raise unless `target`, or the leader of the process group `-target`, is the host or a descendant."""
        if target == 0:  # The caller's process group, which is inside the host's session or a descendant's.
            return
        pid = _read_status_field(abs(target), "Tgid")
        while pid != self._host_pid:
            if pid <= 1:
                raise _make_error(errno.EPERM)
            pid = _read_status_field(pid, "PPid")

    def _change_mode(self, call: SystemCall, directory_fd: int, raw_path: bytes, mode: int, flags: int = 0) -> None:
        with self._open_own_file(call, directory_fd, raw_path, flags) as path:
            required_mode = stat.S_IRWXU if path.is_dir() else stat.S_IRUSR  # The arena must measure and remove it.
            path.chmod(mode & 0o777 | required_mode)

    def _connect_socket(self, call: SystemCall) -> None:
        address = call.read_memory(1, min(call.arguments[2], _SOCKADDR_UN_BYTES))
        raw_path = address[2:].partition(b"\0")[0]
        if not raw_path:  # An abstract address.
            raise _make_error(errno.EACCES)
        with self._open_own_file(call, _AT_FDCWD, raw_path) as path, socket.socket(socket.AF_UNIX) as connected:
            connected.setblocking(False)  # The player must not be able to stall the supervisor.
            connected.connect(str(path))
            descriptor_info = Path(f"/proc/{call.thread_id}/fdinfo/{call.get_int(0)}").read_text()
            flags = int(descriptor_info.partition("flags:")[2].split()[0], 8)
            connected.setblocking(not flags & os.O_NONBLOCK)
            call.replace_descriptor(call.get_int(0), connected.fileno(), flags & os.O_CLOEXEC)

    @contextlib.contextmanager
    def _open_own_file(self, call: SystemCall, directory_fd: int, raw_path: bytes, flags: int = 0) -> Iterator[Path]:
        """Yield a path that stays bound to the file that the caller named, or raise if it may not write that file."""
        process_directory = f"/proc/{call.thread_id}"
        base = f"{process_directory}/cwd" if directory_fd == _AT_FDCWD else f"{process_directory}/fd/{directory_fd}"
        path = re.sub(r"^/proc/self(?=/)", process_directory, os.fsdecode(raw_path))
        no_follow = os.O_NOFOLLOW if path and flags & _AT_SYMLINK_NOFOLLOW else 0
        descriptor = os.open(Path(base, path), os.O_PATH | no_follow)
        try:
            bound_path = Path(f"/proc/self/fd/{descriptor}")
            if not any(map(bound_path.readlink().is_relative_to, self._writable_paths)):
                raise _make_error(errno.EACCES)
            yield bound_path
        finally:
            os.close(descriptor)


def _read_status_field(pid: int, field: str) -> int:
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except FileNotFoundError:
        raise _make_error(errno.ESRCH) from None
    return int(status.partition(f"\n{field}:".encode())[2].split()[0])


def _make_error(error_number: int) -> OSError:
    return OSError(error_number, os.strerror(error_number))
