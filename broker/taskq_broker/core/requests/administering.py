"""Letting nodes and users in, shutting them out, and draining nodes."""

from typing import get_args

from taskq_broker.core import booked_room, revoked_users
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.event_wording import describe_revocation, describe_target
from taskq_broker.core.news import node_lifecycle, sick_gpus
from taskq_broker.core.node_wording import unknown_node
from taskq_broker.model.demand import ANY_NODE
from taskq_broker.model.members import Member, Revocation
from taskq_broker.model.suspects import GpuId
from taskq_protocol.errors import Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import (
    Done,
    Drain,
    Invite,
    Join,
    Joined,
    MemberKind,
    Revoke,
)
from taskq_protocol.messages.attempts import TryAgain
from taskq_protocol.messages.features import HOOKS


def on_invite(cluster: Cluster, request: Invite, key: str, by: str) -> None:
    now = cluster.now.wall
    for expired in [key for key, member in cluster.members.items() if not member.valid(now)]:
        set_member(cluster, expired, None)
    invitation = Member(
        kind="user" if request.user else "node",
        name=request.user,
        since=now,
        uses=request.uses,
        expires_at=now + min(request.seconds, 10 * 365 * 86400),
    )
    set_member(cluster, key, invitation)
    cluster.record(events.Invited(request.user, request.uses, request.seconds, by))


def on_join(cluster: Cluster, invitation_key: str, request: Join) -> Joined:
    """Uses are counted here, since a connection outlives the invitation that opened it."""
    invitation = cluster.members[invitation_key]
    assert invitation.uses is not None
    name = invitation.name or request.name
    if name is None or (invitation.kind == "node" and name == ANY_NODE):
        raise Refused("the node needs a name of its own", "give one with --name")
    if request.key in cluster.members:
        raise Refused("that key is in use")
    if request.key in cluster.revocations:
        raise Refused("that key has been revoked")
    if invitation.kind == "node" and (name in cluster.nodes or keys_of(cluster, "node", name)):
        raise Refused(
            f"there is already a node named {name}",
            f"give another with --name, or run `taskq revoke {name}` on the broker's machine",
        )
    set_member(
        cluster, request.key, Member(kind=invitation.kind, name=name, since=cluster.now.wall)
    )
    invitation.uses -= 1
    set_member(cluster, invitation_key, invitation if invitation.uses else None)
    cluster.record(events.MemberJoined(invitation.kind, name))
    return Joined(name)


def on_revoke(cluster: Cluster, request: Revoke, by: str | None = None) -> Done:
    event: events.InvitationsRevoked | events.MemberRevoked
    if request.name is None:
        keys = [key for key, member in cluster.members.items() if member.invitation]
        for key in keys:
            set_member(cluster, key, None)
        cluster.record(event := events.InvitationsRevoked(len(keys), by))
    else:
        kind, name = _identify(cluster, request.name)
        event = revoke(cluster, kind, name, keys_of(cluster, kind, name), by)
    return Done(describe_revocation(event))


def revoke(
    cluster: Cluster, kind: MemberKind, name: str, keys: list[str], by: str | None = None
) -> events.MemberRevoked:
    event = events.MemberRevoked(kind, name, by=by)
    if kind == "user":
        event = events.MemberRevoked(kind, name, 0, *revoked_users.count_jobs(cluster, name), by=by)
        booked_room.drop_those_of(cluster, user=name)
    elif node := cluster.nodes.get(name):
        is_a_heads = all(cluster.is_of_a_head(cluster.members[key]) for key in keys)
        if node.connected and is_a_heads:  # its agent would only come back
            raise Refused(f"{name} needs no key on the broker's machine", "stop its agent first")
        booked_room.drop_those_of(cluster, node=name)
        lost = node_lifecycle.remove(cluster, node, f"{name} was revoked")
        event = events.MemberRevoked(kind, name, lost, by=by)
    for key in keys:
        if not cluster.members[key].invitation:
            cluster.revocations[key] = Revocation(kind, name, cluster.last_number, kind == "user")
            cluster.changes.revocations = cluster.revocations
        set_member(cluster, key, None)
    cluster.record(event)
    if kind == "user":
        revoked_users.end_queue(cluster, name, cluster.last_number)
    return event


def on_drain(cluster: Cluster, user: str, request: Drain) -> Done:
    node = cluster.nodes.get(request.node)
    if node is None or node.relay:
        raise unknown_node(request.node)
    record, gpu = node.record, request.gpu
    uuids = [each.uuid for each in node.report.gpus if each.index == gpu]  # with MIG, several
    if gpu is not None and not uuids:
        raise Refused(f"{node.name} has no GPU {gpu}", "see `taskq nodes`")
    if gpu is not None and record.drained and not request.drained:
        raise Refused(f"all of {node.name} is drained", f"run `taskq undrain {node.name}`")
    what = describe_target(node.name, gpu)
    if not request.drained:
        with cluster.editing_node(node, events.NodeUndrained(node.name, user, gpu)):
            others = {uuid: why for uuid, why in record.drained_gpus.items() if uuid not in uuids}
            record.drained, record.drained_gpus = None, {} if gpu is None else others
        for uuid in uuids or [each.uuid for each in node.report.gpus]:
            sick_gpus.acquit(cluster, GpuId(node.name, uuid))
        if gpu is None and node.connected and HOOKS in node.report.features:
            cluster.order(node.name, TryAgain())
        return Done(f"{what} takes jobs again")
    why = f"drained by {user}" + (f": {request.why}" if request.why else "")
    with cluster.editing_node(node, events.NodeDrained(node.name, user, gpu, request.why)):
        if gpu is None:
            record.drained = why
        else:
            record.drained_gpus = record.drained_gpus | dict.fromkeys(uuids, why)
    return Done(f"{what} takes no new jobs")


def keys_of(cluster: Cluster, kind: str, name: str) -> list[str]:
    return [key for key, each in cluster.members.items() if (each.kind, each.name) == (kind, name)]


def _identify(cluster: Cluster, text: str) -> tuple[MemberKind, str]:
    prefix, _, name = text.rpartition(":")
    kinds = [
        kind
        for kind in get_args(MemberKind)
        if prefix in ("", kind)
        and (keys_of(cluster, kind, name) or (kind == "node" and name in cluster.nodes))
    ]
    if not kinds:
        raise Refused(f"no node or user named {text} has a key", "see `taskq members`")
    if len(kinds) > 1:
        raise Refused(f"{name} is both a node and a user", f"say node:{name} or user:{name}")
    return kinds[0], name


def set_member(cluster: Cluster, key: str, member: Member | None) -> None:
    cluster.changes.members[key] = member
    if member:
        cluster.members[key] = member
    else:
        del cluster.members[key]
