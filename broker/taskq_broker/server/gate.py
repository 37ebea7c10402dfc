"""The one way in: each message is decoded, its sender named, and let through only to its role.

Keys are looked up for every message, so a revocation holds on a connection that is open.
"""

from collections.abc import Callable

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.head_agents import is_anothers, nodes_of_other_heads
from taskq_broker.model.callers import Caller
from taskq_broker.model.members import Member
from taskq_broker.server.calls import OpenCall, Recipient, encode_refusal
from taskq_broker.server.identities import Accounts, Sender, ThroughNode
from taskq_protocol.errors import KeyRefused, Refused, TaskqError
from taskq_protocol.host.accounts import user_name
from taskq_protocol.messages.administration import Join
from taskq_protocol.messages.requests import Command, Ping, Query
from taskq_protocol.messages.whereabouts import WhoLeads
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Forwarded
from taskq_protocol.wire.sessions import Hello, NewsBatch, SessionOver, Unwelcome

_Frame = Call | Forwarded | Hello | NewsBatch | WhoLeads
_frames = codec.Decoder[_Frame](_Frame)


class Gate:
    def __init__(
        self,
        accounts: Accounts,
        on_call: Callable[[OpenCall, Command | Query], None],
        on_agent_frame: Callable[[Sender, Hello | NewsBatch], None],
        address: str | None = None,
    ) -> None:
        self._address = address
        self._accounts = accounts
        self._on_call = on_call
        self._on_agent_frame = on_agent_frame

    def receive(self, cluster: Cluster, sender: Sender, data: bytes) -> None:
        frame = _decode(sender, data)
        if frame is None:
            return
        if isinstance(frame, WhoLeads):
            sender.send(codec.encode(cluster.heads))
        elif isinstance(sender.credential, int):
            caller = _placed(cluster, self._accounts.caller(sender.credential), self._address)
            self._from_this_machine(cluster, sender, caller, frame)
        elif member := cluster.member(sender.credential):
            self._from_member(cluster, sender, sender.credential, member, frame)
        elif standby := cluster.standby(sender.credential):
            self._from_standby(cluster, sender, standby.address, frame)
        else:
            hint = "ask an administrator for an invitation"
            _turn_away(sender, frame, KeyRefused("this key has been revoked or used up", hint))

    def _from_this_machine(
        self, cluster: Cluster, sender: Sender, caller: Caller, frame: _Frame
    ) -> None:
        if isinstance(frame, Call):
            if sender.credential == 0:
                caller = caller._replace(sudoer=frame.sudoer)
            self._on_call(OpenCall(frame.id, caller, sender), frame.request)
        elif isinstance(frame, Forwarded) or not caller.admin:
            _turn_away(sender, frame, Refused("only an administrator's agent needs no invitation"))
        elif isinstance(frame, Hello) and is_anothers(
            cluster, _host(cluster, frame), self._address
        ):
            _turn_away(sender, frame, Refused(f"another machine has joined as {frame.node}"))
        elif isinstance(frame, Hello | NewsBatch):
            self._on_agent_frame(sender, frame)

    def _from_standby(
        self, cluster: Cluster, sender: Sender, head: str | None, frame: _Frame
    ) -> None:
        match frame:
            case Forwarded():
                self._pass_on(sender, frame, self._on_head(cluster, frame, head))
            case Call(request=Ping()):
                self._on_call(OpenCall(frame.id, Caller("standby"), sender), frame.request)
            case _:
                _turn_away(sender, frame, Refused("a standby's key is not good for that"))

    def _on_head(self, cluster: Cluster, frame: Forwarded, head: str | None) -> Caller:
        caller = self._accounts.caller_on_another_head(frame.user, is_root=frame.is_root)
        return _placed(cluster, caller, head)

    def _pass_on(self, sender: Sender, forwarded: Forwarded, caller: Caller) -> None:
        client = ThroughNode(sender, forwarded.ticket)
        if isinstance(inner := _decode(client, forwarded.call), Call):
            is_root = caller.admin and forwarded.is_root and caller.user == user_name(0)
            caller = caller._replace(via=forwarded.via, sudoer=inner.sudoer if is_root else None)
            self._on_call(OpenCall(inner.id, caller, client), inner.request)

    def _from_member(
        self, cluster: Cluster, sender: Sender, key: str, member: Member, frame: _Frame
    ) -> None:
        role = "invitation" if member.invitation else member.kind
        match role, frame:
            case ("user", Call() as call) | ("node", Call(request=Ping()) as call):
                caller = Caller(str(member.name), key=key)
                self._on_call(OpenCall(call.id, caller, sender), call.request)
            case "invitation", Call(request=Join()) as call:
                self._on_call(OpenCall(call.id, Caller(key, key=key), sender), call.request)
            case "node", Forwarded() as forwarded if cluster.is_of_a_head(member):
                self._pass_on(sender, forwarded, self._on_head(cluster, forwarded, member.head))
            case "node", Forwarded() as forwarded:
                caller = Caller(forwarded.user, key=key, vouched_by=member.name)
                self._pass_on(sender, forwarded, caller)
            case "node", Hello() as hello if _host(cluster, hello) == member.name:
                self._on_agent_frame(sender, hello)
            case "node", NewsBatch() as batch:
                self._on_agent_frame(sender, batch)
            case _:
                _turn_away(sender, frame, Refused(f"this {role}'s key is not good for that"))


def _placed(cluster: Cluster, caller: Caller, head: str | None) -> Caller:
    if not cluster.heads.term:
        return caller
    return caller._replace(head=head, elsewhere=nodes_of_other_heads(cluster, head))


def _host(cluster: Cluster, hello: Hello) -> str:
    """The node whose key a session needs: for a relay, the one that it was added on."""
    node = cluster.nodes.get(hello.node)
    return node.host if node else hello.node


def _decode(sender: Recipient, data: bytes) -> _Frame | None:
    try:
        return _frames.decode(data)
    except codec.Malformed as error:
        if error.call_id:
            hint = error.hint or "the broker may be older than this client; upgrade it"
            sender.send(encode_refusal(error.call_id, Refused(error.message, hint)))
        return None


def _turn_away(sender: Recipient, frame: _Frame | None, why: TaskqError) -> None:
    match frame:
        case Call():
            sender.send(encode_refusal(frame.id, why))
        case Forwarded():
            client = ThroughNode(sender, frame.ticket)
            if isinstance(inner := _decode(client, frame.call), Call):
                _turn_away(client, inner, why)
        case Hello():
            sender.send(codec.encode(Unwelcome(frame.nonce, why.message)))
        case NewsBatch():
            sender.send(codec.encode(SessionOver(frame.session)))
