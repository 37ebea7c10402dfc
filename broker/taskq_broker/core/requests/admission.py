"""Taking a new job or array in."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from taskq_broker.core import (
    adjusting,
    adopting,
    beginning,
    blocking,
    checks,
    lineage,
    membership,
    time_limits,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.relay_requests import relay_keeps_limit
from taskq_broker.core.requests.visibility import kept_to_visible_gpus
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.selection import unknown_job
from taskq_broker.core.service_checks import ServiceChecks
from taskq_broker.core.steps import Steps, Unfinished, in_lots, step
from taskq_broker.core.time_limits import Limit
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import Demand
from taskq_broker.model.dependencies import Edge
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission, Template
from taskq_protocol.errors import KeyRefused, Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.bounds import check_job
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.requests import Submit, Submitted
from taskq_protocol.messages.specs import ArraySpec, DependencyKind, JobSpec
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.units import format_duration
from taskq_protocol.wire import codec

BULK = 10_000  # edges or submissions; more than these take too long to link in one round
_JOBS_WORTH_A_CHECK = 10
_ENVIRONMENT_BYTES_A_STEP = 16 << 20

Within = Sequence[tuple[DependencyKind, int]]  # dependencies on a batch's entries, by position


class Environment(NamedTuple):
    packed: bytes
    digest: bytes

    @classmethod
    def of(cls, variables: dict[str, str]) -> "Environment":
        packed = codec.pack(variables)
        return cls(packed, blake2b(packed, digest_size=20).digest())


class Prepared(NamedTuple):
    """A submission that has passed every check, and has changed nothing yet."""

    submission: Submission
    environment: Environment
    demands: Counter[Demand]
    prunings: int  # the cluster's count of them, from before its dependencies were looked up
    origin: Origin | None
    wait_for_node: bool


def on_submit(
    cluster: Cluster, caller: Caller, request: Submit
) -> Submitted | Unfinished[Submitted]:
    """Only the last step changes anything, so the reply is committed with the jobs."""

    def steps() -> Steps[Submitted]:
        prepared = yield from prepare(cluster, caller, request, Environment.of(request.environment))
        return (yield from take_in(cluster, caller, [prepared], [()]))[0]

    return step(cluster.pace, steps())


def prepare(
    cluster: Cluster, caller: Caller, request: Submit, environment: Environment
) -> Steps[Prepared]:
    """Others may be admitted between its steps, so it has no number yet."""
    lineage.check_may_submit(cluster, caller, request.origin)
    prunings, parent = cluster.prunings, lineage.calling_job(cluster, caller, request.origin)
    checks.check_spec(request.spec)
    checks.check_environment(environment.packed)
    if array := request.array:
        checks.check_array(array)
    check_job(request.spec, array)
    spec = kept_to_visible_gpus(cluster, caller, request)
    if cluster.settings.projects or spec.project is not None:
        theirs = yield from membership.projects_of(cluster, caller.user)
        spec = membership.with_project(cluster, caller.user, spec, theirs)
    if array:
        checks.check_output(spec, array)
    checks.check_room(cluster, caller, len(array.indices) if array else 1)

    singleton = checks.has_singleton(request.dependencies)
    if array and singleton:  # its tasks all have the same name
        array = replace(array, limit=1)
    relayed = array is not None and relay_keeps_limit(cluster, caller.user, spec, array)
    edges = (
        (yield from checks.edges_for(cluster, request.dependencies)) if request.dependencies else ()
    )
    submission = Submission(
        number=0,
        user=caller.user,
        template=Template(
            spec=spec,
            edges=edges,
            is_array=array is not None,
            limit=array.limit if array and not relayed else None,
            relayed_limit=array.limit if array and relayed else None,
            step=array.step if array else None,
            sweep=array.sweep if array else {},
            vouched_by=caller.vouched_by,
            parent=parent,
            begin=beginning.by_our_clock(cluster, request.begin),
            paired=array.paired if array else (),
            quoting=array.quoting if array else (),
            task_gpus=_task_gpus(spec, array) if array else None,
            singleton=singleton,
            numbered=tuple(sorted(array.indices)) if array and spec.batch else (),
        ),
        environment=environment.digest,
        submitted_at=cluster.now.wall,
    )
    adjusting.confine(cluster, submission)
    limit = time_limits.of_a_new_job(cluster, caller, spec, force=request.force)
    demands = yield from _make_jobs(cluster, submission, array, limit, held=request.hold)
    if edges:
        yield from checks.check_correspondence(cluster, submission, edges)
    for demand in demands:
        checks.check_demand(cluster, spec, demand, wait_for_node=request.wait_for_node)
        if cluster.pace.due(_JOBS_WORTH_A_CHECK):
            yield
    if submission.needs:
        _check_needs(ServiceChecks(cluster), submission, demands, request.wait_for_node)
    return Prepared(
        submission, environment, demands, prunings, request.origin, request.wait_for_node
    )


def take_in(
    cluster: Cluster, caller: Caller, batch: list[Prepared], after: Sequence[Within]
) -> Steps[list[Submitted]]:
    """The last step admits them all. It cannot be split, so those before do what they can."""
    ids = [_next_id(cluster, each.submission) for each in batch]
    jobs: dict[JobId, Job] = {}
    stored: set[bytes] = set()  # ahead of the jobs; a prune may take one that another job had
    edges = unsaved = 0
    for id, (submission, environment, *_), within in zip(ids, batch, after, strict=True):
        _number(submission, id.number, [Edge(kind, ids[target]) for kind, target in within])
        jobs.update((job.id, job) for job in submission.jobs.values())
        edges += len(submission.template.edges)
        if len(batch) > 1 and environment.digest not in stored:
            stored.add(environment.digest)
            cluster.changes.environments[environment.digest] = environment.packed
            unsaved += len(environment.packed)
        size = len(submission.jobs) + len(submission.template.edges)
        if unsaved > _ENVIRONMENT_BYTES_A_STEP or cluster.pace.due(size):
            unsaved = 0
            yield
    _check_still_valid(cluster, caller, batch)
    for _, environment, _, prunings, *_ in batch:
        if environment.digest not in stored or prunings != cluster.prunings:
            cluster.changes.environments[environment.digest] = environment.packed
    cluster.changes.jobs |= jobs
    return [_admit(cluster, caller, each, in_bulk=len(batch) + edges > BULK) for each in batch]


def _next_id(cluster: Cluster, submission: Submission) -> JobId:
    first = cluster.last_number + 1
    cluster.last_number += len(submission.template.numbered) or 1
    return JobId(first)


def _number(submission: Submission, number: int, more_edges: list[Edge]) -> None:
    submission.number = number
    for job in submission.jobs.values():
        job.number = number
    if more_edges:
        edges = tuple(dict.fromkeys([*more_edges, *submission.template.edges]))
        submission.take(replace(submission.template, edges=edges))
    elif submission.spec.service:  # whose demand has its number
        submission.take(submission.template)


def _check_needs(
    services: ServiceChecks, submission: Submission, demands: Counter[Demand], wait_for_node: bool
) -> None:
    services.check_user(submission.user, submission.template.edges, demands, fit=not wait_for_node)


def _check_still_valid(cluster: Cluster, caller: Caller, batch: list[Prepared]) -> None:
    """What other requests can have undone since they were prepared."""
    if is_revoked(cluster, caller):
        raise KeyRefused("this key has been revoked")
    for origin in {each.origin for each in batch}:
        lineage.check_may_submit(cluster, caller, origin)
    checks.check_room(cluster, caller, sum(len(each.submission.jobs) for each in batch))
    own = {each.submission.number: each.submission for each in batch}
    services = ServiceChecks(cluster, own)
    for each in (each for each in batch if each.submission.needs):
        _check_needs(services, each.submission, each.demands, each.wait_for_node)
    doubtful = (each.submission for each in batch if each.prunings != cluster.prunings)
    for number in {edge.target.number for each in doubtful for edge in each.template.edges}:
        if number not in own and not cluster.tally(JobId(number)):
            raise Refused(f"bad dependency: {unknown_job(cluster, JobId(number)).message}")


def _admit(cluster: Cluster, caller: Caller, prepared: Prepared, *, in_bulk: bool) -> Submitted:
    submission = prepared.submission
    for demand, count in prepared.demands.items():
        cluster.scheduler.learn(demand, count)
    changes = cluster.changes
    changes.created[submission.number] = changes.updated[submission.number] = submission
    tasks = len(submission.jobs) if submission.template.is_array else None
    id, first = JobId(submission.number), next(iter(submission.jobs.values()))
    project = submission.spec.project
    cluster.record(events.JobSubmitted(id, submission.user, tasks, first.held, project))
    if first.limit_origin == "granted":
        cluster.record(events.JobAdministered(id, caller.actor, "submit"))
    obstacle = None
    if in_bulk:
        adopting.adopt_unlinked(cluster, submission)
    else:
        adopting.adopt(cluster, submission)
        if submission.unmet and (obstacle := blocking.obstacle(cluster, submission, None)):
            blocking.begin(cluster, blocking.cancel_doomed(cluster, submission))
    return receipt(cluster, submission, obstacle)


def receipt(cluster: Cluster, submission: Submission, obstacle: str | None) -> Submitted:
    relayed = any(cluster.relay(submission.user, name) for name in submission.spec.on)
    has_gpus = bool(cluster.scheduler.fleet.gpus) and not relayed
    return Submitted(
        str(submission.number or ""),
        has_gpus,
        obstacle,
        _note_on(cluster, submission.spec),
        time_limits.note_on_default(cluster, submission.user, submission.spec),
    )


def _note_on(cluster: Cluster, spec: JobSpec) -> str | None:
    if spec.preemptible and (spec.grace or 0) > (most := cluster.config.max_grace):
        return f"if it is preempted, its grace is only {format_duration(most)} (max_grace)"
    return None


def _make_jobs(
    cluster: Cluster, submission: Submission, array: ArraySpec | None, limit: Limit, *, held: bool
) -> Steps[Counter[Demand]]:
    spec, demands = submission.spec, Counter[Demand]()
    for lot in in_lots(enumerate(array.indices if array else [None])):
        for position, task in lot:
            job = submission.jobs[task] = Job(
                task=task,
                variation=array.variations[position] if array and array.variations else None,
                priority=spec.priority,
                time_limit=limit.seconds,
                limit_origin=limit.origin,
                held=held,
            )
            submission.tally.count(job)
            demands[submission.demand_of(job)] += 1
        if cluster.pace.due(len(lot)):
            yield
    return demands


def _task_gpus(spec: JobSpec, array: ArraySpec) -> tuple[float, float] | None:
    """None if they all ask for the same."""
    usual = spec.gpu_fraction or spec.gpus
    asked = {usual if each.gpus is None else each.gpus for each in array.variations or ()}
    return (min(asked), max(asked)) if len(asked) > 1 else None
