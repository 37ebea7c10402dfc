"""Telling systemd that a daemon is ready and alive. Without systemd it does nothing."""

import os
import socket
import time
from contextlib import suppress

# An agent's status, unless it has a complaint. `taskq install` waits for the second.
CONNECTING = "connecting to the broker"
CONNECTED = "connected to the broker"
# The end of a complaint that a slow machine may yet take back.
STILL_TRYING = "still trying"
# How the status of a broker on PostgreSQL begins, when all is well.
LEADING, STANDING_BY, TAKING_OVER = "leading", "standing by", "taking over"


def runs_the_machine() -> bool:
    return os.path.isdir("/run/systemd/system")


class Notifier:
    def __init__(self) -> None:
        # Removed, so that no child of ours speaks for us.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        self._period = int(watchdog) / 4e6 if watchdog.isdigit() else float("inf")
        self._last = 0.0
        self._extended = -float("inf")
        self._status = ""

    def ready(self) -> None:
        self._send("READY=1")

    def status(self, text: str) -> None:
        """Shown by `systemctl status`."""
        if text != self._status:
            self._status = text
            self._send(f"STATUS={' '.join(text.split())}")

    def alive(self) -> None:
        """To be called from the main loop, at least once a second or two."""
        if (now := time.monotonic()) - self._last >= self._period:
            self._last = now
            self._send("WATCHDOG=1")

    def still_stopping(self) -> None:
        """Keeps systemd from killing us for another minute."""
        if (now := time.monotonic()) - self._extended >= 10:
            self._extended = now
            self._send("EXTEND_TIMEOUT_USEC=60000000")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
