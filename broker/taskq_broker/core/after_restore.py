"""Starting from a backup, which knows nothing of what ran after it was made."""

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.administering import on_revoke, revoke
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import MemberKind, Revoke


def on_revoked_since(cluster: Cluster, keys: set[str]) -> None:
    """These keys were revoked, whatever the ledger says."""
    by_member: dict[tuple[MemberKind, str], list[str]] = {}
    for key in sorted(keys & cluster.members.keys()):
        member = cluster.members[key]
        by_member.setdefault((member.kind, str(member.name)), []).append(key)
    for (kind, name), own in by_member.items():
        revoke(cluster, kind, name, own)


def on_restored(cluster: Cluster, by: str | None) -> None:
    """Holds every unfinished job, so that none runs a second time unless its owner says so."""
    on_revoke(cluster, Revoke())  # the invitations, which may have been used since
    jobs = [job for each in cluster.submissions.values() for job in each.jobs.values()]
    jobs = [job for job in jobs if not job.ended]
    for job in jobs:
        with cluster.editing(job):
            job.held = True
            for placement in job.attempt.placements if job.attempt else ():
                placement.may_have_run = True
    # Jobs' ids have skipped past any that was given out, and bookings' are fewer.
    last_booking = max(cluster.bookings.last_id, cluster.last_number)
    cluster.bookings.last_id = cluster.changes.last_booking = last_booking
    cluster.changes.restore_handled = True
    cluster.record(events.LedgerRestored(len(jobs), by))
