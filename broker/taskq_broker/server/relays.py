"""Adding, listing and removing relays. The broker knows which exist; their agents, the rest."""

from functools import partial

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.event_wording import describe_removal
from taskq_broker.core.news import node_lifecycle
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import ANY_NODE
from taskq_broker.model.nodes import Node, NodeRecord, RelayRecord
from taskq_broker.server.questions import AgentQuestion, agent_for
from taskq_broker.server.views.nodes import node_view
from taskq_protocol.errors import Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import Done
from taskq_protocol.messages.questions import CloseRelay, OpenRelay, RelayOpened
from taskq_protocol.messages.relays import (
    AddRelay,
    RelayAdded,
    RelayInfo,
    RelayList,
    RemoveRelay,
    relay_node,
)
from taskq_protocol.values.units import counted

_RELAYS_A_USER = 100


def on_add(cluster: Cluster, caller: Caller, request: AddRelay) -> AgentQuestion:
    spec = request.spec
    owner = _owner(caller, spec.shared)
    if spec.name == ANY_NODE or spec.name in cluster.nodes:
        raise Refused(f"{spec.name} is the name of a node", "give the relay another")
    host = agent_for(cluster, caller, request.node).name
    earlier = _earlier(cluster, relay_node(owner, spec.name), host)
    owned = sum(node.relay.owner == owner for node in cluster.nodes.values() if node.relay)
    if not earlier and owned >= _RELAYS_A_USER:
        raise Refused(f"a user may have at most {_RELAYS_A_USER} relays", "remove some")
    question = OpenRelay(spec, in_use=bool(earlier and earlier.tenants))
    conclude = partial(_on_opened, caller.actor, owner, spec.name, host)
    return AgentQuestion(host, question, RelayOpened, conclude)


def on_remove(cluster: Cluster, caller: Caller, request: RemoveRelay) -> AgentQuestion | Done:
    """It leaves the ledger first, so that no job is sent to it while its agent is asked."""
    name = request.name
    # Never the shared one in place of the caller's own: this may be a request's repeat.
    relay = cluster.nodes.get(relay_node(_owner(caller, request.shared), name))
    question = CloseRelay(name, request.shared)
    if relay is None:
        return _remove_leftover(cluster, caller, question)
    if relay.tenants and not request.force:
        raise Refused(
            f"{name} still holds {counted(len(relay.tenants), 'job')}",
            "wait for them or cancel them; --force gives up on them, and leaves them running there",
        )
    reachable = cluster.nodes[relay.host].connected
    if reachable or not request.force:
        agent_for(cluster, caller, relay.host)
    lost = node_lifecycle.remove(cluster, relay, f"the relay {name} was removed")
    cluster.record(removal := events.RelayRemoved(relay.name, caller.actor, lost))
    done = describe_removal(removal)
    if not reachable:
        return Done(f"{done}; to delete its credentials, remove it again on {relay.host}")
    return AgentQuestion(relay.host, question, bool, lambda *_: Done(done))


def relays_of(cluster: Cluster, user: str) -> list[Node]:
    """The user's own, and the shared ones that these do not hide."""
    relays = (node for node in cluster.nodes.values() if node.relay)
    visible = (relay for relay in relays if cluster.relay(user, relay.shown_name) is relay)
    return sorted(visible, key=lambda relay: relay.shown_name)


def list_relays(cluster: Cluster, caller: Caller) -> RelayList:
    return RelayList([_view(cluster, relay, caller) for relay in relays_of(cluster, caller.user)])


def _owner(caller: Caller, shared: bool) -> str | None:
    if shared and not caller.admin:
        raise Refused(
            "only an administrator can add or remove a shared relay",
            "run it on the broker's machine, with sudo or as one of `admins` in config.toml",
        )
    return None if shared else caller.user


def _earlier(cluster: Cluster, name: str, host: str) -> Node | None:
    relay = cluster.nodes.get(name)
    if relay and relay.host != host:
        raise Refused(
            f"the relay {relay.shown_name} is on {relay.host}",
            f"remove it first, or change it with --node {relay.host}",
        )
    return relay


def _on_opened(
    by: str, owner: str | None, name: str, host: str, cluster: Cluster, opened: RelayOpened
) -> RelayAdded:
    record = NodeRecord(
        name=relay_node(owner, name),
        report=opened.report,
        relay=RelayRecord(owner, host, opened.profile),
    )
    relay = _earlier(cluster, record.name, host) or cluster.add_node(record)
    with cluster.editing_node(relay, events.RelayAdded(relay.name, host, by)):
        relay.record = replace(record, session=relay.record.session)
    return RelayAdded(_view(cluster, relay, None), opened.notes)


def _remove_leftover(cluster: Cluster, caller: Caller, question: CloseRelay) -> AgentQuestion:
    """An agent may keep a relay that was removed in its absence, or that a backup predates."""
    hint = "see `taskq relay list`"
    if cluster.relay(None, question.name):
        hint = "an administrator can remove the shared one with --shared"
    unknown = Refused(f"you have no relay named {question.name}", hint)

    def conclude(cluster: Cluster, existed: bool) -> Done:
        if not existed:
            raise unknown
        name = relay_node(_owner(caller, question.shared), question.name)
        cluster.record(events.RelayRemoved(name, caller.actor))
        return Done(f"removed relay {question.name}")

    try:
        return AgentQuestion(agent_for(cluster, caller).name, question, bool, conclude)
    except Refused:
        raise unknown from None


def _view(cluster: Cluster, relay: Node, viewer: Caller | None) -> RelayInfo:
    assert relay.relay is not None
    node, profile = node_view(cluster, relay, viewer), relay.relay.profile
    running = sum(job.state == "running" for _, job, _ in relay.tenants.values() if job)
    return RelayInfo(
        name=node.name,
        kind=node.kind,
        state=node.state,
        message=node.message,
        owner=relay.relay.owner,
        shared=relay.relay.owner is None,
        node=relay.host,
        ssh=profile.ssh,
        map=profile.maps,
        resources=node.resources,
        max_jobs=profile.max_jobs,
        pending=len(relay.tenants) - running,
        running=running,
    )
