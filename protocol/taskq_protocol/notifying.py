"""Telling systemd that a daemon is ready and alive. Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    def __init__(self) -> None:
        # Removed, so that no child of ours speaks for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        self._period = int(watchdog) / 4e6 if watchdog.isdigit() else float("inf")
        self._last = 0.0

    def ready(self) -> None:
        self._send("READY=1")

    def alive(self) -> None:
        """To be called from the main loop, at least once a second or two."""
        if (now := time.monotonic()) - self._last >= self._period:
            self._last = now
            self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
