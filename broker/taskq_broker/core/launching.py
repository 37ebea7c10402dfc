"""The order that starts an attempt, with the environment that taskq gives a job."""

import re
from zlib import crc32

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.jobs import Attempt, Job, Placement
from taskq_broker.core.nodes import Node
from taskq_protocol import codec
from taskq_protocol.attempts import Launch

# Below the ports that the kernel hands out, and clear of PyTorch's defaults, 29400 and 29500.
_PORTS = range(20000, 29400)


def choose_port(node: Node, key: str) -> int:
    """A MASTER_PORT that no other attempt on the node has. The agent checks for outsiders."""
    taken = {tenant.attempt.port for tenant in node.tenants.values() if tenant.attempt}
    first = crc32(key.encode())
    ports = (_PORTS[(first + step) % len(_PORTS)] for step in range(len(_PORTS)))
    return next((port for port in ports if port not in taken), _PORTS[0])


def launch_order(cluster: Cluster, job: Job, attempt: Attempt, placement: Placement) -> Launch:
    submission = cluster.submissions[job.number]
    spec = submission.spec
    packed = cluster.changes.environments.get(submission.environment)
    packed = packed or cluster.archive.environment(submission.environment)
    assert packed is not None
    rendezvous = _rendezvous(attempt, spec.env)
    return Launch(
        key=attempt.key,
        job=str(job.id),
        attempt=len(job.attempts),
        user=submission.user,
        command=submission.command_of(job),
        cwd=spec.cwd,
        umask=spec.umask,
        environment={
            "PYTHONUNBUFFERED": "1",
            **codec.unpack(packed, dict[str, str]),
            **rendezvous,
            **spec.env,
            **_identity(job, placement),
        },
        output=spec.output and _fill_in(spec.output, str(job.id), spec.name),
        allocation=placement.allocation,
        time_limit=job.time_limit,
        grace=spec.grace,
        port=None if "MASTER_PORT" in spec.env else attempt.port,
    )


def _identity(job: Job, placement: Placement) -> dict[str, str]:
    """The agent adds CUDA_VISIBLE_DEVICES: only it knows the order of its GPUs."""
    variables = {
        "TASKQ_JOB_ID": str(job.id),
        "TASKQ_ATTEMPT": str(len(job.attempts)),
        "TASKQ_GPUS": str(len(placement.allocation.gpus)),
    }
    if job.task is not None:
        variables["TASKQ_ARRAY_INDEX"] = str(job.task)
    return variables


def _rendezvous(attempt: Attempt, given: dict[str, str]) -> dict[str, str]:
    if attempt.port is None:
        return {}
    ours = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(attempt.port),
        "NNODES": "1",
        "NODE_RANK": "0",
    }
    return {
        prefix + name: given.get(name, value)
        for name, value in ours.items()
        for prefix in ("", "PET_")
    }


def _fill_in(path: str, id: str, name: str) -> str:
    values = {"{id}": id, "{name}": re.sub(r"/|^\.\.?$", "_", name)}
    return re.sub(r"\{id\}|\{name\}", lambda match: values[match[0]], path)
