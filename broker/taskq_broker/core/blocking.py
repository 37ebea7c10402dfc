"""Holding jobs back for their dependencies, and letting them go or cancelling them.

A long cascade takes several rounds. A job that it has yet to reach only waits a little longer,
and after a restart the rest is worked out again.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.service_wording import what_became_of
from taskq_broker.core.steps import Steps, Unfinished, step
from taskq_broker.model.dependencies import UNLINKED, Edge, Standing, Verdict, describe_failure
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.model.tally import Tally
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.ids import JobId

T = TypeVar("T")
P = ParamSpec("P")


def settle(cluster: Cluster) -> None:
    """Passes changes down the dependency graph, and leaves what is long for later rounds."""
    if cluster.graph.has_news:
        begin(cluster, consequences(cluster))


def begin(cluster: Cluster, cascade: Steps[object]) -> None:
    if isinstance(step(cluster.pace, cascade), Unfinished):
        cluster.cascades.append(cascade)


def go_on(cluster: Cluster) -> None:
    """The cascades that are left over take turns."""
    settle(cluster)
    while cluster.cascades:
        begin(cluster, cluster.cascades.popleft())
        if cluster.pace.is_late:
            return


def in_steps(
    rule: Callable[Concatenate[Cluster, P], Steps[T]],
) -> Callable[Concatenate[Cluster, P], T | Unfinished[T]]:
    """Makes a command of a rule. Its result comes once all that follows from it is done too."""

    def with_consequences(cluster: Cluster, steps: Steps[T]) -> Steps[T]:
        while isinstance(result := step(cluster.pace, steps), Unfinished):
            yield from consequences(cluster)
            yield
        yield from consequences(cluster)
        return result

    @wraps(rule)
    def command(cluster: Cluster, /, *args: P.args, **kwargs: P.kwargs) -> T | Unfinished[T]:
        return step(cluster.pace, with_consequences(cluster, rule(cluster, *args, **kwargs)))

    return command


def consequences(cluster: Cluster) -> Steps[None]:
    """Of the graph's news. Each cascade has its own queue, so a short one waits for no other."""
    queue: deque[JobId | int] = deque(cluster.graph.take_news())
    while queue:
        news = queue.popleft()
        steps = _spread(cluster, news) if isinstance(news, JobId) else _link(cluster, news)
        for _ in steps:
            queue += cluster.graph.take_news()
            yield
        queue += cluster.graph.take_news()
        if queue and cluster.pace.due():
            yield


def obstacle(cluster: Cluster, submission: Submission, task: int | None) -> str | None:
    """Why the dependencies of a task, or those that all share, can no longer be met."""
    return obstacle_among(cluster, submission.unmet_for(task))


def obstacle_among(cluster: Cluster, edges: Iterable[Edge]) -> str | None:
    edge = _failed_edge(cluster, edges)
    return _why(cluster, edge) if edge else None


def cancel_if_doomed(cluster: Cluster, submission: Submission, job: Job) -> bool:
    edges = (it for it in submission.unmet_for(job.task) if it.kind == "needs" or not job.started)
    edge = _failed_edge(cluster, edges) if submission.blocks(job) else None
    if edge:
        why, unneeded = _why(cluster, edge), _makes_needless(cluster, edge)
        cluster.finish(job, "cancelled", EndReason.DEPENDENCY, why, unneeded=unneeded)
    return edge is not None


def cancel_doomed(cluster: Cluster, submission: Submission) -> Steps[None]:
    """If a dependency that all its tasks share can no longer be met."""
    if edge := _failed_edge(cluster, submission.unmet_for(None)):
        yield from _cancel_blocked(cluster, submission, edge)


def dependents(cluster: Cluster, number: int) -> set[int]:
    """The submissions, finished or not, that depend on this one or on a task of it."""
    unsaved = {
        submission.number
        for submission in cluster.changes.linked
        if any(edge.target.number == number for edge in submission.template.edges)
    }
    return unsaved.union(cluster.archive.dependents(number))


def _spread(cluster: Cluster, target: JobId) -> Steps[None]:
    standing = None
    for number, edge in list(cluster.graph.dependents(target)):
        if standing is None:
            if (tally := cluster.tally(target)) is None:  # pruned, so no one waits for it
                return
            standing = Standing.of(tally)
        dependent = cluster.submissions.get(number)
        if dependent and (number, edge) in cluster.graph.dependents(target):  # or it was updated
            if edge.kind == "needs" or edge.alternative:
                verdict = cluster.verdict_for(dependent, edge)
            else:
                verdict = standing.verdict(edge.kind)
            _follow_verdict(cluster, dependent, edge, verdict)
            if verdict is Verdict.NEVER and dependent.tally.pending:
                yield from _cancel_blocked(cluster, dependent, edge)
                standing = None
        if cluster.pace.due(len(dependent.held_back_by(edge.task)) if dependent else 1):
            yield
            standing = None


