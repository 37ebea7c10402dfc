"""The life of a service: ready, lost, left by its last user, or in a deadlock."""

from math import inf

from taskq_broker.core import adjusting, stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import conclude, first_failure
from taskq_broker.core.service_wording import out_of_reach, what_became_of
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.nodes import Node
from taskq_broker.model.submissions import Submission
from taskq_protocol.messages import events
from taskq_protocol.messages.attempts import Probed
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.ids import JobId

# A user often notices that its service has died before the service's keeper has seen it out.
_DOUBT_SECONDS = 3.0
_DOUBT_OUT_OF_REACH_SECONDS = 600.0  # time for the service's node to restart
_LOOK_SECONDS = 5.0


def on_probed(cluster: Cluster, node: Node, news: Probed) -> None:
    if not (tenant := node.tenants.get(news.key)):
        return
    _, job, attempt = tenant
    if not (job and attempt and attempt.service_port) or attempt.endpoint:
        return
    if attempt is not job.attempt or attempt.placements[0].node != node.name:
        return
    if news.endpoint:
        with cluster.editing(job):
            attempt.endpoint = news.endpoint
        cluster.record(events.ServiceReady(job.id, len(job.attempts)))
    elif news.problem:
        cluster.services.words[news.key] = news.problem


def settle(cluster: Cluster) -> None:
    """Before each pass."""
    services = cluster.services
    if not (services.changed or services.unfinished or services.failed_at):
        return
    _take_changes(cluster)
    _judge_failures(cluster)
    _retire_the_idle(cluster)
    if services.next_look <= cluster.now.monotonic:
        _end_a_deadlock(cluster)
    _take_changes(cluster)


def _take_changes(cluster: Cluster) -> None:
    services, scheduler = cluster.services, cluster.scheduler
    has_moved = False
    while services.changed:
        _, submission = services.changed.popitem()
        if submission.spec.service:
            has_moved = True
            _follow_service(cluster, submission.jobs[None])
        _follow_user(cluster, submission)
        if scheduler.deadlocks.follow(submission) or submission.spec.service:
            services.next_look = cluster.now.monotonic
            scheduler.reconsider()
    if has_moved:
        _stop_the_bereft(cluster)


def _follow_service(cluster: Cluster, job: Job) -> None:
    services, number = cluster.services, job.number
    cluster.graph.moved.append(JobId(number))
    if job.ended:
        services.unfinished.pop(number, None)
        services.idle_since.pop(number, None)
    else:
        services.unfinished[number] = job
        _follow_use(cluster, number)
    for attempt in job.attempts[-2:]:
        if attempt.outcome or attempt.endpoint:
            services.words.pop(attempt.key, None)
    for user in services.users.get(number, ()):
        if (submission := cluster.submissions.get(user)) and not job.ended:
            _confine(cluster, submission)


def _follow_user(cluster: Cluster, submission: Submission) -> None:
    services, number = cluster.services, submission.number
    needs = submission.needs if submission.tally.unfinished else ()
    for service in {*submission.counted_by, *needs}:
        users = services.users.setdefault(service, set())
        (users.add if service in needs else users.discard)(number)
        if not users:
            del services.users[service]
        _follow_use(cluster, service)
    submission.counted_by = needs
    if submission.tally.unfinished:
        _spread_keeping(cluster, submission)
        _confine(cluster, submission)


def _follow_use(cluster: Cluster, number: int) -> None:
    services = cluster.services
    if not (job := services.job(number)):
        return
    if number in services.users:
        services.idle_since.pop(number, None)
        if not job.had_users:
            with cluster.editing(job):
                job.had_users = True
    elif job.had_users:
        services.idle_since.setdefault(number, cluster.now.monotonic)
    else:  # it has begun afresh
        services.idle_since.pop(number, None)


