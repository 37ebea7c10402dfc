"""Giving a submission other dependencies, which must not make a cycle."""

from collections.abc import Collection

from msgspec.structs import replace

from taskq_broker.core import adopting, checks
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.model.dependencies import TOO_EARLY, Edge, Verdict, describe_failure
from taskq_broker.model.submissions import Submission
from taskq_broker.model.tally import Tally
from taskq_protocol.errors import Refused
from taskq_protocol.messages.specs import DependencyKind
from taskq_protocol.values.ids import JobId

_CYCLE_NAMED = 8


def refuse_cycle(
    cluster: Cluster, numbers: Collection[int], edges: Collection[Edge]
) -> Steps[None]:
    """Jobs that have ended count too, since they may be retried. An array counts as one job."""
    waited_for_by: dict[int, int | None] = dict.fromkeys(edge.target.number for edge in edges)
    reached = list(waited_for_by)
    for number in reached:
        if number in numbers:
            raise _cycle(number, waited_for_by)
        submission = cluster.look_up(number)
        above = submission.template.edges if submission else ()
        for target in (edge.target.number for edge in above):
            if target not in waited_for_by:
                waited_for_by[target] = number
                reached.append(target)
        if cluster.pace.due(1 + len(above)):
            yield


def _cycle(number: int, waited_for_by: dict[int, int | None]) -> Refused:
    way = [number]
    while (follower := waited_for_by[way[-1]]) is not None:
        way.append(follower)
    names = [str(each) for each in (number, *reversed(way))]
    if len(names) > _CYCLE_NAMED:
        names[_CYCLE_NAMED - 2 : -1] = ["..."]
    return Refused(
        f"job {number} would wait for itself: {' after '.join(names)}",
        f"see `taskq graph {number}`",
    )


def refuse_hopeless(cluster: Cluster, edges: Collection[Edge]) -> Steps[None]:
    """A submit would take such a job and cancel it. Here there is a job to lose."""
    best = Verdict.of_any([Verdict.NEVER, *(cluster.verdict(it) for it in edges if it.alternative)])
    for edge in edges:
        verdict = best if edge.alternative else cluster.verdict(edge)
        if not edge.is_for_each_task and verdict is Verdict.NEVER:
            why = describe_failure(edge, cluster.tally(edge.target) or Tally())
            raise Refused(f"the job could never start: {why}", "name another, or retry that first")
        if cluster.pace.due():
            yield


def replaced_edges(
    submission: Submission, kinds: Collection[DependencyKind], new: Collection[Edge]
) -> tuple[Edge, ...]:
    kept = (edge for edge in submission.template.edges if edge.kind not in kinds)
    edges = tuple(dict.fromkeys([*kept, *new]))
    checks.check_dependency_count(len(edges))
    checks.check_alternatives(edges)
    return edges


def rewire(
    cluster: Cluster, submission: Submission, edges: tuple[Edge, ...], *, singleton: bool
) -> None:
    """The edges of an `aftercorr` are linked later, in steps."""
    with cluster.scheduler.backlog.without(submission, submission.jobs.values()):
        for edge in submission.edges():
            cluster.graph.unlink(submission.number, edge)
        submission.unmet = {None: {TOO_EARLY: None}} if submission.template.begin else {}
        cluster.revise(submission, replace(submission.template, edges=edges, singleton=singleton))
        if singleton:
            cluster.namesakes.changed.add((submission.user, submission.spec.name))
        adopting.link(cluster, submission, edges)
    # One of them may have failed since it was checked.
    unmet = (edge.target for edge in submission.unmet_for(None) if edge.target in cluster.graph)
    cluster.graph.moved += dict[JobId, None].fromkeys(unmet)
    cluster.scheduler.needs_pass = True
