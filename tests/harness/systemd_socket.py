"""The socket on which systemd hears from a daemon."""

import socket

from tests.harness.waiting import PATIENCE


class SystemdSocket:
    def __init__(self, sandbox):
        path = str(sandbox.root / "notify")
        self.env = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "4000000"}
        self._socket = sandbox.cleanups.enter_context(
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        )
        self._socket.bind(path)
        self._socket.settimeout(PATIENCE)

    def until_told(self, *beginnings):
        """Reads on until a message has begun with each, in this order."""
        for beginning in beginnings:
            while not self._socket.recv(4096).decode().startswith(beginning):
                pass
