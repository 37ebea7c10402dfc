"""What a job must pass to be queued, whether it is new or has been changed."""

from collections.abc import Iterable, Sequence

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.node_wording import driver_awaited
from taskq_broker.core.relay_requests import check_relays
from taskq_broker.core.requeueing import check_time_limit
from taskq_broker.core.selection import select
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import Demand
from taskq_broker.model.dependencies import Edge
from taskq_broker.model.returning import why_confined
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.allowance_wording import never_allowed
from taskq_broker.scheduler.reasons.refusing import impossibility
from taskq_broker.scheduler.relaying import named_relays
from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.bounds import script_sizes
from taskq_protocol.messages.specs import ArraySpec, Dependency, JobSpec
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.placeholders import placeholders
from taskq_protocol.values.units import format_size
from taskq_protocol.wire import codec


def check_demand(
    cluster: Cluster, spec: JobSpec, demand: Demand, *, wait_for_node: bool = False
) -> None:
    check_relays(cluster, spec, demand)
    relayed = bool(named_relays(cluster, demand))
    check_time_limit(spec, demand, relayed=relayed)
    check_allowed(cluster, demand)
    if not wait_for_node:
        _check_possible(cluster, spec, demand)


def edges_for(cluster: Cluster, dependencies: Sequence[Dependency]) -> Steps[tuple[Edge, ...]]:
    check_dependency_count(len(dependencies))
    edges: dict[Edge, None] = {}
    for kind, is_alternative in dict.fromkeys((it.kind, it.alternative) for it in dependencies):
        if is_alternative and kind in ("aftercorr", "needs", "singleton"):
            raise Refused(f"{kind} cannot be one of the alternatives that `?` joins")
        if kind == "singleton":
            continue
        ids = (it.id for it in dependencies if (it.kind, it.alternative) == (kind, is_alternative))
        try:
            targets = yield from select(cluster, ids)
        except Refused as error:
            raise Refused(f"bad dependency: {error.message}", error.hint) from None
        edges.update((Edge(kind, target, None, is_alternative), None) for target in targets)
        check_dependency_count(len(edges))
    check_alternatives(edges)
    return tuple(edges)


def has_singleton(dependencies: Sequence[Dependency]) -> bool:
    return any(each.kind == "singleton" for each in dependencies)


def check_alternatives(edges: Iterable[Edge]) -> None:
    if sum(edge.alternative for edge in edges) > limits.ALTERNATIVES_A_JOB:
        raise Refused(f"`?` may join at most {limits.ALTERNATIVES_A_JOB} dependencies")


def check_dependency_count(count: int) -> None:
    if count > limits.DEPENDENCIES_A_JOB:
        raise Refused(
            f"a job may have at most {limits.DEPENDENCIES_A_JOB:,} dependencies",
            "depend on a whole array instead",
        )


def check_spec(spec: JobSpec) -> None:
    scripts = sum(script_sizes(spec))  # they have a limit of their own
    if len(codec.pack(spec)) - scripts > limits.COMMAND_BYTES:
        raise Refused(
            f"the command and its options are too long; {_limit(limits.COMMAND_BYTES)}",
            "put the arguments in a file",
        )
    if len(dict(spec.resources)) != len(spec.resources) or (spec.gpu_fraction and spec.gpu_mem):
        raise Refused("a resource, or the share of a GPU, is given twice")


def check_environment(packed: bytes) -> None:
    if len(packed) > limits.ENVIRONMENT_BYTES:
        raise Refused(
            f"the environment is too large; {_limit(limits.ENVIRONMENT_BYTES)}",
            "use --clean-env, and --env for the rest",
        )


def _limit(size: int) -> str:
    return f"the limit is {format_size(size)}"


