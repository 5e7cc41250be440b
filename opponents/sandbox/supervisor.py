"""The thread that serves one confined host: it answers its seccomp notifications and polls its disk usage."""

import contextlib
import errno
import fcntl
import os
import secrets
import select
import socket
import struct
import threading

from arena import processes
from arena.opponents.sandbox.disk_quota import DiskQuota
from arena.opponents.sandbox.supervised_calls import CallHandler, SystemCall

_NOTIFICATION = struct.Struct("=QIIiIQ6Q")  # struct seccomp_notif
_RESPONSE = struct.Struct("=QqiI")  # struct seccomp_notif_resp
_CREDENTIALS = struct.Struct("iII")  # struct ucred
_IOCTL_RECEIVE = 0xC0502100
_IOCTL_SEND = 0xC0182101
_CONTINUE_FLAG = 1
_POLL_MILLISECONDS = 100


class Supervisor:
    """Waits for a host to connect, and serves it until its last descendant has exited. Call `close` when done.

    Attributes:
        address: The abstract UNIX socket to which the host sends its seccomp listener.
    """

    def __init__(self, quota: DiskQuota) -> None:
        self.address = f"\0arena-{secrets.token_hex(16)}"
        self._quota = quota
        self._handler: CallHandler | None = None
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(self.address)
        self._server.listen()
        threading.Thread(target=self._serve_host, daemon=True).start()

    @property
    def was_network_denied(self) -> bool:
        return self._handler is not None and self._handler.was_network_denied

    def close(self) -> None:
        """End the thread if it is still waiting for its host."""
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)

    def _serve_host(self) -> None:
        try:
            with self._server, self._server.accept()[0] as connection:
                credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                host_pid, user_id, _ = _CREDENTIALS.unpack(credentials)
                if user_id != os.geteuid():
                    return
                (listener,) = socket.recv_fds(connection, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        except OSError, ValueError:  # The host ended before it was confined.
            return
        handler = self._handler = CallHandler(host_pid, self._quota.directories, self._quota.limit_bytes)
        poller = select.poll()
        poller.register(listener, select.POLLIN)
        try:
            while True:
                if events := poller.poll(_POLL_MILLISECONDS):
                    if not events[0][1] & select.POLLIN:
                        return
                    with contextlib.suppress(OSError):  # The caller was interrupted or killed.
                        _answer_notification(listener, handler)
                if self._quota.poll_usage(host_pid):
                    processes.kill_processes(processes.list_process_tree(host_pid))
                    return
        finally:
            os.close(listener)  # Any later supervised call fails.


def _answer_notification(listener: int, handler: CallHandler) -> None:
    buffer = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _IOCTL_RECEIVE, buffer)
    notification_id, thread_id, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    error_number = 0
    flags = 0
    try:
        if handler.handle_call(SystemCall(listener, notification_id, thread_id, number, arguments)):
            flags = _CONTINUE_FLAG
    except OSError as error:
        error_number = error.errno or errno.EPERM
    except OverflowError:  # An invalid address.
        error_number = errno.EFAULT
    fcntl.ioctl(listener, _IOCTL_SEND, _RESPONSE.pack(notification_id, 0, -error_number, flags))
