"""The broker itself, its members, and where a caller stands, as clients are shown them."""

import os

from taskq_broker.core import lineage
from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_protocol import __version__
from taskq_protocol.messages import administration, features, requests
from taskq_protocol.messages.heads import HeadInfo
from taskq_protocol.messages.own_jobs import FindOwn, OwnJobs
from taskq_protocol.values.moments import moment, moment_or_none


def broker_info(
    cluster: Cluster, caller: Caller, head_views: tuple[HeadInfo, ...]
) -> requests.BrokerInfo:
    tallies = [submission.tally for submission in cluster.submissions.values()]
    return requests.BrokerInfo(
        version=__version__,
        features=features.of_a_broker(),
        pid=os.getpid(),
        user=caller.user,
        admin=caller.admin,
        nodes_up=sum(node.connected and not node.relay for node in cluster.nodes.values()),
        pending=sum(tally.pending for tally in tallies),
        running=sum(tally.running for tally in tallies),
        heads=head_views,
    )


def member_list(cluster: Cluster) -> administration.MemberList:
    members = [
        administration.MemberInfo(
            kind=each.kind,
            name=each.name,
            since=moment(each.since),
            uses_left=each.uses,
            expires_at=moment_or_none(each.expires_at),
        )
        for each in cluster.members.values()
        if each.valid(cluster.now.wall)
    ]
    return administration.MemberList(sorted(members, key=lambda each: (each.kind, each.name or "")))


def own_jobs(cluster: Cluster, ledger: Ledger, caller: Caller, query: FindOwn) -> OwnJobs:
    latest = ledger.latest(caller.user)
    calling = lineage.calling_job(cluster, caller, query.origin)
    return OwnJobs(
        user=caller.user,
        now=cluster.now.wall,
        latest=str(latest) if latest else None,
        calling=str(calling) if calling else None,
    )