def check_array(array: ArraySpec) -> None:
    count = len(array.indices)
    if count > limits.JOBS_A_REQUEST:
        raise Refused(f"an array may have at most {limits.JOBS_A_REQUEST:,} tasks", "split it")
    if len(set(array.indices)) != count:
        raise Refused("an array index is given twice")
    if array.variations is not None and len(array.variations) != count:
        raise Refused("an array needs one variation for each index")
    texts = (text for each in array.variations or () for text in (each.shell_text, each.typed_text))
    if max(map(len, filter(None, texts)), default=0) > limits.COMMAND_BYTES:
        raise Refused(
            f"a task's command is too long; {_limit(limits.COMMAND_BYTES)}", "put it in a script"
        )
    if not all(array.sweep.values()):
        raise Refused("a sweep has no values")
    if len(codec.pack(array.sweep)) + len(array.quoting) // 2 > limits.COMMAND_BYTES:
        raise Refused(f"a sweep has too many values; {_limit(limits.COMMAND_BYTES)}")


def check_output(spec: JobSpec, array: ArraySpec) -> None:
    output = (spec.output or "").replace("{name}", spec.name)
    own_file = "{id}" in (spec.output or "") or _tells_tasks_apart(output, array)
    if len(array.indices) > 1 and spec.output not in (None, "/dev/null") and not own_file:
        raise Refused(
            "every task of the array would write to the same output file",
            "put {id} in the path, as in -o 'logs/{id}.log'",
        )


def _tells_tasks_apart(output: str, array: ArraySpec) -> bool:
    named = {found[1] for found in placeholders(output)}
    axes: list[list[str]] = []
    for key in array.sweep:
        if key not in array.paired or not axes:
            axes.append([])
        axes[-1].append(key)
    return bool(axes) and all(
        len(set(zip(*(array.sweep[key] for key in keys if key in named), strict=False)) or [()])
        == len(array.sweep[keys[0]])
        for keys in axes
    )


def check_room(cluster: Cluster, caller: Caller, count: int) -> None:
    if no_room := lack_of_room(cluster, caller.user, count):
        raise Refused(no_room, "wait for some to end, or cancel them")


def lack_of_room(cluster: Cluster, user: str, count: int) -> str | None:
    most = limits.PENDING_JOBS_A_USER
    is_full = cluster.unfinished_by_user[user] + count > most
    return f"a user may have at most {most:,} unfinished jobs" if is_full else None


def check_allowed(cluster: Cluster, demand: Demand) -> None:
    """Relays are left to their own scheduler."""
    refusal = never_allowed(cluster.scheduler, demand)
    if refusal and not named_relays(cluster, demand):
        raise refusal


def check_correspondence(
    cluster: Cluster, submission: Submission, edges: Iterable[Edge]
) -> Steps[None]:
    targets = [edge.target for edge in edges if edge.kind == "aftercorr"]
    if len(targets) * len(submission.jobs) > limits.CORRESPONDING_TASKS:
        raise Refused(
            f"aftercorr links too many tasks; the limit is {limits.CORRESPONDING_TASKS:,}",
            "submit the array in parts",
        )
    for target in targets:
        if not submission.template.is_array or target.task is not None:
            raise Refused("aftercorr links the tasks of two arrays", "use afterok for one job")
        for task in submission.jobs:
            if cluster.tally(JobId(target.number, task)) is None:
                raise Refused(
                    f"bad dependency: job {target} has no task {task} for aftercorr to wait for",
                    "give both arrays the same indices",
                )
            if cluster.pace.due():
                yield


def _check_possible(cluster: Cluster, spec: JobSpec, demand: Demand) -> None:
    refusal = impossibility(cluster.scheduler, demand)
    if refusal is None:
        return
    refusal.hint = why_confined(spec, demand) or refusal.hint
    if spec.terminal_host:  # the usual hints name options that a shell does not take
        here = "a shell runs on the node that you are on, unless --on names another; "
        refusal.hint = f"{here * (spec.keep_detached is None)}see `taskq nodes`"
    if demand.gpus and any(node.report.probing for node in cluster.nodes.values()):
        raise driver_awaited()
    if cluster.awaits_nodes:
        raise NotReady(refusal.message, refusal.hint)
    raise refusal
