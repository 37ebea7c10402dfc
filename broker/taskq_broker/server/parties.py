"""Whose share of the broker a message comes out of. What it may do is for the gate to say."""

from contextlib import suppress

import msgspec

from taskq_broker.core.cluster import Cluster
from taskq_broker.server.identities import Accounts
from taskq_protocol.messages.administration import UserName
from taskq_protocol.wire.frames import Forwarded
from taskq_protocol.wire.sessions import Hello
from taskq_protocol.wire.sharing import Party

_LONGEST_HELLO = 1024


class _Head(msgspec.Struct):
    type: str = ""
    user: UserName | None = None


_heads = msgspec.msgpack.Decoder(tuple[int, _Head])


def party_of(cluster: Cluster, accounts: Accounts, credential: int | str, data: bytes) -> Party:
    """A user is one party, on however many connections and through however many nodes."""
    if isinstance(credential, int):
        caller = accounts.caller(credential)
        is_agent = caller.admin and len(data) < _LONGEST_HELLO and _is_hello(_head(data))
        return Party("agent" if is_agent else "user", caller.user)
    member = cluster.member(credential)
    if member is None and cluster.standby(credential):
        user = _head(data).user
        return Party("user", user) if user else Party("node", "/standbys")
    if member is None or member.invitation:
        return Party("stranger", credential)
    if member.kind == "user":
        return Party("user", str(member.name))
    head = _head(data)
    if head.type == Forwarded.__name__ and head.user:
        return Party("user", head.user)
    return Party("agent" if _is_hello(head) else "node", str(member.name))


def _is_hello(head: _Head) -> bool:
    return head.type == Hello.__name__


def _head(data: bytes) -> _Head:
    with suppress(ValueError, RecursionError, msgspec.MsgspecError):
        return _heads.decode(data)[1]
    return _Head()
