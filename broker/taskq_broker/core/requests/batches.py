"""Taking many jobs in at once: all of them, or none."""

from functools import cache

from taskq_broker.core import checks
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests import admission
from taskq_broker.core.requests.admission import Environment
from taskq_broker.core.steps import Steps, Unfinished, step
from taskq_broker.model.callers import Caller
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.requests import SubmitMany, SubmittedMany
from taskq_protocol.values.units import format_size


def on_submit_many(
    cluster: Cluster, caller: Caller, request: SubmitMany
) -> SubmittedMany | Unfinished[SubmittedMany]:
    return step(cluster.pace, _submit_many(cluster, caller, request))


def _submit_many(cluster: Cluster, caller: Caller, request: SubmitMany) -> Steps[SubmittedMany]:
    arrays = (entry.submit.array for entry in request.entries)
    count = sum(len(array.indices) if array else 1 for array in arrays)
    if count > limits.JOBS_A_REQUEST or len(request.entries) > limits.SUBMISSIONS_A_REQUEST:
        raise Refused(
            f"the request holds too many jobs; the limit is {limits.SUBMISSIONS_A_REQUEST:,}, "
            f"with {limits.JOBS_A_REQUEST:,} tasks",
            "submit it in parts",
        )
    checks.check_room(cluster, caller, count)
    if not request.entries:
        return SubmittedMany([])
    stored = 0

    @cache
    def environment(index: int, additions: tuple[tuple[str, str], ...]) -> Environment:
        nonlocal stored
        if index >= len(request.environments):
            raise Refused("it names an environment that was not sent")
        made = Environment.of(request.environments[index] | dict(additions))
        stored += len(made.packed)
        if stored > limits.ENVIRONMENTS_BYTES:
            most = format_size(limits.ENVIRONMENTS_BYTES)
            raise Refused(
                f"the environments are too large together; the limit is {most}",
                "submit the jobs in parts",
            )
        return made

    prepared: list[admission.Prepared] = []
    edges = 0
    for position, entry in enumerate(request.entries):
        try:
            if any(target >= position for _, target in entry.after):
                raise Refused("a job can depend only on earlier ones")
            if any(kind == "aftercorr" for kind, _ in entry.after):
                raise Refused("aftercorr takes an array that has been submitted")
            if any(kind == "singleton" for kind, _ in entry.after):
                raise Refused("singleton names no job")
            variables = environment(entry.environment, tuple(entry.submit.environment.items()))
            ready = yield from admission.prepare(cluster, caller, entry.submit, variables)
            count = len(set(entry.after)) + len(ready.submission.template.edges)
            checks.check_dependency_count(count)
        except (Refused, InvalidInput) as error:
            raise type(error)(f"jobs[{position}]: {error.message}", error.hint) from None
        prepared.append(ready)
        edges += count
        if edges > limits.DEPENDENCIES_A_REQUEST:
            raise Refused(
                "the request holds too many dependencies; "
                f"the limit is {limits.DEPENDENCIES_A_REQUEST:,}",
                "submit it in parts",
            )

    after = [entry.after for entry in request.entries]
    return SubmittedMany((yield from admission.take_in(cluster, caller, prepared, after)))
