"""The order that starts an attempt, with the environment that taskq gives a job."""

import re
import secrets
from collections.abc import Iterable
from functools import lru_cache
from math import inf

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.relay_requests import relay_request
from taskq_broker.model.jobs import Attempt, Job, Placement, Use
from taskq_broker.model.nodes import Node
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.room import booked
from taskq_protocol.messages.attempts import ContainerFacts, Launch
from taskq_protocol.messages.batch_facts import BatchFacts, BatchNode
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.slurm.refitting import refitted, without_batch
from taskq_protocol.values import job_variables as names
from taskq_protocol.values.placeholders import fill_in
from taskq_protocol.values.services import address
from taskq_protocol.values.temporary import RUNTIME_DIR, TMPDIR
from taskq_protocol.wire import codec

_LOOPBACK = "127.0.0.1"


def choose_port(node: Node, key: str, but: Iterable[int | None] = ()) -> int:
    """A port that no other attempt on the node has. The agent checks for outsiders."""
    attempts = [tenant.attempt for tenant in node.tenants.values() if tenant.attempt]
    taken = {*but, *(it.port for it in attempts), *(it.service_port for it in attempts)}
    taken.update(it.placement_on(node.name).port for it in attempts if it.is_batch_on_several)
    ports = (names.port_for(key, skip) for skip in range(len(names.PORTS)))
    return next((port for port in ports if port not in taken), names.PORTS[0])


def rendezvous_address(nodes: list[Node], broker_host: str | None) -> str:
    """Where an attempt's placements reach the first. No address means the broker's machine."""
    if len(nodes) == 1 or not any(node.report.address for node in nodes):
        return _LOOPBACK
    return nodes[0].report.address or broker_host or _LOOPBACK


def equip_for_steps(cluster: Cluster, attempt: Attempt, nodes: list[Node]) -> None:
    """No two of its ports are the same, since agents may share a machine."""
    attempt.secret = secrets.token_hex(32)
    taken = [attempt.port, attempt.service_port]
    for node, placement in zip(nodes, attempt.placements, strict=True):
        others = [each for each in nodes if each is not node]
        placement.address = rendezvous_address([node, *others], cluster.host)
        if others:
            placement.port = choose_port(node, f"{attempt.key}-{len(taken)}", but=taken)
            taken.append(placement.port)


def service_host(cluster: Cluster, service: Attempt, callers: Iterable[Node]) -> str:
    """Where these nodes all reach an attempt that is ready."""
    assert service.endpoint is not None
    if not service.endpoint.everywhere:
        return service.endpoint.host
    own = cluster.nodes[service.placements[0].node]
    return rendezvous_address([own, *(node for node in callers if node is not own)], cluster.host)


def uses_of(cluster: Cluster, needs: Iterable[int], nodes: list[Node]) -> dict[int, Use]:
    """For a job on these nodes, whose services are all ready."""
    uses = {}
    for number in needs:
        service = cluster.services.serving(number)
        assert service is not None
        assert service.service_port is not None
        uses[number] = Use(service.key, service_host(cluster, service, nodes), service.service_port)
    return uses


def time_to_start(cluster: Cluster, job: Job, attempt: Attempt) -> float:
    """The seconds left in which it can start, and be gone for the bookings that it is ahead of."""
    if not attempt.before_bookings:
        return inf
    demand = cluster.demand_of(job)
    bookings = filter(None, map(cluster.bookings.get, attempt.before_bookings))
    starts = (booked.last_start(each, cluster.nodes[each.node], demand) for each in bookings)
    return min(starts, default=inf) - cluster.now.wall


def launch_order(cluster: Cluster, job: Job, attempt: Attempt, placement: Placement) -> Launch:
    submission = cluster.submissions[job.number]
    node = cluster.nodes[placement.node]
    spec, time_limit = submission.spec_of(job), job.limit_in_force
    if spec.batch:
        spec = submission.as_it_stands(job)
        spec = without_batch(spec) if node.relay else replace(spec, batch=refitted(spec))
        time_limit = spec.time_limit if node.relay else time_limit
    packed = cluster.changes.environments.get(submission.environment)
    packed = packed or cluster.archive.environment(submission.environment)
    assert packed is not None
    rank = attempt.placements.index(placement)
    request = relay_request(submission, job, node) if node.relay else None
    inherited = {} if node.relay and node.relay.profile.crosses else _variables(packed)
    # Where the other nodes are is not something that the submitter's shell could know.
    kept = (names.MASTER_PORT,) if spec.nodes else names.RENDEZVOUS
    chosen = {name: inherited[name] for name in kept if name in inherited} | spec.env
    gpus = request.gpus if request else len(placement.allocation.gpus)
    cpus = request.cpus if request else spec.cpus
    return Launch(
        key=attempt.key,
        job=str(job.id),
        attempt=len(job.attempts),
        user=submission.user,
        project=spec.project,
        command=_host_of(spec) + submission.command_of(job),
        cwd=spec.cwd,
        environment={
            "PYTHONUNBUFFERED": "1",
            **({names.PROCESSES_PER_NODE: str(gpus)} if gpus and not spec.batch else {}),
            **inherited,
            **({"PWD": spec.cwd} if "PWD" in inherited else {}),  # --cwd may have been updated
            **_rendezvous(attempt, rank, chosen),
            **spec.env,
            **_identity(submission, job, gpus, cpus),
            **_of_services(attempt),
        },
        given_folders=tuple(name for name in (TMPDIR, RUNTIME_DIR) if name in spec.env),
        output=spec.output and _output_path(spec.output, submission, job, rank),
        allocation=placement.allocation,
        time_limit=time_limit,
        ahead=attempt.ahead,
        rank=rank if len(attempt.placements) > 1 else None,
        port=None if rank or names.MASTER_PORT in chosen else attempt.port,
        service_port=None if rank else attempt.service_port,
        lease=attempt.lease,
        start_within=_start_within(cluster, job, attempt),
        request=request,
        container=_container_facts(cluster, submission, job) if spec.image else None,
        facts=_batch_facts(submission, job, attempt) if spec.batch else None,
        **spec.execution_fields(),
    )