def _link(cluster: Cluster, number: int) -> Steps[None]:
    """Enters the edges that were left for later. Until then, the whole submission is held back."""
    if not (submission := cluster.submissions.get(number)):
        return
    linking = submission.template.edges
    with cluster.keeping(submission):
        for whole in [edge for edge in submission.unmet_for(None) if edge.is_for_each_task]:
            edges: Iterable[Edge] = (
                submission.edges()
                if whole == UNLINKED
                else (Edge(whole.kind, JobId(whole.target.number, n), n) for n in submission.jobs)
            )
            for edge in edges:
                if submission.template.edges is not linking:  # an update has begun anew
                    return
                cluster.graph.link(number, [edge])
                verdict = cluster.verdict_for(submission, edge)
                _follow_verdict(cluster, submission, edge, verdict)
                if verdict is Verdict.NEVER and submission.tally.pending:
                    yield from _cancel_blocked(cluster, submission, edge)
                if cluster.pace.due():
                    yield
            if submission.template.edges is not linking:
                return
            set_met(cluster, submission, whole, True)
            if cluster.pace.due(len(submission.jobs)):
                yield


def _follow_verdict(cluster: Cluster, submission: Submission, edge: Edge, verdict: Verdict) -> None:
    for each in submission.alternatives if edge.alternative else [edge]:
        set_met(cluster, submission, each, verdict is Verdict.MET)


def _failed_edge(cluster: Cluster, edges: Iterable[Edge]) -> Edge | None:
    alternatives = []
    for edge in edges:
        if edge.alternative:
            alternatives.append(edge)
        elif not edge.is_for_each_task and cluster.verdict(edge) is Verdict.NEVER:
            return edge
    if alternatives and Verdict.of_any(map(cluster.verdict, alternatives)) is Verdict.NEVER:
        return alternatives[0]
    return None


def _why(cluster: Cluster, edge: Edge) -> str:
    if edge.kind == "needs":
        return what_became_of(cluster, edge.target.number)
    return describe_failure(edge, cluster.tally(edge.target) or Tally())


def _makes_needless(cluster: Cluster, edge: Edge) -> bool:
    """Whether this hopeless edge is an alert's, or leads to an alert that was not needed."""
    if edge.alternative:
        return False
    target, tally = edge.target, cluster.tally(edge.target)
    if edge.kind in ("afternotok", "needs") or not tally or tally.failed:
        return edge.kind == "afternotok"
    if submission := cluster.submissions.get(target.number):
        job = submission.jobs.get(target.task) or next(iter(submission.jobs.values()))
    else:
        job = cluster.archive.job(target) or cluster.archive.jobs(target.number, (), None, 1)[0]
    return job.unneeded


def _cancel_blocked(cluster: Cluster, submission: Submission, edge: Edge) -> Steps[None]:
    why, unneeded = _why(cluster, edge), _makes_needless(cluster, edge)
    with cluster.keeping(submission):
        for job in submission.held_back_by(edge.task):
            if job.waiting and (edge.kind == "needs" or not job.started):
                cluster.finish(job, "cancelled", EndReason.DEPENDENCY, why, unneeded=unneeded)
            if cluster.pace.due():
                yield
                is_its_own = edge in submission.unmet.get(edge.task, ())
                if not is_its_own or cluster.verdict_for(submission, edge) is not Verdict.NEVER:
                    return  # it has been updated, or the other job retried


def set_met(cluster: Cluster, submission: Submission, edge: Edge, met: bool) -> None:
    unmet = submission.unmet.get(edge.task, {})
    if met != (edge in unmet):
        return
    is_decisive = len(unmet) == met or edge.kind == "needs"
    jobs = submission.held_back_by(edge.task) if is_decisive else ()
    cluster.scheduler.backlog.leave_all(submission, jobs)
    if met:
        del unmet[edge]
        if not unmet:
            del submission.unmet[edge.task]
    else:
        submission.unmet.setdefault(edge.task, {})[edge] = None
    cluster.scheduler.backlog.enter_all(submission, jobs)
    cluster.scheduler.needs_pass = True
