"""Deleting old jobs with their logs, snapshots and uploads, a little at a time."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from taskq_broker.core import adjusting
from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.relaying import named_relays, relay_objection
from taskq_broker.scheduler.room.filtering import objection
from taskq_protocol.errors import NotReady
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import Pruned
from taskq_protocol.messages.attempts import DropLogs
from taskq_protocol.wire.sessions import SILENCE_SECONDS

_JOBS_A_STEP = 1000
_EVENTS_A_STEP = 10_000
_NAMES_AN_ORDER = 1000


def prune(
    cluster: Cluster,
    ledger: Ledger,
    seconds: float,
    *,
    owner: str | None = None,
    by: str | None = None,
) -> Pruned:
    """One step. It must have a commit to itself, since it judges by the ledger what is in use."""
    assert not cluster.changes
    pruned, snapshots, jobs, begun = [], [], 0, None
    logs: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    uploaded: list[Submission] = []
    unfinished = _Unfinished(cluster, ledger)
    for number in ledger.prunable(cluster.clock.ago(seconds), owner):
        submission = ledger.submission(number, with_jobs=False)
        assert submission is not None
        copy = submission.spec.snapshot
        if copy and unfinished.need_snapshot_of(submission):
            continue
        if submission.spec.upload and unfinished.work_in_copy_of(submission):
            continue
        # A large array loses its logs and events a lot at a time, and itself goes with the last.
        after = cluster.pruned_up_to.get((number, submission.ended_at))
        lot = ledger.jobs(number, (), after, _JOBS_A_STEP + 1)
        submission.jobs = {job.task: job for job in lot[:_JOBS_A_STEP]}
        for node, name in _own_logs(submission):
            logs[node, submission.user].append(name)
        if len(lot) > _JOBS_A_STEP:
            begun = submission
            break
        pruned.append(number)
        jobs += submission.tally.total
        if copy:
            snapshots.append(submission)
        if submission.spec.upload:
            uploaded.append(submission)
        if jobs >= _JOBS_A_STEP:
            break
    _await_nodes(cluster, cluster.nodes if snapshots or uploaded else {node for node, _ in logs})
    cluster.changes.pruned = pruned
    cluster.pruned_up_to = {
        key: at for key, at in cluster.pruned_up_to.items() if key[0] not in pruned
    }
    if begun:
        cluster.pruned_up_to[begun.number, begun.ended_at] = max(task or 0 for task in begun.jobs)
        cluster.changes.thinned = begun.number, _EVENTS_A_STEP
    for submission in snapshots:
        _drop_snapshot(cluster, submission)
    _drop_uploads(cluster, uploaded)
    for (node, user), names in logs.items():
        for at in range(0, len(names), _NAMES_AN_ORDER):
            cluster.order(node, DropLogs(user=user, names=names[at : at + _NAMES_AN_ORDER]))
    if jobs:
        cluster.record(events.JobsPruned(jobs, by))
    return Pruned(jobs, more=jobs >= _JOBS_A_STEP or begun is not None)


def _await_nodes(cluster: Cluster, names: Iterable[str]) -> None:
    """Files are deleted only by a node that is connected, as none is just after a start."""
    for node in filter(None, map(cluster.nodes.get, names)):
        if not node.connected and cluster.now.monotonic - node.heard_at < SILENCE_SECONDS:
            raise NotReady(f"{node.shown_name}, which has some of the logs, is not connected yet")


def _own_logs(submission: Submission) -> Iterator[tuple[str, str]]:
    """Each one's node and name. The file that --output names is the user's; its copy is ours."""
    for job in submission.jobs.values():
        has_output = submission.spec_of(job).output is not None
        for attempt in job.attempts:
            had_output = has_output if attempt.had_output is None else attempt.had_output
            for each in attempt.placements:
                if log := each.log.copy if each.log and had_output else each.log:
                    yield each.node, os.path.basename(log.path)
                if each.log and each.log.times:
                    yield each.node, each.log.times


class _Unfinished:
    """What unfinished jobs need of the snapshots and uploads of others."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster, self._ledger = cluster, ledger

    def need_snapshot_of(self, ended: Submission) -> bool:
        folder = os.path.dirname(str(ended.spec.snapshot))
        # Its notes tell a job whose snapshot is older which files are outputs.
        oldest = self._oldest_snapshots.get(_project(ended))
        if oldest and ended.started_at and _came_before_the_end(oldest, ended):
            return True
        # A job that it submitted has its hook, or works in its copy.
        name = os.path.basename(folder).encode(errors="surrogateescape")
        return any(cwd.startswith(f"{folder}/") for cwd in self._folders) or any(
            name in variables for variables in self._environments
        )

    def work_in_copy_of(self, ended: Submission) -> bool:
        """As one does that it submitted."""
        assert ended.spec.upload is not None
        return ended.spec.upload.name(str(ended.number)) in self._folder_names

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for folder in self._folders for name in folder.split("/")}

    @cached_property
    def _live(self) -> list[Submission]:
        return [each for each in self._cluster.submissions.values() if each.live]

    @cached_property
    def _folders(self) -> set[str]:
        return {each.spec.cwd for each in self._live}

    @cached_property
    def _environments(self) -> list[bytes]:
        digests = {each.environment for each in self._live if not each.spec.snapshot}
        return [self._ledger.environment(digest) or b"" for digest in digests]

    @cached_property
    def _oldest_snapshots(self) -> dict[tuple[str, str], Submission]:
        newest_first = sorted(self._live, key=lambda each: -each.number)
        return {_project(each): each for each in newest_first if each.spec.snapshot}


def _came_before_the_end(submission: Submission, of: Submission) -> bool:
    """Numbers tell the order even where the clock has jumped."""
    return submission.number < of.number or submission.submitted_at <= (of.ended_at or 0)


def _project(submission: Submission) -> tuple[str, str]:
    return submission.user, str(submission.spec.snapshot).rsplit("/", 3)[0]


def _drop_uploads(cluster: Cluster, submissions: list[Submission]) -> None:
    """From every node, since one that handed an attempt back may have a copy too."""
    copies: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    machines = [name for name, node in cluster.nodes.items() if not node.relay]
    for each in submissions:
        assert each.spec.upload is not None
        cluster.changes.released_uploads.append(each.spec.upload.token)
        relays = filter(None, (cluster.relay(each.user, name) for name in each.spec.on))
        attempts = (attempt for job in each.jobs.values() for attempt in job.attempts)
        ran_on = (it.node for attempt in attempts for it in attempt.placements)
        for node in {*machines, *ran_on, *(relay.name for relay in relays)}:
            copies[node, each.user].append(each.spec.upload.name(str(each.number)))
    for (node, user), names in copies.items():
        cluster.order(node, DropLogs(user=user, copies=names))


def _drop_snapshot(cluster: Cluster, submission: Submission) -> None:
    """On a node where it ran, or else on one where it could have. A relay's host stands for it."""
    adjusting.confine(cluster, submission)
    jobs = list(submission.jobs.values())
    ran_on = {each.node for job in jobs for attempt in job.attempts for each in attempt.placements}
    demand = submission.demand_of(jobs[0])
    nodes = [node for node in cluster.nodes.values() if not objection(demand, node)]
    nodes += [each for each in named_relays(cluster, demand) if not relay_objection(demand, each)]
    connected = (node for node in nodes if node.connected)
    if node := max(connected, key=lambda node: node.name in ran_on, default=None):
        cluster.order(node.host, DropLogs(user=submission.user, snapshot=submission.spec.snapshot))
