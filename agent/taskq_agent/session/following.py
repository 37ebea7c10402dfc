"""Following whichever broker leads: with the agent's session, and its users' calls."""

import logging
import time

from taskq_agent import directory
from taskq_agent.loop import Loop
from taskq_agent.session.head_key import HeadKeyHolder, stored_bearings
from taskq_agent.session.reporter import BrokerFrame, Reporter
from taskq_agent.settings import Settings
from taskq_agent.state import Identity
from taskq_protocol.host.home import Home
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.forwarder import Forwarder
from taskq_protocol.wire.keys import Credentials
from taskq_protocol.wire.sockets import ipc_address, parse_tcp
from taskq_protocol.wire.uplink import Uplink

log = logging.getLogger(__name__)


def destination_of(
    loop: Loop, home: Home, joined: Credentials | None, *, personal: bool
) -> Destination:
    if joined:
        return Destination(loop, Bearings(joined, home.node_key))
    bearings = None if personal else stored_bearings(home)
    return Destination(loop, bearings, ipc_address(home.broker_socket))


class Following:
    """Brings all that depends on the heads into line, as the agent learns of them."""

    def __init__(
        self,
        loop: Loop,
        home: Home,
        identity: Identity,
        settings: Settings,
        uplink: Uplink[BrokerFrame],
        reporter: Reporter,
        *,
        has_joined: bool,
    ) -> None:
        self._loop, self._home, self._settings = loop, home, settings
        self._uplink = uplink
        self._destination = destination = uplink.destination
        self._forwarder: Forwarder | None = None
        self._is_marked: bool | None = None
        self._key = HeadKeyHolder(
            loop,
            home,
            identity,
            destination,
            has_joined=has_joined,
            is_lost=lambda: not reporter.answered,
            on_key=self._on_key,
        )
        destination.contact = lambda: reporter.contact(time.monotonic())
        destination.on_heads = self._on_heads
        reporter.on_heads, reporter.on_standby = destination.learn, destination.hint
        self._on_key()

    @property
    def streams(self) -> str:
        """Where they go: a TCP address, or the path of a socket."""
        return self._destination.tcp_address or str(self._home.broker_socket)

    def _on_key(self) -> None:
        if not (bearings := self._destination.bearings):
            return
        if not self._forwarder:
            self._forwarder = Forwarder(
                self._loop, self._home.agent_socket, self._destination, directory.name_of
            )
            self._uplink.on_reconnect = self._forwarder.reconnect
        if head := bearings.credentials.head:
            self._settings.place_on_head(parse_tcp(head)[0])
        self._on_heads()

    def _on_heads(self) -> None:
        if self._destination.has_heads:
            self._key.start()
        wanted = self._destination.has_heads and self._forwarder is not None
        if wanted == self._is_marked:
            return
        marker = self._home.marker("knows-heads")
        try:
            if wanted:
                marker.touch()
            else:
                marker.unlink(missing_ok=True)
            self._is_marked = wanted
        except OSError as error:
            log.warning("cannot write %s: %s", marker, error.strerror)
