"""A standby's sockets. It passes its own users' calls on to the leader, and sends others there."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from taskq_broker.model.heads import HeadRecord
from taskq_broker.tcp import CurveListener, public_address
from taskq_protocol.errors import NotDelivered, Refused, TaskqError
from taskq_protocol.host import descriptors
from taskq_protocol.host.accounts import user_name
from taskq_protocol.host.home import Home
from taskq_protocol.messages.whereabouts import Heads, StandingBy, WhoLeads
from taskq_protocol.wire import codec
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.connections import Peer
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.forwarder import Forwarder
from taskq_protocol.wire.frames import Call, Forwarded, Returned, refusal_of_any_call
from taskq_protocol.wire.keys import Credentials, KeyPair
from taskq_protocol.wire.loop import Loop
from taskq_protocol.wire.sessions import Hello, Unwelcome
from taskq_protocol.wire.sharing import Party

_MESSAGES_A_TURN = 256
_LONGEST_QUESTION = 1024
# A standby has no list of members, so all who come over TCP have one share between them.
_VISITORS = Party("stranger", "visitors")

_hellos = codec.Decoder[Hello](Hello)
_forwarded = codec.Decoder[Forwarded](Forwarded)


class StandbySockets:
    def __init__(self, home: Home, listen: str | None, own_keys: KeyPair) -> None:
        self.why: str | None = None  # no broker leads, if that is known
        self.leader: HeadRecord | None = None
        self._listen, self._own_keys = listen, own_keys
        self._own = public_address(listen) if listen else None
        self._loop = Loop()
        self._keys: KeyPair | None = None  # the ledger's
        self._addresses: tuple[str, ...] = ()
        self._tcp: CurveListener | None = None
        self._destination = Destination(self._loop, None)
        self._destination.contact = lambda: "none"  # it has no session, so it never stops asking
        self._forwarder = Forwarder(
            self._loop,
            home.broker_socket,
            self._destination,
            user_name,
            connections=descriptors.for_clients() // 2,
        )
        self._forwarder.intercept = self._answer_question
        # A leader that refuses the key has yet to read it.
        self._forwarder.undelivered = self._forwarder.refused = self._undelivered

    def set_heads(self, keys: KeyPair, addresses: Sequence[str]) -> None:
        """From the ledger. It can be repeated."""
        if (keys, tuple(addresses)) != (self._keys, self._addresses):
            if keys != self._keys:
                self._close_tcp()
            self._keys, self._addresses = keys, tuple(addresses)
            self._follow(keys, [each for each in addresses if each != self._own])
        if self._listen and not self._tcp:
            self._open_tcp(self._listen, keys)

    def serve(self, seconds: float, wake: Iterable[int] = ()) -> None:
        """For so long, or until one of those descriptors is readable."""
        over: list[bool] = []
        with ExitStack() as stack:
            stack.callback(self._loop.later(seconds, lambda: over.append(True)).cancel)
            for descriptor in wake:
                self._loop.watch(descriptor, lambda: over.append(True))
                stack.callback(self._loop.unwatch, descriptor)
            while not over:
                due = self._tcp.next_deadline if self._tcp else math.inf
                self._loop.turn(most=due - time.monotonic())
                if self._tcp and time.monotonic() >= self._tcp.next_deadline:
                    self._answer_visitors()

    def close(self) -> None:
        self._close_tcp()
        self._forwarder.close()
        self._destination.close()

    def _follow(self, keys: KeyPair, others: list[str]) -> None:
        if not others:
            return
        known = self._destination.bearings
        credentials = Credentials(
            kind="node",
            address=others[0],
            broker_key=keys.public,
            keys=self._own_keys,
            heads=known.heads if known else Heads(),
        )
        bearings = Bearings(credentials)
        bearings.hint(tuple(others))
        self._destination.take(bearings)

    def _open_tcp(self, listen: str, keys: KeyPair) -> None:
        room = descriptors.for_clients() // 2
        self._tcp = tcp = CurveListener(listen, keys, lambda *_: _VISITORS, room)
        # Only those who have had a token know the broker's public key, which the handshake takes.
        self._loop.watch(tcp.zap, lambda: tcp.answer_handshakes(bool))
        self._loop.watch(tcp.router, tcp.collect)
        self._loop.watch(tcp.descriptor, self._answer_visitors)

    def _close_tcp(self) -> None:
        if tcp := self._tcp:
            for source in (tcp.zap, tcp.router, tcp.descriptor):
                self._loop.unwatch(source)
            tcp.close()
        self._tcp = None

    def _answer_visitors(self) -> None:
        refusal = refusal_of_any_call(NotDelivered(f"the broker at {self._own} stands by"))
        for peer, data in self._tcp.receive(_MESSAGES_A_TURN) if self._tcp else ():
            if self._answer_question(peer, data):
                continue
            try:
                if codec.tag_of(data) == Forwarded.__name__:
                    ticket = _forwarded.decode(data).ticket
                    peer.send(codec.encode(Returned(ticket, refusal)))
                elif codec.tag_of(data) == Call.__name__:
                    peer.send(refusal)
            except codec.Malformed:
                continue

    def _answer_question(self, peer: Peer, data: bytes) -> bool:
        """Whether it was one that only asks for the leader."""
        tag = codec.tag_of(data) if len(data) < _LONGEST_QUESTION else None
        if tag == WhoLeads.__name__:
            peer.send(codec.encode(StandingBy(self._addresses)))
        elif tag == Hello.__name__:
            try:
                nonce = _hellos.decode(data).nonce
            except codec.Malformed:
                return True
            why = "it stands by, and only a newer taskq finds the leader"
            peer.send(codec.encode(Unwelcome(nonce, why, StandingBy(self._addresses))))
        return tag in (WhoLeads.__name__, Hello.__name__)

    def _undelivered(self) -> TaskqError:
        if self.leader and not self.leader.address:
            return Refused(
                f"this head stands by, and the leader, {self.leader.name}, has no TCP port",
                "there, give `taskq install broker` or `taskq broker` --listen tcp://HOST:7570",
            )
        return NotDelivered("this head stands by, and cannot reach a leader", self.why)
