"""Where a steward is called: by its own user on its node, and by its job's other nodes."""

import os
import socket
from collections.abc import Collection, Iterator
from contextlib import suppress
from ipaddress import ip_address

from taskq_agent.local.batch.job import BatchJob
from taskq_protocol.host.peers import is_own_user
from taskq_protocol.messages.streams import Pass
from taskq_protocol.wire import steps

_BACKLOG = 1024
_MOST_STRANGERS = 256


def open_doors(job: BatchJob) -> list[socket.socket]:
    """Raises OSError if one is taken."""
    doors, local = [], socket.socket(socket.AF_UNIX)
    try:
        local.bind(steps.socket_name(job.key, first=not job.rank))
        local.listen(_BACKLOG)
        doors.append(local)
    except OSError:
        local.close()
        if not job.rank:  # or else another of its nodes is on this machine, and does as well
            raise
    if job.node.port:
        doors.append(_listen(job.node.address.strip("[]"), job.node.port))
    return doors


def _listen(address: str, port: int) -> socket.socket:
    """On all of the node's addresses only if the others know it by a name, or through NAT."""
    with suppress(ValueError, OSError):
        family = socket.AF_INET6 if ip_address(address).version == 6 else socket.AF_INET
        return socket.create_server((address, port), family=family, backlog=_BACKLOG)
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)


class Doors:
    """A stranger costs no process, and the oldest gives way to the next."""

    def __init__(self, listeners: list[socket.socket], secret: str) -> None:
        self._listeners = listeners
        self._secret = secret
        self._strangers: dict[socket.socket, bytes] = {}  # with the challenge and all said since
        for listener in self._listeners:
            listener.setblocking(False)

    @property
    def sockets(self) -> list[socket.socket]:
        return [*self._listeners, *self._strangers]

    def admit(self, readable: Collection[int]) -> Iterator[tuple[socket.socket, Pass]]:
        for caller in [each for each in self._strangers if each.fileno() in readable]:
            if admitted := self._hear(caller):
                yield caller, admitted
        for listener in self._listeners:
            if listener.fileno() in readable and (local := self._accept(listener)):
                yield local, steps.LOCAL

    def _accept(self, listener: socket.socket) -> socket.socket | None:
        """Returns one that needs no challenge."""
        try:
            caller, _ = listener.accept()
        except OSError:
            return None
        with suppress(OSError):
            if caller.family != socket.AF_UNIX:
                steps.make_patient(caller)
                caller.send(challenge := os.urandom(steps.CHALLENGE_BYTES), socket.MSG_DONTWAIT)
                self._strangers[caller] = challenge
                if len(self._strangers) <= _MOST_STRANGERS:
                    return None
                del self._strangers[caller := next(iter(self._strangers))]
            elif is_own_user(caller):
                return caller
        caller.close()
        return None

    def _hear(self, caller: socket.socket) -> Pass | None:
        split, admitted = steps.CHALLENGE_BYTES, None
        whole = split + steps.ANSWER_BYTES
        with suppress(OSError):
            more = caller.recv(whole - len(self._strangers[caller]), socket.MSG_DONTWAIT)
            heard = self._strangers[caller] = self._strangers[caller] + more
            if more and len(heard) < whole:
                return None
            admitted = steps.admitted(self._secret, heard[:split], heard[split:])
        del self._strangers[caller]
        if not admitted:
            caller.close()
        return admitted
