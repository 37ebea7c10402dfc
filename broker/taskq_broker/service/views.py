"""Jobs and nodes as clients are shown them."""

from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import astuple, replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.dependencies import describe_wait
from taskq_broker.core.jobs import Attempt, Job
from taskq_broker.core.nodes import Node
from taskq_broker.core.submissions import Submission
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.explaining import explain
from taskq_protocol.jobs import (
    JOB_STATES,
    AttemptInfo,
    JobInfo,
    JobState,
    PlacementInfo,
    TaskCounts,
)
from taskq_protocol.nodes import GpuInfo, NodeInfo
from taskq_protocol.specs import Dependency
from taskq_protocol.units import MIB, counted, format_duration

_DEPENDENCIES_NAMED = 3


class JobViews:
    """Good for one answer: it remembers why each demand waits."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._explained: dict[Demand, tuple[str, str]] = {}

    def job(self, submission: Submission, job: Job, *, with_attempts: bool = False) -> JobInfo:
        info = _as_submitted(submission, job.state)
        info.id = str(job.id)
        info.reason, info.message = self._why(submission, job)
        info.command, info.gpus = list(submission.command_of(job)), submission.gpus_of(job)
        info.priority, info.time_limit_seconds = job.priority, job.time_limit
        info.ended_at = _time(job.ended_at)
        if job.task is not None:
            info.array_id, info.array_index = str(job.number), job.task
        if job.attempts:
            latest = _attempt(len(job.attempts), job.attempts[-1])
            first = latest.placements[0]
            info.attempt, info.started_at = latest.attempt, latest.started_at
            info.exit_code, info.signal = latest.exit_code, latest.signal
            info.node, info.gpu_indices, info.log_path = (
                first.node,
                first.gpu_indices,
                first.log_path,
            )
        if with_attempts:
            info.attempts = [_attempt(*pair) for pair in enumerate(job.attempts, 1)]
        return info

    def array(self, submission: Submission, example: Job) -> JobInfo:
        """`example` is a task that speaks for the array: see `telling_state`."""
        tally = submission.tally
        info = _as_submitted(submission, tally.state)
        info.task_counts = TaskCounts(*astuple(tally)[: len(JOB_STATES)])
        info.started_at, info.ended_at = _time(submission.started_at), _time(submission.ended_at)
        info.priority, info.time_limit_seconds = example.priority, example.time_limit
        if example.state == tally.state:
            info.reason, info.message = self._why(submission, example)
        if tally.state == "failed":
            info.message = f"{counted(tally.failed, 'task')} failed; {example.id}: {info.message}"
        return info

    def _why(self, submission: Submission, job: Job) -> tuple[str | None, str | None]:
        if job.ended:
            return job.reason, job.message
        if job.attempt:
            return self._under_way(job, job.attempt)
        if job.held:
            return "held", f"held until `taskq release {job.id}`"
        if submission.blocks(job):
            waits = [describe_wait(edge) for edge in islice(submission.unmet, _DEPENDENCIES_NAMED)]
            if more := len(submission.unmet) - len(waits):
                waits.append(f"and {more:,} more")
            return "dependency", f"waits for {', '.join(waits)}"
        if self._cluster.backlog.is_throttled(submission, job):
            limit = counted(submission.template.limit or 0, "task")
            return "limit", f"array {job.number} runs at most {limit} at once"
        demand = Demand.of(submission, job)
        if demand not in self._explained:
            nodes = self._cluster.nodes.values()
            self._explained[demand] = explain(demand, nodes, self._cluster.reservation)
        return self._explained[demand]

    def _under_way(self, job: Job, attempt: Attempt) -> tuple[str | None, str | None]:
        nodes = [
            self._cluster.nodes[placement.node]
            for placement in attempt.placements
            if not placement.released
        ]
        notes = [f"cancelled by {job.cancelled_by}, and stopping"] if job.cancelled_by else []
        if job.state == "pending" and not notes:
            notes.append(f"starting on {nodes[0].name}")
        notes += [f"{node.name} is unreachable" for node in nodes if not node.connected]
        return "starting" if job.state == "pending" else None, "; ".join(notes) or None


def telling_state(submission: Submission) -> JobState:
    """The state of the tasks that best explain the state of an array."""
    tally = submission.tally
    return "pending" if tally.pending else "running" if tally.running else tally.state


def node_view(cluster: Cluster, node: Node) -> NodeInfo:
    report = node.report
    message = report.problem or report.gpu_problem or node.record.drained
    state = "draining" if node.record.drained else "up"
    if not node.connected:
        message = f"silent for {format_duration(cluster.now.monotonic - node.heard_at)}"
    jobs = [tenant.job for tenant in node.tenants.values() if tenant.job]
    return NodeInfo(
        name=node.name,
        state=state if node.connected else "unreachable",
        message=message,
        cpus=report.cpus,
        cpus_free=node.cpus_free,
        memory_total_mib=report.memory // MIB,
        memory_free_mib=node.mem_free // MIB,
        driver=report.driver,
        gpus=[_gpu(node, gpu) for gpu in report.gpus],
        jobs={str(job.id): cluster.submissions[job.number].user for job in jobs},
    )


def _gpu(node: Node, gpu: GpuInfo) -> GpuInfo:
    tenants = [node.tenants[key] for key in node.gpus_held.get(gpu.uuid, ())]
    gpu = replace(gpu, jobs=[str(tenant.job.id) for tenant in tenants if tenant.job])
    if not node.connected:  # what we last heard may be long out of date
        gpu.memory_used_mib = gpu.utilization = gpu.temperature = gpu.power_watts = None
        gpu.processes = []
        if gpu.state != "excluded":
            gpu.state = "allocated" if tenants else "unhealthy"
            gpu.message = "on an unreachable node"
    elif tenants and gpu.state != "unhealthy":
        gpu.state = "allocated"
    elif gpu.state == "free" and (
        why := node.record.drained_gpus.get(gpu.uuid, node.record.drained)
    ):
        gpu.state, gpu.message = "draining", why
    return gpu


def _as_submitted(submission: Submission, state: JobState) -> JobInfo:
    spec = submission.spec
    return JobInfo(
        id=str(submission.number),
        name=spec.name,
        user=submission.user,
        state=state,
        command=list(spec.command),
        cwd=spec.cwd,
        priority=spec.priority,
        gpus=spec.gpus,
        cpus=spec.cpus,
        mem_mib=spec.mem and -(-spec.mem // MIB),
        retries=spec.retries,
        dependencies=[
            Dependency(edge.kind, str(edge.target)) for edge in submission.template.edges
        ],
        submitted_at=datetime.fromtimestamp(submission.submitted_at, UTC),
    )


def _attempt(number: int, attempt: Attempt) -> AttemptInfo:
    info = AttemptInfo(
        attempt=number,
        state="running" if attempt.started_at else "pending",
        started_at=_time(attempt.started_at),
        ended_at=_time(attempt.ended_at),
        placements=[
            PlacementInfo(
                node=placement.node,
                gpu_indices=list(placement.gpu_indices),
                gpu_uuids=list(placement.allocation.gpus),
                log_path=placement.log.path if placement.log else None,
            )
            for placement in attempt.placements
        ],
    )
    if outcome := attempt.outcome:
        states: dict[str | None, JobState] = {None: "succeeded", "user": "cancelled"}
        info.state = states.get(outcome.reason, "failed")
        info.reason, info.message = outcome.reason, outcome.message
        info.exit_code, info.signal = outcome.exit_code, outcome.signal
    return info


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
