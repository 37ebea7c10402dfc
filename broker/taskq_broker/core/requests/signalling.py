"""`scancel --signal`. A signal is stored with its attempt, so that it outlives a restart."""

from taskq_broker.core import blocking
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import apply, choose, require, state_of
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_protocol.messages import events
from taskq_protocol.messages.attempts import SendSignal
from taskq_protocol.messages.requests import Changed, SignalJobs

_SIGNALS_KEPT = 16


@blocking.in_steps
def on_signal(cluster: Cluster, caller: Caller, request: SignalJobs) -> Steps[Changed]:
    def signal(job: Job) -> str | None:
        if not cluster.spec_of(job).batch:
            return "is not a batch job"
        if job.state != "running" or not (attempt := job.attempt):
            return state_of(job) if job.ended else "is pending"
        # By the clock too, since a backup has forgotten the latest.
        serial = max([int(cluster.now.wall * 1000), *(it.serial + 1 for it in attempt.signals)])
        order = SendSignal(attempt.key, serial, request.signal)
        with cluster.editing(job):
            attempt.signals = (*attempt.signals, order)[-_SIGNALS_KEPT:]
        cluster.record(events.JobSignalled(job.id, caller.actor, request.signal.signal))
        cluster.order(attempt.placements[0].node, order)
        return None

    chosen = yield from choose(cluster, caller, request)
    audit = Audit(cluster, caller, "signal").among(chosen)
    return require((yield from apply(cluster, chosen, audit.of(signal))))
