"""A batch job as one of its nodes knows it, and the variables that Slurm would give it."""

import os
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_facts import BatchFacts, BatchNode
from taskq_protocol.slurm.allocations import BATCH_JOB
from taskq_protocol.slurm.file_names import Names
from taskq_protocol.slurm.hostlists import compress


class BatchJob(NamedTuple):
    batch: Batch
    facts: BatchFacts
    rank: int
    key: str
    user: str
    grace: float
    gpu_indices: tuple[int, ...]
    hosts: tuple[str, ...] = ()  # see hosts.py; only the first node works them out

    @property
    def node(self) -> BatchNode:
        return self.facts.nodes[self.rank]

    @property
    def has_script(self) -> bool:
        return self.batch.made_by == "sbatch"

    @property
    def names(self) -> Names:
        facts = self.facts
        return Names(
            facts.number, facts.name, self.user, self.node.name, facts.array_number, facts.task
        )

    def variables(self) -> dict[str, str]:
        """Those that are the same all through the job."""
        facts, nodes = self.facts, self.facts.nodes
        found: dict[str, object] = {
            **dict.fromkeys(("JOB_ID", "JOBID"), facts.number),
            **dict.fromkeys(("JOB_NODELIST", "NODELIST"), self.host_list(range(len(nodes)))),
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(nodes)),
            "JOB_NAME": facts.name,
            "JOB_PARTITION": self.batch.partition,
            "JOB_CPUS_PER_NODE": counts(max(node.cpus, 1) for node in nodes),
            "TASKS_PER_NODE": counts(self._slots),
            "NODE_ALIASES": "(null)",
        }
        if facts.restarts:
            found["RESTART_COUNT"] = facts.restarts
        if array := facts.array:
            found |= {
                "ARRAY_JOB_ID": facts.array_number,
                "ARRAY_TASK_ID": facts.task,
                "ARRAY_TASK_COUNT": array.count,
                "ARRAY_TASK_MIN": array.first,
                "ARRAY_TASK_MAX": array.last,
                "ARRAY_TASK_STEP": array.step,
            }
        return slurms(found) | {BATCH_JOB: str(facts.number)}

    @property
    def _slots(self) -> Iterable[int]:
        """Unless tasks were asked for, as many as the CPUs hold. mpirun starts that many."""
        if "SLURM_NTASKS" in self.batch.variables:
            return self.batch.tasks
        return (max(node.cpus // (self.batch.cpus_per_task or 1), 1) for node in self.facts.nodes)

    def node_variables(self) -> dict[str, str]:
        host = self.hosts[self.rank]
        found = {
            "JOB_USER": self.user,
            "JOB_UID": os.geteuid(),
            "JOB_GID": os.getegid(),
            "PRIO_PROCESS": os.nice(0),
            "TOPOLOGY_ADDR": host,
            "TOPOLOGY_ADDR_PATTERN": "node",
        }
        return slurms(found) | {"SLURMD_NODENAME": host}

    def script_variables(self) -> dict[str, str]:
        found: dict[str, object] = dict.fromkeys(("NODEID", "PROCID", "LOCALID", "GTIDS"), 0)
        found["CPUS_ON_NODE"] = max(self.node.cpus, 1)
        if self.gpu_indices:
            found |= {"GPUS_ON_NODE": len(self.gpu_indices), "JOB_GPUS": listed(self.gpu_indices)}
        own = slurms(found) | {"ENVIRONMENT": "BATCH", "HOSTNAME": self.hosts[self.rank]}
        return self.batch.variables | self.variables() | self.node_variables() | own

    def host_list(self, ranks: Iterable[int]) -> str:
        """Programs that expand brackets themselves know them only in names."""
        hosts = [self.hosts[rank] for rank in ranks]
        return compress(hosts) if self.hosts[0] == self.facts.nodes[0].name else ",".join(hosts)


def slurms(values: "dict[str, object]") -> dict[str, str]:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def listed(items: Iterable[object]) -> str:
    return ",".join(map(str, items))


def counts(numbers: Iterable[int]) -> str:
    """As in `4(x2),3`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return listed(f"{number}(x{times})" if times > 1 else number for number, times in runs)
