"""The broker's handle on its storekeeper, which is started when there is first a need."""

import logging
import socket
from collections.abc import Sequence

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.server import storekeeper
from taskq_broker.server.children import Child
from taskq_broker.server.storekeeper import Serve, Sweep
from taskq_broker.server.switchboard import Switchboard
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.streams import Pass
from taskq_protocol.wire import codec

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600.0


class Uploads:
    def __init__(self, ledger: Ledger, switchboard: Switchboard) -> None:
        self._ledger, self._switchboard = ledger, switchboard
        self._child: Child | None = None
        self._next_sweep = 0.0

    def open_store(self, cluster: Cluster, caller: Caller) -> Pass:
        near, far = self._switchboard.issue(cluster, caller.user, [*filter(None, [caller.key])])
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self._send(
                    Serve(caller.user, far, int(cluster.config.upload_quota)), [theirs.fileno()]
                )
                self._switchboard.on_knock(far.number, ours)
        except OSError as error:
            self._switchboard.withdraw(near)
            raise NotReady(f"the head cannot open its store of uploads: {error.strerror}") from None
        return near

    def sweep(self, released: list[str]) -> None:
        """After the commit that pruned their jobs. What this misses, a later sweep finds."""
        try:
            if self._ledger.may_have_uploads():
                self._send(Sweep(released))
        except OSError as error:
            log.warning("cannot sweep the uploads: %s", error.strerror)

    def tend(self, cluster: Cluster) -> None:
        if cluster.now.monotonic >= self._next_sweep:
            self._next_sweep = cluster.now.monotonic + _SWEEP_SECONDS
            self.sweep([])

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _send(self, order: Serve | Sweep, sockets: Sequence[int] = ()) -> None:
        if not (self._child and self._child.is_alive):
            self.close()
            where = filter(None, [str(self._ledger.path), self._ledger.url])
            self._child = Child(storekeeper.__name__, *where)
        self._child.send(codec.pack(order), sockets)
