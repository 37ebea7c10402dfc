"""The key with which a head's agent reaches the other heads. It asks its own broker for one."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from taskq_agent.loop import Callback, Loop
from taskq_agent.state import Identity
from taskq_protocol.errors import ConfigError, KeyRefused, NotDelivered, NotReady
from taskq_protocol.host.accounts import system_accounts
from taskq_protocol.host.home import Home
from taskq_protocol.messages.administration import JoinAsHead
from taskq_protocol.messages.whereabouts import HeadKey
from taskq_protocol.wire import codec
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.frames import Call, Reply
from taskq_protocol.wire.keys import Credentials, KeyPair, load_credentials, save_credentials
from taskq_protocol.wire.sockets import ipc_address
from taskq_protocol.wire.uplink import Uplink

log = logging.getLogger(__name__)

_ASK_SECONDS = 0.5
_ASK_WHILE_LOST_SECONDS = 3.0
_ACCOUNTS_SECONDS = 10.0


def stored_bearings(home: Home) -> Bearings | None:
    """A key that cannot be read is simply replaced."""
    try:
        credentials = load_credentials(home.head_key)
    except ConfigError:
        return None
    return Bearings(credentials, home.head_key) if credentials else None


class HeadKeyHolder:
    """It asks again in each term, and while it finds no leader: a restore may have lost the key.

    A node that joined with a token, and has since become a head, keeps the key that it has.
    """

    def __init__(
        self,
        loop: Loop,
        home: Home,
        identity: Identity,
        destination: Destination,
        *,
        has_joined: bool,
        is_lost: Callable[[], bool],
        on_key: Callback,
    ) -> None:
        self._loop, self._home, self._identity = loop, home, identity
        self._destination, self._has_joined = destination, has_joined
        self._is_lost, self._on_key = is_lost, on_key
        self._keys = destination.bearings.credentials.keys if destination.bearings else None
        self._uplink: Uplink[Reply] | None = None
        self._is_started = False
        self._good_for: tuple[int, float] | None = None  # a term, and when it began
        self._accounts: tuple[str, ...] = ()
        self._pause = 0.0
        self._complaint: str | None = None

    def start(self) -> None:
        """Once there are heads. It can be repeated."""
        if not self._is_started:
            self._is_started = True
            self._loop.every(_ASK_SECONDS, self._ask)
            self._loop.every(_ACCOUNTS_SECONDS, self._read_accounts)
            self._read_accounts()
            self._ask()

    def _read_accounts(self) -> None:
        with suppress(OSError):
            if (accounts := system_accounts()) != self._accounts:
                self._accounts, self._good_for = accounts, None

    def _ask(self) -> None:
        self._pause -= _ASK_SECONDS
        if self._pause > 0 or not self._is_wanted() or not (uplink := self._connection()):
            return
        self._keys = self._keys or KeyPair.generate()
        name, state_id = self._identity.name, self._identity.state_id
        request = JoinAsHead(self._keys.public, name, state_id, self._has_joined, self._accounts)
        uplink.send(codec.encode(Call(f"{self._keys.public[:32]}-{os.urandom(8).hex()}", request)))

    def _is_wanted(self) -> bool:
        bearings = self._destination.bearings
        is_good = bearings and (bearings.heads.term, bearings.heads.began) == self._good_for
        return self._destination.has_heads and (not is_good or self._is_lost())

    def _connection(self) -> Uplink[Reply] | None:
        if not self._uplink and (self._home.hosts_broker or not self._has_joined):
            own = Destination(self._loop, None, ipc_address(self._home.broker_socket))
            self._uplink = Uplink(self._loop, own, codec.Decoder[Reply](Reply))
            self._uplink.open(self._on_reply)
            self._loop.later(0.05, self._ask)
        return self._uplink

    def _on_reply(self, reply: Reply) -> None:
        if not (self._keys and reply.id.startswith(self._keys.public[:32])):
            return
        error = reply.refusal.error() if reply.refusal else None
        if isinstance(error, KeyRefused) and not self._has_joined:
            self._keys = None
        elif not isinstance(error, NotReady | NotDelivered):
            self._pause = _ASK_WHILE_LOST_SECONDS
            try:
                if error:
                    raise ConfigError(error.message, error.hint)
                self._keep(self._keys, codec.convert(reply.result, HeadKey))
            except ConfigError as trouble:
                if str(trouble) != self._complaint:
                    log.error("this agent cannot follow the leader to another head: %s", trouble)
                self._complaint = str(trouble)

    def _keep(self, keys: KeyPair, given: HeadKey) -> None:
        known = self._destination.bearings and self._destination.bearings.credentials
        credentials = Credentials(
            kind="node",
            address=known.address if known and self._has_joined else given.head,
            broker_key=given.broker_key,
            keys=keys,
            name=self._identity.name,
            heads=given.heads,
            leader=known.leader if known else None,
            head=given.head,
        )
        if known and known.broker_key == given.broker_key and given.heads.is_behind(known.heads):
            credentials = replace(credentials, heads=known.heads)
        if credentials != known:
            path = self._home.node_key if self._has_joined else self._home.head_key
            save_credentials(path, credentials)
            self._destination.take(Bearings(credentials, path))
            self._on_key()
        self._good_for, self._complaint = (given.heads.term, given.heads.began), None
