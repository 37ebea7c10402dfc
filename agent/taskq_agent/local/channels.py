"""Reaching the keepers that an earlier run of the agent started, even if the spool was wiped."""

import hashlib
import os
import re
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from taskq_agent import processes
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import Greeting, parse_entry
from taskq_protocol.host.peers import peer_of

_GREETING_SECONDS = 3.0


class Channels:
    """Their names come from what a wipe leaves as it was: the spool's path and the node's name."""

    def __init__(self, spool: Path, node: str) -> None:
        digest = hashlib.sha256(os.fsencode(f"{node}:{spool}")).hexdigest()
        self._prefix = f"taskq/keeper/{digest[:16]}/"

    def new_name(self) -> str:
        return self._prefix + os.urandom(8).hex()

    def survivors(self) -> dict[str, tuple[Claim, socket.socket]]:
        """By key: what each keeper says that it has, and a connection with all of that unread."""
        names = set()
        with suppress(OSError), open("/proc/net/unix", errors="replace") as table:
            names = set(re.findall(f"{self._prefix}[0-9a-f]+", table.read()))
        connections = list(filter(None, map(call, names)))
        deadline, found = time.monotonic() + _GREETING_SECONDS, {}
        for connection in connections:
            if claim := _greeting_on(connection, deadline):
                found[claim.key] = claim, connection
            else:
                connection.close()
        return found


def call(channel: str) -> socket.socket | None:
    """Anyone can take a name, but only a keeper began to listen with the agent's own uid."""
    connection = None
    with suppress(OSError, ValueError):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        connection.connect(f"\0{channel}")
        keeper = peer_of(connection)
        if keeper.uid == os.geteuid() and keeper.pid:
            processes.child(keeper.pid).signal(signal.SIGCONT)
            return connection
    if connection:
        connection.close()
    return None


def claim_in(greeting: Greeting) -> Claim | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(greeting.claim, Claim)
    return None


def _greeting_on(connection: socket.socket, deadline: float) -> Claim | None:
    with suppress(OSError):
        connection.settimeout(max(0.0, deadline - time.monotonic()))
        entry = parse_entry(connection.recv(MESSAGE_BYTES, socket.MSG_PEEK))
        return claim_in(entry) if isinstance(entry, Greeting) else None
    return None
