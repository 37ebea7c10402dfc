"""Keeping jobs off a GPU on which they fail at once, though its driver calls it well.

On a suspicion, only the work that failed is kept off it, so a broken job harms no one else.
With proof, it is set aside for all. Either way it is tried again after a while.
"""

from taskq_broker.core import adjusting
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.jobs import Job, Placement
from taskq_broker.model.nodes import Node
from taskq_broker.model.suspects import QUICK_SECONDS, GpuId, Suspect, Work
from taskq_protocol.messages.attempts import Ended
from taskq_protocol.messages.events import GpuChanged
from taskq_protocol.messages.reasons import EndReason

_BARRED_SECONDS = 60.0
_SET_ASIDE_SECONDS = 600.0
_LONGEST_SECONDS = 3600.0
_ATTEMPTS_RECALLED = 4
_SET_ASIDE = "unhealthy: jobs fail on it at once, and run on other GPUs"


def weigh(cluster: Cluster, job: Job, placement: Placement, news: Ended) -> None:
    """Learns from the end of a placement with GPUs, which has yet to be vacated."""
    if news.duration is None:
        return
    suspects, node = cluster.suspects, placement.node
    own = [GpuId(node, uuid) for uuid in placement.allocation.gpus]
    if news.outcome.reason is None or news.outcome.warned or news.duration > QUICK_SECONDS:
        suspects.note_good_run(node, news.key)
        for gpu in own:
            acquit(cluster, gpu)
        accused = [gpu for gpu in _gpus_tried(job) if not _is_on_trial(cluster, gpu)]
    elif news.outcome.reason in (EndReason.EXIT, EndReason.SIGNAL):
        suspects.note_failure(node, news.key)
        accused = own
        for gpu in own:  # it was let through as a later job, so a bar on its work begins anew
            if suspect := suspects.closed.get(gpu):
                others = suspect.barred - {cluster.submissions[job.number].work}
                _rule(cluster, gpu, suspect, others, set_aside=suspect.set_aside)
    else:
        return
    for gpu in dict.fromkeys([*accused, *suspects.closed]):
        if suspect := suspects.by_gpu.get(gpu):
            barred, proved = suspects.works_to_bar(suspect), suspects.is_proved_sick(suspect)
            _rule(cluster, gpu, suspect, barred, set_aside=proved)


def acquit(cluster: Cluster, gpu: GpuId) -> None:
    if suspect := cluster.suspects.by_gpu.pop(gpu, None):
        _rule(cluster, gpu, suspect, set(), set_aside=False)


def try_again(cluster: Cluster) -> None:
    """Opens each GPU whose time is up. Its strikes stay, so one more failure closes it."""
    for gpu, suspect in list(cluster.suspects.closed.items()):
        if cluster.now.monotonic >= suspect.until:
            suspect.trials += 1
            _rule(cluster, gpu, suspect, set(), set_aside=False)


def _gpus_tried(job: Job) -> list[GpuId]:
    latest = job.attempts[-_ATTEMPTS_RECALLED:]
    placements = (each for attempt in latest for each in attempt.placements)
    return [GpuId(each.node, uuid) for each in placements for uuid in each.allocation.gpus]


def _is_on_trial(cluster: Cluster, gpu: GpuId) -> bool:
    suspect = cluster.suspects.by_gpu.get(gpu)
    return bool(suspect and suspect.trials)


def _rule(
    cluster: Cluster, gpu: GpuId, suspect: Suspect, barred: set[Work], *, set_aside: bool
) -> None:
    changed, now = barred ^ suspect.barred, cluster.now.monotonic
    if barred - suspect.barred or (set_aside and not suspect.set_aside):
        seconds = _SET_ASIDE_SECONDS if set_aside else _BARRED_SECONDS
        suspect.until = now + min(seconds * 2 ** min(suspect.trials, 8), _LONGEST_SECONDS)
        suspect.since = now
    if set_aside != suspect.set_aside and (node := cluster.nodes.get(gpu.node)):
        _set_aside(cluster, node, gpu.uuid, _SET_ASIDE if set_aside else None)
    suspect.barred, suspect.set_aside = barred, set_aside
    if barred or set_aside:
        cluster.suspects.closed[gpu] = suspect
    else:
        cluster.suspects.closed.pop(gpu, None)
    for submission in cluster.submissions.values() if changed else ():
        if submission.work in changed:
            adjusting.bar_anew(cluster, submission)


def _set_aside(cluster: Cluster, node: Node, uuid: str, why: str | None) -> None:
    if why:
        node.set_aside[uuid] = why
    else:
        node.set_aside.pop(uuid, None)
    cluster.scheduler.node_changed(node.name)
    for gpu in (each for each in node.report.gpus if each.uuid == uuid):
        cluster.record(GpuChanged(node.name, uuid, gpu.label, "unhealthy" if why else "free", why))