def _start_within(cluster: Cluster, job: Job, attempt: Attempt) -> float | None:
    """Of several nodes, none may back out once the others are told to go."""
    seconds = time_to_start(cluster, job, attempt)
    return seconds if seconds < inf and len(attempt.placements) == 1 else None


def _host_of(spec: JobSpec) -> tuple[str, ...]:
    """A shell that can be detached has its node's own."""
    return spec.terminal_host if spec.keep_detached is None else ()


def _container_facts(cluster: Cluster, submission: Submission, job: Job) -> ContainerFacts:
    """A job that is tried again may be waiting for a mended image, so it always asks anew."""
    spec, now = submission.spec_of(job), cluster.now.wall
    return ContainerFacts(
        wanted_at=submission.submitted_at if len(job.attempts) == 1 else now,
        sent_at=now,
        given_variables=tuple(spec.env),
        host_words=len(_host_of(spec)),
        snapshot=spec.snapshot,
    )


def _batch_facts(submission: Submission, job: Job, attempt: Attempt) -> BatchFacts:
    assert attempt.secret is not None
    cpus = max(1, submission.spec_of(job).cpus)  # a job with GPUs may have none set aside
    return BatchFacts(
        number=submission.number_of(job) or job.number,
        name=submission.name_of(job),
        array_number=None if job.task is None else job.number,
        task=job.task,
        array=submission.shape,
        nodes=tuple(
            BatchNode(
                name=each.node,
                address=each.address or _LOOPBACK,
                port=each.port,
                cpus=cpus,
                gpus=len(each.allocation.gpus),
                mem=each.allocation.mem,
            )
            for each in attempt.placements
        ),
        secret=attempt.secret,
        restarts=len(job.attempts) - 1,
        submitted_at=submission.submitted_at,
    )


@lru_cache(maxsize=16)
def _variables(packed: bytes) -> dict[str, str]:
    return codec.unpack(packed, dict[str, str])


def _identity(
    submission: Submission, job: Job, gpus: int | None, cpus: int | None
) -> dict[str, str]:
    """The agent adds CUDA_VISIBLE_DEVICES: only it knows the order of its GPUs."""
    variables = {
        names.JOB_ID: str(job.id),
        names.ATTEMPT: str(len(job.attempts)),
        names.ATTEMPT_KEY: job.attempts[-1].key,
    }
    if gpus is not None:
        variables[names.GPUS] = str(gpus)
    if cpus is not None:
        variables[names.CPUS] = str(max(cpus, 1))  # scripts start this many workers
    if job.task is not None:
        variables[names.ARRAY_ID] = str(job.number)
        variables[names.ARRAY_COUNT] = str(len(submission.jobs))
        variables[names.ARRAY_INDEX] = str(job.task)
    return variables


def _of_services(attempt: Attempt) -> dict[str, str]:
    variables = {names.PORT: str(attempt.service_port)} if attempt.service_port else {}
    if attempt.services:
        uses = list(attempt.services.values())
        variables[names.SERVICE_HOST], variables[names.SERVICE_PORT] = (
            uses[0].host,
            str(uses[0].port),
        )
        variables[names.SERVICES] = " ".join(address(use.host, use.port) for use in uses)
    return variables


def _rendezvous(attempt: Attempt, rank: int, given: dict[str, str]) -> dict[str, str]:
    if attempt.port is None:
        return {}
    ours = {
        names.MASTER_ADDR: attempt.address or _LOOPBACK,
        names.MASTER_PORT: str(attempt.port),
        names.NNODES: str(len(attempt.placements)),
        names.NODE_RANK: str(rank),
    }
    chosen = {name: given.get(name, it) for name, it in ours.items()}
    if attempt.secret:  # srun would take rank 0's to every node, and torchrun would believe them
        return {name: chosen[name] for name in (names.MASTER_ADDR, names.MASTER_PORT)}
    return names.with_torchrun_forms(chosen)


def _output_path(pattern: str, submission: Submission, job: Job, rank: int) -> str:
    name = re.sub(r"/|^\.\.?$", "_", submission.name_of(job))
    values = {**submission.params_of(job), "id": str(job.id), "name": name, "rank": str(rank)}
    # Nodes may share the folder, and appends over NFS overwrite each other.
    shared = rank and "{rank}" not in pattern and pattern != "/dev/null"
    return fill_in(pattern, values) + (f".{rank}" if shared else "")
