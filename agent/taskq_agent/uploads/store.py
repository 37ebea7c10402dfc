"""Reaching the head's store as the user, by the socket that their own `taskq` would use here."""

import encodings.idna  # noqa: F401  (connecting would import it once we have lost the right to)
import os
from contextlib import closing
from typing import Self

from msgspec import Struct

from taskq_protocol.errors import BrokerUnavailable
from taskq_protocol.host.home import Home
from taskq_protocol.messages.streams import Pass
from taskq_protocol.messages.uploads import OpenStore
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import ASK_AGAIN, Call, Reply
from taskq_protocol.wire.head_dealer import HeadDealer
from taskq_protocol.wire.keys import load_credentials
from taskq_protocol.wire.sockets import AnyDealer
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.unix_dealer import UnixDealer

_PATIENCE_SECONDS = 10.0


class HeadStore(Struct, frozen=True):
    home: list[str]
    streams: str  # the broker's TCP address, or the path of its socket

    @classmethod
    def of(cls, home: Home) -> Self:
        credentials = load_credentials(home.node_key)
        return cls(home.arguments, credentials.address if credentials else str(home.broker_socket))

    def open(self) -> Stream:
        with closing(self._connect()) as dealer:
            call = codec.encode(Call(os.urandom(12).hex(), OpenStore()))
            is_sent = dealer.await_connection(_PATIENCE_SECONDS) and dealer.send(call)
            data = dealer.receive(_PATIENCE_SECONDS) if is_sent else None
            if data is None or data == ASK_AGAIN:
                raise BrokerUnavailable("the broker does not answer")
            reply = codec.Decoder[Reply](Reply).decode(data)
        if reply.refusal:
            raise reply.refusal.error()
        admitted = codec.convert(reply.result, Pass)
        stream = Stream.join(self.streams, admitted)
        if admitted.term:  # another head may have it, so it is no use to wait long for this one
            stream.expect_a_reader()
        return stream

    def _connect(self) -> AnyDealer:
        home = Home.from_arguments(self.home)
        if self.streams != str(home.broker_socket):
            return UnixDealer(home.agent_socket)
        if home.knows_heads:
            return HeadDealer(home.broker_socket, home.agent_socket)
        return UnixDealer(home.broker_socket)
