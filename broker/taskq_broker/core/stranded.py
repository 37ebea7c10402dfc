"""Waiting jobs that a lowered quota or budget has ruled out, so that none waits for ever.

Each is given a week, in which the limit may be raised again or the job changed.
"""

from collections.abc import Iterator
from itertools import islice

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.scheduler.allowance_wording import why_stranded
from taskq_broker.scheduler.relaying import named_relays
from taskq_protocol.messages.reasons import EndReason

_PATIENCE_SECONDS = 7 * 86400
_PAUSE_SECONDS = 600
_JOBS_A_ROUND = 1000


def stranded(cluster: Cluster) -> Iterator[tuple[Demand, str]]:
    """The demands in the queue that are, and why."""
    scheduler, policy = cluster.scheduler, cluster.scheduler.policy
    for demand in scheduler.backlog.queues if policy.has_quotas or policy.has_budgets else ():
        if (why := why_stranded(scheduler, demand)) and not named_relays(cluster, demand):
            yield demand, why


def end_those_overdue(cluster: Cluster) -> None:
    now = cluster.now.monotonic
    if now < cluster.next_look_for_stranded:
        return
    cluster.next_look_for_stranded = now + _PAUSE_SECONDS
    found = dict(stranded(cluster))
    cluster.stranded_since = {demand: cluster.stranded_since.get(demand, now) for demand in found}
    for demand, since in cluster.stranded_since.items():
        if now - since >= _PATIENCE_SECONDS:
            cluster.next_look_for_stranded = now
            message = f"cancelled after a week in which {found[demand]}"
            for job in islice(_waiting(cluster, demand), _JOBS_A_ROUND):
                cluster.finish(job, "cancelled", EndReason.LIMIT, message)
            return


def _waiting(cluster: Cluster, demand: Demand) -> Iterator[Job]:
    """The caller takes each out of the queue, which may let an array's next task in."""
    while queue := cluster.scheduler.backlog.queues.get(demand):
        yield cluster.submissions[queue[0].number].jobs[queue[0].task]
