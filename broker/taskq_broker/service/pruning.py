"""Deleting old jobs and their logs, a little at a time."""

import os
from collections import defaultdict

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.store import Ledger
from taskq_protocol.administration import Pruned
from taskq_protocol.attempts import DropLogs

_JOBS_A_STEP = 1000
_NAMES_AN_ORDER = 1000


def prune(cluster: Cluster, ledger: Ledger, seconds: float, user: str | None) -> Pruned:
    """One step. It runs after a commit, so the ledger knows all that unfinished jobs refer to."""
    numbers, jobs = [], 0
    logs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for number in ledger.prunable(cluster.now.wall - seconds, user, _JOBS_A_STEP):
        submission = ledger.submission(number, with_jobs=True)
        assert submission is not None
        numbers.append(number)
        jobs += submission.tally.total
        attempts = (attempt for job in submission.jobs.values() for attempt in job.attempts)
        for placement in (each for attempt in attempts for each in attempt.placements):
            if placement.log and not submission.spec.output:
                logs[placement.node, submission.user].append(os.path.basename(placement.log.path))
        if jobs >= _JOBS_A_STEP:
            break
    ledger.delete(numbers)
    for (node, owner), names in logs.items():
        for at in range(0, len(names), _NAMES_AN_ORDER):
            cluster.order(node, DropLogs(user=owner, names=names[at : at + _NAMES_AN_ORDER]))
    return Pruned(jobs, more=jobs >= _JOBS_A_STEP)
