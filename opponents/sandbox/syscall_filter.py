"""The seccomp filter, which covers what Landlock does not. Calls that need a path or a pid go to the supervisor."""

import errno
import fcntl
import functools
import os
import socket
import tempfile
from collections.abc import Iterable

import pyseccomp
from pyseccomp import EQ, ERRNO, MASKED_EQ, NE, NOTIFY, Arg

TRUNCATION_ABI = 3
SIGNAL_ABI = 6
UNIX_SOCKET_ABI = 9
_NEW_LISTENER_FLAG = 1 << 3
_SPEC_ALLOW_FLAG = 1 << 2  # Before Linux 5.16, a filter otherwise turns on slow mitigations that protect its process.
FILTER_FLAGS = _NEW_LISTENER_FLAG | _SPEC_ALLOW_FLAG

METADATA_CALLS = ("chmod", "fchmod", "fchmodat", "fchmodat2", "utimensat")
SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
PROCESS_CALLS = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
"""Calls whose first argument is a pid, or 0 for the caller."""
_DENIED_CALLS = (
    *("chown", "fchown", "lchown", "fchownat", "utime", "utimes", "futimesat", "file_setattr"),
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd", "msgrcv", "msgctl"),
    *("mq_open", "mq_unlink", "add_key", "request_key", "keyctl", "inotify_add_watch", "fanotify_init"),
    *("bpf", "perf_event_open", "syslog", "unshare", "setns"),
)
_XATTR_CALLS = (
    *("setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
    *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
)
# An older libseccomp lacks these names. Their numbers are the same on every architecture.
_RECENT_NUMBERS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION, EXT4_IOC_SETVERSION and FS_IOC_ENABLE_VERITY, none of which
# needs a descriptor that is open for writing.
_METADATA_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685)
_SET_OWNER_IOCTLS = (0x8901, 0x8902)  # FIOSETOWN and SIOCSPGRP, which choose the recipient of SIGIO.
_F_SETOWN_EX = 15
_IOPRIO_WHO_PROCESS = 1
_INT_MASK = 0xFFFFFFFF  # The kernel ignores the upper half of an `int` argument.
_SOCKET_TYPE_MASK = 0xF


@functools.cache
def get_syscall_number(name: str) -> int:
    """Return the number of a system call, which is negative if this architecture lacks it."""
    return _RECENT_NUMBERS.get(name) or int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))


@functools.cache
def compile_filter(landlock_abi: int, allows_network: bool) -> bytes:
    """Return the BPF program that complements a Landlock ruleset of version `landlock_abi`."""
    syscall_filter = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def add_rules(action: int, names: Iterable[str], *conditions: Arg) -> None:
        for number in map(get_syscall_number, names):
            if number >= 0:
                syscall_filter.add_rule(action, number, *conditions)

    deny = ERRNO(errno.EPERM)
    unimplemented = ERRNO(errno.ENOSYS)  # Libraries then use an older call.
    add_rules(deny, _DENIED_CALLS)
    add_rules(ERRNO(errno.ENOTSUP), _XATTR_CALLS)
    add_rules(unimplemented, ["io_uring_setup"])  # Its operations bypass seccomp.
    add_rules(deny, ["seccomp"], Arg(1, MASKED_EQ, _NEW_LISTENER_FLAG, _NEW_LISTENER_FLAG))
    add_rules(NOTIFY, METADATA_CALLS)
    add_rules(NOTIFY, PROCESS_CALLS, Arg(0, NE, 0))
    for name, process_kind in (("setpriority", os.PRIO_PROCESS), ("ioprio_set", _IOPRIO_WHO_PROCESS)):
        add_rules(deny, [name], Arg(0, NE, process_kind))
        add_rules(deny, [name], Arg(1, NE, 0))
    for request in _METADATA_IOCTLS:
        add_rules(deny, ["ioctl"], Arg(1, MASKED_EQ, _INT_MASK, request))
    if landlock_abi < TRUNCATION_ABI:
        add_rules(NOTIFY, ["truncate"])
        add_rules(unimplemented, ["openat2"])
        for name, flags_index in (("open", 1), ("openat", 2)):
            for mode in (os.O_RDONLY, os.O_ACCMODE):  # With either, O_TRUNC needs no right to write.
                add_rules(deny, [name], Arg(flags_index, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC))
    if landlock_abi < SIGNAL_ABI:
        add_rules(NOTIFY, SIGNAL_CALLS)
        add_rules(unimplemented, ["pidfd_send_signal"])
        for command in (fcntl.F_SETOWN, _F_SETOWN_EX):
            add_rules(deny, ["fcntl"], Arg(1, MASKED_EQ, _INT_MASK, command))
        for request in _SET_OWNER_IOCTLS:
            add_rules(deny, ["ioctl"], Arg(1, MASKED_EQ, _INT_MASK, request))
    if not allows_network:
        add_rules(NOTIFY, ["socket", "socketpair"], Arg(0, NE, socket.AF_UNIX))
    if not allows_network and landlock_abi < UNIX_SOCKET_ABI:
        add_rules(NOTIFY, ["connect"])
        for socket_type in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # These send to any address without `connect`.
            is_datagram = Arg(1, MASKED_EQ, _SOCKET_TYPE_MASK, socket_type)
            add_rules(ERRNO(errno.EACCES), ["socket", "socketpair"], Arg(0, EQ, socket.AF_UNIX), is_datagram)
    with tempfile.TemporaryFile() as file:
        syscall_filter.export_bpf(file)
        file.seek(0)
        return file.read()
