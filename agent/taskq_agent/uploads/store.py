"""Reaching the head's store as the user, by the socket that their own `taskq` would use here."""

import encodings.idna  # noqa: F401  (connecting would import it once we have lost the right to)
import os
from pathlib import Path
from typing import Self

from msgspec import Struct

from taskq_protocol.errors import BrokerUnavailable
from taskq_protocol.host.home import Home
from taskq_protocol.messages.streams import Pass
from taskq_protocol.messages.uploads import OpenStore
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from taskq_protocol.wire.keys import load_credentials
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.unix_dealer import UnixDealer

_PATIENCE_SECONDS = 10.0


class HeadStore(Struct, frozen=True):
    calls: str  # the path of that socket
    streams: str  # the broker's TCP address, or the path of its socket

    @classmethod
    def of(cls, home: Home) -> Self:
        if credentials := load_credentials(home.node_key):
            return cls(str(home.agent_socket), credentials.address)
        return cls(str(home.broker_socket), str(home.broker_socket))

    def open(self) -> Stream:
        with UnixDealer(Path(self.calls)) as dealer:
            call = codec.encode(Call(os.urandom(12).hex(), OpenStore()))
            is_sent = dealer.await_connection(_PATIENCE_SECONDS) and dealer.send(call)
            if not is_sent or not (data := dealer.receive(_PATIENCE_SECONDS)):
                raise BrokerUnavailable("the broker does not answer")
            reply = codec.Decoder[Reply](Reply).decode(data)
        if reply.refusal:
            raise reply.refusal.error()
        return Stream.join(self.streams, codec.convert(reply.result, Pass))
