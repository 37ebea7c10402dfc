"""The keys of heads' own agents, which need one only to reach a leader on another head."""

from msgspec.structs import replace

from taskq_broker.core import adjusting
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.administering import keys_of, set_member
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import ANY_NODE
from taskq_broker.model.heads import HeadRecord
from taskq_broker.model.members import Member
from taskq_protocol.errors import KeyRefused, Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import JoinAsHead


def is_anothers(cluster: Cluster, name: str, head: str | None) -> bool:
    """Whether a node's name is kept for another machine than `head`."""
    owners = (cluster.members[key] for key in keys_of(cluster, "node", name))
    return any(it.head is None or (it.head != head and cluster.is_of_a_head(it)) for it in owners)


def nodes_of_other_heads(cluster: Cluster, head: str | None) -> frozenset[str]:
    members = cluster.members.values() if cluster.heads.term else ()
    return frozenset(str(each.name) for each in members if each.head not in (None, head))


def on_join_as_head(cluster: Cluster, caller: Caller, request: JoinAsHead) -> str:
    """Returns the head's address. The key takes the place of any earlier one of that agent's."""
    address, name, known = caller.head, request.name, cluster.members.get(request.key)
    head = next((each for each in cluster.head_records if each.address == address), None)
    if not (address and head):
        raise Refused(
            "the leader knows no TCP address of this head",
            "give `taskq install broker` or `taskq broker` --listen tcp://HOST:7570",
        )
    if known and not known.invitation and (known.kind, known.name) == ("node", name):
        _place(cluster, request, known, head)
        return address
    if known or request.has_joined or request.key in cluster.revocations:
        raise KeyRefused("that key has been revoked, or is another's")
    node = cluster.nodes.get(name)
    is_rivals = node and node.boot and not node.boot.startswith(f"{request.state_id}/")
    if is_rivals or name == ANY_NODE or is_anothers(cluster, name, address):
        raise Refused(f"there is already a node named {name}", "give another with --name")
    for earlier in keys_of(cluster, "node", name):
        set_member(cluster, earlier, None)
    _place(cluster, request, Member(kind="node", name=name, since=cluster.now.wall), head)
    cluster.record(events.MemberJoined("node", name))
    return address


def _place(cluster: Cluster, request: JoinAsHead, member: Member, head: HeadRecord) -> None:
    placed = replace(
        member, head=head.address, place=head.place, system_accounts=request.system_accounts
    )
    if placed != member:
        set_member(cluster, request.key, placed)
        cluster.note_heads_accounts()
        adjusting.confine_anew(cluster)
        cluster.scheduler.reconsider()
