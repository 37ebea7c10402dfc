"""Speaking the protocol directly, to send what no client or agent of ours would."""

from itertools import count

import msgspec

from taskq_protocol.messages.attempts import Sync
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.wire import codec, sockets
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.frames import Call, Forwarded, Reply, Returned
from taskq_protocol.wire.sessions import (
    Hello,
    NewsBatch,
    OrderBatch,
    SessionOver,
    Unwelcome,
    Welcome,
)
from tests.harness.waiting import PATIENCE

_answers = codec.Decoder(Reply | Returned | Welcome | Unwelcome | OrderBatch | SessionOver)
_numbers = count(1)


def new_call(request):
    return Call(f"call-{next(_numbers)}", request)


def plain(frame):
    """A frame as lists and maps, which a test can then spoil."""
    return msgspec.to_builtins(frame, builtin_types=(bytes,))


class Wire:
    """One connection, to the path of a socket or with credentials.

    It takes in at most `unread` messages before they are asked for.
    """

    def __init__(self, sandbox, to, *, unread=1000):
        if hasattr(to, "keys"):
            self.dealer = Dealer(to.address, to)
        else:
            self.dealer = Dealer(sockets.ipc_address(to))
        self.socket = self.dealer.socket
        self.socket.rcvhwm = unread
        self.socket.sndtimeo = self.socket.rcvtimeo = int(PATIENCE * 1000)
        sandbox.cleanups.callback(self.close)

    def close(self):
        if not self.socket.closed:
            self.dealer.close()

    def send(self, frame):
        self.socket.send(frame if isinstance(frame, bytes) else codec.encode(frame))

    def receive(self, wanted=lambda frame: True):
        while not wanted(frame := _answers.decode(self.socket.recv())):
            pass
        return frame

    def call(self, request, *, vouching_for=None):
        """The result, as plain data. A refusal is raised."""
        call = new_call(request)
        if vouching_for:
            self.send(Forwarded(call.id.encode(), vouching_for, codec.encode(call)))
            returned = self.receive(lambda it: getattr(it, "ticket", None) == call.id.encode())
            reply = _answers.decode(returned.reply)
        else:
            self.send(call)
            reply = self.receive(lambda it: getattr(it, "id", None) == call.id)
        if reply.refusal:
            raise reply.refusal.error()
        return reply.result

    def hello(self, node):
        self.send(Hello(node, "state", nonce := f"nonce-{next(_numbers)}"))
        return self.receive(lambda it: getattr(it, "nonce", None) == nonce)

    def open_session(self, node, held=()):
        """Becomes a node that can run nothing, and returns the session. Batch 2 is next."""
        session = self.hello(node).session
        sync = Sync("boot", NodeReport(cpus=0, memory=0), list(held))
        self.send(NewsBatch(session, 1, [sync]))
        self.receive(lambda it: isinstance(it, OrderBatch) and it.session == session)
        return session


def submission(*command, on=(), **options):
    return Submit(
        spec=JobSpec(command=command, name="by-wire", cwd="/", on=on), environment={}, **options
    )