def _spread_keeping(cluster: Cluster, user: Submission) -> None:
    """A service's end waits for its users, and so for all that they wait for.

    If that is the end of another service, it waits for that one's users too.
    """
    needs, find = cluster.services.with_theirs(user.needs), cluster.submissions.get
    kept = user.keeps.union(needs, *(each.users_keep for each in filter(None, map(find, needs))))
    reached = [(user, False)] if kept else []
    for submission, by_its_end in reached:
        if by_its_end and submission.spec.service and not kept <= submission.users_keep:
            submission.users_keep |= kept
            users = map(find, cluster.services.users.get(submission.number, ()))
            reached += ((each, True) for each in users if each)
        keeps = (submission.keeps | kept) - {submission.number}
        if keeps != submission.keeps:
            adjusting.regroup(cluster, submission, keeps, submission.circumstances.beside)
        elif submission is not user or len(reached) > 1:
            continue
        for edge in submission.template.edges:
            if (above := find(edge.target.number)) and above.tally.unfinished:
                reached.append((above, edge.awaits_an_end))


def _confine(cluster: Cluster, user: Submission) -> None:
    """To the node of a service that listens only on loopback."""
    beside = cluster.services.confinement(user.needs)
    if beside != user.circumstances.beside:
        adjusting.regroup(cluster, user, user.keeps, beside)
    shut_out: dict[int, bool] = {}
    for job in [job for job in user.jobs.values() if job.waiting] if beside else ():
        demand = user.unbarred_demand_of(job)
        if id(demand) not in shut_out or job.unfit_nodes or user.circumstances.bars:
            shut_out[id(demand)] = cluster.scheduler.deadlocks.is_shut_out(demand)
        if shut_out[id(demand)]:
            cluster.finish(job, "cancelled", EndReason.DEPENDENCY, out_of_reach(beside))


def _stop_the_bereft(cluster: Cluster) -> None:
    services = cluster.services
    for job in list(services.in_use.values()):
        if not (attempt := job.attempt) or not attempt.services or attempt.service_lost:
            continue
        for number, used in attempt.services.items():
            if (serving := services.serving(number)) is None or serving.key != used.key:
                with cluster.editing(job):
                    attempt.service_lost = what_became_of(cluster, number, used.key)
                stopping.stop(cluster, attempt)
                break
        if all(each.released for each in attempt.placements):  # as it was left by a restart, too
            services.failed_at.setdefault(job.id, cluster.now.monotonic)


def _judge_failures(cluster: Cluster) -> None:
    services, now = cluster.services, cluster.now
    for id, since in list(services.failed_at.items()):
        job = services.in_use.get(id)
        attempt = job.attempt if job else None
        failure = attempt and first_failure(attempt)
        if job and attempt and failure:
            waited = now.monotonic - since
            if waited < _doubt(cluster, attempt) and not (attempt.service_lost or job.cancelled_by):
                continue
            conclude(cluster, job, failure, max(now.wall - waited, attempt.dispatched_at))
        del services.failed_at[id]


def _doubt(cluster: Cluster, user: Attempt) -> float:
    services = filter(None, map(cluster.services.serving, user.services or ()))
    in_reach = all(cluster.nodes[each.placements[0].node].connected for each in services)
    return _DOUBT_SECONDS if in_reach else _DOUBT_OUT_OF_REACH_SECONDS


def _retire_the_idle(cluster: Cluster) -> None:
    services = cluster.services
    for number, since in list(services.idle_since.items()):
        job = services.unfinished[number]
        if cluster.now.monotonic < since + services.linger or job.stopping:
            continue
        if job.waiting and job.started:
            cluster.finish(job, "succeeded", None, None)
        elif job.waiting:
            why = "its users all ended before it started"
            cluster.finish(job, "cancelled", EndReason.DEPENDENCY, why)
        elif attempt := job.attempt:
            stopping.retire(cluster, job, attempt)


def _end_a_deadlock(cluster: Cluster) -> None:
    """A service gives way as a preemptible job does, once none of its users is running."""
    services = cluster.services
    if services.next_survey <= cluster.now.monotonic:
        services.next_survey = cluster.now.monotonic + _LOOK_SECONDS
        cluster.scheduler.deadlocks.follow_all()
    ways = cluster.scheduler.deadlocks.ways_out()
    services.next_look = cluster.now.monotonic + _LOOK_SECONDS if services.users else inf
    if cluster.scheduler.plan.withheld:  # the job that it waited for may have been held
        cluster.scheduler.reconsider()
    for number, stuck in ways:
        users = (cluster.submissions[user] for user in services.users[number])
        if not any(user.placements_held and not user.spec.service for user in users):
            job, stuck_job = services.unfinished[number], JobId(stuck)
            assert job.attempt is not None
            stopping.give_way(cluster, job, job.attempt, stuck_job)
            return
